//! The consumers that are connected to this node, by group.
//!
//! Not replicated: a consumer sends its heartbeats to every node, so each has the same list.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::clients::Library;
use super::{Link, forbidden};
use crate::protocol::Refusal;
use crate::protocol::body::{
    ConsumeFromWhere, ConsumeType, ConsumerConnection, MessageModel, SubscriptionData,
};
use crate::protocol::codes::response;
use crate::remoting::ConnectionId;
use crate::state::Filter;

/// Counts each member once, and once more for each topic and each 256 bytes of its filters.
const MAX_SUBSCRIPTIONS: usize = 1_000_000;

#[derive(Clone, PartialEq)]
pub struct Subscription {
    pub data: SubscriptionData,
    /// An expression that we cannot evaluate fails the pulls, where the consumer will see it.
    pub filter: Result<Arc<Filter>, Refusal>,
}

pub struct Member {
    pub client_id: String,
    pub link: Link,
    pub broadcast: bool,
    pub library: Library,
    pub consume_type: ConsumeType,
    pub from_where: ConsumeFromWhere,
    pub subscriptions: BTreeMap<String, Subscription>,
    pub last_heard: Instant,
}

#[derive(Default)]
pub struct Consumers(Mutex<Table>);

#[derive(Default)]
struct Table {
    groups: HashMap<String, BTreeMap<ConnectionId, Member>>,
    by_connection: BTreeSet<(ConnectionId, String)>,
    weight: usize,
}

impl Subscription {
    fn weight(&self) -> usize {
        let text = self.data.sub_string.len() + self.data.expression_type.len();
        self.filter.as_ref().map_or(1, |filter| filter.weight()) + text / 256
    }
}

impl Member {
    fn weight(&self) -> usize {
        1 + self
            .subscriptions
            .values()
            .map(Subscription::weight)
            .sum::<usize>()
    }
}

impl Table {
    fn remove(&mut self, group: &str, connection: ConnectionId) -> Option<Member> {
        let members = self.groups.get_mut(group)?;
        let member = members.remove(&connection)?;
        if members.is_empty() {
            self.groups.remove(group);
        }
        self.by_connection.remove(&(connection, group.to_owned()));
        self.weight -= member.weight();
        Some(member)
    }
}

impl Consumers {
    /// Returns whether the group's members or subscriptions changed.
    pub fn put(&self, group: &str, member: Member) -> Result<bool, Refusal> {
        let mut table = self.0.lock();
        let connection = member.link.id();
        let old = table.remove(group, connection);
        if table.weight + member.weight() > MAX_SUBSCRIPTIONS {
            return Err(forbidden(format!(
                "the broker has reached its limit of {MAX_SUBSCRIPTIONS} subscriptions"
            )));
        }
        // A subscription's version alone changes with every rebalance, so it must not cause one.
        let same = |old: &Member| {
            old.client_id == member.client_id
                && old.subscriptions.keys().eq(member.subscriptions.keys())
        };
        let changed = !old.as_ref().is_some_and(same);
        table.weight += member.weight();
        table.by_connection.insert((connection, group.to_owned()));
        table
            .groups
            .entry(group.to_owned())
            .or_default()
            .insert(connection, member);
        Ok(changed)
    }

    /// Removes a client from a group, on whichever connections it joined. Returns whether it
    /// was in it.
    pub fn remove_client(&self, group: &str, client_id: &str) -> bool {
        let mut table = self.0.lock();
        let members = table.groups.get(group).into_iter().flatten();
        let of_client = members.filter(|(_, member)| member.client_id == client_id);
        let connections: Vec<_> = of_client.map(|(&connection, _)| connection).collect();
        connections
            .into_iter()
            .filter_map(|connection| table.remove(group, connection))
            .count()
            > 0
    }

    /// Returns the groups that lost a member.
    pub fn remove_connection(&self, connection: ConnectionId) -> BTreeSet<String> {
        let mut table = self.0.lock();
        let joined = table.by_connection.range((connection, String::new())..);
        let joined = joined.take_while(|(id, _)| *id == connection);
        let groups: BTreeSet<_> = joined.map(|(_, group)| group.clone()).collect();
        groups
            .iter()
            .for_each(|group| drop(table.remove(group, connection)));
        groups
    }

