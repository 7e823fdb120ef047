//! Reading the messages of a loan. Those that do not fit a reply go back, and those that have had
//! all their attempts go to the dead letters.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;

use super::survey::{key, queue_ids};
use super::{Delivery, Poll, Popped, Receipt, Source};
use crate::broker::{Broker, illegal, stopping};
use crate::hook::Message;
use crate::protocol::Refusal;
use crate::protocol::codes::response;
use crate::protocol::message::record::{self, Record};
use crate::remoting::Budget;
use crate::state::leases::Order;
use crate::state::{Fetch, Filter};
use crate::store::log::Reach;

/// A reply ends with the message that passes this.
pub const MAX_BATCH_BYTES: usize = 2 << 20;

/// Leases that no consumer knows of. Dropping it gives them back, with no attempt counted.
pub struct Unclaimed {
    broker: Arc<Broker>,
    source: Source,
    loans: Vec<(Receipt, u32)>,
}

impl Unclaimed {
    pub fn new(broker: Arc<Broker>, source: Source, loans: Vec<(Receipt, u32)>) -> Self {
        Self {
            broker,
            source,
            loans,
        }
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if !self.loans.is_empty() {
            let receipts = self.loans.iter().map(|&(receipt, _)| receipt).collect();
            self.broker.give_back(self.source.clone(), receipts);
        }
    }
}

impl Broker {
    pub(super) async fn deliver_loans<'a>(
        &'a self,
        poll: &Poll<'_>,
        mut unclaimed: Unclaimed,
        responses: &'a Budget,
    ) -> Result<Popped<'a>, Refusal> {
        if unclaimed.loans.is_empty() {
            return Ok(Popped::default());
        }
        let turn = match responses.is_crowded() {
            true => Some(responses.room().await),
            false => None,
        };
        let permit = self.pops.reads.acquire().await.map_err(|_| stopping())?;
        let source = &poll.pop.source;
        let (read, passed) = match self.read_loans(poll, &unclaimed.loans).await {
            Ok(read) => read,
            Err(refusal) => {
                // Given back, a damaged message would be first in every pop, and hold up the rest.
                if refusal.code != response::SYSTEM_BUSY {
                    unclaimed.loans.remove(0);
                }
                return Err(refusal);
            }
        };
        let (deliveries, spent): (Vec<_>, Vec<_>) =
            (read.into_iter()).partition(|it| it.attempt <= poll.max_attempts);
        let burials = spent
            .iter()
            .map(|it| self.bury(source, it.receipt, &it.record));
        let unburied = join_all(burials).await.into_iter().find_map(Result::err);
        unclaimed.loans.drain(..passed);
        // The first pop after that lease tries again.
        let unburied = unburied.filter(|it| it.code != response::NO_MESSAGE);
        if let Some(refusal) = unburied.filter(|_| deliveries.is_empty()) {
            let remark = format!("cannot store a dead letter: {}", refusal.remark);
            return Err(Refusal { remark, ..refusal });
        }

        if let Some(hook) = &self.hook {
            for (record, _) in deliveries.iter().flat_map(|it| Record::parse(&it.record)) {
                hook.on_consume(&source.group, &Message::of(&record));
            }
        }
        let bytes = deliveries.iter().map(|it| it.record.len()).sum();
        (self.stats).got(&source.topic, &source.group, deliveries.len(), bytes);
        Ok(Popped {
            deliveries,
            rest: 0,
            ordered: poll.order != Order::Any,
            _room: Some((turn, permit)),
        })
    }

    /// Also returns how many of the loans it has dealt with. Some may have expired. It stops before one
    /// that it cannot read, and fails only if that is the first.
    async fn read_loans(
        &self,
        poll: &Poll<'_>,
        loans: &[(Receipt, u32)],
    ) -> Result<(Vec<Delivery>, usize), Refusal> {
        let (topic_id, _) = queue_ids(&self.machine.view(), poll.pop)?;
        let follows = |(a, _): &(Receipt, _), (b, _): &(Receipt, _)| {
            (a.queue_id, a.offset + 1) == (b.queue_id, b.offset)
        };
        let (mut deliveries, mut passed, mut bytes) = (Vec::new(), 0, 0);
        let mut max_count = loans.len();
        while bytes < MAX_BATCH_BYTES
            && let Some(run) = loans[passed..].chunk_by(follows).next()
        {
            let (first, _) = run[0];
            let fetch = Fetch {
                reach: Reach::Memory,
                queue: key(topic_id, first.queue_id),
                offsets: first.offset..first.offset + run.len() as u64,
                filter: &Filter::Everything,
                max_count,
                max_bytes: MAX_BATCH_BYTES - bytes,
            };
            let fetched = match self.fetch_unexpired(&poll.pop.source.group, fetch).await {
                Ok(fetched) => fetched,
                Err(refusal) if max_count > 1 && refusal.code != response::SYSTEM_BUSY => {
                    max_count = 1;
                    continue;
                }
                Err(refusal) if passed == 0 => return Err(refusal),
                Err(_) => break,
            };
            let records = Bytes::from(fetched.map(|it| it.records).unwrap_or_default());
            let before = deliveries.len();
            for (next, &(receipt, attempt)) in record::split(&records).zip(run) {
                let record = records.slice_ref(next.map_err(illegal)?.1);
                deliveries.push(Delivery {
                    record,
                    receipt,
                    attempt,
                });
            }
            bytes += records.len();
            passed += (deliveries.len() - before).max(1);
        }
        Ok((deliveries, passed))
    }
}
