//! Operators' requests about the group, and leaving it without clients noticing.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Broker, Handled, invalid};
use crate::config::{Mode, Peer};
use crate::protocol::{Command, clip};
use crate::replication::{GroupChange, Progress};

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const GRPC_QUIET_TIME: Duration = Duration::from_secs(3);

impl Broker {
    pub(super) async fn manage_group(&self, request: &Command) -> Handled {
        let node = || request.fields.require("node");
        let number = || match &self.config.mode {
            Mode::Raft(raft) => raft.number_of(node()?).map_err(invalid),
            _ => Peer::parse_number(node()?).map_err(invalid),
        };
        let change = match request.fields.require("action")? {
            "list" => GroupChange::List,
            "add" => {
                let Peer { number, addr, .. } = Peer::parse(node()?).map_err(invalid)?;
                GroupChange::Add { number, addr }
            }
            "remove" => GroupChange::Remove { number: number()? },
            "replace" => GroupChange::Replace { number: number()? },
            "transfer" => GroupChange::TransferLead { number: number()? },
            "promote" => GroupChange::Promote {
                force: request.fields.flag("force"),
            },
            other => return Err(invalid(format!("the action {:?} is unknown", clip(other)))),
        };
        let members = match self.replicator.manage(change).await? {
            Progress::Done(members) => members,
            Progress::Working(state) => return Ok(Command::success().with("pending", state)),
            Progress::Refused(cause) => return Err(invalid(cause)),
        };
        let rows = members.into_iter().map(|member| {
            let condition = match member.health {
                None => "unreachable",
                Some(health) if health.disk_hung => "disk-hung",
                Some(health) if health.disk_full => "disk-full",
                Some(health) if health.stopping => "stopping",
                Some(_) => "ok",
            };
            let role = match (member.leads, member.voter) {
                (true, _) => "leader",
                (_, true) => "voter",
                _ => "learner",
            };
            json!({
                "node": member.name,
                "address": member.addr,
                "role": role,
                "condition": condition,
                "applied": member.applied,
                "diskUsedPercent": member.health.map(|health| health.disk_used_percent),
            })
        });
        Ok(Command::success().with_json(&json!({"members": rows.collect::<Vec<_>>()})))
    }

    /// Passes the lead on, leaves the routes, and starts steering consumers to another node.
    pub async fn step_aside(&self) {
        self.replicator.hand_over().await;
        self.leaving.cancel();
    }

    /// Resolves when this node has stepped aside, if there is another for its clients to move to.
    pub async fn replaced(&self) {
        self.leaving.cancelled().await;
        if self.replicator.staying().is_none() {
            std::future::pending().await
        }
    }

    /// gRPC clients stay connected to a node that they no longer use, so their calls count instead.
    pub fn note_grpc_work(&self) {
        *self.last_grpc_work.lock() = Some(Instant::now());
    }

    /// Resolves when no client is left, or there is no other node for them to move to.
    pub async fn drained(&self) {
        let is_used = || {
            let last_call = *self.last_grpc_work.lock();
            self.connections.load(Ordering::Relaxed) > 0
                || last_call.is_some_and(|it| it.elapsed() < GRPC_QUIET_TIME)
        };
        while is_used() && self.replicator.staying().is_some() {
            sleep(DRAIN_CHECK_INTERVAL).await;
        }
    }
}
