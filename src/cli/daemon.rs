//! `keelmq namesrv` and `keelmq broker`: load a settings file, then check it or serve with it.

use std::path::PathBuf;

use super::{logging, print, signals};
use crate::config::{BrokerConfig, Loaded, NamesrvConfig, as_lines};
use crate::{access, server};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keelmq namesrv                  listen on port 9876 of every interface
  keelmq namesrv -c config/namesrv.conf")]
pub struct NamesrvArgs {
    /// The settings file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the effective settings and exit
    #[arg(long)]
    check: bool,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keelmq broker -c config/broker-n0.conf
  keelmq broker -c broker.conf --check
  KEELMQ_BROKER_NAME=solo KEELMQ_EMBEDDED_NAMESRV_PORT=9876 keelmq broker

A variable such as KEELMQ_LISTEN_PORT sets its key, listenPort, whatever the file says.")]
pub struct BrokerArgs {
    /// The settings file, in the format of RocketMQ's broker.conf
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the effective settings and exit, without touching the store
    #[arg(long)]
    check: bool,
}

pub async fn namesrv(args: NamesrvArgs) -> anyhow::Result<()> {
    let config = show_warnings(NamesrvConfig::load_from(args.config.as_deref())?);
    if args.check {
        access::check_file(&config.access).await?;
        return print_settings(&config.effective());
    }
    server::run_name_server(config, signals::listen()?.asked).await
}

pub async fn broker(args: BrokerArgs) -> anyhow::Result<()> {
    let config = show_warnings(BrokerConfig::load_from(args.config.as_deref())?);
    if args.check {
        access::check_file(&config.access).await?;
        return print_settings(&config.effective());
    }
    server::run_broker(config, None, signals::listen()?).await
}

pub fn show_warnings<T>(loaded: Loaded<T>) -> T {
    for warning in &loaded.warnings {
        logging::warning(warning);
    }
    loaded.config
}

fn print_settings(settings: &[(&str, String)]) -> anyhow::Result<()> {
    print(&as_lines(settings))
}
