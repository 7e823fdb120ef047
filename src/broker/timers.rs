//! Delayed messages: by level or by time, their delivery by the leader, and recall.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use tokio::time::{Instant, sleep};

use super::catalog::topic_field;
use super::parking::{Stay, discard, next_batch};
use super::{Broker, Handled, forbidden, illegal, unreadable};
use crate::protocol::codes::response;
use crate::protocol::message::names::{SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::protocol::message::properties::{
    self, DELAY, REAL_QID, REAL_TOPIC, TIMER_OUT_MS, TIMER_REQUESTS,
};
use crate::protocol::message::record::Record;
use crate::protocol::{Command, Flaw, Refusal};
use crate::state::{Refused, Ticket, Wait};
use crate::store::log::Position;

/// The wall clock may jump while the task sleeps.
const MAX_SLEEP: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Damaged records are passed over for this long, in case a repair mends them.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(10);
const MAX_PASSED_OVER: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    AfterMillis(i64),
    AtMillis(i64),
}

/// Clients read `v1 <topic> <broker name> <due time> <unique key>`, and ignore the id after that.
struct RecallHandle<'a> {
    topic: &'a str,
    broker_name: &'a str,
    due_millis: i64,
    unique_key: &'a str,
    id: Position,
}

impl<'a> RecallHandle<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (rest, id) = text.strip_prefix("v1 ")?.rsplit_once(' ')?;
        let mut words = rest.splitn(4, ' ');
        Some(Self {
            topic: words.next()?,
            broker_name: words.next()?,
            due_millis: words.next()?.parse().ok()?,
            unique_key: words.next()?,
            id: Position(id.parse().ok()?),
        })
    }
}

fn decoded(handle: &str) -> Option<String> {
    String::from_utf8(URL_SAFE.decode(handle).ok()?).ok()
}

/// The group that holds the message.
pub fn broker_of_recall_handle(handle: &str) -> Option<String> {
    Some(
        RecallHandle::parse(&decoded(handle)?)?
            .broker_name
            .to_owned(),
    )
}

fn cannot_recall(cause: &str) -> Refusal {
    Refusal::new(
        response::ILLEGAL_OPERATION,
        format!("cannot recall: {cause}"),
    )
}

impl Broker {
    /// `level` counts from 1, and one past the last means the last.
    pub(super) fn stay_at_level(&self, level: u32) -> Result<Stay, Refusal> {
        let levels = &self.config.delay_levels;
        let level = level.clamp(1, levels.len() as u32);
        let due_millis = self.latest_millis() + levels[level as usize - 1].as_millis() as i64;
        self.check_room_for_timer()?;
        Ok(Stay {
            topic: SCHEDULE_TOPIC,
            queue_id: level - 1,
            queues: levels.len() as u32,
            note: Some((DELAY, level.to_string())),
            wait: Wait::Time { due_millis },
        })
    }

    /// `None` if the time has come.
    pub(super) fn stay_for_timer(&self, timer: Timer) -> Result<Option<Stay>, Refusal> {
        if !self.config.timers {
            return Err(illegal("this broker takes no timers (timerWheelEnable)"));
        }
        let due_millis = match timer {
            Timer::AfterMillis(millis) if millis > 0 => self.latest_millis().saturating_add(millis),
            Timer::AtMillis(millis) if millis > self.earliest_millis() => millis,
            _ => return Ok(None),
        };
        let limit = self.config.max_timer_delay;
        if due_millis.saturating_sub(self.latest_millis()) > limit.as_millis() as i64 {
            let limit = limit.as_secs();
            return Err(illegal(format!(
                "the delay is over the limit of {limit} s (timerMaxDelaySec)"
            ))
            .of(Flaw::DeliveryTime));
        }
        self.check_room_for_timer()?;
        Ok(Some(Stay {
            topic: TIMER_TOPIC,
            queue_id: 0,
            queues: 1,
            note: Some((TIMER_OUT_MS, due_millis.to_string())),
            wait: Wait::Time { due_millis },
        }))
    }

    fn check_room_for_timer(&self) -> Result<(), Refusal> {
        let limit = self.config.max_pending_timers;
        if self.machine.view().state.parked.timers.len() >= limit {
            let remark =
                format!("the limit of {limit} delayed messages is reached (maxPendingTimers)");
            return Err(Refusal::new(response::SERVICE_NOT_AVAILABLE, remark));
        }
        Ok(())
    }

