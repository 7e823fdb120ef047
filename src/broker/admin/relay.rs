//! Requests that a tool makes of one consumer, through the broker.
//!
//! Each is made afresh, so that the consumer never sees the tool's access key or signature.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::broker::catalog::group_field;
use crate::broker::{Broker, Handled, invalid};
use crate::protocol::codes::{request, response};
use crate::protocol::message::record::{self, Record};
use crate::protocol::{Command, Refusal, clip};
use crate::remoting::Connection;

/// As in RocketMQ. Consuming a message runs the application's code.
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(10);
/// An offset id ends with the position, in hex.
const POSITION_DIGITS: usize = 16;

struct Consumer<'a> {
    group: &'a str,
    client_id: &'a str,
    connection: Arc<Connection>,
}

impl Consumer<'_> {
    /// Passes its answer on, whatever the code.
    async fn ask(&self, request: Command) -> Handled {
        let request = request
            .with("consumerGroup", self.group)
            .with("clientId", self.client_id);
        let failed = |code, how: &str| {
            Refusal::new(
                code,
                format!("the consumer {:?} {how}", clip(self.client_id)),
            )
        };
        match timeout(CONSUMER_TIMEOUT, self.connection.call(request)).await {
            Ok(Ok(Some(answer))) => Ok(Command {
                remark: answer.remark,
                body: answer.body,
                ..Command::response(answer.code)
            }),
            Ok(Ok(None)) => Err(failed(response::SYSTEM_ERROR, "left before it answered")),
            Ok(Err(oversized)) => Err(invalid(oversized.to_string())),
            Err(_) => Err(failed(
                response::CONSUME_MSG_TIMEOUT,
                &format!("did not answer within {CONSUMER_TIMEOUT:?}"),
            )),
        }
    }
}

impl Broker {
    pub(super) async fn running_info(&self, request: &Command) -> Handled {
        let consumer = self.named_consumer(request)?;
        let _permit = self.admin.relays.acquire().await;
        let question = Command::request(request::GET_CONSUMER_RUNNING_INFO)
            .with("jstackEnable", request.fields.flag("jstackEnable"));
        consumer.ask(question).await
    }

    pub(super) async fn consume_directly(&self, request: &Command) -> Handled {
        let consumer = self.named_consumer(request)?;
        let id = request.fields.require("msgId")?;
        let not_ours = || invalid(format!("{:?} is not an offset id of this broker", clip(id)));
        let digits = id.get(id.len().saturating_sub(POSITION_DIGITS)..);
        let position = digits.and_then(|digits| i64::from_str_radix(digits, 16).ok());
        let position = position.ok_or_else(not_ours)?;

        let _permit = self.admin.relays.acquire().await;
        let message = self.readable_message_at(position).await?;
        // Another group's id may well name a position at which this log has a message too.
        let (stored, _) = Record::parse(&message).map_err(|_| not_ours())?;
        let mut own_id = String::new();
        record::push_offset_id(&mut own_id, stored.store_host, stored.physical_offset);
        if !own_id.eq_ignore_ascii_case(id) {
            return Err(not_ours());
        }
        let delivery = Command::request(request::CONSUME_MESSAGE_DIRECTLY)
            .with("msgId", own_id)
            .with("topic", stored.topic)
            .with("brokerName", &self.config.broker_name);
        consumer.ask(delivery.with_body(self.served(message))).await
    }

    fn named_consumer<'a>(&self, request: &'a Command) -> Result<Consumer<'a>, Refusal> {
        let group = group_field(&request.fields, "consumerGroup")?;
        let client_id = request.fields.require("clientId")?;
        let connections: Vec<_> = self.consumers.each_member(group, |member| {
            (member.client_id == client_id).then(|| member.link.clone())
        });
        // An older one may be dead without this node knowing yet.
        let newest = connections.into_iter().flatten().next_back();
        let link = newest.ok_or_else(|| {
            let client_id = clip(client_id);
            let remark =
                format!("the consumer {client_id:?} of {group:?} is not connected to this node");
            Refusal::new(response::SYSTEM_ERROR, remark)
        })?;
        let connection = link.remoting().ok_or_else(|| {
            let remark = "that consumer speaks gRPC, and this request reaches only remoting ones";
            Refusal::new(response::REQUEST_CODE_NOT_SUPPORTED, remark)
        })?;
        Ok(Consumer {
            group,
            client_id,
            connection,
        })
    }
}
