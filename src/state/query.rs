//! Reading messages. Only applied entries can be reached, so nothing uncommitted is served.

use std::io;
use std::ops::Range;

use super::Machine;
use crate::codec::invalid_data;
use crate::protocol::message::properties::tag_hash;
use crate::protocol::message::record::{self, Record};
use crate::store::log::Position;
use crate::store::queue::{QueueKey, Slot};

/// Bounds the work of one fetch whose filter matches little.
const MAX_SLOTS_SCANNED: u64 = 16_384;
const SLOTS_PER_FILTERED_READ: u64 = 1024;

/// Matches by hash; clients compare the tags themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagFilter {
    /// Sorted. Empty matches everything.
    hashes: Vec<i32>,
}

impl TagFilter {
    /// `*`, nothing, or tags joined by `||`.
    pub fn parse(expression: &str) -> Self {
        if expression.trim_ascii() == "*" {
            return Self::default();
        }
        let tags = expression
            .split("||")
            .map(str::trim_ascii)
            .filter(|tag| !tag.is_empty());
        let mut hashes: Vec<_> = tags.map(tag_hash).collect();
        hashes.sort_unstable();
        hashes.dedup();
        Self { hashes }
    }

    /// For limits: its memory, in units of 256 bytes and at least one.
    pub fn weight(&self) -> usize {
        1 + self.hashes.len() / 64
    }

    fn matches(&self, slot: &Slot) -> bool {
        self.hashes.is_empty() || self.hashes.binary_search(&slot.tag_hash).is_ok()
    }
}

pub struct Fetch<'a> {
    pub queue: QueueKey,
    /// Within the queue's bounds.
    pub offsets: Range<u64>,
    pub filter: &'a TagFilter,
    pub max_count: usize,
    /// The first message is returned whatever its size.
    pub max_bytes: usize,
}

pub struct Fetched {
    /// Back to back, with their offsets filled in.
    pub records: Vec<u8>,
    /// After the last one examined.
    pub next_offset: u64,
}

/// When and where a message was stored.
pub struct StoredAt {
    pub millis: i64,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeBoundary {
    /// The first message stored at or after the time, else the end of the queue.
    Lower,
    /// The last message stored at or before the time, else the start of the queue.
    Upper,
}

impl Machine {
    pub async fn fetch(&self, fetch: Fetch<'_>) -> io::Result<Fetched> {
        let mut next_offset = fetch.offsets.start;
        let scan_end = fetch
            .offsets
            .end
            .min(next_offset.saturating_add(MAX_SLOTS_SCANNED));
        let (mut offsets, mut extents, mut bytes) = (Vec::new(), Vec::new(), 0);
        'scan: while next_offset < scan_end && extents.len() < fetch.max_count {
            let step = match fetch.filter.hashes.len() {
                0 => (fetch.max_count - extents.len()) as u64,
                _ => SLOTS_PER_FILTERED_READ,
            };
            let wanted = next_offset..scan_end.min(next_offset + step);
            let slots = self.queues.read(fetch.queue, wanted).await?;
            if slots.is_empty() {
                break;
            }
            for slot in slots {
                if fetch.filter.matches(&slot) {
                    bytes += slot.extent.len as usize;
                    if extents.len() == fetch.max_count
                        || (bytes > fetch.max_bytes && !extents.is_empty())
                    {
                        break 'scan;
                    }
                    offsets.push(next_offset);
                    extents.push(slot.extent);
                }
                next_offset += 1;
            }
        }

        let mut records = self.log.read_extents(&extents).await?;
        let mut at = 0;
        for (offset, extent) in offsets.into_iter().zip(extents) {
            record::set_offsets(&mut records[at..], offset, extent.position.0);
            at += extent.len as usize;
        }
        Ok(Fetched {
            records,
            next_offset,
        })
    }

    /// `offset` is within the queue's bounds.
    pub async fn stored_at(&self, queue: QueueKey, offset: u64) -> io::Result<StoredAt> {
        let filter = &TagFilter::default();
        let fetched = self.fetch(Fetch {
            queue,
            offsets: offset..offset + 1,
            filter,
            max_count: 1,
            max_bytes: 0,
        });
        let records = fetched.await?.records;
        let (record, _) = Record::parse(&records).map_err(invalid_data)?;
        Ok(StoredAt {
            millis: record.store_timestamp,
            position: Position(record.physical_offset),
        })
    }

    pub async fn offset_at_time(
        &self,
        queue: QueueKey,
        bounds: Range<u64>,
        millis: i64,
        boundary: TimeBoundary,
    ) -> io::Result<u64> {
        let (mut low, mut high) = (bounds.start, bounds.end);
        while low < high {
            let middle = low.midpoint(high);
            let stored = self.stored_at(queue, middle).await?.millis;
            if stored < millis || (stored == millis && boundary == TimeBoundary::Upper) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(match boundary {
            TimeBoundary::Lower => low,
            TimeBoundary::Upper => low.saturating_sub(1).max(bounds.start),
        })
    }
}
