//! What RocketMQ's own tools ask: `mqadmin`, the dashboard and the exporter.
//!
//! A tool takes one node's answer for its group's. Topics and offsets are replicated, but clients
//! and their rates are known only where they connect, so the node that is asked sends the others
//! an [`Errand`]. Nothing is exchanged until a tool asks.

mod connections;
mod progress;
mod relay;
mod runtime;
mod slots;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use self::runtime::Gauges;
use super::notes::Note;
use super::{Broker, Handled};
use crate::codec;
use crate::protocol::codes::{request, response};
use crate::protocol::{Command, Refusal, json, unsupported};
use crate::state::Operation;

/// These bound the memory of responses that are being built. A report never waits behind a
/// request to a consumer that does not answer.
const MAX_CONCURRENT_REPORTS: usize = 4;
const MAX_CONCURRENT_RELAYS: usize = 32;

pub struct Admin {
    reports: Semaphore,
    relays: Semaphore,
    started_millis: i64,
    gauges: Mutex<Gauges>,
    /// Has retention act now, whatever `deleteWhen` says.
    pub expire_now: Notify,
}

impl Admin {
    pub fn new(started_millis: i64) -> Self {
        Self {
            reports: Semaphore::new(MAX_CONCURRENT_REPORTS),
            relays: Semaphore::new(MAX_CONCURRENT_RELAYS),
            started_millis,
            gauges: Mutex::default(),
            expire_now: Notify::new(),
        }
    }
}

/// What one node asks of another for a tool. The answer is JSON. Grows only at the end.
#[derive(Serialize, Deserialize)]
pub enum Errand {
    Consumers {
        group: String,
    },
    Producers {
        group: Option<String>,
    },
    Rates {
        name: String,
        keys: Vec<String>,
    },
    /// For the node that leads, like the next.
    ExpireNow,
    DeleteTopic {
        name: String,
    },
}

impl Broker {
    pub(super) async fn administer(&self, request: &Command) -> Handled {
        match request.code {
            request::UPDATE_AND_CREATE_TOPIC_LIST => self.put_topic_list(request).await,
            request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => self.put_group_list(request).await,
            request::GET_SYSTEM_TOPIC_LIST_FROM_BROKER => Ok(self.system_topics()),
            request::GET_CONSUMER_CONNECTION_LIST => self.consumer_connections(request).await,
            request::GET_PRODUCER_CONNECTION_LIST => self.producer_connections(request).await,
            request::GET_ALL_PRODUCER_INFO => self.all_producers().await,
            request::GET_CONSUMER_RUNNING_INFO => self.running_info(request).await,
            request::CONSUME_MESSAGE_DIRECTLY => self.consume_directly(request).await,
            request::GET_BROKER_CONSUME_STATS => self.all_progress(request).await,
            request::QUERY_TOPIC_CONSUME_BY_WHO => self.groups_of_topic(request).await,
            request::QUERY_TOPICS_BY_CONSUMER => self.topics_of_group(request).await,
            request::CLONE_GROUP_OFFSET => self.clone_offsets(request).await,
            request::QUERY_CONSUME_QUEUE => self.queue_slots(request).await,
            request::VIEW_BROKER_STATS_DATA => self.stats_data(request).await,
            request::DELETE_EXPIRED_COMMITLOG => self.have_leader(Errand::ExpireNow).await,
            other => Err(unsupported(other, "broker")),
        }
    }

    /// Passes a read barrier, and then takes a turn at building a response that may be large. In
    /// that order, so that no turn is held while a leader is awaited.
    pub(super) async fn begin_report(&self) -> Result<Option<SemaphorePermit<'_>>, Refusal> {
        self.replicator.read_barrier().await?;
        Ok(self.admin.reports.acquire().await.ok())
    }

    /// The answers of the other Raft nodes that are up.
    pub(super) async fn gather<T: DeserializeOwned>(&self, errand: Errand) -> Vec<T> {
        let note = codec::encode(&Note::Errand(errand));
        let answers = self.replicator.ask_others(note.into()).await;
        let answers = answers.iter().filter_map(|it| json::parse(it).ok());
        answers.collect()
    }

    /// Tools send some requests to every node, and stop at the first that refuses.
    pub(super) async fn have_leader(&self, errand: Errand) -> Handled {
        let leads = self.role.borrow().leads();
        let done = match leads {
            true => self.run_errand(errand).await.is_some(),
            false => self.tell_others(&Note::Errand(errand)).await,
        };
        done.then(Command::success).ok_or_else(|| {
            Refusal::new(
                response::SERVICE_NOT_AVAILABLE,
                "no leader or master has taken the request from this node",
            )
        })
    }

    /// `None` if it is not for this node, or has failed.
    pub(super) async fn run_errand(&self, errand: Errand) -> Option<Bytes> {
        let leads = self.role.borrow().leads();
        let answer = match errand {
            Errand::Consumers { group } => json::to_string(&self.consumers.describe(&group)?),
            Errand::Producers { group } => json::to_string(&self.own_producers(group.as_deref())),
            Errand::Rates { name, keys } => json::to_string(&self.own_rates(&name, &keys)),
            Errand::ExpireNow | Errand::DeleteTopic { .. } if !leads => return None,
            Errand::ExpireNow => {
                self.admin.expire_now.notify_one();
                String::new()
            }
            Errand::DeleteTopic { name } => {
                self.change(Operation::DeleteTopic { name }).await.ok()?;
                String::new()
            }
        };
        Some(answer.into())
    }
}
