//! Gathering operations and records into entries.

use std::io;

use bytes::Bytes;

use crate::codec::invalid_data;
use crate::protocol::message::record::Record;
use crate::state::{Done, Operation, Outcome, Write, seal_unstamped};
use crate::store::log::Payload;

/// As large as the broker's own, since followers are sent them one by one.
const ENTRY_BYTES: usize = 512 << 10;
const ENTRY_OPERATIONS: usize = 4096;

pub struct Batch {
    pub payload: Payload,
    /// For each operation, the queue offset that its first record must get, if any.
    offsets: Vec<Option<u64>>,
    /// No record so far is younger.
    pub latest_millis: i64,
    /// How far the old log has been read.
    pub read_bytes: u64,
}

impl Batch {
    /// Apply gives out queue offsets, so this shows that they are the old ones.
    pub fn check(&self, outcomes: &[Outcome]) -> io::Result<()> {
        for (outcome, &wanted) in outcomes.iter().zip(&self.offsets) {
            match (outcome, wanted) {
                (Ok(Done::Stored(place)), Some(offset)) if place.queue_offset == offset => {}
                (Ok(Done::Stored(_) | Done::Changed), None) => {}
                _ => {
                    return Err(invalid_data(format!(
                        "a record near byte {} of the log has no place in its queue: {outcome:?}",
                        self.read_bytes
                    )));
                }
            }
        }
        Ok(())
    }
}

pub struct Batches<'a> {
    emit: &'a mut dyn FnMut(Batch) -> io::Result<()>,
    /// Each with where its records start, and the queue offset that they must get.
    operations: Vec<(Operation, usize, Option<u64>)>,
    records: Vec<u8>,
    /// The topic and queue that the last operation appends to.
    last_queue: (String, u32),
    first_millis: Option<i64>,
    latest_millis: i64,
    pub read_bytes: u64,
}

impl<'a> Batches<'a> {
    pub fn new(emit: &'a mut dyn FnMut(Batch) -> io::Result<()>) -> Self {
        Self {
            emit,
            operations: Vec::new(),
            records: Vec::new(),
            last_queue: Default::default(),
            first_millis: None,
            latest_millis: 0,
            read_bytes: 0,
        }
    }

    /// Stores the record at the offset that it names. Neighbours in a queue share an operation.
    pub fn append(&mut self, operation: Operation, record: Record) -> io::Result<()> {
        let (topic, queue_id) = &mut self.last_queue;
        let continues = (topic.as_str(), *queue_id) == (record.topic, record.queue_id)
            && self.operations.last().is_some_and(|it| it.0 == operation);
        if !continues {
            record.topic.clone_into(topic);
            *queue_id = record.queue_id;
            self.begin(operation, Some(record.queue_offset));
        }
        self.add_record(record)
    }

    pub fn add(&mut self, operation: Operation, record: Option<Record>) -> io::Result<()> {
        self.begin(operation, None);
        match record {
            Some(record) => self.add_record(record),
            None => self.flush_if_full(),
        }
    }

    fn begin(&mut self, operation: Operation, offset: Option<u64>) {
        self.operations
            .push((operation, self.records.len(), offset));
    }

    fn add_record(&mut self, mut record: Record) -> io::Result<()> {
        self.first_millis.get_or_insert(record.store_timestamp);
        self.latest_millis = self.latest_millis.max(record.store_timestamp);
        (record.queue_offset, record.physical_offset) = (0, 0);
        record.encode(&mut self.records);
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        match self.records.len() >= ENTRY_BYTES || self.operations.len() >= ENTRY_OPERATIONS {
            true => self.flush(),
            false => Ok(()),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.operations.is_empty() {
            return Ok(());
        }
        let next = Vec::with_capacity(ENTRY_BYTES + ENTRY_BYTES / 8);
        let mut records = Bytes::from(std::mem::replace(&mut self.records, next));
        let offsets = self.operations.iter().map(|it| it.2).collect();
        let write = |(operation, start, _)| Write {
            operation,
            records: records.split_off(start),
        };
        let mut writes: Vec<_> = self.operations.drain(..).rev().map(write).collect();
        writes.reverse();
        let millis = self.first_millis.take().unwrap_or(self.latest_millis);
        (self.emit)(Batch {
            payload: seal_unstamped(&writes, millis)?,
            offsets,
            latest_millis: self.latest_millis,
            read_bytes: self.read_bytes,
        })
    }
}
