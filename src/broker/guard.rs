//! What each request needs of its caller.
//!
//! Invariant: a request is checked by the node that the client talks to, before it has any effect,
//! and a code that is not listed here is for admins. Nodes pass each other only what has passed.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::send::SendHeader;
use super::{
    Broker, Handled, Link, illegal, invalid, locks, pop, retries, transactions, unreadable,
};
use crate::access::{Access, Caller, Denied, Need};
use crate::protocol::body::HeartbeatData;
use crate::protocol::codes::{request, response};
use crate::protocol::message::record::Record;
use crate::protocol::message::{batch, names, properties};
use crate::protocol::{Command, Refusal, json};
use crate::remoting::{Connection, ConnectionId, Reply};
use crate::state::{Half, Ticket};
use crate::store::log::Position;

/// Of a body that is parsed here, on an async worker.
const MAX_JSON_BYTES: usize = 4 << 20;

pub struct Guard {
    access: Arc<Access>,
    /// Who last spoke for a producer on each connection.
    producers: Mutex<HashMap<ConnectionId, Caller>>,
}

impl Guard {
    pub fn new(access: Arc<Access>) -> Self {
        Self {
            access,
            producers: Mutex::default(),
        }
    }

    pub fn note_producer(&self, connection: ConnectionId, caller: &Caller) {
        if self.access.is_on() {
            self.producers.lock().insert(connection, caller.clone());
        }
    }

    pub fn forget(&self, connection: ConnectionId) {
        self.producers.lock().remove(&connection);
    }
}

enum Stop {
    Denied(Denied),
    /// It is not known what the request needs.
    Refused(Refusal),
}

impl<T: Into<Refusal>> From<T> for Stop {
    fn from(refusal: T) -> Self {
        Self::Refused(refusal.into())
    }
}

pub fn turn_away(request: &Command, reply: Reply, refusal: Refusal) {
    match retries::misreads_refusal(request) {
        true => reply.withhold(),
        false => reply.send(refusal.into()),
    }
}

impl Broker {
    pub fn access(&self) -> &Arc<Access> {
        &self.guard.access
    }

    /// Every request passes here first, in the order of its connection.
    pub(super) async fn admit(
        &self,
        request: &Command,
        connection: &Connection,
    ) -> Result<Caller, Refusal> {
        let (access, from) = (self.access(), connection.peer_addr().ip());
        let caller = access.signer_of(request, from);
        let caller = caller.map_err(|denied| access.refusal(denied, from))?;
        if !caller.is_exempt() {
            let mut checked = self.check_names(&caller, request);
            if request.code == request::END_TRANSACTION {
                checked = Box::pin(self.check_decision(&caller, request)).await;
            }
            checked.map_err(|stop| self.refusal(stop, connection))?;
        }
        if access.is_on() && speaks_for_producer(request) {
            self.guard.note_producer(connection.id(), &caller);
        }
        Ok(caller)
    }

    /// The requests that are answered from tasks of their own, where a check may wait for the disk.
    pub(super) async fn control_as(
        &self,
        caller: &Caller,
        request: &Command,
        connection: &Arc<Connection>,
    ) -> Handled {
        let refusal = |stop| self.refusal(stop, connection);
        match request.code {
            request::VIEW_MESSAGE_BY_ID | request::CONSUMER_SEND_MSG_BACK
                if !caller.is_exempt() =>
            {
                self.check_stored(caller, request).await.map_err(refusal)?;
                self.control(request, connection).await
            }
            request::GET_CONSUME_STATS => self.group_progress(caller, request).await,
            // The log holds the users' passwords.
            request::BACKUP if self.access().is_on() => {
                need(caller, Need::Reconfigure).map_err(refusal)?;
                self.control(request, connection).await
            }
            request::GET_BROKER_CONFIG => Ok(self.settings_report()),
            request::UPDATE_BROKER_CONFIG => {
                need(caller, Need::Reconfigure).map_err(refusal)?;
                self.change_settings(caller, request).await
            }
            request::AUTH_CREATE_USER..=request::AUTH_LIST_ACL => {
                need(caller, Need::Reconfigure).map_err(refusal)?;
                self.manage_users(caller, request).await
            }
            request::UPDATE_AND_CREATE_ACL_CONFIG..=request::GET_BROKER_CLUSTER_ACL_CONFIG => {
                Err(Refusal::new(
                    response::REQUEST_CODE_NOT_SUPPORTED,
                    "keelmq neither writes nor shows plain_acl.yml; edit the file, which is read again when it changes",
                ))
            }
            _ => self.control(request, connection).await,
        }
    }

