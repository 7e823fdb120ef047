//! `keelmq consume`: prints a topic's messages in the order they were stored, then perhaps waits
//! for more.
//!
//! With a group, an offset is stored only after its message has been printed. The command reads
//! every queue and does not join the group's rebalancing.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use flate2::read::ZlibDecoder;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::notice;
use super::session::{CALL_TIMEOUT, Failure, Session, SessionArgs, leader_addr};
use crate::protocol::body::MessageQueue;
use crate::protocol::codes::{pull_flag, request, response};
use crate::protocol::message::properties;
use crate::protocol::message::record::{Record, sys_flag};
use crate::protocol::{Command, perm};

/// A pull must name a group. RocketMQ's own tools use this one, and store no offsets for it.
const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
const PULL_BATCH: u32 = 32;
/// Short, because a broker that falls silent is only noticed when a pull is overdue.
const LONG_POLL: Duration = Duration::from_secs(2);
/// The wait between two looks for something that no broker will announce.
const POLL_PAUSE: Duration = Duration::from_millis(200);
/// A route is a peer's word, and each queue costs a request.
const MAX_QUEUES: usize = 16_384;

#[derive(clap::Args)]
#[command(after_help = "\
Prints each message's body and a newline.

Examples:
  keelmq consume -t demo
  keelmq consume -t demo --follow --verbose
  keelmq consume -t orders --group billing --tag 'paid || refunded' --count 10")]
pub struct Args {
    /// The topic to read
    #[arg(short, long)]
    topic: String,
    /// Resume where this group left off, and store its progress; otherwise start at the first message
    #[arg(short, long)]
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
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let consumer = Consumer {
        session: args.session.into(),
        topic: args.topic,
        group: args.group,
        tags: args.tag,
    };
    let mut printer = Printer {
        left: args.count.unwrap_or(u64::MAX),
        verbose: args.verbose,
    };

    let mut queues = consumer.queues().await?;
    if queues.is_empty() {
        let absent = format!("no live broker has a readable topic {:?}", consumer.topic);
        if !args.follow {
            bail!(absent);
        }
        notice(format_args!("waiting: {absent}"));
        while queues.is_empty() {
            sleep(POLL_PAUSE).await;
            queues = consumer.queues().await?;
        }
    }
    let mut cursors = Vec::new();
    for queue in queues {
        cursors.push(consumer.open(queue).await?);
    }

    let printed = consumer.print_backlog(&mut cursors, &mut printer).await;
    for cursor in &mut cursors {
        consumer.commit(cursor).await?;
    }
    printed?;
    if args.follow {
        consumer.follow(cursors, &mut printer).await
    } else {
        Ok(())
    }
}

struct Consumer {
    session: Session,
    topic: String,
    group: Option<String>,
    tags: String,
}

/// Progress in one queue.
struct Cursor {
    queue: MessageQueue,
    /// Pulled, and not yet printed.
    pending: VecDeque<Message>,
    next_pull: u64,
    /// Where the queue ended at the first pull, so that a busy producer cannot prolong the backlog.
    backlog_end: Option<u64>,
    committed: u64,
}

struct Message {
    offset: u64,
    /// Store time, then position in the log.
    order: (i64, u64),
    record: Bytes,
}

impl Consumer {
    /// The topic's readable queues, from a fresh route.
    async fn queues(&self) -> anyhow::Result<BTreeSet<MessageQueue>> {
        self.session.forget_routes();
        let route = self
            .session
            .retrying(async || self.session.route(&self.topic).await)
            .await?;
        let mut queues = BTreeSet::new();
        let groups = route.iter().flat_map(|route| &route.queue_datas);
        for group in groups.filter(|group| group.perm & perm::READ != 0) {
            for queue_id in 0..group.read_queue_nums {
                if queues.len() == MAX_QUEUES {
                    bail!("the topic has over {MAX_QUEUES} queues, more than this command reads");
                }
                queues.insert(MessageQueue {
                    topic: self.topic.clone(),
                    broker_name: group.broker_name.clone(),
                    queue_id,
                });
            }
        }
        Ok(queues)
    }

