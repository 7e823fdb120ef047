//! The broker: answers clients' requests, and tells the name servers where it is.
//!
//! Any node takes any request. Changes go through the batcher, which reaches the leader from
//! wherever it is. Messages are read from this node's own committed log; whatever must be
//! current passes a read barrier first.

mod admin;
mod backup;
mod catalog;
mod clients;
mod clock;
mod cold;
mod committer;
mod consumers;
mod eviction;
mod fetching;
mod filters;
mod groups;
mod guard;
mod heartbeat;
mod lanes;
mod lifecycle;
mod link;
mod locks;
mod lookup;
mod notes;
pub mod observe;
mod offsets;
mod parking;
pub mod pop;
mod pull;
mod registration;
mod replies;
mod reset;
mod retention;
mod retries;
mod routes;
pub mod send;
mod settings;
mod slave_offsets;
mod stats;
mod status;
mod timers;
mod topics;
mod transactions;
mod users;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

pub use self::catalog::{MAX_QUEUES, MAX_QUEUES_PER_TOPIC, MAX_TOPICS};
pub use self::clients::Library;
pub use self::heartbeat::{Attendance, check_client_id};
pub use self::lanes::Lane;
pub use self::link::{GrpcLink, Link};
pub use self::slave_offsets::SlaveOffsets;
pub use self::timers::broker_of_recall_handle;

use self::admin::Admin;
use self::clients::Clients;
use self::clock::GroupTime;
use self::cold::ColdReads;
use self::committer::Committer;
use self::consumers::Consumers;
use self::fetching::Fetches;
use self::guard::Guard;
use self::lanes::{Lanes, Room};
use self::lookup::Lookups;
use self::registration::Registrar;
use self::routes::NameServers;
use self::settings::Settings;
use self::stats::Stats;
use crate::access::{Access, Caller};
use crate::config::{BrokerConfig, Mode};
use crate::env::Clock;
use crate::hook::Hook;
use crate::protocol::codes::{request, response};
use crate::protocol::message::{Malformed, record};
use crate::protocol::{Command, Refusal};
use crate::remoting::tls::Connector;
use crate::remoting::{Connection, ConnectionId, Handler, Reply};
use crate::replication::{Batcher, BatcherOptions, Census, Replicator, Role, WriteError};
use crate::state::{KeyIndex, Machine, Refused};

/// Lets the log report an overdue sync before the batcher gives up on the entry.
const SYNC_TIMEOUT_MARGIN: Duration = Duration::from_secs(1);

/// Bounds the memory of stored messages that are read in order to be written again.
const MAX_CONCURRENT_COPIES: usize = 32;

type Handled = Result<Command, Refusal>;

/// What a broker works with.
pub struct Parts {
    pub namesrv_tls: Option<Connector>,
    pub access: Arc<Access>,
    pub slave_offsets: SlaveOffsets,
    pub store_host: SocketAddr,
    pub machine: Arc<Machine>,
    pub keys: Option<Arc<KeyIndex>>,
    pub replicator: Arc<dyn Replicator>,
    pub clock: Arc<dyn Clock>,
    pub hook: Option<Arc<dyn Hook>>,
}

pub struct Broker {
    config: BrokerConfig,
    settings: Settings,
    guard: Guard,
    /// Held while this node works out a change to the users.
    user_changes: tokio::sync::Mutex<()>,
    /// Goes into records and message ids.
    store_host: SocketAddr,
    machine: Arc<Machine>,
    replicator: Arc<dyn Replicator>,
    batcher: Batcher,
    committer: Committer,
    slave_offsets: SlaveOffsets,
    consumers: Consumers,
    clients: Clients,
    clock: Arc<dyn Clock>,
    hook: Option<Arc<dyn Hook>>,
    /// Tells this run of this node from any other.
    process: u64,
    lock_requests: AtomicU64,
    group_time: GroupTime,
    copies: Semaphore,
    registrar: Registrar,
    name_servers: NameServers,
    stats: Stats,
    pulls: pull::Limits,
    pops: pop::Pops,
    lookups: Lookups,
    lanes: Lanes,
    fetches: Fetches,
    cold: ColdReads,
    admin: Admin,
    census: watch::Receiver<Census>,
    role: watch::Receiver<Role>,
    connections: AtomicUsize,
    last_grpc_work: parking_lot::Mutex<Option<tokio::time::Instant>>,
    /// Cancelled when the node has begun to stop, and still serves the clients that it has.
    leaving: CancellationToken,
    stopping: CancellationToken,
}

