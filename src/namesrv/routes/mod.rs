//! The route table: which brokers are alive, and which topics they have. It reads no clock.
//!
//! Invariants:
//! - A group exists only while it has a member, and an address is a member of one group.
//! - A group remembers the highest term in which id 0 was claimed. A lower term never takes id 0
//!   or changes the topics, so a deposed leader cannot draw clients back.
//! - A refused registration changes nothing.

mod group;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use self::group::{Group, Member};
use crate::protocol::body::{
    BrokerData, ClusterInfo, DataVersion, LEADER_ID, QueueData, TopicConfigTable, TopicList,
    TopicRouteData,
};
use crate::protocol::codes::response;
use crate::protocol::{Refusal, clip};
use crate::remoting::ConnectionId;

const MAX_GROUPS: usize = 1024;
/// A topic counts once for each group that has it.
const MAX_TOPICS: usize = 500_000;
const MAX_NAME_BYTES: usize = 512;

#[derive(Clone, Debug)]
pub struct Registration<'a> {
    pub cluster: &'a str,
    pub broker_name: &'a str,
    pub addr: &'a str,
    pub id: u64,
    pub ha_addr: &'a str,
    pub connection: ConnectionId,
    /// How long the broker may stay silent.
    pub lease: Duration,
    pub topics: TopicConfigTable,
    /// `topics` is complete, so any other topic of the group is gone.
    pub all_topics: bool,
    /// The broker passes writes to its leader, and holds them during an election.
    pub forwards_writes: bool,
    /// How many write-only names to add to the group's routes.
    pub standby_routes: usize,
    /// An address that leads to any live member, to show as id 0.
    pub group_address: Option<&'a str>,
    pub grpc_url: Option<&'a str>,
}

/// Where a follower finds its leader.
#[derive(Debug, PartialEq, Eq)]
pub struct LeaderAddrs {
    pub addr: String,
    pub ha_addr: String,
}

#[derive(Debug, Default)]
pub struct RouteTable {
    /// By broker name.
    groups: BTreeMap<String, Group>,
}

impl RouteTable {
    /// Returns the group's leader, if that is another broker.
    pub fn register(
        &mut self,
        broker: &Registration<'_>,
        now: Instant,
    ) -> Result<Option<LeaderAddrs>, Refusal> {
        self.check(broker)?;
        self.remove_members("it joined another group", |name, member| {
            name != broker.broker_name && member.addr == broker.addr
        });
        let group = self.groups.entry(broker.broker_name.into()).or_default();
        group.admit(broker, now);
        let leader = group
            .members
            .get(&LEADER_ID)
            .filter(|_| broker.id != LEADER_ID);
        Ok(leader.map(|leader| LeaderAddrs {
            addr: leader.addr.clone(),
            ha_addr: leader.ha_addr.clone(),
        }))
    }

    /// The HA address of a leader of the broker's group that has a later term.
    pub fn successor_of(&self, broker: &Registration<'_>) -> Option<&str> {
        let leader = self
            .groups
            .get(broker.broker_name)?
            .members
            .get(&LEADER_ID)?;
        let is_later = leader.data_version.state_version > broker.topics.data_version.state_version;
        is_later.then_some(&leader.ha_addr)
    }

    /// Renews a registered broker's lease, and returns the data version it last registered.
    pub fn renew(&mut self, broker_name: &str, addr: &str, now: Instant) -> Option<DataVersion> {
        let members = &mut self.groups.get_mut(broker_name)?.members;
        let member = members.values_mut().find(|member| member.addr == addr)?;
        member.last_seen = now;
        Some(member.data_version)
    }

    pub fn unregister(&mut self, broker_name: &str, addr: &str) {
        self.remove_members("it unregistered", |name, member| {
            name == broker_name && member.addr == addr
        });
    }

    pub fn disconnected(&mut self, connection: ConnectionId) {
        self.remove_members("its connection closed", |_, member| {
            member.connection == connection
        });
    }

    pub fn expire(&mut self, now: Instant) {
        self.remove_members("it went silent", |_, member| {
            now.duration_since(member.last_seen) > member.lease
        });
    }

    /// `ordered` says that the topic has an order configuration.
    pub fn route(&self, topic: &str, ordered: bool) -> Option<TopicRouteData> {
        let mut route = TopicRouteData::default();
        for (name, group) in &self.groups {
            if let Some(queues) = group.queue_data(name, topic) {
                route.filter_server_table.extend(group.grpc_urls());
                let standbys = group.standbys(topic, &queues).filter(|_| !ordered);
                let standbys: Vec<_> = standbys
                    .filter(|(queues, _)| !self.groups.contains_key(&queues.broker_name))
                    .collect();
                for (queues, brokers) in [(queues, group.broker_data_for_routes(name))]
                    .into_iter()
                    .chain(standbys)
                {
                    route.queue_datas.push(queues);
                    route.broker_datas.push(brokers);
                }
            }
        }
        (!route.queue_datas.is_empty()).then_some(route)
    }

