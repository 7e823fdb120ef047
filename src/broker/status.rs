//! Reports: this node's standing, and a topic's queues.

use serde_json::json;

use super::catalog::topic_field;
use super::{Broker, Handled};
use crate::config::Mode;
use crate::protocol::Command;
use crate::protocol::body::KvTable;
use crate::protocol::json::object_keyed_map;
use crate::replication::Standing;

use crate::store::log::Boundary;

impl Broker {
    /// Needs no leader, so it answers when it is needed most.
    pub(super) fn runtime_info(&self) -> Command {
        let role = *self.replicator.role().borrow();
        let (applied, digest, halves) = {
            let image = self.machine.view();
            (
                image.end,
                image.state.digest,
                image.state.parked.halves.len(),
            )
        };
        let (self_id, leader_id) = match &self.config.mode {
            Mode::Single | Mode::Classic(_) => Default::default(),
            Mode::Raft(raft) => (
                raft.self_name.clone(),
                role.leader.map(|number| raft.name_of(number)),
            ),
        };
        let standing = match role.standing {
            Standing::Single => "single",
            Standing::Leader => "leader",
            Standing::Follower => "follower",
            Standing::Candidate => "candidate",
            Standing::Joining => "joining",
            Standing::Master => "master",
            Standing::Slave { .. } => "slave",
        };
        let index = |end: Boundary| end.after.map_or("-1".into(), |id| id.index.to_string());
        let log = self.machine.log();
        let table = [
            (
                "brokerVersionDesc",
                format!("keelmq {}", env!("CARGO_PKG_VERSION")),
            ),
            ("role", standing.into()),
            ("selfId", self_id),
            ("leaderId", leader_id.unwrap_or_default()),
            ("term", role.term.to_string()),
            ("lastLogIndex", index(log.end())),
            ("appliedIndex", index(applied)),
            ("commitLogMinOffset", log.start().position.to_string()),
            ("commitLogMaxOffset", log.end().position.to_string()),
            ("commitLogWrittenOffset", log.written().to_string()),
            ("commitLogSyncedOffset", log.synced().to_string()),
            ("coldReadBytes", self.cold.total_bytes().to_string()),
            ("openTransactions", halves.to_string()),
            ("stateDigest", format!("{digest:016x}")),
        ];
        let table = table
            .into_iter()
            .chain(self.replicator.figures())
            .chain(self.stats.figures())
            .chain(self.figures_for_tools())
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        Command::success().with_json(&KvTable { table })
    }

    pub(super) async fn topic_stats(&self, request: &Command) -> Handled {
        let name = topic_field(&request.fields)?;
        let _turn = self.begin_report().await?;
        let queues = self.queues_of(&self.machine.view(), name)?;
        let mut rows = Vec::new();
        for (label, queue) in queues {
            let updated = self
                .store_time(&queue, queue.bounds.end.checked_sub(1))
                .await?;
            let row = json!({
                "minOffset": queue.bounds.start,
                "maxOffset": queue.bounds.end,
                "lastUpdateTimestamp": updated.unwrap_or(0),
            });
            rows.push((label, row));
        }
        let rate = self.minute_rates("TOPIC_PUT_NUMS", vec![name.into()]).await;
        let (rate, table) = (rate.first().unwrap_or(&0.0), object_keyed_map(rows));
        Ok(Command::success().with_body(format!(
            r#"{{"offsetTable":{table},"topicPutTps":{rate:.2}}}"#
        )))
    }
}
