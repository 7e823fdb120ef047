//! The settings of the HTTP port, which is closed unless it is asked for.

use std::net::{IpAddr, SocketAddr};

use super::address::{ALL_INTERFACES, Ip};
use super::kinds::{Choice, Number};
use super::reader::Reader;
use super::table::settings;

const EXPORTER_KEY: &str = "metricsExporterType";

#[derive(Clone, Copy, PartialEq)]
enum Exporter {
    None,
    Prometheus,
    Otlp,
    Log,
}

const EXPORTER: Choice<Exporter> = Choice(&[
    ("DISABLE", Exporter::None),
    ("PROM", Exporter::Prometheus),
    ("OTLP_GRPC", Exporter::Otlp),
    ("LOG", Exporter::Log),
]);

settings! {
    pub struct HttpConfig {
        /// 0 is off.
        port: u16 = "httpPort", Number(0, u16::MAX), 0;
        bind_address: IpAddr = "httpBindAddress", Ip, ALL_INTERFACES;
    }
}

impl HttpConfig {
    /// RocketMQ's keys for its Prometheus exporter give the defaults, and then `bindAddress` does.
    pub(super) fn read_checked(file: &mut Reader) -> Self {
        let mut config = Self::read(file);
        let exporter = file.get(EXPORTER_KEY, &EXPORTER);
        if matches!(exporter, Some(Exporter::Otlp | Exporter::Log)) {
            file.warn(
                EXPORTER_KEY,
                "inert: metrics are only served to Prometheus; set httpPort",
            );
        }
        let exports = exporter == Some(Exporter::Prometheus);
        if exports && !file.has("httpPort") {
            let port = file.get("metricsPromExporterPort", &Number(1, u16::MAX));
            config.port = port.unwrap_or(5557);
        }
        if !file.has("httpBindAddress") {
            let key = match exports && file.has("metricsPromExporterHost") {
                true => "metricsPromExporterHost",
                false => "bindAddress",
            };
            config.bind_address = file.get(key, &Ip).unwrap_or(ALL_INTERFACES);
        }
        config
    }

    pub fn addr(&self) -> Option<SocketAddr> {
        (self.port != 0).then_some(SocketAddr::new(self.bind_address, self.port))
    }
}
