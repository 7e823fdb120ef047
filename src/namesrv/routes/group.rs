//! One broker group: the replicas that share a broker name, and the topics they hold.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Registration, full};
use crate::protocol::body::{
    BrokerData, DataVersion, LEADER_ID, QueueData, STANDBY_INFIX, TopicConfig,
};
use crate::protocol::codes::response;
use crate::protocol::message::names::AUTO_CREATE_TOPIC;
use crate::protocol::{Refusal, perm};
use crate::remoting::ConnectionId;

pub const MAX_MEMBERS: usize = 32;

#[derive(Debug, Default)]
pub struct Group {
    pub cluster: String,
    /// By broker id.
    pub members: BTreeMap<u64, Member>,
    pub topics: BTreeMap<String, Topic>,
    /// The highest term in which id 0 was claimed. It outlives that leader.
    leader_term: u64,
    /// Like the next, as the member that gave the topics announced it.
    standby_routes: usize,
    group_address: Option<String>,
}

#[derive(Debug)]
pub struct Member {
    pub addr: String,
    pub ha_addr: String,
    /// The one that it last registered on.
    pub connection: ConnectionId,
    pub last_seen: Instant,
    pub lease: Duration,
    pub data_version: DataVersion,
    forwards_writes: bool,
    grpc_url: Option<String>,
}

#[derive(Debug)]
pub struct Topic {
    announced: Queues,
    /// What routes say: the announced permission, unless an operator has changed it.
    perm: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queues {
    readable: u32,
    writable: u32,
    perm: u32,
    sys_flag: i32,
    ordered: bool,
}

impl Group {
    pub fn is_in(&self, cluster: Option<&str>) -> bool {
        cluster.is_none_or(|cluster| cluster == self.cluster)
    }

    /// Whether [`Self::admit`] may be called.
    pub fn check(&self, broker: &Registration<'_>) -> Result<(), Refusal> {
        let refuse = |remark: String| Err(Refusal::new(response::NO_PERMISSION, remark));
        let name = broker.broker_name;
        let term = broker.topics.data_version.state_version;
        if broker.id == LEADER_ID && term < self.leader_term {
            return refuse(format!(
                "{name:?} has had a leader in term {}, so term {term} cannot claim broker id 0",
                self.leader_term
            ));
        }
        let mut staying = 0;
        for (id, member) in &self.members {
            if member.addr == broker.addr {
                if member.connection > broker.connection {
                    return refuse(format!(
                        "{:?} has since registered on a newer connection",
                        broker.addr
                    ));
                }
            } else if self.cluster != broker.cluster {
                return refuse(format!(
                    "the broker name {name:?} is in use in the cluster {:?}",
                    self.cluster
                ));
            } else if *id != broker.id {
                staying += 1;
            }
        }
        if staying < MAX_MEMBERS {
            Ok(())
        } else {
            Err(full(MAX_MEMBERS, "brokers of one name"))
        }
    }

    pub fn topic_count_after(&self, broker: &Registration<'_>) -> usize {
        let announced = broker.topics.topic_config_table.keys();
        if !self.takes_topics_from(broker) {
            self.topics.len()
        } else if broker.all_topics {
            announced.len()
        } else {
            self.topics.len()
                + announced
                    .filter(|topic| !self.topics.contains_key(*topic))
                    .count()
        }
    }

    /// Gives the broker its id, displacing any other holder.
    pub fn admit(&mut self, broker: &Registration<'_>, now: Instant) {
        let Registration { addr, id, .. } = *broker;
        let data_version = broker.topics.data_version;
        if self.takes_topics_from(broker) {
            self.standby_routes = broker.standby_routes.min(MAX_MEMBERS);
            self.group_address = broker.group_address.map(String::from);
            let announced = &broker.topics.topic_config_table;
            if broker.all_topics {
                self.topics.retain(|topic, _| announced.contains_key(topic));
            }
            for (topic, config) in announced {
                self.announce(topic, config.into());
            }
        }
        if id == LEADER_ID {
            self.leader_term = data_version.state_version;
        }
        if self
            .members
            .get(&id)
            .is_none_or(|holder| holder.addr != addr)
        {
            let term = data_version.state_version;
            tracing::info!(broker = ?broker.broker_name, id, ?addr, term, "registered a broker");
        }
        self.cluster = broker.cluster.into();
        self.members.retain(|_, member| member.addr != addr);
        let member = Member {
            addr: addr.into(),
            ha_addr: broker.ha_addr.into(),
            connection: broker.connection,
            last_seen: now,
            lease: broker.lease,
            data_version,
            forwards_writes: broker.forwards_writes,
            grpc_url: broker.grpc_url.map(String::from),
        };
        self.members.insert(id, member);
    }

