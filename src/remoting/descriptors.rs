//! The file descriptors that clients may take, shared by every server in the process. They must
//! not get those that the log needs, because a failed write stops the node.

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// For the store and the peers.
const FILES_KEPT_BACK: u64 = 512;

struct Pool {
    size: usize,
    free: Semaphore,
}

static POOL: LazyLock<Pool> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    let _ = setrlimit(Resource::Nofile, raised);
    let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let for_clients = (open_files.saturating_sub(FILES_KEPT_BACK)).max(open_files / 4);
    let size = Semaphore::MAX_PERMITS.min(for_clients as usize);
    Pool {
        size,
        free: Semaphore::new(size),
    }
});

/// As far as the process is allowed to.
pub(super) fn raise_limit() {
    LazyLock::force(&POOL);
}

/// Fails with how many there are.
pub(super) fn take() -> Result<SemaphorePermit<'static>, usize> {
    POOL.free.try_acquire().map_err(|_| POOL.size)
}
