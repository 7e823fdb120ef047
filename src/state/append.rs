//! Giving records their places in a queue.

use super::dedup::{Fingerprint, Placement};
use super::{Done, Outcome, Refused, State};
use crate::protocol::message::properties;
use crate::protocol::message::record::{self, Record};
use crate::store::log::{Extent, Position};
use crate::store::queue::{QueueKey, Slot};

/// The records of one operation.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub bytes: &'a [u8],
    pub position: Position,
    /// The time of their entry.
    pub millis: i64,
}

pub type Slots = Vec<(QueueKey, u64, Slot)>;

impl<'a> Records<'a> {
    pub fn first(&self) -> Result<Record<'a>, Refused> {
        Ok(Record::parse(self.bytes)?.0)
    }

    /// For an operation that carries one record.
    pub fn sole(&self) -> Result<(Record<'a>, Extent), Refused> {
        match Record::parse(self.bytes)? {
            (record, []) => Ok((record, extent(self.position, self.bytes))),
            _ => Err(Refused::Malformed("there is more than one".into())),
        }
    }

    /// A message that is sent again for another round of consumption keeps its key, and so has
    /// no fingerprint.
    fn fingerprint(&self, topic_id: u64) -> Option<Fingerprint> {
        record::split(self.bytes).try_fold(Fingerprint::new(topic_id), |so_far, next| {
            let (record, bytes) = next.ok().filter(|(it, _)| it.reconsume_times == 0)?;
            let key = properties::get(record.properties, properties::UNIQ_KEY)?;
            Some(so_far.and(key.as_bytes()).and(&bytes[record::BODY_CRC]))
        })
    }
}

fn extent(position: Position, record: &[u8]) -> Extent {
    Extent {
        position,
        len: record.len() as u32,
        crc: crc32fast::hash(record),
    }
}

impl State {
    /// Stores a client's records in the queue that they name.
    pub(super) fn accept(&mut self, records: Records, slots: &mut Slots) -> Outcome {
        let (first, rest) = Record::parse(records.bytes)?;
        let addressee = Some((first.topic, first.queue_id));
        self.place(records, (first, rest), addressee, slots)
    }

    /// `addressee` is the queue that a client sent to, whose topic decides on permission and
    /// de-duplication. The broker's own copies have none.
    ///
    /// Unless it stores the records, the slots that it added must be dropped.
    pub(super) fn append(
        &mut self,
        records: Records,
        addressee: Option<(&str, u32)>,
        slots: &mut Slots,
    ) -> Outcome {
        self.place(records, Record::parse(records.bytes)?, addressee, slots)
    }

    /// Takes the first record parsed, as most sends have no other and every replica pays for it.
    fn place(
        &mut self,
        records: Records,
        (first, rest): (Record, &[u8]),
        addressee: Option<(&str, u32)>,
        slots: &mut Slots,
    ) -> Outcome {
        let mut fingerprint = None;
        if let Some((name, queue_id)) = addressee {
            let topic = self.topics.get(name).ok_or(Refused::NoSuchTopic)?;
            topic.check_writable(queue_id)?;
            if topic.settings.deduplicates() {
                fingerprint = records.fingerprint(topic.id);
            }
        }
        let (name, queue_id) = (first.topic, first.queue_id);
        let topic = self.topics.get_mut(name).ok_or(Refused::NoSuchTopic)?;
        let (key, queues) = (topic.key(queue_id), topic.ends.len() as u32);
        let end = topic.ends.get_mut(queue_id as usize);
        let end = end.ok_or(Refused::NoSuchQueue { queue_id, queues })?;

        let (mut position, mut offset) = (records.position, *end);
        let first = (first, &records.bytes[..records.bytes.len() - rest.len()]);
        for next in std::iter::once(Ok(first)).chain(record::split(rest)) {
            let (record, bytes) = next?;
            if (record.topic, record.queue_id) != (name, queue_id) {
                return Err(Refused::Malformed("they name more than one queue".into()));
            }
            let tag = properties::get(record.properties, properties::TAGS);
            let slot = Slot {
                extent: extent(position, bytes),
                tag_hash: tag.map_or(0, properties::tag_hash),
            };
            slots.push((key, offset, slot));
            (position, offset) = (position + bytes.len() as u64, offset + 1);
        }

        let place = Placement {
            queue_id: addressee.map_or(queue_id, |(_, queue_id)| queue_id),
            queue_offset: *end,
            position: records.position,
        };
        let first_copy = |send| self.recent_sends.first_copy(send, place, records.millis);
        if let Some(first) = fingerprint.and_then(first_copy) {
            return Ok(Done::Duplicate(first));
        }
        *end = offset;
        Ok(Done::Stored(place))
    }
}
