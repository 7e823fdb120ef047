//! What would be lost if a broker group were stopped for good.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Side;
use crate::cli::brokers::{for_all, offset_table};
use crate::cli::output::{Row, or_blank};
use crate::protocol::Command;
use crate::protocol::body::{KvTable, MessageQueue};
use crate::protocol::codes::request;
use crate::protocol::message::names::{CHECKER_GROUP, HALF_TOPIC, SCHEDULE_TOPIC};

#[derive(Serialize)]
pub struct Remainder {
    kind: &'static str,
    topic: Option<String>,
    group: Option<String>,
    messages: Option<u64>,
}

impl Row for Remainder {
    const HEADINGS: &[&str] = &["KIND", "TOPIC", "GROUP", "MESSAGES"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.kind.into(),
            or_blank(self.topic.as_ref()),
            or_blank(self.group.as_ref()),
            or_blank(self.messages),
        ]
    }
}

/// A message that is retried goes round from waiting to unconsumed and back, so those that wait
/// are counted both before and after the others.
pub async fn on(side: &Side) -> anyhow::Result<Vec<Remainder>> {
    let open = side.open_topics().map(|topic| Remainder {
        kind: "open-to-producers",
        topic: Some(topic.topic_name.clone()),
        group: None,
        messages: None,
    });
    let mut rows: Vec<_> = open.collect();
    let before = waiting(side).await?;
    let unconsumed = for_all(side.groups.keys(), async |it| unconsumed(side, it).await);
    rows.extend(unconsumed.await?.into_iter().flatten());
    let counts = before.into_iter().zip(waiting(side).await?);
    for (kind, (before, after)) in ["delayed", "undecided"].into_iter().zip(counts) {
        rows.extend((before.max(after) > 0).then(|| Remainder {
            kind,
            topic: None,
            group: None,
            messages: Some(before.max(after)),
        }));
    }
    Ok(rows)
}

async fn unconsumed(side: &Side, group: &str) -> anyhow::Result<Vec<Remainder>> {
    let mut by_topic = BTreeMap::<_, u64>::new();
    for (queue, lag) in lags(side, group).await? {
        let sum = by_topic.entry(queue.topic).or_default();
        *sum = sum.saturating_add(lag);
    }
    let row = |(topic, lag)| Remainder {
        kind: "unconsumed",
        topic: Some(topic),
        group: Some(group.into()),
        messages: Some(lag),
    };
    Ok(by_topic
        .into_iter()
        .filter(|it| it.1 > 0)
        .map(row)
        .collect())
}

/// In each queue of the topics in which the group has offsets.
pub async fn lags(side: &Side, group: &str) -> anyhow::Result<Vec<(MessageQueue, u64)>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Progress {
        consumer_offset: u64,
        broker_offset: u64,
    }
    let ask = Command::request(request::GET_CONSUME_STATS).with("consumerGroup", group);
    let rows = offset_table::<Progress>(&side.ask(ask).await?)?.into_iter();
    let lag = |it: Progress| it.broker_offset.saturating_sub(it.consumer_offset);
    Ok(rows.map(|(queue, it)| (queue, lag(it))).collect())
}

/// Delayed messages and open transactions.
async fn waiting(side: &Side) -> anyhow::Result<[u64; 2]> {
    let ask = Command::request(request::GET_BROKER_RUNTIME_INFO);
    let figures: KvTable = side.brokers.ask_json(&side.name, ask).await?;
    let figure = |name: &str| {
        figures
            .table
            .get(name)?
            .split(',')
            .next()?
            .parse::<u64>()
            .ok()
    };
    let timers = ["timerCongestNum", "timerOffsetBehind"].map(figure);
    let mut delayed = timers.into_iter().flatten().fold(0, u64::saturating_add);
    if let Some(undecided) = figure("openTransactions") {
        return Ok([delayed, undecided]);
    }

    // Apache RocketMQ shows only how far it has got through its own queues.
    let queues = async |topic| side.brokers.queues_if_any(topic).await;
    for (queue, bounds) in queues(SCHEDULE_TOPIC).await?.unwrap_or_default() {
        let level = queue.queue_id.saturating_add(1);
        let next = figure(&format!("scheduleMessageOffset_{level}"));
        delayed = delayed.saturating_add(bounds.messages_from(next.unwrap_or(0)));
    }
    let mut undecided = 0_u64;
    for (queue, bounds) in queues(HALF_TOPIC).await?.unwrap_or_default() {
        let next = side.brokers.group_offset(CHECKER_GROUP, &queue).await?;
        undecided = undecided.saturating_add(bounds.messages_from(next.unwrap_or(0)));
    }
    Ok([delayed, undecided])
}
