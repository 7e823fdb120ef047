//! What each topic holds, and how far each group is behind in it.
//!
//! The counts come from a copy of the state, on a thread of their own. A backlog's age takes a
//! read for each queue in which something waits, so those are remembered, and limited.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::Observer;
use crate::env::blocking;
use crate::protocol::message::names;
use crate::state::{Image, Topic};
use crate::store::queue::QueueKey;

/// Pairs of group and topic. Those that lag most are kept.
const MAX_ROWS: usize = 10_000;
/// Rows that would pass either limit go without an age.
const MAX_QUEUES_DATED: usize = 100_000;
const MAX_DATING_TIME: Duration = Duration::from_secs(2);

/// A queue, and an offset in it.
type Place = (QueueKey, u64);

/// When the messages that the last report dated were stored.
pub type StoreTimes = HashMap<Place, i64>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicReport {
    pub name: String,
    is_system: bool,
    queues: u32,
    permission: u32,
    held_messages: u64,
    /// Expired ones included.
    stored_messages: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub group: String,
    pub topic: String,
    pub lag_messages: u64,
    /// The age of the oldest message that waits, if that is known.
    pub lag_millis: Option<i64>,
    /// The sum of the group's offsets.
    consumed_messages: u64,
    /// The first message that waits in each queue, unless there was no room to list them.
    #[serde(skip)]
    heads: Option<Vec<Place>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backlog {
    /// Longest first.
    pub rows: Vec<Progress>,
    pub omitted_rows: usize,
    /// Consumers connected to this node, for the groups that have any.
    pub consumers: BTreeMap<String, usize>,
    pub dead_letters: BTreeMap<String, u64>,
}

fn held(image: &Image, topic: &Topic) -> u64 {
    let bounds = (0..topic.settings.queue_count()).map(|id| image.bounds(topic, id));
    bounds.map(|it| it.end.saturating_sub(it.start)).sum()
}

/// A queue in which the group has no offset counts from its first message. Messages that expired
/// unread do not count.
fn progress(image: &Image) -> (Vec<Progress>, usize) {
    let topics = image.state.topics.iter();
    let by_id: HashMap<_, _> = topics
        .map(|(name, topic)| (topic.id, (name, topic, held(image, topic))))
        .collect();
    // Of each pair: its lag, and the sum of its offsets.
    let mut sums: BTreeMap<(&String, u64), (u64, u64)> = BTreeMap::new();
    for ((group, queue), progress) in &image.state.offsets {
        let Some(&(_, topic, held)) = by_id.get(&queue.topic_id) else {
            continue;
        };
        let (lag, consumed) = sums.entry((group, topic.id)).or_insert((held, 0));
        if queue.queue_id < topic.settings.queue_count() {
            let bounds = image.bounds(topic, queue.queue_id);
            let offset = progress.offset.min(bounds.end);
            *lag -= offset.saturating_sub(bounds.start);
            *consumed += offset;
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(_, (lag, _))| Reverse(lag));
    let omitted = sums.len().saturating_sub(MAX_ROWS);
    sums.truncate(MAX_ROWS);

    let mut room = MAX_QUEUES_DATED;
    let row = |((group, id), (lag_messages, consumed_messages)): ((&String, u64), (u64, u64))| {
        let (name, topic, _) = by_id[&id];
        let queues = match lag_messages {
            0 => 0,
            _ => topic.settings.queue_count(),
        };
        let head = |id| {
            let (key, bounds) = (topic.key(id), image.bounds(topic, id));
            let offset = image.state.offset(group, key).unwrap_or(0);
            Some((key, offset.max(bounds.start))).filter(|(_, offset)| *offset < bounds.end)
        };
        let heads = room.checked_sub(queues as usize).map(|left| {
            room = left;
            (0..queues).filter_map(head).collect()
        });
        Progress {
            group: group.clone(),
            topic: name.clone(),
            lag_messages,
            lag_millis: None,
            consumed_messages,
            heads,
        }
    };
    (sums.into_iter().map(row).collect(), omitted)
}

impl Observer {
    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Image) -> T + Send + 'static,
    ) -> io::Result<T> {
        let machine = self.broker.machine.clone();
        blocking(move || {
            let image = machine.view().clone();
            Ok(work(&image))
        })
        .await
    }

    pub async fn topics(self: &Arc<Self>) -> io::Result<Vec<TopicReport>> {
        let observer = self.clone();
        self.with_state(move |image| {
            let report = |(name, topic): (&String, &Topic)| TopicReport {
                name: name.clone(),
                is_system: observer.is_system_topic(name) || names::is_group_topic(name),
                queues: topic.settings.queue_count(),
                permission: topic.settings.perm,
                held_messages: held(image, topic),
                stored_messages: topic.ends.iter().sum(),
            };
            image.state.topics.iter().map(report).collect()
        })
        .await
    }

    pub async fn backlog(&self) -> io::Result<Backlog> {
        let broker = self.broker.clone();
        let counted = self.with_state(move |image| {
            let (rows, omitted_rows) = progress(image);
            let (mut consumers, mut dead_letters) = (BTreeMap::new(), BTreeMap::new());
            for group in image.state.groups.keys() {
                let members: Vec<()> = broker.consumers.each_member(group, |_| ());
                if !members.is_empty() {
                    consumers.insert(group.clone(), members.len());
                }
                if let Some(topic) = image.state.topics.get(&names::dead_letter_topic(group)) {
                    dead_letters.insert(group.clone(), held(image, topic));
                }
            }
            Backlog {
                rows,
                omitted_rows,
                consumers,
                dead_letters,
            }
        });
        let mut backlog = counted.await?;
        self.date(&mut backlog.rows).await;
        Ok(backlog)
    }

    /// What is not read in time is read by a later call, which finds the rest remembered.
    async fn date(&self, rows: &mut [Progress]) {
        let deadline = Instant::now() + MAX_DATING_TIME;
        let mut remembered = self.store_times.lock().await;
        let mut used = StoreTimes::new();
        for row in rows {
            let Some(heads) = row.heads.take() else {
                continue;
            };
            let now = self.broker.clock.now_millis();
            let mut oldest = Some(now);
            for place in heads {
                let millis = match used.get(&place).or(remembered.get(&place)) {
                    Some(&millis) => Some(millis),
                    None => self.store_time(place, deadline).await,
                };
                used.extend(millis.map(|millis| (place, millis)));
                oldest = oldest.zip(millis).map(|(a, b)| a.min(b));
                tokio::task::coop::consume_budget().await;
            }
            row.lag_millis = oldest.map(|oldest| now.saturating_sub(oldest));
        }
        *remembered = used;
    }

    /// The read goes on by itself after the deadline, because it may be in the middle of a repair.
    async fn store_time(&self, (queue, offset): Place, deadline: Instant) -> Option<i64> {
        if Instant::now() >= deadline {
            return None;
        }
        let (turn, machine) = (self.reads.clone(), self.broker.machine.clone());
        let turn = timeout_at(deadline, turn.acquire_owned()).await.ok()?;
        let read = tokio::spawn(async move {
            let _turn = turn;
            machine.stored_at(queue, offset).await
        });
        Some(timeout_at(deadline, read).await.ok()?.ok()?.ok()?.millis)
    }
}
