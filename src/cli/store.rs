//! `keelmq store`: changing the store of a broker that is stopped.

use std::path::PathBuf;

use super::daemon::show_warnings;
use super::print;
use crate::config::BrokerConfig;
use crate::server::offline;
use crate::store::Identity;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Stop the broker first. Both commands are safe to repeat.

Examples:
  keelmq store convert -c broker.conf     after changing the mode in broker.conf
  keelmq store rejoin -c broker.conf")]
pub enum StoreAction {
    /// Make the store one for the mode in the settings file: single, classic or Raft
    Convert(Args),
    /// Set aside the end of an old master's log that the new master does not have
    Rejoin(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The broker's settings file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

pub async fn run(action: StoreAction) -> anyhow::Result<()> {
    let (StoreAction::Convert(args) | StoreAction::Rejoin(args)) = &action;
    let config = show_warnings(BrokerConfig::load(&args.config)?);
    print(&match action {
        StoreAction::Convert(_) => match offline::convert(&config).await? {
            (old, new) if old == new => format!("the store already belongs to {new}\n"),
            (old, new @ Identity::Raft { .. }) => format!(
                "converted from {old} to {new}, its only member\n\
                 start it first, then the others with empty stores, and run `keelmq member add` for each\n"
            ),
            (old, new) => format!("converted from {old} to {new}\n"),
        },
        StoreAction::Rejoin(_) => match offline::rejoin(&config).await? {
            Some((path, count)) => format!(
                "moved {count} entries to {}; the broker will start as a slave\n",
                path.display()
            ),
            None => "the store has no known fork, and is unchanged\n".into(),
        },
    })
}
