//! `keelmq message`: looking at messages, without moving any group's offsets.

pub mod lookup;
pub mod reader;
pub mod shown;

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;

use self::lookup::{Key, MAX_BY_KEY};
use self::reader::{Cursor, MAX_QUEUES, Pulled, Reader};
use self::shown::{Printer, Shown};
use super::brokers::{Bounds, Brokers, Scope, for_all, parse_topic};
use super::exit::Exit;
use super::notice;
use super::output::{count_bar, escape_lines, time};
use crate::protocol::body::MessageQueue;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keelmq message tail -t orders --follow
  keelmq message find -t orders --key order-17
  keelmq message show 7F00000100002A9F00000000000004D2")]
pub enum Action {
    /// List a topic's messages by key, tag or time, oldest first
    Find(FindArgs),
    /// Show one message in full
    Show(ShowArgs),
    /// List a topic's newest messages, and perhaps wait for more
    Tail(TailArgs),
}

#[derive(clap::Args)]
#[command(after_help = "\
A time is an age (90s, 15m, 2h, 3d) or like 2026-03-01T14:30:00, which is local unless it ends in Z
or an offset.

Examples:
  keelmq message find -t orders --key order-17
  keelmq message find -t orders --tag refunded --since 2h --until 1h --json")]
pub struct FindArgs {
    /// The topic
    #[arg(short, long, value_parser = parse_topic)]
    topic: String,
    /// One of the message's keys
    #[arg(long)]
    key: Option<String>,
    /// A tag, or several joined by "||"
    #[arg(long, default_value = "*", hide_default_value = true)]
    tag: String,
    /// Stored at or after this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// Stored at or before this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<i64>,
    /// Stop after this many
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keelmq message show 7F00000100002A9F00000000000004D2
  keelmq message show -t orders 7F000001B3C418B4AAC25F1D3E2A0000     a client's own message id
  keelmq message show -t orders --queue 3 --offset 1017 --body > message.bin")]
pub struct ShowArgs {
    /// An id as `find` and `tail` print it, or with --topic a unique key
    #[arg(required_unless_present = "offset", conflicts_with_all = ["queue", "offset"])]
    id: Option<String>,
    /// The topic
    #[arg(short, long, value_parser = parse_topic)]
    topic: Option<String>,
    /// In place of an id: the queue
    #[arg(long, value_name = "N", requires_all = ["topic", "offset"])]
    queue: Option<u32>,
    /// And the offset in it
    #[arg(long, value_name = "N", requires = "queue")]
    offset: Option<u64>,
    /// Print the body alone; byte for byte, unless to a terminal
    #[arg(long, conflicts_with = "json")]
    body: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keelmq message tail -t orders
  keelmq message tail -t orders --count 0 --follow --json | jq .body")]
pub struct TailArgs {
    /// The topic
    #[arg(short, long, value_parser = parse_topic)]
    topic: String,
    /// How many of the stored messages to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    count: u64,
    /// Keep waiting for new messages
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::Find(args) => find(args).await,
        Action::Show(args) => show(args).await,
        Action::Tail(args) => tail(args).await,
    }
}

async fn queues(brokers: &Brokers, topic: &str) -> anyhow::Result<Vec<(MessageQueue, Bounds)>> {
    let queues = brokers.queues(topic).await?;
    ensure!(
        queues.len() <= MAX_QUEUES,
        "the topic has over {MAX_QUEUES} queues, more than this command reads"
    );
    Ok(queues)
}

async fn find(args: FindArgs) -> anyhow::Result<()> {
    let brokers = args.scope.connect().await?;
    let queues = queues(&brokers, &args.topic).await?;
    let mut printer = Printer::new(args.scope.format, args.count);
    let mut is_whole = true;
    if let Some(key) = &args.key {
        let millis = args.since.unwrap_or(0)..=args.until.unwrap_or(i64::MAX);
        let (found, is_cut) = lookup::by_key(&brokers, &args.topic, Key::Word(key), millis).await?;
        for message in found {
            if is_whole && message.has_tag(&args.tag)? {
                is_whole = printer.print(&message)?;
            }
        }
        if is_cut {
            notice(format_args!(
                "a broker gives only its newest {MAX_BY_KEY} with a key; reach older ones with --until"
            ));
        }
    } else {
        let open = async |(queue, bounds): (MessageQueue, Bounds)| {
            let offset = async |millis: Option<i64>, otherwise| match millis {
                Some(millis) => brokers.offset_at(&queue, millis).await,
                None => Ok(otherwise),
            };
            let start = offset(args.since, bounds.min_offset).await?;
            let end = offset(args.until.map(|it| it + 1), bounds.max_offset).await?;
            Ok(Cursor::over(queue, start..end))
        };
        let mut cursors = for_all(queues, open).await?;
        let mut reader = Reader::new(&brokers, None, &args.tag);
        if args.tag != "*" {
            reader.bar = count_bar("searching", cursors.iter().map(Cursor::backlog).sum());
        }
        // A pull that filters by tag may run past the end that it was given.
        let print = async |message: &Pulled| match args.until {
            Some(until) if message.stored_millis > until => Ok(true),
            _ => reader.bar.suspend(|| printer.print(message)),
        };
        is_whole = reader.backlog(&mut cursors, print).await?;
    }
    if !is_whole {
        notice(format_args!(
            "stopped at {}; raise --count for any more",
            args.count
        ));
    }
    match printer.printed {
        0 => Err(Exit::NotFound.because("no message matches")),
        _ => Ok(()),
    }
}

async fn show(args: ShowArgs) -> anyhow::Result<()> {
    let brokers = args.scope.connect().await?;
    let topic = args.topic.as_deref();
    let found = match (&args.id, topic, args.queue.zip(args.offset)) {
        (Some(id), ..) => by_id(&brokers, id.trim(), topic).await?,
        (_, Some(topic), Some((queue, offset))) => {
            at_offset(&brokers, topic, queue, offset).await?
        }
        _ => None,
    };
    let message = found.ok_or_else(|| {
        Exit::NotFound.because(match topic {
            Some(_) => "there is no such message",
            None => "there is no such message; for the id that a client made, give --topic",
        })
    })?;
    if args.body {
        return write_body(&shown::body(&message.record()?)?);
    }
    let shown = Shown::of(&message)?;
    args.scope.format.print(&shown, || shown.page())
}

/// A program gets the very bytes, and a terminal text that cannot drive it.
pub fn write_body(body: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout();
    match out.is_terminal() {
        true => out.write_all(escape_lines(body).as_bytes())?,
        false => out.write_all(body)?,
    }
    Ok(out.flush()?)
}

async fn by_id(brokers: &Brokers, id: &str, topic: Option<&str>) -> anyhow::Result<Option<Pulled>> {
    if let Some(topic) = topic {
        let (found, _) = lookup::by_key(brokers, topic, Key::Unique(id), 0..=i64::MAX).await?;
        if !found.is_empty() {
            return Ok(found.into_iter().next());
        }
    }
    let found = lookup::by_offset_id(brokers, id).await?;
    Ok(found.filter(|message| topic.is_none_or(|topic| topic == message.queue.topic)))
}

async fn at_offset(
    brokers: &Brokers,
    topic: &str,
    queue_id: u32,
    offset: u64,
) -> anyhow::Result<Option<Pulled>> {
    let mut queues = brokers.queues(topic).await?;
    queues.retain(|(queue, _)| queue.queue_id == queue_id);
    if queues.len() > 1 {
        let names: Vec<_> = queues.iter().map(|(queue, _)| &queue.broker_name).collect();
        return Err(Exit::Usage.because(format_args!(
            "each of {names:?} has that queue; choose one with --broker-name"
        )));
    }
    let mut cursors: Vec<_> = (queues.into_iter())
        .filter(|(_, bounds)| (bounds.min_offset..bounds.max_offset).contains(&offset))
        .map(|(queue, _)| Cursor::over(queue, offset..offset + 1))
        .collect();
    let mut found = None;
    let keep = async |message: &Pulled| {
        found = Some(message.clone());
        Ok(false)
    };
    Reader::looking(brokers).backlog(&mut cursors, keep).await?;
    Ok(found)
}

async fn tail(args: TailArgs) -> anyhow::Result<()> {
    let brokers = args.scope.connect().await?;
    // The topic's newest are among the newest as many of each queue.
    let newest = |(queue, bounds): (_, Bounds)| {
        let start = bounds.max_offset - bounds.messages().min(args.count);
        Cursor::over(queue, start..bounds.max_offset)
    };
    let cursors = queues(&brokers, &args.topic).await?.into_iter().map(newest);
    let mut cursors: Vec<_> = cursors.collect();
    let candidates: u64 = cursors.iter().map(Cursor::backlog).sum();
    let mut too_old = candidates.saturating_sub(args.count);
    let (reader, mut printer) = (
        Reader::looking(&brokers),
        Printer::new(args.scope.format, u64::MAX),
    );
    let print = async |message: &Pulled| match too_old.checked_sub(1) {
        Some(fewer) => {
            too_old = fewer;
            Ok(true)
        }
        None => printer.print(message),
    };
    reader.backlog(&mut cursors, print).await?;
    if !args.follow {
        return Ok(());
    }
    let present = async || {
        let queues = queues(&brokers, &args.topic).await?;
        Ok(queues.into_iter().map(|(queue, _)| queue).collect())
    };
    let print = async |message: &Pulled| printer.print(message);
    reader.follow(cursors, present, print).await
}
