//! Watches the group: who leads, how each node is doing, and whether the lead should move.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::RaftNode;
use super::messages::{Request, Response};
use super::network::Channel;
use super::roster::number_of;
use super::types::Raft;
use crate::replication::health::SAMPLE_INTERVAL;
use crate::replication::{Census, Health, Role, Standing};
use crate::store::log::Position;

const REPORT_TIMEOUT: Duration = Duration::from_millis(400);
const POLLS_BEFORE_SILENCE: u64 = 2;
/// A node further behind would keep the group waiting while it takes over.
const MAX_SUCCESSOR_LAG_ENTRIES: u64 = 256;
/// So that a node that keeps restarting does not keep taking the lead.
const PREFERRED_SETTLING_TIME: Duration = Duration::from_secs(3);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub health: Health,
    pub term: u64,
    pub leads: bool,
    pub applied: u64,
    pub digest: u64,
    pub members: Vec<u64>,
    /// How far it has applied.
    pub position: Position,
    /// How far the node that asked had, when it asked.
    #[serde(skip)]
    pub asked_at: Position,
}

/// The membership in force, as far as this node knows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roll {
    pub addresses: BTreeMap<u64, String>,
    pub voters: Vec<u64>,
}

impl RaftNode {
    pub(super) fn report(&self) -> Report {
        let role = *self.role.borrow();
        let (applied, digest) = {
            let image = self.machine.view();
            (image.end, image.state.digest)
        };
        Report {
            health: self.vitals.now(),
            term: role.term,
            leads: role.leads(),
            applied: applied.next_index(),
            position: applied.position,
            asked_at: Position::default(),
            digest,
            members: self.roll.borrow().addresses.keys().copied().collect(),
        }
    }

