//! Transactions: half messages, their producers' decisions, and asking for those.
//!
//! A producer may be connected to any node, so each node asks its own. The count of checks is
//! replicated, and a node claims a check before it makes it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::clients::Alias;
use super::parking::{Stay, discard, encoded, next_batch};
use super::send::number;
use super::{Broker, Link, answer, bad_name, forbidden, illegal, invalid, stopping, unreadable};
use crate::codec::invalid_data;
use crate::protocol::codes::{request, response};
use crate::protocol::message::names::{self, ABANDONED_TOPIC, HALF_TOPIC};
use crate::protocol::message::properties::{
    self, CHECK_IMMUNITY, CHECK_TIMES, PGROUP, REAL_QID, REAL_TOPIC, TRAN_MSG,
};
use crate::protocol::message::record::{self, Record, sys_flag};
use crate::protocol::{Command, Refusal, clip};
use crate::remoting::{Connection, Reply};
use crate::replication::WriteError;
use crate::state::{Half, Image, Operation, Outcome, Refused, Ticket, Wait, Write};
use crate::store::log::Position;

const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// So many of the largest messages still fit what a connection may leave unread.
const CONCURRENT_CHECKS: usize = 8;

pub fn not_open() -> Refusal {
    let remark =
        "no transaction is open at that offset: it has been decided or given up, or never began";
    Refusal::new(response::ILLEGAL_OPERATION, remark)
}

