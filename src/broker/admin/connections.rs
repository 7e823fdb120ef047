//! Who is connected to the group: each client once, whichever nodes it talks to.
//!
//! A producer sends its heartbeats to one node, which after an election or behind a balancer need
//! not be the one that a tool asks. A consumer sends them to all, but a node that has just started
//! has yet to get one.

use std::collections::BTreeMap;

use serde_json::json;

use super::Errand;
use crate::broker::catalog::group_field;
use crate::broker::clients::Producer;
use crate::broker::{Broker, Handled, forbidden};
use crate::protocol::body::ConsumerConnection;
use crate::protocol::codes::response;
use crate::protocol::{Command, Refusal};

/// With ids of a usual length, not many more would fit a frame.
const MAX_PRODUCERS: usize = 100_000;

fn merged(mut ours: ConsumerConnection, theirs: ConsumerConnection) -> ConsumerConnection {
    ours.connection_set.extend(theirs.connection_set);
    for (topic, subscription) in theirs.subscription_table {
        ours.subscription_table.entry(topic).or_insert(subscription);
    }
    ours
}

impl Broker {
    pub(super) async fn consumer_connections(&self, request: &Command) -> Handled {
        let group = group_field(&request.fields, "consumerGroup")?;
        let _permit = self.admin.reports.acquire().await;
        let others = self.gather(Errand::Consumers {
            group: group.into(),
        });
        let others = others.await;
        let views = self.consumers.describe(group).into_iter().chain(others);
        let mut view = views.reduce(merged).ok_or_else(|| not_online(group))?;
        let clients = &mut view.connection_set;
        clients.sort_by(|a, b| a.client_id.cmp(&b.client_id));
        clients.dedup_by(|a, b| a.client_id == b.client_id);
        Ok(Command::success().with_json(&view))
    }

    pub(super) async fn producer_connections(&self, request: &Command) -> Handled {
        let group = group_field(&request.fields, "producerGroup")?;
        let _permit = self.admin.reports.acquire().await;
        let producers = self.producers(Some(group)).await?;
        if producers.is_empty() {
            let remark = format!("no producer of the group {group:?} has sent a heartbeat");
            return Err(Refusal::new(response::SYSTEM_ERROR, remark));
        }
        let clients: Vec<_> = producers.into_iter().map(|it| it.client).collect();
        Ok(Command::success().with_json(&json!({"connectionSet": clients})))
    }

    pub(super) async fn all_producers(&self) -> Handled {
        let _permit = self.admin.reports.acquire().await;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for producer in self.producers(None).await? {
            groups.entry(producer.group).or_default().push(json!({
                "clientId": producer.client.client_id,
                "remoteIP": producer.client.client_addr,
                "language": producer.client.language,
                "version": producer.client.version,
                "lastUpdateTimestamp": producer.heard_millis,
            }));
        }
        Ok(Command::success().with_json(&BTreeMap::from([("data", groups)])))
    }

    /// Each as of its latest heartbeat to any node.
    async fn producers(&self, group: Option<&str>) -> Result<Vec<Producer>, Refusal> {
        let others = self.gather::<Vec<Producer>>(Errand::Producers {
            group: group.map(String::from),
        });
        let mut all = others.await.concat();
        all.extend(self.own_producers(group));
        if all.len() > MAX_PRODUCERS {
            return Err(forbidden(format!(
                "over {MAX_PRODUCERS} producers are too many to list"
            )));
        }
        all.sort_by(|a, b| (a.key().cmp(&b.key())).then(b.heard_millis.cmp(&a.heard_millis)));
        all.dedup_by(|a, b| a.key() == b.key());
        Ok(all)
    }

    pub(super) fn own_producers(&self, group: Option<&str>) -> Vec<Producer> {
        self.clients.producers(group, MAX_PRODUCERS + 1)
    }
}

fn not_online(group: &str) -> Refusal {
    Refusal::new(
        response::CONSUMER_NOT_ONLINE,
        format!("no consumer of the group {group:?} is connected"),
    )
}
