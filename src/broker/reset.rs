//! Resetting a group's offsets, and moving its consumers there.

use super::catalog::{FoundQueue, find_group, group_field, topic_field};

use super::{Broker, Handled, invalid, unreadable};
use crate::protocol::codes::request;
use crate::protocol::json::object_keyed_map;
use crate::protocol::{Command, Refusal};
use crate::state::{Operation, Phase, Progress, Refused, TimeBoundary};
use crate::store::queue::QueueKey;

/// Where a consumer that pulls is.
#[derive(Clone, Copy)]
pub struct Reading {
    pub offset: u64,
    /// How far it has got with what it pulled before, if it says.
    pub consumed: Option<u64>,
    pub broadcast: bool,
}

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
        let table = format!(r#"{{"offsetTable":{}}}"#, object_keyed_map(rows));
        let response = Command::success().with_body(table);
        let order = Command::request(request::RESET_CONSUMER_CLIENT_OFFSET)
            .with("topic", topic)
            .with("group", group)
            .with("timestamp", millis)
            .with("isForce", may_skip)
            .with_body(response.body.clone());
        let members: Vec<_> = self
            .consumers
            .each_member(group, |it| it.link.remoting().filter(|_| it.broadcast));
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

    /// Where a reset sends the consumer. `None` once it is there, from when on its commits count.
    pub(super) async fn follow_reset(
        &self,
        group: &str,
        queue: QueueKey,
        consumer: Reading,
    ) -> Result<Option<u64>, Refusal> {
        let concerns = |progress: &Progress| match progress.phase {
            Phase::Settled | Phase::Popped => false,
            Phase::Reset => true,
            // It has gone back on purpose.
            Phase::Resumed => consumer.offset < progress.offset && !consumer.broadcast,
        };
        let unheeded = || {
            self.machine
                .view()
                .state
                .progress(group, queue)
                .filter(concerns)
        };
        // A node that lags could send back a consumer that has long since resumed.
        // A slave could not note the resumption, so it leaves resets to its master.
        while !self.is_slave() && unheeded().is_some() {
            self.replicator.read_barrier().await?;
            let Some(Progress {
                offset: target,
                serial,
                phase,
            }) = unheeded()
            else {
                break;
            };
            let is_there =
                consumer.offset == target && consumer.consumed.is_none_or(|it| it == target);
            if phase == Phase::Reset && !is_there && !consumer.broadcast {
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
