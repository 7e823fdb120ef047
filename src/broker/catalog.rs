//! Finding topics and groups, and creating them on first use.
//!
//! This node's state may lag. A "yes" from it is good enough, because apply has the last word
//! on writes; a "no" is given only after a read barrier.

use std::ops::Range;

use futures_util::future::try_join_all;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Broker, bad_name, forbidden, invalid};
use crate::protocol::body::{MessageQueue, QueueData, SubscriptionGroupConfig};
use crate::protocol::codes::response;
use crate::protocol::message::names;
use crate::protocol::{Fields, Refusal, clip, json, perm};
use crate::state::{GroupSettings, Image, Operation, Refused, State, Topic, TopicSettings, light};
use crate::store::queue::QueueKey;

/// The registration, which lists every topic, has to fit one frame.
pub const MAX_TOPICS: usize = 20_000;
pub const MAX_GROUPS: usize = 20_000;
pub const MAX_QUEUES: usize = 1_000_000;
pub const MAX_QUEUES_PER_TOPIC: u32 = 65_536;
/// `mqadmin`, the dashboard and the exporter read messages as this group.
const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

/// A queue as a request names it.
#[derive(Clone)]
pub struct QueueName {
    pub topic: String,
    pub id: u32,
}

pub struct FoundQueue {
    pub key: QueueKey,
    pub bounds: Range<u64>,
}

impl QueueName {
    pub fn from_fields(fields: &Fields) -> Result<Self, Refusal> {
        Ok(Self {
            topic: topic_field(fields)?.to_owned(),
            id: fields.parse("queueId")?,
        })
    }

    pub fn find(&self, image: &Image) -> Result<FoundQueue, Refusal> {
        let queue_id = self.id;
        let (queues, key, bounds) = match light::key_of(&self.topic) {
            Some(key) => (1, key, image.light_bounds(key)),
            None => {
                let topic = find_topic(&image.state, &self.topic)?;
                (
                    topic.ends.len() as u32,
                    topic.key(queue_id),
                    image.bounds(topic, queue_id),
                )
            }
        };
        if queue_id >= queues {
            return Err(Refused::NoSuchQueue { queue_id, queues }.into());
        }
        Ok(FoundQueue { key, bounds })
    }
}

pub fn topic_field(fields: &Fields) -> Result<&str, Refusal> {
    let topic = fields.require("topic")?;
    names::check_topic(topic).map_err(bad_name)?;
    Ok(topic)
}

pub fn group_field<'a>(fields: &'a Fields, key: &str) -> Result<&'a str, Refusal> {
    let group = fields.require(key)?;
    names::check_group(group).map_err(bad_name)?;
    Ok(group)
}

pub fn find_topic<'a>(state: &'a State, name: &str) -> Result<&'a Topic, Refusal> {
    let missing = || {
        Refusal::new(
            response::TOPIC_NOT_EXIST,
            format!("the topic {name:?} does not exist"),
        )
    };
    state.topics.get(name).ok_or_else(missing)
}

pub fn find_group<'a>(state: &'a State, name: &str) -> Result<&'a GroupSettings, Refusal> {
    state.groups.get(name).ok_or_else(|| {
        let remark = format!("the subscription group {name:?} does not exist");
        Refusal::new(response::SUBSCRIPTION_GROUP_NOT_EXIST, remark)
    })
}

/// Limits are checked before proposing, not in apply, so that a release may change them.
pub fn check_room_for_topics<'a>(
    state: &State,
    topics: impl IntoIterator<Item = (&'a str, &'a TopicSettings)>,
) -> Result<(), Refusal> {
    let (mut new_topics, mut added) = (0, 0);
    for (name, settings) in topics {
        let existing = state.topics.get(name).map(|topic| topic.ends.len());
        new_topics += usize::from(existing.is_none());
        added += (settings.queue_count() as usize).saturating_sub(existing.unwrap_or(0));
    }
    if new_topics > 0 && state.topics.len() + new_topics > MAX_TOPICS {
        return Err(forbidden(format!(
            "the broker has reached its limit of {MAX_TOPICS} topics"
        )));
    }
    let queues: usize = state.topics.values().map(|topic| topic.ends.len()).sum();
    if added > 0 && queues + added > MAX_QUEUES {
        return Err(forbidden(format!(
            "the broker would pass its limit of {MAX_QUEUES} queues"
        )));
    }
    Ok(())
}

pub fn check_room_for_groups<'a>(
    state: &State,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<(), Refusal> {
    let new = names
        .into_iter()
        .filter(|it| !state.groups.contains_key(*it));
    let new = new.count();
    if new > 0 && state.groups.len() + new > MAX_GROUPS {
        return Err(forbidden(format!(
            "the broker has reached its limit of {MAX_GROUPS} groups"
        )));
    }
    Ok(())
}

