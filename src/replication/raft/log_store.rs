//! The commit log as openraft's log store.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt, stream};
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::type_config::alias::VoteOf;
use openraft::{LogIdOptionExt, RaftLogReader};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::types::{Entry, LogId, Types, entry_id, log_id, our_vote, raft_vote};
use crate::state::Machine;
use crate::store::log::{Boundary, Frame, Position, Unmended};

/// The most that one read, and so one append to a follower, carries beyond its first entry.
pub const READ_BYTES: u64 = 1 << 20;

const REPAIR_RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct LogStore {
    pub machine: Arc<Machine>,
    pub stopping: CancellationToken,
    pub apply_stuck_at: watch::Sender<Position>,
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&first) => first,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl LogStore {
    /// openraft stops for good at a read error, so damage is waited out: a peer with a good copy
    /// may come back, and this node may hold what that peer needs.
    async fn read(&self, indexes: Range<u64>) -> io::Result<Vec<Frame>> {
        loop {
            match self.machine.log().read(indexes.clone(), READ_BYTES).await {
                Err(error)
                    if error.kind() == io::ErrorKind::InvalidData
                        && !self.stopping.is_cancelled() =>
                {
                    tracing::error!("the commit log is damaged: {error}");
                    if let Some(damage) = Unmended::within(&error)
                        && indexes.start >= self.machine.view().end.next_index()
                    {
                        self.apply_stuck_at.send_replace(damage.position);
                    }
                    tokio::time::sleep(REPAIR_RETRY_PAUSE).await;
                }
                other => return other,
            }
        }
    }

    /// At start openraft reads the first entry to learn its id, and offers no other way to give it.
    /// Once that entry is applied nothing else of it is needed, so damage there must not hold the
    /// start up. Replication and apply read through other calls, and never see the stand-in.
    async fn stand_in_for_first(&self, indexes: &Range<u64>) -> Option<Entry> {
        let log = self.machine.log();
        let first = log.first_id()?;
        let needless = *indexes == (first.index..first.index + 1)
            && first.index < self.machine.view().end.next_index();
        (needless && log.read_own_copy(indexes.clone(), 0).await.is_err())
            .then(|| Entry::new_blank(log_id(first)))
    }

    /// Reads a bounded amount at a time, however long the range.
    fn stream(&self, indexes: Range<u64>) -> impl Stream<Item = io::Result<Entry>> + Send + use<> {
        let chunks = stream::try_unfold((self.clone(), indexes), |(log, indexes)| async move {
            let frames = log.read(indexes.clone()).await?;
            let rest = frames.last().map(|last| last.id.index + 1..indexes.end);
            let entries = stream::iter(frames.into_iter().map(|frame| Ok(frame.into())));
            io::Result::Ok(rest.map(|rest| (entries, (log, rest))))
        });
        chunks.try_flatten()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let indexes = half_open(range);
        match self.stand_in_for_first(&indexes).await {
            Some(entry) => Ok(vec![entry]),
            None => self.stream(indexes).try_collect().await,
        }
    }

    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        self.stream(half_open(range))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let frames = self.read(start..end).await?;
        // Entries that were purged under a replication task must not be skipped over.
        let from_start = frames.first().is_some_and(|first| first.id.index == start);
        Ok(frames
            .into_iter()
            .filter(|_| from_start)
            .map(Entry::from)
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.machine.log().vote().map(raft_vote))
    }

    async fn get_key_log_ids(&mut self, range: RangeInclusive<LogId>) -> io::Result<Vec<LogId>> {
        let (first, last) = range.into_inner();
        let ends = self.machine.log().term_ends().into_iter();
        let within = ends.filter(|id| (first.index..last.index).contains(&id.index));
        Ok(within.map(log_id).chain([last]).collect())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.machine.log().start().after.map(log_id),
            last_log_id: self.machine.log().end().after.map(log_id),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.machine.log().save_vote(our_vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let on_durable = Box::new(move || flushed.io_completed(Ok(())));
        let entries = entries.into_iter().map(Into::into);
        self.machine
            .log()
            .append(entries, Some(on_durable))
            .await
            .map(drop)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.machine.log().truncate(last.next_index()).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let after = Some(entry_id(last));
        // After an install the log may end before `last`; only the anchor knows the position.
        let start = match self.machine.base() {
            base if base.after == after => base,
            _ => Boundary {
                after,
                position: self
                    .machine
                    .log()
                    .boundary_before(last.index + 1)
                    .await?
                    .position,
            },
        };
        self.machine.log().purge(start).await
    }
}
