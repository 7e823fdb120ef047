//! Certificates, and a client that speaks TLS.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::common::wire::Peer;
use crate::common::{DEADLINE, scratch_dir};

pub const NODE_NAME: &str = "keelmq-node";

/// Its files, and those that it has issued, go with it.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

pub struct Leaf {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub der: CertificateDer<'static>,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("authority {}", fastrand::u64(..));
        params.distinguished_name.push(DnType::CommonName, name);
        let authority = Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            dir: scratch_dir(),
        };
        fs::write(authority.cert(), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn cert(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    pub fn issue(&self, name: &str) -> Leaf {
        self.issue_edited(name, |_| {})
    }

    pub fn issue_edited(&self, name: &str, edit: impl FnOnce(&mut CertificateParams)) -> Leaf {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        edit(&mut params);
        let key = KeyPair::generate().unwrap();
        let cert = params.signed_by(&key, &self.issuer).unwrap();
        let stem = self.dir.path().join(fastrand::u64(..).to_string());
        let leaf = Leaf {
            cert: stem.with_extension("pem"),
            key: stem.with_extension("key"),
            der: cert.der().clone(),
        };
        fs::write(&leaf.cert, cert.pem()).unwrap();
        fs::write(&leaf.key, key.serialize_pem()).unwrap();
        leaf
    }

    /// Makes a server one of this authority's nodes.
    pub fn peer_settings(&self) -> String {
        self.peer_settings_with(&self.issue(NODE_NAME))
    }

    pub fn peer_settings_with(&self, leaf: &Leaf) -> String {
        format!(
            "peerTlsCertPath={}\npeerTlsKeyPath={}\npeerTlsTrustCertPath={}\n",
            leaf.cert.display(),
            leaf.key.display(),
            self.cert().display()
        )
    }

    /// For a server on loopback, or for a broker as a name server's client: `side` says which.
    pub fn settings(&self, side: &str, leaf: &Leaf) -> String {
        format!(
            "tls.{side}.certPath={}\ntls.{side}.keyPath={}\ntls.{side}.trustCertPath={}\n",
            leaf.cert.display(),
            leaf.key.display(),
            self.cert().display()
        )
    }

    /// Trusts this authority, and shows `own` if asked.
    pub fn client(&self, own: Option<&Leaf>) -> TlsClient {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[allow(deprecated)] // For lacking post-quantum key exchange.
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let mut config = match own {
            None => builder.with_no_client_auth(),
            Some(own) => {
                let key = PrivateKeyDer::from_pem_file(&own.key).unwrap();
                let chain = vec![own.der.clone()];
                builder.with_client_auth_cert(chain, key).unwrap()
            }
        };
        config.resumption = rustls::client::Resumption::disabled();
        TlsClient {
            config,
            expects: "127.0.0.1",
        }
    }
}

pub struct TlsClient {
    config: ClientConfig,
    expects: &'static str,
}

impl TlsClient {
    pub fn claiming_to_be_a_node(mut self) -> Self {
        self.config.alpn_protocols = vec![b"keelmq-node".into()];
        self.expects = NODE_NAME;
        self
    }

    #[track_caller]
    pub fn connect(&self, addr: SocketAddr) -> Peer {
        self.try_connect(addr).unwrap().0
    }

    /// The peer's socket leads to a thread that encrypts. Also returns the server's certificate.
    pub fn try_connect(&self, addr: SocketAddr) -> io::Result<(Peer, CertificateDer<'static>)> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let connector = TlsConnector::from(Arc::new(self.config.clone()));
        let mut far = runtime.block_on(async {
            let name = self.expects.try_into().unwrap();
            let handshake = connector.connect(name, TcpStream::connect(addr).await?);
            tokio::time::timeout(DEADLINE, handshake).await.unwrap()
        })?;
        let shown = far.get_ref().1.peer_certificates().unwrap()[0].clone();

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let peer = Peer::connect(listener.local_addr()?)?;
        let near = listener.accept()?.0;
        near.set_nonblocking(true)?;
        near.set_nodelay(true)?;
        thread::spawn(move || {
            runtime.block_on(async {
                tokio::io::copy_bidirectional(&mut TcpStream::from_std(near)?, &mut far).await
            })
        });
        Ok((peer, shown))
    }
}
