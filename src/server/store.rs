//! Opening the store as the settings describe it, and starting the work that keeps it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::config::{BrokerConfig, FlushMode, Mode};
use crate::env::{Env, blocking};
use crate::replication::raft;
use crate::state::{CheckpointPolicy, KeyIndex, Machine};
use crate::store::log::{Flush, LazyFlush, LogOptions, Pool};
use crate::store::{Directory, Identity, Layout};

const PAGE_BYTES: u64 = 4096;
const POOL_BUFFER_BYTES: u64 = 8 << 20;

pub fn layout(config: &BrokerConfig) -> Layout {
    Layout {
        root: config.store_root.clone(),
        log_dirs: config.log_dirs.clone(),
        read_only_dirs: config.read_only_log_dirs.clone(),
        full_percent: config.disk_force_percent.min(config.disk_full_percent),
    }
}

pub fn identity(config: &BrokerConfig) -> Identity {
    match &config.mode {
        Mode::Single => Identity::Single,
        Mode::Classic(_) => Identity::Classic,
        Mode::Raft(raft) => Identity::Raft {
            group: raft.group.clone(),
            number: raft.own().number,
        },
    }
}

pub fn log_options(config: &BrokerConfig) -> LogOptions {
    let bytes = |pages: u32| u64::from(pages) * PAGE_BYTES;
    let flush = match (&config.mode, config.flush) {
        (Mode::Raft(_), _) => Flush::InWriter,
        (_, FlushMode::Sync) => Flush::Promptly,
        (_, FlushMode::Async) => Flush::Lazily(LazyFlush {
            interval: config.flush_interval,
            timed: config.flush_timed,
            least_bytes: bytes(config.flush_least_pages),
            thorough_interval: config.flush_thorough_interval,
        }),
    };
    // RocketMQ looks once an interval, and at the first look after the thorough one takes any amount.
    let looks =
        (config.commit_thorough_interval.as_millis()).div_ceil(config.commit_interval.as_millis());
    LogOptions {
        segment_bytes: config.segment_bytes,
        flush,
        pool: config.pooled.then_some(Pool {
            capacity_bytes: config.pool_buffers * POOL_BUFFER_BYTES,
            least_bytes: bytes(config.commit_least_pages),
            linger: config.commit_interval * looks as u32,
        }),
        warm_step_bytes: config
            .warm_segments
            .then_some(bytes(config.warm_step_pages)),
        read_ahead: config.read_ahead && !config.cold_flow_control,
    }
}

pub async fn open_store(env: &Env, config: &BrokerConfig) -> std::io::Result<Arc<Machine>> {
    let (disk, layout, identity) = (env.disk.clone(), layout(config), identity(config));
    let dir = Arc::new(blocking(move || Directory::open(disk, layout, identity)).await?);
    let options = log_options(config);
    match &config.mode {
        Mode::Single | Mode::Classic(_) => Machine::open(dir, options, env.fatal.clone()).await,
        Mode::Raft(raft) => raft::open_store(env, dir, options, raft, config.bind_address).await,
    }
}

pub fn index_keys(
    env: &Env,
    config: &BrokerConfig,
    machine: &Arc<Machine>,
    until: &CancellationToken,
) -> Option<Arc<KeyIndex>> {
    if !config.index_keys {
        tokio::spawn(KeyIndex::remove_files(machine.clone()));
        return None;
    }
    let keys = KeyIndex::new(machine.clone(), env.disk.clone());
    tokio::spawn(until.clone().run_until_cancelled_owned(keys.clone().run()));
    Some(keys)
}

/// Starts checkpoints, the rebuilding of queues, the preparing of segments, and the scrubber.
pub fn tend_store(
    env: &Env,
    config: &BrokerConfig,
    machine: &Arc<Machine>,
    until: &CancellationToken,
) {
    let policy = CheckpointPolicy {
        interval: config.checkpoint_interval,
        log_bytes: config.checkpoint_bytes,
    };
    let (keeper, fatal) = (machine.clone().keep_files(policy), env.fatal.clone());
    let keep = async move { fatal.raise(format!("writing the state failed: {}", keeper.await)) };
    tokio::spawn(until.clone().run_until_cancelled_owned(keep));
    tokio::spawn(
        until
            .clone()
            .run_until_cancelled_owned(machine.clone().rebuild_damaged_queues()),
    );
    tokio::spawn(
        until
            .clone()
            .run_until_cancelled_owned(machine.log().clone().keep_spare()),
    );
    if config.scrub_bytes_per_second > 0 {
        let scrub = machine.log().clone().scrub(config.scrub_bytes_per_second);
        tokio::spawn(until.clone().run_until_cancelled_owned(scrub));
    }
}
