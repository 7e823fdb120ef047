//! A broker with a hook, which refuses messages that have no key and prints what passes.
//!
//! `cargo run --example embedded -- config/single.conf`

use std::error::Error;
use std::path::PathBuf;

use keelmq::{Hook, Message};

struct Audit;

fn key<'a>(message: &'a Message) -> &'a str {
    message.property("KEYS").unwrap_or_default()
}

impl Hook for Audit {
    fn before_send(&self, message: &Message) -> Result<(), String> {
        match key(message) {
            "" => Err(format!("messages to {} need a key", message.topic())),
            _ => Ok(()),
        }
    }

    fn after_send(&self, message: &Message) {
        let (topic, queue, size) = (message.topic(), message.queue_id(), message.body().len());
        tracing::info!(
            "stored {:?}, {size} bytes, for {topic}/{queue}",
            key(message)
        );
    }

    fn on_consume(&self, group: &str, message: &Message) {
        tracing::info!("{group} got {:?}", key(message));
    }

    fn on_consume_failure(&self, group: &str, message: &Message) {
        tracing::info!("{group} failed on {:?}", key(message));
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    log.with_env_filter("info,openraft=off").init();
    let settings = std::env::args_os().nth(1).map(PathBuf::from);
    let settings = settings.ok_or("usage: embedded <broker.conf>")?;
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    keelmq::run_broker(&settings, Audit, interrupted).await
}
