//! RocketMQ 5's gRPC messaging service: a second wording of the broker's operations.
//!
//! Rules about topics, messages and leases belong in `broker`. What is here turns calls into its
//! operations, and keeps what only this protocol has: clients' sessions, and routes to its ports.

mod api;
pub mod authority;
mod call;
mod connection;
mod fault;
mod forward;
mod handle;
mod intake;
mod messages;
mod receiving;
mod routes;
mod sending;
mod service;
mod sessions;
mod telemetry;

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::forward::Peers;
use self::routes::Routes;
use self::sessions::Sessions;
use crate::broker::Broker;
use crate::config::BrokerConfig;
use crate::remoting::Capacity;
use crate::remoting::tls::{Acceptor, Connector};

const MAX_INFLATED_SENDS: usize = 16;

pub struct Port {
    listener: TcpListener,
    acceptor: Acceptor,
    connector: Option<Connector>,
}

struct Service {
    broker: Arc<Broker>,
    capacity: Arc<Capacity>,
    routes: Routes,
    sessions: Sessions,
    peers: Peers,
    /// Held by a send that was compressed, whose size no budget knew.
    inflations: Semaphore,
    /// Cancelled when clients are to close their connections.
    closing: CancellationToken,
}

impl Port {
    /// `None` if the settings ask for none.
    pub async fn open(config: &BrokerConfig) -> anyhow::Result<Option<Self>> {
        if config.grpc.port == 0 {
            return Ok(None);
        }
        let addr = SocketAddr::new(config.bind_address, config.grpc.port);
        let listener = TcpListener::bind(addr).await;
        Ok(Some(Self {
            listener: listener.with_context(|| format!("cannot listen on {addr} (grpcPort)"))?,
            acceptor: Acceptor::for_http2(&config.tls).await?,
            connector: Connector::for_other_brokers(&config.tls).await?,
        }))
    }

    /// Serves until `shutdown`, within the `capacity` that the remoting ports draw on too.
    pub async fn serve(self, broker: Arc<Broker>, capacity: Capacity, shutdown: CancellationToken) {
        let service = Arc::new(Service {
            broker,
            capacity: Arc::new(capacity),
            routes: Routes::default(),
            sessions: Sessions::default(),
            peers: Peers::new(self.connector),
            inflations: Semaphore::new(MAX_INFLATED_SENDS),
            closing: shutdown.child_token(),
        });
        let _renewals = AbortOnDropHandle::new(tokio::spawn(service.clone().tend_sessions()));
        // Behind a shared address, a client finds another node only by connecting again.
        let closing = async {
            if service.broker.config().grpc.group_address.is_empty() {
                pending().await
            }
            service.broker.replaced().await;
            service.closing.cancel();
        };
        let run = |socket| connection::run(service.clone(), self.acceptor.clone(), socket);
        // Before its preface, an HTTP/2 client can be told nothing.
        let refusal = |_: &str| Vec::new();
        (service
            .capacity
            .accept(vec![self.listener], closing, &shutdown, refusal, run))
        .await;
    }
}

impl Service {
    fn own_name(&self) -> &str {
        &self.broker.config().broker_name
    }
}
