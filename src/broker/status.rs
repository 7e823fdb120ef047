//! Reports: this node's standing, a topic's queues, a group's progress.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::json;

use super::catalog::{FoundQueue, group_field, topic_field};
use super::{Broker, Handled};
use crate::config::Mode;
use crate::protocol::Command;
use crate::protocol::body::{KvTable, MessageQueue};
use crate::protocol::json::object_keyed_map;
use crate::replication::Standing;

use crate::store::log::Boundary;

impl Broker {
    /// Needs no leader, so it answers when it is needed most.
    pub(super) fn runtime_info(&self) -> Command {
        let role = *self.replicator.role().borrow();
        let (applied, digest) = {
            let image = self.machine.view();
            (image.end, image.state.digest)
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
            ("stateDigest", format!("{digest:016x}")),
        ];
        let table = table
            .into_iter()
            .chain(self.replicator.figures())
            .chain(self.stats.figures())
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        Command::success().with_json(&KvTable { table })
    }

    pub(super) async fn topic_stats(&self, request: &Command) -> Handled {
        let name = topic_field(&request.fields)?;
        let queues = self.look_up_latest(|image| self.queues_of(image, name));
        let mut rows = Vec::new();
        for (label, queue) in queues.await? {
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
        Ok(offset_table(rows))
    }

    pub(super) async fn consume_stats(&self, request: &Command) -> Handled {
        let group = group_field(&request.fields, "consumerGroup")?;
        let only = request
            .fields
            .get("topic")
            .filter(|topic| !topic.is_empty());
        self.settle_offsets().await;
        let queues = self.look_up_latest(|image| {
            let consumed = image.state.topics_consumed_by(group);
            let topics = image
                .state
                .topics
                .iter()
                .filter(|(_, topic)| consumed.contains(&topic.id));
            let topics: Vec<_> = match only {
                Some(only) => vec![only],
                None => topics.map(|(name, _)| name.as_str()).collect(),
            };
            let queues = topics
                .into_iter()
                .flat_map(|name| self.queues_of(image, name).unwrap_or_default());
            let with_offset = |(label, queue): (_, FoundQueue)| {
                (label, image.state.offset(group, queue.key), queue)
            };
            Ok(queues.map(with_offset).collect::<Vec<_>>())
        });
        let mut rows = Vec::new();
        for (label, offset, queue) in queues.await? {
            let offset = offset.unwrap_or(0);
            let row = json!({
                "brokerOffset": queue.bounds.end,
                "consumerOffset": offset,
                "pullOffset": offset,
                "lastTimestamp": self.store_time(&queue, offset.checked_sub(1)).await?.unwrap_or(0),
            });
            rows.push((label, row));
        }
        let topics: BTreeSet<_> = rows.iter().map(|(label, _)| label.topic.as_str()).collect();
        let rate = self.stats.consume_rate(group, topics.into_iter());
        let table = object_keyed_map(rows);
        Ok(Command::success().with_body(format!(
            r#"{{"consumeTps":{rate:.2},"offsetTable":{table}}}"#
        )))
    }
}

pub fn offset_table(rows: Vec<(MessageQueue, impl Serialize)>) -> Command {
    Command::success().with_body(format!(r#"{{"offsetTable":{}}}"#, object_keyed_map(rows)))
}
