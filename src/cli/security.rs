//! The options by which a client command proves who it is, and checks whom it talks to.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::exit::Exit;
use crate::protocol::signature::Credentials;
use crate::remoting::ClientOptions;
use crate::remoting::tls::Connector;

/// No flag takes the secret itself: other users can read a process's arguments.
const SECRET_VARIABLE: &str = "KEELMQ_SECRET_KEY";
const MAX_SECRET_BYTES: u64 = 4096;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct SecurityArgs {
    /// Sign requests as this user, with the secret in KEELMQ_SECRET_KEY or --secret-key-file
    #[arg(long, value_name = "NAME", env = "KEELMQ_ACCESS_KEY")]
    access_key: Option<String>,
    /// A file that holds the secret alone
    #[arg(
        long,
        value_name = "FILE",
        env = "KEELMQ_SECRET_KEY_FILE",
        requires = "access_key"
    )]
    secret_key_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE", env = "KEELMQ_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, value_name = "FILE", env = "KEELMQ_TLS_CERT", requires_all = ["tls_ca", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(
        long,
        value_name = "FILE",
        env = "KEELMQ_TLS_KEY",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
}

impl SecurityArgs {
    pub async fn load(&self) -> anyhow::Result<ClientOptions> {
        let identity = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let tls = match &self.tls_ca {
            Some(trust) => Some(Connector::load(trust, identity).await?),
            None => None,
        };
        let credentials = match self.access_key.clone().filter(|key| !key.is_empty()) {
            Some(access_key) => Some(Credentials {
                access_key,
                secret_key: self.secret()?.into(),
            }),
            None => None,
        };
        Ok(ClientOptions { tls, credentials })
    }

    fn secret(&self) -> anyhow::Result<String> {
        if let Some(path) = &self.secret_key_file {
            let unreadable = || format!("cannot read the secret from {}", path.display());
            return read_secret(path).with_context(unreadable);
        }
        let secret = std::env::var(SECRET_VARIABLE).ok();
        secret.filter(|secret| !secret.is_empty()).ok_or_else(|| {
            Exit::Usage.because(format_args!(
                "--access-key needs a secret, in {SECRET_VARIABLE} or --secret-key-file"
            ))
        })
    }
}

fn read_secret(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    let read = File::open(path)?
        .take(MAX_SECRET_BYTES + 1)
        .read_to_string(&mut text)?;
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        read as u64 <= MAX_SECRET_BYTES && secret.lines().count() == 1,
        "expected one line of at most {MAX_SECRET_BYTES} bytes"
    );
    Ok(secret.into())
}
