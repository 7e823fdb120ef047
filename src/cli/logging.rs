//! The log, on standard error: lines of text, or one JSON object a line.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use tracing_subscriber::EnvFilter;

use super::notice;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct LogArgs {
    /// The form of the log on standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        env = "KEELMQ_LOG_FORMAT",
        ignore_case = true,
        display_order = 900
    )]
    log_format: Format,
}

impl LogArgs {
    pub fn start(&self, default_level: &str) {
        let wanted = std::env::var(EnvFilter::DEFAULT_ENV).ok();
        let wanted = wanted.as_deref().filter(|wanted| !wanted.is_empty());
        // Of two directives for one target the later wins. So RUST_LOG can turn openraft's logs
        // on, and cannot hide why the process ended.
        let directives = format!(
            "openraft=off,{},{}=warn",
            wanted.unwrap_or(default_level),
            module_path!()
        );
        let log = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::builder().parse_lossy(directives))
            .with_writer(io::stderr)
            // Reporting a failed write would panic, on the same closed stream.
            .log_internal_errors(false);
        match self.log_format {
            Format::Text => log.with_ansi(io::stderr().is_terminal()).init(),
            Format::Json => {
                log.json().flatten_event(true).init();
                IS_JSON.store(true, Ordering::Relaxed);
                std::panic::set_hook(Box::new(|panic| error(panic)));
            }
        }
    }
}

/// For the person who ran the command, or for the collector that stands in their place.
pub fn warning(text: impl Display) {
    match IS_JSON.load(Ordering::Relaxed) {
        true => tracing::warn!("{text}"),
        false => notice(format_args!("warning: {text}")),
    }
}

pub fn error(text: impl Display) {
    match IS_JSON.load(Ordering::Relaxed) {
        true => tracing::error!("{text}"),
        false => notice(format_args!("error: {text}")),
    }
}
