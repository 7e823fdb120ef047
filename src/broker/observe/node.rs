//! A node's standing in its group, and whether clients should be sent to it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;

use super::Observer;
use crate::replication::{Replica, Role, Standing};

/// A follower that is further behind is still catching up. One that keeps up stays well within it.
const MAX_READY_LAG_BYTES: u64 = 64 << 20;

pub const ROLES: [&str; 7] = [
    "single",
    "leader",
    "follower",
    "candidate",
    "joining",
    "master",
    "slave",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub cluster: String,
    pub broker_name: String,
    pub name: String,
    pub role: &'static str,
    pub leads: bool,
    pub term: u64,
    pub elections: u64,
    pub not_ready: Option<String>,
    pub replicas: Vec<ReplicaReport>,
    pub permission: u32,
    pub connections: usize,
    pub topics: usize,
    pub groups: usize,
    pub timers: usize,
    pub open_transactions: usize,
    pub log_bytes: u64,
    pub unsynced_bytes: u64,
    pub unapplied_bytes: u64,
    pub disk_used_percent: u8,
    pub disk_full: bool,
    pub disk_stall_seconds: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaReport {
    pub name: String,
    pub is_own: bool,
    pub answers: bool,
    leads: bool,
    is_learner: bool,
    condition: &'static str,
    pub lag_bytes: Option<u64>,
    disk_used_percent: Option<u8>,
}

/// What readiness is judged on.
struct Situation {
    role: Role,
    replicas: Vec<Replica>,
    has_majority: bool,
    is_leaving: bool,
}

impl Situation {
    fn own(&self) -> Option<&Replica> {
        self.replicas.iter().find(|it| it.is_own)
    }

    /// A full disk is no reason: the node still serves consumers. Nor is a slave's lost master,
    /// since that is when its readers need it.
    fn readiness(&self) -> Result<(), String> {
        let health = self.own().and_then(|own| own.health).unwrap_or_default();
        let lag = self.own().and_then(|own| own.lag_bytes(&self.replicas));
        let hears_leader = self.replicas.iter().any(|it| it.leads);
        let cause = match (self.role.standing, lag) {
            _ if self.is_leaving || health.stopping => "the node is stopping",
            _ if health.disk_hung => "the disk does not answer",
            (Standing::Joining, _) => "the node is not a member of its group yet",
            (Standing::Candidate, _) => "the group has no leader",
            (Standing::Leader, _) if !self.has_majority => "the leader hears no majority",
            (Standing::Follower, _) if !hears_leader => "the leader does not answer",
            (Standing::Follower, Some(lag)) if lag > MAX_READY_LAG_BYTES => {
                return Err(format!("the node is catching up, {lag} bytes behind"));
            }
            _ => return Ok(()),
        };
        Err(cause.into())
    }
}

fn role_name(standing: Standing) -> &'static str {
    let [single, leader, follower, candidate, joining, master, slave] = ROLES;
    match standing {
        Standing::Single => single,
        Standing::Leader => leader,
        Standing::Follower => follower,
        Standing::Candidate => candidate,
        Standing::Joining => joining,
        Standing::Master => master,
        Standing::Slave { .. } => slave,
    }
}

fn report_on(replica: &Replica, group: &[Replica]) -> ReplicaReport {
    ReplicaReport {
        name: replica.name.clone(),
        is_own: replica.is_own,
        answers: replica.answers,
        leads: replica.leads,
        is_learner: replica.is_learner,
        condition: match replica.health {
            _ if !replica.answers => "unreachable",
            Some(health) if health.disk_hung => "disk hung",
            Some(health) if health.disk_full => "disk full",
            Some(health) if health.stopping => "stopping",
            _ => "ok",
        },
        lag_bytes: replica.lag_bytes(group),
        disk_used_percent: replica.health.map(|health| health.disk_used_percent),
    }
}

impl Observer {
    fn situation(&self) -> Situation {
        let broker = &self.broker;
        let role = *broker.role.borrow();
        let has_majority = broker.census.borrow().has_majority();
        Situation {
            role,
            replicas: broker.replicator.replicas(),
            has_majority,
            is_leaving: broker.leaving.is_cancelled(),
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.situation().readiness()
    }

    /// A leader that has been cut off does not pass, though it has yet to hear of its successor.
    pub fn leadership(&self) -> Result<(), String> {
        let situation = self.situation();
        situation.readiness()?;
        match situation.role.leads() {
            true => Ok(()),
            false => Err(format!(
                "the node is a {}",
                role_name(situation.role.standing)
            )),
        }
    }

    pub fn node(&self) -> NodeReport {
        let (broker, situation) = (&self.broker, self.situation());
        let (log, own) = (broker.machine.log(), situation.own());
        let health = own.and_then(|own| own.health).unwrap_or_default();
        let (start, end, synced) = (log.start().position, log.end().position, log.synced());
        let disk_stall_seconds = log
            .stuck_for()
            .max(self.meters().syncing_for())
            .as_secs_f64();
        let replicas = situation.replicas.iter();
        let image = broker.machine.view();
        NodeReport {
            cluster: broker.config.cluster_name.clone(),
            broker_name: broker.config.broker_name.clone(),
            name: own.map(|own| own.name.clone()).unwrap_or_default(),
            role: role_name(situation.role.standing),
            leads: situation.role.leads(),
            term: situation.role.term,
            elections: self.elections.load(Ordering::Relaxed),
            not_ready: situation.readiness().err(),
            replicas: replicas
                .map(|it| report_on(it, &situation.replicas))
                .collect(),
            permission: broker.permission(),
            connections: broker.connections.load(Ordering::Relaxed),
            topics: image.state.topics.len(),
            groups: image.state.groups.len(),
            timers: image.state.parked.timers.len(),
            open_transactions: image.state.parked.halves.len(),
            log_bytes: end.0.saturating_sub(start.0),
            unsynced_bytes: end.0.saturating_sub(synced.0),
            unapplied_bytes: end.0.saturating_sub(image.end.position.0),
            disk_used_percent: health.disk_used_percent,
            disk_full: health.disk_full,
            disk_stall_seconds,
        }
    }

    /// Counts the terms in which this node learns of a leader.
    pub(super) async fn count_elections(self: Arc<Self>) {
        let (mut roles, mut counted) = (self.broker.role.clone(), 0);
        let is_new = |role: &Role, counted| role.leader.is_some() && role.term > counted;
        while let Ok(term) = (roles.wait_for(|role| is_new(role, counted)).await).map(|it| it.term)
        {
            counted = term;
            self.elections.fetch_add(1, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_is_ready_only_near_a_leader_that_answers() {
        let replica = |is_own, leads, ahead_bytes| Replica {
            name: String::new(),
            is_own,
            answers: true,
            leads,
            is_learner: false,
            ahead_bytes: Some(ahead_bytes),
            health: None,
        };
        let beside = |other| {
            let situation = Situation {
                role: Role {
                    standing: Standing::Follower,
                    term: 2,
                    leader: Some(1),
                    voters: 3,
                },
                replicas: vec![replica(true, false, 0), other],
                has_majority: true,
                is_leaving: false,
            };
            situation.readiness().err().unwrap_or_default()
        };
        assert_eq!(beside(replica(false, true, 64 << 20)), "");
        assert_eq!(beside(replica(false, true, -(65 << 20))), "");
        assert!(beside(replica(false, true, 65 << 20)).contains("catching up, 68157440 bytes"));
        assert_eq!(
            beside(replica(false, false, 0)),
            "the leader does not answer"
        );
    }
}
