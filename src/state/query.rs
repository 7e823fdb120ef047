//! Reading messages. Only applied entries can be reached, so nothing uncommitted is served.

use std::io;
use std::ops::Range;

use super::entry::Entry;
use super::{Filter, Machine, light};
use crate::codec::invalid_data;
use crate::protocol::message::record::{self, Record};
use crate::protocol::sql::Selector;
use crate::store::log::{Kind, Position, Reach};
use crate::store::queue::QueueKey;

// These bound the work of one fetch whose filter matches little.
const MAX_SLOTS_SCANNED: u64 = 16_384;
const MAX_BYTES_SELECTED_FROM: usize = 4 << 20;
const SLOTS_PER_FILTERED_READ: u64 = 1024;
const RECORDS_PER_SELECTION: usize = 256;
const BYTES_PER_SELECTION: usize = 256 << 10;

#[derive(Clone)]
pub struct Fetch<'a> {
    pub queue: QueueKey,
    /// Within the queue's bounds.
    pub offsets: Range<u64>,
    pub filter: &'a Filter,
    pub max_count: usize,
    /// The first message is returned whatever its size.
    pub max_bytes: usize,
    pub reach: Reach,
}

pub struct Fetched {
    /// Back to back, with their offsets filled in.
    pub records: Vec<u8>,
    pub count: usize,
    /// After the last one examined.
    pub next_offset: u64,
    /// Whether or not they matched.
    pub bytes_read: usize,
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
        match fetch.filter {
            Filter::Sql(selector) => self.select(selector, fetch).await,
            _ => self.fetch_by_slot(fetch).await,
        }
    }

    /// The size of the message at the start of `fetch.offsets`, without reading it.
    pub async fn first_message_bytes(&self, fetch: &Fetch<'_>) -> io::Result<usize> {
        let first = fetch.offsets.start..fetch.offsets.start + 1;
        let slot = match light::is_light(fetch.queue) {
            true => (self.light_slots(fetch.queue, first).await?.pop()).map(|(slot, _)| slot),
            false => (self.queues.read(fetch.reach, fetch.queue, first).await?).pop(),
        };
        Ok(slot.map_or(0, |slot| slot.extent.len as usize))
    }

    async fn select(&self, selector: &Selector, fetch: Fetch<'_>) -> io::Result<Fetched> {
        let (mut rest, mut records) = (fetch.offsets.clone(), Vec::new());
        let (mut count, mut examined_bytes, mut bytes_read) = (0, 0, 0);
        'scan: while count == 0 && !rest.is_empty() && examined_bytes < MAX_BYTES_SELECTED_FROM {
            let candidates = self.fetch_by_slot(Fetch {
                offsets: rest.clone(),
                max_count: RECORDS_PER_SELECTION,
                max_bytes: BYTES_PER_SELECTION,
                ..fetch
            });
            let candidates = candidates.await?.records;
            bytes_read += candidates.len();
            examined_bytes += candidates.len().max(BYTES_PER_SELECTION);
            for next in record::split(&candidates) {
                let (record, bytes) = next.map_err(invalid_data)?;
                if selector.matches(record.properties) {
                    let overflows = count > 0 && records.len() + bytes.len() > fetch.max_bytes;
                    if count == fetch.max_count || overflows {
                        break 'scan;
                    }
                    records.extend_from_slice(bytes);
                    count += 1;
                }
                rest.start = record.queue_offset + 1;
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(Fetched {
            records,
            count,
            next_offset: rest.start,
            bytes_read,
        })
    }

    async fn fetch_by_slot(&self, fetch: Fetch<'_>) -> io::Result<Fetched> {
        let mut next_offset = fetch.offsets.start;
        let scan_end = fetch
            .offsets
            .end
            .min(next_offset.saturating_add(MAX_SLOTS_SCANNED));
        let most = fetch
            .max_count
            .min(scan_end.saturating_sub(next_offset) as usize);
        let (mut offsets, mut extents, mut bytes) =
            (Vec::with_capacity(most), Vec::with_capacity(most), 0);
        let mut light_cells = Vec::new();
        'scan: while next_offset < scan_end && extents.len() < fetch.max_count {
            let step = match fetch.filter {
                Filter::Tags(_) => SLOTS_PER_FILTERED_READ,
                _ => (fetch.max_count - extents.len()) as u64,
            };
            let wanted = next_offset..scan_end.min(next_offset + step);
            let (slots, cells): (Vec<_>, Vec<_>) = match light::is_light(fetch.queue) {
                true => self
                    .light_slots(fetch.queue, wanted)
                    .await?
                    .into_iter()
                    .unzip(),
                false => (
                    self.queues.read(fetch.reach, fetch.queue, wanted).await?,
                    Vec::new(),
                ),
            };
            if slots.is_empty() {
                break;
            }
            for (at, slot) in slots.into_iter().enumerate() {
                if fetch.filter.may_match(&slot) {
                    bytes += slot.extent.len as usize;
                    if extents.len() == fetch.max_count
                        || (bytes > fetch.max_bytes && !extents.is_empty())
                    {
                        break 'scan;
                    }
                    offsets.push(next_offset);
                    extents.push(slot.extent);
                    light_cells.extend(cells.get(at));
                }
                next_offset += 1;
            }
        }

        let mut records = self.log.read_within(fetch.reach, &extents).await?;
        let (count, mut at) = (extents.len(), 0);
        for (offset, extent) in offsets.into_iter().zip(extents) {
            record::set_offsets(&mut records[at..], offset, extent.position.0);
            at += extent.len as usize;
        }
        if !light_cells.is_empty() {
            records = self
                .with_light_offsets(fetch.queue, records, light_cells)
                .await?;
        }
        Ok(Fetched {
            records,
            count,
            next_offset,
            bytes_read: at,
        })
    }

    /// `offset` is within the queue's bounds.
    pub async fn stored_at(&self, queue: QueueKey, offset: u64) -> io::Result<StoredAt> {
        let filter = &Filter::Everything;
        let fetched = self.fetch(Fetch {
            queue,
            offsets: offset..offset + 1,
            filter,
            max_count: 1,
            max_bytes: 0,
            reach: Reach::Disk,
        });
        let records = fetched.await?.records;
        let (record, _) = Record::parse(&records).map_err(invalid_data)?;
        Ok(StoredAt {
            millis: record.store_timestamp,
            position: Position(record.physical_offset),
        })
    }

    /// The time of the oldest data entry that is applied and retained.
    pub async fn oldest_entry_millis(&self) -> io::Result<Option<i64>> {
        let end = self.view().end.next_index();
        for index in self.base().next_index()..end {
            let frames = self.log.read_own_copy(index..index + 1, 0).await?;
            if let Some(frame) = frames.iter().find(|it| it.payload.kind == Kind::Data) {
                return Ok(Some(Entry::parse(frame.payload.bytes())?.millis));
            }
        }
        Ok(None)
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
