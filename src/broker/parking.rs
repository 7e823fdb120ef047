//! What delays and transactions share: the records with which a message starts and ends its wait,
//! and keeping it through a trim.

use std::io;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::Broker;
use super::send::check_length;
use crate::codec::invalid_data;
use crate::protocol::Refusal;
use crate::protocol::message::record::Record;
use crate::protocol::message::{names, properties};
use crate::state::{Operation, Ticket, Wait, Write};
use crate::store::log::{Extent, Position, Unmended};

/// For what is added to a waiting message when it is checked or given up.
const LATER_PROPERTY_BYTES: usize = 64;
const BATCH_BYTES: usize = 1 << 20;
const BATCH_MESSAGES: usize = 2048;
/// Copies go on when sends are refused, as they are what lets old segments go. But a write that
/// finds no room at all stops the node.
const NO_ROOM_PERCENT: u8 = 98;

pub type Waiting = (Ticket, Extent);

pub struct Rewritten {
    /// Whether it is worth going on at once.
    pub progressed: bool,
    /// Each with whether it is damaged, and no replica that answered had it whole.
    pub unreadable: Vec<(Ticket, bool)>,
}

/// As many as are read and written at a time.
pub fn next_batch(waiting: &mut impl Iterator<Item = Waiting>) -> Vec<Waiting> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES
        && batch.len() < BATCH_MESSAGES
        && let Some(next) = waiting.next()
    {
        bytes += next.1.len as usize;
        batch.push(next);
    }
    batch
}

pub fn encoded(record: &Record) -> Bytes {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    bytes.into()
}

/// Where a message is to wait, and for what.
pub struct Stay {
    pub topic: &'static str,
    pub queue_id: u32,
    /// How many the topic needs.
    pub queues: u32,
    /// A property to set.
    pub note: Option<(&'static str, String)>,
    pub wait: Wait,
}

/// Ends the wait with no delivery.
pub fn discard(ticket: Ticket) -> Write {
    Operation::Release {
        ticket,
        dispatch: false,
    }
    .into()
}

impl Broker {
    /// Puts `record` in a system queue, noting where it was bound.
    pub(super) async fn park(&self, record: &Record<'_>, stay: Stay) -> Result<Write, Refusal> {
        let Stay {
            topic,
            queue_id,
            queues,
            note,
            wait,
        } = stay;
        let real_queue = record.queue_id.to_string();
        let mut noted = vec![
            (properties::REAL_TOPIC, record.topic),
            (properties::REAL_QID, &real_queue),
        ];
        noted.extend(note.as_ref().map(|(name, value)| (*name, value.as_str())));
        let properties = &properties::edited(record.properties, &[], &noted);
        check_length(properties.len() + LATER_PROPERTY_BYTES)?;
        self.ensure_system_topic(topic, queues).await?;
        let records = encoded(&Record {
            topic,
            queue_id,
            properties,
            ..record.clone()
        });
        Ok(Write {
            operation: Operation::Park(wait),
            records,
        })
    }

    /// Ends the wait with a copy, less the `removed` properties, in the queue that the message was
    /// sent to. This node's state must be current, as it says whether that queue is still there.
    pub(super) fn deliver(
        &self,
        ticket: Ticket,
        parked: &Record,
        removed: &[&str],
    ) -> io::Result<Write> {
        let (topic, queue_id) = properties::destination(parked.properties).map_err(invalid_data)?;
        let queues = self
            .machine
            .view()
            .state
            .topics
            .get(topic)
            .map_or(0, |it| it.ends.len());
        // The topic may have been deleted, or made again with fewer queues.
        let Some(queue_id) = queue_id.checked_rem(queues as u32) else {
            return Ok(discard(ticket));
        };
        let properties = &properties::edited(parked.properties, removed, &[]);
        let dispatch = !names::is_group_topic(topic)
            && properties::get(properties, properties::LIGHT_QUEUES).is_some();
        let store_host = self.store_host;
        let records = encoded(&Record {
            topic,
            queue_id,
            properties,
            store_host,
            ..parked.clone()
        });
        Ok(Write {
            operation: Operation::Release { ticket, dispatch },
            records,
        })
    }

