//! `keelmq consume`: prints a topic's messages in the order they were stored, then perhaps waits
//! for more.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::{Context, bail};
use tokio::time::sleep;

use super::brokers::{Brokers, parse_group, parse_topic};
use super::exit::Exit;
use super::messages::reader::{MAX_QUEUES, POLL_PAUSE, Pulled, Reader};
use super::messages::shown::{self, Shown};
use super::messages::write_body;
use super::notice;
use super::output::{Format, escape, json_line};
use super::session::{Session, SessionArgs};
use crate::protocol::body::MessageQueue;
use crate::protocol::message::properties;
use crate::protocol::perm;

#[derive(clap::Args)]
#[command(after_help = "\
Prints each message's body and a newline: byte for byte, unless to a terminal.

Examples:
  keelmq consume -t demo
  keelmq consume -t demo --follow --verbose
  keelmq consume -t orders --group billing --tag 'paid || refunded' --count 10")]
pub struct Args {
    /// The topic to read
    #[arg(short, long, value_parser = parse_topic)]
    topic: String,
    /// Resume where this group left off, and store its progress; otherwise start at the first message
    #[arg(short, long, value_parser = parse_group)]
    group: Option<String>,
    /// Only messages with this tag, or one of several joined by "||"
    #[arg(long, default_value = "*", hide_default_value = true)]
    tag: String,
    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Keep waiting for new messages
    #[arg(short, long)]
    follow: bool,
    /// Put each message's broker, queue, offset, tag and keys before its body
    #[arg(short, long, conflicts_with = "json")]
    verbose: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let brokers = Brokers::new(Session::open(&args.session).await?, None);
    let reader = Reader::new(&brokers, args.group.as_deref(), &args.tag);
    let present = async || readable_queues(&brokers.session, &args.topic).await;

    let mut queues = present().await?;
    if queues.is_empty() {
        let absent = format!("no live broker has a readable topic {:?}", args.topic);
        if !args.follow {
            return Err(Exit::NotFound.because(absent));
        }
        notice(format_args!("waiting: {absent}"));
        while queues.is_empty() {
            sleep(POLL_PAUSE).await;
            queues = present().await?;
        }
    }
    let mut cursors = Vec::new();
    for queue in queues {
        cursors.push(reader.open(queue).await?);
    }

    let mut left = args.count.unwrap_or(u64::MAX);
    let mut take = async |message: &Pulled| {
        print(&args, message)?;
        left -= 1;
        Ok(left > 0)
    };
    if reader.backlog(&mut cursors, &mut take).await? && args.follow {
        reader.follow(cursors, present, take).await?;
    }
    Ok(())
}

/// From a fresh route.
async fn readable_queues(session: &Session, topic: &str) -> anyhow::Result<BTreeSet<MessageQueue>> {
    session.forget_routes();
    let route = session
        .retrying(async || session.route(topic).await)
        .await?;
    let mut queues = BTreeSet::new();
    let groups = route.iter().flat_map(|route| &route.queue_datas);
    for group in groups.filter(|group| group.perm & perm::READ != 0) {
        for queue_id in 0..group.read_queue_nums {
            if queues.len() == MAX_QUEUES {
                bail!("the topic has over {MAX_QUEUES} queues, more than this command reads");
            }
            queues.insert(MessageQueue {
                topic: topic.into(),
                broker_name: group.broker_name.clone(),
                queue_id,
            });
        }
    }
    Ok(queues)
}

fn print(args: &Args, message: &Pulled) -> anyhow::Result<()> {
    if args.format.json {
        return Ok(io::stdout().write_all(json_line(&Shown::of(message)?).as_bytes())?);
    }
    let record = message.record()?;
    let (broker, queue, offset) = (message.broker(), record.queue_id, message.offset);
    let place = || {
        format!(
            "broker={} queue={queue} offset={offset}",
            escape(broker.as_bytes())
        )
    };
    let unprintable = || format!("cannot print the message at {}", place());
    let body = shown::body(&record).with_context(unprintable)?;
    let mut line = Vec::new();
    if args.verbose {
        let property = |name| properties::get(record.properties, name).unwrap_or_default();
        let (tag, keys) = (property(properties::TAGS), property(properties::KEYS));
        write!(line, "{} tag={tag:?} keys={keys:?} ", place())?;
    }
    line.extend_from_slice(&body);
    line.push(b'\n');
    write_body(&line)
}