    pub(super) async fn fire_timers(self: Arc<Self>) {
        let (mut roles, mut next_due) = (self.replicator.role(), self.machine.watch_next_due());
        let (mut passed_over, mut since) = (BTreeSet::new(), Instant::now());
        while roles.wait_for(|role| role.leads()).await.is_ok() {
            if since.elapsed() > UNREADABLE_PAUSE || passed_over.len() > MAX_PASSED_OVER {
                (passed_over, since) = (BTreeSet::new(), Instant::now());
            }
            let due_millis = next_due.borrow_and_update().unwrap_or(i64::MAX);
            let now_millis = self.earliest_millis();
            if due_millis > now_millis {
                let left = Duration::from_millis(due_millis.abs_diff(now_millis));
                let _ = tokio::time::timeout(left.min(MAX_SLEEP), next_due.changed()).await;
            } else if !(self.has_room_for_copies()
                && self.fire_due(now_millis, &mut passed_over).await)
            {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn fire_due(&self, now_millis: i64, passed_over: &mut BTreeSet<Ticket>) -> bool {
        let batch = {
            let parked = self.machine.view().state.parked.clone();
            next_batch(
                &mut parked
                    .due_by(now_millis)
                    .filter(|(it, _)| !passed_over.contains(it)),
            )
        };
        let deliver = |ticket, record: &Record| {
            // What remains on the message is as in RocketMQ, and asks for no second delay.
            let removed: &[_] = match record.topic {
                SCHEDULE_TOPIC => &[
                    DELAY,
                    TIMER_REQUESTS[0],
                    TIMER_REQUESTS[1],
                    TIMER_REQUESTS[2],
                ],
                _ => &[REAL_TOPIC, REAL_QID],
            };
            self.deliver(ticket, record, removed)
        };
        let rewritten = self.rewrite(&batch, deliver).await;
        passed_over.extend(rewritten.unreadable.into_iter().map(|(ticket, _)| ticket));
        rewritten.progressed
    }

    pub(super) fn recall_handle(
        &self,
        topic: &str,
        due_millis: i64,
        unique_key: &str,
        id: Position,
    ) -> String {
        let broker = &self.config.broker_name;
        URL_SAFE.encode(format!(
            "v1 {topic} {broker} {due_millis} {unique_key} {}",
            id.0
        ))
    }

    pub(super) async fn recall(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        let recalled = self.recall_message(topic_field(fields)?, fields.require("recallHandle")?);
        let response = Command::success().with("msgId", recalled.await?);
        Ok(response.with(properties::MSG_REGION, &self.config.region_id))
    }

    /// Returns the message's unique key.
    pub async fn recall_message(&self, topic: &str, handle: &str) -> Result<String, Refusal> {
        if !self.config.recall {
            return Err(forbidden(
                "this broker recalls no messages (recallMessageEnable)",
            ));
        }
        let text = decoded(handle);
        let handle = text.as_deref().and_then(RecallHandle::parse);
        let handle = handle.ok_or_else(|| cannot_recall("the handle is malformed"))?;
        if (handle.topic, handle.broker_name) != (topic, &self.config.broker_name) {
            return Err(cannot_recall("the handle is for another topic or broker"));
        }

        self.replicator.read_barrier().await?;
        let _permit = self.copies.acquire().await;
        let too_late =
            || cannot_recall("the message has been delivered or recalled, or was never here");
        let ticket = self.ticket_for(&handle).await?;
        let bytes = self
            .read_waiting(ticket)
            .await
            .map_err(unreadable)?
            .ok_or_else(too_late)?;
        let (record, _) = Record::parse(&bytes).map_err(illegal)?;
        if record.topic != TIMER_TOPIC
            || properties::get(record.properties, REAL_TOPIC) != Some(topic)
        {
            return Err(too_late());
        }
        match self.batcher.write(discard(ticket)).await? {
            Err(Refused::Overtaken) => Err(too_late()),
            outcome => {
                outcome?;
                Ok(handle.unique_key.to_owned())
            }
        }
    }

    /// The handle that a de-duplicated retry got names the first copy, but its own due time.
    async fn ticket_for(&self, handle: &RecallHandle<'_>) -> Result<Ticket, Refusal> {
        let stored = self
            .machine
            .message_at(handle.id)
            .await
            .map_err(unreadable)?;
        let due_millis = stored.and_then(|bytes| {
            let (record, _) = Record::parse(&bytes).ok()?;
            properties::get(record.properties, TIMER_OUT_MS)?
                .parse()
                .ok()
        });
        Ok(Ticket::Timer {
            due_millis: due_millis.unwrap_or(handle.due_millis),
            id: handle.id,
        })
    }
}
