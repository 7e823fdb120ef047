//! Which records of the old log a consumer could reach, and that none of those is missing.
//!
//! | The record | Is |
//! |---|---|
//! | Lies before its queue's first record, which has offset 0 | Of a deleted topic |
//! | Has no queue, though later records have been given theirs | Of a deleted topic |
//! | Has the next offset of its queue | Kept |
//! | Has an earlier offset, and later records have been given their slots | A repeat, which RocketMQ skips too |
//! | Has any other offset | Damage |

use std::collections::HashMap;
use std::io;

use super::source::{Source, Span};
use crate::broker::MAX_QUEUES_PER_TOPIC;
use crate::codec::invalid_data;
use crate::protocol::clip;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Kept,
    Deleted,
    Repeated,
}

/// A record's claim to a place in one queue.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub topic: &'a str,
    pub queue_id: u32,
    pub offset: u64,
    pub position: u64,
    pub store_millis: i64,
}

pub struct Sequence<'a> {
    source: &'a Source,
    /// Each span's start moves up with its records, and may pass its end.
    awaited: HashMap<String, Vec<Option<Span>>>,
}

impl<'a> Sequence<'a> {
    pub fn new(source: &'a Source) -> Self {
        let mut sequence = Self {
            source,
            awaited: HashMap::new(),
        };
        for (topic, spans) in &source.queues.spans {
            for (&queue_id, span) in spans.range(..MAX_QUEUES_PER_TOPIC) {
                *sequence.make_room(topic, queue_id) = Some(span.clone());
            }
        }
        sequence
    }

    fn make_room(&mut self, topic: &str, queue_id: u32) -> &mut Option<Span> {
        let queues = self.awaited.entry(topic.into()).or_default();
        queues.resize(queues.len().max(queue_id as usize + 1), None);
        &mut queues[queue_id as usize]
    }

    pub fn admit(&mut self, claim: Claim) -> io::Result<Fate> {
        let is_slotted = claim.position < self.source.queues.reach;
        let queues = self.awaited.get_mut(claim.topic);
        let span = match queues.and_then(|it| it.get_mut(claim.queue_id as usize)?.as_mut()) {
            Some(span) => span,
            None => {
                let unsynced = self.source.crashed_after_millis;
                if is_slotted && unsynced.is_none_or(|millis| claim.store_millis < millis) {
                    return Ok(Fate::Deleted);
                } else if claim.queue_id >= MAX_QUEUES_PER_TOPIC {
                    return Err(out_of_order(claim, 0));
                }
                (self.make_room(claim.topic, claim.queue_id)).insert(Span::default())
            }
        };
        let next = &mut span.offsets.start;
        if claim.position < span.first_position {
            // A topic that was made again starts at 0.
            match *next {
                0 => Ok(Fate::Deleted),
                first => Err(out_of_order(claim, first)),
            }
        } else if claim.offset == *next {
            *next += 1;
            Ok(Fate::Kept)
        } else if claim.offset < *next && is_slotted {
            Ok(Fate::Repeated)
        } else {
            Err(out_of_order(claim, *next))
        }
    }

    /// The offset after the last record that was kept.
    pub fn end(&self, topic: &str, queue_id: u32) -> u64 {
        let queues = self.awaited.get(topic);
        let span = queues.and_then(|it| it.get(queue_id as usize)?.as_ref());
        span.map_or(0, |span| span.offsets.start)
    }

    /// How many records the queues name that the log has not given, and one such queue.
    pub fn missing(&self) -> Option<(u64, &str, usize)> {
        let (mut count, mut example) = (0_u64, None);
        for (topic, queues) in &self.awaited {
            for (queue_id, span) in queues.iter().enumerate() {
                if let Some(span) = span.as_ref().filter(|it| !it.offsets.is_empty()) {
                    count = count.saturating_add(span.offsets.end - span.offsets.start);
                    example = example.max(Some((topic.as_str(), queue_id)));
                }
            }
        }
        example.map(|(topic, queue_id)| (count, topic, queue_id))
    }
}

fn out_of_order(claim: Claim, next: u64) -> io::Error {
    invalid_data(format!(
        "the record at position {} has offset {} in queue {} of {:?}, where {next} comes next; \
         if consumequeue is incomplete, start and stop RocketMQ once to have it rebuilt",
        claim.position,
        claim.offset,
        claim.queue_id,
        clip(claim.topic)
    ))
}
