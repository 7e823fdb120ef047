//! `keelmq topic`: a topic is kept by each broker group that has it, and changed on each in turn.

use std::collections::BTreeMap;

use anyhow::bail;
use serde::Serialize;
use serde_json::json;

use super::brokers::{
    Bounds, Brokers, Scope, for_all, no_such, offset_table, parse_topic, topic_stats,
};
use super::exit::Exit;
use super::output::{Row, count_bar, or_blank, table, time};
use crate::protocol::body::{ClusterInfo, TopicConfig, TopicConfigTable};
use crate::protocol::codes::{request, response};
use crate::protocol::message::names::{self, AUTO_CREATE_TOPIC};
use crate::protocol::{Command, json, perm};

const NEW_TOPIC_QUEUES: u32 = 8;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keelmq topic list
  keelmq topic create orders --queues 16
  keelmq topic show orders")]
pub enum Action {
    /// List the topics, and how many messages each holds
    #[command(after_help = "Examples:\n  keelmq topic list\n  keelmq topic list --all --json")]
    List {
        /// The brokers' own topics too, and those of retries and dead letters
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Show a topic's settings and queues
    #[command(after_help = "Example:\n  keelmq topic show orders")]
    Show {
        /// The topic
        #[arg(value_parser = parse_topic)]
        topic: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Create a topic on each broker group that lacks it
    #[command(after_help = "\
A topic gets 8 queues on each broker group, unless --queues is given.

Examples:
  keelmq topic create orders
  keelmq topic create payments --queues 4 --attribute message.type=TRANSACTION")]
    Create {
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        scope: Scope,
    },
    /// Change the settings that are given, and keep the others
    #[command(after_help = "\
Examples:
  keelmq topic update orders --queues 32
  keelmq topic update orders --write-queues 4     let the other queues drain
  keelmq topic update orders --permission read")]
    Update {
        #[command(flatten)]
        change: Change,
        /// Do it even though fewer queues hide messages from consumers
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Delete a topic, its messages, and every group's offsets in it
    #[command(after_help = "Example:\n  keelmq topic delete orders --yes")]
    Delete {
        /// The topic
        #[arg(value_parser = parse_topic)]
        topic: String,
        /// Do it even though the topic holds messages
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(clap::Args)]
pub struct Change {
    /// The topic
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// Queues on each broker group
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    queues: Option<u32>,
    /// How many of them producers use, if not all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    write_queues: Option<u32>,
    /// What clients may do
    #[arg(long)]
    permission: Option<Permission>,
    /// Set an attribute, or with no value remove it; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_attribute)]
    attribute: Vec<(String, String)>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Permission {
    ReadWrite = perm::READ_WRITE as isize,
    Read = perm::READ as isize,
    Write = perm::WRITE as isize,
    None = 0,
}

fn permission_name(bits: u32) -> &'static str {
    match bits & perm::READ_WRITE {
        perm::READ_WRITE => "read-write",
        perm::READ => "read",
        perm::WRITE => "write",
        _ => "none",
    }
}

/// Commas separate attributes on the wire.
fn parse_attribute(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() && !text.contains(',') => {
            Ok((key.into(), value.into()))
        }
        _ => Err("expected KEY=VALUE, without a comma"),
    }
}

impl Change {
    fn applied_to(&self, old: &TopicConfig) -> anyhow::Result<TopicConfig> {
        let mut new = old.clone();
        if let Some(queues) = self.queues {
            (new.read_queue_nums, new.write_queue_nums) = (queues, queues);
        }
        if let Some(queues) = self.write_queues {
            if queues > new.read_queue_nums {
                return Err(Exit::Usage.because(format_args!(
                    "--write-queues is over the {} queues that consumers read; raise --queues",
                    new.read_queue_nums
                )));
            }
            new.write_queue_nums = queues;
        }
        if let Some(permission) = self.permission {
            new.perm = new.perm & !perm::READ_WRITE | permission as u32;
        }
        for (key, value) in &self.attribute {
            match value.is_empty() {
                true => new.attributes.remove(key),
                false => new.attributes.insert(key.clone(), value.clone()),
            };
        }
        Ok(new)
    }

    async fn put(&self, brokers: &Brokers, broker: &str, new: &TopicConfig) -> anyhow::Result<()> {
        let new = TopicConfig {
            topic_name: self.topic.clone(),
            ..new.clone()
        };
        let put = put_request(&new, &self.attribute);
        brokers.ask(broker, put).await.map(drop)
    }
}

/// `attributes` are changes, and one with no value is removed.
pub fn put_request(config: &TopicConfig, attributes: &[(String, String)]) -> Command {
    let attribute = |(key, value): &(String, String)| match value.is_empty() {
        true => format!("-{key}"),
        false => format!("+{key}={value}"),
    };
    let attributes: Vec<_> = attributes.iter().map(attribute).collect();
    Command::request(request::UPDATE_AND_CREATE_TOPIC)
        .with("topic", &config.topic_name)
        .with("defaultTopic", AUTO_CREATE_TOPIC)
        .with("readQueueNums", config.read_queue_nums)
        .with("writeQueueNums", config.write_queue_nums)
        .with("perm", config.perm)
        .with("topicFilterType", &config.topic_filter_type)
        .with("topicSysFlag", config.topic_sys_flag)
        .with("order", config.order)
        .with("attributes", attributes.join(","))
}

/// Whether brokers make the topic by themselves, be they keelmq or Apache RocketMQ.
pub fn is_brokers_own(topic: &str, info: &ClusterInfo) -> bool {
    names::is_reserved_topic(topic)
        || names::is_group_topic(topic)
        || [AUTO_CREATE_TOPIC, "BenchmarkTest"].contains(&topic)
        || topic.to_ascii_uppercase().starts_with("RMQ_SYS_")
        || info.cluster_addr_table.iter().any(|(cluster, members)| {
            topic == cluster || topic == names::reply_topic(cluster) || members.contains(topic)
        })
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::List { all, scope } => list(all, scope).await,
        Action::Show { topic, scope } => show(&topic, scope).await,
        Action::Create { change, scope } => create(change, scope).await,
        Action::Update { change, yes, scope } => update(change, yes, scope).await,
        Action::Delete { topic, yes, scope } => delete(&topic, yes, scope).await,
    }
}

#[derive(Default, Serialize)]
struct Summary {
    topic: String,
    queues: u64,
    messages: u64,
    brokers: Vec<String>,
}

impl Row for Summary {
    const HEADINGS: &[&str] = &["TOPIC", "QUEUES", "MESSAGES", "BROKERS"];

    fn cells(&self) -> Vec<String> {
        let (queues, messages) = (self.queues.to_string(), self.messages.to_string());
        vec![self.topic.clone(), queues, messages, self.brokers.join(",")]
    }
}

async fn list(all: bool, scope: Scope) -> anyhow::Result<()> {
    let brokers = scope.connect().await?;
    let names = brokers.names().await?;
    let info = brokers
        .session
        .retrying(async || brokers.session.cluster_info().await);
    let info = info.await?;
    let mut placed = Vec::new();
    for broker in &names {
        let ask = Command::request(request::GET_ALL_TOPIC_CONFIG);
        let topics: TopicConfigTable = brokers.ask_json(broker, ask).await?;
        let topics = topics.topic_config_table.into_keys();
        placed.extend(
            topics
                .filter(|it| all || !is_brokers_own(it, &info))
                .map(|it| (broker, it)),
        );
    }
    let bar = count_bar("topics", placed.len() as u64);
    let count = async |(broker, topic): &(&String, String)| {
        let found = brokers.find(broker, topic_stats(topic), response::TOPIC_NOT_EXIST);
        let queues = found
            .await?
            .as_ref()
            .map(offset_table::<Bounds>)
            .transpose()?;
        bar.inc(1);
        Ok(queues.map(|it| {
            (
                it.len(),
                it.iter().map(|(_, it)| it.messages()).sum::<u64>(),
            )
        }))
    };
    let counts = for_all(&placed, count).await?;
    drop(bar);
    let mut topics = BTreeMap::<_, Summary>::new();
    for ((broker, topic), counts) in placed.into_iter().zip(counts) {
        // It may have been deleted meanwhile.
        if let Some((queues, messages)) = counts {
            let summary = topics.entry(topic.clone()).or_default();
            summary.topic = topic;
            summary.queues += queues as u64;
            summary.messages += messages;
            summary.brokers.push(broker.clone());
        }
    }
    scope
        .format
        .print_rows(&Vec::from_iter(topics.into_values()))
}

#[derive(Serialize)]
struct Settings {
    broker: String,
    queues: u32,
    write_queues: u32,
    permission: &'static str,
    attributes: BTreeMap<String, String>,
}

impl Row for Settings {
    const HEADINGS: &[&str] = &[
        "BROKER",
        "QUEUES",
        "WRITE-QUEUES",
        "PERMISSION",
        "ATTRIBUTES",
    ];

    fn cells(&self) -> Vec<String> {
        let attributes = self.attributes.iter();
        let attributes: Vec<_> = attributes
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        vec![
            self.broker.clone(),
            self.queues.to_string(),
            self.write_queues.to_string(),
            self.permission.into(),
            attributes.join(","),
        ]
    }
}

#[derive(Serialize)]
struct Queue {
    broker: String,
    queue: u32,
    start: u64,
    end: u64,
    messages: u64,
    last_stored_ms: Option<i64>,
}

impl Row for Queue {
    const HEADINGS: &[&str] = &["BROKER", "QUEUE", "START", "END", "MESSAGES", "LAST-STORED"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.broker.clone(),
            self.queue.to_string(),
            self.start.to_string(),
            self.end.to_string(),
            self.messages.to_string(),
            or_blank(self.last_stored_ms.map(time::show)),
        ]
    }
}

/// By the name of each group that has the topic.
async fn configs(brokers: &Brokers, topic: &str) -> anyhow::Result<BTreeMap<String, TopicConfig>> {
    let ask = Command::request(request::GET_TOPIC_CONFIG).with("topic", topic);
    let found = brokers
        .find_everywhere(ask, response::TOPIC_NOT_EXIST)
        .await?;
    let parse = |(broker, response): (_, Command)| Ok((broker, json::parse(&response.body)?));
    found.into_iter().map(parse).collect()
}

async fn settings(brokers: &Brokers, topic: &str) -> anyhow::Result<Vec<Settings>> {
    let row = |(broker, config): (_, TopicConfig)| Settings {
        broker,
        queues: config.read_queue_nums,
        write_queues: config.write_queue_nums,
        permission: permission_name(config.perm),
        attributes: config.attributes,
    };
    Ok(configs(brokers, topic)
        .await?
        .into_iter()
        .map(row)
        .collect())
}

async fn show(topic: &str, scope: Scope) -> anyhow::Result<()> {
    let brokers = scope.connect().await?;
    let queues = brokers.queues(topic).await?.into_iter();
    let queues: Vec<_> = queues
        .map(|(queue, bounds)| Queue {
            broker: queue.broker_name,
            queue: queue.queue_id,
            start: bounds.min_offset,
            end: bounds.max_offset,
            messages: bounds.messages(),
            last_stored_ms: (bounds.messages() > 0).then_some(bounds.last_update_timestamp),
        })
        .collect();
    let settings = settings(&brokers, topic).await?;
    let whole = json!({"topic": topic, "settings": settings, "queues": queues});
    let text = || format!("{}\n{}", table(&settings), table(&queues));
    scope.format.print(&whole, text)
}

async fn create(mut change: Change, scope: Scope) -> anyhow::Result<()> {
    let brokers = scope.connect().await?;
    let present = configs(&brokers, &change.topic).await?;
    for (broker, old) in &present {
        if change.applied_to(old)? != *old {
            bail!(
                "{broker} has the topic {:?} with other settings; use `keelmq topic update`",
                change.topic
            );
        }
    }
    change.queues.get_or_insert(NEW_TOPIC_QUEUES);
    let new = change.applied_to(&TopicConfig::default())?;
    for broker in brokers.names().await? {
        if !present.contains_key(&broker) {
            change.put(&brokers, &broker, &new).await?;
        }
    }
    scope
        .format
        .print_rows(&settings(&brokers, &change.topic).await?)
}

async fn update(change: Change, yes: bool, scope: Scope) -> anyhow::Result<()> {
    let brokers = scope.connect().await?;
    let queues = brokers.queues(&change.topic).await?;
    let (mut changed, mut hidden) = (Vec::new(), 0);
    for (broker, old) in configs(&brokers, &change.topic).await? {
        let new = change.applied_to(&old)?;
        let dropped = new.read_queue_nums..old.read_queue_nums;
        let dropped = (queues.iter())
            .filter(|(queue, _)| queue.broker_name == broker && dropped.contains(&queue.queue_id));
        hidden += dropped.map(|(_, bounds)| bounds.messages()).sum::<u64>();
        changed.extend((new != old).then_some((broker, new)));
    }
    if hidden > 0 && !yes {
        return Err(Exit::Usage.because(format_args!(
            "the queues that would go hold {hidden} messages; drain them with --write-queues, then add --yes"
        )));
    }
    for (broker, new) in changed {
        change.put(&brokers, &broker, &new).await?;
    }
    scope
        .format
        .print_rows(&settings(&brokers, &change.topic).await?)
}

async fn delete(topic: &str, yes: bool, scope: Scope) -> anyhow::Result<()> {
    let brokers = scope.connect().await?;
    let holders: Vec<_> = configs(&brokers, topic).await?.into_keys().collect();
    if holders.is_empty() {
        return Err(no_such("topic", topic));
    }
    let queues = brokers.queues(topic).await?;
    let messages: u64 = queues.iter().map(|(_, bounds)| bounds.messages()).sum();
    if messages > 0 && !yes {
        return Err(Exit::Usage.because(format_args!(
            "the topic {topic:?} holds {messages} messages; add --yes to delete it"
        )));
    }
    for broker in &holders {
        let delete = Command::request(request::DELETE_TOPIC_IN_BROKER).with("topic", topic);
        brokers.ask(broker, delete).await?;
    }
    let text = || format!("deleted {topic:?} and its {messages} messages\n");
    let whole = json!({"topic": topic, "messages": messages, "brokers": holders});
    scope.format.print(&whole, text)
}
