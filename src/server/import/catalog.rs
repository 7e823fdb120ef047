//! Topics, groups and offsets: the state from which an imported log starts, and its last changes.
//!
//! The state is a base anchor, as if the log had been trimmed just before the old store's first
//! record. That is how queues come to start above zero.

use std::collections::BTreeMap;
use std::io;

use super::Report;
use super::source::{Source, Span, unsupported};
use crate::broker::{MAX_QUEUES, MAX_QUEUES_PER_TOPIC, MAX_TOPICS};
use crate::codec::invalid_data;
use crate::protocol::body::TopicConfig;
use crate::protocol::message::names;
use crate::protocol::{clip, perm};
use crate::state::{Image, OffsetCommit, Operation, Progress, State, Topic, TopicSettings, light};
use crate::store::log::{Boundary, EntryId, Position};
use crate::store::queue::QueueKey;

pub const TERM: u64 = 1;
/// The kinds of topic that keelmq lacks.
const FOREIGN_ATTRIBUTES: [(&str, &str); 4] = [
    ("queue.type", "BatchCQ"),
    ("cleanup.policy", "COMPACTION"),
    ("message.type", "LITE"),
    ("message.type", "PRIORITY"),
];
/// Whether their half messages are decided is known only to RocksDB.
const ROCKSDB_TOPIC_PREFIX: &str = "RMQ_SYS_ROCKSDB_";

/// Group, topic and queue id.
pub type Reader = (String, String, u32);

/// Its records are RocketMQ's notes to itself, and no consumer's messages.
pub fn is_bookkeeping(topic: &str) -> bool {
    (names::is_reserved_topic(topic) && topic != names::ABANDONED_TOPIC)
        || topic.starts_with("rmq_sys_")
        || topic.starts_with(ROCKSDB_TOPIC_PREFIX)
}

pub struct Catalog {
    pub base: Image,
    /// Of the topics that had to be opened up to take their records.
    true_settings: BTreeMap<String, TopicSettings>,
}

impl Catalog {
    pub fn of(source: &Source, report: &mut Report) -> io::Result<Self> {
        let mut catalog = Self {
            base: Image::default(),
            true_settings: BTreeMap::new(),
        };
        catalog.add_topics(source, report)?;
        let (state, tables) = (&mut catalog.base.state, &source.tables);
        for (name, config) in &tables.groups {
            state.groups.insert(name.clone(), config.clone().into());
        }
        (state.forbidden).extend(tables.forbidden.iter().map(|pair| (pair.clone(), ())));
        for (group, topic, queue_id, offset) in tables.offsets() {
            if let Some(queue) = key_of(state, topic, queue_id) {
                let progress = Progress {
                    offset,
                    ..Progress::default()
                };
                state.offsets.insert((group.into(), queue), progress);
            }
        }
        (report.topics, report.groups) = (state.topics.len(), state.groups.len());
        report.offsets = state.offsets.len();

        // Past every old position, so that an old message id names nothing and not another message.
        state.trimmed = Boundary {
            after: Some(EntryId {
                term: TERM,
                index: 0,
            }),
            position: Position(source.log.limit()),
        };
        catalog.base.end = state.trimmed;
        catalog.base = catalog.base.into_anchor();
        Ok(catalog)
    }

