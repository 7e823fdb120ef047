//! What the probes, the metrics and the console see of a broker.
//!
//! All but a message lookup is answered from this node's own state, with no read barrier, so
//! it is there when the group has no leader. None of it exists unless the HTTP port is open.

mod backlog;
mod connections;
mod history;
mod messages;
mod node;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use self::backlog::{Backlog, Progress};
pub use self::messages::Search;
pub use self::node::{NodeReport, ROLES};
pub use super::stats::totals::{GroupFlow, OTHERS, Totals};

use self::backlog::StoreTimes;
use self::history::History;
use super::Broker;
use crate::access::Access;
use crate::protocol::message::names;
use crate::store::meters::Meters;

pub struct Observer {
    broker: Arc<Broker>,
    history: Mutex<History>,
    elections: AtomicU64,
    store_times: tokio::sync::Mutex<StoreTimes>,
    /// One, so that a hung disk does not gather threads.
    reads: Arc<Semaphore>,
}

impl Observer {
    /// Call it before the broker serves, so that every send is counted.
    pub fn start(broker: Arc<Broker>) -> Arc<Self> {
        broker.stats.watch();
        let observer = Arc::new(Self {
            broker,
            history: Mutex::default(),
            elections: AtomicU64::new(0),
            store_times: tokio::sync::Mutex::default(),
            reads: Arc::new(Semaphore::new(1)),
        });
        observer.broker.spawn(observer.clone().keep_history());
        observer.broker.spawn(observer.clone().count_elections());
        observer
    }

    pub fn access(&self) -> &Access {
        self.broker.access()
    }

    pub fn totals(&self) -> Totals {
        self.broker.stats.totals()
    }

    pub fn meters(&self) -> &Meters {
        &self.broker.machine.dir().meters
    }

    pub fn shows_messages(&self) -> bool {
        self.broker.config.http_message_lookup
    }

    /// As RocketMQ's label `is_system` has it.
    pub fn is_system_topic(&self, name: &str) -> bool {
        let config = &self.broker.config;
        let own = [
            &config.cluster_name,
            &config.broker_name,
            &config.trace_topic_name,
        ];
        names::is_reserved_topic(name)
            || name == names::AUTO_CREATE_TOPIC
            || name.starts_with("rmq_sys_")
            || own.iter().any(|it| *it == name)
            || name == names::reply_topic(&config.cluster_name)
    }
}
