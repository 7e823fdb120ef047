//! Topics, groups and offsets: the state from which an imported log starts, and its last changes.
//!
//! The state is a base anchor, as if the log had been trimmed just before the old store's first
//! record. That is how queues come to start above zero.

use std::collections::BTreeMap;
use std::io;

use super::Report;
use super::source::{Source, Span, unsupported};
use crate::codec::invalid_data;
use crate::protocol::body::TopicConfig;
use crate::protocol::message::names;
use crate::protocol::{clip, perm};
use crate::state::{Image, OffsetCommit, Operation, Progress, State, Topic, TopicSettings, light};
use crate::store::log::{Boundary, EntryId, Position};
use crate::store::queue::QueueKey;

pub const TERM: u64 = 1;
pub const MAX_QUEUES_PER_TOPIC: u32 = 65_536;
const MAX_QUEUES: usize = 1_000_000;
/// With any other value, an attribute asks for a kind of topic that keelmq lacks.
const PLAIN_ATTRIBUTES: [(&str, &str); 2] =
    [("queue.type", "SimpleCQ"), ("cleanup.policy", "DELETE")];

/// Group, topic and queue id.
pub type Reader = (String, String, u32);

/// Its records are RocketMQ's notes to itself, and no consumer's messages.
pub fn is_bookkeeping(topic: &str) -> bool {
    (names::is_reserved_topic(topic) && topic != names::ABANDONED_TOPIC)
        || topic.starts_with("rmq_sys_")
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
            if let Some(key) = light::key_of(name) {
                let first = spans.get(&0).map_or(0, |span| span.offsets.start);
                self.base.state.light.start_at(key, first);
            } else if is_bookkeeping(name) {
                continue;
            } else if config.is_some() || spans.values().any(|it| !it.offsets.is_empty()) {
                if config.is_none() {
                    report.warn(format!(
                        "topics.json lacks {name:?}, which has messages; it gets default settings"
                    ));
                }
                let settings = config.map(|it| settings_of(name, it)).transpose()?;
                queues += self.add_topic(name, settings, spans)?;
            }
            if queues > MAX_QUEUES {
                return Err(unsupported(format!("over {MAX_QUEUES} queues")));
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
    for (key, plain) in PLAIN_ATTRIBUTES {
        let value = config.attributes.get(key);
        if let Some(value) = value.filter(|it| !it.eq_ignore_ascii_case(plain)) {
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
