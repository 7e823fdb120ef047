//! Puts a broker together and runs it. Only here are a mode and the real machine chosen.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures_util::future::join_all;
use tokio::net::{TcpListener, lookup_host};
use tokio_util::sync::CancellationToken;

use crate::broker::Broker;
use crate::config::{BrokerConfig, FlushMode, Mode};
use crate::env::{Env, Fatal, OsDisk, SystemClock, TcpNet};
use crate::remoting::{ServerOptions, serve};
use crate::replication::Replicator;
use crate::replication::raft::{RaftNode, RaftOptions};
use crate::replication::single::SingleNode;
use crate::state::{CheckpointPolicy, Machine, StoreOptions};
use crate::store::log::{Flush, LogOptions};
use crate::store::{Identity, Layout};

/// Runs until `shutdown`. After an error the process must exit: its store may be half-written.
pub async fn run_broker(config: BrokerConfig, shutdown: CancellationToken) -> anyhow::Result<()> {
    let env = Env {
        disk: Arc::new(OsDisk),
        net: Arc::new(TcpNet),
        clock: Arc::new(SystemClock),
        fatal: Fatal::default(),
    };
    tokio::select! {
        biased;
        cause = env.fatal.raised() => bail!("stopping, to keep the data safe: {cause}"),
        ended = run(&env, config, shutdown) => ended,
    }
}

async fn run(env: &Env, config: BrokerConfig, shutdown: CancellationToken) -> anyhow::Result<()> {
    let store_host = store_host(&config).await?;
    let machine = Machine::open(env, store_options(&config))
        .await
        .context("cannot open the store")?;
    let mut listeners = Vec::new();
    for (port, name) in [
        (config.listen_port, "listenPort"),
        (config.vip_port(), "listenPort - 2"),
    ] {
        let addr = SocketAddr::new(config.bind_address, port);
        let listener = TcpListener::bind(addr).await;
        listeners.push(listener.with_context(|| format!("cannot listen on {addr} ({name})"))?);
    }
    let replicator: Arc<dyn Replicator> = match &config.mode {
        Mode::Single => SingleNode::start(env, machine.clone(), config.flush).await?,
        Mode::Raft(raft) => {
            let options = RaftOptions {
                config: raft.clone(),
                bind_address: config.bind_address,
                leader_wait: config.leader_wait,
            };
            RaftNode::start(env, machine.clone(), options).await?
        }
    };
    let policy = CheckpointPolicy {
        interval: config.checkpoint_interval,
        log_bytes: config.checkpoint_bytes,
    };
    let options = ServerOptions {
        idle_timeout: config.connection_idle,
        ..ServerOptions::default()
    };
    tracing::info!(
        "broker {} is serving clients at {}",
        config.broker_name,
        config.advertised_addr()
    );
    let background = CancellationToken::new();
    let broker = Broker::start(
        config,
        store_host,
        machine.clone(),
        replicator.clone(),
        background.clone(),
    );

    let serve_on =
        |listener| tokio::spawn(serve(listener, broker.clone(), options, shutdown.clone()));
    tokio::select! {
        _ = join_all(listeners.into_iter().map(serve_on)) => {}
        error = machine.clone().keep_files(policy) => bail!("cannot write a checkpoint: {error}"),
    }
    broker.finish().await;
    background.cancel();
    replicator.shutdown().await;
    machine
        .checkpoint()
        .await
        .context("cannot write the last checkpoint")?;
    machine.log().close().await;
    tracing::info!("stopped");
    Ok(())
}

/// Records and message ids have room for an address, not a name.
async fn store_host(config: &BrokerConfig) -> anyhow::Result<SocketAddr> {
    let unresolved = || format!("cannot resolve brokerIP1 {:?}", config.broker_host);
    let addrs = lookup_host(config.advertised_addr())
        .await
        .with_context(unresolved)?;
    addrs
        .min_by_key(SocketAddr::is_ipv6)
        .with_context(unresolved)
}

fn store_options(config: &BrokerConfig) -> StoreOptions {
    StoreOptions {
        layout: Layout {
            root: config.store_root.clone(),
            log_dir: config.commit_log_dir.clone(),
        },
        identity: match &config.mode {
            Mode::Single => Identity::Single,
            Mode::Raft(raft) => Identity::Raft {
                group: raft.group.clone(),
                number: raft.own().number,
            },
        },
        log: LogOptions {
            segment_bytes: config.segment_bytes,
            flush: match config.flush {
                FlushMode::Sync => Flush::EveryGroup,
                FlushMode::Async => Flush::Every(config.flush_interval),
            },
        },
    }
}