    /// Any client can claim any producer group, and a check shows the message. So the one asked must
    /// be able to publish to its topic.
    pub(super) async fn producer_to_ask(
        &self,
        id: Position,
        half: &Half,
        in_turn: &Link,
    ) -> Option<Link> {
        if !self.access().is_on() {
            return Some(in_turn.clone());
        }
        let topic = self.topic_of_half(id).await.ok()??;
        let mut producers = self.clients.producers_to_ask(&half.group);
        producers.retain(|connection| {
            let earlier = self.guard.producers.lock().get(&connection.id()).cloned();
            let caller = earlier.and_then(|it| self.access().identify_again(&it).ok());
            caller.is_some_and(|it| it.may(Need::Publish(&topic)).is_ok())
        });
        let turn = (half.checks as usize).checked_rem(producers.len())?;
        Some(producers.swap_remove(turn))
    }

    fn refusal(&self, stop: Stop, connection: &Connection) -> Refusal {
        match stop {
            Stop::Denied(denied) => self.access().refusal(denied, connection.peer_addr().ip()),
            Stop::Refused(refusal) => refusal,
        }
    }

    /// Checks the topics and groups that the request itself names.
    fn check_names(&self, caller: &Caller, request: &Command) -> Result<(), Stop> {
        let fields = &request.fields;
        let (topic, group) = (
            || fields.require("topic"),
            || fields.require("consumerGroup"),
        );
        let need = |it| need(caller, it);
        match request.code {
            code if request::is_send(code) || is_reply(code) => self.check_send(caller, request),
            request::RECALL_MESSAGE => need(Need::Publish(topic()?)),
            request::PULL_MESSAGE
            | request::LITE_PULL_MESSAGE
            | request::POP_MESSAGE
            | request::ACK_MESSAGE
            | request::CHANGE_MESSAGE_INVISIBLETIME
            | request::UPDATE_CONSUMER_OFFSET => check_source(caller, group()?, topic()?),
            request::BATCH_ACK_MESSAGE => {
                let acks = body::<pop::BatchAck>(request)?.acks;
                acks.iter()
                    .try_for_each(|it| check_source(caller, &it.group, &it.topic))
            }
            request::QUERY_ASSIGNMENT => {
                let asked: pop::AssignmentQuery = body(request)?;
                check_source(caller, &asked.consumer_group, &asked.topic)
            }
            request::QUERY_MESSAGE => need(Need::Subscribe(topic()?)),
            request::QUERY_CONSUMER_OFFSET => {
                need(Need::SeeTopic(topic()?))?;
                need(Need::SeeGroup(group()?))
            }
            request::GET_MIN_OFFSET
            | request::GET_MAX_OFFSET
            | request::SEARCH_OFFSET_BY_TIMESTAMP
            | request::GET_EARLIEST_MSG_STORETIME
            | request::GET_TOPIC_STATS_INFO
            | request::GET_TOPIC_CONFIG => need(Need::SeeTopic(topic()?)),
            request::GET_CONSUMER_LIST_BY_GROUP => need(Need::SeeGroup(group()?)),
            request::GET_CONSUME_STATS => {
                need(Need::SeeGroup(group()?))?;
                let lists = ["topic", "topicList"]
                    .into_iter()
                    .filter_map(|key| fields.get(key));
                let mut named = lists.flat_map(|list| list.split_terminator(';'));
                named.try_for_each(|topic| need(Need::SeeTopic(topic)))
            }
            request::GET_SUBSCRIPTIONGROUP_CONFIG => need(Need::SeeGroup(fields.require("group")?)),
            request::CONSUMER_SEND_MSG_BACK => need(Need::Consume(fields.require("group")?)),
            request::UNREGISTER_CLIENT => match fields.get("consumerGroup") {
                None | Some("") => Ok(()),
                Some(group) => need(Need::Consume(group)),
            },
            request::HEART_BEAT => check_heartbeat(caller, &body(request)?),
            request::LOCK_BATCH_MQ | request::UNLOCK_BATCH_MQ => {
                check_locks(caller, &body(request)?)
            }
            // It only parses a filter.
            request::CHECK_CLIENT_CONFIG => Ok(()),
            // They name an offset, and are checked by the message that is there.
            request::VIEW_MESSAGE_BY_ID | request::END_TRANSACTION => Ok(()),
            _ => need(Need::Admin),
        }
    }

    fn check_send(&self, caller: &Caller, request: &Command) -> Result<(), Stop> {
        let (config, header) = (&self.config, SendHeader::decode(request)?);
        let topic = header.topic;
        let is_shared = match is_reply(request.code) {
            true => topic == names::reply_topic(&config.cluster_name),
            false => self.is_trace_topic(topic),
        };
        let items = match header.batch && config.light_queues {
            true => batch::parse(&request.body).map_err(illegal)?,
            false => Vec::new(),
        };
        let lists = items.iter().map(|item| item.properties);
        self.may_store(caller, topic, is_shared, lists.chain([header.properties]))
            .map_err(Stop::Denied)
    }

