//! A disk and a network for tests, which fail in ways that real processes cannot be made to.

mod disk;
mod net;
mod runtime;

use std::sync::Arc;
use std::time::Duration;

pub use disk::SimDisk;
pub use net::SimNet;
pub use runtime::{SimClock, disk_delay, is_running, simulate, spawn_disk_work};

use super::{Env, Fatal, SystemClock};

/// The surroundings of one run of the node called `host`. They go dead when its disk is halted.
pub fn env(disk: &SimDisk, net: &SimNet, host: &str) -> Env {
    Env {
        disk: Arc::new(disk.mount()),
        net: Arc::new(net.host(host, disk.halted())),
        clock: Arc::new(SystemClock),
        fatal: Fatal::default(),
    }
}

const DEADLINE: Duration = Duration::from_secs(60);

pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let found = tokio::time::timeout(DEADLINE, async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    });
    found
        .await
        .unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}
