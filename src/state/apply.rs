//! The one place where the state changes.

use std::io;

use super::entry::Entry;
use super::{Done, Operation, Outcome, Refused, State, Topic, TopicSettings};
use crate::protocol::message::properties;
use crate::protocol::message::record::Record;
use crate::store::log::{Extent, Frame, Position};
use crate::store::queue::{QueueKey, Slot};

/// What applying an entry asks of its surroundings.
#[derive(Default)]
pub struct Effects {
    /// One for each operation.
    pub outcomes: Vec<Outcome>,
    pub slots: Vec<(QueueKey, u64, Slot)>,
}

impl State {
    /// Fails, changing nothing, only if the entry cannot be decoded.
    pub(super) fn apply(&mut self, frame: &Frame) -> io::Result<Effects> {
        let payload = frame.payload.bytes();
        let entry = Entry::parse(payload)?;
        let mut effects = Effects::default();
        self.mix(frame.payload.crc().into());
        for (operation, records) in entry.operations {
            let position = frame.payload_position() + records.start as u64;
            let outcome = match operation {
                Operation::Append => self.append(&payload[records], position, &mut effects),
                other => {
                    self.change(other);
                    Ok(Done::Changed)
                }
            };
            self.mix(match outcome {
                Ok(Done::Stored { queue_offset, .. }) => queue_offset,
                Ok(Done::Changed) => self.metadata_version,
                Err(_) => u64::MAX,
            });
            effects.outcomes.push(outcome);
        }
        Ok(effects)
    }

    /// FNV-1a's step, on words.
    fn mix(&mut self, word: u64) {
        self.digest = (self.digest.rotate_left(5) ^ word).wrapping_mul(0x0100_0000_01b3);
    }

    fn append(&mut self, records: &[u8], position: Position, effects: &mut Effects) -> Outcome {
        let kept = effects.slots.len();
        let outcome = self.index_records(records, position, &mut effects.slots);
        if outcome.is_err() {
            effects.slots.truncate(kept);
        }
        outcome
    }

    fn index_records(
        &mut self,
        records: &[u8],
        position: Position,
        slots: &mut Vec<(QueueKey, u64, Slot)>,
    ) -> Outcome {
        let parse = |bytes| Record::parse(bytes).map_err(|cause| Refused::Malformed(cause.0));
        let (mut record, mut rest) = parse(records)?;
        let (name, queue_id) = (record.topic, record.queue_id);
        let topic = self.topics.get_mut(name).ok_or(Refused::NoSuchTopic)?;
        topic.check_writable(queue_id)?;
        let queue_offset = topic.end(queue_id);
        let mut start = 0;
        for offset in queue_offset.. {
            let end = records.len() - rest.len();
            let extent = Extent {
                position: position + start as u64,
                len: (end - start) as u32,
                crc: crc32fast::hash(&records[start..end]),
            };
            let tag = properties::get(record.properties, properties::TAGS);
            let tag_hash = tag.map_or(0, properties::tag_hash);
            slots.push((topic.key(queue_id), offset, Slot { extent, tag_hash }));
            if rest.is_empty() {
                if let Some(queue_end) = topic.ends.get_mut(queue_id as usize) {
                    *queue_end = offset + 1;
                }
                break;
            }
            (record, rest) = parse(rest)?;
            if (record.topic, record.queue_id) != (name, queue_id) {
                return Err(Refused::Malformed("they name more than one queue".into()));
            }
            start = end;
        }
        Ok(Done::Stored {
            queue_offset,
            position,
        })
    }

    fn change(&mut self, operation: Operation) {
        match operation {
            Operation::Append => return,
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