    /// Whether the caller may send messages with these lists of properties.
    pub fn may_send<'a>(
        &self,
        caller: &Caller,
        topic: &str,
        lists: impl Iterator<Item = &'a str>,
    ) -> Result<(), Denied> {
        self.may_store(caller, topic, self.is_trace_topic(topic), lists)
    }

    fn is_trace_topic(&self, topic: &str) -> bool {
        self.config.trace_topic && topic == self.config.trace_topic_name
    }

    fn may_store<'a>(
        &self,
        caller: &Caller,
        topic: &str,
        is_shared: bool,
        lists: impl Iterator<Item = &'a str>,
    ) -> Result<(), Denied> {
        match is_shared {
            true => caller.may(Need::Contribute(topic))?,
            false => caller.may(Need::Publish(topic))?,
        }
        // A retry keeps the names of its light queues, and is not put in them again.
        if !self.config.light_queues || names::is_group_topic(topic) {
            return Ok(());
        }
        let named = lists.flat_map(properties::light_queues);
        let mut named = named.map(str::trim).filter(|name| !name.is_empty());
        named.try_for_each(|name| caller.may(Need::Publish(name)))
    }

    /// A send-back copies the message at any offset to the caller's own group, so it is a read too.
    async fn check_stored(&self, caller: &Caller, request: &Command) -> Result<(), Stop> {
        let position = Position(request.fields.parse("offset")?);
        if position >= self.machine.view().end.position {
            self.replicator.read_barrier().await?;
        }
        let _permit = self.copies.acquire().await;
        let bytes = self.machine.message_at(position).await;
        // Not left to the handler, by whose time a message may have come.
        let bytes = bytes.map_err(unreadable)?.ok_or_else(|| {
            let remark = format!("no message is stored at the offset {position}");
            Refusal::new(response::SYSTEM_ERROR, remark)
        })?;
        let (record, _) = Record::parse(&bytes).map_err(illegal)?;
        caller.may_read(&record).map_err(Stop::Denied)
    }

    async fn check_decision(&self, caller: &Caller, request: &Command) -> Result<(), Stop> {
        let id = Position(request.fields.parse("commitLogOffset")?);
        if id >= self.machine.view().end.position {
            self.replicator.read_barrier().await?;
        }
        let topic = self.topic_of_half(id).await?;
        need(
            caller,
            Need::Publish(&topic.ok_or_else(transactions::not_open)?),
        )
    }

    async fn topic_of_half(&self, id: Position) -> Result<Option<String>, Refusal> {
        let _permit = self.copies.acquire().await;
        let bytes = self.read_waiting(Ticket::Half { id }).await;
        let Some(bytes) = bytes.map_err(unreadable)? else {
            return Ok(None);
        };
        let (half, _) = Record::parse(&bytes).map_err(illegal)?;
        let (topic, _) = properties::destination(half.properties).map_err(illegal)?;
        Ok(Some(topic.to_owned()))
    }
}

fn need(caller: &Caller, need: Need) -> Result<(), Stop> {
    caller.may(need).map_err(Stop::Denied)
}

fn is_reply(code: i32) -> bool {
    [request::SEND_REPLY_MESSAGE, request::SEND_REPLY_MESSAGE_V2].contains(&code)
}

/// Whether the request can make its connection one of a producer group's.
fn speaks_for_producer(request: &Command) -> bool {
    let is_half = |list| properties::get(list, properties::PGROUP).is_some();
    request.code == request::HEART_BEAT
        || (request::is_send(request.code)
            && SendHeader::decode(request).is_ok_and(|header| is_half(header.properties)))
}

pub(super) fn body<T: serde::de::DeserializeOwned>(request: &Command) -> Result<T, Refusal> {
    if request.body.len() > MAX_JSON_BYTES {
        return Err(invalid(format!(
            "the request is over the limit of {MAX_JSON_BYTES} bytes"
        )));
    }
    Ok(json::parse(&request.body)?)
}

fn check_source(caller: &Caller, group: &str, topic: &str) -> Result<(), Stop> {
    need(caller, Need::Subscribe(topic))?;
    need(caller, Need::Consume(group))
}

fn check_heartbeat(caller: &Caller, heartbeat: &HeartbeatData) -> Result<(), Stop> {
    for consumer in &heartbeat.consumer_data_set {
        need(caller, Need::Consume(&consumer.group_name))?;
        for subscription in &consumer.subscription_data_set {
            need(caller, Need::Subscribe(&subscription.topic))?;
        }
    }
    Ok(())
}

fn check_locks(caller: &Caller, locks: &locks::Body) -> Result<(), Stop> {
    need(caller, Need::Consume(&locks.consumer_group))?;
    let mut queues = locks.mq_set.iter();
    queues.try_for_each(|queue| need(caller, Need::Subscribe(&queue.topic)))
}