impl Broker {
    /// Background work ends when `stopping` is cancelled.
    pub fn start(config: BrokerConfig, parts: Parts, stopping: CancellationToken) -> Arc<Self> {
        let Parts {
            namesrv_tls,
            access,
            slave_offsets,
            store_host,
            machine,
            keys,
            replicator,
            clock,
            hook,
        } = parts;
        let options = BatcherOptions {
            max_pending_bytes: config.max_pending_write_bytes,
            max_queued: config.max_queued_sends,
            max_queue_time: config.shed_after(config.send_queue_time),
            leader_wait: config.leader_wait,
            log_wait: match config.mode {
                Mode::Raft(_) => Duration::ZERO,
                _ => config.sync_timeout + SYNC_TIMEOUT_MARGIN,
            },
        };
        access.take_users_from(&machine);
        let broker = Arc::new(Self {
            settings: Settings::new(&config),
            guard: Guard::new(access),
            user_changes: Default::default(),
            store_host,
            machine,
            batcher: Batcher::start(replicator.clone(), options),
            census: replicator.census(),
            role: replicator.role(),
            connections: AtomicUsize::new(0),
            last_grpc_work: Default::default(),
            leaving: CancellationToken::new(),
            replicator,
            committer: Committer::default(),
            slave_offsets,
            consumers: Consumers::default(),
            admin: Admin::new(clock.now_millis()),
            clients: Clients::default(),
            clock,
            hook,
            process: fastrand::u64(..),
            lock_requests: AtomicU64::new(0),
            group_time: GroupTime::default(),
            copies: Semaphore::new(MAX_CONCURRENT_COPIES),
            stats: Stats::default(),
            name_servers: NameServers::new(&config.namesrv_addrs, namesrv_tls.clone()),
            registrar: Registrar::new(&config.namesrv_addrs, namesrv_tls),
            pulls: pull::Limits::new(&config),
            pops: pop::Pops::default(),
            lookups: Lookups::new(keys),
            lanes: Lanes::new(&config),
            fetches: Fetches::default(),
            cold: ColdReads::default(),
            stopping,
            config,
        });
        broker.spawn(broker.clone().commit_offsets());
        broker.spawn(broker.clone().expire_consumers());
        broker.spawn(broker.clone().register());
        broker.spawn(broker.clone().mark_anchors());
        broker.spawn(broker.clone().trim_log());
        broker.spawn(broker.clone().evict_unread_log());
        broker.spawn(broker.clone().watch_clocks());
        broker.spawn(broker.clone().fire_timers());
        broker.spawn(broker.clone().check_transactions());
        broker.spawn(broker.clone().expire_locks());
        broker.spawn(broker.clone().hand_offsets_over());
        broker.spawn(broker.clone().sample_stats());
        broker.spawn(broker.clone().sample_gauges());
        broker.listen_to_others();
        broker
    }

    /// Commits the consumer offsets that are still waiting, if there is a leader to take them.
    pub async fn finish(&self) {
        self.flush_offsets().await;
    }

    /// Records as a client gets them.
    fn served(&self, records: Vec<u8>) -> Vec<u8> {
        match self.config.property_crc {
            true => record::with_property_crcs(&records),
            false => records,
        }
    }

    /// As the node started with them.
    pub fn config(&self) -> &BrokerConfig {
        &self.config
    }

    pub fn now_millis(&self) -> i64 {
        self.clock.now_millis()
    }

