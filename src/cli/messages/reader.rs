//! Reading queues: what they hold in the order it was stored, then perhaps what arrives.
//!
//! With a group, an offset is stored only after its message has been dealt with. A reader takes
//! every queue that it is given, and does not join the group's rebalancing.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use indicatif::ProgressBar;
use tokio::time::sleep;

use crate::cli::brokers::{Brokers, about};
use crate::protocol::Command;
use crate::protocol::body::MessageQueue;
use crate::protocol::codes::{pull_flag, request, response};
use crate::protocol::message::properties;
use crate::protocol::message::record::{self, Record};

/// A pull must name a group. RocketMQ's own tools use this one, and store no offsets for it.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
const PULL_BATCH: u64 = 32;
/// Short, because a broker that falls silent is only noticed when a pull is overdue.
const LONG_POLL: Duration = Duration::from_secs(2);
/// The wait between two looks for something that no broker will announce.
pub const POLL_PAUSE: Duration = Duration::from_millis(200);
/// A peer says how many there are, and each costs a request.
pub const MAX_QUEUES: usize = 16_384;

/// A record that a broker has given, and that has been parsed once.
#[derive(Clone)]
pub struct Pulled {
    pub queue: MessageQueue,
    pub offset: u64,
    pub position: u64,
    pub stored_millis: i64,
    bytes: Bytes,
}

impl Pulled {
    pub fn all_in(response: &Command, broker: &str) -> anyhow::Result<Vec<Self>> {
        let pulled = |(record, bytes): (Record, &[u8])| Self {
            queue: MessageQueue {
                topic: record.topic.into(),
                broker_name: broker.into(),
                queue_id: record.queue_id,
            },
            offset: record.queue_offset,
            position: record.physical_offset,
            stored_millis: record.store_timestamp,
            bytes: response.body.slice_ref(bytes),
        };
        let records = record::split(&response.body).map(|record| record.map(pulled));
        records
            .collect::<Result<_, _>>()
            .context("the broker sent a bad record")
    }

    pub fn broker(&self) -> &str {
        &self.queue.broker_name
    }

    pub fn record(&self) -> anyhow::Result<Record<'_>> {
        Ok(Record::parse(&self.bytes)?.0)
    }

    /// `tags` is `*`, or tags joined by `||`.
    pub fn has_tag(&self, tags: &str) -> anyhow::Result<bool> {
        let tag = properties::get(self.record()?.properties, properties::TAGS);
        Ok(matches!(tags.trim(), "" | "*") || tags.split("||").any(|it| Some(it.trim()) == tag))
    }

    pub fn order(&self) -> (i64, u64) {
        (self.stored_millis, self.position)
    }
}

/// Progress in one queue.
pub struct Cursor {
    pub queue: MessageQueue,
    /// Pulled, and not yet dealt with.
    pending: VecDeque<Pulled>,
    next_pull: u64,
    /// Fixed by the first pull at the latest, so that a busy producer cannot prolong the backlog.
    backlog_end: Option<u64>,
    committed: u64,
}

impl Cursor {
    pub fn at(queue: MessageQueue, start: u64) -> Self {
        Self {
            queue,
            pending: VecDeque::new(),
            next_pull: start,
            backlog_end: None,
            committed: start,
        }
    }

    pub fn over(queue: MessageQueue, offsets: Range<u64>) -> Self {
        Self {
            backlog_end: Some(offsets.end),
            ..Self::at(queue, offsets.start)
        }
    }

    /// How many offsets are still to be pulled, as far as is known.
    pub fn backlog(&self) -> u64 {
        self.backlog_end
            .unwrap_or(u64::MAX)
            .saturating_sub(self.next_pull)
    }
}

pub struct Reader<'a> {
    brokers: &'a Brokers,
    group: Option<&'a str>,
    tags: &'a str,
    /// Counts the offsets that pulls have passed.
    pub bar: ProgressBar,
}

impl<'a> Reader<'a> {
    pub fn new(brokers: &'a Brokers, group: Option<&'a str>, tags: &'a str) -> Self {
        Self {
            brokers,
            group,
            tags,
            bar: ProgressBar::hidden(),
        }
    }

    /// For every message, and storing no offset.
    pub fn looking(brokers: &'a Brokers) -> Self {
        Self::new(brokers, None, "*")
    }

    /// Where the group left off. If offset 0 has expired, the first pull is told where to start.
    pub async fn open(&self, queue: MessageQueue) -> anyhow::Result<Cursor> {
        let stored = match self.group {
            Some(group) => self.brokers.group_offset(group, &queue).await?,
            None => None,
        };
        Ok(Cursor::at(queue, stored.unwrap_or(0)))
    }

    /// Merges the queues by store order, for as long as `take` asks for more. Returns whether it
    /// still does.
    pub async fn backlog(
        &self,
        cursors: &mut [Cursor],
        take: impl AsyncFnMut(&Pulled) -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        let merged = self.merge(cursors, take).await;
        for cursor in cursors {
            if let Err(error) = self.commit(cursor).await {
                return merged.and(Err(error));
            }
        }
        merged
    }

