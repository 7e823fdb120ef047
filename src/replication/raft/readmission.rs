//! Bringing back a node whose log is damaged where start-up cannot pass.
//!
//! The damaged part may hold entries that this node acknowledged, so it cannot just be cut.
//! The node stays out of Raft until the others have a leader, which proves that they hold all
//! that was committed. It records that leader's last entry as *owed*, and only then cuts its
//! log. From then on it supports no candidate, itself included, that lacks the owed entry.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::handshake::{self, Greeted};
use super::messages::{Request, Response};
use super::packet;
use super::roster::Roster;
use crate::config::RaftConfig;
use crate::env::Env;
use crate::state::{self, Machine};
use crate::store::Directory;
use crate::store::log::{Damaged, EntryId, LogOptions};

const ASK_TIMEOUT: Duration = Duration::from_secs(3);
const ASK_PAUSE: Duration = Duration::from_millis(200);
const NOTICE_INTERVAL: Duration = Duration::from_secs(30);

/// Opens the store of a Raft node, giving up a damaged part of its log once that is safe.
pub async fn open_store(
    env: &Env,
    dir: Arc<Directory>,
    options: LogOptions,
    config: &RaftConfig,
) -> io::Result<Arc<Machine>> {
    loop {
        let error = match Machine::open(dir.clone(), options, env.fatal.clone()).await {
            Ok(machine) => return Ok(machine),
            Err(error) => error,
        };
        let Some(damaged) = Damaged::within(&error).filter(|_| config.peers.len() > 1) else {
            return Err(error);
        };
        let roster = Roster::open(dir.clone(), config, true).await?;
        roster
            .owe(wait_for_leader(env, &roster, config, damaged).await)
            .await?;
        tracing::warn!(
            "cutting the damaged log at position {}; the leader will send the rest",
            damaged.position
        );
        state::give_up_log_after(dir.clone(), damaged.position).await?;
    }
}

async fn wait_for_leader(
    env: &Env,
    roster: &Roster,
    config: &RaftConfig,
    damaged: &Damaged,
) -> EntryId {
    let mut noticed: Option<Instant> = None;
    loop {
        let asked = config
            .others()
            .map(|peer| timeout(ASK_TIMEOUT, last_entry(env, roster, &peer.addr)));
        if let Some(last) = join_all(asked).await.into_iter().flatten().flatten().max() {
            return last;
        }
        if noticed.is_none_or(|at| at.elapsed() >= NOTICE_INTERVAL) {
            tracing::error!(
                "{damaged}. Waiting for the other nodes to have a leader, to repair it from"
            );
            noticed = Some(Instant::now());
        }
        sleep(ASK_PAUSE).await;
    }
}

async fn last_entry(env: &Env, roster: &Roster, addr: &str) -> Option<EntryId> {
    let Greeted {
        hello,
        mut reader,
        mut writer,
    } = handshake::dial(&*env.net, addr, roster).await.ok()?;
    roster.admit(&hello).await.ok()?;
    packet::write(
        &mut writer,
        &packet::encode(1, &Request::LastEntry, Vec::new()),
    )
    .await
    .ok()?;
    match packet::read(&mut reader, 4096).await.ok()?.head {
        Response::LastEntry(last) => last,
        _ => None,
    }
}
