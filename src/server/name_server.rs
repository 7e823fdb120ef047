//! Puts a name server and its HTTP port together.

use tokio_util::sync::CancellationToken;

use crate::config::NamesrvConfig;
use crate::{http, namesrv};

/// Serves until `shutdown`.
pub async fn run_name_server(
    config: NamesrvConfig,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let http = http::Port::open(&config.http, &config.tls).await?;
    namesrv::run(config, shutdown, |server| {
        http.iter().for_each(|http| http.show(server.clone()));
    })
    .await
}
