//! The one place where the state changes.

use std::io;

use super::append::{Records, Slots};
use super::entry::Entry;
use super::model::remove_where;
use super::{AnchorMark, Done, Operation, Outcome, State, Topic, TopicSettings, light};
use crate::store::log::Frame;
use crate::store::queue::QueueKey;

/// What applying an entry asks of its surroundings.
#[derive(Default)]
pub struct Effects {
    /// One for each operation.
    pub outcomes: Vec<Outcome>,
    pub slots: Slots,
    /// Queues whose held pulls should look again, besides those that got slots.
    pub stirred: Vec<QueueKey>,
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
        for (operation, range) in entry.operations {
            let records = Records {
                position: frame.payload_position() + range.start as u64,
                bytes: &payload[range],
                millis: entry.millis,
            };
            let (first_slot, dispatches) = (effects.slots.len(), operation.dispatches());
            let outcome = self.perform(operation, records, frame, &mut effects);
            match outcome {
                Ok(Done::Stored(_)) if dispatches => {
                    self.light.dispatch(records, first_slot, &mut effects);
                }
                Ok(Done::Stored(_)) => {}
                _ => effects.slots.truncate(first_slot),
            }
            self.mix(match &outcome {
                Ok(Done::Stored(place) | Done::Duplicate(place)) => place.queue_offset,
                Ok(Done::Changed) => self.metadata_version,
                Ok(Done::Locked(granted) | Done::Settled(granted)) => {
                    granted.iter().map(|&it| u64::from(it)).sum()
                }
                Ok(Done::Lent(lent)) => (lent.loans.iter()).fold(0, |sum, (it, deliveries)| {
                    sum.rotate_left(7) ^ it.offset ^ u64::from(*deliveries) << 32
                }),
                Err(_) => u64::MAX,
            });
            effects.outcomes.push(outcome);
        }
        Ok(effects)
    }

    fn mix(&mut self, word: u64) {
        self.digest = (self.digest.rotate_left(5) ^ word).wrapping_mul(0x0100_0000_01b3);
    }

    fn perform(
        &mut self,
        operation: Operation,
        records: Records,
        frame: &Frame,
        effects: &mut Effects,
    ) -> Outcome {
        let slots = &mut effects.slots;
        match operation {
            Operation::Append | Operation::Dispatch => return self.accept(records, slots),
            Operation::Park(wait) => return self.park(wait, records, slots),
            Operation::Release { ticket, .. } => return self.release(ticket, records, slots),
            Operation::Carry(ticket) => return self.parked.carry(ticket, records),
            Operation::Check {
                id,
                checks,
                next_millis,
            } => {
                return self.parked.count_check(id, checks, next_millis);
            }

            Operation::PutUser { name, user, serial } => return self.users.put(name, user, serial),

            Operation::Borrow(borrow) => return self.lend(*borrow, frame.end().position),
            Operation::Settle {
                source,
                receipts,
                fate,
            } => {
                return self.settle(source, receipts, fate, records, effects);
            }
            Operation::SetRequestMode(source, mode) => drop(self.leases.modes.insert(source, mode)),

            Operation::Lock(claim) => return Ok(Done::Locked(self.locks.lock(claim))),
            Operation::Unlock(claim) => self.locks.unlock(claim),
            Operation::ExpireLocks { serial } => self.locks.expire(serial),

            Operation::CommitOffsets(commits) => {
                commits.into_iter().for_each(|it| self.commit_offset(it));
            }
            Operation::ResetOffsets {
                group,
                topic,
                offsets,
            } => {
                for (queue, offset) in offsets {
                    self.reset_offset(&group, &topic, queue, offset);
                    effects.stirred.push(queue);
                }
            }
            Operation::Resume {
                group,
                queue,
                serial,
            } => self.resume(group, queue, serial),

            Operation::Anchor { .. } if effects.anchor => {}
            Operation::Anchor { millis } => {
                // The operation may have waited behind messages that are younger than it.
                let (end, millis) = (frame.end(), millis.max(records.millis));
                self.anchors.push(AnchorMark { end, millis });
                effects.anchor = true;
            }
            Operation::Trim { index } => self.trim(index),

            Operation::EnsureTopic { name, .. } if self.topics.contains_key(&name) => {}
            Operation::PutTopic { name, settings } | Operation::EnsureTopic { name, settings } => {
                self.put_topic(name, settings);
            }
            Operation::DeleteTopic { name } => self.delete_topic(&name),
            Operation::EnsureGroup { name, .. } if self.groups.contains_key(&name) => {}
            Operation::PutGroup { name, settings } | Operation::EnsureGroup { name, settings } => {
                self.groups.insert(name, settings);
                self.metadata_version += 1;
            }
            Operation::DeleteGroup { name, drop_offsets } => self.delete_group(&name, drop_offsets),
            Operation::Forbid {
                group,
                topic,
                forbidden,
            } => {
                match forbidden {
                    true => drop(self.forbidden.insert((group, topic), ())),
                    false => drop(self.forbidden.remove(&(group, topic))),
                }
                self.metadata_version += 1;
            }
        }
        Ok(Done::Changed)
    }

    /// Does nothing if the anchor is gone, as for a deposed leader's late trim, or if a waiting
    /// message has not been carried past it.
    fn trim(&mut self, index: u64) {
        let Some(at) = self.anchors.iter().position(|it| it.end.index() == index) else {
            return;
        };
        let end = self.anchors[at].end;
        if self.parked.all().all(|(_, it)| it.position >= end.position) {
            self.trimmed = end;
            self.anchors.drain(..=at);
        }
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
        self.metadata_version += 1;
    }

    fn delete_topic(&mut self, name: &str) {
        if let Some(key) = light::key_of(name) {
            self.light.queues.remove(&key);
            remove_where(&mut self.offsets, |(_, queue), _| *queue == key);
        } else if let Some(topic) = self.topics.remove(name) {
            remove_where(&mut self.offsets, |(_, queue), _| {
                queue.topic_id == topic.id
            });
            self.leases
                .forget_where(|(_, queue)| queue.topic_id == topic.id);
            self.leases.forget_modes(|source| source.topic == name);
        }
        self.metadata_version += 1;
    }

    fn delete_group(&mut self, name: &str, drop_offsets: bool) {
        self.groups.remove(name);
        remove_where(&mut self.forbidden, |(group, _), ()| group == name);
        self.leases.forget_modes(|source| source.group == name);
        self.leases.forget_where(|(group, _)| group == name);
        if drop_offsets {
            remove_where(&mut self.offsets, |(group, _), _| group == name);
        }
        self.metadata_version += 1;
    }
}
