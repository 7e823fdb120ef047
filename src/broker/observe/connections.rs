//! The clients that are connected to this node, counted as RocketMQ's metrics count them.

use std::collections::BTreeMap;

use super::Observer;
use crate::protocol::body::ConsumeType;

#[derive(Default)]
pub struct Connections {
    /// By language and protocol. A connection counts once for each of its groups.
    pub producers: BTreeMap<(String, &'static str), usize>,
    /// By group, language, mode and protocol.
    pub consumers: BTreeMap<(String, String, &'static str, &'static str), usize>,
}

impl Observer {
    /// Visits every client, so it is not for an async worker.
    pub fn connections(&self) -> Connections {
        let (broker, mut counts) = (&self.broker, Connections::default());
        for producer in broker.clients.producers(None, usize::MAX) {
            let language = producer.client.language.to_lowercase();
            let key = (language, protocol_name(producer.is_grpc));
            *counts.producers.entry(key).or_default() += 1;
        }
        let groups: Vec<_> = broker.machine.view().state.groups.keys().cloned().collect();
        for group in groups {
            let members: Vec<_> = broker.consumers.each_member(&group, |it| {
                let client = it.library.describe(&it.client_id, &it.link);
                (
                    client.language.to_lowercase(),
                    mode_name(it.consume_type),
                    it.link.is_grpc(),
                )
            });
            for (language, mode, is_grpc) in members {
                let key = (group.clone(), language, mode, protocol_name(is_grpc));
                *counts.consumers.entry(key).or_default() += 1;
            }
        }
        counts
    }
}

fn protocol_name(is_grpc: bool) -> &'static str {
    if is_grpc { "grpc_v2" } else { "remoting" }
}

fn mode_name(consume_type: ConsumeType) -> &'static str {
    match consume_type {
        ConsumeType::Pull => "pull",
        ConsumeType::Push => "push",
        ConsumeType::Pop => "pop",
    }
}
