//! Giving a broker group the topics and consumer groups of another.

use anyhow::Context;
use serde::Serialize;

use super::{Side, is_retries};
use crate::cli::brokers::{about, for_all};
use crate::cli::output::Row;
use crate::cli::topic::put_request;
use crate::protocol::body::{SubscriptionGroupConfig, TopicConfig};
use crate::protocol::codes::request;
use crate::protocol::{Command, perm};

#[derive(Serialize)]
pub struct Count {
    kind: &'static str,
    created: usize,
    present: usize,
}

impl Row for Count {
    const HEADINGS: &[&str] = &["KIND", "CREATED", "PRESENT"];

    fn cells(&self) -> Vec<String> {
        let (created, present) = (self.created.to_string(), self.present.to_string());
        vec![self.kind.into(), created, present]
    }
}

/// What `to` has already is left as it is.
pub async fn copy(from: &Side, to: &Side) -> anyhow::Result<[Count; 3]> {
    let group = async |(name, config): (&String, _)| {
        let is_new = !to.groups.contains_key(name);
        if is_new {
            let created = create_group(to, config).await;
            created.with_context(|| format!("the group {name:?}"))?;
        }
        Ok(is_new)
    };
    let groups = for_all(&from.groups, group).await?;
    let topic = async |(name, config): (&String, _)| {
        let is_new = !to.topics.contains_key(name);
        if is_new {
            let created = create_topic(to, config).await;
            created.with_context(|| format!("the topic {name:?}"))?;
        }
        Ok(is_new)
    };
    let topics = for_all(&from.topics, topic).await?;
    let offsets = for_all(from.topics.keys(), async |it| {
        set_starts(from, to, it).await
    })
    .await?;

    let count = |kind, is_new: Vec<bool>| {
        let created = is_new.iter().filter(|&&it| it).count();
        Count {
            kind,
            created,
            present: is_new.len() - created,
        }
    };
    Ok([
        count("topics", topics),
        count("groups", groups),
        count("offsets", offsets.concat()),
    ])
}

async fn create_group(to: &Side, config: &SubscriptionGroupConfig) -> anyhow::Result<()> {
    let additions =
        (config.attributes.iter()).map(|(key, value)| (format!("+{key}"), value.clone()));
    let config = SubscriptionGroupConfig {
        attributes: additions.collect(),
        ..config.clone()
    };
    let put = Command::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_json(&config);
    to.ask(put).await.map(drop)
}

async fn create_topic(to: &Side, config: &TopicConfig) -> anyhow::Result<()> {
    let mut config = config.clone();
    if !is_retries(&config.topic_name) {
        config.perm &= !perm::WRITE;
    }
    let attributes = Vec::from_iter(config.attributes.clone());
    to.ask(put_request(&config, &attributes)).await.map(drop)
}

/// A consumer that meets a queue in which its group has no offset may start at the end, past what
/// was sent before it looked. Returns for each queue whether it got an offset just now.
async fn set_starts(from: &Side, to: &Side, topic: &str) -> anyhow::Result<Vec<bool>> {
    let mut were_unset = Vec::new();
    for group in from.readers(topic).await? {
        for (queue, bounds) in to.brokers.queues(topic).await? {
            let offset = to.brokers.group_offset(&group, &queue).await?;
            // RocketMQ 4.9 answers 0 for a young queue in which the group has none.
            if offset.is_none_or(|it| it == 0) {
                let commit = about(&queue, request::UPDATE_CONSUMER_OFFSET)
                    .with("consumerGroup", &group)
                    .with("commitOffset", bounds.min_offset);
                to.ask(commit).await?;
            }
            were_unset.push(offset.is_none());
        }
    }
    Ok(were_unset)
}
