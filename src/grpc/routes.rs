//! Where clients are sent for a topic.
//!
//! A client keeps a route for 30 s, and any node can serve it. So a route lists every live node of
//! each group, in turn, and a client that loses one goes on with the next.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Service;
use super::api::{
    Address, AddressScheme, Assignment, Broker, Code, Endpoints, MessageQueue, MessageType,
    Permission, QueryAssignmentRequest, QueryRouteRequest, Resource,
};
use super::call::Call;
use super::fault::{Fault, topic_name};
use super::handle::node_name;
use crate::access::Need;
use crate::broker::Lane;
use crate::protocol::body::{GRPC_SCHEME, QueueData, STANDBY_INFIX, TopicRouteData};
use crate::protocol::codes::response;
use crate::protocol::perm;

/// How old a route may be by which a call is passed on.
const MAX_AGE: Duration = Duration::from_secs(1);
const MAX_KNOWN_ROUTES: usize = 20_000;
/// The broker picks the queue, so more would only make the response large.
const MAX_LISTED_QUEUES: u32 = 64;

/// A broker group that holds the topic and has gRPC ports.
pub struct Holder {
    pub queues: QueueData,
    pub addrs: BTreeSet<String>,
}

impl Holder {
    pub fn count(&self, permission: u32) -> u32 {
        match permission {
            _ if self.queues.perm & permission == 0 => 0,
            perm::READ => self.queues.read_queue_nums,
            _ => self.queues.write_queue_nums,
        }
    }
}

/// By name, and never empty.
pub type Holders = Arc<Vec<Holder>>;

#[derive(Default)]
pub struct Routes(Mutex<HashMap<String, (Instant, Holders)>>);

fn holders_in(route: TopicRouteData) -> Vec<Holder> {
    let holder = |queues: QueueData| {
        let group = route
            .broker_datas
            .iter()
            .find(|it| it.broker_name == queues.broker_name)?;
        let urls = (group.broker_addrs.values()).filter_map(|it| route.filter_server_table.get(it));
        let addrs = urls
            .flatten()
            .filter_map(|url| url.strip_prefix(GRPC_SCHEME));
        let addrs: BTreeSet<_> = addrs.map(String::from).collect();
        // A standby name leads to a node that is listed under its group's own.
        let is_standby = queues.broker_name.contains(STANDBY_INFIX);
        (!addrs.is_empty() && !is_standby).then_some(Holder { queues, addrs })
    };
    route
        .queue_datas
        .iter()
        .cloned()
        .filter_map(holder)
        .collect()
}

fn endpoints(addr: &str) -> Option<Endpoints> {
    let (host, port) = addr.rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']).to_owned();
    let scheme = match host.parse() {
        Ok(IpAddr::V4(_)) => AddressScheme::IPv4,
        Ok(IpAddr::V6(_)) => AddressScheme::IPv6,
        Err(_) => AddressScheme::DomainName,
    };
    let port = port.parse().ok()?;
    Some(Endpoints {
        scheme: scheme.into(),
        addresses: vec![Address { host, port }],
    })
}

impl Service {
    pub(super) async fn holders(&self, topic: &str) -> Result<Holders, Fault> {
        if let Some((asked, holders)) = self.routes.0.lock().get_mut(topic) {
            if asked.elapsed() < MAX_AGE {
                return Ok(holders.clone());
            }
            // Others go by the old one while this call asks.
            *asked = Instant::now();
        }
        self.latest_holders(topic).await
    }

    /// A name server that is down, or has just restarted, must not move message groups to other
    /// queues. So the last route stands in for none.
    async fn latest_holders(&self, topic: &str) -> Result<Holders, Fault> {
        let (mut holders, silence) = match self.broker.route(topic).await {
            Ok(route) => (holders_in(route), None),
            Err(refusal) if refusal.code == response::TOPIC_NOT_EXIST => (Vec::new(), None),
            Err(_) if self.broker.config().namesrv_addrs.is_empty() => (Vec::new(), None),
            Err(refusal) => (Vec::new(), Some(refusal)),
        };
        if holders.is_empty() {
            let last = self.routes.0.lock().get(topic).map(|it| it.1.clone());
            if let Some(last) = last.filter(|_| silence.is_some() || self.broker.has_topic(topic)) {
                return Ok(last);
            }
            self.routes.0.lock().remove(topic);
            silence.map_or(Ok(()), Err)?;
            // A topic is registered a moment after it is made.
            let own = Holder {
                queues: self.broker.own_queues(topic).await?,
                addrs: self.broker.config().grpc_addr().into_iter().collect(),
            };
            return Ok(vec![own].into());
        }
        holders.sort_by(|a, b| a.queues.broker_name.cmp(&b.queues.broker_name));
        let (holders, mut known) = (Arc::new(holders), self.routes.0.lock());
        if known.len() >= MAX_KNOWN_ROUTES {
            known.clear();
        }
        known.insert(topic.to_owned(), (Instant::now(), holders.clone()));
        Ok(holders)
    }