    /// Returns the groups that lost a member.
    pub fn remove_silent(&self, expiry: Duration) -> BTreeSet<String> {
        let mut table = self.0.lock();
        let mut silent = Vec::new();
        for (group, members) in &table.groups {
            let expired = members
                .iter()
                .filter(|(_, member)| member.last_heard.elapsed() > expiry);
            silent.extend(expired.map(|(&connection, _)| (group.clone(), connection)));
        }
        silent
            .iter()
            .for_each(|(group, connection)| drop(table.remove(group, *connection)));
        silent.into_iter().map(|(group, _)| group).collect()
    }

    pub fn each_member<T, C: FromIterator<T>>(
        &self,
        group: &str,
        take: impl FnMut(&Member) -> T,
    ) -> C {
        let table = self.0.lock();
        table
            .groups
            .get(group)
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(take)
            .collect()
    }

    /// Where members differ, the latest to connect and the newest subscription to each topic count.
    pub fn describe(&self, group: &str) -> Option<ConsumerConnection> {
        let table = self.0.lock();
        let members = table.groups.get(group)?.values().rev();
        let mut newest = BTreeMap::<_, &SubscriptionData>::new();
        for (topic, Subscription { data, .. }) in members.clone().flat_map(|it| &it.subscriptions) {
            let known = newest.entry(topic).or_insert(data);
            if known.sub_version < data.sub_version {
                *known = data;
            }
        }
        let listed =
            |(topic, data): (&String, &SubscriptionData)| (topic.clone(), data.clone().into());
        let latest = members.clone().next()?;
        Some(ConsumerConnection {
            connection_set: members
                .map(|it| it.library.describe(&it.client_id, &it.link))
                .collect(),
            subscription_table: newest.into_iter().map(listed).collect(),
            consume_type: latest.consume_type,
            message_model: match latest.broadcast {
                true => MessageModel::Broadcasting,
                false => MessageModel::Clustering,
            },
            consume_from_where: latest.from_where,
        })
    }

    /// The groups in which a member subscribes to the topic.
    pub fn groups_of(&self, topic: &str) -> Vec<String> {
        let table = self.0.lock();
        let subscribes = |member: &Member| member.subscriptions.contains_key(topic);
        let groups = table
            .groups
            .iter()
            .filter(|(_, members)| members.values().any(subscribes));
        groups.map(|(group, _)| group.clone()).collect()
    }

    pub fn broadcasts(&self, group: &str, connection: ConnectionId) -> bool {
        let table = self.0.lock();
        let member = table
            .groups
            .get(group)
            .and_then(|members| members.get(&connection));
        member.is_some_and(|member| member.broadcast)
    }

    /// The filter for a pull that brings none, and whether its consumer broadcasts. It is the
    /// consumer's own, or the group's newest if the pull came over another connection.
    pub fn subscription(
        &self,
        group: &str,
        topic: &str,
        connection: ConnectionId,
        min_version: i64,
    ) -> (Result<Arc<Filter>, Refusal>, bool) {
        let table = self.0.lock();
        let found = table.groups.get(group).and_then(|members| {
            let own = members
                .get(&connection)
                .filter(|member| member.subscriptions.contains_key(topic));
            let version = |member: &&Member| {
                member
                    .subscriptions
                    .get(topic)
                    .map(|it| it.data.sub_version)
            };
            let member = own.or_else(|| members.values().max_by_key(version))?;
            Some((member.subscriptions.get(topic)?, member.broadcast))
        });
        let refuse = |code, how| {
            (
                Err(Refusal::new(
                    code,
                    format!("the subscription of group {group:?} to {topic:?} {how}"),
                )),
                false,
            )
        };
        match found {
            None => refuse(
                response::SUBSCRIPTION_NOT_EXIST,
                "has not come in a heartbeat",
            ),
            Some((known, _)) if known.data.sub_version < min_version => refuse(
                response::SUBSCRIPTION_NOT_LATEST,
                "is newer than its last heartbeat",
            ),
            Some((known, broadcast)) => (known.filter.clone(), broadcast),
        }
    }
}
