//! A name server that lives as long as its broker.
//!
//! It starts first, so that it serves the other nodes' routes while this one recovers, and stops
//! last, so that clients can learn from it where to go.

use tokio_util::sync::CancellationToken;

use super::run_name_server;
use crate::config::NamesrvConfig;

pub async fn with_name_server(
    config: Option<NamesrvConfig>,
    broker: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let Some(config) = config else {
        return broker.await;
    };
    let broker_stopped = CancellationToken::new();
    let name_server = run_name_server(config, broker_stopped.clone());
    let broker = async {
        broker.await?;
        broker_stopped.cancel();
        Ok(())
    };
    tokio::try_join!(biased; name_server, broker).map(drop)
}
