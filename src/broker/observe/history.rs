//! The last ten minutes of a few totals, so that the console has rates to draw when it opens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::Observer;

const INTERVAL: Duration = Duration::from_secs(2);
const SAMPLES: usize = 301;

/// Oldest first.
pub type History = VecDeque<Sample>;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    /// Since the first sample, by a clock that does not step.
    seconds: f64,
    /// These two are the whole group's, and the rest this node's own.
    stored_messages: u64,
    log_bytes: u64,
    received_messages: u64,
    received_bytes: u64,
    delivered_messages: u64,
    delivered_bytes: u64,
    syncs: u64,
    sync_seconds: f64,
}

impl Observer {
    pub(super) async fn keep_history(self: Arc<Self>) {
        let began = Instant::now();
        loop {
            let sample = self.sample(began);
            {
                let mut history = self.history.lock();
                if history.len() == SAMPLES {
                    history.pop_front();
                }
                history.push_back(sample);
            }
            sleep(INTERVAL).await;
        }
    }

    fn sample(&self, began: Instant) -> Sample {
        let (received, delivered) = self.broker.stats.flows();
        let syncs = self.meters().syncs.read();
        let image = self.broker.machine.view();
        let topics = image.state.topics.values();
        Sample {
            seconds: began.elapsed().as_secs_f64(),
            stored_messages: topics.flat_map(|topic| &topic.ends).sum(),
            log_bytes: image.end.position.0,
            received_messages: received.messages,
            received_bytes: received.bytes,
            delivered_messages: delivered.messages,
            delivered_bytes: delivered.bytes,
            syncs: syncs.count,
            sync_seconds: syncs.sum,
        }
    }

    pub fn history(&self) -> History {
        self.history.lock().clone()
    }
}
