//! What the replicas agree on. These structs are stored, so their fields never change.
//!
//! Apply waits while a checkpoint copies the state, so the tables that can grow large are
//! persistent maps, whose copies share their nodes.

use std::collections::BTreeMap;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::dedup::{DEDUPLICATE_ATTRIBUTE, Window};
use super::leases::Leases;
use super::light::{CELLS, LightQueues};
use super::locks::Locks;
use super::parked::Parked;
use super::{Progress, Refused, Users};
use crate::protocol::perm;
use crate::store::log::Boundary;
use crate::store::queue::QueueKey;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub topics: BTreeMap<String, Topic>,
    pub groups: BTreeMap<String, GroupSettings>,
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    pub offsets: OrdMap<(String, QueueKey), Progress>,
    pub next_topic_id: u64,
    /// Rises with every change to `topics` or `groups` that clients can see.
    pub metadata_version: u64,
    /// Sums up every entry and result so far, so that replicas can be compared.
    pub digest: u64,
    /// The places up to which the log may yet be trimmed, oldest first.
    pub anchors: Vec<AnchorMark>,
    /// Messages before this have expired.
    pub trimmed: Boundary,
    pub recent_sends: Window,
    /// Rises with every reset of an offset, and every resumption after one.
    pub reset_serial: u64,
    /// The groups that may not read a topic, with that topic.
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    pub forbidden: OrdMap<(String, String), ()>,
    pub locks: Locks,
    pub parked: Parked,
    pub light: LightQueues,
    pub users: Users,
    pub leases: Leases,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AnchorMark {
    pub end: Boundary,
    /// No message before the mark is younger.
    pub millis: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: u64,
    pub settings: TopicSettings,
    /// The next offset of each queue. Shrinking a topic hides queues but keeps them.
    pub ends: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSettings {
    pub read_queues: u32,
    pub write_queues: u32,
    pub perm: u32,
    pub sys_flag: i32,
    pub multi_tag: bool,
    pub ordered: bool,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSettings {
    pub consume: bool,
    pub consume_from_min: bool,
    pub broadcast: bool,
    pub orderly: bool,
    pub notify_changes: bool,
    pub retry_queues: u32,
    pub max_retries: i32,
    pub broker_id: i64,
    pub broker_id_when_slow: i64,
    pub sys_flag: i32,
    pub consume_timeout_minutes: i32,
    pub attributes: BTreeMap<String, String>,
}

impl GroupSettings {
    /// How often a popped message is delivered before it becomes a dead letter.
    pub fn max_attempts(&self) -> u32 {
        self.max_retries.max(0) as u32 + 1
    }
}

impl TopicSettings {
    pub fn plain(queues: u32, perm: u32) -> Self {
        Self {
            read_queues: queues,
            write_queues: queues,
            perm,
            ..Self::default()
        }
    }

    pub fn deduplicates(&self) -> bool {
        self.attributes
            .get(DEDUPLICATE_ATTRIBUTE)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Producers with an older route may still use a queue that is being drained.
    pub fn queue_count(&self) -> u32 {
        self.read_queues.max(self.write_queues)
    }
}

impl Topic {
    pub fn key(&self, queue_id: u32) -> QueueKey {
        QueueKey {
            topic_id: self.id,
            queue_id,
        }
    }

    pub fn end(&self, queue_id: u32) -> u64 {
        self.ends.get(queue_id as usize).copied().unwrap_or(0)
    }

    pub fn check_writable(&self, queue_id: u32) -> Result<(), Refused> {
        let queues = self.settings.queue_count();
        if self.settings.perm & perm::WRITE == 0 {
            Err(Refused::NotWritable)
        } else if queue_id >= queues {
            Err(Refused::NoSuchQueue { queue_id, queues })
        } else {
            Ok(())
        }
    }
}

impl State {
    pub fn may_read(&self, group: &str, topic: &str) -> bool {
        self.forbidden.is_empty() || !self.forbidden.contains_key(&(group.into(), topic.into()))
    }

    /// Every queue that has files, with its next offset.
    pub fn queue_ends(&self) -> impl Iterator<Item = (QueueKey, u64)> {
        let of_topics = self.topics.values().flat_map(|topic| {
            (0..)
                .zip(&topic.ends)
                .map(|(queue_id, &end)| (topic.key(queue_id), end))
        });
        of_topics.chain(Some((CELLS, self.light.cells)).filter(|&(_, end)| end > 0))
    }
}

pub(super) fn remove_where<K: Ord + Clone, V: Clone>(
    map: &mut OrdMap<K, V>,
    gone: impl Fn(&K, &V) -> bool,
) {
    let before = map.clone();
    for (key, _) in before.iter().filter(|(key, value)| gone(key, value)) {
        map.remove(key);
    }
}