    /// Asks every other member, and returns the reports that came in time.
    pub(super) async fn poll(&self) -> BTreeMap<u64, Report> {
        let asked_at = self.machine.view().end.position;
        let ask = |node| async move {
            let call = self
                .link(node, Channel::Votes)
                .call(Request::Report, Vec::new());
            match timeout(REPORT_TIMEOUT, call).await.ok()?.ok()?.head {
                Response::Report(report) => Some((node, Report { asked_at, ..report })),
                _ => None,
            }
        };
        join_all(self.others().into_iter().map(ask))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// Publishes the leader and this node's role until Raft stops.
    pub(super) async fn track_role(&self, raft: &Raft) {
        let mut metrics = raft.server_metrics();
        let mut applied = self.machine.watch_applied();
        let mut reports = self.reports.subscribe();
        loop {
            let now = metrics.borrow_and_update().clone();
            let members = &now.membership_config;
            let roll = Roll {
                addresses: members
                    .nodes()
                    .map(|(&node, info)| (node, info.addr.clone()))
                    .collect(),
                voters: members.voter_ids().collect(),
            };
            let (mut term, mut leader) = (now.vote.leader_id.term, now.current_leader);
            let mut member = roll.addresses.contains_key(&now.id);
            // Raft does not tell a node that was removed, and one whose disk hangs cannot save
            // the news of a later term. The leader's report tells both.
            let leading = |(_, report): &(&u64, &Report)| report.leads && report.term >= term;
            if let Some((&node, report)) = reports
                .borrow_and_update()
                .iter()
                .filter(leading)
                .max_by_key(|(_, it)| it.term)
            {
                member &= report.members.contains(&now.id);
                if report.term > term {
                    (term, leader) = (report.term, Some(node));
                }
            }
            let elected = leader == Some(now.id);
            let caught_up = applied
                .borrow_and_update()
                .after
                .is_some_and(|id| id.term == term);
            let standing = match leader {
                _ if !member => Standing::Joining,
                _ if elected && caught_up => Standing::Leader,
                Some(_) if !elected => Standing::Follower,
                _ => Standing::Candidate,
            };
            let role = Role {
                standing,
                term,
                leader: leader.map(number_of),
                voters: roll.voters.len(),
            };
            if !roll.addresses.is_empty() && *self.roll.borrow() != roll {
                self.network.retain(&roll.addresses);
                self.roll.send_replace(roll);
            }
            self.leader
                .send_if_modified(|old| std::mem::replace(old, leader) != leader);
            if self
                .role
                .send_if_modified(|old| std::mem::replace(old, role) != role)
            {
                tracing::info!(
                    term,
                    leader = role.leader,
                    voters = role.voters,
                    "now {standing:?}"
                );
            }
            tokio::select! {
                changed = metrics.changed() => if changed.is_err() { return },
                _ = applied.changed(), if elected && !caught_up => {}
                _ = reports.changed() => {}
            }
        }
    }

    /// Never returns.
    pub(super) async fn watch_group(&self, raft: &Raft) {
        let own = *raft.node_id();
        let (mut preferred_since, mut lonely_polls) = (None, 0);
        loop {
            let reports = self.poll().await;
            let report = self.report();
            let voters = self.roll.borrow().voters.clone();
            let heard = reports
                .iter()
                .chain([(&own, &report)])
                .filter(|(node, _)| voters.contains(node));
            self.census.send_replace(Census {
                heard: heard.map(|(_, report)| report.health).collect(),
                voters: voters.len(),
            });
            // A leader that can send but not hear must fall silent, or nobody can replace it. openraft's own
            // check would also silence one whose lease lapsed in a short stall, and so cause an election.
            let lonely = self.leads(raft) && !self.census.borrow().has_majority();
            lonely_polls = if lonely { lonely_polls + 1 } else { 0 };
            raft.runtime_config()
                .heartbeat(lonely_polls < POLLS_BEFORE_SILENCE);
            let differs = |theirs: &Report| {
                theirs.leads && theirs.applied == report.applied && theirs.digest != report.digest
            };
            if reports.values().any(differs) {
                self.env.fatal.raise(format!(
                    "this node's state differs from the leader's after {} entries",
                    report.applied
                ));
            }

            let successors = self.successors(&reports);
            let preferred = successors.iter().copied().find(|&node| {
                Some(number_of(node)) == self.config.preferred_leader()
                    && !reports[&node].health.disk_hung_lately
            });
            preferred_since = preferred.and(preferred_since.or(Some(Instant::now())));
            self.reports.send_replace(reports);
            let successor = match report.health.can_lead() {
                true => preferred.filter(|_| {
                    preferred_since.is_some_and(|since| since.elapsed() >= PREFERRED_SETTLING_TIME)
                }),
                false => successors.first().copied(),
            };
            if let Some(successor) = successor.filter(|_| self.leads(raft)) {
                self.pass_lead(raft, successor).await;
            }
            sleep(SAMPLE_INTERVAL).await;
        }
    }

    pub(super) fn leads(&self, raft: &Raft) -> bool {
        *self.leader.borrow() == Some(*raft.node_id())
    }

    /// The voters that could take the lead now, best first.
    pub(super) fn successors(&self, reports: &BTreeMap<u64, Report>) -> Vec<u64> {
        let voters = self.roll.borrow().voters.clone();
        let applied = self.machine.view().end.next_index();
        let fit = |(node, report): &(&u64, &Report)| {
            voters.contains(node)
                && report.health.can_lead()
                && report.applied + MAX_SUCCESSOR_LAG_ENTRIES >= applied
        };
        let mut fit: Vec<_> = reports.iter().filter(fit).collect();
        fit.sort_by_key(|&(&node, report)| {
            let preferred = Some(number_of(node)) == self.config.preferred_leader();
            (
                report.health.disk_hung_lately,
                !preferred,
                std::cmp::Reverse(report.applied),
            )
        });
        fit.into_iter().map(|(&node, _)| node).collect()
    }

    /// Returns once another node leads, or after a while.
    pub(super) async fn pass_lead(&self, raft: &Raft, successor: u64) {
        // A signal and the health check may both ask, and must not name two successors.
        let _alone = self.passing_lead.lock().await;
        if !self.leads(raft) {
            return;
        }
        tracing::info!(health = ?self.vitals.now(), "passing the lead to node {}", number_of(successor));
        let passed = async {
            let _ = raft.trigger().transfer_leader(successor).await;
            let other = |leader: &Option<u64>| leader.is_some_and(|node| node != *raft.node_id());
            let _ = self.leader.subscribe().wait_for(other).await;
        };
        let _ = timeout(HANDOVER_TIMEOUT, passed).await;
    }

    /// Passes the lead on, if this node has it and another can take it.
    pub(super) async fn step_aside(&self) {
        self.vitals.mark_stopping();
        let Some(raft) = self.raft.get() else { return };
        let reports = self.poll().await;
        let successor = self.successors(&reports).first().copied();
        self.reports.send_replace(reports);
        if let Some(successor) = successor.filter(|_| self.leads(raft)) {
            self.pass_lead(raft, successor).await;
        }
    }

    /// The number of a node that is staying, the leader if possible.
    pub(super) fn staying_node(&self) -> Option<u32> {
        let reports = self.reports.borrow();
        let staying = reports.iter().filter(|(_, report)| !report.health.stopping);
        staying
            .max_by_key(|(_, report)| (!report.health.disk_hung, report.leads))
            .map(|(&node, _)| number_of(node))
    }
}
