//! `keelmq dead-letter`: the messages that a group gave up on, and giving them back to it.
//!
//! A redelivery is the send-back that a consumer makes, with no limit on retries, so the message
//! goes to that group's retry topic and to no other group. A dead letter stays in its topic. What
//! has been redelivered is marked by offsets there, which are stored after the redelivery.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;

use super::configs;
use crate::cli::brokers::{Brokers, Scope, parse_group};
use crate::cli::exit::Exit;
use crate::cli::messages::lookup;
use crate::cli::messages::reader::{Cursor, Pulled, Reader};
use crate::cli::messages::shown::Printer;
use crate::cli::notice;
use crate::cli::output::count_bar;
use crate::protocol::Command;
use crate::protocol::body::SubscriptionGroupConfig;
use crate::protocol::codes::{request, response};
use crate::protocol::message::names;

/// Its offsets in a topic of dead letters say how far they have been redelivered.
pub const REDELIVERY_GROUP: &str = "keelmq-redelivery";
/// Long, because a send-back that is repeated for being slow makes a second copy.
const SEND_BACK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keelmq dead-letter list billing
  keelmq dead-letter redeliver billing --all")]
pub enum Action {
    /// List the messages that a group gave up on, and that have not been redelivered
    #[command(after_help = "\
Examples:
  keelmq dead-letter list billing
  keelmq dead-letter list billing --redelivered --count 1000 --json")]
    List {
        /// The consumer group
        #[arg(value_parser = parse_group)]
        group: String,
        /// Those that have been redelivered too
        #[arg(long)]
        redelivered: bool,
        /// Stop after this many
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
        count: u64,
        #[command(flatten)]
        scope: Scope,
    },
    /// Give dead letters to their group once more, and to no other
    #[command(after_help = "\
A message that fails again becomes a new dead letter. --all goes on from where it last ended;
--id does not move that mark.

Examples:
  keelmq dead-letter redeliver billing --all
  keelmq dead-letter redeliver billing --id 7F00000100002A9F00000000000004D2")]
    Redeliver {
        /// The consumer group
        #[arg(value_parser = parse_group)]
        group: String,
        /// All that `list` shows
        #[arg(long, required_unless_present = "id", conflicts_with = "id")]
        all: bool,
        /// The one with this id in `list`; may be repeated
        #[arg(long)]
        id: Vec<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::List {
            group,
            redelivered,
            count,
            scope,
        } => list(&group, redelivered, count, scope).await,
        Action::Redeliver {
            group, id, scope, ..
        } => {
            let brokers = scope.connect().await?;
            for (broker, config) in configs(&brokers, &group).await? {
                ensure!(
                    config.retry_queue_nums > 0,
                    "{broker} would drop them, as the group has retryQueueNums=0"
                );
            }
            let count = match id.is_empty() {
                true => redeliver_all(&brokers, &group).await?,
                false => redeliver_chosen(&brokers, &group, id).await?,
            };
            let text = || format!("redelivered {count} messages to {group}\n");
            scope
                .format
                .print(&json!({"group": group, "redelivered": count}), text)
        }
    }
}

/// Over the dead letters that there are now.
async fn cursors(brokers: &Brokers, group: &str, redelivered: bool) -> anyhow::Result<Vec<Cursor>> {
    let queues = brokers
        .queues_if_any(&names::dead_letter_topic(group))
        .await?;
    let mut cursors = Vec::new();
    for (queue, bounds) in queues.unwrap_or_default() {
        let mark = match redelivered {
            true => None,
            false => brokers.group_offset(REDELIVERY_GROUP, &queue).await?,
        };
        let start = mark.unwrap_or(0).max(bounds.min_offset);
        cursors.push(Cursor::over(queue, start..bounds.max_offset));
    }
    Ok(cursors)
}

async fn list(group: &str, redelivered: bool, count: u64, scope: Scope) -> anyhow::Result<()> {
    let brokers = scope.connect().await?;
    let mut cursors = cursors(&brokers, group, redelivered).await?;
    if cursors.is_empty() {
        configs(&brokers, group).await?;
    }
    let total: u64 = cursors.iter().map(Cursor::backlog).sum();
    let mut printer = Printer::new(scope.format, count);
    let print = async |message: &Pulled| printer.print(message);
    Reader::looking(&brokers)
        .backlog(&mut cursors, print)
        .await?;
    match total {
        0 => notice(format_args!("{group} has no dead letters")),
        total if total > count => notice(format_args!("{count} of {total} shown; raise --count")),
        _ => {}
    }
    Ok(())
}

async fn redeliver_all(brokers: &Brokers, group: &str) -> anyhow::Result<u64> {
    let mut cursors = cursors(brokers, group, false).await?;
    for cursor in &cursors {
        ensure_redelivery_group(brokers, &cursor.queue.broker_name).await?;
    }
    let bar = count_bar("redelivering", cursors.iter().map(Cursor::backlog).sum());
    let redeliver = async |message: &Pulled| {
        send_back(brokers, group, message.broker(), message.position).await?;
        bar.inc(1);
        Ok(true)
    };
    let reader = Reader::new(brokers, Some(REDELIVERY_GROUP), "*");
    let ended = reader.backlog(&mut cursors, redeliver).await;
    ended.with_context(|| format!("stopped after {} messages", bar.position()))?;
    Ok(bar.position())
}

/// Finds them all first, so that a wrong id changes nothing.
async fn redeliver_chosen(brokers: &Brokers, group: &str, ids: Vec<String>) -> anyhow::Result<u64> {
    let ids: BTreeSet<_> = ids
        .iter()
        .map(|id| id.trim().to_ascii_uppercase())
        .collect();
    let (topic, mut chosen) = (names::dead_letter_topic(group), Vec::new());
    for id in ids {
        let found = lookup::by_offset_id(brokers, &id).await?;
        let found = found.filter(|message| message.queue.topic == topic);
        let message = found.ok_or_else(|| {
            Exit::NotFound.because(format_args!("{id:?} is not a dead letter of {group}"))
        })?;
        chosen.push((id, message.broker().to_owned(), message.position));
    }
    for (id, broker, position) in &chosen {
        let sent = send_back(brokers, group, broker, *position).await;
        sent.with_context(|| format!("stopped at {id}"))?;
        notice(format_args!("redelivered {id}"));
    }
    Ok(chosen.len() as u64)
}

async fn send_back(
    brokers: &Brokers,
    group: &str,
    broker: &str,
    position: u64,
) -> anyhow::Result<()> {
    let send_back = Command::request(request::CONSUMER_SEND_MSG_BACK)
        .with("group", group)
        .with("offset", position)
        .with("delayLevel", 1)
        .with("maxReconsumeTimes", i32::MAX);
    brokers
        .call(broker, send_back, SEND_BACK_PATIENCE, |_| false)
        .await
        .map(drop)
}

/// The broker may be set not to create groups on first use.
async fn ensure_redelivery_group(brokers: &Brokers, broker: &str) -> anyhow::Result<()> {
    let ask =
        Command::request(request::GET_SUBSCRIPTIONGROUP_CONFIG).with("group", REDELIVERY_GROUP);
    let found = brokers.find(broker, ask, response::SUBSCRIPTION_GROUP_NOT_EXIST);
    if found.await?.is_none() {
        let config = SubscriptionGroupConfig {
            group_name: REDELIVERY_GROUP.into(),
            ..SubscriptionGroupConfig::default()
        };
        let put = Command::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_json(&config);
        brokers.ask(broker, put).await?;
    }
    Ok(())
}
