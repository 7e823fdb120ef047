//! Operators' changes to the group, carried out by the leader.
//!
//! Each call takes the next step and says whether more remain. So a change can be repeated,
//! and one that a failover interrupted is finished by asking again.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, LogIdOptionExt};
use tokio::time::timeout;

use super::roster::number_of;
use super::types::Raft;
use super::{RaftNode, handshake};
use crate::replication::{GroupChange, MemberInfo, Progress};

const MAX_MEMBERS: usize = 9;
/// A voter that is further behind would hold commits up.
const MAX_PROMOTION_LAG_ENTRIES: u64 = 64;
const STEP_TIMEOUT: Duration = Duration::from_secs(2);

type Step = Result<Progress, String>;

impl RaftNode {
    /// `Err` says why the step could not be taken just now.
    pub(super) async fn manage_here(&self, raft: &Raft, change: GroupChange) -> Step {
        let step = async {
            self.read_index(raft).await?;
            match change {
                GroupChange::List => Ok(Progress::Done(self.members(raft).await)),
                GroupChange::Add { number, addr } => self.take_in(raft, number, Some(addr)).await,
                GroupChange::Replace { number } => self.take_in(raft, number, None).await,
                GroupChange::Remove { number } => self.remove(raft, number).await,
                GroupChange::TransferLead { number } => self.transfer(raft, number).await,
                GroupChange::Promote { .. } => Ok(Progress::Refused(
                    "a Raft group elects its leader; see `keelmq leader transfer`".into(),
                )),
            }
        };
        timeout(STEP_TIMEOUT, step)
            .await
            .unwrap_or_else(|_| Err("the change is not yet committed".into()))
    }

    async fn members(&self, raft: &Raft) -> Vec<MemberInfo> {
        let own = *raft.node_id();
        let mut reports = self.poll().await;
        reports.insert(own, self.report());
        let membership = raft.metrics().borrow_watched().membership_config.clone();
        let describe = |(&node, info): (&u64, &BasicNode)| MemberInfo {
            name: self.config.name_of(number_of(node)),
            addr: self.network.address(node, &info.addr).to_owned(),
            voter: membership.voter_ids().any(|voter| voter == node),
            leads: node == own,
            applied: reports
                .get(&node)
                .map(|report| report.applied.saturating_sub(1)),
            health: reports.get(&node).map(|report| report.health),
        };
        let mut members: Vec<_> = membership.nodes().map(describe).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        members
    }

    /// Adds a node, or with no address, puts it in the place of its former self.
    async fn take_in(&self, raft: &Raft, number: u32, new_addr: Option<String>) -> Step {
        let name = self.config.name_of(number);
        let membership = raft.metrics().borrow_watched().membership_config.clone();
        let namesakes: Vec<_> = membership
            .nodes()
            .filter(|&(&node, _)| number_of(node) == number)
            .collect();
        let addr = match (&new_addr, namesakes.first()) {
            (Some(addr), _) => addr.clone(),
            (None, Some((_, info))) => info.addr.clone(),
            (None, None) => {
                return Ok(Progress::Refused(format!(
                    "{name} is not a member; use `keelmq member add`"
                )));
            }
        };
        let dialled = self.network.address(number.into(), &addr);
        let greeted = handshake::dial(&*self.env.net, dialled, &self.roster).await;
        let hello = greeted
            .map_err(|cause| format!("cannot reach {name} at {dialled}: {cause}"))?
            .hello;
        let node = self
            .roster
            .admit(&hello)
            .await
            .map_err(|cause| format!("{name} at {dialled}: {cause}"))?;
        if number_of(node) != number {
            return Ok(Progress::Refused(format!(
                "node {} answers at {dialled}, not {name}",
                number_of(node)
            )));
        }
        let former: BTreeSet<_> = namesakes
            .iter()
            .map(|&(&node, _)| node)
            .filter(|&other| other != node)
            .collect();
        if new_addr.is_some() && !former.is_empty() {
            return Ok(Progress::Refused(format!(
                "{name} is a member, on another store; use `keelmq member replace`"
            )));
        }
        if former.contains(raft.node_id()) {
            return Ok(Progress::Refused(format!(
                "{name} is the leader, and another process answers for it"
            )));
        }
        if membership.get_node(&node).is_none() {
            if membership.nodes().count() - former.len() >= MAX_MEMBERS {
                return Ok(Progress::Refused(format!(
                    "a group has at most {MAX_MEMBERS} nodes"
                )));
            }
            raft.add_learner(node, BasicNode { addr }, false)
                .await
                .map_err(|error| error.to_string())?;
        }

        let metrics = raft.metrics().borrow_watched().clone();
        let matched = metrics
            .replication
            .and_then(|progress| progress.get(&node).copied())
            .flatten();
        let total = metrics.last_log_index.map_or(0, |index| index + 1);
        if node != *raft.node_id()
            && (matched.is_none() || matched.next_index() + MAX_PROMOTION_LAG_ENTRIES < total)
        {
            return Ok(Progress::Working(format!(
                "{name} has {} of {total} entries",
                matched.next_index()
            )));
        }
        self.set_voters(raft, &former, Some(node)).await
    }

