//! Keeps the accounts in step with their file.
//!
//! The file is compared by content, so an editor's rename and a swapped link count like a write.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Access;
use super::file::{self, Accounts};
use crate::codec::invalid_data;
use crate::config::{AccessConfig, read_text};
use crate::env::blocking;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A file's text, or why it has none.
type Reading = Result<String, String>;

/// Fails as start-up would.
pub async fn check_file(config: &AccessConfig) -> io::Result<()> {
    if config.accounts {
        parse(&config.file, read(&config.file).await).await?;
    }
    Ok(())
}

impl Access {
    pub(super) async fn follow_file(self: &Arc<Self>) -> io::Result<()> {
        let reading = read(&self.config.file).await;
        self.adopt(reading.clone()).await?;
        tokio::spawn(follow(Arc::downgrade(self), reading));
        Ok(())
    }

    async fn adopt(&self, reading: Reading) -> io::Result<()> {
        let accounts = parse(&self.config.file, reading).await?;
        let (count, path) = (accounts.by_key.len(), self.config.file.display());
        let exempts = accounts.trusted != Default::default();
        *self.accounts.write() = accounts;
        tracing::info!("read {count} accounts from {path}");
        if exempts {
            tracing::warn!("{path}: globalWhiteRemoteAddresses admits clients without a key");
        }
        Ok(())
    }
}

async fn follow(access: Weak<Access>, mut judged: Reading) {
    let mut previous = judged.clone();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Some(access) = access.upgrade() else {
            return;
        };
        let reading = read(&access.config.file).await;
        // Half of a file that is being written may be valid, and lack a DENY.
        if reading == previous && reading != judged {
            judged = reading.clone();
            if let Err(fault) = access.adopt(reading.clone()).await {
                tracing::error!("{fault}; the earlier rules stay in force");
            }
        }
        previous = reading;
    }
}

async fn read(path: &Path) -> Reading {
    let path = path.to_owned();
    let read = blocking(move || Ok(read_text(&path))).await;
    read.map_err(|error| error.to_string())?
}

async fn parse(path: &Path, reading: Reading) -> io::Result<Accounts> {
    let parsed = blocking(move || Ok(reading.and_then(|text| file::parse(&text)))).await?;
    parsed.map_err(|fault| invalid_data(format!("{} (aclFile): {fault}", path.display())))
}
