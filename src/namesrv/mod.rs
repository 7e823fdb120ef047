//! The name server: brokers register their topics here, and clients ask where to find them.
//!
//! Name servers never talk to each other. Routes live in memory and brokers renew them; only the
//! key-value settings are on disk.

mod guard;
mod handler;
mod kv;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::handler::NameServer;

use self::guard::Guard;

use self::kv::KvStore;
use crate::config::NamesrvConfig;
use crate::remoting::{self, ServerOptions};

/// Serves until `shutdown`.
pub async fn run(
    config: NamesrvConfig,
    shutdown: CancellationToken,
    started: impl FnOnce(&Arc<NameServer>),
) -> anyhow::Result<()> {
    let guard = Guard::start(&config).await?;
    let options = ServerOptions::for_name_server(&config.limits, &config.tls).await?;
    let kv = KvStore::open(config.kv_config_path).await?;
    let addr = SocketAddr::new(config.bind_address, config.listen_port);
    let listener = TcpListener::bind(addr)
        .await
        .with_context(|| format!("the name server cannot listen on {addr}"))?;
    tracing::info!(%addr, "the name server is listening");

    let server = Arc::new(NameServer::new(kv, guard));
    started(&server);
    let expire_brokers = async {
        loop {
            tokio::time::sleep(config.scan_interval).await;
            server.expire_silent_brokers();
        }
    };
    tokio::select! {
        () = remoting::serve(vec![listener], Arc::clone(&server), options, shutdown) => Ok(()),
        never = expire_brokers => never,
    }
}
