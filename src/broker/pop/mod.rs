//! POP, in no protocol's terms: lending messages, and what consumers say of them afterwards.
//!
//! Any node serves it. A node proposes a loan only when its own state shows something to take, so
//! an idle poll writes nothing.

mod assignment;
mod delivery;
mod line;
mod remoting;
mod settling;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use tokio::sync::{SemaphorePermit, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

pub(super) use self::assignment::AssignmentQuery;
pub(super) use self::line::Pops;
pub(super) use self::remoting::BatchAck;
pub use self::settling::{MAX_RECEIPTS, stale};
pub use crate::state::leases::{Receipt, Source};

use self::delivery::Unclaimed;
use self::line::{Claim, Line};
use self::survey::Survey;
use super::pull::MAX_HOLD;
use super::{Broker, bad_name, invalid, stopping};
use crate::protocol::codes::response;
use crate::protocol::message::names;
use crate::protocol::{Flaw, Refusal};
use crate::remoting::{Budget, Turn};
use crate::state::leases::{Borrow, Order};
use crate::state::{Done, Filter, Operation};

pub const MAX_BATCH: usize = 32;
const MAX_INVISIBLE: Duration = Duration::from_secs(12 * 3600);
/// The wall clock may jump while a poll waits for a lease to end.
const MAX_SLEEP_MILLIS: i64 = 500;
/// For a follower to apply a loan that the leader has confirmed.
const APPLY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Pop {
    pub source: Source,
    /// `None` takes from all.
    pub queue_id: Option<u32>,
    pub max_count: usize,
    pub invisible: Duration,
    pub wait: Duration,
    pub filter_kind: String,
    pub expression: String,
    /// Where a new group begins.
    pub from_start: bool,
    /// A group with `consumeMessageOrderly` is, whatever this says.
    pub ordered: bool,
    /// From [`attempt`].
    pub attempt: Option<u64>,
}

/// Stands for the id under which a consumer repeats a pop.
pub fn attempt(id: Option<&str>) -> Option<u64> {
    id.filter(|id| !id.is_empty())
        .map(|id| xxh3_64(id.as_bytes()))
}

/// Send it without waiting: until it is dropped, it keeps others from reading.
#[derive(Default)]
pub struct Popped<'a> {
    pub deliveries: Vec<Delivery>,
    /// At least so many more could be had.
    pub rest: usize,
    pub ordered: bool,
    _room: Option<(Option<Turn<'a>>, SemaphorePermit<'a>)>,
}

pub struct Delivery {
    pub record: Bytes,
    pub receipt: Receipt,
    /// From 1.
    pub attempt: u32,
}

/// A pop that has been checked.
struct Poll<'a> {
    pop: &'a Pop,
    filter: Arc<Filter>,
    order: Order,
    max_attempts: u32,
    line: Arc<Line>,
}

fn check_source(source: &Source) -> Result<(), Refusal> {
    names::check_group(&source.group).map_err(bad_name)?;
    names::check_topic(&source.topic).map_err(bad_name)?;
    match names::is_light_queue(&source.topic) {
        true => Err(invalid("a light queue cannot be popped; pull it")),
        false => Ok(()),
    }
}

fn check_invisible(time: Duration, least: Duration) -> Result<(), Refusal> {
    if (least..=MAX_INVISIBLE).contains(&time) {
        return Ok(());
    }
    let remark = format!("the invisible time is {time:?}, and must be from {least:?} to 12 hours");
    Err(invalid(remark).of(Flaw::InvisibleTime))
}

