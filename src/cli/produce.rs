//! `keelmq produce`: sends one message at a time, to the topic's queues in turn.
//!
//! A send whose answer was lost is repeated, so a failover can store a message twice.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde::Serialize;

use super::brokers::parse_topic;
use super::notice;
use super::output::{Format, escape, json_line};
use super::session::{CALL_TIMEOUT, Failure, Session, SessionArgs, leader_addr};
use crate::protocol::body::STANDBY_INFIX;
use crate::protocol::body::TopicRouteData;
use crate::protocol::codes::request;
use crate::protocol::frame::MAX_FRAME_BYTES;
use crate::protocol::message::names::AUTO_CREATE_TOPIC;
use crate::protocol::message::properties;
use crate::protocol::{Command, perm};

const NEW_TOPIC_QUEUES: u32 = 4;

#[derive(clap::Args)]
#[command(after_help = "\
Prints one line for each acknowledged message.

Examples:
  keelmq produce -t demo hello world
  keelmq produce -t orders --tag paid --key order-17 '{\"id\":17}'
  seq 1000 | keelmq produce -t numbers")]
pub struct Args {
    /// The topic to send to
    #[arg(short, long, value_parser = parse_topic)]
    topic: String,
    /// Message bodies; with none, each non-empty line of standard input is one
    #[arg(value_name = "MESSAGE")]
    messages: Vec<OsString>,
    /// A tag, by which consumers can filter
    #[arg(long, value_parser = parse_property)]
    tag: Option<String>,
    /// A key to store with each message
    #[arg(long, value_parser = parse_property)]
    key: Option<String>,
    /// Send each message this many times
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    session: SessionArgs,
}

/// Control characters separate a message's properties.
fn parse_property(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err("expected some text without control characters");
    }
    Ok(text.into())
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::open(&args.session).await?;
    let mut list = String::new();
    for (name, value) in [(properties::TAGS, args.tag), (properties::KEYS, args.key)] {
        if let Some(value) = value {
            properties::push(&mut list, name, &value);
        }
    }
    let mut producer = Producer {
        session: &session,
        topic: &args.topic,
        properties: list,
        turn: 0,
        used_template: false,
    };

    let bodies: Box<dyn Iterator<Item = anyhow::Result<Bytes>>> = if args.messages.is_empty() {
        if io::stdin().is_terminal() {
            notice("type one message per line, and Ctrl-D to end");
        }
        Box::new(std::iter::from_fn(|| {
            read_line(&mut io::stdin().lock()).transpose()
        }))
    } else {
        Box::new(
            args.messages
                .into_iter()
                .map(|message| Ok(message.into_vec().into())),
        )
    };
    for body in bodies {
        let body = body?;
        for _ in 0..args.count {
            let receipt = producer.send(&body).await?;
            io::stdout()
                .write_all(receipt.line(args.format).as_bytes())
                .context("stopped sending, as the output is closed")?;
        }
    }
    if producer.used_template {
        // So that a `consume` run straight afterwards finds the new topic.
        let unlisted = || Failure::Passing("the new topic is not in the routes yet".into());
        session
            .retrying(async || session.route(&args.topic).await?.ok_or_else(unlisted))
            .await?;
    }
    Ok(())
}

/// The next line that is not empty, without its line end or a byte order mark.
fn read_line(input: &mut impl BufRead) -> anyhow::Result<Option<Bytes>> {
    loop {
        let mut line = Vec::new();
        let mut limited = input.by_ref().take(MAX_FRAME_BYTES as u64);
        if limited
            .read_until(b'\n', &mut line)
            .context("cannot read the input")?
            == 0
        {
            return Ok(None);
        }
        ensure!(
            line.len() < MAX_FRAME_BYTES,
            "an input line is over the limit of {MAX_FRAME_BYTES} bytes"
        );
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let text = text.strip_suffix(b"\n").unwrap_or(text);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if !text.is_empty() {
            return Ok(Some(Bytes::copy_from_slice(text)));
        }
    }
}

/// Where a message is stored.
#[derive(Serialize)]
struct Receipt {
    id: String,
    broker: String,
    queue: u32,
    offset: u64,
}

impl Receipt {
    fn line(&self, format: Format) -> String {
        let (broker, queue, offset) = (escape(self.broker.as_bytes()), self.queue, self.offset);
        match format.json {
            true => json_line(self),
            false => format!("SEND_OK broker={broker} queue={queue} offset={offset}\n"),
        }
    }
}

struct Producer<'a> {
    session: &'a Session,
    topic: &'a str,
    properties: String,
    /// Counts attempts, so that a retry moves on to another queue.
    turn: u64,
    used_template: bool,
}