    async fn remove(&self, raft: &Raft, number: u32) -> Step {
        let roll = self.roll.borrow().clone();
        let leaving: BTreeSet<_> = roll
            .addresses
            .into_keys()
            .filter(|&node| number_of(node) == number)
            .collect();
        let staying: Vec<_> = roll
            .voters
            .into_iter()
            .filter(|node| !leaving.contains(node))
            .collect();
        let reports = self.poll().await;
        let up = staying
            .iter()
            .filter(|&node| node == raft.node_id() || reports.contains_key(node))
            .count();
        if staying.is_empty() {
            return Ok(Progress::Refused("the last voter cannot be removed".into()));
        }
        if up <= staying.len() / 2 {
            return Err(format!(
                "only {up} of the {} voters that would remain are up",
                staying.len()
            ));
        }
        if leaving.contains(raft.node_id()) {
            let successor = self.successors(&reports).first().copied();
            self.pass_lead(raft, successor.ok_or("no other voter can take the lead")?)
                .await;
            return Ok(Progress::Working(
                "the lead is moving to another node first".into(),
            ));
        }
        self.set_voters(raft, &leaving, None).await
    }

    async fn set_voters(&self, raft: &Raft, leaving: &BTreeSet<u64>, joining: Option<u64>) -> Step {
        let membership = raft.metrics().borrow_watched().membership_config.clone();
        let configs = membership.get_joint_config();
        let newest = configs.last().into_iter().flatten().copied();
        let voters: BTreeSet<_> = newest
            .filter(|node| !leaving.contains(node))
            .chain(joining)
            .collect();
        if *configs != [voters.clone()] {
            raft.change_membership(voters, false)
                .await
                .map_err(|error| error.to_string())?;
        }
        let learners: BTreeSet<_> = raft
            .learner_ids()
            .filter(|node| leaving.contains(node))
            .collect();
        if !learners.is_empty() {
            let removal = raft.change_membership(ChangeMembers::RemoveNodes(learners), false);
            removal.await.map_err(|error| error.to_string())?;
        }
        // An earlier call may have proposed the change and not seen it committed.
        let metrics = raft.metrics().borrow_watched().clone();
        if metrics.committed_membership_config != metrics.membership_config
            || metrics.membership_config.get_joint_config().len() > 1
        {
            return Ok(Progress::Working("the change is not yet committed".into()));
        }
        Ok(Progress::Done(self.members(raft).await))
    }

    async fn transfer(&self, raft: &Raft, number: u32) -> Step {
        let name = self.config.name_of(number);
        if number_of(*raft.node_id()) == number {
            return Ok(Progress::Done(self.members(raft).await));
        }
        let voter = self
            .roll
            .borrow()
            .voters
            .iter()
            .copied()
            .find(|&node| number_of(node) == number);
        let Some(node) = voter else {
            return Ok(Progress::Refused(format!(
                "{name} is not a voter of this group"
            )));
        };
        if !self.successors(&self.poll().await).contains(&node) {
            return Err(format!(
                "{name} is down, behind or stopping, or its disk is full or hung"
            ));
        }
        self.pass_lead(raft, node).await;
        Ok(Progress::Working(format!("passing the lead to {name}")))
    }
}
