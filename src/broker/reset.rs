//! Resetting a group's offsets, and moving its consumers there.

use super::catalog::{FoundQueue, find_group, group_field, topic_field};
use super::status::offset_table;
use super::{Broker, Handled, invalid, unreadable};
use crate::protocol::codes::request;
use crate::protocol::{Command, Refusal};
use crate::state::{Operation, Progress, Refused, TimeBoundary};
use crate::store::queue::QueueKey;

impl Broker {
    pub(super) async fn reset_offsets(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        let (group, topic) = (group_field(fields, "group")?, topic_field(fields)?);
        let millis: i64 = fields.parse("timestamp")?;
        let only = fields
            .optional::<i32>("queueId")?
            .and_then(|id| u32::try_from(id).ok());
        let exact = fields
            .optional::<i64>("offset")?
            .and_then(|offset| u64::try_from(offset).ok());
        let may_skip = only.is_some() || fields.flag("isForce");

        self.settle_offsets().await;
        let queues = self.look_up_latest(|image| {
            let mut queues = self.queues_of(image, topic)?;
            find_group(&image.state, group)?;
            let Some(queue_id) = only else {
                return Ok(queues);
            };
            if queue_id as usize >= queues.len() {
                return Err(Refused::NoSuchQueue {
                    queue_id,
                    queues: queues.len() as u32,
                }
                .into());
            }
            Ok(vec![queues.swap_remove(queue_id as usize)])
        });
        let (mut offsets, mut rows) = (Vec::new(), Vec::new());
        for (label, queue) in queues.await? {
            let target = self
                .reset_target(&queue, exact.filter(|_| only.is_some()), millis)
                .await?;
            let present = self.machine.view().state.offset(group, queue.key);
            let target = present
                .filter(|_| !may_skip)
                .map_or(target, |present| present.min(target));
            offsets.push((queue.key, target));
            rows.push((label, target));
        }
        self.change(Operation::ResetOffsets {
            group: group.into(),
            topic: topic.into(),
            offsets,
        })
        .await?;

        // Broadcast consumers keep their offsets themselves, so each has to be told.
        let response = offset_table(rows);
        let order = Command::request(request::RESET_CONSUMER_CLIENT_OFFSET)
            .with("topic", topic)
            .with("group", group)
            .with("timestamp", millis)
            .with("isForce", may_skip)
            .with_body(response.body.clone());
        let members: Vec<_> = self
            .consumers
            .each_member(group, |it| it.broadcast.then(|| it.connection.clone()));
        members
            .into_iter()
            .flatten()
            .for_each(|member| member.send_oneway(order.clone()));
        Ok(response)
    }

    async fn reset_target(
        &self,
        queue: &FoundQueue,
        exact: Option<u64>,
        millis: i64,
    ) -> Result<u64, Refusal> {
        let bounds = queue.bounds.clone();
        match exact {
            Some(offset) if (bounds.start..=bounds.end).contains(&offset) => Ok(offset),
            Some(offset) => Err(invalid(format!(
                "offset {offset} is outside the queue's {bounds:?}"
            ))),
            None if millis < 0 => Ok(bounds.end),
            None => {
                let found =
                    self.machine
                        .offset_at_time(queue.key, bounds, millis, TimeBoundary::Lower);
                found.await.map_err(unreadable)
            }
        }
    }

    /// Where a reset sends a consumer that pulls from `offset` and has consumed up to `consumed`.
    /// `None` once it is there, from when on its commits count again.
    pub(super) async fn follow_reset(
        &self,
        group: &str,
        queue: QueueKey,
        offset: u64,
        consumed: Option<u64>,
    ) -> Result<Option<u64>, Refusal> {
        let unheeded = || {
            self.machine
                .view()
                .state
                .progress(group, queue)
                .filter(|it| it.awaits_resumption)
        };
        // A node that lags could send back a consumer that has long since resumed.
        while unheeded().is_some() {
            self.replicator.read_barrier().await?;
            let Some(Progress {
                offset: target,
                serial,
                ..
            }) = unheeded()
            else {
                break;
            };
            if offset != target || consumed.is_some_and(|consumed| consumed != target) {
                return Ok(Some(target));
            }
            self.change(Operation::Resume {
                group: group.into(),
                queue,
                serial,
            })
            .await?;
        }
        Ok(None)
    }
}
