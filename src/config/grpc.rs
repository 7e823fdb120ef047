//! The settings of the gRPC port, which is closed unless it is asked for.

use std::time::Duration;

use super::address::Address;
use super::broker::BrokerConfig;
use super::kinds::{MILLIS, Number, OrEmpty};
use super::reader::Reader;
use super::table::settings;

settings! {
    pub struct GrpcConfig {
        /// 0 is off.
        port: u16 = "grpcPort", Number(0, u16::MAX), 0;
        /// The port that clients are told to connect to. 0 is `port`.
        advertised_port: u16 = "advertisedGrpcPort", Number(0, u16::MAX), port;
        /// An address that leads to the gRPC port of any live node, or empty.
        group_address: String = "grpcGroupAddress", OrEmpty(Address), String::new();
        /// How long a push consumer's messages stay hidden after each renewal.
        renewed_lease: Duration = "grpcRenewedLeaseMillis", MILLIS, Duration::from_secs(10);
    }
}

impl GrpcConfig {
    pub(super) fn read_checked(file: &mut Reader) -> Self {
        let mut config = Self::read(file);
        if config.advertised_port == 0 {
            config.advertised_port = config.port;
        }
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&config.renewed_lease)
        {
            file.fault("grpcRenewedLeaseMillis", "must be from 100 to 3600000");
        }
        config
    }
}

pub fn check_port(file: &mut Reader, broker: &BrokerConfig) {
    let port = broker.grpc.port;
    if port != 0 && broker.other_ports().contains(&port) && file.are_sound(&["listenPort"]) {
        file.fault(
            "grpcPort",
            "needs a port of its own: the broker uses that one",
        );
    }
}