    pub(super) async fn route(
        &self,
        call: Call,
        request: QueryRouteRequest,
    ) -> Result<Vec<MessageQueue>, Fault> {
        let topic = topic_name(&request.topic)?;
        call.need(Need::SeeTopic(topic))?;
        let _room = self.broker.room_in(Lane::Clients).await?;
        let (holders, mut queues) = (self.latest_holders(topic).await?, Vec::new());
        for id in 0..MAX_LISTED_QUEUES {
            for holder in holders.iter() {
                let permission = match (
                    id < holder.count(perm::READ),
                    id < holder.count(perm::WRITE),
                ) {
                    (true, true) => Permission::ReadWrite,
                    (true, false) => Permission::Read,
                    (false, true) => Permission::Write,
                    (false, false) => continue,
                };
                let listed =
                    |permission| on_each_node(&request.topic, holder, id as i32, permission);
                if permission == Permission::Read || call.language().name() != "JAVA" {
                    queues.extend(listed(permission));
                    continue;
                }
                queues.extend(with_fallbacks(listed(Permission::Write).collect()));
                queues.extend(listed(Permission::Read).filter(|_| permission != Permission::Write));
            }
        }
        if queues.is_empty() {
            let cause = format!("the topic {topic:?} permits neither reading nor writing");
            return Err(Fault(Code::Forbidden, cause));
        }
        Ok(queues)
    }

    /// Leases keep consumers apart, so each gets every queue.
    pub(super) async fn assignments(
        &self,
        call: Call,
        request: QueryAssignmentRequest,
    ) -> Result<Vec<Assignment>, Fault> {
        let source = call.source(&request.group, &request.topic)?;
        let _room = self.broker.room_in(Lane::Clients).await?;
        let holders = self.latest_holders(&source.topic).await?;
        let readable = holders.iter().filter(|it| it.count(perm::READ) > 0);
        let queues = readable.flat_map(|it| on_each_node(&request.topic, it, -1, Permission::Read));
        let assignments: Vec<_> = queues
            .map(|it| Assignment {
                message_queue: Some(it),
            })
            .collect();
        if assignments.is_empty() {
            let cause = format!("the topic {:?} does not permit reading", source.topic);
            return Err(Fault(Code::Forbidden, cause));
        }
        Ok(assignments)
    }
}

/// Gives each node's entry the others' addresses too. Java repeats a FIFO send only under the same
/// name, but connects to whichever address answers. Only it takes such a list, and only of one IP family.
fn with_fallbacks(mut queues: Vec<MessageQueue>) -> Vec<MessageQueue> {
    let brokers = queues.iter_mut().filter_map(|it| it.broker.as_mut());
    let mut nodes: Vec<_> = brokers.filter_map(|it| it.endpoints.as_mut()).collect();
    let all_are = |scheme| nodes.iter().all(|it| it.scheme() == scheme);
    if all_are(AddressScheme::IPv4) || all_are(AddressScheme::IPv6) {
        let mut all: Vec<_> = nodes.iter().flat_map(|it| it.addresses.clone()).collect();
        // Lists that differ get a connection each.
        for node in &mut nodes {
            node.addresses.clone_from(&all);
            all.rotate_left(1);
        }
    }
    queues
}

fn on_each_node(
    topic: &Option<Resource>,
    holder: &Holder,
    id: i32,
    permission: Permission,
) -> impl Iterator<Item = MessageQueue> {
    // The broker checks the type, and says why it refuses one.
    let types = [
        MessageType::Normal,
        MessageType::Fifo,
        MessageType::Delay,
        MessageType::Transaction,
    ];
    holder.addrs.iter().filter_map(move |addr| {
        let broker = Broker {
            name: node_name(&holder.queues.broker_name, addr),
            id: 0,
            endpoints: Some(endpoints(addr)?),
        };
        Some(MessageQueue {
            topic: topic.clone(),
            id,
            permission: permission.into(),
            broker: Some(broker),
            accept_message_types: types.map(i32::from).into(),
        })
    })
}
