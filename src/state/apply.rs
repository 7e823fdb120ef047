//! The one place where the state changes.

use std::io;

use super::dedup::{Fingerprint, Placement};
use super::entry::Entry;
use super::{AnchorMark, Done, Operation, Outcome, Refused, State, Topic, TopicSettings};
use crate::protocol::message::properties;
use crate::protocol::message::record::{self, Record};
use crate::store::log::{Extent, Frame, Position};
use crate::store::queue::{QueueKey, Slot};

/// What applying an entry asks of its surroundings.
#[derive(Default)]
pub struct Effects {
    /// One for each operation.
    pub outcomes: Vec<Outcome>,
    pub slots: Vec<(QueueKey, u64, Slot)>,
    /// The state after this entry is an anchor.
    pub anchor: bool,
}

impl State {
    /// Fails, changing nothing, only if the entry cannot be decoded.
    pub(super) fn apply(&mut self, frame: &Frame) -> io::Result<Effects> {
        let payload = frame.payload.bytes();
        let entry = Entry::parse(payload)?;
        let mut effects = Effects::default();
        self.mix(frame.payload.crc().into());
        self.recent_sends.expire(entry.millis);
        for (operation, records) in entry.operations {
            let mut outcome = Ok(Done::Changed);
            match operation {
                Operation::Append => {
                    let position = frame.payload_position() + records.start as u64;
                    let kept = effects.slots.len();
                    outcome = self.append(
                        &payload[records],
                        position,
                        entry.millis,
                        &mut effects.slots,
                    );
                    if !matches!(outcome, Ok(Done::Stored(_))) {
                        effects.slots.truncate(kept);
                    }
                }
                Operation::Anchor { .. } if effects.anchor => {}
                Operation::Anchor { millis } => {
                    // The operation may have waited behind messages that are younger than it.
                    let millis = millis.max(entry.millis);
                    self.anchors.push(AnchorMark {
                        end: frame.end(),
                        millis,
                    });
                    effects.anchor = true;
                }
                Operation::Trim { index } => self.trim(index),
                other => self.change(other),
            }
            self.mix(match outcome {
                Ok(Done::Stored(place) | Done::Duplicate(place)) => place.queue_offset,
                Ok(Done::Changed) => self.metadata_version,
                Err(_) => u64::MAX,
            });
            effects.outcomes.push(outcome);
        }
        Ok(effects)
    }

    fn mix(&mut self, word: u64) {
        self.digest = (self.digest.rotate_left(5) ^ word).wrapping_mul(0x0100_0000_01b3);
    }

    /// Unless it stores the records, the slots that it added must be dropped.
    fn append(
        &mut self,
        records: &[u8],
        position: Position,
        millis: i64,
        slots: &mut Vec<(QueueKey, u64, Slot)>,
    ) -> Outcome {
        let parse = |bytes| Record::parse(bytes).map_err(|cause| Refused::Malformed(cause.0));
        let (mut record, mut rest) = parse(records)?;
        let (name, queue_id) = (record.topic, record.queue_id);
        let topic = self.topics.get_mut(name).ok_or(Refused::NoSuchTopic)?;
        topic.check_writable(queue_id)?;
        let place = Placement {
            queue_id,
            queue_offset: topic.end(queue_id),
            position,
        };
        let mut fingerprint = topic
            .settings
            .deduplicates()
            .then(|| Fingerprint::new(topic.id));
        let (mut start, mut offset) = (0, place.queue_offset);
        loop {
            let bytes = &records[start..records.len() - rest.len()];
            let extent = Extent {
                position: position + start as u64,
                len: bytes.len() as u32,
                crc: crc32fast::hash(bytes),
            };
            let tag = properties::get(record.properties, properties::TAGS);
            let tag_hash = tag.map_or(0, properties::tag_hash);
            slots.push((topic.key(queue_id), offset, Slot { extent, tag_hash }));
            // A message that is sent again for another round of consumption keeps its key.
            fingerprint = fingerprint
                .filter(|_| record.reconsume_times == 0)
                .and_then(|so_far| {
                    let key = properties::get(record.properties, properties::UNIQ_KEY)?;
                    Some(so_far.and(key.as_bytes()).and(&bytes[record::BODY_CRC]))
                });
            (start, offset) = (start + bytes.len(), offset + 1);
            if rest.is_empty() {
                break;
            }
            (record, rest) = parse(rest)?;
            if (record.topic, record.queue_id) != (name, queue_id) {
                return Err(Refused::Malformed("they name more than one queue".into()));
            }
        }
        if let Some(first) =
            fingerprint.and_then(|send| self.recent_sends.first_copy(send, place, millis))
        {
            return Ok(Done::Duplicate(first));
        }
        if let Some(end) = topic.ends.get_mut(queue_id as usize) {
            *end = offset;
        }
        Ok(Done::Stored(place))
    }

    /// A deposed leader's late trim names an anchor that is gone, and does nothing.
    fn trim(&mut self, index: u64) {
        if let Some(at) = self.anchors.iter().position(|mark| mark.index() == index) {
            self.trimmed = self.anchors[at].end;
            self.anchors.drain(..=at);
        }
    }

    fn change(&mut self, operation: Operation) {
        match operation {
            Operation::Append | Operation::Anchor { .. } | Operation::Trim { .. } => return,
            Operation::EnsureTopic { name, .. } if self.topics.contains_key(&name) => return,
            Operation::EnsureGroup { name, .. } if self.groups.contains_key(&name) => return,
            Operation::PutTopic { name, settings } | Operation::EnsureTopic { name, settings } => {
                self.put_topic(name, settings);
            }
            Operation::PutGroup { name, settings } | Operation::EnsureGroup { name, settings } => {
                self.groups.insert(name, settings);
            }
            Operation::DeleteTopic { name } => {
                if let Some(topic) = self.topics.remove(&name) {
                    self.offsets
                        .retain(|(_, queue), _| queue.topic_id != topic.id);
                }
            }
            Operation::DeleteGroup { name, drop_offsets } => {
                self.groups.remove(&name);
                if drop_offsets {
                    self.offsets.retain(|(group, _), _| *group != name);
                }
            }
            Operation::CommitOffsets(commits) => {
                for commit in commits {
                    let topic = self.topics.get(&commit.topic);
                    if topic.is_some_and(|topic| topic.id == commit.queue.topic_id)
                        && self.groups.contains_key(&commit.group)
                    {
                        self.offsets
                            .insert((commit.group, commit.queue), commit.offset);
                    }
                }
                return;
            }
        }
        self.metadata_version += 1;
    }

    fn put_topic(&mut self, name: String, settings: TopicSettings) {
        let topic = self.topics.entry(name).or_insert_with(|| {
            self.next_topic_id += 1;
            Topic {
                id: self.next_topic_id - 1,
                settings: TopicSettings::default(),
                ends: Vec::new(),
            }
        });
        let queues = topic.ends.len().max(settings.queue_count() as usize);
        topic.ends.resize(queues, 0);
        topic.settings = settings;
    }
}