    pub fn is_slave(&self) -> bool {
        self.role.borrow().is_slave()
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    async fn control(&self, request: &Command, connection: &Arc<Connection>) -> Handled {
        match request.code {
            request::QUERY_CONSUMER_OFFSET => self.consumer_offset(request).await,
            request::GET_MIN_OFFSET | request::GET_MAX_OFFSET => self.queue_bound(request).await,
            request::SEARCH_OFFSET_BY_TIMESTAMP => self.offset_at_time(request).await,
            request::GET_EARLIEST_MSG_STORETIME => self.earliest_store_time(request).await,
            request::QUERY_MESSAGE => self.messages_by_key(request).await,
            request::VIEW_MESSAGE_BY_ID => self.message_by_id(request).await,
            request::GET_CONSUMER_LIST_BY_GROUP => self.consumer_list(request),
            request::CHECK_CLIENT_CONFIG => self.check_subscription(request),
            request::REGISTER_FILTER_SERVER | request::REGISTER_MESSAGE_FILTER_CLASS => {
                Err(filters::no_classes())
            }
            request::CONSUMER_SEND_MSG_BACK => self.send_back(request).await,
            request::SEND_REPLY_MESSAGE | request::SEND_REPLY_MESSAGE_V2 => {
                self.send_reply(request, connection).await
            }
            request::ACK_MESSAGE => self.ack_request(request).await,
            request::BATCH_ACK_MESSAGE => self.batch_ack_request(request).await,
            request::CHANGE_MESSAGE_INVISIBLETIME => self.change_request(request).await,
            request::QUERY_ASSIGNMENT => self.assignment(request).await,
            request::SET_MESSAGE_REQUEST_MODE => self.set_request_mode(request).await,
            request::RECALL_MESSAGE => self.recall(request).await,
            request::INVOKE_BROKER_TO_RESET_OFFSET => self.reset_offsets(request).await,
            request::UPDATE_AND_GET_GROUP_FORBIDDEN => self.forbid_group(request).await,
            request::UPDATE_AND_CREATE_TOPIC => self.put_topic(request).await,
            request::DELETE_TOPIC_IN_BROKER => self.delete_topic(request).await,
            request::GET_TOPIC_CONFIG => self.topic_config(request).await,
            request::GET_ALL_TOPIC_CONFIG => self.all_topic_configs().await,
            request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => self.put_group(request).await,
            request::DELETE_SUBSCRIPTIONGROUP => self.delete_group(request).await,
            request::GET_SUBSCRIPTIONGROUP_CONFIG => self.group_config(request).await,
            request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => self.all_group_configs().await,
            request::GET_TOPIC_STATS_INFO => self.topic_stats(request).await,
            request::UPDATE_COLD_DATA_FLOW_CTR_CONFIG => self.put_cold_thresholds(request),
            request::REMOVE_COLD_DATA_FLOW_CTR_CONFIG => self.remove_cold_threshold(request),
            request::GET_COLD_DATA_FLOW_CTR_INFO => Ok(self.cold_report()),
            request::MANAGE_GROUP => self.manage_group(request).await,
            request::BACKUP => self.backup(request).await,

            _ => self.administer(request).await,
        }
    }

    async fn control_later(self: &Arc<Self>, caller: Caller, request: Command, reply: Reply) {
        let header_bytes = (request.fields.iter()).map(|(key, value)| key.len() + value.len());
        let size = request.body.len() + header_bytes.sum::<usize>();
        let (permit, broker) = (
            self.lanes.enter(Lane::of(request.code), size).await,
            self.clone(),
        );
        tokio::spawn(async move {
            let handled = match permit {
                Ok(_permit) => {
                    broker
                        .control_as(&caller, &request, reply.connection())
                        .await
                }
                Err(refusal) => Err(refusal),
            };
            match handled {
                Ok(response) => reply.send(response),
                Err(refusal) => guard::turn_away(&request, reply, refusal),
            }
        });
    }
}

fn answer(reply: Reply, handled: Handled) {
    reply.send(handled.unwrap_or_else(Command::from));
}

/// Answers from another task, so that the connection's later requests do not wait. The request
/// must have got its `room` before it had any effect.
fn answer_later(room: Room, reply: Reply, work: impl Future<Output = Handled> + Send + 'static) {
    tokio::spawn(async move {
        answer(reply, work.await);
        drop(room);
    });
}

impl Handler for Broker {
    async fn handle(self: &Arc<Self>, request: Command, reply: Reply) {
        let caller = match self.admit(&request, reply.connection()).await {
            Ok(caller) => caller,
            Err(refusal) => return guard::turn_away(&request, reply, refusal),
        };
        // These take effect in the order in which the connection brought them.
        match request.code {
            code if request::is_send(code) => self.send(&request, reply).await,
            request::PULL_MESSAGE | request::LITE_PULL_MESSAGE => self.pull(&request, reply),
            request::POP_MESSAGE => self.pop_request(&request, reply),
            request::UPDATE_CONSUMER_OFFSET => self.update_offset(&request, reply).await,
            request::HEART_BEAT => self.heartbeat(&request, reply).await,
            request::END_TRANSACTION => self.end_transaction(&request, reply).await,
            request::LOCK_BATCH_MQ => self.lock_queues(&request, reply).await,
            request::UNLOCK_BATCH_MQ => self.unlock_queues(&request, reply).await,
            request::UNREGISTER_CLIENT => {
                let handled = self.unregister(&request, reply.connection());
                answer(reply, handled);
            }
            // It takes no room, so an operator can look in on an overloaded node.
            request::GET_BROKER_RUNTIME_INFO => reply.send(self.runtime_info()),
            _ => self.control_later(caller, request, reply).await,
        }
    }

