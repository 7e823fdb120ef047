//! What makes a node a node: a certificate that the nodes' authority signed for `peerTlsName`.
//!
//! The name stands in for host names, so a node may change its address, and a client's certificate
//! is no node's even if one authority signs both.

use std::io;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig};

use super::files::{self, Pem, Watched};
use super::provider;
use crate::codec::invalid_data;
use crate::config::{PeerMode, TlsConfig};

/// The application protocol by which a node asks to be met as one, on a port that clients share.
pub const NODE_PROTOCOL: &[u8] = b"keelmq-node";

#[derive(Clone)]
pub struct Identity {
    pub name: ServerName<'static>,
    ends: Watched<Ends>,
}

struct Ends {
    accepting: Arc<ServerConfig>,
    dialling: Arc<ClientConfig>,
}

impl Identity {
    /// `None` if nodes do not use TLS.
    pub async fn load(config: &TlsConfig) -> io::Result<Option<Self>> {
        if config.peer_mode == PeerMode::Disabled {
            return Ok(None);
        }
        let name = ServerName::try_from(config.peer_name.clone())
            .map_err(|error| invalid_data(format!("peerTlsName: {error}")))?;
        let paths = files::paths(&[&config.peer_cert, &config.peer_key, &config.peer_trust])?;
        let own = name.clone();
        let build = move |files: &[Pem]| Ends::build(&files[0], &files[1], &files[2], &own);
        let ends = files::watch(paths, build).await?;
        Ok(Some(Self { name, ends }))
    }

    /// It checks the signer of the other end's certificate. [`Self::check_name`] must follow.
    pub fn accepting(&self) -> Arc<ServerConfig> {
        self.ends.borrow().accepting.clone()
    }

    pub fn dialling(&self) -> Arc<ClientConfig> {
        self.ends.borrow().dialling.clone()
    }

    pub fn check_name(&self, chain: Option<&[CertificateDer<'_>]>) -> Result<(), rustls::Error> {
        let leaf = chain.and_then(<[_]>::first);
        let leaf = leaf.ok_or(rustls::Error::NoCertificatesPresented)?;
        verify_server_name(&ParsedCertificate::try_from(leaf)?, &self.name)
    }
}

impl Ends {
    fn build(cert: &Pem, key: &Pem, trust: &Pem, name: &ServerName<'_>) -> io::Result<Self> {
        let (pair, roots) = (cert.with_key(key)?, trust.roots()?);
        let of_dialler =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build();
        let of_dialler = of_dialler.map_err(io::Error::other)?;
        let of_acceptor = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        let of_acceptor = of_acceptor.map_err(io::Error::other)?;

        // The other nodes will ask the same, and could only hang up.
        let (leaf, rest, now) = (&pair.cert[0], &pair.cert[1..], UnixTime::now());
        of_acceptor
            .verify_server_cert(leaf, rest, name, &[], now)
            .and_then(|_| of_dialler.verify_client_cert(leaf, rest, now))
            .map_err(|cause| {
                cert.fault(format_args!(
                    "is not a node's certificate (peerTlsName, peerTlsTrustCertPath): {cause}"
                ))
            })?;

        // No session is resumed, so every connection shows a certificate that is valid now.
        let mut accepting = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(of_dialler)
            .with_cert_resolver(files::resolver(pair.clone()));
        accepting.alpn_protocols = vec![NODE_PROTOCOL.into()];
        accepting.session_storage = Arc::new(NoServerSessionStorage {});
        accepting.send_tls13_tickets = 0;
        let mut dialling = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_webpki_verifier(of_acceptor)
            .with_client_cert_resolver(files::resolver(pair));
        dialling.alpn_protocols = vec![NODE_PROTOCOL.into()];
        dialling.resumption = Resumption::disabled();
        Ok(Self {
            accepting: Arc::new(accepting),
            dialling: Arc::new(dialling),
        })
    }
}
