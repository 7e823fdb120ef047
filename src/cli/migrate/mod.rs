//! `keelmq migrate`: moving traffic between two broker groups of one cluster while it flows.
//!
//! Either group may be keelmq or Apache RocketMQ, so only requests that both know are used.
//! Every step can be repeated.

mod copy;
mod remaining;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::bail;
use serde::{Deserialize, Serialize};

use super::brokers::{Brokers, for_all};
use super::exit::Exit;
use super::notice;
use super::output::{Format, Row};
use super::session::{Failure, Session, SessionArgs, parse_seconds};
use super::topic::{is_brokers_own, put_request};
use crate::protocol::body::{SubscriptionGroupConfig, TopicConfig, TopicConfigTable};
use crate::protocol::codes::request;
use crate::protocol::message::names;
use crate::protocol::{Command, perm};

/// How the names of the groups that RocketMQ and its tools make for themselves begin.
const OWN_GROUPS: [&str; 5] = [
    "CID_RMQ_SYS_",
    "CID_ONS",
    "TOOLS_CONSUMER",
    "FILTERSRV_CONSUMER",
    "SELF_TEST_C_GROUP",
];

#[derive(clap::Subcommand)]
#[command(after_help = "\
Both groups must be registered at the same name servers. Swap the names to move back.

Examples:
  keelmq migrate copy --from broker-a --to broker-k
  keelmq migrate shift --from broker-a --to broker-k
  keelmq migrate status --from broker-a")]
pub enum Action {
    /// Create the topics and consumer groups that the other group lacks, closed to producers
    #[command(after_help = "Example:\n  keelmq migrate copy --from broker-a --to broker-k")]
    Copy(Pair),
    /// Open the other group's topics to producers, wait, and close this one's
    #[command(after_help = "\
Examples:
  keelmq migrate shift --from broker-a --to broker-k
  keelmq migrate shift --from broker-a --to broker-k -t orders     one topic first")]
    Shift {
        /// Only this topic; may be repeated
        #[arg(short, long)]
        topic: Vec<String>,
        /// For how long both take writes; longer than clients keep a route
        #[arg(long, value_name = "SECONDS", default_value = "35", value_parser = parse_seconds)]
        overlap: Duration,
        #[command(flatten)]
        pair: Pair,
    },
    /// List what a group still takes or owes; exits with 1 unless that is nothing
    #[command(after_help = "Example:\n  keelmq migrate status --from broker-a")]
    Status(Origin),
}

#[derive(clap::Args)]
pub struct Origin {
    /// The brokerName that traffic leaves
    #[arg(long, value_name = "NAME")]
    from: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(clap::Args)]
pub struct Pair {
    /// The brokerName that it goes to
    #[arg(long, value_name = "NAME")]
    to: String,
    #[command(flatten)]
    origin: Origin,
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::Copy(pair) => {
            let (from, to) = pair.connect().await?;
            pair.origin
                .format
                .print_rows(&copy::copy(&from, &to).await?)
        }
        Action::Shift {
            topic,
            overlap,
            pair,
        } => {
            let (from, to) = pair.connect().await?;
            (pair.origin.format).print_rows(&shift(&from, &to, &topic, overlap).await?)
        }
        Action::Status(origin) => {
            let from = Side::connect(&origin.session, &origin.from).await?;
            let rows = remaining::on(&from).await?;
            origin.format.print_rows(&rows)?;
            if !rows.is_empty() {
                bail!("{} is not drained", from.name);
            }
            notice(format_args!("{} is drained", from.name));
            Ok(())
        }
    }
}

impl Pair {
    async fn connect(&self) -> anyhow::Result<(Side, Side)> {
        let Origin { from, session, .. } = &self.origin;
        if *from == self.to {
            return Err(Exit::Usage.because("--from and --to name the same group"));
        }
        tokio::try_join!(
            Side::connect(session, from),
            Side::connect(session, &self.to)
        )
    }
}

/// One broker group, with the topics and consumer groups that its users made.
struct Side {
    name: String,
    brokers: Brokers,
    /// Retry topics too.
    topics: BTreeMap<String, TopicConfig>,
    groups: BTreeMap<String, SubscriptionGroupConfig>,
}

impl Side {
    async fn connect(session: &SessionArgs, name: &str) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Groups {
            subscription_group_table: BTreeMap<String, SubscriptionGroupConfig>,
        }
        let brokers = Brokers::new(Session::open(session).await?, Some(name.into()));
        brokers.names().await?;
        let session = &brokers.session;
        let cluster = session
            .retrying(async || session.cluster_info().await)
            .await?;

