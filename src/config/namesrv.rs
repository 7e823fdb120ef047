//! The name server's settings.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::access::AccessConfig;
use super::address::{ALL_INTERFACES, Ip};
use super::http::HttpConfig;
use super::kinds::{FLAG, MILLIS, Number};
use super::leftovers::{self, Role};
use super::limits::LimitsConfig;
use super::path::{LocalPath, under_home};
use super::reader::Reader;
use super::report::{Faults, Loaded};
use super::table::settings;
use super::tls::TlsConfig;

settings! {
    pub struct NamesrvConfig {
        listen_port: u16 = "listenPort", Number(1, u16::MAX), 9876;
        bind_address: IpAddr = "bindAddress", Ip, ALL_INTERFACES;
        kv_config_path: PathBuf = "kvConfigPath", LocalPath, under_home("namesrv/kvConfig.json");
        /// Whether routes carry a topic's order configuration.
        order_message_enable: bool = "orderMessageEnable", FLAG, false;
        /// How often brokers that have gone silent are looked for.
        scan_interval: Duration = "scanNotActiveBrokerInterval", MILLIS, Duration::from_secs(5);
    }
    nested access: AccessConfig;
    nested http: HttpConfig;
    nested tls: TlsConfig;
    nested limits: LimitsConfig;
}

impl NamesrvConfig {
    pub fn load_from(path: Option<&Path>) -> Result<Loaded<Self>, Faults> {
        let mut file = Reader::open(path)?;
        let config = Self::read_checked(&mut file);
        leftovers::judge(&mut file, Role::NameServer);
        file.report.finish(config)
    }

    /// For a name server that shares its environment with brokers, which judge the other variables.
    pub fn load_beside_brokers(path: &Path) -> Result<Loaded<Self>, Faults> {
        let mut file = Reader::open(Some(path))?;
        let config = Self::read_checked(&mut file);
        file.pass_over_variables();
        leftovers::judge(&mut file, Role::NameServer);
        file.report.finish(config)
    }

    pub(super) fn read_checked(file: &mut Reader) -> Self {
        let config = Self::read(file);
        if config.access.is_on() {
            (config.tls).require_closed(file, "broker registration");
        }
        config
    }

    /// Every setting in force. Written as `key=value` lines, they load to the same settings.
    pub fn effective(&self) -> Vec<(&'static str, String)> {
        self.rows()
    }
}
