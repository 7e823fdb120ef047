//! Finding messages by key.
//!
//! The index follows the applied log at its own pace, so apply and checkpoints never wait for
//! it. It takes every record of an entry, stored or not, and holds only hashes: a hit counts
//! once `message_at` confirms it and the message has the key.
//!
//! Invariant: a query is answered only by an index that has reached all that was applied when
//! the query began.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::Entry;
use super::machine::REPLAY_READ_BYTES;
use super::{Machine, Operation};
use crate::codec::invalid_data;
use crate::env::{Disk, blocking};
use crate::protocol::message::properties;
use crate::protocol::message::record::Record;
use crate::store::index::{Index, Mark, Posting, Search};
use crate::store::log::{Frame, Kind, Position};

/// 1.5 MiB.
const TABLE_POSTINGS: usize = 1 << 16;
/// Short enough to find the entries still in memory.
const BATCH_PAUSE: Duration = Duration::from_millis(50);
/// The same, after a batch of this many bytes.
const LARGE_BATCH_PAUSE: Duration = Duration::from_millis(10);
const LARGE_BATCH_BYTES: u64 = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const MERGE_RETRY_PAUSE: Duration = Duration::from_secs(10);
const MAX_CATCH_UP_WAIT: Duration = Duration::from_secs(2);
/// Bounds the work of a query whose key is on many records that apply refused.
const MAX_MISSES: usize = 1024;
const POSTINGS_PER_SEARCH: usize = 64;

/// What a posting is for. The numbers go into stored hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// A word of `KEYS`.
    Word = 0,
    Unique = 1,
    /// An earlier topic of the same name ended here. Its key is empty.
    Deletion = 2,
}

pub struct KeyQuery<'a> {
    pub topic: &'a str,
    pub kind: KeyKind,
    pub key: &'a str,
    /// Of the store time.
    pub millis: RangeInclusive<i64>,
    pub max_count: usize,
    /// The newest message is returned whatever its size.
    pub max_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the key index is catching up, with {behind} bytes of the log to go{obstacle}")]
    CatchingUp { behind: u64, obstacle: String },
    #[error(
        "the key is on more than {MAX_MISSES} sends that were refused or repeated; \
         narrow the time range"
    )]
    TooManyMisses,
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

/// How far the index must reach for a query, and by when.
#[derive(Clone, Copy)]
struct Goal {
    position: Position,
    deadline: Instant,
}

pub struct KeyIndex {
    machine: Arc<Machine>,
    index: Arc<Index>,
    wanted: Notify,
    /// Why the index does not advance.
    obstacle: Mutex<Option<String>>,
}

