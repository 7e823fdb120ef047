//! `keelmq store`: checking, reading and changing the store of a broker that is stopped.

mod dump;
mod verify;

use std::io;
use std::path::PathBuf;

use super::daemon::show_warnings;
use super::exit::Exit;
use super::print;
use crate::config::BrokerConfig;
use crate::server::inspect::{self, Stopped};
use crate::server::offline;
use crate::store::{Identity, Layout};

#[derive(clap::Subcommand)]
#[command(after_help = "\
Stop the broker first. Every command is safe to repeat.

Examples:
  keelmq store verify -c broker.conf
  keelmq store dump -c broker.conf -t orders")]
pub enum Action {
    /// Check every file, and name any damage
    Verify(verify::Args),
    /// Print the log's messages and other operations
    Dump(dump::Args),
    /// Make the store one for the mode in the settings file: single, classic or Raft
    #[command(after_help = "\
Example:
  keelmq store convert -c broker.conf     after changing the mode in broker.conf")]
    Convert(Settings),
    /// Set aside the end of an old master's log that the new master does not have
    #[command(after_help = "Example:\n  keelmq store rejoin -c broker.conf")]
    Rejoin(Settings),
}

#[derive(clap::Args)]
pub struct Settings {
    /// The broker's settings file, unless KEELMQ_* variables give all
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Settings {
    pub fn load(&self) -> anyhow::Result<BrokerConfig> {
        Ok(show_warnings(BrokerConfig::load_from(
            self.config.as_deref(),
        )?))
    }
}

/// Where a store to be read is.
#[derive(clap::Args)]
struct Place {
    #[command(flatten)]
    settings: Settings,
    /// Or the store itself, if its log is in DIR/commitlog
    #[arg(long, value_name = "DIR", conflicts_with = "config")]
    dir: Option<PathBuf>,
}

impl Place {
    fn open(&self) -> anyhow::Result<Stopped> {
        let layout = match &self.dir {
            Some(dir) => Layout::under(dir),
            None => inspect::layout(&self.settings.load()?),
        };
        Stopped::open(layout).map_err(unreadable)
    }
}

fn unreadable(error: io::Error) -> anyhow::Error {
    Exit::of_file(&error).because(error)
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::Verify(args) => verify::run(args),
        Action::Dump(args) => dump::run(args),
        Action::Convert(settings) => print(&match offline::convert(&settings.load()?).await? {
            (old, new) if old == new => format!("the store already belongs to {new}\n"),
            (old, new @ Identity::Raft { .. }) => format!(
                "converted from {old} to {new}, its only member\n\
                 start it first, then the others with empty stores, and run `keelmq member add` for each\n"
            ),
            (old, new) => format!("converted from {old} to {new}\n"),
        }),
        Action::Rejoin(settings) => print(&match offline::rejoin(&settings.load()?).await? {
            Some((path, count)) => format!(
                "moved {count} entries to {}; the broker will start as a slave\n",
                path.display()
            ),
            None => "the store has no known fork, and is unchanged\n".into(),
        }),
    }
}