impl Producer<'_> {
    async fn send(&mut self, body: &Bytes) -> anyhow::Result<Receipt> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO);
        let unique_key = format!(
            "{:08X}{:016X}{:08X}",
            std::process::id(),
            now.as_nanos(),
            self.turn as u32
        );
        let mut list = self.properties.clone();
        properties::push(&mut list, properties::UNIQ_KEY, &unique_key);
        let request = Command::request(request::SEND_MESSAGE)
            .with("producerGroup", "keelmq-produce")
            .with("topic", self.topic)
            .with("defaultTopic", AUTO_CREATE_TOPIC)
            .with("defaultTopicQueueNums", NEW_TOPIC_QUEUES)
            .with("sysFlag", 0)
            .with("flag", 0)
            .with("bornTimestamp", now.as_millis())
            .with("properties", list)
            .with_body(body.clone());
        let session = self.session;
        session
            .retrying(async || self.attempt(request.clone()).await)
            .await
    }

    async fn attempt(&mut self, request: Command) -> Result<Receipt, Failure> {
        let (route, max_queues) = self.route().await?;
        let (broker_name, queue_id) =
            pick_queue(&route, max_queues, self.turn).ok_or_else(|| {
                Failure::Lasting(format!("the topic {:?} has no writable queue", self.topic))
            })?;
        self.turn += 1;
        let addr = leader_addr(&route, broker_name)?;
        let response = self
            .session
            .call(addr, request.with("queueId", queue_id), CALL_TIMEOUT)
            .await?;
        let fields = response.into_success()?.fields;
        Ok(Receipt {
            id: fields.require("msgId")?.into(),
            broker: broker_name.into(),
            queue: fields.parse("queueId")?,
            offset: fields.parse("queueOffset")?,
        })
    }

    /// The route, and how many of each broker's queues in it may be used.
    async fn route(&mut self) -> Result<(Arc<TopicRouteData>, u32), Failure> {
        if let Some(route) = self.session.route(self.topic).await? {
            return Ok((route, u32::MAX));
        }
        let template = self
            .session
            .route(AUTO_CREATE_TOPIC)
            .await?
            .ok_or_else(|| {
                Failure::Passing(format!(
                    "no live broker has the topic {:?} or may create it (autoCreateTopicEnable)",
                    self.topic
                ))
            })?;
        self.used_template = true;
        Ok((template, NEW_TOPIC_QUEUES))
    }
}

/// Takes the brokers in turn, and each one's queues in turn.
fn pick_queue(route: &TopicRouteData, max_queues: u32, turn: u64) -> Option<(&str, u64)> {
    let writable = route
        .queue_datas
        .iter()
        .filter(|queues| queues.perm & perm::WRITE != 0 && queues.write_queue_nums > 0)
        // This command re-reads routes, so it has no use for standby names.
        .filter(|queues| {
            queues.perm & perm::READ != 0 || !queues.broker_name.contains(STANDBY_INFIX)
        });
    let brokers = writable.clone().count() as u64;
    let queues = writable.clone().nth(turn.checked_rem(brokers)? as usize)?;
    let queue_count = queues.write_queue_nums.min(max_queues);
    Some((&queues.broker_name, turn / brokers % u64::from(queue_count)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::body::QueueData;

    #[test]
    fn lines_read_alike_however_the_file_was_saved() {
        let mut input = "\u{feff}one\r\n\r\n two \nthree".as_bytes();
        let lines: Vec<Bytes> = std::iter::from_fn(|| read_line(&mut input).unwrap()).collect();
        assert_eq!(lines, ["one", " two ", "three"]);

        let endless = read_line(&mut io::BufReader::new(io::repeat(b'x'))).unwrap_err();
        assert!(endless.to_string().contains("over the limit"), "{endless}");
    }

    #[test]
    fn turns_cover_every_writable_queue() {
        let queues = |name: &str, perm| QueueData {
            broker_name: name.into(),
            write_queue_nums: 8,
            perm,
            ..QueueData::default()
        };
        let mut route = TopicRouteData::default();
        route.queue_datas.push(queues("read-only", perm::READ));
        assert_eq!(pick_queue(&route, 2, 0), None);

        route
            .queue_datas
            .extend([queues("a", perm::WRITE), queues("b", perm::WRITE)]);
        let picks: Vec<_> = (0..5)
            .filter_map(|turn| pick_queue(&route, 2, turn))
            .collect();
        assert_eq!(picks, [("a", 0), ("b", 0), ("a", 1), ("b", 1), ("a", 0)]);
    }
}