    pub(super) fn has_room_for_copies(&self) -> bool {
        let census = self.census.borrow();
        !census.lacks_room() || census.needed_percent() < NO_ROOM_PERCENT
    }

    /// Proposes, in order, the write that `make` gives for each message's record. A message that
    /// cannot be read holds up no other.
    pub(super) async fn rewrite(
        &self,
        batch: &[Waiting],
        make: impl Fn(Ticket, &Record) -> io::Result<Write>,
    ) -> Rewritten {
        let mut ascending: Vec<_> = batch.iter().map(|&(_, extent)| extent).collect();
        ascending.sort_unstable_by_key(|extent| extent.position);
        let together = self.machine.log().read_extents(&ascending).await.ok();
        let starts = ascending.iter().scan(0, |end, extent| {
            Some(std::mem::replace(end, *end + extent.len as usize))
        });
        let starts: Vec<_> = starts.collect();

        let (mut results, mut unreadable) = (Vec::with_capacity(batch.len()), Vec::new());
        for &(ticket, extent) in batch {
            let from_bytes =
                |bytes: &[u8]| make(ticket, &Record::parse(bytes).map_err(invalid_data)?.0);
            let write = match &together {
                Some(bytes) => {
                    let rank = ascending.partition_point(|it| it.position < extent.position);
                    from_bytes(&bytes[starts[rank]..])
                }
                None => self
                    .machine
                    .log()
                    .read_extents(&[extent])
                    .await
                    .and_then(|it| from_bytes(&it)),
            };
            match write {
                Ok(write) => {
                    let (done, result) = oneshot::channel();
                    self.batcher
                        .enqueue(write, |result| drop(done.send(result)))
                        .await;
                    results.push(result);
                }
                Err(error) => {
                    tracing::error!(
                        "cannot read the waiting message at {}: {error}",
                        extent.position
                    );
                    unreadable.push((ticket, Unmended::within(&error).is_some()));
                }
            }
        }
        let results = join_all(results).await;
        let all_applied = results.iter().all(|it| matches!(it, Ok(Ok(Ok(_)))));
        Rewritten {
            progressed: all_applied && !results.is_empty(),
            unreadable,
        }
    }

    /// The record of a message that waits, or `None` if it does not.
    pub(super) async fn read_waiting(&self, ticket: Ticket) -> io::Result<Option<Vec<u8>>> {
        let find = || self.machine.view().state.parked.extent(ticket);
        while let Some(extent) = find() {
            match self.machine.log().read_extents(&[extent]).await {
                // It was carried forward, and the old copy has gone.
                Err(_) if find() != Some(extent) => {}
                read => return read.map(Some),
            }
        }
        Ok(None)
    }

    /// Copies the messages that wait before `end` to the end of the log. Returns whether it did.
    /// One that no replica can read is given up only if `forced`, when the disk leaves no choice.
    pub(super) async fn carry_past(&self, end: Position, forced: bool) -> bool {
        let parked = self.machine.view().state.parked.clone();
        let left_behind = move || {
            parked
                .all()
                .filter(|(_, it)| it.position < end)
                .collect::<Vec<_>>()
        };
        let Ok(left_behind) = tokio::task::spawn_blocking(left_behind).await else {
            return false;
        };
        let mut rest = left_behind.into_iter();
        let carry = |ticket, record: &Record| {
            Ok(Write {
                operation: Operation::Carry(ticket),
                records: encoded(record),
            })
        };
        while rest.len() > 0 {
            if !self.has_room_for_copies() || !self.replicator.role().borrow().leads() {
                return false;
            }
            // Some may have been delivered meanwhile, and the trim itself checks for the others.
            for (ticket, is_lost) in self.rewrite(&next_batch(&mut rest), carry).await.unreadable {
                let all_answer = {
                    let census = self.census.borrow();
                    census.heard.len() == census.voters
                };
                if !(forced && is_lost && all_answer)
                    || self.batcher.write(discard(ticket)).await.is_err()
                {
                    return false;
                }
                tracing::error!("gave up the unreadable {ticket:?}, to free the disk");
            }
        }
        true
    }
}