impl Broker {
    /// Waits for messages and leases them. If it is cancelled, they are given back.
    pub async fn pop<'a>(
        self: &'a Arc<Self>,
        pop: &Pop,
        responses: &'a Budget,
    ) -> Result<Popped<'a>, Refusal> {
        let deadline = Instant::now() + pop.wait.min(MAX_HOLD);
        let poll = self.checked_poll(pop).await?;
        let _open = self.open_poll(poll.filter.weight() - 1 + pop.expression.len() / 256);
        let _open = _open.map_err(|full| Refusal::new(response::POLLING_FULL, full.remark))?;
        loop {
            let mut found = self.claim_available(&poll)?.ok();
            if found.is_none() {
                let waited = timeout_at(deadline, self.await_available(&poll)).await;
                found = waited.ok().transpose()?;
            }
            if let Some((survey, claim)) = found {
                let rest = survey.available.saturating_sub(pop.max_count);
                let loans = self.borrow(&poll, survey).await?;
                drop(claim);
                let popped = self.deliver_loans(&poll, loans, responses).await?;
                if !popped.deliveries.is_empty() {
                    return Ok(Popped { rest, ..popped });
                }
            }
            if Instant::now() >= deadline {
                self.stats.missed();
                return Ok(Popped::default());
            }
        }
    }

    async fn checked_poll<'a>(&self, pop: &'a Pop) -> Result<Poll<'a>, Refusal> {
        check_source(&pop.source)?;
        check_invisible(pop.invisible, Duration::from_millis(1))?;
        if !(1..=MAX_BATCH).contains(&pop.max_count) {
            return Err(invalid(format!("a pop takes 1 to {MAX_BATCH} messages")));
        }
        if self.is_slave() {
            let remark = "this broker is a slave, and lends no messages";
            return Err(Refusal::new(response::SERVICE_NOT_AVAILABLE, remark));
        }
        let filter = self.filter(&pop.filter_kind, &pop.expression)?;
        self.look_up(|image| survey::queue_ids(image, pop)).await?;
        let group = self.consuming_group(&pop.source.group, false).await?;
        Ok(Poll {
            pop,
            filter,
            order: match pop.ordered || group.orderly {
                true => Order::Fifo {
                    attempt: pop.attempt,
                },
                false => Order::Any,
            },
            max_attempts: group.max_attempts(),
            line: self.pops.line(&pop.source, pop.queue_id),
        })
    }

    /// The survey is an error if it shows no more than this node's other pops are about to take.
    fn claim_available(&self, poll: &Poll) -> Result<Result<(Survey, Claim), Survey>, Refusal> {
        let claimed = poll.line.claimed();
        let survey = self.survey(poll, claimed + poll.pop.max_count)?;
        Ok(
            match survey.available > claimed || survey.repeats || survey.has_new_queues() {
                true => Ok((survey, poll.line.claim(poll.pop.max_count))),
                false => Err(survey),
            },
        )
    }

    async fn await_available(&self, poll: &Poll<'_>) -> Result<(Survey, Claim), Refusal> {
        let _first = poll.line.front().await;
        loop {
            let (topic_id, ids) = survey::queue_ids(&self.machine.view(), poll.pop)?;
            let arrival = |id| Box::pin(self.machine.next_arrival(survey::key(topic_id, id)));
            let (arrivals, released) = (select_all(ids.map(arrival)), poll.line.next_release());
            let reopens_millis = match self.claim_available(poll)? {
                Ok(found) => return Ok(found),
                Err(survey) => survey.reopens_millis,
            };
            let left = reopens_millis.map(|at| at.saturating_sub(self.earliest_millis()));
            let pause = Duration::from_millis(left.unwrap_or(0).clamp(1, MAX_SLEEP_MILLIS) as u64);
            tokio::select! {
                _ = arrivals => {}
                () = released => {}
                () = sleep(pause), if left.is_some() => {}
            }
        }
    }

    /// Returns once this node has applied the loan.
    async fn borrow(
        self: &Arc<Self>,
        poll: &Poll<'_>,
        survey: Survey,
    ) -> Result<Unclaimed, Refusal> {
        let (source, topic_id) = (poll.pop.source.clone(), survey.topic_id);
        let queues = self.wants(poll, survey).await?;
        let stamp = self.latest_millis();
        let borrow = Borrow {
            source: source.clone(),
            topic_id,
            queues,
            most: poll.pop.max_count as u32,
            order: poll.order,
            now_millis: self.earliest_millis(),
            stamp,
            until_millis: stamp + poll.pop.invisible.as_millis() as i64,
        };
        let (broker, (sender, lent)) = (self.clone(), oneshot::channel());
        let hand_over = move |result: Result<_, _>| {
            let lent = result
                .map_err(Refusal::from)
                .and_then(|outcome| match outcome? {
                    Done::Lent(lent) => Ok((lent.end, Unclaimed::new(broker, source, lent.loans))),
                    _ => Err(Refusal::new(
                        response::SYSTEM_ERROR,
                        "the leader lent nothing",
                    )),
                });
            drop(sender.send(lent));
        };
        (self
            .batcher
            .enqueue(Operation::Borrow(borrow.into()).into(), hand_over))
        .await;
        let (end, loans) = lent.await.map_err(|_| stopping())??;

        let mut applied = self.machine.watch_applied();
        let caught_up = timeout(APPLY_TIMEOUT, applied.wait_for(|it| it.position >= end));
        match caught_up.await {
            Ok(Ok(_)) => Ok(loans),
            _ => Err(Refusal::new(
                response::SYSTEM_ERROR,
                "this node is too far behind its leader",
            )),
        }
    }
}
