//! The command line. Results go to standard output; logs, notices and errors to standard error.

mod backup;
mod bench;
mod brokers;
mod cluster;
mod consume;
mod daemon;
mod exit;
mod groups;
mod import;
mod logging;
mod member;
mod messages;
mod migrate;
mod output;
mod produce;
mod security;
mod session;
mod signals;
mod status;
mod store;
mod topic;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::exit::Exit;
use self::groups::dead_letter;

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
  keelmq group list               see how far consumers lag
  keelmq bench                    measure it under load

Exit codes: 1 failed, 2 wrong usage, 3 not found, 4 unavailable, 5 denied, 6 damaged.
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
    /// List, show, create, update or delete topics
    #[command(subcommand)]
    Topic(topic::Action),
    /// Show consumer groups and their lag, or reset their offsets
    #[command(subcommand)]
    Group(groups::Action),
    /// Find, show or tail messages
    #[command(subcommand)]
    Message(messages::Action),
    /// List or redeliver the messages that a group gave up on
    #[command(subcommand)]
    DeadLetter(dead_letter::Action),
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
    /// Verify, dump or convert the store of a stopped broker
    #[command(subcommand)]
    Store(store::Action),
    /// Back up running brokers, and verify or restore a backup
    #[command(subcommand)]
    Backup(backup::Action),
    /// Make a new store of a stopped Apache RocketMQ broker's
    Import(import::Args),
    /// Move traffic between Apache RocketMQ and keelmq while it flows
    #[command(subcommand)]
    Migrate(migrate::Action),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "\
Examples:
  source <(keelmq completions bash)
  keelmq completions fish > ~/.config/fish/completions/keelmq.fish")]
    Completions { shell: clap_complete::Shell },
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
            ExitCode::from(Exit::of(&error) as u8)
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
            Action::Topic(action) => topic::run(action).await,
            Action::Group(action) => groups::run(action).await,
            Action::Message(action) => unless_reader_left(messages::run(action).await),
            Action::DeadLetter(action) => unless_reader_left(dead_letter::run(action).await),
            Action::Store(action) => unless_reader_left(store::run(action).await),
            Action::Backup(action) => backup::run(action).await,
            Action::Import(args) => import::run(args).await,
            Action::Migrate(action) => migrate::run(action).await,
            Action::Completions { shell } => print_completions(shell),
        }
    });
    // After a fatal fault a thread may be stuck on the disk for good.
    runtime.shutdown_background();
    result
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "keelmq", &mut script);
    print(&String::from_utf8(script)?)
}

/// Prints a line on standard error. Unlike `eprintln!`, it survives a closed stream.
fn notice(line: impl Display) {
    // It may quote a peer.
    let line = output::escape_lines(line.to_string().as_bytes());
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The words of each example in the help of `command` and those under it.
    fn examples(command: &clap::Command) -> Vec<Vec<String>> {
        let help = command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        assert!(help.contains("Example"), "{} has none", command.get_name());
        let commands = help
            .lines()
            .filter_map(|line| line.strip_prefix("  keelmq "));
        let words = |line: &str| {
            let ends = ["  ", " | ", " > "].iter().filter_map(|end| line.find(end));
            let quoted = line[..ends.min().unwrap_or(line.len())]
                .split('\'')
                .enumerate();
            let words = quoted.flat_map(|(at, part)| match at % 2 {
                0 => part.split_whitespace().collect(),
                _ => vec![part],
            });
            ["keelmq"]
                .into_iter()
                .chain(words)
                .map(String::from)
                .collect()
        };
        commands
            .map(words)
            .chain(command.get_subcommands().flat_map(examples))
            .collect()
    }

    #[test]
    fn every_command_has_examples_and_they_parse() {
        Cli::command().debug_assert();
        let examples = examples(&Cli::command());
        assert!(examples.len() > 60, "{examples:?}");
        for words in examples {
            if let Err(error) = Cli::try_parse_from(&words) {
                panic!("{words:?}: {error}");
            }
        }
    }
}