    fn add_topics(&mut self, source: &Source, report: &mut Report) -> io::Result<()> {
        let (configs, spans) = (&source.tables.topics, &source.queues.spans);
        let unlisted = spans.keys().filter(|name| !configs.contains_key(*name));
        let (no_spans, mut queues) = (BTreeMap::new(), 0);
        for name in configs.keys().chain(unlisted) {
            let spans = spans.get(name).unwrap_or(&no_spans);
            let config = configs.get(name);
            let has_records = spans.values().any(|it| !it.offsets.is_empty());
            if let Some(key) = light::key_of(name) {
                let first = spans.get(&0).map_or(0, |span| span.offsets.start);
                self.base.state.light.start_at(key, first);
            } else if has_records && name.starts_with(ROCKSDB_TOPIC_PREFIX) {
                return Err(unsupported(
                    "transactions in RocksDB (transRocksDBEnable)".into(),
                ));
            } else if is_bookkeeping(name) {
                continue;
            } else if config.is_some() || has_records {
                if config.is_none() {
                    report.warn(format!(
                        "topics.json lacks {name:?}, which has messages; it gets default settings"
                    ));
                }
                let settings = config.map(|it| settings_of(name, it)).transpose()?;
                queues += self.add_topic(name, settings, spans)?;
            }
            if queues > MAX_QUEUES || self.base.state.topics.len() > MAX_TOPICS {
                return Err(io::Error::other(format!(
                    "a broker has up to {MAX_TOPICS} topics and {MAX_QUEUES} queues, and the store has more"
                )));
            }
        }
        Ok(())
    }

    /// Returns how many queues it has.
    fn add_topic(
        &mut self,
        name: &str,
        settings: Option<TopicSettings>,
        spans: &BTreeMap<u32, Span>,
    ) -> io::Result<usize> {
        names::check_topic(name).map_err(invalid_data)?;
        let used = spans.keys().last().map_or(0, |id| id.saturating_add(1));
        let settings = settings.unwrap_or(TopicSettings::plain(used, perm::READ_WRITE));
        let queues = used.max(settings.queue_count()).max(1);
        if queues > MAX_QUEUES_PER_TOPIC {
            return Err(unsupported(format!("the {queues} queues of {name:?}")));
        }
        let mut open = settings.clone();
        open.perm |= perm::WRITE;
        if queues > settings.queue_count() {
            open.write_queues = queues;
        }
        if open != settings {
            self.true_settings.insert(name.into(), settings);
        }
        let first = |id| spans.get(&id).map_or(0, |span| span.offsets.start);
        let state = &mut self.base.state;
        let topic = Topic {
            id: state.next_topic_id,
            settings: open,
            ends: (0..queues).map(first).collect(),
        };
        state.topics.insert(name.into(), topic);
        state.next_topic_id += 1;
        Ok(queues as usize)
    }

    /// What follows the last record: the true settings, and offsets that have to go back.
    pub fn closing(&self, rewound: BTreeMap<Reader, u64>) -> impl Iterator<Item = Operation> {
        let put = |(name, settings)| Operation::PutTopic { name, settings };
        let commit = |((group, topic, queue_id), offset): (Reader, u64)| {
            Some(Operation::CommitOffsets(vec![OffsetCommit {
                queue: key_of(&self.base.state, &topic, queue_id)?,
                group,
                topic,
                offset,
                reset_serial: 0,
            }]))
        };
        let puts = self.true_settings.clone().into_iter().map(put);
        puts.chain(rewound.into_iter().filter_map(commit))
    }
}

fn key_of(state: &State, topic: &str, queue_id: u32) -> Option<QueueKey> {
    light::key_of(topic).or_else(|| {
        let topic = state.topics.get(topic)?;
        ((queue_id as usize) < topic.ends.len()).then(|| topic.key(queue_id))
    })
}

fn settings_of(name: &str, config: &TopicConfig) -> io::Result<TopicSettings> {
    for (key, foreign) in FOREIGN_ATTRIBUTES {
        let value = config.attributes.get(key);
        if let Some(value) = value.filter(|it| it.eq_ignore_ascii_case(foreign)) {
            let (name, value) = (clip(name), clip(value));
            return Err(unsupported(format!(
                "the topic {name:?} with {key}={value}"
            )));
        }
    }
    Ok(TopicSettings {
        read_queues: config.read_queue_nums,
        write_queues: config.write_queue_nums,
        perm: config.perm,
        sys_flag: config.topic_sys_flag,
        multi_tag: config.topic_filter_type == "MULTI_TAG",
        ordered: config.order,
        attributes: config.attributes.clone(),
    })
}
