//! `keelmq import`: a new store from that of a stopped Apache RocketMQ broker.

use std::io;
use std::path::PathBuf;

use indicatif::HumanBytes;

use super::backup::{check_unregistered, explain_joining};
use super::exit::Exit;
use super::output::{Format, align, byte_bar};
use super::store::Settings;
use super::{logging, notice};
use crate::server::import::{Import, Options, Progress, Report, Stage};

#[derive(clap::Args)]
#[command(after_help = "\
Reads a 4.9 or 5.x store, classic or DLedger, and never writes to it. For a Raft group, import on
one node only. Start that one first, then the others, and run `keelmq member add` for each.

Examples:
  keelmq import --from /data/rocketmq/store -c broker.conf --dry-run
  keelmq import --from /data/rocketmq/store -c broker.conf")]
pub struct Args {
    /// The old broker's storePathRootDir
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// Where its log files are, if not under that; may be repeated
    #[arg(long, value_name = "DIR")]
    log_dir: Vec<PathBuf>,
    /// Read and check everything, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on though the log ends before its queues do, as after a power loss
    #[arg(long)]
    allow_lost_tail: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.settings.load()?;
    let options = Options {
        root: args.from,
        log_dirs: args.log_dir,
        allow_lost_tail: args.allow_lost_tail,
    };
    let import = Import::prepare(config.clone(), options).await;
    let import = import.map_err(with_exit_code)?;
    check_unregistered(&config).await?;

    let (bar, mut stage) = (byte_bar("reading", 0), Stage::Reading);
    let show = |progress: Progress| {
        if std::mem::replace(&mut stage, progress.stage) != progress.stage {
            bar.reset();
            bar.set_prefix("verifying");
        }
        bar.set_length(progress.total_bytes);
        bar.set_position(progress.done_bytes);
    };
    let report = match args.dry_run {
        true => import.rehearse(show).map_err(Into::into),
        false => import.run(show).await.inspect_err(|_| {
            let root = config.store_root.display();
            notice(format_args!("empty {root} and its log before another try"));
        }),
    };
    drop(bar);
    let report = report.map_err(with_exit_code)?;
    report.warnings.iter().for_each(logging::warning);
    args.format.print(&report, || summary(&report))?;
    match args.dry_run {
        true => notice("this was a dry run; nothing was written"),
        false => explain_joining(&config),
    }
    Ok(())
}

fn with_exit_code(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<io::Error>() {
        Some(cause) => Exit::of_file(cause).because(format_args!("{error:#}")),
        None => error,
    }
}

fn summary(report: &Report) -> String {
    let stop = if report.clean_stop {
        "clean"
    } else {
        "unclean"
    };
    let (layout, segment) = (report.layout, HumanBytes(report.segment_bytes));
    let bodies = HumanBytes(report.body_bytes);
    let rows = [
        ("source", format!("{layout}, {segment} files, {stop} stop")),
        ("topics", report.topics.to_string()),
        ("groups", report.groups.to_string()),
        ("offsets", report.offsets.to_string()),
        ("offsets moved back", report.rewound_offsets.to_string()),
        ("messages", format!("{} ({bodies})", report.messages)),
        ("delayed messages", report.delayed.to_string()),
        ("timers", report.timers.to_string()),
        ("open transactions", report.transactions.to_string()),
        ("left out: topic deleted", report.deleted.to_string()),
        ("left out: offset repeated", report.repeated.to_string()),
    ];
    align(rows.map(|(name, value)| vec![name.into(), value]))
}
