//! Producers' calls: sends, decisions and recalls.

use super::Service;
use super::api::{
    self, Code, Encoding, EndTransactionRequest, EndTransactionResponse, MessageType,
    RecallMessageRequest, RecallMessageResponse, SendMessageRequest, SendMessageResponse,
    SendResultEntry, TransactionResolution,
};
use super::call::Call;
use super::fault::{Fault, status, topic_name};
use super::forward::Client;
use super::handle::{parse_transaction, transaction_id};
use super::messages::{message_group, plain_body, property_list};
use super::routes::Holder;
use crate::access::Need;
use crate::broker::send::SendHeader;
use crate::broker::{Lane, broker_of_recall_handle};
use crate::protocol::codes::response;
use crate::protocol::message::batch::Item;
use crate::protocol::message::properties::tag_hash;
use crate::protocol::{Refusal, perm};

/// Lamping and Veach's jump hash of the group's Java hash code, as RocketMQ's proxy has it. So a
/// message group stays in its queue when its topic is imported.
fn place_among(message_group: &str, queues: u32) -> u32 {
    let (mut state, mut place) = (i64::from(tag_hash(message_group)) as u64, 0);
    loop {
        state = state
            .wrapping_mul(2_862_933_555_777_941_757)
            .wrapping_add(1);
        let draw = ((state >> 33) + 1) as f64 / f64::from(1_u32 << 31);
        match (f64::from(place + 1) / draw) as u32 {
            next if next < queues => place = next,
            _ => return place,
        }
    }
}

/// The group and queue that take a message group, out of all writable queues of the cluster.
fn fifo_queue<'a>(holders: &'a [Holder], message_group: &str) -> Option<(&'a str, u32)> {
    let counts = holders.iter().map(|it| it.count(perm::WRITE));
    let mut place = place_among(message_group, counts.fold(0, u32::saturating_add));
    holders.iter().find_map(|holder| {
        let found = (place < holder.count(perm::WRITE)).then_some(place);
        place = place.saturating_sub(holder.count(perm::WRITE));
        Some((holder.queues.broker_name.as_str(), found?))
    })
}

