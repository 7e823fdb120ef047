//! Requests about offsets: a group's progress, and a queue's bounds and times.

use super::catalog::{FoundQueue, QueueName, group_field};
use super::lanes::Lane;
use super::{Broker, Handled, answer, answer_later, invalid, unreadable};
use crate::protocol::codes::{request, response};
use crate::protocol::{Command, Refusal, clip};
use crate::remoting::Reply;
use crate::state::TimeBoundary;

/// A new group starts at the first message if that is no further back in the log than this.
/// RocketMQ asks whether it is likely to be in memory; a fixed distance gives every node the
/// same answer.
const YOUNG_QUEUE_BYTES: u64 = 8 << 30;

fn offset_response(offset: u64) -> Handled {
    Ok(Command::success().with("offset", offset))
}

impl Broker {
    pub(super) async fn update_offset(&self, request: &Command, reply: Reply) {
        let checked = async {
            let group = group_field(&request.fields, "consumerGroup")?;
            let queue = QueueName::from_fields(&request.fields)?;
            let offset: u64 = request.fields.parse("commitOffset")?;
            self.look_up(|image| queue.find(image)).await?;
            self.group(group).await?;
            if request.is_oneway() {
                return self.note_offset(group, &queue, offset).map(|()| None);
            }
            let room = self.lanes.enter(Lane::Clients, 0).await?;
            Ok(Some((room, self.commit_offset(group, &queue, offset)?)))
        };
        match checked.await {
            Ok(None) => {}
            Ok(Some((room, committed))) => {
                let work = async { committed.await.map(|()| Command::success()) };
                answer_later(room, reply, work);
            }
            Err(refusal) => answer(reply, Err(refusal)),
        }
    }

    pub(super) async fn consumer_offset(&self, request: &Command) -> Handled {
        let group = group_field(&request.fields, "consumerGroup")?;
        self.settle_offsets().await;
        let queue = self.latest_queue(request).await?;
        let stored = self.furthest_offset(group, queue.key).await;
        if let Some(offset) = stored {
            return offset_response(offset);
        }
        // Without this, a group that starts "from the last offset" would miss the messages
        // that created its topic or queue.
        let wants_zero = request.fields.get("setZeroIfNotFound").is_none()
            || request.fields.flag("setZeroIfNotFound");
        if wants_zero && self.is_young(&queue).await? {
            return offset_response(0);
        }
        let remark = format!("the group {group:?} has no offset for this queue");
        Err(Refusal::new(response::QUERY_NOT_FOUND, remark))
    }

    pub(super) async fn is_young(&self, queue: &FoundQueue) -> Result<bool, Refusal> {
        if queue.bounds.start > 0 || queue.bounds.is_empty() {
            return Ok(queue.bounds.start == 0);
        }
        let first = self
            .machine
            .stored_at(queue.key, 0)
            .await
            .map_err(unreadable)?;
        Ok(self.machine.view().end.position - first.position <= YOUNG_QUEUE_BYTES)
    }

    pub(super) async fn queue_bound(&self, request: &Command) -> Handled {
        let bounds = self.latest_queue(request).await?.bounds;
        offset_response(match request.code {
            request::GET_MIN_OFFSET => bounds.start,
            _ => bounds.end,
        })
    }

    pub(super) async fn offset_at_time(&self, request: &Command) -> Handled {
        let millis = request.fields.parse("timestamp")?;
        let boundary = match request.fields.get("boundaryType").unwrap_or("lower") {
            word if word.eq_ignore_ascii_case("lower") => TimeBoundary::Lower,
            word if word.eq_ignore_ascii_case("upper") => TimeBoundary::Upper,
            other => {
                return Err(invalid(format!(
                    "boundaryType {:?} is not lower or upper",
                    clip(other)
                )));
            }
        };
        let FoundQueue { key, bounds } = self.latest_queue(request).await?;
        let offset = self
            .machine
            .offset_at_time(key, bounds, millis, boundary)
            .await;
        offset_response(offset.map_err(unreadable)?)
    }

    pub(super) async fn earliest_store_time(&self, request: &Command) -> Handled {
        let queue = self.latest_queue(request).await?;
        let millis = self.store_time(&queue, Some(queue.bounds.start)).await?;
        Ok(Command::success().with("timestamp", millis.unwrap_or(-1)))
    }

    /// `None` if the queue holds no message at `offset`.
    pub(super) async fn store_time(
        &self,
        queue: &FoundQueue,
        offset: Option<u64>,
    ) -> Result<Option<i64>, Refusal> {
        let Some(offset) = offset.filter(|offset| queue.bounds.contains(offset)) else {
            return Ok(None);
        };
        let stored = self
            .machine
            .stored_at(queue.key, offset)
            .await
            .map_err(unreadable)?;
        Ok(Some(stored.millis))
    }

    async fn latest_queue(&self, request: &Command) -> Result<FoundQueue, Refusal> {
        let queue = QueueName::from_fields(&request.fields)?;
        self.look_up_latest(|image| queue.find(image)).await
    }
}
