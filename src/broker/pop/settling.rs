//! Ending a lease, and changing its time.

use std::sync::Arc;
use std::time::Duration;

use super::survey::key;
use super::{MAX_INVISIBLE, Receipt, Source, check_invisible, check_source};
use crate::broker::catalog::find_topic;
use crate::broker::{Broker, illegal, invalid};
use crate::protocol::Refusal;
use crate::protocol::codes::response;
use crate::protocol::message::names;
use crate::protocol::message::record::Record;
use crate::state::leases::Fate;
use crate::state::{Done, Fetch, Filter, Image, Operation, Write};
use crate::store::log::Reach;

pub const MAX_RECEIPTS: usize = 4096;

pub fn stale() -> Refusal {
    let remark = "the receipt handle does not hold: the message has been finished, or lent again";
    Refusal::new(response::NO_MESSAGE, remark)
}

impl Broker {
    /// Says for each receipt whether its message is now finished for good.
    pub async fn ack(&self, source: &Source, receipts: Vec<Receipt>) -> Result<Vec<bool>, Refusal> {
        #[cfg(feature = "planted-bugs")]
        if crate::planted::bug("unlogged-ack") {
            let (source, fate, held) = (source.clone(), Fate::End, vec![true; receipts.len()]);
            let settle = Operation::Settle {
                source,
                receipts,
                fate,
            };
            self.batcher.enqueue(settle.into(), drop).await;
            return Ok(held);
        }
        self.settle(source, receipts, Fate::End).await
    }

    /// Hides the message for `invisible` from now, and returns until when. The receipt stays good.
    pub async fn change_invisible(
        &self,
        source: &Source,
        receipt: Receipt,
        invisible: Duration,
        counts: bool,
    ) -> Result<i64, Refusal> {
        check_invisible(invisible, Duration::ZERO)?;
        let until_millis = self.latest_millis() + invisible.as_millis() as i64;
        let fate = Fate::Hide {
            until_millis,
            counts,
        };
        match self.settle(source, vec![receipt], fate).await?[..] {
            [true] => Ok(until_millis),
            _ => Err(stale()),
        }
    }

    /// Extends the leases of which their consumer has said nothing yet.
    pub async fn renew(
        &self,
        source: &Source,
        receipts: Vec<Receipt>,
        invisible: Duration,
    ) -> Result<(), Refusal> {
        let until_millis = self.latest_millis() + invisible.as_millis() as i64;
        let renewed = self.settle(source, receipts, Fate::Renew { until_millis });
        renewed.await.map(drop)
    }

    /// Ends the leases now, with no attempt counted. If that fails, they run their time.
    pub fn give_back(self: &Arc<Self>, source: Source, receipts: Vec<Receipt>) {
        let fate = Fate::Hide {
            until_millis: 0,
            counts: false,
        };
        let broker = self.clone();
        if !receipts.is_empty() {
            self.spawn(async move { drop(broker.settle(&source, receipts, fate).await) });
        }
    }

    /// How long a consumer of the group may take over one message. In FIFO order it waits out the
    /// retries itself.
    pub fn consume_time(&self, group: &str, ordered: bool) -> Duration {
        let (state, levels) = (&self.machine.view().state, &self.config.delay_levels);
        let Some(group) = state.groups.get(group) else {
            return Duration::ZERO;
        };
        let retries = if ordered { group.max_attempts() - 1 } else { 0 };
        let listed: Duration = levels.iter().take(retries as usize).sum();
        let last = levels.last().copied().unwrap_or_default();
        let further = last.saturating_mul(retries.saturating_sub(levels.len() as u32));
        let own = Duration::from_secs(60) * group.consume_timeout_minutes.max(1).unsigned_abs();
        (own + listed).saturating_add(further).min(MAX_INVISIBLE)
    }

    /// Keeps the receipts for which [`Self::renew`] would do something, as far as this node knows.
    pub fn retain_renewable(&self, source: &Source, receipts: &mut Vec<Receipt>) {
        let state = &self.machine.view().state;
        receipts.retain(|&it| state.lease(source, it).is_some_and(|it| it.renewable));
    }

    /// For a consumer that gives up on a message itself.
    pub async fn dead_letter(&self, source: &Source, receipt: Receipt) -> Result<(), Refusal> {
        check_source(source)?;
        let find = |image: &Image| {
            let topic_id = find_topic(&image.state, &source.topic)?.id;
            Ok(image.state.lease(source, receipt).map(|_| topic_id))
        };
        let _permit = self.copies.acquire().await;
        let mut record = None;
        if let Some(topic_id) = self.look_up_latest(find).await? {
            let fetch = Fetch {
                reach: Reach::Memory,
                queue: key(topic_id, receipt.queue_id),
                offsets: receipt.offset..receipt.offset + 1,
                filter: &Filter::Everything,
                max_count: 1,
                max_bytes: 0,
            };
            record = self.fetch_unexpired(&source.group, fetch).await?;
        }
        match record {
            Some(fetched) => self.bury(source, receipt, &fetched.records).await,
            // Clients repeat this request until it succeeds, so it must for a finished message.
            None => match self.settle(source, vec![receipt], Fate::End).await?[..] {
                [true] => Ok(()),
                _ => Err(stale()),
            },
        }
    }

    /// Ends the lease and stores the dead letter, both or neither.
    pub(super) async fn bury(
        &self,
        source: &Source,
        receipt: Receipt,
        record: &[u8],
    ) -> Result<(), Refusal> {
        if !self.has_room_for_copies() {
            self.check_takes_messages()?;
        }
        let (failed, _) = Record::parse(record).map_err(illegal)?;
        let topic = names::dead_letter_topic(&source.group);
        let write = Write {
            operation: Operation::Settle {
                source: source.clone(),
                receipts: vec![receipt],
                fate: Fate::End,
            },
            records: self.copy_for_group(&failed, &topic, 1).await?,
        };
        match self.batcher.write(write).await?? {
            Done::Stored(_) => self.note_failure(&source.group, &failed, true),
            Done::Settled(held) if held == [true] => {}
            _ => return Err(stale()),
        }
        Ok(())
    }

    async fn settle(
        &self,
        source: &Source,
        receipts: Vec<Receipt>,
        fate: Fate,
    ) -> Result<Vec<bool>, Refusal> {
        check_source(source)?;
        if !(1..=MAX_RECEIPTS).contains(&receipts.len()) {
            return Err(invalid(format!(
                "a request names 1 to {MAX_RECEIPTS} messages"
            )));
        }
        let source = source.clone();
        match self
            .batcher
            .write(Operation::Settle {
                source,
                receipts,
                fate,
            })
            .await??
        {
            Done::Settled(held) => Ok(held),
            _ => Err(Refusal::new(
                response::SYSTEM_ERROR,
                "the leader gave no verdict",
            )),
        }
    }
}
