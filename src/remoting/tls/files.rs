//! PEM files, and values that follow them.
//!
//! The files are compared by content, so a rename, a swapped link and a write in place all count.
//! Contents from which no value can be built, such as a new certificate beside the old key, leave
//! the old value in force.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::codec::invalid_data;
use crate::env::blocking;

const MAX_FILE_BYTES: u64 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A replacement is not worth a warning while it may still be under way.
const POLLS_BEFORE_WARNING: u32 = 3;

/// Has no `Debug`, and no error quotes it: it may hold a key.
#[derive(PartialEq)]
pub struct Pem {
    path: PathBuf,
    text: Vec<u8>,
}

impl Pem {
    fn read(path: &Path) -> io::Result<Self> {
        let mut text = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text))
            .map_err(|error| {
                io::Error::new(error.kind(), format!("cannot read {path:?}: {error}"))
            })?;
        let pem = Self {
            path: path.into(),
            text: text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text).into(),
        };
        match text.len() as u64 > MAX_FILE_BYTES {
            true => Err(pem.fault(format_args!("is over the limit of {MAX_FILE_BYTES} bytes"))),
            false => Ok(pem),
        }
    }

    pub fn fault(&self, what: impl std::fmt::Display) -> io::Error {
        invalid_data(format!("{:?} {what}", self.path))
    }

    /// Never empty.
    fn certificates(&self) -> io::Result<Vec<CertificateDer<'static>>> {
        match CertificateDer::pem_slice_iter(&self.text).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            Ok(_) => Err(self.fault("holds no certificate in PEM form")),
            Err(_) => Err(self.fault("is cut short, or is not in PEM form")),
        }
    }

    pub fn roots(&self) -> io::Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| {
                self.fault(format_args!("holds an unusable certificate: {error}"))
            })?;
        }
        Ok(Arc::new(roots))
    }

    /// The chain in this file, with the key of its first certificate.
    pub fn with_key(&self, key: &Self) -> io::Result<Arc<CertifiedKey>> {
        let chain = self.certificates()?;
        let der = PrivateKeyDer::from_pem_slice(&key.text)
            .map_err(|_| key.fault("holds no unencrypted private key in PEM form"))?;
        match CertifiedKey::from_der(chain, der, &super::provider()) {
            Ok(pair) => Ok(Arc::new(pair)),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(key.fault(format_args!("is not the key of {:?}", self.path)))
            }
            Err(rustls::Error::InvalidCertificate(cause)) => Err(self.fault(format_args!(
                "does not start with a usable X.509 version 3 certificate: {cause}"
            ))),
            Err(cause) => Err(key.fault(format_args!("holds an unusable key: {cause}"))),
        }
    }
}

pub fn resolver(pair: Arc<CertifiedKey>) -> Arc<SingleCertAndKey> {
    Arc::new(pair.into())
}

/// The settings have made sure that whatever is switched on has its paths.
pub fn paths(given: &[&Option<PathBuf>]) -> io::Result<Vec<PathBuf>> {
    let paths: Option<_> = given.iter().copied().cloned().collect();
    paths.ok_or_else(|| io::Error::other("the path of a TLS file is not set"))
}

/// The files are watched until the last clone is dropped.
pub type Watched<T> = watch::Receiver<Arc<T>>;

/// `build` gets the files in the order of `paths`.
pub async fn watch<T: Send + Sync + 'static>(
    paths: Vec<PathBuf>,
    build: impl Fn(&[Pem]) -> io::Result<T> + Send + Sync + 'static,
) -> io::Result<Watched<T>> {
    let paths: Arc<[PathBuf]> = paths.into();
    let mut in_force = read_all(&paths).await?;
    let (sender, watched) = watch::channel(Arc::new(build(&in_force)?));
    tokio::spawn(async move {
        let (mut last_fault, mut polls) = (None, 0_u32);
        while timeout(POLL_INTERVAL, sender.closed()).await.is_err() {
            let reloaded = read_all(&paths).await.and_then(|files| {
                if files != in_force {
                    sender.send_replace(Arc::new(build(&files)?));
                    tracing::info!("reloaded the TLS files {paths:?}");
                    in_force = files;
                }
                Ok(())
            });
            let fault = reloaded.err().map(|cause| cause.to_string());
            polls = match fault == last_fault {
                true => polls.saturating_add(1),
                false => 1,
            };
            last_fault = fault;
            if let (Some(cause), POLLS_BEFORE_WARNING) = (&last_fault, polls) {
                tracing::warn!("keeping the TLS certificates that are in use: {cause}");
            }
        }
    });
    Ok(watched)
}

async fn read_all(paths: &Arc<[PathBuf]>) -> io::Result<Vec<Pem>> {
    let paths = paths.clone();
    blocking(move || paths.iter().map(|path| Pem::read(path)).collect()).await
}
