//! A disk and a network for tests, which fail in ways that real processes cannot be made to.

mod disk;
mod net;

use std::sync::Arc;

pub use disk::SimDisk;
pub use net::SimNet;

use super::{Env, Fatal, SystemClock};

/// The surroundings of one run of the node called `host`.
pub fn env(disk: &SimDisk, net: &SimNet, host: &str) -> Env {
    Env {
        disk: Arc::new(disk.mount()),
        net: Arc::new(net.host(host)),
        clock: Arc::new(SystemClock),
        fatal: Fatal::default(),
    }
}
