//! Making a new store of a backup.
//!
//! The store gets a new id and no vote, and under Raft it is the only founder of a new group. So no
//! node of the old group accepts it, nor it them. Until the last step its manifest says that it is
//! unfinished, and no broker starts on it.

use std::io::Read;

use anyhow::{bail, ensure};

use super::{Backup, Header};
use crate::config::BrokerConfig;
use crate::env::Fatal;
use crate::server::offline::{assume_identity, create_unfinished, running_peer};
use crate::store::Identity;
use crate::store::log::NewEntry;

const APPEND_BYTES: u64 = 4 << 20;

/// Refuses, before anything is read or written, what would do harm.
pub async fn check_target(config: &BrokerConfig, header: &Header) -> anyhow::Result<()> {
    ensure!(
        header.broker_name == config.broker_name,
        "the backup is of {:?}, but brokerName is {:?}",
        header.broker_name,
        config.broker_name
    );
    ensure!(
        !config.store_root.join("manifest").exists(),
        "{} already holds a store; move it and its log away first",
        config.store_root.display()
    );
    if let Some(peer) = running_peer(config).await {
        bail!(
            "{} is running at {}, and a restore would found a second group beside its own; \
             restore on one node with all others stopped, or use `keelmq member replace` or `add`",
            peer.name,
            peer.addr
        );
    }
    Ok(())
}

/// `progress` is told of each step in bytes. Blocks between its waits.
pub async fn restore(
    config: &BrokerConfig,
    backup: Backup<impl Read>,
    progress: impl FnMut(u64),
) -> anyhow::Result<()> {
    let fatal = Fatal::default();
    tokio::select! {
        biased;
        cause = fatal.raised() => bail!("cannot write the store: {cause}"),
        filled = fill(config, backup, fatal.clone(), progress) => filled,
    }
}

async fn fill(
    config: &BrokerConfig,
    mut backup: Backup<impl Read>,
    fatal: Fatal,
    mut progress: impl FnMut(u64),
) -> anyhow::Result<()> {
    let base = std::mem::take(&mut backup.base);
    let machine = create_unfinished(config, Identity::Restoring, &base, fatal).await?;
    drop(base);
    loop {
        let (mut frames, mut bytes) = (Vec::new(), 0);
        while bytes < APPEND_BYTES
            && let Some(frame) = backup.next_frame()?
        {
            bytes += frame.len();
            frames.push(frame);
        }
        if frames.is_empty() {
            break;
        }
        let entries = frames.iter().map(|frame| NewEntry {
            id: frame.id,
            position: Some(frame.position),
            payload: frame.payload.clone(),
        });
        machine.log().append(entries, None).await?;
        for frame in &frames {
            machine.apply(frame).await?;
        }
        progress(bytes);
    }
    backup.check_digest(&machine.view())?;
    machine.checkpoint().await?;
    Ok(assume_identity(config, &machine).await?)
}
