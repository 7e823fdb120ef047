//! Orderly consumers' requests for queue locks, and the expiry of those.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::catalog::QueueName;
use super::heartbeat::check_client_id;
use super::{Broker, answer, bad_name, forbidden, invalid};
use crate::protocol::body::MessageQueue;
use crate::protocol::message::names;
use crate::protocol::{Command, Refusal, json};
use crate::remoting::{Connection, Reply};
use crate::state::{Claim, Done, Holder, Image, Operation};

const MAX_LOCKS: usize = 100_000;
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A lock may outlive its time by this share of it.
const SAMPLES_PER_LIFETIME: u32 = 50;
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Body {
    pub consumer_group: String,
    client_id: String,
    pub mq_set: Vec<MessageQueue>,
}

// Both requests are queued in the order in which their connection brought them: an unlock that
// fell behind the next lock would free a queue that its client believes it holds.
impl Broker {
    pub(super) async fn lock_queues(&self, request: &Command, reply: Reply) {
        let checked = self.claim(request, reply.connection()).await;
        let (claim, asked) =
            match checked.and_then(|it| self.check_room_for_locks(&it.0).map(|()| it)) {
                Ok(checked) => checked,
                Err(refusal) => return answer(reply, Err(refusal)),
            };
        let respond = |result: Result<_, _>| {
            let handled = result.map_err(Refusal::from).map(|outcome| {
                let granted = match outcome {
                    Ok(Done::Locked(granted)) => granted,
                    _ => Vec::new(),
                };
                let held = asked
                    .into_iter()
                    .zip(granted)
                    .filter_map(|(queue, it)| it.then_some(queue));
                Command::success().with_json(&json!({"lockOKMQSet": held.collect::<Vec<_>>()}))
            });
            answer(reply, handled);
        };
        self.batcher
            .enqueue(Operation::Lock(claim).into(), respond)
            .await;
    }

    pub(super) async fn unlock_queues(&self, request: &Command, reply: Reply) {
        let (claim, _) = match self.claim(request, reply.connection()).await {
            Ok(checked) => checked,
            Err(refusal) => return answer(reply, Err(refusal)),
        };
        // The next holder starts at the offset that this one has just committed.
        self.settle_offsets().await;
        let respond = |result: Result<_, _>| {
            answer(
                reply,
                result.map(|_| Command::success()).map_err(Refusal::from),
            )
        };
        self.batcher
            .enqueue(Operation::Unlock(claim).into(), respond)
            .await;
    }

    /// For the queues that exist, which it also returns as the client named them.
    async fn claim(
        &self,
        request: &Command,
        connection: &Connection,
    ) -> Result<(Claim, Vec<MessageQueue>), Refusal> {
        if request.body.len() > MAX_REQUEST_BYTES {
            return Err(invalid(format!(
                "the request is over the limit of {MAX_REQUEST_BYTES} bytes"
            )));
        }
        let body: Body = json::parse(&request.body)?;
        names::check_group(&body.consumer_group).map_err(bad_name)?;
        check_client_id(&body.client_id)?;
        let find = |image: &Image| {
            let find = |queue: &MessageQueue| {
                let name = QueueName {
                    topic: queue.topic.clone(),
                    id: queue.queue_id,
                };
                Some((name.find(image).ok()?.key, queue.clone()))
            };
            body.mq_set.iter().filter_map(find).collect::<Vec<_>>()
        };
        let mut found = find(&self.machine.view());
        if found.len() < body.mq_set.len() {
            found = self.look_up_latest(|image| Ok(find(image))).await?;
        }
        let (queues, named) = found.into_iter().unzip();
        let holder = Holder {
            client_id: body.client_id,
            process: self.process,
            turn: (
                connection.id().into(),
                self.lock_requests.fetch_add(1, Ordering::Relaxed),
            ),
        };
        Ok((
            Claim {
                group: body.consumer_group,
                holder,
                queues,
            },
            named,
        ))
    }

    fn check_room_for_locks(&self, claim: &Claim) -> Result<(), Refusal> {
        let locks = self.machine.view().state.locks.clone();
        let added = claim
            .queues
            .iter()
            .filter(|&&queue| !locks.is_held(&claim.group, queue))
            .count();
        if added > 0 && locks.count() + added > MAX_LOCKS {
            return Err(forbidden(format!(
                "the broker would pass its limit of {MAX_LOCKS} queue locks"
            )));
        }
        Ok(())
    }

    /// Followers watch the time too, so that a failover does not start it again.
    pub(super) async fn expire_locks(self: Arc<Self>) {
        let lifetime = self.config.lock_lifetime;
        let (mut seen, mut expired) = (VecDeque::<(u64, Instant)>::new(), 0);
        loop {
            sleep((lifetime / SAMPLES_PER_LIFETIME).max(MIN_SAMPLE_INTERVAL)).await;
            let locks = self.machine.view().state.locks.clone();
            seen.push_back((locks.last_serial(), Instant::now()));
            while let Some((serial, _)) = seen.pop_front_if(|(_, at)| at.elapsed() >= lifetime) {
                expired = serial;
            }
            if self.replicator.role().borrow().leads() && locks.any_up_to(expired) {
                // A failure is made good on the next round, here or on the next leader.
                let _ = self
                    .change(Operation::ExpireLocks { serial: expired })
                    .await;
            }
        }
    }
}
