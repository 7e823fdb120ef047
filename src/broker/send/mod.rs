//! Sends: check, lay out as records, propose, and reply once they are applied.

mod header;
mod layout;
mod remoting;
mod requests;
mod target;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

pub use self::header::SendHeader;
pub(super) use self::requests::{check_length, number};
use super::lanes::busy;
use super::stats::Put;
use super::{Broker, forbidden, illegal, stopping};
use crate::config::Mode;
use crate::hook::Message;
use crate::protocol::codes::response;
use crate::protocol::message::batch::Item;
use crate::protocol::message::record;
use crate::protocol::{Flaw, Refusal, perm};
use crate::replication::{Shortfall, WriteError};
use crate::state::{Done, Outcome, Write};
use crate::store::log::Position;

/// What the reply needs besides the outcome.
pub struct Receipt {
    record_sizes: Vec<usize>,
    unique_key: Option<String>,
    put: Put,
    /// Whether the sender wants to hear of a late sync or slave.
    waits: bool,
    /// The topic and due time of a timer.
    recallable: Option<(String, i64)>,
    /// Kept only for a hook.
    records: Bytes,
}

/// Where a send's first message is.
pub struct Stored {
    /// Success, or which of the sync and the slave's copy is overdue.
    pub code: i32,
    pub position: Position,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub recall_handle: Option<String>,
    record_sizes: Vec<usize>,
    unique_key: Option<String>,
}

impl Broker {
    /// Stores the messages side by side in one queue, or none of them.
    pub async fn store(
        self: &Arc<Self>,
        header: &SendHeader<'_>,
        items: Vec<Item<'_>>,
        born_host: SocketAddr,
    ) -> Result<Stored, Refusal> {
        let prepared = async {
            self.check_log_keeps_up()?;
            self.check_takes_messages()?;
            header.check()?;
            self.check_body_size(items.iter().map(|item| item.body.len()).sum())?;
            self.lay_out(header, items, born_host, None).await
        };
        let (sender, stored) = oneshot::channel();
        self.submit(prepared.await, |result| drop(sender.send(result)))
            .await;
        stored.await.map_err(|_| stopping())?
    }

    /// Returns once the write is queued, so that a later one cannot overtake it.
    async fn submit(
        self: &Arc<Self>,
        prepared: Result<(Write, Receipt), Refusal>,
        respond: impl FnOnce(Result<Stored, Refusal>) + Send + 'static,
    ) {
        let (write, receipt) = match prepared {
            Ok(prepared) => prepared,
            Err(refusal) => return respond(Err(self.note_refused(refusal))),
        };
        let broker = self.clone();
        let on_result = move |result: Result<Outcome, WriteError>| match result {
            Err(WriteError::Unsynced(Ok(done))) if receipt.waits => {
                let code = response::FLUSH_DISK_TIMEOUT;
                respond(
                    broker
                        .note_stored(receipt, done)
                        .map(|it| Stored { code, ..it }),
                );
            }
            Ok(Ok(done)) | Err(WriteError::Unsynced(Ok(done))) => {
                broker.respond_once_confirmed(receipt, done, respond)
            }
            Ok(Err(refused)) | Err(WriteError::Unsynced(Err(refused))) => {
                respond(Err(broker.note_refused(refused.into())))
            }
            Err(error) => respond(Err(broker.note_refused(error.into()))),
        };
        self.batcher.enqueue_send(write, on_result).await;
    }

    /// Under Raft a node with a hung disk passes the lead on instead, and forwards its sends.
    fn check_log_keeps_up(&self) -> Result<(), Refusal> {
        let (config, log) = (&self.config, self.machine.log());
        if config.pooled {
            if config.fail_without_buffer && !log.has_room() {
                return Err(busy(
                    "the pool of write buffers is used up (transientStorePoolSize)",
                ));
            }
        } else if config.fast_failure
            && !matches!(config.mode, Mode::Raft(_))
            && log.busy_for() >= config.max_write_time
        {
            return Err(busy(
                "a write to the log is stuck (osPageCacheBusyTimeOutMills)",
            ));
        }
        Ok(())
    }

    fn note_refused(&self, refusal: Refusal) -> Refusal {
        self.stats.put_failed();
        refusal
    }

    fn respond_once_confirmed(
        &self,
        receipt: Receipt,
        done: Done,
        respond: impl FnOnce(Result<Stored, Refusal>) + Send + 'static,
    ) {
        let waits = receipt.waits;
        match self.note_stored(receipt, done) {
            Ok(stored) if waits => {
                let position = stored.position;
                let confirmed = move |shortfall| {
                    let code = match shortfall {
                        None => response::SUCCESS,
                        Some(Shortfall::NoSlave) => response::SLAVE_NOT_AVAILABLE,
                        Some(Shortfall::SlaveTimeout) => response::FLUSH_SLAVE_TIMEOUT,
                    };
                    respond(Ok(Stored { code, ..stored }));
                };
                self.replicator.confirm(position, Box::new(confirmed));
            }
            result => respond(result),
        }
    }

    fn check_body_size(&self, size: usize) -> Result<(), Refusal> {
        let limit = self.config.max_message_bytes;
        if size > limit {
            let remark =
                format!("the body has {size} bytes; the limit is {limit} (maxMessageSize)");
            return Err(illegal(remark).of(Flaw::BodySize));
        }
        Ok(())
    }

    pub(super) fn check_takes_messages(&self) -> Result<(), Refusal> {
        if self.permission() & perm::WRITE == 0 {
            return Err(forbidden(
                "this broker takes no messages (brokerPermission)",
            ));
        }
        if self.is_slave() {
            return Err(Refusal::new(
                response::SERVICE_NOT_AVAILABLE,
                "this broker is a slave, and takes no messages",
            ));
        }
        let census = self.census.borrow();
        if census.lacks_room() {
            let (used, limit) = (census.fullest_percent(), self.config.disk_full_percent);
            let remark = format!(
                "the disk is full: {used}% is used, and the limit is {limit}% (diskSpaceWarningLevelRatio); free some space, or lower fileReservedTime"
            );
            return Err(Refusal::new(response::SERVICE_NOT_AVAILABLE, remark));
        }
        Ok(())
    }

    pub(super) fn note_stored(&self, receipt: Receipt, done: Done) -> Result<Stored, Refusal> {
        let Some(place) = done.placement() else {
            return Err(Refusal::new(
                response::SYSTEM_ERROR,
                "the leader gave no offset",
            ));
        };
        if let Some(hook) = &self.hook {
            for (record, _) in record::split(&receipt.records).flatten() {
                hook.after_send(&Message::of(&record));
            }
        }
        let sizes = &receipt.record_sizes;
        self.stats.put(receipt.put, sizes.len(), sizes.iter().sum());
        let recall_handle = receipt.recallable.map(|(topic, due_millis)| {
            let key = receipt
                .unique_key
                .clone()
                .unwrap_or_else(|| self.offset_ids(place.position, sizes));
            self.recall_handle(&topic, due_millis, &key, place.position)
        });
        Ok(Stored {
            code: response::SUCCESS,
            position: place.position,
            queue_id: place.queue_id,
            queue_offset: place.queue_offset,
            recall_handle,
            record_sizes: receipt.record_sizes,
            unique_key: receipt.unique_key,
        })
    }
}
