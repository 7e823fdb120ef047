//! What `keelmq backup` asks: where the log begins and ends, the base anchor, and the frames.
//!
//! The broker keeps nothing for a backup, so one can go on at another replica, and a stalled one
//! cannot hold up retention. It is told if what it wants has gone, and begins again.

use std::io;

use tokio::sync::Semaphore;

use super::{Broker, Handled, invalid, unreadable};
use crate::env::blocking;
use crate::protocol::codes::response;
use crate::protocol::{Command, Refusal, clip};
use crate::store::log::is_damage;

const READ_BYTES: u64 = 2 << 20;
/// A larger entry, or base, is given in parts.
const PART_BYTES: u64 = 8 << 20;
/// Bounds the memory of entries that are being read.
static READS: Semaphore = Semaphore::const_new(2);

impl Broker {
    pub(super) async fn backup(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        let skip = fields.optional("skip")?.unwrap_or(0);
        match fields.require("part")? {
            "bounds" => self.backup_bounds().await,
            "base" => self.backup_base(skip).await,
            "log" => {
                let indexes = fields.parse("startIndex")?..fields.parse("endIndex")?;
                self.backup_log(indexes, skip).await
            }
            other => Err(invalid(format!("the part {:?} is unknown", clip(other)))),
        }
    }

    async fn backup_bounds(&self) -> Handled {
        self.settle_offsets().await;
        self.replicator.read_barrier().await?;
        let start = self.machine.base();
        let image = self.machine.view();
        // Waiting messages from before the base are carried forward only shortly before its trim.
        if image.state.trimmed.position < start.position {
            let remark = "this node has not caught up with the last trim";
            return Err(Refusal::new(response::SERVICE_NOT_AVAILABLE, remark));
        }
        Ok(Command::success()
            .with("brokerName", &self.config.broker_name)
            .with("timestamp", self.clock.now_millis())
            .with("startIndex", start.next_index())
            .with("endIndex", image.end.next_index())
            .with("logBytes", image.end.position - start.position)
            .with("digest", image.state.digest))
    }

    /// The file may be replaced between two parts, which its checksum shows.
    async fn backup_base(&self, skip: u64) -> Handled {
        let (_permit, dir) = (READS.acquire().await, self.machine.dir().clone());
        let read = blocking(move || {
            let file = dir.disk.open(&dir.path("state").join("base"))?;
            let left = file.len()?.saturating_sub(skip);
            let mut bytes = vec![0; left.min(PART_BYTES) as usize];
            file.read_at(&mut bytes, skip)?;
            Ok(part(bytes, left))
        });
        read.await.map_err(refusal_for)
    }

    async fn backup_log(&self, indexes: std::ops::Range<u64>, skip: u64) -> Handled {
        let applied = || self.machine.view().end.next_index();
        if indexes.end > applied() {
            self.replicator.read_barrier().await?;
        }
        let (_permit, first) = (READS.acquire().await, indexes.start);
        let committed = first..indexes.end.min(applied());
        let frames = self.machine.log().read(committed, READ_BYTES).await;
        let frames = frames.map_err(refusal_for)?;
        if frames.first().is_none_or(|frame| frame.id.index != first) {
            let remark = format!("entry {first} is no longer in the log");
            return Err(Refusal::new(response::QUERY_NOT_FOUND, remark));
        }
        let mut bytes = Vec::with_capacity(frames.iter().map(|it| it.len() as usize).sum());
        for frame in frames {
            bytes.extend_from_slice(&frame.header());
            bytes.extend_from_slice(frame.payload.bytes());
        }
        let rest = bytes.get(skip as usize..).unwrap_or_default();
        let given = rest[..rest.len().min(PART_BYTES as usize)].to_vec();
        Ok(part(given, rest.len() as u64))
    }
}

fn part(bytes: Vec<u8>, left: u64) -> Command {
    let more = left > bytes.len() as u64;
    Command::success().with("more", more).with_body(bytes)
}

/// Damage that no peer could mend is not cured by asking again.
fn refusal_for(error: io::Error) -> Refusal {
    match is_damage(&error) {
        true => Refusal::new(response::ILLEGAL_OPERATION, error.to_string()),
        false => unreadable(error),
    }
}
