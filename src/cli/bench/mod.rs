//! `keelmq bench`: a load generator that costs far less than the broker it drives.
//!
//! It sends only requests that stock clients send, so it drives Apache RocketMQ too. Setting up
//! goes through [`Session`]. The load itself runs in one event loop on the main thread, with no
//! task, timer or allocation for a send.

mod guard;
mod layout;
mod ledger;
mod network;
mod payload;
mod producer;
mod progress;
mod reader;
mod report;
mod response;
mod run;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use clap::value_parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::layout::{Layout, Leaders};
use self::payload::Payload;
use self::run::Run;
use super::session::{Session, SessionArgs, parse_seconds};
use super::{print, signals};
use crate::protocol::message::batch;

/// The producer group and the consumer group.
const GROUP: &str = "keelmq-bench";
const MAX_QUEUES: u32 = 100_000;
/// For the name servers, the event loop and the standard streams.
const OTHER_FILES: u64 = 128;

#[derive(clap::Args)]
#[command(after_help = "\
Ctrl-C ends the measured window early. Exits with 1 if an acknowledged message is missing.

Examples:
  keelmq bench --warm-up 5 --seconds 20
  keelmq bench --rate 20000 --consumers 1
  keelmq bench --batch 32 --messages 1000000 --json
  keelmq bench --producers 0 --consumers 1")]
pub struct Args {
    /// The topic, created if need be
    #[arg(short, long, default_value = "bench")]
    topic: String,
    /// Above 1, the topics are TOPIC-0, TOPIC-1 and so on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=i64::from(MAX_QUEUES)))]
    topics: u32,
    /// Queues for each topic on each broker group
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=i64::from(MAX_QUEUES)))]
    queues: u32,
    /// Sending connections to each broker group; with 0, the consumers read the backlog
    #[arg(long, value_name = "N", default_value_t = 1)]
    producers: u16,
    /// Unanswered requests in all [default: 1024, or at most 8192 with --rate]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 20))]
    in_flight: Option<u32>,
    /// Send this many messages a second, and time each from when it was due
    #[arg(long, value_name = "R", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// The size of each body
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(payload::STAMP_BYTES as i64..))]
    body_bytes: u32,
    /// Messages in each request
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=batch::MAX_MESSAGES as i64))]
    batch: u32,
    /// Load before the measured window
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = parse_seconds)]
    warm_up: Duration,
    /// The length of the measured window [default: 10, or the whole backlog]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// Measure until this many messages are acknowledged, or read from the backlog
    #[arg(long, value_name = "N", conflicts_with = "seconds", value_parser = value_parser!(u64).range(1..))]
    messages: Option<u64>,
    /// Pulling connections to each broker group, which share its queues
    #[arg(long, value_name = "N", default_value_t = 0)]
    consumers: u16,
    /// Messages asked for in each pull
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    pull_batch: u16,
    /// Extra connections, each with a long poll parked on the topic TOPIC-idle
    #[arg(long, value_name = "N", default_value_t = 0)]
    held_pulls: u16,
    /// Do not read the acknowledged messages back
    #[arg(long)]
    no_verify: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    ensure!(
        args.producers > 0 || args.consumers > 0,
        "there is nothing to measure: with --producers 0, give --consumers"
    );
    ensure!(
        args.producers > 0 || args.rate.is_none(),
        "--rate paces sends, and with --producers 0 there are none"
    );
    ensure!(
        args.seconds != Some(Duration::ZERO),
        "--seconds must be above 0"
    );
    payload::check_size(args.body_bytes, args.batch)?;

    let session = Arc::new(Session::open(&args.session).await?);
    let layout = Layout::prepare(&session, &args).await?;
    // One more for each group reads the messages back.
    let per_group = u64::from(args.producers) + u64::from(args.consumers) + 1;
    allow_connections(per_group * layout.groups.len() as u64 + u64::from(args.held_pulls))?;
    let leaders = Leaders::watch(Arc::clone(&session), &layout.groups).await?;

    let payload = Payload::new(args.body_bytes, args.batch);
    let stop = signals::listen()?;
    let run = Run::new(&args, &layout, &payload, leaders, session.timeout(), stop)?;
    let (report, verdict) = run.perform()?;
    print(&if args.json {
        serde_json::to_string(&report)? + "\n"
    } else {
        report.table()
    })?;
    verdict
}

fn allow_connections(count: u64) -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let (needed, allowed) = (count + OTHER_FILES, maximum.unwrap_or(u64::MAX));
    ensure!(
        needed <= allowed,
        "{count} connections need {needed} open files, and the hard limit is {allowed} (ulimit -Hn)"
    );
    let current = maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}