/// Reads a list of topics or groups. Its items are counted before any is built.
pub fn bounded_list<T: DeserializeOwned>(body: &[u8], limit: usize) -> Result<Vec<T>, Refusal> {
    let items = json::parse::<List<IgnoredAny>>(body)?.items.len();
    if !(1..=limit).contains(&items) {
        return Err(invalid(format!(
            "the list has {items} items, and may have 1 to {limit}"
        )));
    }
    Ok(json::parse::<List<T>>(body)?.items)
}

/// Says which item of a list is at fault.
pub fn naming(name: &str, items: usize) -> impl Fn(Refusal) -> Refusal {
    move |refusal| match items {
        1 => refusal,
        _ => Refusal::new(
            refusal.code,
            format!("{:?}: {}", clip(name), refusal.remark),
        ),
    }
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(rename = "topicConfigList", alias = "groupConfigList")]
    items: Vec<T>,
}

impl Broker {
    /// Looks in the state as it is, and again after a barrier before taking no for an answer.
    pub(super) async fn look_up<T>(
        &self,
        find: impl Fn(&Image) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if let Ok(found) = find(&self.machine.view()) {
            return Ok(found);
        }
        self.look_up_latest(find).await
    }

    /// Sees everything that any node has acknowledged.
    pub(super) async fn look_up_latest<T>(
        &self,
        find: impl FnOnce(&Image) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.replicator.read_barrier().await?;
        find(&self.machine.view())
    }

    /// As far as this node knows.
    pub fn has_topic(&self, name: &str) -> bool {
        self.machine.view().state.topics.contains_key(name)
    }

    /// The topic as this group would register it.
    pub async fn own_queues(&self, name: &str) -> Result<QueueData, Refusal> {
        let find = |image: &Image| {
            let settings = &find_topic(&image.state, name)?.settings;
            Ok(QueueData {
                broker_name: self.config.broker_name.clone(),
                read_queue_nums: settings.read_queues,
                write_queue_nums: settings.write_queues,
                perm: settings.perm & self.permission(),
                topic_sys_flag: settings.sys_flag,
            })
        };
        self.look_up(find).await
    }

    /// Returns once the change is committed.
    pub(super) async fn change(&self, operation: Operation) -> Result<(), Refusal> {
        self.batcher.write(operation).await??;
        Ok(())
    }

    /// Side by side, so that they share entries.
    pub(super) async fn change_all(&self, operations: Vec<Operation>) -> Result<(), Refusal> {
        try_join_all(operations.into_iter().map(|it| self.change(it))).await?;
        Ok(())
    }

    pub(super) async fn ensure_topic(
        &self,
        name: &str,
        settings: TopicSettings,
    ) -> Result<(), Refusal> {
        {
            let state = &self.machine.view().state;
            if state.topics.contains_key(name) {
                return Ok(());
            }
            check_room_for_topics(state, [(name, &settings)])?;
        }
        let name = name.to_owned();
        self.change(Operation::EnsureTopic { name, settings }).await
    }

    /// A topic that only the broker writes to. A longer list of delay levels makes one grow.
    pub(super) async fn ensure_system_topic(&self, name: &str, queues: u32) -> Result<(), Refusal> {
        let present = self
            .machine
            .view()
            .state
            .topics
            .get(name)
            .map(|it| it.settings.queue_count());
        if present >= Some(queues) {
            return Ok(());
        }
        let (name, settings) = (name.to_owned(), TopicSettings::plain(queues, perm::READ));
        self.change(Operation::PutTopic { name, settings }).await
    }

    /// Each queue of a topic, with the name that clients know it by.
    pub(super) fn queues_of(
        &self,
        image: &Image,
        topic: &str,
    ) -> Result<Vec<(MessageQueue, FoundQueue)>, Refusal> {
        let count = match names::is_light_queue(topic) {
            true => 1,
            false => find_topic(&image.state, topic)?.settings.queue_count(),
        };
        let queue = |id| {
            let name = QueueName {
                topic: topic.to_owned(),
                id,
            };
            let found = name.find(image)?;
            let broker_name = self.config.broker_name.clone();
            Ok((
                MessageQueue {
                    topic: name.topic,
                    broker_name,
                    queue_id: id,
                },
                found,
            ))
        };
        (0..count).map(queue).collect()
    }

    /// Creates the group if `autoCreateSubscriptionGroup` allows. A slave acts as if it had.
    pub async fn group(&self, name: &str) -> Result<GroupSettings, Refusal> {
        let find = |image: &Image| find_group(&image.state, name).cloned();
        let missing = find_group(&self.machine.view().state, name).is_err();
        if missing && (self.settings().auto_create_groups || name == TOOLS_GROUP) {
            if self.is_slave() {
                return Ok(SubscriptionGroupConfig::default().into());
            }
            if name != TOOLS_GROUP {
                check_room_for_groups(&self.machine.view().state, [name])?;
            }
            let (name, settings) = (name.to_owned(), SubscriptionGroupConfig::default().into());
            self.change(Operation::EnsureGroup { name, settings })
                .await?;
        }
        self.look_up(find).await
    }
}
