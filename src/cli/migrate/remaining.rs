//! What would be lost if a broker group were stopped for good.

use anyhow::Context;
use serde::Serialize;

use super::Side;
use crate::cli::brokers::{about, for_all};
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
    let unconsumed = for_all(side.topics.keys(), async |it| unconsumed(side, it).await);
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

async fn unconsumed(side: &Side, topic: &str) -> anyhow::Result<Vec<Remainder>> {
    let (groups, mut rows) = (side.readers(topic).await?, Vec::new());
    let queues = match groups.is_empty() {
        true => Vec::new(),
        false => side.brokers.queues(topic).await?,
    };
    for group in groups {
        let (mut lag, mut has_offsets) = (0_u64, false);
        for (queue, bounds) in &queues {
            let offset = side.brokers.group_offset(&group, queue).await?;
            lag = lag.saturating_add(bounds.messages_from(offset.unwrap_or(0)));
            has_offsets |= offset.is_some();
        }
        // Broadcast consumers keep theirs themselves.
        rows.extend((has_offsets && lag > 0).then(|| Remainder {
            kind: "unconsumed",
            topic: Some(topic.into()),
            group: Some(group),
            messages: Some(lag),
        }));
    }
    Ok(rows)
}

/// The topic of the delay levels lists 18 queues, however many there are.
async fn delay_levels(side: &Side) -> anyhow::Result<u32> {
    let settings = side
        .ask(Command::request(request::GET_BROKER_CONFIG))
        .await?;
    let settings = String::from_utf8_lossy(&settings.body);
    let levels = settings
        .lines()
        .find_map(|it| it.strip_prefix("messageDelayLevel="));
    let levels =
        levels.with_context(|| format!("{} does not show its messageDelayLevel", side.name))?;
    Ok(levels.split_whitespace().count() as u32)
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
    for queue_id in 0..delay_levels(side).await? {
        let queue = MessageQueue {
            topic: SCHEDULE_TOPIC.into(),
            broker_name: side.name.clone(),
            queue_id,
        };
        let bound = async |code| {
            anyhow::Ok(
                side.ask(about(&queue, code))
                    .await?
                    .fields
                    .parse::<i64>("offset")?
                    .max(0) as u64,
            )
        };
        let next = figure(&format!("scheduleMessageOffset_{}", queue_id + 1));
        let next = next.unwrap_or(0).max(bound(request::GET_MIN_OFFSET).await?);
        let end = bound(request::GET_MAX_OFFSET).await?;
        delayed = delayed.saturating_add(end.saturating_sub(next));
    }
    let mut undecided = 0_u64;
    for (queue, bounds) in side
        .brokers
        .queues_if_any(HALF_TOPIC)
        .await?
        .unwrap_or_default()
    {
        let next = side.brokers.group_offset(CHECKER_GROUP, &queue).await?;
        undecided = undecided.saturating_add(bounds.messages_from(next.unwrap_or(0)));
    }
    Ok([delayed, undecided])
}
