//! Keeping a follower's log out of the page cache while no consumer reads it there.
//!
//! Its writer then reuses a few pages instead of taking new ones for bytes that nobody asks for.
//! What is read later, as by the scrubber, is left to the kernel.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Broker;
use crate::store::log::Position;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Less is not worth a call.
const STEP_BYTES: u64 = 4 << 20;
/// How long after leading, or after delivering a message, a node still keeps what it writes.
const KEPT_AFTER_USE: Duration = Duration::from_secs(60);

impl Broker {
    /// Never returns, unless there is nothing to do.
    pub(super) async fn evict_unread_log(self: Arc<Self>) {
        let (log, kept_bytes) = (self.machine.log(), self.config.follower_cache_bytes);
        // After a failover, flow control would hold back every consumer that is a little behind.
        if kept_bytes == 0 || self.config.cold_flow_control {
            return;
        }
        let (mut passed, mut delivered, mut last_use) = (log.synced(), 0, None);
        loop {
            sleep(POLL_INTERVAL).await;
            let before = std::mem::replace(&mut delivered, self.stats.delivered());
            if delivered != before || self.role.borrow().leads() {
                last_use = Some(Instant::now());
            }
            let applied_and_synced = log.committed().min(log.synced());
            let old = Position(applied_and_synced.0.saturating_sub(kept_bytes));
            if old - passed < STEP_BYTES {
                continue;
            }
            if last_use.is_none_or(|at: Instant| at.elapsed() >= KEPT_AFTER_USE) {
                match log.evict(passed..old).await {
                    Ok(()) => tracing::debug!("evicted the log before position {old}"),
                    Err(error) => tracing::debug!("cannot evict the log: {error}"),
                }
            }
            passed = old;
        }
    }
}
