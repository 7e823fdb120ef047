//! A broker inside another program.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use crate::config::BrokerConfig;
use crate::hook::Hook;
use crate::server::{self, Shutdown};

/// Runs a broker on the caller's tokio runtime, as `keelmq broker -c <settings>` would, and calls
/// `hook` for its messages. When `stop` resolves, the broker stops as it does on SIGTERM.
///
/// `KEELMQ_` variables override the file. It logs through `tracing`, and raises the process's
/// limit on open files. After an error the process should exit: the store may be in the middle of
/// a write, which the next start mends.
pub async fn run_broker(
    settings: &Path,
    hook: impl Hook,
    stop: impl Future<Output = ()>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let path = settings.to_owned();
    let loaded = tokio::task::spawn_blocking(move || BrokerConfig::load(&path)).await??;
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    let shutdown = Shutdown::default();
    let asked = shutdown.asked.clone();
    let mut serving = std::pin::pin!(server::run_broker(
        loaded.config,
        Some(Arc::new(hook)),
        shutdown
    ));
    tokio::select! {
        ended = &mut serving => return Ok(ended?),
        () = stop => asked.cancel(),
    }
    Ok(serving.await?)
}
