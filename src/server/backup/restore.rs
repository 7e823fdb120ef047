//! Making a new store of a backup.
//!
//! The store gets a new id and no vote, and under Raft it is the only founder of a new group. So no
//! node of the old group accepts it, nor it them. Until the last step its manifest says that it is
//! unfinished, and no broker starts on it.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Backup, Header};
use crate::config::{BrokerConfig, Mode};
use crate::env::{Fatal, OsDisk};
use crate::server::offline::assume_identity;
use crate::server::store::{layout, log_options};
use crate::state::{Machine, write_base};
use crate::store::log::{Flush, LogOptions, NewEntry};
use crate::store::{Directory, Identity};

const APPEND_BYTES: u64 = 4 << 20;
const PEER_PATIENCE: Duration = Duration::from_secs(1);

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
    if let Mode::Raft(raft) = &config.mode {
        for peer in raft.others() {
            let connected = timeout(PEER_PATIENCE, TcpStream::connect(&peer.addr)).await;
            ensure!(
                !matches!(connected, Ok(Ok(_))),
                "{} is running at {}, and a restore would found a second group beside its own; \
                 restore on one node with all others stopped, or use `keelmq member replace` or `add`",
                peer.name,
                peer.addr
            );
        }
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
    let dir = Directory::open(Arc::new(OsDisk), layout(config), Identity::Restoring)?;
    let base = std::mem::take(&mut backup.base);
    if base.end.after.is_some() {
        dir.disk.create_dir(&dir.path("state"))?;
        write_base(&dir, &base)?;
    }
    drop(base);
    let options = LogOptions {
        flush: Flush::Promptly,
        pool: None,
        ..log_options(config)
    };
    let machine = Machine::open(Arc::new(dir), options, fatal).await?;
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
