//! `keelmq group`: how far each consumer group has got, summed over the broker groups.

pub mod dead_letter;
mod reset;

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::dead_letter::REDELIVERY_GROUP;
use super::brokers::{Brokers, Scope, for_all, no_such, offset_table, parse_group};
use super::messages::reader::TOOLS_GROUP;
use super::output::{Row, count_bar, table};
use crate::protocol::body::SubscriptionGroupConfig;
use crate::protocol::codes::{request, response};
use crate::protocol::{Command, json};

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keelmq group list
  keelmq group show billing
  keelmq group reset billing -t orders --to 2h")]
pub enum Action {
    /// List the consumer groups and their lag
    #[command(after_help = "\
LAG counts the messages that wait for the group. LAG-SECONDS is the age of the oldest of them.

Examples:
  keelmq group list
  keelmq group list --json | jq '.[] | select(.lag_seconds > 60)'")]
    List {
        /// The groups that tools use too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Show a group's lag in each queue, and its consumers
    #[command(after_help = "\
OFFSET is that of the next message for the group, which `keelmq message show` can print.

Example:
  keelmq group show billing")]
    Show {
        /// The consumer group
        #[arg(value_parser = parse_group)]
        group: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Move a group's offsets in a topic; without --yes, only show where to
    Reset(reset::Args),
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::List { all, scope } => list(all, scope).await,
        Action::Show { group, scope } => show(&group, scope).await,
        Action::Reset(args) => reset::run(args).await,
    }
}

#[derive(Serialize)]
struct QueueLag {
    topic: String,
    broker: String,
    queue: u32,
    offset: u64,
    end: u64,
    lag: u64,
    lag_seconds: f64,
}

impl Row for QueueLag {
    const HEADINGS: &[&str] = &[
        "TOPIC",
        "BROKER",
        "QUEUE",
        "OFFSET",
        "END",
        "LAG",
        "LAG-SECONDS",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.topic.clone(),
            self.broker.clone(),
            self.queue.to_string(),
            self.offset.to_string(),
            self.end.to_string(),
            self.lag.to_string(),
            format!("{:.1}", self.lag_seconds),
        ]
    }
}

async fn queue_lags(brokers: &Brokers, broker: &str, group: &str) -> anyhow::Result<Vec<QueueLag>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Progress {
        consumer_offset: u64,
        min_offset: u64,
        broker_offset: u64,
        lag_millis: i64,
    }
    let ask = Command::request(request::GET_CONSUME_STATS).with("consumerGroup", group);
    let rows = offset_table::<Progress>(&brokers.ask(broker, ask).await?)?;
    let rows = rows.into_iter().map(|(queue, progress)| {
        // What has expired waits for nobody.
        let offset = progress.consumer_offset.max(progress.min_offset);
        QueueLag {
            topic: queue.topic,
            broker: queue.broker_name,
            queue: queue.queue_id,
            offset,
            end: progress.broker_offset,
            lag: progress.broker_offset.saturating_sub(offset),
            lag_seconds: progress.lag_millis.max(0) as f64 / 1000.0,
        }
    });
    Ok(rows.collect())
}

#[derive(Serialize, Deserialize)]
struct Consumer {
    #[serde(alias = "clientId")]
    id: String,
    #[serde(alias = "clientAddr")]
    address: String,
    language: String,
}

impl Row for Consumer {
    const HEADINGS: &[&str] = &["CONSUMER", "ADDRESS", "LANGUAGE"];

    fn cells(&self) -> Vec<String> {
        vec![self.id.clone(), self.address.clone(), self.language.clone()]
    }
}

async fn consumers(brokers: &Brokers, broker: &str, group: &str) -> anyhow::Result<Vec<Consumer>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Connections {
        connection_set: Vec<Consumer>,
    }
    let ask = Command::request(request::GET_CONSUMER_CONNECTION_LIST).with("consumerGroup", group);
    Ok(
        match brokers
            .find(broker, ask, response::CONSUMER_NOT_ONLINE)
            .await?
        {
            Some(response) => json::parse::<Connections>(&response.body)?.connection_set,
            None => Vec::new(),
        },
    )
}

