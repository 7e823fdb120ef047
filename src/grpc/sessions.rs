//! The clients that this node has heard from, and renewing their leases.
//!
//! A client's calls may come in any order and on any connection, and none needs an earlier one. A
//! session is not replicated: when its node dies, its leases run out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Service;
use super::api::Code;
use super::call::Call;
use super::fault::Fault;
use crate::broker::pop::{MAX_RECEIPTS, Popped, Receipt, Source};
use crate::broker::{Attendance, GrpcLink, Library, Link};
use crate::protocol::Command;
use crate::protocol::body::{ConsumerData, HeartbeatData, ProducerData};
use crate::remoting::ConnectionId;

const MAX_SESSIONS: usize = 100_000;
pub const MAX_TOPICS_PER_CLIENT: usize = 1024;
/// Time for a client whose connection has ended to call on another.
const RECONNECT_TIME: Duration = Duration::from_secs(3);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A lease is renewed this often within its time, so that a failover costs it nothing.
const RENEWALS_PER_LEASE: u32 = 3;

/// The access key and the client's id, so that nobody can end another's session.
type Key = (String, String);

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Key, Session>>);

pub struct Session {
    id: ConnectionId,
    peer: SocketAddr,
    /// Of the connection that it last called on.
    closed: CancellationToken,
    ends: Instant,
    /// Ends its polls, which would otherwise take what it has given back.
    left: CancellationToken,
    renewals: Vec<Renewal>,
    /// Leads to its telemetry stream.
    pub checks: Option<mpsc::Sender<Bytes>>,
    pub publishes: BTreeSet<String>,
    pub consumes: Option<ConsumerData>,
}

struct Renewal {
    source: Source,
    receipts: Vec<Receipt>,
    due: Instant,
    /// A consumer that hangs, or never got the messages, does not keep them for ever. Each one that
    /// it finishes gives it `patience` anew.
    ends: Instant,
    patience: Duration,
}

fn key(call: &Call) -> Result<Key, Fault> {
    Ok((call.caller.name().to_owned(), call.client_id()?.to_owned()))
}

impl Service {
    fn in_session<T>(
        &self,
        call: &Call,
        work: impl FnOnce(&mut Session) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (key, mut sessions) = (key(call)?, self.sessions.0.lock());
        if sessions.len() >= MAX_SESSIONS && !sessions.contains_key(&key) {
            let cause = format!("the limit of {MAX_SESSIONS} gRPC clients is reached");
            return Err(Fault(Code::TooManyRequests, cause));
        }
        let (arrival, now) = (&call.arrival, Instant::now());
        let session = sessions.entry(key).or_insert_with(|| Session {
            id: ConnectionId::next(),
            peer: arrival.peer,
            closed: arrival.closed.clone(),
            ends: now,
            left: CancellationToken::new(),
            renewals: Vec::new(),
            checks: None,
            publishes: BTreeSet::new(),
            consumes: None,
        });
        (session.peer, session.closed) = (arrival.peer, arrival.closed.clone());
        session.ends = now + self.broker.config().client_expiry;
        work(session)
    }

    /// The token is cancelled when the client says that it is leaving.
    pub(super) fn note_alive(&self, call: &Call) -> Result<CancellationToken, Fault> {
        self.in_session(call, |session| Ok(session.left.clone()))
    }

    /// Lists the client with the broker, as `change` leaves it.
    pub(super) fn attend(
        &self,
        call: &Call,
        change: impl FnOnce(&mut Session),
    ) -> Result<(), Fault> {
        self.in_session(call, |session| {
            change(session);
            self.list(call, session)
        })
    }

    /// A producer need not name its topics beforehand, but must be found when one has a check.
    pub(super) fn note_publisher(&self, call: &Call, topic: &str) -> Result<(), Fault> {
        self.in_session(call, |session| {
            let topics = &mut session.publishes;
            match topics.len() < MAX_TOPICS_PER_CLIENT && topics.insert(topic.into()) {
                true => self.list(call, session),
                false => Ok(()),
            }
        })
    }