    pub fn cluster_info(&self) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for (name, group) in &self.groups {
            info.broker_addr_table
                .insert(name.clone(), group.broker_data(name));
            info.cluster_addr_table
                .entry(group.cluster.clone())
                .or_default()
                .insert(name.clone());
        }
        info
    }

    /// An unknown group has no members. A starting broker asks before it has registered.
    pub fn members(&self, cluster: &str, broker_name: &str) -> BrokerData {
        match self.groups.get(broker_name) {
            Some(group) => group.broker_data(broker_name),
            None => BrokerData {
                cluster: cluster.into(),
                broker_name: broker_name.into(),
                ..BrokerData::default()
            },
        }
    }

    /// The topics of one cluster, or of all.
    pub fn topics(&self, cluster: Option<&str>) -> BTreeSet<String> {
        let groups = self.groups.values().filter(|group| group.is_in(cluster));
        groups
            .flat_map(|group| group.topics.keys().cloned())
            .collect()
    }

    /// Each cluster and each group has a topic of its name. The broker given knows the others.
    pub fn system_topics(&self) -> TopicList {
        let names = self
            .groups
            .iter()
            .flat_map(|(name, group)| [name, &group.cluster]);
        let mut members = self
            .groups
            .values()
            .flat_map(|group| group.members.values());
        TopicList {
            topic_list: names.cloned().collect(),
            broker_addr: members.next().map(|member| member.addr.clone()),
        }
    }

    pub fn register_topic(&mut self, topic: &str, queues: &[QueueData]) -> Result<(), Refusal> {
        check_name("topic", topic)?;
        if queues.is_empty() {
            return Err(invalid("the route has no queueDatas".into()));
        }
        let mut added = 0;
        for QueueData { broker_name, .. } in queues {
            let unknown = || invalid(format!("no broker is named {:?}", clip(broker_name)));
            let group = self.groups.get(broker_name).ok_or_else(unknown)?;
            added += usize::from(!group.topics.contains_key(topic));
        }
        check_topic_count(self.topic_count() + added)?;
        for queues in queues {
            if let Some(group) = self.groups.get_mut(&queues.broker_name) {
                group.announce(topic, queues.into());
            }
        }
        Ok(())
    }

    pub fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        for group in self
            .groups
            .values_mut()
            .filter(|group| group.is_in(cluster))
        {
            group.topics.remove(topic);
        }
    }

    /// Overrides the write permission of each of a group's topics until the broker changes that
    /// topic. Returns how many there are.
    pub fn set_writable(&mut self, broker_name: &str, writable: bool) -> usize {
        let group = self.groups.get_mut(broker_name);
        group.map_or(0, |group| group.set_writable(writable))
    }

    fn check(&self, broker: &Registration<'_>) -> Result<(), Refusal> {
        check_name("clusterName", broker.cluster)?;
        check_name("brokerName", broker.broker_name)?;
        check_name("brokerAddr", broker.addr)?;
        if !broker.ha_addr.is_empty() {
            check_name("haServerAddr", broker.ha_addr)?;
        }
        if let Some(address) = broker.group_address {
            check_name("groupAddress", address)?;
        }
        if let Some(url) = broker.grpc_url {
            check_name("gRPC address", url)?;
        }
        for topic in broker.topics.topic_config_table.keys() {
            check_name("topic", topic)?;
        }
        let new_group = Group::default();
        let group = match self.groups.get(broker.broker_name) {
            Some(group) => group,
            None if self.groups.len() < MAX_GROUPS => &new_group,
            None => return Err(full(MAX_GROUPS, "broker groups")),
        };
        group.check(broker)?;
        check_topic_count(self.topic_count() - group.topics.len() + group.topic_count_after(broker))
    }

    fn topic_count(&self) -> usize {
        self.groups.values().map(|group| group.topics.len()).sum()
    }

    fn remove_members(&mut self, cause: &str, is_gone: impl Fn(&str, &Member) -> bool) {
        self.groups.retain(|name, group| {
            for (id, member) in group.members.extract_if(.., |_, member| is_gone(name, member)) {
                tracing::info!(broker = ?name, id, addr = ?member.addr, "removed a broker: {cause}");
            }
            !group.members.is_empty()
        });
    }
}

fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(invalid(format!(
        "the {what} {:?} must be 1 to {MAX_NAME_BYTES} bytes long",
        clip(name)
    )))
}

fn check_topic_count(count: usize) -> Result<(), Refusal> {
    if count > MAX_TOPICS {
        Err(full(MAX_TOPICS, "topics"))
    } else {
        Ok(())
    }
}

fn invalid(remark: String) -> Refusal {
    Refusal::new(response::INVALID_PARAMETER, remark)
}

fn full(limit: usize, what: &str) -> Refusal {
    Refusal::new(
        response::SYSTEM_ERROR,
        format!("the name server holds at most {limit} {what}"),
    )
}