    fn connected(self: &Arc<Self>) {
        self.connections.fetch_add(1, Ordering::Relaxed);
    }

    fn disconnected(self: &Arc<Self>, connection: ConnectionId) {
        self.connections.fetch_sub(1, Ordering::Relaxed);
        self.forget_client(connection);
    }
}

/// Clients retry 1 and 14. They would take 10 and 12, "stored, but not as asked", for results.
impl From<WriteError> for Refusal {
    fn from(error: WriteError) -> Self {
        let code = match error {
            WriteError::Busy(_) => response::SYSTEM_BUSY,
            WriteError::Unavailable(_) => response::SERVICE_NOT_AVAILABLE,
            WriteError::Unknown(_) | WriteError::Unsynced(_) => response::SYSTEM_ERROR,
        };
        Self::new(code, error.to_string())
    }
}

impl From<Refused> for Refusal {
    fn from(refused: Refused) -> Self {
        let code = match refused {
            Refused::NoSuchTopic => response::TOPIC_NOT_EXIST,
            Refused::NoSuchGroup => response::SUBSCRIPTION_GROUP_NOT_EXIST,
            Refused::NotWritable => response::NO_PERMISSION,
            Refused::NoSuchQueue { .. } => response::INVALID_PARAMETER,
            Refused::Malformed(_) => response::MESSAGE_ILLEGAL,
            Refused::Overtaken => response::ILLEGAL_OPERATION,
        };
        Self::new(code, refused.to_string())
    }
}

fn invalid(cause: impl Into<String>) -> Refusal {
    Refusal::new(response::INVALID_PARAMETER, cause)
}

fn illegal(cause: impl ToString) -> Refusal {
    Refusal::new(response::MESSAGE_ILLEGAL, cause.to_string())
}

fn bad_name(cause: Malformed) -> Refusal {
    invalid(cause.0)
}

fn forbidden(cause: impl Into<String>) -> Refusal {
    Refusal::new(response::NO_PERMISSION, cause)
}

fn unreadable(error: io::Error) -> Refusal {
    tracing::error!("cannot read a message: {error}");
    Refusal::new(
        response::SYSTEM_ERROR,
        format!("cannot read the message: {error}"),
    )
}

fn stopping() -> Refusal {
    Refusal::new(response::SYSTEM_ERROR, "the broker is stopping")
}