    async fn merge(
        &self,
        cursors: &mut [Cursor],
        mut take: impl AsyncFnMut(&Pulled) -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        let mut fronts = BinaryHeap::new();
        for (at, cursor) in cursors.iter_mut().enumerate() {
            fronts.extend(self.front(cursor).await?.map(|order| Reverse((order, at))));
        }
        while let Some(Reverse((_, at))) = fronts.pop() {
            let cursor = &mut cursors[at];
            let wants_more = take(&cursor.pending[0]).await?;
            cursor.pending.pop_front();
            if !wants_more {
                return Ok(false);
            }
            fronts.extend(self.front(cursor).await?.map(|order| Reverse((order, at))));
        }
        Ok(true)
    }

    /// The order of the backlog's next message, which is pulled if need be.
    async fn front(&self, cursor: &mut Cursor) -> anyhow::Result<Option<(i64, u64)>> {
        while cursor.pending.is_empty() && cursor.backlog() > 0 {
            self.commit(cursor).await?;
            let count = cursor.backlog().min(PULL_BATCH);
            if !self.pull(cursor, count, Duration::ZERO).await? {
                cursor.backlog_end = Some(cursor.next_pull);
            }
        }
        Ok(cursor.pending.front().map(Pulled::order))
    }

    /// Gives `take` what arrives. `queues` lists those that there are by now.
    pub async fn follow(
        &self,
        cursors: Vec<Cursor>,
        queues: impl AsyncFn() -> anyhow::Result<BTreeSet<MessageQueue>>,
        mut take: impl AsyncFnMut(&Pulled) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let mut known: BTreeSet<_> = cursors.iter().map(|cursor| cursor.queue.clone()).collect();
        let polls = cursors.into_iter().map(|cursor| self.long_poll(cursor));
        let mut polls: FuturesUnordered<_> = polls.collect();
        let mut queue_checks = tokio::time::interval(LONG_POLL);
        queue_checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut wants_more = true;
        while wants_more {
            tokio::select! {
                Some(polled) = polls.next() => {
                    let mut cursor = polled?;
                    while wants_more && let Some(message) = cursor.pending.front() {
                        wants_more = take(message).await?;
                        cursor.pending.pop_front();
                    }
                    self.commit(&mut cursor).await?;
                    polls.push(self.long_poll(cursor));
                }
                _ = queue_checks.tick() => {
                    for queue in queues().await? {
                        if known.insert(queue.clone()) {
                            polls.push(self.long_poll(self.open(queue).await?));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    async fn long_poll(&self, mut cursor: Cursor) -> anyhow::Result<Cursor> {
        // A broker may be set not to hold pulls, and must not be asked in a tight loop.
        let earliest_retry = sleep(POLL_PAUSE);
        if !self.pull(&mut cursor, PULL_BATCH, LONG_POLL).await? {
            earliest_retry.await;
        }
        Ok(cursor)
    }

    /// Returns whether the cursor moved.
    async fn pull(&self, cursor: &mut Cursor, count: u64, hold: Duration) -> anyhow::Result<bool> {
        let may_hold = if hold.is_zero() {
            0
        } else {
            pull_flag::MAY_HOLD
        };
        let request = about(&cursor.queue, request::PULL_MESSAGE)
            .with("consumerGroup", self.group.unwrap_or(TOOLS_GROUP))
            .with("queueOffset", cursor.next_pull)
            .with("maxMsgNums", count)
            .with("sysFlag", pull_flag::HAS_SUBSCRIPTION | may_hold)
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", hold.as_millis())
            .with("subscription", self.tags)
            .with("subVersion", 0)
            .with("expressionType", "TAG");
        let is_empty = |response: &Command| {
            (response::PULL_NOT_FOUND..=response::PULL_OFFSET_MOVED).contains(&response.code)
        };
        let broker = &cursor.queue.broker_name;
        let response = self.brokers.call(broker, request, hold, is_empty).await?;
        for message in Pulled::all_in(&response, broker)? {
            // The broker compares only the hashes of tags.
            if message.has_tag(self.tags)? {
                cursor.pending.push_back(message);
            }
        }
        let fields = &response.fields;
        cursor.backlog_end.get_or_insert(fields.parse("maxOffset")?);
        let before = std::mem::replace(&mut cursor.next_pull, fields.parse("nextBeginOffset")?);
        self.bar.inc(cursor.next_pull.saturating_sub(before));
        Ok(cursor.next_pull != before)
    }

    async fn commit(&self, cursor: &mut Cursor) -> anyhow::Result<()> {
        let undone = cursor
            .pending
            .front()
            .map_or(cursor.next_pull, |it| it.offset);
        if let Some(group) = self.group.filter(|_| undone != cursor.committed) {
            let update = about(&cursor.queue, request::UPDATE_CONSUMER_OFFSET)
                .with("consumerGroup", group)
                .with("commitOffset", undone);
            self.brokers.ask(&cursor.queue.broker_name, update).await?;
            cursor.committed = undone;
        }
        Ok(())
    }
}