fn keys<'a>(record: &Record<'a>) -> impl Iterator<Item = (KeyKind, &'a str)> + use<'a> {
    let (mut unique, mut words) = (None, "");
    for (name, value) in properties::iter(record.properties) {
        match name {
            _ if value.is_empty() => {}
            properties::UNIQ_KEY => unique = Some(value),
            properties::KEYS => words = value,
            _ => {}
        }
    }
    let words = words.split(' ').filter(|word| !word.is_empty());
    let unique = unique.map(|key| (KeyKind::Unique, key)).into_iter();
    unique.chain(words.map(|word| (KeyKind::Word, word)))
}

/// The store's random id keeps clients from choosing keys that collide.
fn hash(store_id: u64, topic_id: u64, kind: KeyKind, key: &str) -> u64 {
    let scope = (topic_id << 2 | kind as u64).to_be_bytes();
    xxh3_64_with_seed(key.as_bytes(), xxh3_64_with_seed(&scope, store_id))
}

impl KeyIndex {
    pub fn new(machine: Arc<Machine>, disk: Arc<dyn Disk>) -> Arc<Self> {
        Self::with_table(machine, disk, TABLE_POSTINGS)
    }

    fn with_table(machine: Arc<Machine>, disk: Arc<dyn Disk>, postings: usize) -> Arc<Self> {
        Arc::new(Self {
            index: Index::new(disk, &machine.dir, postings),
            machine,
            wanted: Notify::new(),
            obstacle: Mutex::default(),
        })
    }

    /// For a node that keeps no index, where retention would never reach the files of one.
    pub async fn remove_files(machine: Arc<Machine>) {
        let removed = blocking(move || machine.dir.disk.remove(&Index::dir(&machine.dir)));
        if let Err(error) = removed.await {
            tracing::warn!("the unused key index remains: {error}");
        }
    }

    /// Keeps the index current. Never returns.
    pub async fn run(self: Arc<Self>) {
        let load = || (self.index).load(self.machine.base().position, |mark| self.in_log(mark));
        while !self.went_well(load().await) {
            sleep(RETRY_PAUSE).await;
        }
        let follow = async {
            loop {
                let from = self.index.mark().position;
                if !self.went_well(self.catch_up().await) {
                    sleep(RETRY_PAUSE).await;
                }
                let pause = match self.index.mark().position - from >= LARGE_BATCH_BYTES {
                    true => LARGE_BATCH_PAUSE,
                    false => BATCH_PAUSE,
                };
                let _ = timeout(pause, self.wanted.notified()).await;
            }
        };
        let tidy = async {
            loop {
                match self.index.tidy().await {
                    Ok(()) => self.index.untidy().await,
                    Err(error) => {
                        tracing::warn!("cannot merge the key index's files: {error}");
                        sleep(MERGE_RETRY_PAUSE).await;
                    }
                }
            }
        };
        tokio::join!(follow, tidy);
    }

    fn went_well(&self, outcome: io::Result<()>) -> bool {
        let mut obstacle = self.obstacle.lock();
        if let (Err(error), None) = (&outcome, &*obstacle) {
            tracing::error!("the key index has stalled, and will keep trying: {error}");
        }
        *obstacle = outcome.err().map(|error| error.to_string());
        obstacle.is_none()
    }

    async fn in_log(&self, mark: Mark) -> bool {
        let (index, crc) = mark.witness;
        let same = |frame: &Frame| {
            (frame.id.index, frame.payload.crc()) == (index, crc)
                && (frame.position..=frame.end().position).contains(&mark.position)
        };
        // An entry that cannot be read is there, and could not be indexed again.
        let read = self.machine.log.read(index..index.saturating_add(1), 0);
        (read.await).map_or(true, |frames| frames.first().is_some_and(same))
    }

    async fn catch_up(&self) -> io::Result<()> {
        let (log, applied) = (&self.machine.log, self.machine.view().end.next_index());
        loop {
            self.index.expire(self.machine.base());
            let (from, room) = (self.index.mark(), self.index.room());
            if room == 0 {
                // A power cut may take the unsynced end of the log, and others be written there.
                log.sync_to(from.position).await?;
                self.index.flush().await?;
                continue;
            }
            if from.next_index >= applied {
                return Ok(());
            }
            let frames = log
                .read(from.next_index..applied, REPLAY_READ_BYTES)
                .await?;
            if frames.first().map(|first| first.id.index) != Some(from.next_index) {
                // The log was trimmed meanwhile.
                return Ok(());
            }
            let (mut to, mut postings) = (from, Vec::new());
            for frame in &frames {
                to.witness = (frame.id.index, frame.payload.crc());
                if let Some(next) = self.gather(frame, from.position, room, &mut postings)? {
                    to.position = next;
                    break;
                }
                (to.position, to.next_index) = (frame.end().position, frame.id.index + 1);
            }
            if let Some(last) = postings.last() {
                to.latest = (last.millis, last.position);
            }
            self.index.extend(from, &postings, to);
            tokio::task::yield_now().await;
        }
    }

    /// Adds the postings of the frame's records from `start` on. If `room` runs out, returns
    /// the position of the record at which to go on.
    fn gather(
        &self,
        frame: &Frame,
        start: Position,
        room: usize,
        postings: &mut Vec<Posting>,
    ) -> io::Result<Option<Position>> {
        if frame.payload.kind != Kind::Data {
            return Ok(None);
        }
        let payload = frame.payload.bytes();
        let entry = Entry::parse(payload)?;
        let mut known = ("", None);
        for (operation, records) in entry.operations {
            let mut position = frame.payload_position() + records.start as u64;
            if let Operation::DeleteTopic { name } = &operation
                && position >= start
            {
                postings.extend(self.topic_id(name).map(|topic_id| Posting {
                    hash: self.hash(topic_id, KeyKind::Deletion, ""),
                    millis: entry.millis,
                    position,
                }));
            }
            let mut rest = &payload[records];
            // Apply has refused what does not parse.
            while !rest.is_empty()
                && let Ok((record, after)) = Record::parse(rest)
            {
                if postings.len() >= room && position > start {
                    return Ok(Some(position));
                }
                if known.0 != record.topic {
                    known = (record.topic, self.topic_id(record.topic));
                }
                if let Some(topic_id) = known.1.filter(|_| position >= start) {
                    postings.extend(keys(&record).map(|(kind, key)| Posting {
                        hash: self.hash(topic_id, kind, key),
                        millis: record.store_timestamp,
                        position,
                    }));
                }
                (position, rest) = (position + (rest.len() - after.len()) as u64, after);
            }
        }
        Ok(None)
    }

    /// The present id, which is the right one for every message that can still be found.
    fn topic_id(&self, name: &str) -> Option<u64> {
        Some(self.machine.view().state.topics.get(name)?.id)
    }

    fn hash(&self, topic_id: u64, kind: KeyKind, key: &str) -> u64 {
        hash(self.machine.dir.store_id, topic_id, kind, key)
    }

    /// The store time and position of the last key that was indexed.
    pub fn latest(&self) -> (i64, Position) {
        self.index.mark().latest
    }

    /// Waits, for a short time, until all that is applied is indexed.
    pub async fn wait_until_current(&self) -> Result<(), KeyError> {
        self.wait_for(self.goal()).await
    }

    fn goal(&self) -> Goal {
        Goal {
            position: self.machine.view().end.position,
            deadline: Instant::now() + MAX_CATCH_UP_WAIT,
        }
    }

    async fn wait_for(&self, goal: Goal) -> Result<(), KeyError> {
        if self.index.mark().position < goal.position {
            self.wanted.notify_one();
        }
        let reached = timeout_at(goal.deadline, self.index.reach(goal.position)).await;
        reached.map_err(|_| KeyError::CatchingUp {
            behind: goal.position - self.index.mark().position,
            obstacle: (self.obstacle.lock().as_ref())
                .map_or_else(String::new, |cause| format!(": {cause}")),
        })
    }

    /// The newest messages that match, newest first.
    pub async fn find(&self, query: &KeyQuery<'_>) -> Result<Vec<Vec<u8>>, KeyError> {
        let goal = self.goal();
        let Some(topic_id) = self.topic_id(query.topic) else {
            return Ok(Vec::new());
        };
        let mut search = self.search_for(topic_id, query.kind, query.key, &query.millis);
        let (mut messages, mut bytes, mut misses) = (Vec::new(), 0, 0);
        loop {
            let postings = self.search(search, goal).await?;
            for posting in &postings {
                if posting.position < search.floor {
                    continue;
                }
                if let Some(message) = self.confirm(posting.position, query).await? {
                    bytes += message.len();
                    if bytes > query.max_bytes && !messages.is_empty() {
                        return Ok(messages);
                    }
                    messages.push(message);
                    if messages.len() >= query.max_count {
                        return Ok(messages);
                    }
                    continue;
                }
                misses += 1;
                if misses == 1 {
                    search.floor = search.floor.max(self.last_deletion(topic_id, goal).await?);
                } else if misses > MAX_MISSES {
                    let some = !messages.is_empty();
                    return some.then_some(messages).ok_or(KeyError::TooManyMisses);
                }
            }
            match postings.get(search.limit - 1) {
                // No record is at position 0.
                Some(&last) => {
                    let position = Position(last.position.0.saturating_sub(1));
                    search.newest = Posting { position, ..last };
                }
                None => return Ok(messages),
            }
        }
    }

    fn search_for(
        &self,
        topic_id: u64,
        kind: KeyKind,
        key: &str,
        millis: &RangeInclusive<i64>,
    ) -> Search {
        Search {
            newest: Posting {
                hash: self.hash(topic_id, kind, key),
                millis: *millis.end(),
                position: Position(u64::MAX),
            },
            since: *millis.start(),
            floor: self.machine.base().position,
            limit: POSTINGS_PER_SEARCH,
        }
    }

    /// An index that lags or is rebuilt files a deleted topic's keys under its successor's id.
    async fn last_deletion(&self, topic_id: u64, goal: Goal) -> Result<Position, KeyError> {
        let search = self.search_for(topic_id, KeyKind::Deletion, "", &(i64::MIN..=i64::MAX));
        let deletions = self.search(search, goal).await?.into_iter();
        Ok(deletions.map(|it| it.position).max().unwrap_or_default())
    }

    async fn search(&self, search: Search, goal: Goal) -> Result<Vec<Posting>, KeyError> {
        loop {
            if let Some(postings) = self.index.search(search, goal.position).await? {
                return Ok(postings);
            }
            self.wait_for(goal).await?;
        }
    }

    async fn confirm(
        &self,
        position: Position,
        query: &KeyQuery<'_>,
    ) -> io::Result<Option<Vec<u8>>> {
        let Some(message) = self.machine.message_at(position).await? else {
            return Ok(None);
        };
        let (record, _) = Record::parse(&message).map_err(invalid_data)?;
        let matches =
            record.topic == query.topic && keys(&record).any(|it| it == (query.kind, query.key));
        Ok(matches.then_some(message))
    }
}

#[cfg(test)]
mod tests;