        let ask = Command::request(request::GET_ALL_TOPIC_CONFIG);
        let topics: TopicConfigTable = brokers.ask_json(name, ask).await?;
        let mut topics = topics.topic_config_table;
        topics.retain(|topic, _| is_retries(topic) || !is_brokers_own(topic, &cluster));
        let ask = Command::request(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG);
        let groups: Groups = brokers.ask_json(name, ask).await?;
        let mut groups = groups.subscription_group_table;
        groups.retain(|group, _| !OWN_GROUPS.iter().any(|own| group.starts_with(own)));
        Ok(Self {
            name: name.into(),
            brokers,
            topics,
            groups,
        })
    }

    async fn ask(&self, request: Command) -> anyhow::Result<Command> {
        self.brokers.ask(&self.name, request).await
    }

    /// The groups that have offsets in the topic, or subscribe to it. RocketMQ's report on a group
    /// would leave out the topics that its running members do not subscribe to.
    async fn readers(&self, topic: &str) -> anyhow::Result<Vec<String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Readers {
            group_list: BTreeSet<String>,
        }
        let ask = Command::request(request::QUERY_TOPIC_CONSUME_BY_WHO).with("topic", topic);
        let readers: Readers = self.brokers.ask_json(&self.name, ask).await?;
        let names = readers.group_list.into_iter();
        Ok(names.filter(|it| self.groups.contains_key(it)).collect())
    }

    /// Those that producers send to. Retry topics stay open, for consumers that still drain.
    fn open_topics(&self) -> impl Iterator<Item = &TopicConfig> {
        let is_open = |it: &&TopicConfig| it.perm & perm::WRITE != 0 && !is_retries(&it.topic_name);
        self.topics.values().filter(is_open)
    }

    async fn set_writable(&self, topic: &TopicConfig, writable: bool) -> anyhow::Result<()> {
        let perm = topic.perm & !perm::WRITE | if writable { perm::WRITE } else { 0 };
        let changed = TopicConfig {
            perm,
            ..topic.clone()
        };
        self.ask(put_request(&changed, &[])).await.map(drop)
    }
}

fn is_retries(topic: &str) -> bool {
    names::group_of_retry_topic(topic).is_some()
}

#[derive(Serialize)]
struct Shifted {
    topic: String,
    closed_on: String,
    open_on: String,
}

impl Row for Shifted {
    const HEADINGS: &[&str] = &["TOPIC", "CLOSED-ON", "OPEN-ON"];

    fn cells(&self) -> Vec<String> {
        [&self.topic, &self.closed_on, &self.open_on]
            .map(String::clone)
            .into()
    }
}

/// At no moment is a topic closed on both, even in a route that a client still holds.
async fn shift(
    from: &Side,
    to: &Side,
    only: &[String],
    overlap: Duration,
) -> anyhow::Result<Vec<Shifted>> {
    if let Some(unknown) = only.iter().find(|it| !from.topics.contains_key(*it)) {
        let cause = format!("{} has no topic {unknown:?}", from.name);
        return Err(Exit::NotFound.because(cause));
    }
    let mut pairs = Vec::new();
    for old in from.open_topics() {
        let name = &old.topic_name;
        if only.is_empty() || only.contains(name) {
            let Some(new) = to.topics.get(name).filter(|it| it.write_queue_nums > 0) else {
                return Err(Exit::NotFound.because(format_args!(
                    "{} has no queue to take {name:?}; run `keelmq migrate copy` first",
                    to.name
                )));
            };
            // Producers that have such a configuration heed no permission.
            let session = &from.brokers.session;
            let route = session.retrying(async || session.route(name).await).await?;
            let order = route.as_ref().and_then(|it| it.order_topic_conf.as_ref());
            if order.is_some_and(|it| !it.is_empty()) {
                anyhow::bail!(
                    "{name:?} has an order configuration; delete that with `mqadmin updateOrderConf`, and set it again afterwards"
                );
            }
            pairs.push((old, new));
        }
    }
    if !pairs.is_empty() {
        for_all(&pairs, async |(_, new)| to.set_writable(new, true).await).await?;
        for_all(&pairs, async |(_, new)| {
            await_open_route(to, &new.topic_name).await
        })
        .await?;
        notice(format_args!("both groups take writes for {overlap:?}"));
        tokio::time::sleep(overlap).await;
        for_all(&pairs, async |(old, _)| from.set_writable(old, false).await).await?;
    }
    let row = |(old, _): (&TopicConfig, _)| Shifted {
        topic: old.topic_name.clone(),
        closed_on: from.name.clone(),
        open_on: to.name.clone(),
    };
    Ok(pairs.into_iter().map(row).collect())
}

/// `brokerPermission` can keep a topic closed whatever its own settings say.
async fn await_open_route(side: &Side, topic: &str) -> anyhow::Result<()> {
    let session = &side.brokers.session;
    let look = async || {
        let route = session.route(topic).await?;
        let mut queues = route.iter().flat_map(|route| &route.queue_datas);
        match queues.any(|it| it.broker_name == side.name && it.perm & perm::WRITE != 0) {
            true => Ok(()),
            false => Err(Failure::Passing(format!(
                "the route of {topic:?} does not lead producers to {} yet; see its brokerPermission",
                side.name
            ))),
        }
    };
    session.retrying(look).await
}
