//! The dialling end.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::files::{self, Pem, Watched};
use super::identity::Identity;
use super::{Socket, provider};
use crate::config::{PeerMode, TlsConfig, TlsMode};

#[derive(Clone)]
pub struct Connector(Role);

#[derive(Clone)]
enum Role {
    /// Expects a certificate for the host that it dials.
    Client(Watched<ClientConfig>),
    Node(Identity),
}

impl Connector {
    /// `identity` is a certificate and its key, for a server that asks for one.
    pub async fn load(trust: &Path, identity: Option<(&Path, &Path)>) -> io::Result<Self> {
        let identity = identity.into_iter().flat_map(<[_; 2]>::from);
        Self::client(
            [trust]
                .into_iter()
                .chain(identity)
                .map(PathBuf::from)
                .collect(),
        )
        .await
    }

    /// How a broker reaches its name servers, if not plainly.
    pub async fn for_registration(config: &TlsConfig) -> io::Result<Option<Self>> {
        if config.peer_mode >= PeerMode::Preferred {
            return Ok(Identity::load(config).await?.map(Self::node));
        }
        let paths = match (config.dials, &config.dial_cert) {
            (false, _) => return Ok(None),
            (true, None) => vec![&config.dial_trust],
            (true, Some(_)) => vec![&config.dial_trust, &config.dial_cert, &config.dial_key],
        };
        Self::client(files::paths(&paths)?).await.map(Some)
    }

    /// How a broker reaches another's port for clients, which it takes to be set up like its own.
    pub async fn for_other_brokers(config: &TlsConfig) -> io::Result<Option<Self>> {
        match config.mode == TlsMode::Disabled && config.peer_mode < PeerMode::Preferred {
            true => Ok(None),
            false => Self::for_registration(config).await,
        }
    }

    pub(super) fn node(identity: Identity) -> Self {
        Self(Role::Node(identity))
    }

    async fn client(paths: Vec<PathBuf>) -> io::Result<Self> {
        let build = |files: &[Pem]| {
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(io::Error::other)?
                .with_root_certificates(files[0].roots()?);
            Ok(match files {
                [_, cert, key] => {
                    builder.with_client_cert_resolver(files::resolver(cert.with_key(key)?))
                }
                _ => builder.with_no_client_auth(),
            })
        };
        Ok(Self(Role::Client(files::watch(paths, build).await?)))
    }

    /// For a caller that drives its own socket.
    pub fn begin(&self, addr: &str) -> io::Result<rustls::ClientConnection> {
        let (config, name) = self.expecting(addr)?;
        rustls::ClientConnection::new(config, name).map_err(io::Error::other)
    }

    fn expecting(&self, addr: &str) -> io::Result<(Arc<ClientConfig>, ServerName<'static>)> {
        Ok(match &self.0 {
            Role::Client(config) => (config.borrow().clone(), host_of(addr)?),
            Role::Node(identity) => (identity.dialling(), identity.name.clone()),
        })
    }

    /// The caller bounds the time. A server that rejects our certificate may say so only at the
    /// first read.
    pub async fn connect(&self, addr: &str) -> io::Result<Socket> {
        let (config, name) = self.expecting(addr)?;
        let socket = TcpStream::connect(addr).await?;
        socket.set_nodelay(true)?;
        let stream = Box::pin(TlsConnector::from(config).connect(name, socket)).await;
        let stream = stream.map_err(|cause| {
            let is_garbled = matches!(
                cause.get_ref().and_then(|inner| inner.downcast_ref()),
                Some(rustls::Error::InvalidMessage(_))
            );
            let kind = match cause.kind() {
                io::ErrorKind::InvalidData => io::ErrorKind::PermissionDenied,
                other => other,
            };
            match is_garbled {
                true => io::Error::new(kind, "it does not answer in TLS"),
                false => io::Error::new(kind, format!("the TLS handshake failed: {cause}")),
            }
        })?;
        Ok(Socket::Right(Box::new(stream.into())))
    }
}

fn host_of(addr: &str) -> io::Result<ServerName<'static>> {
    let host = addr.rsplit_once(':').map_or(addr, |(host, _)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
}
