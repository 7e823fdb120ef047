//! Reading for a pull. Reads that go to disk queue apart from those from memory.
//! While unsent responses crowd their budget, small pulls go on and large ones take turns.

use std::io;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::lanes::busy;
use super::{Broker, unreadable};
use crate::protocol::Refusal;
use crate::protocol::codes::response;
use crate::remoting::Connection;
use crate::state::{Fetch, Fetched};
use crate::store::log::Reach;

// These bound the memory of responses that are being built, and the second the disk's queue too.
const MAX_WARM_FETCHES: usize = 16;
const MAX_COLD_FETCHES: usize = 4;
const SMALL_PULL_BYTES: usize = 32 << 10;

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

impl From<Unfetched> for Refusal {
    fn from(cause: Unfetched) -> Self {
        match cause {
            Unfetched::Throttled(_) => Self::new(
                response::SYSTEM_BUSY,
                "the group has read as much cold data as it may for now (coldDataFlowControlEnable)",
            ),
            Unfetched::Overloaded => {
                busy("too many pulls are waiting to read (waitTimeMillsInPullQueue)")
            }
            Unfetched::Unreadable(error) => unreadable(error),
        }
    }
}

impl Broker {
    /// `None` if the connection has no room for the response any more. The caller must send what
    /// it gets without waiting.
    pub(super) async fn fetch_for(
        &self,
        group: &str,
        fetch: Fetch<'_>,
        connection: &Connection,
    ) -> Result<Option<Fetched>, Unfetched> {
        let first_try = self.try_fetch(group, fetch.clone(), Some(connection));
        if let Some(fetched) = first_try.await? {
            return Ok(Some(fetched));
        }
        // Boxed, or every held pull would have room for it.
        Box::pin(async {
            match connection.turn().await {
                Some(_turn) => self.try_fetch(group, fetch, None).await,
                None => Ok(None),
            }
        })
        .await
    }

    /// For a caller that sees to the room for its response itself. `None` if retention has taken the
    /// first of the messages.
    pub(super) async fn fetch_unexpired(
        &self,
        group: &str,
        fetch: Fetch<'_>,
    ) -> Result<Option<Fetched>, Refusal> {
        let (queue, first) = (fetch.queue, fetch.offsets.start);
        let has_expired = || self.machine.view().floor(queue) > first;
        if has_expired() {
            return Ok(None);
        }
        match self.try_fetch(group, fetch, None).await {
            Err(_) if has_expired() => Ok(None),
            fetched => Ok(fetched?),
        }
    }

    async fn try_fetch(
        &self,
        group: &str,
        fetch: Fetch<'_>,
        lacks_turn: Option<&Connection>,
    ) -> Result<Option<Fetched>, Unfetched> {
        let warm = {
            let _turn = self.turn(&self.fetches.warm).await?;
            self.read_if_room(fetch.clone(), lacks_turn).await
        };
        match warm {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            other => return other.map_err(Unfetched::Unreadable),
        }
        let _turn = self.turn(&self.fetches.cold).await?;
        if let Some(until) = self.cold.throttled_until(&self.config, group) {
            return Err(Unfetched::Throttled(until));
        }
        let from_disk = Fetch {
            reach: Reach::Disk,
            max_count: fetch
                .max_count
                .min(self.config.max_cold_pull_count as usize),
            max_bytes: fetch.max_bytes.min(self.config.max_cold_pull_bytes),
            ..fetch
        };
        let found = self.read_if_room(from_disk, lacks_turn).await;
        let found = found.map_err(Unfetched::Unreadable)?;
        if let Some(found) = &found {
            self.cold
                .count(group, found.bytes_read as u64, self.clock.now_millis());
        }
        Ok(found)
    }

    /// `None` if the response is too large to go without its turn.
    async fn read_if_room(
        &self,
        mut fetch: Fetch<'_>,
        lacks_turn: Option<&Connection>,
    ) -> io::Result<Option<Fetched>> {
        let is_crowded = || lacks_turn.is_some_and(Connection::is_crowded);
        if is_crowded() {
            if Box::pin(self.machine.first_message_bytes(&fetch)).await? > SMALL_PULL_BYTES {
                return Ok(None);
            }
            fetch.max_bytes = fetch.max_bytes.min(SMALL_PULL_BYTES);
        }
        let fetched = self.machine.fetch(fetch).await?;
        // A filter may have passed on to a large message, or a crowd may have formed meanwhile.
        Ok(Some(fetched).filter(|it| it.records.len() <= SMALL_PULL_BYTES || !is_crowded()))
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
