//! Sharing out a topic's queues for remoting consumers that leave it to a broker, and telling them
//! whether to pull or to pop.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::{Source, check_source};
use crate::broker::guard::body;
use crate::broker::{Broker, Handled, forbidden, invalid};
use crate::protocol::body::MessageModel;
use crate::protocol::message::names;
use crate::protocol::{Command, Refusal, clip, perm};
use crate::state::Operation;
use crate::state::leases::RequestMode;

const MAX_REQUEST_MODES: usize = 100_000;
const ALL_QUEUES: i64 = -1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AssignmentQuery {
    pub topic: String,
    pub consumer_group: String,
    client_id: String,
    strategy_name: String,
    #[serde(default)]
    message_model: MessageModel,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModeChange {
    topic: String,
    consumer_group: String,
    mode: String,
    #[serde(default)]
    pop_share_queue_num: i32,
}

/// Which of so many consumers gets a queue.
type Strategy = fn(queue: usize, queues: usize, consumers: usize) -> usize;

fn strategy(name: &str) -> Result<Strategy, Refusal> {
    match name {
        // Runs of queues, the first of which take the remainder.
        "AVG" => Ok(|queue, queues, consumers| {
            let (least, longer) = (queues / consumers, queues % consumers);
            match queue.checked_sub(longer * (least + 1)) {
                None => queue / (least + 1),
                Some(past) => longer + past / least,
            }
        }),
        "AVG_BY_CIRCLE" => Ok(|queue, _, consumers| queue % consumers),
        other => Err(invalid(format!(
            "a broker assigns queues by AVG or AVG_BY_CIRCLE, not by {:?}",
            clip(other)
        ))),
    }
}

impl Broker {
    pub(in crate::broker) async fn assignment(&self, request: &Command) -> Handled {
        let asked: AssignmentQuery = body(request)?;
        let source = Source {
            group: asked.consumer_group,
            topic: asked.topic,
        };
        check_source(&source)?;
        let broadcasts = asked.message_model == MessageModel::Broadcasting;
        let stored = self.machine.view().state.leases.modes.get(&source).copied();
        let mode = match stored {
            _ if broadcasts || names::group_of_retry_topic(&source.topic).is_some() => {
                RequestMode::Pull
            }
            Some(mode) => mode,
            None if self.config.pops_by_default => pop_sharing(self.config.default_pop_share),
            None => RequestMode::Pull,
        };
        let mut groups = self.route(&source.topic).await?.queue_datas;
        groups.retain(|it| it.perm & perm::READ != 0 && it.read_queue_nums > 0);
        groups.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
        let ids = |count| (0..count).map(i64::from);
        let each = groups
            .iter()
            .flat_map(|it| ids(it.read_queue_nums).map(|id| (&it.broker_name, id)));
        let mut queues: Vec<_> = each.collect();

        let consumers = self.remoting_consumer_ids(&source.group);
        let others = match mode {
            RequestMode::Pull => 0,
            RequestMode::Pop { shared_with: 0 } => usize::MAX,
            RequestMode::Pop { shared_with } => shared_with as usize,
        };
        let takes_all =
            others >= consumers.len().saturating_sub(1) || consumers.len() > queues.len();
        if mode != RequestMode::Pull && takes_all {
            queues = groups
                .iter()
                .map(|it| (&it.broker_name, ALL_QUEUES))
                .collect();
        } else if !broadcasts {
            let owner = strategy(&asked.strategy_name)?;
            keep_share(&mut queues, owner, &consumers, &asked.client_id, others);
        }
        let mode = if mode == RequestMode::Pull {
            "PULL"
        } else {
            "POP"
        };
        let assignments = queues.into_iter().map(|(broker, id)| {
            let queue = json!({"topic": source.topic, "brokerName": broker, "queueId": id});
            json!({"messageQueue": queue, "mode": mode})
        });
        let assignments: Vec<_> = assignments.collect();
        Ok(Command::success().with_json(&json!({"messageQueueAssignments": assignments})))
    }

    pub(in crate::broker) async fn set_request_mode(&self, request: &Command) -> Handled {
        let change: ModeChange = body(request)?;
        let source = Source {
            group: change.consumer_group,
            topic: change.topic,
        };
        check_source(&source)?;
        if names::group_of_retry_topic(&source.topic).is_some() {
            return Err(forbidden("a retry topic is always pulled"));
        }
        let mode = match &*change.mode {
            "PULL" => RequestMode::Pull,
            "POP" => pop_sharing(change.pop_share_queue_num),
            other => {
                return Err(invalid(format!(
                    "the mode is {:?}, not PULL or POP",
                    clip(other)
                )));
            }
        };
        let modes = self.machine.view().state.leases.modes.clone();
        if modes.len() >= MAX_REQUEST_MODES && !modes.contains_key(&source) {
            return Err(forbidden(format!(
                "the broker has reached its limit of {MAX_REQUEST_MODES} request modes"
            )));
        }
        self.change(Operation::SetRequestMode(source, mode)).await?;
        Ok(Command::success())
    }
}

fn pop_sharing(others: i32) -> RequestMode {
    let shared_with = others.max(0) as u32;
    RequestMode::Pop { shared_with }
}

/// Keeps the client's own queues, and those of the `others` that follow it.
fn keep_share<T>(
    queues: &mut Vec<T>,
    owner: Strategy,
    consumers: &BTreeSet<String>,
    client_id: &str,
    others: usize,
) {
    let Some(rank) = consumers.iter().position(|it| it == client_id) else {
        return queues.clear();
    };
    let (count, members, mut numbers) = (queues.len(), consumers.len(), 0..);
    let distance = |queue| (owner(queue, count, members) + members - rank) % members;
    queues.retain(|_| {
        numbers
            .next()
            .is_some_and(|queue| distance(queue) <= others)
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(name: &str, queues: usize, others: usize) -> [Vec<usize>; 4] {
        let consumers = ["a", "b", "c"].map(String::from).into();
        ["a", "b", "c", "stranger"].map(|client| {
            let mut kept: Vec<_> = (0..queues).collect();
            keep_share(
                &mut kept,
                strategy(name).unwrap(),
                &consumers,
                client,
                others,
            );
            kept
        })
    }

    #[test]
    fn queues_are_shared_as_clients_would() {
        assert_eq!(
            shares("AVG", 8, 0),
            [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7], vec![]]
        );
        assert_eq!(shares("AVG", 2, 0), [vec![0], vec![1], vec![], vec![]]);
        assert_eq!(
            shares("AVG_BY_CIRCLE", 4, 0),
            [vec![0, 3], vec![1], vec![2], vec![]]
        );
        assert_eq!(
            shares("AVG", 3, 1),
            [vec![0, 1], vec![1, 2], vec![0, 2], vec![]]
        );
    }
}
