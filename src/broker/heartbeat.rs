//! Clients joining and leaving groups, and the notices that make the others rebalance.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::catalog::group_field;
use super::clients::{Alias, Library};
use super::consumers::{Member, Subscription};
use super::lanes::Lane;
use super::{Broker, Handled, Link, answer, answer_later, bad_name, invalid};
use crate::access::Caller;
use crate::protocol::body::{
    ConsumerData, ConsumerIdList, HeartbeatData, MessageModel, SubscriptionData,
};
use crate::protocol::codes::{request, response};
use crate::protocol::message::names;
use crate::protocol::{Command, Refusal, json, perm};
use crate::remoting::{Connection, ConnectionId, Reply};
use crate::state::TopicSettings;

const MAX_CLIENT_ID_BYTES: usize = 512;

const MAX_HEARTBEAT_BYTES: usize = 4 << 20;
/// Parsing one takes time and memory on an async worker.
const MAX_SQL_BYTES_PER_HEARTBEAT: usize = 256 << 10;
const MAX_EXPIRY_SCAN_INTERVAL: Duration = Duration::from_secs(10);

pub fn check_client_id(client_id: &str) -> Result<(), Refusal> {
    if !(1..=MAX_CLIENT_ID_BYTES).contains(&client_id.len()) {
        return Err(invalid(format!(
            "clientID must have 1 to {MAX_CLIENT_ID_BYTES} bytes"
        )));
    }
    Ok(())
}

/// What a client says of itself, in a heartbeat or in its settings.
pub struct Attendance {
    pub library: Library,
    pub heartbeat: HeartbeatData,
}

impl Broker {
    fn member(
        &self,
        client_id: &str,
        library: Library,
        data: &ConsumerData,
        link: &Link,
    ) -> Result<Member, Refusal> {
        names::check_group(&data.group_name).map_err(bad_name)?;
        let subscription = |data: &SubscriptionData| {
            names::check_topic(&data.topic).map_err(bad_name)?;
            let filter = self.subscription_filter(data);
            Ok((
                data.topic.clone(),
                Subscription {
                    data: data.clone(),
                    filter,
                },
            ))
        };
        Ok(Member {
            client_id: client_id.to_owned(),
            link: link.clone(),
            broadcast: data.message_model == MessageModel::Broadcasting,
            library,
            consume_type: data.consume_type,
            from_where: data.consume_from_where,
            subscriptions: data
                .subscription_data_set
                .iter()
                .map(subscription)
                .collect::<Result<_, Refusal>>()?,
            last_heard: Instant::now(),
        })
    }

    pub(super) async fn heartbeat(self: &Arc<Self>, request: &Command, reply: Reply) {
        let room = self.lanes.enter(Lane::Heartbeats, request.body.len()).await;
        let joined =
            room.and_then(|room| Ok((room, self.join_groups(request, reply.connection())?)));
        let (room, groups) = match joined {
            Ok(joined) => joined,
            Err(refusal) => return answer(reply, Err(refusal)),
        };
        let broker = self.clone();
        let create = async move {
            for group in groups {
                broker.prepare_group(&group).await?;
            }
            Ok(Command::success())
        };
        answer_later(room, reply, create);
    }

    fn join_groups(
        &self,
        request: &Command,
        connection: &Arc<Connection>,
    ) -> Result<Vec<String>, Refusal> {
        if request.body.len() > MAX_HEARTBEAT_BYTES {
            return Err(invalid(format!(
                "the heartbeat is over the limit of {MAX_HEARTBEAT_BYTES} bytes"
            )));
        }
        let attendance = Attendance {
            library: Library::of(request),
            heartbeat: json::parse(&request.body)?,
        };
        self.join(&connection.into(), attendance)
    }

