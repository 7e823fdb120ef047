//! The accepting end. One port serves plain and TLS connections, told apart by their first byte.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::CertifiedKey;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::files::{self, Pem, Watched};
use super::identity::{Identity, NODE_PROTOCOL};
use super::{Socket, provider};
use crate::codec::invalid_data;
use crate::config::{ClientCertificate, TlsConfig, TlsMode};
use crate::remoting::Share;
use crate::remoting::throttle::Throttle;

/// A frame that began with it would be far over the limit.
const HANDSHAKE_RECORD: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that rustls buffers of a handshake.
const HANDSHAKE_BYTES: usize = 64 << 10;
const HTTP2: &[u8] = b"h2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Client,
    /// It has shown a node's certificate.
    Node,
    /// It is plain, on a port that enforces TLS. The caller refuses it in its own protocol.
    NeedsTls,
}

/// The default one takes every connection for a plain client.
#[derive(Clone)]
pub struct Acceptor {
    clients: Option<Watched<ServerConfig>>,
    nodes: Option<Identity>,
    plain: Admission,
    warnings: Arc<Throttle>,
}

impl Default for Acceptor {
    fn default() -> Self {
        Self {
            clients: None,
            nodes: None,
            plain: Admission::Client,
            warnings: Arc::new(Throttle::for_warnings()),
        }
    }
}

impl Acceptor {
    /// For a port that clients use.
    pub async fn load(config: &TlsConfig) -> io::Result<Self> {
        Self::offering(config, None).await
    }

    /// For a port that speaks HTTP/2 to clients and to other nodes. Some of those clients use TLS
    /// unless told otherwise, and check no certificate, so one is made up if the settings name none.
    pub async fn for_http2(config: &TlsConfig) -> io::Result<Self> {
        let mut acceptor = Self::offering(config, Some(HTTP2)).await?;
        if acceptor.clients.is_none() {
            let made_up = for_clients(self_signed()?, None, ClientCertificate::None, Some(HTTP2))?;
            acceptor.clients = Some(watch::channel(Arc::new(made_up)).1);
        }
        acceptor.with_nodes(config).await
    }

    async fn offering(config: &TlsConfig, protocol: Option<&'static [u8]>) -> io::Result<Self> {
        let plain = match config.mode {
            TlsMode::Disabled => return Ok(Self::default()),
            TlsMode::Permissive => Admission::Client,
            TlsMode::Enforcing => Admission::NeedsTls,
        };
        let (demand, mut paths) = (config.client_certificate, vec![&config.cert, &config.key]);
        paths.extend((demand != ClientCertificate::None).then_some(&config.trust));
        let build = move |files: &[Pem]| {
            for_clients(
                files[0].with_key(&files[1])?,
                files.get(2),
                demand,
                protocol,
            )
        };
        Ok(Self {
            clients: Some(files::watch(files::paths(&paths)?, build).await?),
            plain,
            ..Self::default()
        })
    }

    /// Also meets nodes as nodes.
    pub(in crate::remoting) async fn with_nodes(self, config: &TlsConfig) -> io::Result<Self> {
        let nodes = Identity::load(config).await?;
        Ok(Self { nodes, ..self })
    }

    pub(super) fn for_nodes_alone(identity: Identity) -> Self {
        Self {
            nodes: Some(identity),
            ..Self::default()
        }
    }

    /// Waits for the first byte for as long as the caller lets it, and for a handshake for 10 s.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Socket, Admission)> {
        self.accept_noting(socket, || {}).await
    }

    /// The same, and counts a handshake's buffers in `share` while it lasts.
    pub async fn accept_within(
        &self,
        socket: TcpStream,
        share: &mut Share,
    ) -> io::Result<(Socket, Admission)> {
        let accepted = (self.accept_noting(socket, || share.set(HANDSHAKE_BYTES))).await;
        share.set(0);
        accepted
    }

    async fn accept_noting(
        &self,
        socket: TcpStream,
        before_handshake: impl FnOnce(),
    ) -> io::Result<(Socket, Admission)> {
        socket.set_nodelay(true)?;
        let mut first = [0];
        if self.clients.is_some() || self.nodes.is_some() {
            socket.peek(&mut first).await?;
        }
        if first != [HANDSHAKE_RECORD] {
            return Ok((Socket::Left(socket), self.plain));
        }
        before_handshake();
        let peer = socket.peer_addr()?;
        // Boxed, or every connection's task would have room for a handshake.
        let ended = timeout(HANDSHAKE_TIMEOUT, Box::pin(self.shake_hands(socket))).await?;
        ended.inspect_err(|cause| {
            if cause.kind() == io::ErrorKind::InvalidData && self.warnings.is_due() {
                tracing::warn!(%peer, cause = ?cause.to_string(), "a TLS handshake failed");
            }
        })
    }

    async fn shake_hands(&self, socket: TcpStream) -> io::Result<(Socket, Admission)> {
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), socket).await?;
        let claims_node = (start.client_hello().alpn().into_iter().flatten())
            .any(|protocol| protocol == NODE_PROTOCOL);
        let (stream, admission) = match (claims_node, &self.nodes, &self.clients) {
            (true, Some(nodes), _) => {
                let stream = start.into_stream(nodes.accepting()).await?;
                let checked = nodes.check_name(stream.get_ref().1.peer_certificates());
                checked.map_err(|cause| invalid_data(cause.to_string()))?;
                (stream, Admission::Node)
            }
            (false, _, Some(clients)) => {
                let config = clients.borrow().clone();
                (start.into_stream(config).await?, Admission::Client)
            }
            (true, None, _) => return Err(invalid_data("this port meets no nodes (peerTlsMode)")),
            (false, _, None) => return Err(invalid_data("this port has no TLS for clients")),
        };
        Ok((Socket::Right(Box::new(stream.into())), admission))
    }
}

fn self_signed() -> io::Result<Arc<CertifiedKey>> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]);
    let made = made.map_err(io::Error::other)?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let pair = CertifiedKey::from_der(vec![made.cert.into()], key.into(), &provider());
    Ok(Arc::new(pair.map_err(io::Error::other)?))
}

fn for_clients(
    pair: Arc<CertifiedKey>,
    trust: Option<&Pem>,
    demand: ClientCertificate,
    protocol: Option<&[u8]>,
) -> io::Result<ServerConfig> {
    let verifier = match trust.map(Pem::roots).transpose()? {
        None => Ok(WebPkiClientVerifier::no_client_auth()),
        Some(roots) if demand == ClientCertificate::Optional => {
            let builder = WebPkiClientVerifier::builder_with_provider(roots, provider());
            builder.allow_unauthenticated().build()
        }
        Some(roots) => WebPkiClientVerifier::builder_with_provider(roots, provider()).build(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier.map_err(io::Error::other)?)
        .with_cert_resolver(files::resolver(pair));
    config.alpn_protocols.extend(protocol.map(Vec::from));
    Ok(config)
}