    fn list(&self, call: &Call, session: &mut Session) -> Result<(), Fault> {
        let link = Link::Grpc(Arc::new(GrpcLink {
            id: session.id,
            peer_addr: session.peer,
            checks: session.checks.clone(),
        }));
        let producer = |topic: &String| ProducerData {
            group_name: topic.clone(),
        };
        let attendance = Attendance {
            // These clients have version numbers of their own, which `mqadmin` would misread.
            library: Library {
                language: call.language(),
                version: Command::success().version,
            },
            heartbeat: HeartbeatData {
                client_id: call.client_id()?.into(),
                producer_data_set: session.publishes.iter().map(producer).collect(),
                consumer_data_set: session.consumes.iter().cloned().collect(),
            },
        };
        let listed = self.broker.attend(&link, &call.caller, attendance);
        // The broker's limits must bound what is kept here too.
        if listed.is_err() {
            (session.publishes, session.consumes) = Default::default();
        }
        Ok(listed?)
    }

    pub(super) fn keep_renewing(
        &self,
        call: &Call,
        source: Source,
        popped: &Popped,
    ) -> Result<(), Fault> {
        let (now, patience) = (
            Instant::now(),
            self.broker.consume_time(&source.group, popped.ordered),
        );
        let renewal = Renewal {
            source,
            receipts: popped.deliveries.iter().map(|it| it.receipt).collect(),
            due: now + self.renewal_interval(),
            ends: now + patience,
            patience,
        };
        self.in_session(call, |session| {
            session.renewals.push(renewal);
            Ok(())
        })
    }

    /// The messages that the client had fetched ahead go to others at once.
    pub(super) fn end_session(&self, call: &Call) -> Result<(), Fault> {
        let Some(session) = self.sessions.0.lock().remove(&key(call)?) else {
            return Ok(());
        };
        session.left.cancel();
        self.broker.forget_client(session.id);
        for Renewal {
            source,
            mut receipts,
            ..
        } in session.renewals
        {
            self.broker.retain_renewable(&source, &mut receipts);
            self.broker.give_back(source, receipts);
        }
        Ok(())
    }

    fn renewal_interval(&self) -> Duration {
        self.broker.config().grpc.renewed_lease / RENEWALS_PER_LEASE
    }

    pub(super) async fn tend_sessions(self: Arc<Self>) {
        loop {
            sleep((self.renewal_interval() / 4).min(MAX_SWEEP_INTERVAL)).await;
            let mut open = BTreeMap::<_, Vec<_>>::new();
            for (key, mut renewal) in self.sweep() {
                let (before, now) = (renewal.receipts.len(), Instant::now());
                self.broker
                    .retain_renewable(&renewal.source, &mut renewal.receipts);
                if renewal.receipts.len() < before {
                    renewal.ends = now + renewal.patience;
                }
                if !renewal.receipts.is_empty()
                    && renewal.ends > now
                    && let Some(session) = self.sessions.0.lock().get_mut(&*key)
                {
                    open.entry(renewal.source.clone())
                        .or_default()
                        .extend(&renewal.receipts);
                    renewal.due = now + self.renewal_interval();
                    session.renewals.push(renewal);
                }
                tokio::task::coop::consume_budget().await;
            }
            let lease = self.broker.config().grpc.renewed_lease;
            let chunks = (open.iter())
                .flat_map(|(source, all)| all.chunks(MAX_RECEIPTS).map(move |it| (source, it)));
            let renewals: Vec<_> = chunks
                .map(|(source, it)| self.broker.renew(source, it.to_vec(), lease))
                .collect();
            // One that fails is made good by the next.
            join_all(renewals).await;
        }
    }

    /// Ends the sessions of clients that have gone, and takes out the renewals that are due.
    fn sweep(&self) -> Vec<(Arc<Key>, Renewal)> {
        let (now, mut due) = (Instant::now(), Vec::new());
        self.sessions.0.lock().retain(|key, session| {
            if session.closed.is_cancelled() {
                session.ends = session.ends.min(now + RECONNECT_TIME);
            }
            if session.ends <= now {
                self.broker.forget_client(session.id);
                return false;
            }
            let mut shared = None;
            for renewal in session.renewals.extract_if(.., |it| it.due <= now) {
                let key = shared.get_or_insert_with(|| Arc::new(key.clone()));
                due.push((key.clone(), renewal));
            }
            true
        });
        due
    }
}