/// A producer that has room for a check.
enum Listener<'a> {
    Remoting(&'a Connection),
    Grpc(mpsc::Permit<'a, Bytes>),
}

impl<'a> Listener<'a> {
    async fn ready(producer: &'a Link) -> Option<Self> {
        match producer {
            Link::Remoting(connection) => {
                connection.writable().await;
                let has_left = connection.reading_ended().now_or_never().is_some();
                (!has_left).then_some(Self::Remoting(connection))
            }
            Link::Grpc(link) => link.checks.as_ref()?.reserve().await.ok().map(Self::Grpc),
        }
    }
}

impl Broker {
    pub(super) fn stay_for_decision(
        &self,
        list: &str,
        connection: Option<&Arc<Connection>>,
    ) -> Result<Stay, Refusal> {
        if self.settings().reject_transactions {
            return Err(forbidden(
                "this broker takes no transactional messages (rejectTransactionMessage)",
            ));
        }
        let group = properties::get(list, PGROUP);
        let group = group.ok_or_else(|| {
            illegal(format!(
                "a transactional message needs the property {PGROUP}"
            ))
        })?;
        names::check_group(group).map_err(bad_name)?;
        let immunity = properties::get(list, CHECK_IMMUNITY);
        let immunity = immunity
            .map(|seconds| number(CHECK_IMMUNITY, seconds))
            .transpose()?;
        let longest = self.config.max_timer_delay.as_secs();
        if immunity > Some(longest as i64) {
            return Err(illegal(format!(
                "{CHECK_IMMUNITY} is over the limit of {longest} (timerMaxDelaySec)"
            )));
        }
        let usual = self.config.first_check_after.as_millis() as i64;
        let wait = immunity.map_or(usual, |seconds| seconds.saturating_mul(1000).max(usual));

        let limit = self.config.max_open_transactions;
        if self.machine.view().state.parked.halves.len() >= limit {
            let remark =
                format!("the limit of {limit} open transactions is reached (maxOpenTransactions)");
            return Err(Refusal::new(response::SERVICE_NOT_AVAILABLE, remark));
        }

        // After a failover the producer's next heartbeat may be 30 s away.
        if let Some(connection) = connection {
            let alias = Alias::ProducerGroup(group.into());
            self.clients.presume(&connection.into(), alias);
        }
        let check_millis = self.latest_millis().saturating_add(wait);
        Ok(Stay {
            topic: HALF_TOPIC,
            queue_id: 0,
            queues: 1,
            note: None,
            wait: Wait::Decision {
                group: group.into(),
                check_millis,
            },
        })
    }

    /// Returns once the decision is queued, so that a later one cannot overtake it.
    pub(super) async fn end_transaction(self: &Arc<Self>, request: &Command, reply: Reply) {
        let _permit = self.copies.acquire().await;
        let write = match self.decision(request).await {
            Ok(Some(write)) => write,
            Ok(None) => return reply.send(Command::success()),
            Err(refusal) => return answer(reply, Err(refusal)),
        };
        let broker = self.clone();
        let commits =
            request.fields.parse::<i32>("commitOrRollback").ok() == Some(sys_flag::COMMIT);
        let respond = move |result| {
            let decided = broker.note_decision(result, commits);
            answer(reply, decided.map(|()| Command::success()));
        };
        self.batcher.enqueue(write, respond).await;
    }

    /// Commits or rolls back the half message at `id`, if that has this topic and unique key.
    pub async fn decide(
        &self,
        id: u64,
        topic: &str,
        unique_key: &str,
        commits: bool,
    ) -> Result<(), Refusal> {
        let id = Position(id);
        let ticket = Ticket::Half { id };
        let is_open = |image: &Image| image.state.parked.halves.contains_key(&id);
        self.look_up(|image| is_open(image).then_some(()).ok_or_else(not_open))
            .await?;
        let permit = self.copies.acquire().await;
        let bytes = self.read_waiting(ticket).await.map_err(unreadable)?;
        let bytes = bytes.ok_or_else(not_open)?;
        let (half, _) = Record::parse(&bytes).map_err(illegal)?;
        let own = |name| properties::get(half.properties, name);
        if (own(REAL_TOPIC), own(properties::UNIQ_KEY)) != (Some(topic), Some(unique_key)) {
            return Err(not_open());
        }
        let write = match commits {
            true => self.commit(id).await?,
            false => discard(ticket),
        };
        let (sender, written) = oneshot::channel();
        (self
            .batcher
            .enqueue(write, |result| drop(sender.send(result))))
        .await;
        drop((permit, bytes));
        self.note_decision(written.await.map_err(|_| stopping())?, commits)
    }

    fn note_decision(
        &self,
        result: Result<Outcome, WriteError>,
        commits: bool,
    ) -> Result<(), Refusal> {
        match result? {
            Err(Refused::Overtaken) => return Err(not_open()),
            outcome => outcome?,
        };
        self.stats.decided(commits);
        Ok(())
    }

    /// `None` if the producer does not know yet.
    async fn decision(&self, request: &Command) -> Result<Option<Write>, Refusal> {
        let fields = &request.fields;
        let id = Position(fields.parse("commitLogOffset")?);
        let named = (
            fields.require("producerGroup")?,
            fields.parse("tranStateTableOffset")?,
        );
        let verdict = fields.parse("commitOrRollback")?;
        let find = |image: &Image| match image.state.parked.halves.get(&id) {
            Some(half) if (half.group.as_str(), half.queue_offset) == named => Ok(()),
            Some(_) => Err(Refusal::new(
                response::ILLEGAL_OPERATION,
                "producerGroup or tranStateTableOffset is not that of the half message",
            )),
            None => Err(not_open()),
        };
        let ticket = Ticket::Half { id };
        match verdict {
            0 => Ok(None),
            sys_flag::ROLLBACK => self.look_up(find).await.map(|()| Some(discard(ticket))),
            sys_flag::COMMIT => {
                self.look_up(find).await?;
                self.commit(id).await.map(Some)
            }
            other => Err(invalid(format!(
                "commitOrRollback is {other}, not 8 (commit), 12 (rollback) or 0 (unknown)"
            ))),
        }
    }

    async fn commit(&self, id: Position) -> Result<Write, Refusal> {
        if !self.has_room_for_copies() {
            self.check_takes_messages()?;
        }
        let ticket = Ticket::Half { id };
        let bytes = self
            .read_waiting(ticket)
            .await
            .map_err(unreadable)?
            .ok_or_else(not_open)?;
        let (mut half, _) = Record::parse(&bytes).map_err(illegal)?;
        (half.sys_flag, half.prepared_offset) = (half.sys_flag | sys_flag::COMMIT, id.0);
        let copy = || {
            self.deliver(ticket, &half, &[TRAN_MSG, REAL_TOPIC, REAL_QID])
                .map_err(unreadable)
        };
        match copy()? {
            // A node that lags must not drop the message for want of its topic.
            write if write.records.is_empty() => {
                self.replicator.read_barrier().await?;
                copy()
            }
            write => Ok(write),
        }
    }

    pub(super) async fn check_transactions(self: Arc<Self>) {
        loop {
            sleep((self.config.check_interval / 4).min(MAX_SCAN_INTERVAL)).await;
            let halves = self.machine.view().state.parked.halves.clone();
            if halves.is_empty() || self.is_slave() || !self.has_room_for_copies() {
                continue;
            }
            let now_millis = self.earliest_millis();
            let due = halves
                .iter()
                .filter(|(_, half)| half.check_millis <= now_millis);
            let (hopeless, open): (Vec<_>, Vec<_>) =
                due.partition(|(_, half)| self.is_hopeless(half, now_millis));
            let checks: Vec<_> = open
                .into_iter()
                .filter_map(|(&id, half)| {
                    let producers = self.clients.producers_to_ask(&half.group);
                    // Each check goes to another producer, in case one cannot answer.
                    let turn = (half.checks as usize).checked_rem(producers.len())?;
                    Some((id, half, producers[turn].clone()))
                })
                .collect();
            // Producers that do not read hold a round up only until then.
            let deadline = Instant::now() + MAX_SCAN_INTERVAL;
            let broker = &*self;
            stream::iter(0..checks.len())
                .for_each_concurrent(CONCURRENT_CHECKS, |at| {
                    let (id, half, producer) = &checks[at];
                    async move {
                        if let Some(producer) = broker.producer_to_ask(*id, half, producer).await
                            && let Err(refusal) = broker.check(*id, half, &producer, deadline).await
                        {
                            tracing::debug!("did not check the transaction at {id}: {refusal}");
                        }
                    }
                })
                .await;
            if self.replicator.role().borrow().leads() {
                self.give_up(hopeless).await;
            }
        }
    }

    /// A check counts only if there was a producer to ask. With none, the message is kept as long
    /// as a plain one would be.
    fn is_hopeless(&self, half: &Half, now_millis: i64) -> bool {
        let config = self.settings();
        let patience = config
            .check_interval
            .saturating_mul(config.max_checks)
            .max(config.retention);
        half.checks >= config.max_checks
            || u128::from(now_millis.abs_diff(half.check_millis)) > patience.as_millis()
    }

    async fn check(
        &self,
        id: Position,
        half: &Half,
        producer: &Link,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        // A check that cannot be sent must not count.
        let ready = timeout_at(deadline, Listener::ready(producer)).await;
        let Ok(Some(listener)) = ready else {
            return Err(Refusal::new(
                response::SYSTEM_BUSY,
                "the producer does not read",
            ));
        };
        let checks = half.checks + 1;
        let next_millis = self.latest_millis() + self.config.check_interval.as_millis() as i64;
        self.change(Operation::Check {
            id,
            checks,
            next_millis,
        })
        .await?;

        let _permit = self.copies.acquire().await;
        let bytes = self
            .read_waiting(Ticket::Half { id })
            .await
            .map_err(unreadable)?
            .ok_or_else(not_open)?;
        let (stored, _) = Record::parse(&bytes).map_err(illegal)?;
        let (topic, queue_id) = properties::destination(stored.properties).map_err(illegal)?;
        let key = properties::get(stored.properties, properties::UNIQ_KEY).unwrap_or_default();
        let mut offset_id = String::new();
        record::push_offset_id(&mut offset_id, stored.store_host, id.0);
        let shown = Record {
            topic,
            queue_id,
            queue_offset: half.queue_offset,
            physical_offset: id.0,
            properties: &properties::edited(
                stored.properties,
                &[],
                &[(CHECK_TIMES, &checks.to_string())],
            ),
            ..stored
        };
        let producer = match listener {
            Listener::Remoting(connection) => connection,
            Listener::Grpc(place) => {
                place.send(encoded(&shown));
                return Ok(());
            }
        };
        let question = Command::request(request::CHECK_TRANSACTION_STATE)
            .with("topic", topic)
            .with("tranStateTableOffset", half.queue_offset)
            .with("commitLogOffset", id.0)
            .with("msgId", key)
            .with("transactionId", key)
            .with("offsetMsgId", offset_id)
            .with("bname", &self.config.broker_name);
        producer.send_oneway(question.with_body(encoded(&shown)));
        Ok(())
    }

    /// Moves the messages to where an operator can find them.
    async fn give_up(&self, halves: Vec<(&Position, &Half)>) {
        if halves.is_empty() || self.ensure_system_topic(ABANDONED_TOPIC, 1).await.is_err() {
            return;
        }
        let abandon = |ticket, half: &Record| -> io::Result<Write> {
            let (topic, _) = properties::destination(half.properties).map_err(invalid_data)?;
            let key = properties::get(half.properties, properties::UNIQ_KEY).unwrap_or_default();
            tracing::warn!(
                "moving the undecided transaction {:?} of topic {topic:?} to {ABANDONED_TOPIC}",
                clip(key)
            );
            let records = encoded(&Record {
                topic: ABANDONED_TOPIC,
                queue_id: 0,
                ..half.clone()
            });
            Ok(Write {
                records,
                ..discard(ticket)
            })
        };
        let waiting = halves
            .into_iter()
            .map(|(&id, half)| (Ticket::Half { id }, half.extent));
        let mut rest = waiting.collect::<Vec<_>>().into_iter();
        while rest.len() > 0
            && self
                .rewrite(&next_batch(&mut rest), abandon)
                .await
                .progressed
        {}
    }
}