/// By the name of each broker group that knows the group. Never empty.
async fn configs(
    brokers: &Brokers,
    group: &str,
) -> anyhow::Result<BTreeMap<String, SubscriptionGroupConfig>> {
    let ask = Command::request(request::GET_SUBSCRIPTIONGROUP_CONFIG).with("group", group);
    let found = brokers.find_everywhere(ask, response::SUBSCRIPTION_GROUP_NOT_EXIST);
    let found = found.await?;
    if found.is_empty() {
        return Err(no_such("consumer group", group));
    }
    let parse = |(broker, response): (_, Command)| Ok((broker, json::parse(&response.body)?));
    found.into_iter().map(parse).collect()
}

/// One consumer group across its broker groups.
struct Standing {
    queues: Vec<QueueLag>,
    consumers: Vec<Consumer>,
}

impl Standing {
    async fn of(brokers: &Brokers, names: &[String], group: &str) -> anyhow::Result<Self> {
        let (mut queues, mut by_id) = (Vec::new(), BTreeMap::new());
        for broker in names {
            queues.extend(queue_lags(brokers, broker, group).await?);
            let connected = consumers(brokers, broker, group).await?;
            by_id.extend(connected.into_iter().map(|it| (it.id.clone(), it)));
        }
        queues.sort_by(|a, b| a.topic.cmp(&b.topic));
        let consumers = by_id.into_values().collect();
        Ok(Self { queues, consumers })
    }

    fn summary(&self, group: &str) -> Summary {
        Summary {
            group: group.into(),
            consumers: self.consumers.len(),
            lag: self.queues.iter().map(|it| it.lag).sum(),
            lag_seconds: self
                .queues
                .iter()
                .map(|it| it.lag_seconds)
                .fold(0.0, f64::max),
            topics: self.queues.iter().map(|it| it.topic.clone()).collect(),
        }
    }
}

#[derive(Serialize)]
struct Summary {
    group: String,
    consumers: usize,
    lag: u64,
    lag_seconds: f64,
    topics: BTreeSet<String>,
}

impl Row for Summary {
    const HEADINGS: &[&str] = &["GROUP", "CONSUMERS", "LAG", "LAG-SECONDS", "TOPICS"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.group.clone(),
            self.consumers.to_string(),
            self.lag.to_string(),
            format!("{:.1}", self.lag_seconds),
            Vec::from_iter(self.topics.iter().cloned()).join(","),
        ]
    }
}

async fn list(all: bool, scope: Scope) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Groups {
        subscription_group_table: BTreeMap<String, IgnoredAny>,
    }
    let brokers = scope.connect().await?;
    let mut homes = BTreeMap::<_, Vec<_>>::new();
    for broker in brokers.names().await? {
        let ask = Command::request(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG);
        let groups: Groups = brokers.ask_json(&broker, ask).await?;
        for group in groups.subscription_group_table.into_keys() {
            homes.entry(group).or_default().push(broker.clone());
        }
    }
    homes.retain(|group, _| all || ![TOOLS_GROUP, REDELIVERY_GROUP].contains(&group.as_str()));
    let bar = count_bar("groups", homes.len() as u64);
    let summarize = async |(group, names): (String, Vec<String>)| {
        let standing = Standing::of(&brokers, &names, &group).await?;
        bar.inc(1);
        Ok(standing.summary(&group))
    };
    let summaries = for_all(homes, summarize).await?;
    drop(bar);
    scope.format.print_rows(&summaries)
}

async fn show(group: &str, scope: Scope) -> anyhow::Result<()> {
    let brokers = scope.connect().await?;
    let names: Vec<_> = configs(&brokers, group).await?.into_keys().collect();
    let standing = Standing::of(&brokers, &names, group).await?;
    let (summary, Standing { queues, consumers }) = (standing.summary(group), standing);
    let whole = json!({
        "group": group,
        "lag": summary.lag,
        "lag_seconds": summary.lag_seconds,
        "queues": queues,
        "consumers": consumers,
    });
    let text = || match consumers.is_empty() {
        true => format!("{}\nno consumer is connected\n", table(&queues)),
        false => format!("{}\n{}", table(&queues), table(&consumers)),
    };
    scope.format.print(&whole, text)
}
