//! TLS for clients, under RocketMQ's key names, and between nodes, under keelmq's own.

use std::path::PathBuf;

use super::address::Host;
use super::kinds::{Choice, FLAG, Kind};
use super::path::LocalPath;
use super::reader::Reader;
use super::table::settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsMode {
    Disabled,
    Permissive,
    Enforcing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCertificate {
    None,
    Optional,
    Required,
}

/// Nodes whose modes are next to each other can talk, so a cluster moves a step at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerMode {
    Disabled,
    /// Accepts both, and dials without TLS.
    Permissive,
    /// Accepts both, and dials with TLS.
    Preferred,
    Enforcing,
}

const MODE: Choice<TlsMode> = Choice(&[
    ("disabled", TlsMode::Disabled),
    ("permissive", TlsMode::Permissive),
    ("enforcing", TlsMode::Enforcing),
]);

const CLIENT_CERTIFICATE: Choice<ClientCertificate> = Choice(&[
    ("none", ClientCertificate::None),
    ("optional", ClientCertificate::Optional),
    ("require", ClientCertificate::Required),
]);

const PEER_MODE: Choice<PeerMode> = Choice(&[
    ("disabled", PeerMode::Disabled),
    ("permissive", PeerMode::Permissive),
    ("preferred", PeerMode::Preferred),
    ("enforcing", PeerMode::Enforcing),
]);

/// A path, or nothing.
struct PemFile;

impl Kind<Option<PathBuf>> for PemFile {
    fn parse(&self, text: &str) -> Result<Option<PathBuf>, String> {
        if text.contains("-----BEGIN") {
            return Err("expected the path of a PEM file, not its contents".into());
        }
        let path = Some(text).filter(|text| !text.is_empty());
        path.map(|path| LocalPath.parse(path)).transpose()
    }

    fn show(&self, value: &Option<PathBuf>) -> String {
        value.iter().map(|path| LocalPath.show(path)).collect()
    }
}

settings! {
    pub struct TlsConfig {
        cert: Option<PathBuf> = "tls.server.certPath", PemFile, None;
        key: Option<PathBuf> = "tls.server.keyPath", PemFile, None;
        /// Who may sign clients' certificates.
        trust: Option<PathBuf> = "tls.server.trustCertPath", PemFile, None;
        mode: TlsMode = "tls.server.mode", MODE,
            if cert.is_some() || key.is_some() { TlsMode::Permissive } else { TlsMode::Disabled };
        client_certificate: ClientCertificate =
            "tls.server.need.client.auth", CLIENT_CERTIFICATE, ClientCertificate::None;

        dials_by_default: bool = "tls.enable", FLAG, false;
        /// Whether a broker that does not dial as a node reaches name servers as a TLS client.
        dials: bool = "useTLS", FLAG, dials_by_default;
        dial_cert: Option<PathBuf> = "tls.client.certPath", PemFile, None;
        dial_key: Option<PathBuf> = "tls.client.keyPath", PemFile, None;
        dial_trust: Option<PathBuf> = "tls.client.trustCertPath", PemFile, None;

        peer_cert: Option<PathBuf> = "peerTlsCertPath", PemFile, None;
        peer_key: Option<PathBuf> = "peerTlsKeyPath", PemFile, None;
        peer_trust: Option<PathBuf> = "peerTlsTrustCertPath", PemFile, None;
        /// What a certificate must be valid for to count as a node's.
        peer_name: String = "peerTlsName", Host, "keelmq-node".to_owned();
        peer_mode: PeerMode = "peerTlsMode", PEER_MODE, match (&peer_cert, &peer_key, &peer_trust) {
            (None, None, None) => PeerMode::Disabled,
            _ => PeerMode::Enforcing,
        };
    }
}

impl TlsConfig {
    /// Afterwards, whatever is switched on has its paths.
    pub(super) fn read_checked(file: &mut Reader) -> Self {
        let mut config = Self::read(file);
        let identity = [
            ("tls.server.certPath", &config.cert),
            ("tls.server.keyPath", &config.key),
        ];
        let checks_clients = config.client_certificate != ClientCertificate::None;
        if config.mode == TlsMode::Permissive && config.cert.is_none() && config.key.is_none() {
            // It is RocketMQ's default, which there makes up a certificate that proves nothing.
            file.warn("tls.server.mode", "inert: TLS needs tls.server.certPath");
            config.mode = TlsMode::Disabled;
        }
        if config.mode != TlsMode::Disabled {
            require(file, "tls.server.mode", &identity);
        }
        if checks_clients {
            let trust = ("tls.server.trustCertPath", &config.trust);
            let paths = [identity[0], identity[1], trust];
            require(file, "tls.server.need.client.auth", &paths);
        }
        if config.client_certificate == ClientCertificate::Required
            && config.mode != TlsMode::Enforcing
            && file.are_sound(&["tls.server.mode", "tls.server.need.client.auth"])
        {
            file.warn(
                "tls.server.need.client.auth",
                "clients without TLS need no certificate until tls.server.mode is enforcing",
            );
        }
        if config.dials {
            let mut paths = vec![("tls.client.trustCertPath", &config.dial_trust)];
            if config.dial_cert.is_some() || config.dial_key.is_some() {
                paths.push(("tls.client.certPath", &config.dial_cert));
                paths.push(("tls.client.keyPath", &config.dial_key));
            }
            let switch = match config.dials_by_default {
                true => "tls.enable",
                false => "useTLS",
            };
            require(file, switch, &paths);
        }
        if config.peer_mode != PeerMode::Disabled {
            let paths = [
                ("peerTlsCertPath", &config.peer_cert),
                ("peerTlsKeyPath", &config.peer_key),
                ("peerTlsTrustCertPath", &config.peer_trust),
            ];
            require(file, "peerTlsMode", &paths);
        }
        config
    }

    /// With access control on, `opening` would be a way round it.
    pub(super) fn require_closed(&self, file: &mut Reader, opening: &str) {
        if self.peer_mode != PeerMode::Enforcing {
            file.fault(
                "peerTlsMode",
                format!(
                    "access control is on, but anyone can use {opening}; set peerTlsCertPath, \
                     peerTlsKeyPath and peerTlsTrustCertPath, with peerTlsMode=enforcing"
                ),
            );
        }
    }
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self::read(&mut Reader::empty())
    }
}

fn require(file: &mut Reader, switch: &str, paths: &[(&str, &Option<PathBuf>)]) {
    let missing = paths
        .iter()
        .filter(|(key, path)| path.is_none() && file.are_sound(&[key]));
    let missing: Vec<_> = missing.map(|&(key, _)| key).collect();
    if !missing.is_empty() {
        file.fault(switch, format!("TLS needs {}", missing.join(" and ")));
    }
}
