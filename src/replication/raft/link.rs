//! Calls to one peer over one connection, which is dialled on demand.
//!
//! A call is queued before `call` returns, so calls arrive in order and can be pipelined.
//! A connection that owes responses and gives none for a while is dropped. Without that, a
//! frozen follower would hold its replication stream open, and openraft would never purge.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::handshake::{self, Greeted};
use super::messages::{Request, Response};
use super::roster::{Roster, number_of};
use crate::env::Net;
use crate::replication::packet::{self, MAX_PACKET_BYTES, Packet};

const MAX_QUEUED_CALLS: usize = 4096;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

pub type Answer = Packet<Response>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    #[error("cannot reach node {0}: {1}")]
    NotSent(u32, String),
    /// The peer may have acted on the request.
    #[error("lost the connection to node {0}: {1}")]
    Broken(u32, String),
}

struct Call {
    request: Request,
    attachment: Vec<Bytes>,
    answer: oneshot::Sender<Result<Answer, LinkError>>,
}

pub struct Target {
    pub net: Arc<dyn Net>,
    pub roster: Arc<Roster>,
    pub node: u64,
    pub addr: String,
    /// How long the peer may owe responses without giving one.
    pub patience: Duration,
}

/// The connection closes when the last clone is dropped.
#[derive(Clone)]
pub struct Link {
    number: u32,
    calls: mpsc::Sender<Call>,
}

impl Link {
    pub fn new(target: Target) -> Self {
        let (calls, queue) = mpsc::channel(MAX_QUEUED_CALLS);
        let number = number_of(target.node);
        tokio::spawn(run(target, queue));
        Self { number, calls }
    }

    pub fn call(
        &self,
        request: Request,
        attachment: Vec<Bytes>,
    ) -> impl Future<Output = Result<Answer, LinkError>> + use<> {
        let (answer, answered) = oneshot::channel();
        let queued = self
            .calls
            .try_send(Call {
                request,
                attachment,
                answer,
            })
            .is_ok();
        let number = self.number;
        async move {
            if !queued {
                return Err(LinkError::NotSent(
                    number,
                    "too many calls are waiting".into(),
                ));
            }
            let stopping = |_| Err(LinkError::Broken(number, "this node is stopping".into()));
            answered.await.unwrap_or_else(stopping)
        }
    }
}

struct Awaited {
    answers: BTreeMap<u64, oneshot::Sender<Result<Answer, LinkError>>>,
    /// The last response, or the call that ended an idle spell.
    progress: Instant,
}

async fn run(target: Target, mut queue: mpsc::Receiver<Call>) {
    let number = number_of(target.node);
    let mut complained: Option<Instant> = None;
    while let Some(first) = queue.recv().await {
        match connect(&target).await {
            Ok(connection) => {
                let awaited = Mutex::new(Awaited {
                    answers: BTreeMap::new(),
                    progress: Instant::now(),
                });
                let ended =
                    converse(connection, first, &mut queue, &awaited, target.patience).await;
                let Err(cause) = ended else { return };
                tracing::debug!("lost the connection to node {number}: {cause}");
                for answer in awaited.into_inner().answers.into_values() {
                    let _ = answer.send(Err(LinkError::Broken(number, cause.to_string())));
                }
            }
            Err(cause) => {
                let refused = cause.kind() == io::ErrorKind::PermissionDenied;
                if refused && complained.is_none_or(|at| at.elapsed() > COMPLAINT_INTERVAL) {
                    tracing::warn!("not talking to node {number} at {}: {cause}", target.addr);
                    complained = Some(Instant::now());
                }
                let error = LinkError::NotSent(number, cause.to_string());
                let queued = std::iter::from_fn(|| queue.try_recv().ok());
                for call in [first].into_iter().chain(queued) {
                    let _ = call.answer.send(Err(error.clone()));
                }
            }
        }
    }
}

async fn connect(target: &Target) -> io::Result<Greeted> {
    let greeted = handshake::dial(&*target.net, &target.addr, &target.roster).await?;
    let node = target.roster.admit(&greeted.hello).await?;
    if node == target.node {
        return Ok(greeted);
    }
    let cause = match number_of(node) {
        number if number == number_of(target.node) => "its store was wiped or replaced".to_owned(),
        number => format!("node {number} answers there; check dLegerPeers"),
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, cause))
}

/// Returns `Ok` when the link is dropped.
async fn converse(
    connection: Greeted,
    first: Call,
    queue: &mut mpsc::Receiver<Call>,
    awaited: &Mutex<Awaited>,
    patience: Duration,
) -> io::Result<()> {
    let Greeted {
        mut reader,
        mut writer,
        ..
    } = connection;
    let mut next_id = 0;
    let mut register = |call: Call| {
        // A caller that gave up has told its client that the outcome is unknown. Even so,
        // there is no point in adding a late write.
        if call.answer.is_closed() {
            return Vec::new();
        }
        let mut awaited = awaited.lock();
        if awaited.answers.is_empty() {
            awaited.progress = Instant::now();
        }
        next_id += 1;
        awaited.answers.insert(next_id, call.answer);
        packet::encode(next_id, &call.request, call.attachment)
    };
    let mut parts = register(first);
    let send = async {
        loop {
            packet::write(&mut writer, &parts).await?;
            parts.clear();
            let Some(call) = queue.recv().await else {
                return Ok(());
            };
            parts = register(call);
            while let Ok(call) = queue.try_recv() {
                parts.extend(register(call));
            }
        }
    };
    let receive = async {
        loop {
            let response: Answer = packet::read(&mut reader, MAX_PACKET_BYTES).await?;
            let mut awaited = awaited.lock();
            awaited.progress = Instant::now();
            if let Some(answer) = awaited.answers.remove(&response.id) {
                let _ = answer.send(Ok(response));
            }
        }
    };
    let watch = async {
        loop {
            let since = {
                let awaited = awaited.lock();
                if awaited.answers.is_empty() {
                    Instant::now()
                } else {
                    awaited.progress
                }
            };
            if since.elapsed() >= patience {
                let cause = format!("no response for {patience:?}");
                return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
            }
            sleep_until(since + patience).await;
        }
    };
    // Reading comes first: a connection that is known to be closed must not take more calls.
    tokio::select! {
        biased;
        ended = receive => ended,
        ended = send => ended,
        ended = watch => ended,
    }
}
