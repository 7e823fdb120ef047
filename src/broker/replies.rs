//! Request-reply: taking a reply to the client that waits for it, on whichever node that is.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::clients::Alias;
use super::notes::Note;
use super::{Broker, Handled, Link, illegal};
use crate::protocol::codes::{request, response};
use crate::protocol::message::names::AUTO_CREATE_TOPIC;
use crate::protocol::message::properties::{self, REPLY_TO_CLIENT};
use crate::protocol::message::record::Record;
use crate::protocol::{Command, Refusal, clip};
use crate::remoting::Connection;
use crate::state::Operation;

/// Well within the time that a responder, or a peer, waits for its answer.
const PUSH_TIMEOUT: Duration = Duration::from_millis(1500);

impl Broker {
    pub(super) async fn send_reply(
        &self,
        request: &Command,
        connection: &Arc<Connection>,
    ) -> Handled {
        let (write, receipt) = self.prepare(request, connection).await?;
        let (Operation::Append, Ok((reply, []))) =
            (&write.operation, Record::parse(&write.records))
        else {
            return Err(illegal("a reply must be one plain message"));
        };
        let requester = properties::get(reply.properties, REPLY_TO_CLIENT);
        let requester = requester
            .ok_or_else(|| illegal(format!("a reply needs the property {REPLY_TO_CLIENT}")))?;
        let record = &write.records;
        let pushed = self.push_to(Alias::Client, record).await || {
            let note = Note::Reply(record.clone());
            let others = self.tell_others(&note);
            let (here, there) = tokio::join!(self.push_to(Alias::Requester, record), others);
            here || there
        };
        if !pushed {
            let remark = format!(
                "the requester {:?} is not connected, or did not take the reply",
                clip(requester)
            );
            return Err(Refusal::new(response::SYSTEM_ERROR, remark));
        }
        if !self.config.store_replies {
            return Ok(self.sent("0", reply.queue_id, 0));
        }
        let done = self.batcher.write(write).await??;
        Ok(self.acknowledgement(&self.note_stored(receipt, done)?))
    }

    /// Returns whether a client of this node took the record.
    pub(super) async fn push_reply(&self, record: &Bytes) -> bool {
        self.push_to(Alias::Client, record).await || self.push_to(Alias::Requester, record).await
    }

    async fn push_to(&self, alias: fn(String) -> Alias, record: &Bytes) -> bool {
        let Ok((reply, _)) = Record::parse(record) else {
            return false;
        };
        let requester = properties::get(reply.properties, REPLY_TO_CLIENT).unwrap_or_default();
        let now_millis = self.clock.now_millis();
        let stamped = [("PUSH_REPLY_TIME", &*now_millis.to_string())];
        let push = Command::request(request::PUSH_REPLY_MESSAGE_TO_CLIENT)
            // Clients insist on these three, and use none.
            .with("producerGroup", "CLIENT_INNER_PRODUCER")
            .with("defaultTopic", AUTO_CREATE_TOPIC)
            .with("defaultTopicQueueNums", 4)
            .with("topic", reply.topic)
            .with("queueId", reply.queue_id)
            .with("sysFlag", reply.sys_flag)
            .with("bornTimestamp", reply.born_timestamp)
            .with("flag", reply.flag)
            .with(
                "properties",
                properties::edited(reply.properties, &[], &stamped),
            )
            .with("reconsumeTimes", reply.reconsume_times)
            .with("unitMode", false)
            .with("bornHost", reply.born_host)
            .with("storeHost", reply.store_host)
            .with("storeTimestamp", now_millis)
            .with_body(record.slice_ref(reply.body));
        let links = self.clients.connections(&alias(requester.into()));
        let connections: Vec<_> = links.iter().filter_map(Link::remoting).collect();
        let answers = connections
            .iter()
            .map(|it| timeout(PUSH_TIMEOUT, it.call(push.clone())));
        let taken = |answer| {
            matches!(
                answer,
                Ok(Ok(Some(Command {
                    code: response::SUCCESS,
                    ..
                })))
            )
        };
        join_all(answers).await.into_iter().any(taken)
    }
}
