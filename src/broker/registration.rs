//! Telling every name server this node's role and topics: at start, on change and periodically.
//!
//! The leader is broker id 0 and sends its term as `stateVersion`, by which a name server
//! keeps an older leader from taking the id back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Broker;
use crate::config::Mode;
use crate::protocol::body::{GRPC_SCHEME, LEADER_ID, RegisterBrokerBody};
use crate::protocol::codes::request;
use crate::protocol::{Command, json, perm};
use crate::remoting::tls::Connector;
use crate::remoting::{Client, ClientOptions};
use crate::replication::{Role, Standing};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const MASTER_SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// A change is committed whether or not the name servers answer, so a reply waits only this long.
const ROUTE_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Advert {
    request: Command,
    metadata_version: u64,
}

pub struct Registrar {
    /// `None` while this node should be in no route.
    advert: watch::Sender<Option<Advert>>,
    /// Each name server, and the metadata version of the last attempt to register with it.
    servers: Vec<(String, watch::Sender<u64>)>,
    options: ClientOptions,
}

impl Registrar {
    pub fn new(addrs: &[String], tls: Option<Connector>) -> Self {
        Self {
            options: ClientOptions {
                tls,
                credentials: None,
            },
            advert: watch::Sender::new(None),
            servers: addrs
                .iter()
                .map(|addr| (addr.clone(), watch::Sender::new(0)))
                .collect(),
        }
    }
}

impl Broker {
    pub(super) async fn register(self: Arc<Self>) {
        let servers = self.registrar.servers.iter();
        let registrations =
            join_all(servers.map(|(addr, attempted)| self.keep_registered(addr, attempted)));
        tokio::join!(self.keep_advert_current(), registrations);
    }

    /// Lets a client that changed a topic find the change in its next route.
    pub(super) async fn wait_for_routes(&self) {
        if !self.replicator.role().borrow().leads() {
            return;
        }
        let version = self.machine.view().state.metadata_version;
        let waits = self
            .registrar
            .servers
            .iter()
            .map(|(_, attempted)| async move {
                let _ = attempted
                    .subscribe()
                    .wait_for(|&attempted| attempted >= version)
                    .await;
            });
        let _ = timeout(ROUTE_WAIT, join_all(waits)).await;
    }

    async fn keep_advert_current(&self) {
        let mut roles = self.replicator.role();
        let mut metadata = self.machine.watch_metadata();
        let mut settings = self.settings.watch();
        let mut set_up_in_term = None;
        loop {
            let role = *roles.borrow_and_update();
            let mut retry = false;
            if role.leads() && set_up_in_term != Some(role.term) {
                match self.set_up_own_topics().await {
                    Ok(()) => set_up_in_term = Some(role.term),
                    Err(refusal) => {
                        tracing::debug!("cannot create the broker's own topics yet: {refusal}");
                        retry = true;
                    }
                }
                if roles.has_changed().unwrap_or(false) {
                    continue;
                }
            }
            let left = self.leaving.is_cancelled();
            metadata.mark_unchanged();
            self.registrar.advert.send_replace(self.advert(role));
            tokio::select! {
                changed = roles.changed() => if changed.is_err() { return },
                () = self.leaving.cancelled(), if !left => {}
                _ = settings.changed() => {}
                _ = metadata.changed(), if role.leads() => {}
                () = sleep(if retry { RETRY_PAUSE } else { self.config.register_period }) => {}
            }
        }
    }

    fn advert(&self, role: Role) -> Option<Advert> {
        let config = &self.config;
        let broker_id = match &config.mode {
            _ if let Standing::Slave { broker_id } = role.standing => broker_id,
            _ if role.standing == Standing::Joining => return None,
            // The last node keeps its routes to the end, for want of any other.
            _ if self.leaving.is_cancelled() && !role.leads() => return None,
            Mode::Raft(raft) if !role.leads() => u64::from(raft.own().number) + 1,
            _ => LEADER_ID,
        };
        let mut topics = self.topic_table(&self.machine.view().state);
        // The term must be the one in which this role was held.
        topics.data_version.state_version = role.term;
        for topic in topics.topic_config_table.values_mut() {
            topic.perm &= self.permission() | !perm::READ_WRITE;
            // Routes do not carry them, and the table has to fit one frame.
            topic.attributes.clear();
        }
        let metadata_version = topics.data_version.counter;
        // A slave can only forward gRPC calls, so clients are not sent to it.
        let grpc_addr = config.grpc_addr().filter(|_| !role.is_slave());
        let body = Bytes::from(json::to_string(&RegisterBrokerBody {
            topics,
            filter_server_list: Vec::from_iter(
                grpc_addr.map(|addr| format!("{GRPC_SCHEME}{addr}")),
            ),
        }));
        let request = Command::request(request::REGISTER_BROKER)
            .with("clusterName", &config.cluster_name)
            .with("brokerName", &config.broker_name)
            .with("brokerAddr", config.advertised_addr())
            .with("brokerId", broker_id)
            .with(
                "haServerAddr",
                config.ha_addr().unwrap_or_else(|| config.advertised_addr()),
            )
            .with("compressed", false)
            .with("bodyCrc32", RegisterBrokerBody::checksum(&body))
            .with("allTopics", true)
            .with("forwardsWrites", matches!(config.mode, Mode::Raft(_)))
            .with(
                "standbyRoutes",
                if config.standby_routes {
                    role.voters.saturating_sub(1)
                } else {
                    0
                },
            )
            .with("groupAddress", &config.group_address)
            .with_body(body);
        Some(Advert {
            request,
            metadata_version,
        })
    }

    async fn keep_registered(&self, addr: &str, attempted: &watch::Sender<u64>) {
        let mut adverts = self.registrar.advert.subscribe();
        // A name server drops a broker whose connection closes, so the connection is kept.
        let mut client = None;
        let mut failing = false;
        loop {
            let advert = adverts.borrow_and_update().clone();
            let Some(Advert {
                request,
                metadata_version,
            }) = advert
            else {
                client = None;
                let _ = adverts.changed().await;
                continue;
            };
            let registered = self.register_at(addr, client.take(), request).await;
            attempted.send_replace(metadata_version);
            match registered {
                Ok(connected) => {
                    if std::mem::take(&mut failing) {
                        tracing::info!("registered with the name server {addr}");
                    }
                    let connected: &Client = client.insert(connected);
                    tokio::select! {
                        _ = adverts.changed() => {}
                        () = connected.closed() => sleep(RETRY_PAUSE).await,
                        () = self.lacks_master() => {}
                    }
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(
                            "cannot register with the name server {addr}; retrying: {error:#}"
                        );
                    }
                    let _ = timeout(RETRY_PAUSE, adverts.changed()).await;
                }
            }
        }
    }

    /// A slave learns of its master from the reply to a registration.
    async fn lacks_master(&self) {
        loop {
            sleep(MASTER_SEARCH_PAUSE).await;
            if self.replicator.seeks_master() {
                return;
            }
        }
    }

    async fn register_at(
        &self,
        addr: &str,
        kept: Option<Client>,
        request: Command,
    ) -> anyhow::Result<Client> {
        let client = match kept {
            Some(client) if !client.is_closed() => client,
            _ => Client::connect_with(addr, CONNECT_TIMEOUT, &self.registrar.options).await?,
        };
        let response = client.call(request, self.config.register_timeout).await?;
        if let Some(ha_addr) = response
            .fields
            .get("haServerAddr")
            .filter(|it| !it.is_empty())
        {
            self.replicator.found_master(ha_addr);
        }
        response.into_success().context("it refused")?;
        Ok(client)
    }
}
