//! The seams between the broker and its machine. Tests put simulated parts behind them.

mod disk;
mod fatal;
mod mapping;
mod net;
#[cfg(test)]
pub mod sim;

use std::io;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub use disk::{Disk, DiskFile, OsDisk, Space};
pub use fatal::Fatal;
pub use net::{Listener, Net, Stream, TcpNet};

#[derive(Clone)]
pub struct Env {
    pub disk: Arc<dyn Disk>,
    pub net: Arc<dyn Net>,
    pub clock: Arc<dyn Clock>,
    pub fatal: Fatal,
}

/// Wall time, for timestamps only. Time-outs use tokio's monotonic clock.
pub trait Clock: Send + Sync {
    fn now_millis(&self) -> i64;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now_millis(&self) -> i64 {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        since_epoch.map_or(0, |elapsed| elapsed.as_millis() as i64)
    }
}

/// Runs disk work off the async workers.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    #[cfg(test)]
    if sim::is_running() {
        return sim::spawn_disk_work(work).await?;
    }
    tokio::task::spawn_blocking(work).await?
}
