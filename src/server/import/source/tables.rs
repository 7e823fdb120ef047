//! The files in a RocketMQ store's `config` directory.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{naming, open_if_present, read_longs, unsupported};
use crate::codec::invalid_data;
use crate::protocol::body::{SubscriptionGroupConfig, TopicConfig};
use crate::protocol::{clip, json, perm};

const MAX_FILE_BYTES: u64 = 256 << 20;

type Table<T> = BTreeMap<String, T>;

pub struct Tables {
    pub topics: Table<TopicConfig>,
    pub groups: Table<SubscriptionGroupConfig>,
    /// The groups that may not read a topic, with that topic.
    pub forbidden: Vec<(String, String)>,
    /// By `topic@group` and queue id.
    offsets: Table<BTreeMap<u32, i64>>,
    /// For each delay level, the offset of the next message to deliver.
    delays: BTreeMap<u32, u64>,
    /// Timers that are due before this have been delivered, if they were in the wheel.
    pub timers_done_millis: i64,
    /// Timers before this offset have been put in the wheel.
    pub timers_taken: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Topics {
    topic_config_table: Table<TopicConfig>,
    topic_queue_mapping_info_map: Table<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Groups {
    subscription_group_table: Table<SubscriptionGroupConfig>,
    forbidden_table: Table<Table<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Offsets<T: Default> {
    offset_table: T,
    lmq_offset_table: Table<i64>,
}

impl Tables {
    pub fn read(dir: &Path) -> io::Result<Self> {
        let mappings = dir.join("topicQueueMapping.json");
        let mapped = read_json::<Topics>(&mappings)?.topic_queue_mapping_info_map;
        if let Some(topic) = mapped.keys().next() {
            let (path, topic) = (mappings.display(), clip(topic));
            return Err(unsupported(format!("{path}: the static topic {topic:?}")));
        }
        let groups: Groups = read_json(&dir.join("subscriptionGroup.json"))?;
        let mut forbidden = Vec::new();
        for (group, topics) in groups.forbidden_table {
            let unreadable = topics.into_iter().filter(|it| it.1 & perm::READ != 0);
            forbidden.extend(unreadable.map(|(topic, _)| (group.clone(), topic)));
        }
        let mut offsets = Table::new();
        // A broker with light queues keeps all its offsets in the second file.
        for name in ["consumerOffset.json", "lmqConsumerOffset.json"] {
            let file: Offsets<Table<_>> = read_json(&dir.join(name))?;
            offsets.extend(file.offset_table);
            let light = file.lmq_offset_table.into_iter();
            offsets.extend(light.map(|(key, offset)| (key, [(0, offset)].into())));
        }
        let timers = read_longs(&dir.join("timercheck"))?;
        let [timers_done_millis, _, taken, taken_by_master] = timers.unwrap_or_default();
        Ok(Self {
            topics: read_json::<Topics>(&dir.join("topics.json"))?.topic_config_table,
            groups: groups.subscription_group_table,
            forbidden,
            offsets,
            delays: read_json::<Offsets<_>>(&dir.join("delayOffset.json"))?.offset_table,
            timers_done_millis,
            timers_taken: taken.min(taken_by_master).max(0) as u64,
        })
    }

    /// Group, topic, queue id and offset.
    pub fn offsets(&self) -> impl Iterator<Item = (&str, &str, u32, u64)> {
        let named = |(key, queues)| Some((str::rsplit_once(key, '@')?, queues));
        let tables = self.offsets.iter().map(|(key, it)| (key.as_str(), it));
        tables
            .filter_map(named)
            .flat_map(|((topic, group), queues)| {
                BTreeMap::iter(queues).filter_map(move |(&queue_id, &offset)| {
                    Some((group, topic, queue_id, u64::try_from(offset).ok()?))
                })
            })
    }

    /// 0 if the group has none.
    pub fn offset(&self, group: &str, topic: &str, queue_id: u32) -> u64 {
        let queues = self.offsets.get(&format!("{topic}@{group}"));
        let offset = queues.and_then(|queues| queues.get(&queue_id));
        offset.map_or(0, |&offset| offset.max(0) as u64)
    }

    /// Of a queue of the delay levels.
    pub fn next_delayed(&self, queue_id: u32) -> u64 {
        let level = queue_id.saturating_add(1);
        self.delays.get(&level).copied().unwrap_or(0)
    }
}

/// A crash can leave only the previous version of a file, which RocketMQ then takes too.
fn read_json<T: Default + DeserializeOwned>(path: &Path) -> io::Result<T> {
    for path in [path, &path.with_added_extension("bak")] {
        let mut bytes = Vec::new();
        if let Some(file) = open_if_present(path)? {
            let read = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
            read.map_err(naming(path))?;
        }
        let parsed = match bytes.len() as u64 {
            0 => continue,
            1..=MAX_FILE_BYTES => json::parse(&bytes).map_err(invalid_data),
            _ => Err(io::Error::other(format!(
                "it is over the limit of {MAX_FILE_BYTES} bytes"
            ))),
        };
        return parsed.map_err(naming(path));
    }
    Ok(T::default())
}
