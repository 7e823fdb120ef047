//! Work on the store of a broker that is stopped.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;

use super::store::{identity, layout, log_options};
use crate::broker::SlaveOffsets;
use crate::config::{BrokerConfig, Mode};
use crate::env::{Fatal, OsDisk, blocking};
use crate::replication::{classic, raft};
use crate::state::Machine;
use crate::store::{Directory, Identity};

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
