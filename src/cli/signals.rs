//! SIGINT and SIGTERM: the first asks for an orderly stop, the second for a quick one, and the
//! third ends the process.

use std::io;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};

use super::logging;
use crate::server::Shutdown;

/// One Ctrl-C reaches a broker twice: from the terminal, and from `keelmq cluster`.
const ECHO_WINDOW: Duration = Duration::from_millis(250);

pub fn listen() -> io::Result<Shutdown> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let shutdown = Shutdown::default();
    let Shutdown { asked, hurried } = shutdown.clone();
    tokio::spawn(async move {
        let mut hurried_at: Option<Instant> = None;
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if !asked.is_cancelled() {
                asked.cancel();
            } else if hurried_at.get_or_insert_with(Instant::now).elapsed() <= ECHO_WINDOW {
                hurried.cancel();
            } else {
                logging::warning("stopping at once");
                std::process::exit(1);
            }
        }
    });
    Ok(shutdown)
}
