//! `keelmq group reset`: works out where each offset would go, and with `--yes` moves it there.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::configs;
use crate::cli::brokers::{
    Bounds, Brokers, Scope, for_all, offset_table, parse_group, parse_topic,
};
use crate::cli::exit::Exit;
use crate::cli::notice;
use crate::cli::output::{Row, count_bar, or_blank, table, time};
use crate::protocol::Command;
use crate::protocol::body::MessageQueue;
use crate::protocol::codes::request;

#[derive(clap::Args)]
#[command(after_help = "\
Consumers may be running. CHANGE is negative for messages that are read again, and positive for
those that are skipped.

Examples:
  keelmq group reset billing -t orders --to 2h
  keelmq group reset billing -t orders --to 2026-03-01T14:30:00 --yes
  keelmq group reset billing -t orders --queue 3 --offset 1018 --yes")]
pub struct Args {
    /// The consumer group
    #[arg(value_parser = parse_group)]
    group: String,
    /// The topic
    #[arg(short, long, value_parser = parse_topic)]
    topic: String,
    /// "earliest", "latest", a time, or an age such as 15m
    #[arg(long, value_name = "WHEN", value_parser = parse_target, required_unless_present = "offset")]
    to: Option<i64>,
    /// Only this queue
    #[arg(long, value_name = "N")]
    queue: Option<u32>,
    /// The offset of the next message to consume in that queue
    #[arg(long, value_name = "N", requires = "queue", conflicts_with = "to")]
    offset: Option<u64>,
    /// Do it
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    scope: Scope,
}

/// The time that brokers take for the end of a queue.
const LATEST: i64 = -1;

fn parse_target(text: &str) -> Result<i64, String> {
    match text {
        "earliest" => Ok(0),
        "latest" => Ok(LATEST),
        time => time::parse(time),
    }
}

#[derive(Serialize)]
struct Move {
    broker: String,
    queue: u32,
    /// `None` if the group has stored no offset.
    from: Option<u64>,
    to: u64,
    end: u64,
}

impl Row for Move {
    const HEADINGS: &[&str] = &["BROKER", "QUEUE", "FROM", "TO", "CHANGE", "LAG-AFTER"];

    fn cells(&self) -> Vec<String> {
        let change = |from| format!("{:+}", i128::from(self.to) - i128::from(from));
        vec![
            self.broker.clone(),
            self.queue.to_string(),
            or_blank(self.from),
            self.to.to_string(),
            or_blank(self.from.map(change)),
            self.end.saturating_sub(self.to).to_string(),
        ]
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let brokers = args.scope.connect().await?;
    let queues = args.queues(&brokers).await?;
    let bar = count_bar("queues", queues.len() as u64);
    let plan = async |(queue, bounds)| {
        let planned = args.plan(&brokers, queue, bounds).await;
        bar.inc(1);
        planned
    };
    let mut moves = for_all(queues, plan).await?;
    drop(bar);
    if args.yes {
        for on_one_broker in moves.chunk_by_mut(|a, b| a.broker == b.broker) {
            args.apply(&brokers, on_one_broker).await?;
        }
    }
    let whole = json!({"applied": args.yes, "queues": moves});
    args.scope.format.print(&whole, || table(&moves))?;
    if !args.yes {
        notice("this is a preview; add --yes to move the offsets");
    }
    Ok(())
}

impl Args {
    /// Refuses here what a broker would, so that no reset stops half-way for it.
    async fn queues(&self, brokers: &Brokers) -> anyhow::Result<Vec<(MessageQueue, Bounds)>> {
        let knowing = configs(brokers, &self.group).await?;
        let mut queues = brokers.queues(&self.topic).await?;
        queues.retain(|(queue, _)| self.queue.is_none_or(|only| only == queue.queue_id));
        let names: BTreeSet<_> = queues.iter().map(|(queue, _)| &queue.broker_name).collect();
        if names.is_empty() {
            return Err(Exit::NotFound.because("the topic has no such queue"));
        }
        if self.queue.is_some() && names.len() > 1 {
            return Err(Exit::Usage.because(format_args!(
                "each of {names:?} has that queue; choose one with --broker-name"
            )));
        }
        if let Some(name) = names.iter().find(|&&name| !knowing.contains_key(name)) {
            return Err(Exit::NotFound.because(format_args!(
                "{name} has the topic but not the group {:?}; choose another with --broker-name",
                self.group
            )));
        }
        Ok(queues)
    }

    async fn plan(
        &self,
        brokers: &Brokers,
        queue: MessageQueue,
        bounds: Bounds,
    ) -> anyhow::Result<Move> {
        let allowed = bounds.min_offset..=bounds.max_offset;
        let to = match (self.offset, self.to) {
            (Some(offset), _) if allowed.contains(&offset) => offset,
            (Some(offset), _) => {
                let cause = format!("offset {offset} is outside the queue's {allowed:?}");
                return Err(Exit::NotFound.because(cause));
            }
            (None, None | Some(LATEST)) => bounds.max_offset,
            (None, Some(millis)) => brokers.offset_at(&queue, millis).await?,
        };
        Ok(Move {
            from: brokers.group_offset(&self.group, &queue).await?,
            to,
            end: bounds.max_offset,
            broker: queue.broker_name,
            queue: queue.queue_id,
        })
    }

    /// One broker group moves all its queues at once. It says where to, as they may have grown.
    async fn apply(&self, brokers: &Brokers, moves: &mut [Move]) -> anyhow::Result<()> {
        let reset = Command::request(request::INVOKE_BROKER_TO_RESET_OFFSET)
            .with("group", &self.group)
            .with("topic", &self.topic)
            .with("timestamp", self.to.unwrap_or(LATEST))
            .with("isForce", true)
            .with("queueId", self.queue.map_or(-1, i64::from))
            .with("offset", self.offset.map_or(-1, i128::from));
        let done = offset_table::<u64>(&brokers.ask(&moves[0].broker, reset).await?)?;
        let done: BTreeMap<_, _> = done.into_iter().map(|(it, to)| (it.queue_id, to)).collect();
        for moved in moves {
            moved.to = done.get(&moved.queue).copied().unwrap_or(moved.to);
        }
        Ok(())
    }
}
