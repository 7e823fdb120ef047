//! RocketMQ's consume queues: `consumequeue/<topic>/<queue id>/<first byte>`.
//!
//! Only they know where a queue whose messages have all expired stands, and which records in the
//! log belong to a topic that was deleted and made again. So their ends are read, and no more.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Buf;

use super::{Part, list, naming};
use crate::codec::invalid_data;
use crate::protocol::message::names::SCHEDULE_TOPIC;

const SLOT_BYTES: u64 = 20;
/// The size in the slots before a queue's first real one.
const FILLER_SIZE: u32 = i32::MAX as u32;

/// The part of a queue whose records the log still has.
#[derive(Clone, Default)]
pub struct Span {
    pub offsets: Range<u64>,
    /// Records before it are of an earlier queue of this name.
    pub first_position: u64,
}

#[derive(Default)]
pub struct Queues {
    /// Only queues that have ever had a record.
    pub spans: BTreeMap<String, BTreeMap<u32, Span>>,
    /// Where the last record that any queue names ends.
    pub reach: u64,
    delay_levels: BTreeMap<u32, Files>,
}

impl Queues {
    pub fn open(dir: &Path, log_start: u64) -> io::Result<Self> {
        let mut queues = Self::default();
        let topics = if dir.exists() { list(dir)? } else { Vec::new() };
        for (topic, path) in topics.into_iter().filter(|it| it.1.is_dir()) {
            for (name, path) in list(&path)? {
                if let Ok(queue_id) = name.parse() {
                    queues.add(&topic, queue_id, Files(Part::all_in(&path)?), log_start)?;
                }
            }
        }
        Ok(queues)
    }

    fn add(&mut self, topic: &str, queue_id: u32, files: Files, log_start: u64) -> io::Result<()> {
        let Some((first, last)) = files.0.first().zip(files.0.last()) else {
            return Ok(());
        };
        let room = first.start / SLOT_BYTES..last.end() / SLOT_BYTES;
        let end = files.first_where(room.clone(), |slot| slot.size == 0)?;
        if end == 0 {
            return Ok(());
        }
        let is_kept = |slot: &Slot| slot.size != FILLER_SIZE && slot.position >= log_start;
        let mut span = Span {
            offsets: files.first_where(room.start..end, is_kept)?..end,
            first_position: 0,
        };
        if !span.offsets.is_empty() {
            span.first_position = files.slot(span.offsets.start)?.position;
            let last = files.slot(end - 1)?;
            self.reach = (self.reach).max(last.position.saturating_add(last.size.into()));
        }
        let spans = self.spans.entry(topic.into()).or_default();
        spans.insert(queue_id, span);
        if topic == SCHEDULE_TOPIC {
            self.delay_levels.insert(queue_id, files);
        }
        Ok(())
    }

    /// When a delayed message is due by the old broker's levels, if its slot says so.
    pub fn due_millis(&self, queue_id: u32, offset: u64, position: u64) -> io::Result<Option<i64>> {
        let files = self.delay_levels.get(&queue_id);
        let Some(files) = files.filter(|it| it.part_of(offset).is_some()) else {
            return Ok(None);
        };
        let slot = files.slot(offset)?;
        // With enableConsumeQueueExt it is negative, and an address in another file.
        Ok(Some(slot.code).filter(|&code| code > 0 && slot.position == position))
    }
}

struct Slot {
    position: u64,
    size: u32,
    code: i64,
}

/// Of one queue, in order.
struct Files(Vec<Part>);

impl Files {
    fn part_of(&self, offset: u64) -> Option<&Part> {
        let byte = offset.checked_mul(SLOT_BYTES)?;
        let after = self.0.partition_point(|part| part.start <= byte);
        self.0[..after].last().filter(|part| byte < part.end())
    }

    fn slot(&self, offset: u64) -> io::Result<Slot> {
        let Some(part) = self.part_of(offset) else {
            let dir = self.0.first().and_then(|part| part.path.parent());
            let missing = invalid_data(format!("the file for offset {offset} is missing"));
            return Err(naming(dir.unwrap_or(Path::new("")))(missing));
        };
        let mut bytes = [0; SLOT_BYTES as usize];
        let read = (part.open()?).read_exact_at(&mut bytes, offset * SLOT_BYTES - part.start);
        read.map_err(naming(&part.path))?;
        let mut fields = &bytes[..];
        Ok(Slot {
            position: fields.get_u64(),
            size: fields.get_u32(),
            code: fields.get_i64(),
        })
    }

    /// `holds` is false for all slots before some offset, and true from there on.
    fn first_where(&self, mut among: Range<u64>, holds: impl Fn(&Slot) -> bool) -> io::Result<u64> {
        while !among.is_empty() {
            let middle = among.start.midpoint(among.end);
            match holds(&self.slot(middle)?) {
                true => among.end = middle,
                false => among.start = middle + 1,
            }
        }
        Ok(among.start)
    }
}
