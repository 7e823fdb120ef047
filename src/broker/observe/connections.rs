//! The clients that are connected to this node, counted as RocketMQ's metrics count them.

use std::collections::BTreeMap;

use super::Observer;
use crate::protocol::body::ConsumeType;

#[derive(Default)]
pub struct Connections {
    /// By language. A connection counts once for each of its groups.
    pub producers: BTreeMap<String, usize>,
    /// By group, language and mode.
    pub consumers: BTreeMap<(String, String, &'static str), usize>,
}

impl Observer {
    /// Visits every client, so it is not for an async worker.
    pub fn connections(&self) -> Connections {
        let (broker, mut counts) = (&self.broker, Connections::default());
        for producer in broker.clients.producers(None, usize::MAX) {
            let language = producer.client.language.to_lowercase();
            *counts.producers.entry(language).or_default() += 1;
        }
        let groups: Vec<_> = broker.machine.view().state.groups.keys().cloned().collect();
        for group in groups {
            let members: Vec<_> = broker.consumers.each_member(&group, |it| {
                let client = it.library.describe(&it.client_id, &it.connection);
                (client.language.to_lowercase(), mode_name(it.consume_type))
            });
            for (language, mode) in members {
                let key = (group.clone(), language, mode);
                *counts.consumers.entry(key).or_default() += 1;
            }
        }
        counts
    }
}

fn mode_name(consume_type: ConsumeType) -> &'static str {
    match consume_type {
        ConsumeType::Pull => "pull",
        ConsumeType::Push => "push",
        ConsumeType::Pop => "pop",
    }
}