    async fn open(&self, queue: MessageQueue) -> anyhow::Result<Cursor> {
        // If offset 0 has expired, the first pull is told where the queue starts.
        let mut start = 0;
        if self.group.is_some() {
            let query = Command::request(request::QUERY_CONSUMER_OFFSET);
            let response = self.call(&queue, query, Duration::ZERO).await?;
            if response.code != response::QUERY_NOT_FOUND {
                start = response.into_success()?.fields.parse("offset")?;
            }
        }
        Ok(Cursor {
            queue,
            pending: VecDeque::new(),
            next_pull: start,
            backlog_end: None,
            committed: start,
        })
    }

    /// Merges the queues by store order.
    async fn print_backlog(
        &self,
        cursors: &mut [Cursor],
        printer: &mut Printer,
    ) -> anyhow::Result<()> {
        while printer.left > 0 {
            for cursor in cursors.iter_mut() {
                while cursor.pending.is_empty()
                    && cursor.backlog_end.is_none_or(|end| cursor.next_pull < end)
                {
                    self.commit(cursor).await?;
                    if !self.pull(cursor, Duration::ZERO).await? {
                        cursor.backlog_end = Some(cursor.next_pull);
                    }
                }
            }
            let fronts = cursors
                .iter_mut()
                .filter_map(|cursor| Some((cursor.pending.front()?.order, cursor)));
            match fronts.min_by_key(|(order, _)| *order) {
                Some((_, oldest)) => printer.print_next(oldest)?,
                None => break,
            }
        }
        Ok(())
    }

