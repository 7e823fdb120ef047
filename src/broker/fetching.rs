//! Reading for a pull. Reads that go to disk queue apart from those from memory.

use std::io;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::Broker;
use crate::state::{Fetch, Fetched};
use crate::store::log::Reach;

// These bound the memory of responses that are being built, and the second the disk's queue too.
const MAX_WARM_FETCHES: usize = 16;
const MAX_COLD_FETCHES: usize = 4;

pub struct Fetches {
    warm: Semaphore,
    cold: Semaphore,
}

impl Default for Fetches {
    fn default() -> Self {
        Self {
            warm: Semaphore::new(MAX_WARM_FETCHES),
            cold: Semaphore::new(MAX_COLD_FETCHES),
        }
    }
}

pub enum Unfetched {
    /// Until then.
    Throttled(Instant),
    Overloaded,
    Unreadable(io::Error),
}

impl Broker {
    pub(super) async fn fetch_for(
        &self,
        group: &str,
        fetch: Fetch<'_>,
    ) -> Result<Fetched, Unfetched> {
        let warm = {
            let _turn = self.turn(&self.fetches.warm).await?;
            self.machine.fetch(fetch.clone()).await
        };
        match warm {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            other => return other.map_err(Unfetched::Unreadable),
        }
        let _turn = self.turn(&self.fetches.cold).await?;
        if let Some(until) = self.cold.throttled_until(&self.config, group) {
            return Err(Unfetched::Throttled(until));
        }
        let from_disk = self.machine.fetch(Fetch {
            reach: Reach::Disk,
            max_count: fetch
                .max_count
                .min(self.config.max_cold_pull_count as usize),
            max_bytes: fetch.max_bytes.min(self.config.max_cold_pull_bytes),
            ..fetch
        });
        let found = from_disk.await.map_err(Unfetched::Unreadable)?;
        self.cold
            .count(group, found.bytes_read as u64, self.clock.now_millis());
        Ok(found)
    }

    async fn turn<'a>(&self, queue: &'a Semaphore) -> Result<SemaphorePermit<'a>, Unfetched> {
        if let Ok(turn) = queue.try_acquire() {
            return Ok(turn);
        }
        let patience = self.config.shed_after(self.config.pull_queue_time);
        let turn = timeout(patience.unwrap_or(Duration::MAX), queue.acquire()).await;
        turn.ok().and_then(Result::ok).ok_or(Unfetched::Overloaded)
    }
}
