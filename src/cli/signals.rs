//! SIGINT and SIGTERM: the first asks for an orderly stop, and another ends the process.

use std::io;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::notice;

/// One Ctrl-C reaches a broker twice: from the terminal, and from `keelmq cluster`.
const ECHO_WINDOW: Duration = Duration::from_millis(250);

pub fn shutdown_token() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let shutdown = CancellationToken::new();
    let token = shutdown.clone();
    tokio::spawn(async move {
        let mut first = None;
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            shutdown.cancel();
            if first.get_or_insert_with(Instant::now).elapsed() > ECHO_WINDOW {
                notice("stopping at once on a second signal");
                std::process::exit(1);
            }
        }
    });
    Ok(token)
}