    async fn follow(&self, cursors: Vec<Cursor>, printer: &mut Printer) -> anyhow::Result<()> {
        let mut known: BTreeSet<_> = cursors.iter().map(|cursor| cursor.queue.clone()).collect();
        let mut polls: FuturesUnordered<_> = cursors
            .into_iter()
            .map(|cursor| self.long_poll(cursor))
            .collect();
        let mut route_checks = tokio::time::interval(LONG_POLL);
        while printer.left > 0 {
            tokio::select! {
                Some(polled) = polls.next() => {
                    let mut cursor = polled?;
                    while printer.left > 0 && !cursor.pending.is_empty() {
                        printer.print_next(&mut cursor)?;
                    }
                    self.commit(&mut cursor).await?;
                    polls.push(self.long_poll(cursor));
                }
                _ = route_checks.tick() => {
                    for queue in self.queues().await? {
                        if known.insert(queue.clone()) {
                            polls.push(self.long_poll(self.open(queue).await?));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    async fn long_poll(&self, mut cursor: Cursor) -> anyhow::Result<Cursor> {
        // A broker may be set not to hold pulls, and must not be asked in a tight loop.
        let earliest_retry = sleep(POLL_PAUSE);
        if !self.pull(&mut cursor, LONG_POLL).await? {
            earliest_retry.await;
        }
        Ok(cursor)
    }

    /// Returns whether the cursor moved.
    async fn pull(&self, cursor: &mut Cursor, hold: Duration) -> anyhow::Result<bool> {
        let request = Command::request(request::PULL_MESSAGE)
            .with("queueOffset", cursor.next_pull)
            .with("maxMsgNums", PULL_BATCH)
            .with(
                "sysFlag",
                pull_flag::HAS_SUBSCRIPTION
                    | if hold.is_zero() {
                        0
                    } else {
                        pull_flag::MAY_HOLD
                    },
            )
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", hold.as_millis())
            .with("subscription", &self.tags)
            .with("subVersion", 0)
            .with("expressionType", "TAG");
        let response = self.call(&cursor.queue, request, hold).await?;
        let Command { fields, body, .. } = match response.code {
            response::PULL_NOT_FOUND
            | response::PULL_RETRY_IMMEDIATELY
            | response::PULL_OFFSET_MOVED => response,
            _ => response.into_success()?,
        };

        let mut rest = &body[..];
        while !rest.is_empty() {
            let (record, after) = Record::parse(rest).context("the broker sent a bad record")?;
            // The broker compares only the hashes of tags.
            if tag_matches(
                &self.tags,
                properties::get(record.properties, properties::TAGS),
            ) {
                cursor.pending.push_back(Message {
                    offset: record.queue_offset,
                    order: (record.store_timestamp, record.physical_offset),
                    record: body.slice_ref(&rest[..rest.len() - after.len()]),
                });
            }
            rest = after;
        }
        cursor.backlog_end.get_or_insert(fields.parse("maxOffset")?);
        let before = std::mem::replace(&mut cursor.next_pull, fields.parse("nextBeginOffset")?);
        Ok(cursor.next_pull != before)
    }

    async fn commit(&self, cursor: &mut Cursor) -> anyhow::Result<()> {
        let unprinted = cursor
            .pending
            .front()
            .map_or(cursor.next_pull, |message| message.offset);
        if self.group.is_some() && unprinted != cursor.committed {
            let update =
                Command::request(request::UPDATE_CONSUMER_OFFSET).with("commitOffset", unprinted);
            self.call(&cursor.queue, update, Duration::ZERO)
                .await?
                .into_success()?;
            cursor.committed = unprinted;
        }
        Ok(())
    }

    /// Sends a request about `queue` to its leader, which may hold it for `hold`.
    async fn call(
        &self,
        queue: &MessageQueue,
        request: Command,
        hold: Duration,
    ) -> anyhow::Result<Command> {
        let request = request
            .with(
                "consumerGroup",
                self.group.as_deref().unwrap_or(TOOLS_GROUP),
            )
            .with("topic", &queue.topic)
            .with("queueId", queue.queue_id);
        let attempt = async || {
            let gone =
                || Failure::Passing(format!("no live broker has the topic {:?}", self.topic));
            let route = self.session.route(&self.topic).await?.ok_or_else(gone)?;
            let addr = leader_addr(&route, &queue.broker_name)?;
            self.session
                .call(addr, request.clone(), hold + CALL_TIMEOUT)
                .await
        };
        self.session.retrying(attempt).await
    }
}

fn tag_matches(expression: &str, tag: Option<&str>) -> bool {
    matches!(expression.trim(), "" | "*")
        || expression
            .split("||")
            .any(|wanted| Some(wanted.trim()) == tag)
}

struct Printer {
    left: u64,
    verbose: bool,
}

impl Printer {
    /// Prints the cursor's first pending message, and only then takes it off.
    fn print_next(&mut self, cursor: &mut Cursor) -> anyhow::Result<()> {
        let Some(message) = cursor.pending.front() else {
            return Ok(());
        };
        let (record, _) = Record::parse(&message.record)?;
        let place = format!(
            "broker={} queue={} offset={}",
            cursor.queue.broker_name, cursor.queue.queue_id, message.offset
        );
        let mut out = io::stdout().lock();
        if self.verbose {
            let property = |name| properties::get(record.properties, name).unwrap_or_default();
            write!(
                out,
                "{place} tag={:?} keys={:?} ",
                property(properties::TAGS),
                property(properties::KEYS)
            )?;
        }
        write_body(&record, &mut out)
            .with_context(|| format!("cannot print the message at {place}"))?;
        writeln!(out)?;
        cursor.pending.pop_front();
        self.left -= 1;
        Ok(())
    }
}

fn write_body(record: &Record<'_>, out: &mut impl Write) -> anyhow::Result<()> {
    if record.sys_flag & sys_flag::COMPRESSED == 0 {
        return Ok(out.write_all(record.body)?);
    }
    match record.sys_flag & sys_flag::COMPRESSION_TYPE {
        0 | 0x300 => Ok(io::copy(&mut ZlibDecoder::new(record.body), out).map(drop)?),
        _ => Err(anyhow!(
            "it is compressed with LZ4 or zstd, and this command inflates only zlib"
        )),
    }
}