    /// Lists the client on this node, in place of what the link has said before. Returns the
    /// consumer groups that it is in.
    fn join(&self, link: &Link, attendance: Attendance) -> Result<Vec<String>, Refusal> {
        let Attendance { library, heartbeat } = attendance;
        check_client_id(&heartbeat.client_id)?;
        let subscriptions = heartbeat
            .consumer_data_set
            .iter()
            .flat_map(|it| &it.subscription_data_set);
        let selectors = subscriptions.filter(|it| it.expression_type == "SQL92");
        if selectors.map(|it| it.sub_string.len()).sum::<usize>() > MAX_SQL_BYTES_PER_HEARTBEAT {
            return Err(invalid(format!(
                "the heartbeat has over {MAX_SQL_BYTES_PER_HEARTBEAT} bytes of SQL92 expressions"
            )));
        }
        let producers = heartbeat
            .producer_data_set
            .into_iter()
            .map(|it| it.group_name);
        let producers = producers.filter(|group| names::check_group(group).is_ok());
        let aliases = [Alias::Client(heartbeat.client_id.clone())]
            .into_iter()
            .chain(producers.map(Alias::ProducerGroup));
        let now_millis = self.clock.now_millis();
        // One client's groups are independent: a bad one must not keep the others out.
        let mut failure = self
            .clients
            .declare(link, aliases, library, now_millis)
            .err();
        let (mut joined, mut changed) = (Vec::new(), BTreeSet::new());
        for data in heartbeat.consumer_data_set {
            let member = self.member(&heartbeat.client_id, library, &data, link);
            match member.and_then(|member| self.consumers.put(&data.group_name, member)) {
                Ok(is_new) => {
                    changed.extend(is_new.then(|| data.group_name.clone()));
                    joined.push(data.group_name);
                }
                Err(refusal) => failure = Some(refusal),
            }
        }
        self.announce_changes(changed);
        failure.map_or(Ok(joined), Err)
    }

    /// For a client of another protocol, whose rights have been checked.
    pub fn attend(
        &self,
        link: &Link,
        caller: &Caller,
        attendance: Attendance,
    ) -> Result<(), Refusal> {
        self.guard.note_producer(link.id(), caller);
        self.join(link, attendance).map(drop)
    }

    pub fn forget_client(&self, link: ConnectionId) {
        self.guard.forget(link);
        self.clients.remove(link, |_| true);
        self.announce_changes(self.consumers.remove_connection(link));
    }

    /// Push consumers subscribe to their group's retry topic unasked, so it needs a route.
    async fn prepare_group(&self, group: &str) -> Result<(), Refusal> {
        let queues = match self.group(group).await {
            Ok(settings) => settings.retry_queues,
            // The group's pulls are told.
            Err(refusal) if refusal.code == response::SUBSCRIPTION_GROUP_NOT_EXIST => 0,
            Err(refusal) => return Err(refusal),
        };
        if queues == 0 || self.is_slave() {
            return Ok(());
        }
        let settings = TopicSettings::plain(queues, perm::READ_WRITE);
        self.ensure_topic(&names::retry_topic(group), settings)
            .await
    }

    pub(super) fn unregister(&self, request: &Command, connection: &Connection) -> Handled {
        let client_id = request.fields.require("clientID")?;
        if let Some(group) = request.fields.get("producerGroup") {
            let left = Alias::ProducerGroup(group.into());
            self.clients.remove(connection.id(), |alias| *alias == left);
        }
        let group = request.fields.get("consumerGroup").unwrap_or_default();
        if self.consumers.remove_client(group, client_id) {
            self.announce_changes([group.to_owned()].into());
        }
        Ok(Command::success())
    }

    /// Those who share out queues by this list would leave a gRPC member's share unread.
    pub(super) fn remoting_consumer_ids(&self, group: &str) -> BTreeSet<String> {
        let id = |member: &Member| (!member.link.is_grpc()).then(|| member.client_id.clone());
        let ids: Vec<_> = self.consumers.each_member(group, id);
        ids.into_iter().flatten().collect()
    }

    pub(super) fn consumer_list(&self, request: &Command) -> Handled {
        let group = group_field(&request.fields, "consumerGroup")?;
        let ids = self.remoting_consumer_ids(group);
        if ids.is_empty() {
            // An empty list would make every consumer drop its queues.
            let remark = format!("no consumer of the group {group:?} is connected");
            return Err(Refusal::new(response::SYSTEM_ERROR, remark));
        }
        let consumer_id_list = ids.into_iter().collect();
        Ok(Command::success().with_json(&ConsumerIdList { consumer_id_list }))
    }

    pub(super) fn announce_changes(&self, groups: BTreeSet<String>) {
        for group in groups {
            let muted = self
                .machine
                .view()
                .state
                .groups
                .get(&group)
                .is_some_and(|it| !it.notify_changes);
            if muted || !self.config.notify_consumer_changes {
                continue;
            }
            let notice = Command::request(request::NOTIFY_CONSUMER_IDS_CHANGED)
                .with("consumerGroup", &group);
            let connections: Vec<_> = self
                .consumers
                .each_member(&group, |member| member.link.remoting());
            connections
                .iter()
                .flatten()
                .for_each(|connection| connection.send_oneway(notice.clone()));
        }
    }

    pub(super) async fn expire_consumers(self: Arc<Self>) {
        let expiry = self.config.client_expiry;
        loop {
            tokio::time::sleep((expiry / 4).min(MAX_EXPIRY_SCAN_INTERVAL)).await;
            self.announce_changes(self.consumers.remove_silent(expiry));
        }
    }
}
