//! Consumer offsets that have to go back, so that no message is skipped.

use std::collections::BTreeMap;
use std::io;

use serde::Deserialize;

use super::catalog::Reader;
use super::sequence::Sequence;
use super::source::{Place, Tables};
use crate::protocol::json;
use crate::protocol::message::names;
use crate::protocol::message::properties::{self, REAL_TOPIC, TAGS};
use crate::protocol::message::record::Record;
use crate::state::{State, Topic};

const REVIVE_TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";
const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";

/// POP moves a group's offset when it gives messages out, and notes them in one of these.
#[derive(Deserialize)]
struct Checkpoint {
    #[serde(rename = "c")]
    group: String,
    #[serde(rename = "t")]
    topic: String,
    #[serde(rename = "q")]
    queue_id: u32,
    #[serde(rename = "so")]
    offset: u64,
}

pub struct Rewinds<'a> {
    tables: &'a Tables,
    /// Only of offsets that the tables have.
    lowered: BTreeMap<Reader, u64>,
}

impl<'a> Rewinds<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        let lowered = BTreeMap::new();
        Self { tables, lowered }
    }

    /// Takes a record of one of RocketMQ's own topics. A checkpoint that it had not yet matched
    /// with acknowledgements counts as having none.
    pub fn note(&mut self, place: Place, record: &Record) -> io::Result<()> {
        if record.topic.starts_with(REVIVE_TOPIC_PREFIX) {
            // The offset is that of the last one matched, and 0 also stands for none.
            let matched = (self.tables).offset(REVIVE_GROUP, record.topic, record.queue_id);
            if matched == 0 || record.queue_offset > matched {
                self.note_checkpoint(place, record)?;
            }
        }
        Ok(())
    }

    /// Takes a message that still waits. A checkpoint spends its invisible time as a timer.
    /// Returns whether it is one of POP's notes.
    pub fn note_waiting(&mut self, place: Place, record: &Record) -> io::Result<bool> {
        let bound_for = properties::get(record.properties, REAL_TOPIC);
        if !bound_for.is_some_and(|topic| topic.starts_with(REVIVE_TOPIC_PREFIX)) {
            return Ok(false);
        }
        self.note_checkpoint(place, record).map(|()| true)
    }

    fn note_checkpoint(&mut self, place: Place, record: &Record) -> io::Result<()> {
        if properties::get(record.properties, TAGS) == Some("ck") {
            let it: Checkpoint = json::parse(record.body).map_err(|cause| place.fault(cause))?;
            self.lower(&it.group, &it.topic, it.queue_id, it.offset);
        }
        Ok(())
    }

    fn lower(&mut self, group: &str, topic: &str, queue_id: u32, offset: u64) {
        if offset < self.tables.offset(group, topic, queue_id) {
            let lowest = self.lowered.entry((group.into(), topic.into(), queue_id));
            let lowest = lowest.or_insert(offset);
            *lowest = offset.min(*lowest);
        }
    }

    /// RocketMQ's topics of POP retries, each with how many its group has not finished.
    pub fn pop_retries<'s>(&self, state: &'s State, sequence: &Sequence) -> Vec<(&'s str, u64)> {
        let unfinished = |(name, topic): (&'s String, &Topic)| {
            let rest =
                names::group_of_retry_topic(name).filter(|it| !state.groups.contains_key(*it))?;
            let mut groups = rest.rmatch_indices(['_', '+']).map(|(at, _)| &rest[..at]);
            let group = groups.find(|it| state.groups.contains_key(*it))?;
            let left = (0..).zip(&topic.ends).map(|(queue_id, &start)| {
                let lowered = self
                    .lowered
                    .get(&(group.into(), name.clone(), queue_id))
                    .copied();
                let offset = lowered.unwrap_or_else(|| self.tables.offset(group, name, queue_id));
                sequence
                    .end(name, queue_id)
                    .saturating_sub(offset.max(start))
            });
            Some((name.as_str(), left.sum())).filter(|&(_, count)| count > 0)
        };
        state.topics.iter().filter_map(unfinished).collect()
    }

    /// An offset past the end of its queue would skip the next messages sent.
    pub fn finish(mut self, sequence: &Sequence) -> BTreeMap<Reader, u64> {
        for (group, topic, queue_id, offset) in self.tables.offsets() {
            let end = sequence.end(topic, queue_id);
            if end < offset {
                self.lower(group, topic, queue_id, end);
            }
        }
        self.lowered
    }
}
