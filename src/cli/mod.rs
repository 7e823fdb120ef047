//! The command line. Results go to standard output; logs, notices and errors to standard error.

mod bench;
mod cluster;
mod consume;
mod daemon;
mod logging;
mod member;
mod produce;
mod session;
mod signals;
mod status;
mod store;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A RocketMQ-compatible name server and broker whose commit log is its Raft log.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  keelmq cluster                  start a name server and three brokers
  keelmq produce -t demo hello    send a message
  keelmq consume -t demo          read it back
  keelmq status                   see which broker leads
  keelmq bench                    measure it under load

RUST_LOG sets the log level, as in RUST_LOG=debug."
)]
struct Cli {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    log: logging::LogArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Run a name server and a three-node Raft group on this machine
    Cluster(cluster::Args),
    /// Run one name server
    Namesrv(daemon::NamesrvArgs),
    /// Run one broker
    Broker(daemon::BrokerArgs),
    /// Send messages to a topic, creating it if need be
    Produce(produce::Args),
    /// Print a topic's messages
    Consume(consume::Args),
    /// Show each broker group's nodes and their roles
    Status(status::Args),
    /// Measure rate and latency under load, and check that nothing acknowledged is lost
    Bench(bench::Args),
    /// List, add, remove or replace a Raft group's nodes
    #[command(subcommand)]
    Member(member::MemberAction),
    /// Move a Raft group's lead
    #[command(subcommand)]
    Leader(member::LeaderAction),
    /// Make a slave the master
    Promote(member::PromoteArgs),
    /// Change the store of a stopped broker
    #[command(subcommand)]
    Store(store::StoreAction),
}

/// Runs the `keelmq` command with this process's arguments.
pub fn main() -> ExitCode {
    let Cli { action, log } = Cli::parse();
    log.start(match action {
        Action::Namesrv(_) | Action::Broker(_) => "info",
        _ => "warn",
    });
    match run(action) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            for line in format!("{error:#}").lines() {
                logging::error(line);
            }
            ExitCode::FAILURE
        }
    }
}

fn run(action: Action) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    // This future runs on the main thread, not on a worker, so it may wait on files and terminals.
    let result = runtime.block_on(async {
        match action {
            Action::Cluster(args) => cluster::run(args).await,
            Action::Namesrv(args) => daemon::namesrv(args).await,
            Action::Broker(args) => daemon::broker(args).await,
            Action::Produce(args) => produce::run(args).await,
            Action::Consume(args) => unless_reader_left(consume::run(args).await),
            Action::Status(args) => status::run(args).await,
            Action::Bench(args) => bench::run(args).await,
            Action::Member(action) => member::member(action).await,
            Action::Leader(action) => member::leader(action).await,
            Action::Promote(args) => member::promote(args).await,
            Action::Store(action) => store::run(action).await,
        }
    });
    // After a fatal fault a thread may be stuck on the disk for good.
    runtime.shutdown_background();
    result
}

/// Prints a line on standard error. Unlike `eprintln!`, it survives a closed stream.
fn notice(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints a command's whole result.
fn print(text: &str) -> anyhow::Result<()> {
    unless_reader_left(io::stdout().write_all(text.as_bytes()).map_err(Into::into))
}

/// A reader such as `head` closes the pipe once it has enough, which is no failure.
fn unless_reader_left(result: anyhow::Result<()>) -> anyhow::Result<()> {
    result.or_else(|error| match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}
