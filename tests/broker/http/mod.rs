//! The HTTP port, and the log. tests/browser has what only a browser can show.

mod client;
mod console;
mod limits;
mod logs;
mod metrics;
mod probes;
mod protected;
