//! POP as the remoting protocol words it.
//!
//! A client makes each message's handle from the reply's header:
//! `start offset, pop time, invisible time, revive queue, retry mark, broker, queue, offset`. The pop
//! time is the stamp, and nothing else in it is needed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::try_join_all;
use serde::Deserialize;

use super::{MAX_RECEIPTS, Pop, Popped, Receipt, Source, attempt, stale};
use crate::broker::guard::body;
use crate::broker::{Broker, Handled, answer, illegal, invalid};
use crate::protocol::codes::response;
use crate::protocol::message::record::Record;
use crate::protocol::{Command, Fields, Refusal, clip};
use crate::remoting::{Connection, Reply};

/// As a revive queue, it tells a client that the pop was ordered.
const ORDERED: i32 = 999;

#[derive(Deserialize)]
pub struct BatchAck {
    pub acks: Vec<Run>,
}

#[derive(Deserialize)]
pub struct Run {
    #[serde(rename = "c")]
    pub group: String,
    #[serde(rename = "t")]
    pub topic: String,
    #[serde(rename = "q")]
    queue_id: u32,
    #[serde(rename = "so")]
    start: u64,
    #[serde(rename = "pt")]
    stamp: i64,
    /// Base64, with the lowest bit of the first byte for `start`.
    #[serde(rename = "b")]
    bits: String,
}

fn source(fields: &Fields) -> Result<Source, Refusal> {
    Ok(Source {
        group: fields.require("consumerGroup")?.to_owned(),
        topic: fields.require("topic")?.to_owned(),
    })
}

fn receipt(fields: &Fields) -> Result<Receipt, Refusal> {
    let handle = fields.require("extraInfo")?;
    let stamp = handle.split(' ').nth(1).and_then(|it| it.parse().ok());
    let malformed = || {
        invalid(format!(
            "extraInfo is {:?}, which is no handle",
            clip(handle)
        ))
    };
    Ok(Receipt {
        queue_id: fields.parse("queueId")?,
        offset: fields.parse("offset")?,
        stamp: stamp.ok_or_else(malformed)?,
    })
}

fn decode_pop(fields: &Fields) -> Result<Pop, Refusal> {
    let wait = fields.optional::<i64>("pollTime")?.unwrap_or(0).max(0);
    Ok(Pop {
        source: source(fields)?,
        queue_id: fields.parse::<i32>("queueId")?.try_into().ok(),
        max_count: fields.parse("maxMsgNums")?,
        invisible: Duration::from_millis(fields.parse("invisibleTime")?),
        wait: Duration::from_millis(wait as u64),
        filter_kind: fields.get("expType").unwrap_or_default().into(),
        expression: fields.get("exp").unwrap_or_default().into(),
        from_start: fields.optional("initMode")? == Some(0),
        ordered: fields.flag("order"),
        attempt: attempt(fields.get("attemptId")),
    })
}

fn timed(code: i32, pop_millis: i64, invisible_millis: i64, ordered: bool) -> Command {
    Command::response(code)
        .with("popTime", pop_millis)
        .with("invisibleTime", invisible_millis)
        .with("reviveQid", if ordered { ORDERED } else { 0 })
}

impl Broker {
    pub(in crate::broker) fn pop_request(self: &Arc<Self>, request: &Command, reply: Reply) {
        let (broker, pop) = match decode_pop(&request.fields) {
            Ok(pop) => (self.clone(), pop),
            Err(refusal) => return answer(reply, Err(refusal)),
        };
        tokio::spawn(async move {
            let handled = broker.serve_pop(pop, reply.connection()).await;
            answer(reply, handled);
        });
    }

    async fn serve_pop(self: &Arc<Self>, pop: Pop, connection: &Connection) -> Handled {
        let empty = |code| timed(code, 0, 0, false).with("restNum", 0);
        let popped = tokio::select! {
            biased;
            popped = self.pop(&pop, connection.budget()) => popped,
            () = connection.reading_ended() => Ok(Popped::default()),
        };
        let popped = match popped {
            Err(full) if full.code == response::POLLING_FULL => {
                let remark = Some(full.remark);
                return Ok(Command {
                    remark,
                    ..empty(full.code)
                });
            }
            popped => popped?,
        };
        let Some(first) = popped.deliveries.first() else {
            return Ok(empty(response::POLLING_TIMEOUT));
        };
        let mut records =
            Vec::with_capacity(popped.deliveries.iter().map(|it| it.record.len()).sum());
        for delivery in &popped.deliveries {
            let (mut record, _) = Record::parse(&delivery.record).map_err(illegal)?;
            record.reconsume_times = delivery.attempt.saturating_sub(1) as i32;
            record.encode(&mut records);
        }
        let (stamp, invisible) = (first.receipt.stamp, pop.invisible.as_millis() as i64);
        let response = timed(response::SUCCESS, stamp, invisible, popped.ordered);
        Ok(response
            .with("restNum", popped.rest)
            .with_body(self.served(records)))
    }

    pub(in crate::broker) async fn ack_request(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        match self.ack(&source(fields)?, vec![receipt(fields)?]).await?[..] {
            [true] => Ok(Command::success()),
            _ => Err(stale()),
        }
    }

    /// The handles that hold take effect even if another does not.
    pub(in crate::broker) async fn batch_ack_request(&self, request: &Command) -> Handled {
        let (mut by_source, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for Run {
            group,
            topic,
            queue_id,
            start,
            stamp,
            bits,
        } in body::<BatchAck>(request)?.acks
        {
            let bits = STANDARD
                .decode(bits)
                .map_err(|cause| invalid(format!("a bit set is not Base64: {cause}")))?;
            count += bits
                .iter()
                .map(|byte| byte.count_ones() as usize)
                .sum::<usize>();
            if count > MAX_RECEIPTS {
                return Err(invalid(format!(
                    "the batch names over {MAX_RECEIPTS} messages"
                )));
            }
            let set = (0..bits.len() * 8).filter(|at| bits[at / 8] >> (at % 8) & 1 == 1);
            let offsets = set.map(|at| start.saturating_add(at as u64));
            let receipts = by_source.entry(Source { group, topic }).or_default();
            receipts.extend(offsets.map(|offset| Receipt {
                queue_id,
                offset,
                stamp,
            }));
        }
        if count == 0 {
            return Err(invalid("the batch names no message"));
        }
        let acks = by_source
            .iter()
            .map(|(source, receipts)| self.ack(source, receipts.clone()));
        match try_join_all(acks).await?.concat().contains(&false) {
            true => Err(stale()),
            false => Ok(Command::success()),
        }
    }

    pub(in crate::broker) async fn change_request(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        let (source, receipt) = (source(fields)?, receipt(fields)?);
        let invisible = Duration::from_millis(fields.parse("invisibleTime")?);
        let changed = self.change_invisible(&source, receipt, invisible, !fields.flag("suspend"));
        let since_pop = changed.await?.saturating_sub(receipt.stamp);
        Ok(timed(response::SUCCESS, receipt.stamp, since_pop, false))
    }
}