impl Service {
    pub(super) async fn send(
        &self,
        call: Call,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, Fault> {
        let bad = |cause| Fault::new(Code::BadRequest, cause);
        let first = request
            .messages
            .first()
            .ok_or_else(|| bad("the request has no message"))?;
        let topic = topic_name(&first.topic)?;
        let systems = request
            .messages
            .iter()
            .map(|it| it.system_properties.as_ref());
        let systems: Option<Vec<_>> = systems.collect();
        let systems = systems.ok_or_else(|| bad("a message has no system properties"))?;
        let (group, mut lists) = (message_group(systems[0]), Vec::new());
        for (message, system) in request.messages.iter().zip(&systems) {
            if (topic_name(&message.topic)?, message_group(system)) != (topic, group) {
                return Err(bad(
                    "the messages of one request must share their topic and message group",
                ));
            }
            lists.push(property_list(message, system, topic)?);
        }
        let allowed = self
            .broker
            .may_send(&call.caller, topic, lists.iter().map(String::as_str));
        allowed.map_err(|denied| call.denial(denied))?;

        // Clients hash message groups each in their own way, so their choice of queue is ignored.
        let holders = match group {
            Some(_) => Some(self.holders(topic).await?),
            None => None,
        };
        let queue_id = match holders
            .as_ref()
            .zip(group)
            .and_then(|(it, group)| fifo_queue(it, group))
        {
            Some((owner, _)) if owner != self.own_name() => {
                let rpc = async |mut client: Client, it| client.send_message(it).await;
                return self
                    .forward(&call, (owner, topic), request.clone(), rpc)
                    .await;
            }
            place => place.map(|(_, queue_id)| queue_id),
        };

        let _turn = match systems
            .iter()
            .any(|it| it.body_encoding() == Encoding::Gzip)
        {
            true => self.inflations.acquire().await.ok(),
            false => None,
        };
        let (mut bodies, mut room) = (Vec::new(), self.broker.config().max_message_bytes);
        for (message, system) in request.messages.iter().zip(&systems) {
            let body = plain_body(message.body.clone(), system, room).await?;
            room = room.saturating_sub(body.len());
            bodies.push(body);
        }
        let is_half = systems[0].message_type() == MessageType::Transaction;
        if is_half {
            self.note_publisher(&call, topic)?;
        }
        let batch = lists.len() > 1;
        let header = SendHeader {
            topic,
            queue_id,
            born_timestamp: systems[0]
                .born_timestamp
                .map_or_else(|| self.broker.now_millis(), api::millis),
            properties: if batch { "" } else { &lists[0] },
            batch,
            ordered: Some(group.is_some()),
            ..SendHeader::default()
        };
        let items = (bodies.iter().zip(&lists)).map(|(body, properties)| Item {
            flag: 0,
            body,
            properties,
        });
        let stored = self
            .broker
            .store(&header, items.collect(), call.arrival.peer)
            .await?;

        let late = "the message is stored, but its sync or its copy on a slave is overdue";
        let status = status(match stored.code {
            response::SUCCESS => Ok(()),
            code => Err(Refusal::new(code, late).into()),
        });
        let entries = systems
            .iter()
            .zip(stored.queue_offset..)
            .map(|(system, offset)| SendResultEntry {
                status: status.clone(),
                message_id: system.message_id.clone(),
                transaction_id: match is_half {
                    true => transaction_id(self.own_name(), stored.position.0),
                    false => String::new(),
                },
                offset: offset as i64,
                recall_handle: stored.recall_handle.clone().unwrap_or_default(),
            });
        let entries = entries.collect();
        Ok(SendMessageResponse { status, entries })
    }

    pub(super) async fn decide(
        &self,
        call: Call,
        request: EndTransactionRequest,
    ) -> Result<EndTransactionResponse, Fault> {
        let topic = topic_name(&request.topic)?;
        call.need(Need::Publish(topic))?;
        let (group, position) = parse_transaction(&request.transaction_id)?;
        let _room = self.broker.room_in(Lane::Clients).await?;
        if group != self.own_name() {
            let rpc = async |mut client: Client, it| client.end_transaction(it).await;
            return self
                .forward(&call, (group, topic), request.clone(), rpc)
                .await;
        }
        match TransactionResolution::try_from(request.resolution) {
            // The producer does not know yet, and will be asked again.
            Ok(TransactionResolution::Unspecified) => {}
            Ok(resolution) => {
                let commits = resolution == TransactionResolution::Commit;
                self.broker
                    .decide(position, topic, &request.message_id, commits)
                    .await?;
            }
            Err(unknown) => {
                return Err(Fault(
                    Code::BadRequest,
                    format!("the resolution: {unknown}"),
                ));
            }
        }
        Ok(EndTransactionResponse {
            status: status(Ok(())),
        })
    }

    pub(super) async fn recall(
        &self,
        call: Call,
        request: RecallMessageRequest,
    ) -> Result<RecallMessageResponse, Fault> {
        let topic = topic_name(&request.topic)?;
        call.need(Need::Publish(topic))?;
        let _room = self.broker.room_in(Lane::Clients).await?;
        let group = broker_of_recall_handle(&request.recall_handle);
        if let Some(group) = group.filter(|it| it != self.own_name()) {
            let rpc = async |mut client: Client, it| client.recall_message(it).await;
            return self
                .forward(&call, (&group, topic), request.clone(), rpc)
                .await;
        }
        Ok(RecallMessageResponse {
            message_id: self
                .broker
                .recall_message(topic, &request.recall_handle)
                .await?,
            status: status(Ok(())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_queue_takes_its_share_of_message_groups_and_moves_no_others() {
        let places = |queues| (0..1000).map(move |it| place_among(&format!("order-{it}"), queues));
        let moved: Vec<_> = places(4)
            .zip(places(5))
            .filter(|(from, to)| from != to)
            .collect();
        assert!(moved.iter().all(|&(_, to)| to == 4));
        assert!((150..250).contains(&moved.len()), "{}", moved.len());
    }
}
