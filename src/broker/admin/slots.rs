//! Where a queue's messages lie in the log.

use serde_json::json;

use crate::broker::catalog::QueueName;
use crate::broker::{Broker, Handled, invalid, unreadable};
use crate::protocol::Command;
use crate::protocol::message::properties::{self, TAGS, tag_hash};
use crate::protocol::message::record;
use crate::state::{Fetch, Filter};
use crate::store::log::Reach;

/// The messages are read, which also checks them, so a listing stops at either limit.
const MAX_SLOTS: usize = 1024;
const MAX_BYTES_READ: usize = 16 << 20;

impl Broker {
    pub(super) async fn queue_slots(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        let name = QueueName::from_fields(fields)?;
        let (first, count): (u64, usize) = (fields.parse("index")?, fields.parse("count")?);
        let queue = self.look_up_latest(|image| name.find(image)).await?;
        let bounds = queue.bounds;
        if !(bounds.start..=bounds.end).contains(&first) {
            return Err(invalid(format!(
                "index {first} is outside the queue's {bounds:?}"
            )));
        }
        let _permit = self.admin.reports.acquire().await;
        let fetched = self.machine.fetch(Fetch {
            queue: queue.key,
            offsets: first..bounds.end,
            filter: &Filter::Everything,
            max_count: count.min(MAX_SLOTS),
            max_bytes: MAX_BYTES_READ,
            reach: Reach::Disk,
        });
        let records = fetched.await.map_err(unreadable)?.records;
        let slots = record::split(&records).flatten().map(|(record, bytes)| {
            json!({
                "physicOffset": record.physical_offset,
                "physicSize": bytes.len(),
                "tagsCode": properties::get(record.properties, TAGS).map_or(0, tag_hash),
            })
        });
        Ok(Command::success().with_json(&json!({
            "minQueueIndex": bounds.start,
            "maxQueueIndex": bounds.end,
            "queueData": slots.collect::<Vec<_>>(),
        })))
    }
}