    /// A follower may lag, so its topics count only where there are none yet.
    fn takes_topics_from(&self, broker: &Registration<'_>) -> bool {
        broker.topics.data_version.state_version >= self.leader_term
            && (broker.id == LEADER_ID || self.topics.is_empty())
    }

    pub fn announce(&mut self, topic: &str, announced: Queues) {
        if self
            .topics
            .get(topic)
            .is_none_or(|known| known.announced != announced)
        {
            self.topics.insert(
                topic.into(),
                Topic {
                    announced,
                    perm: announced.perm,
                },
            );
        }
    }

    pub fn set_writable(&mut self, writable: bool) -> usize {
        for topic in self.topics.values_mut() {
            topic.perm = if writable {
                topic.perm | perm::WRITE
            } else {
                topic.perm & !perm::WRITE
            };
        }
        self.topics.len()
    }

    pub fn queue_data(&self, broker_name: &str, topic: &str) -> Option<QueueData> {
        let Topic { announced, perm } = self.topics.get(topic)?;
        Some(QueueData {
            broker_name: broker_name.into(),
            read_queue_nums: announced.readable,
            write_queue_nums: announced.writable,
            perm: *perm,
            topic_sys_flag: announced.sys_flag,
        })
    }

    pub fn broker_data(&self, broker_name: &str) -> BrokerData {
        let addrs = self
            .members
            .iter()
            .map(|(id, member)| (*id, member.addr.clone()));
        BrokerData {
            cluster: self.cluster.clone(),
            broker_name: broker_name.into(),
            broker_addrs: addrs.collect(),
        }
    }

    /// By the member's address.
    pub fn grpc_urls(&self) -> impl Iterator<Item = (String, Vec<String>)> {
        let members = self.members.values();
        members.filter_map(|member| Some((member.addr.clone(), vec![member.grpc_url.clone()?])))
    }

    /// Clients write only to id 0, and keep a route for 30 s. During an election a member that
    /// forwards writes therefore stands in as id 0.
    pub fn broker_data_for_routes(&self, broker_name: &str) -> BrokerData {
        let mut data = self.broker_data(broker_name);
        if !self.members.contains_key(&LEADER_ID)
            && let Some((id, stand_in)) = self
                .members
                .iter()
                .find(|(_, member)| member.forwards_writes)
        {
            data.broker_addrs.remove(id);
            data.broker_addrs.insert(LEADER_ID, stand_in.addr.clone());
        }
        // Consumers send heartbeats to the listed addresses, and every node needs them.
        if let Some(address) = &self.group_address
            && let Some(own) = data.broker_addrs.insert(LEADER_ID, address.clone())
        {
            let free_id = (1..).find(|id| !data.broker_addrs.contains_key(id));
            data.broker_addrs.extend(free_id.map(|id| (id, own)));
        }
        data
    }

    /// Write-only broker names that lead to the followers. A producer's retry prefers another name,
    /// and so finds a live node after the leader's crash. Their number does not change with
    /// elections, because selectors map keys onto the list of queues.
    pub fn standbys(
        &self,
        topic: &str,
        real: &QueueData,
    ) -> impl Iterator<Item = (QueueData, BrokerData)> {
        let plain = self
            .topics
            .get(topic)
            .is_some_and(|topic| !topic.announced.ordered);
        let count = if plain && real.perm & perm::WRITE != 0 {
            self.standby_routes
        } else {
            0
        };
        let has_followers = self.members.keys().any(|&id| id != LEADER_ID);
        let targets = self
            .members
            .iter()
            .filter(move |&(&id, _)| id != LEADER_ID || !has_followers);
        // Producers size a topic that they create by the readable queues of this one.
        let read_queue_nums = if topic == AUTO_CREATE_TOPIC {
            real.read_queue_nums
        } else {
            0
        };
        (1..=count)
            .zip(targets.cycle())
            .map(move |(number, (_, member))| {
                let broker_name = format!("{}{STANDBY_INFIX}{number}", real.broker_name);
                let queues = QueueData {
                    broker_name: broker_name.clone(),
                    read_queue_nums,
                    perm: real.perm & !perm::READ,
                    ..*real
                };
                (
                    queues,
                    BrokerData {
                        cluster: self.cluster.clone(),
                        broker_name,
                        broker_addrs: [(LEADER_ID, member.addr.clone())].into(),
                    },
                )
            })
    }
}

impl From<&TopicConfig> for Queues {
    fn from(config: &TopicConfig) -> Self {
        Self {
            readable: config.read_queue_nums,
            writable: config.write_queue_nums,
            perm: config.perm,
            sys_flag: config.topic_sys_flag,
            ordered: config.order,
        }
    }
}

impl From<&QueueData> for Queues {
    fn from(data: &QueueData) -> Self {
        Self {
            readable: data.read_queue_nums,
            writable: data.write_queue_nums,
            perm: data.perm,
            sys_flag: data.topic_sys_flag,
            ordered: false,
        }
    }
}
