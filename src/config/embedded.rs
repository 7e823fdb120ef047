//! The settings of a name server that runs inside a broker.
//!
//! It reads the broker's own file, so it listens on the same address, with the same protection.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::address::join;
use super::broker::{BrokerConfig, Mode};
use super::kinds::Number;
use super::namesrv::NamesrvConfig;
use super::path::{LocalPath, under_home};
use super::reader::Reader;

const PORT_KEY: &str = "embeddedNamesrvPort";
/// The keys that the broker does not show as its own.
const OWN_KEYS: [&str; 3] = [
    "kvConfigPath",
    "orderMessageEnable",
    "scanNotActiveBrokerInterval",
];

#[derive(Clone, Debug)]
pub struct EmbeddedConfig {
    pub namesrv: Option<NamesrvConfig>,
}

impl EmbeddedConfig {
    pub(super) fn read_checked(file: &mut Reader) -> Self {
        let port = file.get(PORT_KEY, &Number(0, u16::MAX));
        let namesrv = port.filter(|&port| port != 0).map(|port| {
            let mut config = NamesrvConfig::read_checked(file);
            config.listen_port = port;
            // The broker has that port.
            config.http.port = 0;
            if !file.has("kvConfigPath") {
                let store = file.get("storePathRootDir", &LocalPath);
                let store = store.unwrap_or_else(|| under_home("store"));
                config.kv_config_path = store.join("kvConfig.json");
            }
            config
        });
        Self { namesrv }
    }

    pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
        let port = self.namesrv.as_ref().map_or(0, |it| it.listen_port);
        let own = self.namesrv.iter().flat_map(NamesrvConfig::rows);
        let own = own.filter(|(key, _)| OWN_KEYS.contains(key));
        [(PORT_KEY, port.to_string())]
            .into_iter()
            .chain(own)
            .collect()
    }
}

pub fn check_port(file: &mut Reader, broker: &BrokerConfig) {
    let Some(namesrv) = &broker.embedded.namesrv else {
        return;
    };
    let mut taken = broker.other_ports();
    taken.push(broker.grpc.port);
    if taken.contains(&namesrv.listen_port) && file.are_sound(&["listenPort"]) {
        file.fault(
            PORT_KEY,
            "needs a port of its own: the broker uses that one",
        );
    }
}

/// Where to register when nothing says so: with the name server at `port` of each node.
pub fn name_servers(broker: &BrokerConfig, port: u16) -> Result<Vec<String>, &'static str> {
    match &broker.mode {
        Mode::Single => {
            let ip: IpAddr = match broker.bind_address {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
                own => own,
            };
            Ok(vec![join(&ip.to_string(), port)])
        }
        Mode::Classic(_) => Err("must list the name servers of the master and of its slaves"),
        Mode::Raft(raft) => {
            let hosts = raft.peers.iter().filter_map(|it| it.addr.rsplit_once(':'));
            let addrs: BTreeSet<_> = hosts.map(|(host, _)| format!("{host}:{port}")).collect();
            match addrs.len() == raft.peers.len() {
                true => Ok(addrs.into_iter().collect()),
                false => Err("must list each node's name server, as some nodes share a host"),
            }
        }
    }
}
