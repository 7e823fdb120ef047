//! Puts a broker together and runs it. Only here are a mode and the real machine chosen.

pub mod backup;
mod embedded;
pub mod import;
pub mod inspect;
mod name_server;
pub mod offline;
mod store;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};

use tokio::net::{TcpListener, lookup_host};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::name_server::run_name_server;

use self::store::{index_keys, open_store, tend_store};
use crate::access::Access;
use crate::broker::observe::Observer;
use crate::broker::{Broker, Parts, SlaveOffsets};
use crate::config::{BrokerConfig, Mode};
use crate::env::{Env, Fatal, OsDisk, SystemClock, blocking};
use crate::hook::Hook;
use crate::remoting::tls::{Connector, peer_net};
use crate::remoting::{ServerOptions, serve};
use crate::replication::classic::{ClassicNode, ClassicOptions};
use crate::replication::raft::{RaftNode, RaftOptions};
use crate::replication::single::SingleNode;
use crate::replication::{LocalOptions, Replicator};
use crate::state::Machine;
use crate::{grpc, http};

/// A hung disk must not keep the process alive. Recovery makes up for what is left undone.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub struct Shutdown {
    /// Hand over, and serve the clients that remain for up to `shutdownGraceMillis`.
    pub asked: CancellationToken,
    /// Do not wait for them.
    pub hurried: CancellationToken,
}

/// Runs until `shutdown`. After an error the process must exit: its store may be half-written.
pub async fn run_broker(
    config: BrokerConfig,
    hook: Option<Arc<dyn Hook>>,
    shutdown: Shutdown,
) -> anyhow::Result<()> {
    let env = Env {
        disk: Arc::new(OsDisk),
        net: peer_net(&config.tls).await?,
        clock: Arc::new(SystemClock),
        fatal: Fatal::default(),
    };
    let namesrv = config.embedded.namesrv.clone();
    let broker = run(&env, config, hook, shutdown);
    tokio::select! {
        biased;
        cause = env.fatal.raised() => bail!("stopping, to keep the data safe: {cause}"),
        ended = embedded::with_name_server(namesrv, broker) => ended,
    }
}

async fn run(
    env: &Env,
    config: BrokerConfig,
    hook: Option<Arc<dyn Hook>>,
    shutdown: Shutdown,
) -> anyhow::Result<()> {
    let access = Access::start(&config.access).await?;
    let http = http::Port::open(&config.http, &config.tls).await?;
    let store_host = store_host(&config).await?;
    let options = ServerOptions::for_broker(&config.limits, &config.tls).await?;
    let namesrv_tls = Connector::for_registration(&config.tls).await?;
    let Some(machine) = shutdown
        .asked
        .run_until_cancelled(open_store(env, &config))
        .await
    else {
        return Ok(());
    };
    let machine = machine.context("cannot open the store")?;
    let mut listeners = Vec::new();
    for (port, name) in [
        (config.listen_port, "listenPort"),
        (config.vip_port(), "listenPort - 2"),
    ] {
        let addr = SocketAddr::new(config.bind_address, port);
        let listener = TcpListener::bind(addr).await;
        listeners.push(listener.with_context(|| format!("cannot listen on {addr} ({name})"))?);
    }
    let grpc = grpc::Port::open(&config).await?;
    let replicator = start_replicator(env, &config, machine.clone()).await?;
    let (serving, background) = (CancellationToken::new(), CancellationToken::new());
    tend_store(env, &config, &machine, &background);
    let keys = index_keys(env, &config, &machine, &background);
    let grace = config.shutdown_grace;
    tracing::info!(
        "broker {} is serving clients at {}",
        config.broker_name,
        config.advertised_addr()
    );
    let dir = machine.dir().clone();
    let parts = Parts {
        namesrv_tls,
        access,
        slave_offsets: blocking(move || SlaveOffsets::load(&dir)).await?,
        store_host,
        machine: machine.clone(),
        keys,
        replicator: replicator.clone(),
        clock: env.clock.clone(),
        hook,
    };
    let broker = Broker::start(config, parts, background.clone());
    if let Some(http) = &http {
        http.show(Observer::start(broker.clone()));
    }
    let grpc =
        grpc.map(|port| port.serve(broker.clone(), options.capacity.clone(), serving.clone()));
    let grpc = grpc.map(tokio::spawn);
    let server = tokio::spawn(serve(listeners, broker.clone(), options, serving.clone()));

    shutdown.asked.cancelled().await;
    broker.step_aside().await;
    tracing::info!("stopping once clients have left, or in {grace:?}, or on another signal");
    let _ = timeout(
        grace,
        shutdown.hurried.run_until_cancelled(broker.drained()),
    )
    .await;
    serving.cancel();
    server.await?;
    if let Some(grpc) = grpc {
        grpc.await?;
    }
    broker.finish().await;
    background.cancel();
    let close = async {
        replicator.shutdown().await;
        // Acknowledged sends must not depend on the checkpoint, which may be on another disk.
        machine.log().sync_to(machine.log().end().position).await?;
        machine.checkpoint().await?;
        machine.log().close().await;
        std::io::Result::Ok(())
    };
    timeout(CLOSE_TIMEOUT, close)
        .await
        .context("the disk does not answer")?
        .context("cannot close the store")?;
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

async fn start_replicator(
    env: &Env,
    config: &BrokerConfig,
    machine: Arc<Machine>,
) -> std::io::Result<Arc<dyn Replicator>> {
    let local = LocalOptions {
        flush: config.flush,
        sync_timeout: config.sync_timeout,
        disk_full_percent: config.disk_full_percent,
    };
    Ok(match &config.mode {
        Mode::Single => SingleNode::start(env, machine, local).await?,
        Mode::Classic(classic) => {
            let options = ClassicOptions {
                config: classic.clone(),
                broker_name: config.broker_name.clone(),
                addr: (config.bind_address, config.ha_port()),
                local,
            };
            ClassicNode::start(env, machine, options).await?
        }
        Mode::Raft(raft) => {
            let options = RaftOptions {
                config: raft.clone(),
                bind_address: config.bind_address,
                leader_wait: config.leader_wait,
                disk_full_percent: config.disk_full_percent,
            };
            RaftNode::start(env, machine, options).await?
        }
    })
}
