//! Work on the store of a broker that is stopped.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::store::{identity, layout, log_options};
use crate::broker::SlaveOffsets;
use crate::config::{BrokerConfig, Mode, Peer};
use crate::env::{Fatal, OsDisk, blocking};
use crate::replication::{classic, raft};
use crate::state::{Image, Machine, write_base};
use crate::store::log::{Flush, LogOptions};
use crate::store::{Directory, Identity};

const PEER_PATIENCE: Duration = Duration::from_secs(1);

async fn open(config: &BrokerConfig) -> anyhow::Result<(Arc<Directory>, Identity)> {
    let layout = layout(config);
    let (dir, identity) =
        blocking(move || Directory::open_as_it_is(Arc::new(OsDisk), layout)).await?;
    Ok((Arc::new(dir), identity))
}

/// Makes the store one for the mode that `config` describes. Returns what it was and is. The
/// manifest changes last, so a crash leaves a store that can be converted again.
pub async fn convert(config: &BrokerConfig) -> anyhow::Result<(Identity, Identity)> {
    let ((dir, old), new) = (open(config).await?, identity(config));
    if old == new {
        return Ok((old, new));
    }
    if matches!((&old, &new), (Identity::Raft { .. }, Identity::Raft { .. })) {
        bail!(
            "the store belongs to {old}; to found another group on it, convert it to a single node first"
        );
    }
    let machine = Machine::open(dir, log_options(config), Fatal::default()).await?;
    assume_identity(config, &machine).await?;
    Ok((old, new))
}

/// Another node of the Raft group that `config` describes, if one answers.
pub(super) async fn running_peer(config: &BrokerConfig) -> Option<&Peer> {
    let Mode::Raft(raft) = &config.mode else {
        return None;
    };
    for peer in raft.others() {
        if let Ok(Ok(_)) = timeout(PEER_PATIENCE, TcpStream::connect(&peer.addr)).await {
            return Some(peer);
        }
    }
    None
}

/// A new store to be filled from `base` on, under an identity that no broker accepts. Blocks.
pub(super) async fn create_unfinished(
    config: &BrokerConfig,
    identity: Identity,
    base: &Image,
    fatal: Fatal,
) -> io::Result<Arc<Machine>> {
    let dir = Directory::open(Arc::new(OsDisk), layout(config), identity)?;
    if base.end.after.is_some() {
        dir.disk.create_dir(&dir.path("state"))?;
        write_base(&dir, base)?;
    }
    let options = LogOptions {
        flush: Flush::Promptly,
        pool: None,
        ..log_options(config)
    };
    Machine::open(Arc::new(dir), options, fatal).await
}

/// Closes the store as one for the mode that `config` describes.
pub(super) async fn assume_identity(config: &BrokerConfig, machine: &Machine) -> io::Result<()> {
    if let Mode::Raft(raft) = &config.mode {
        raft::found_group_on(machine, raft.own().number).await?;
    }
    machine.log().close().await;
    let (dir, identity) = (machine.dir().clone(), identity(config));
    blocking(move || classic::forget_role(&dir).and_then(|()| dir.relabel(identity))).await
}

/// Returns the file that took the forked entries and their number, if there were any.
pub async fn rejoin(config: &BrokerConfig) -> anyhow::Result<Option<(PathBuf, u64)>> {
    let (dir, identity) = open(config).await?;
    if !matches!(identity, Identity::Classic) {
        bail!("the store belongs to {identity}, which cannot fork");
    }
    Ok(classic::set_fork_aside(dir, log_options(config), SlaveOffsets::FILE).await?)
}
