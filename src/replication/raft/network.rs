//! The links to the other nodes, and openraft's requests over them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendError,
    StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::VoteOf;
use openraft::{BasicNode, LogIdOptionExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::link::{Answer, Link, LinkError, Target};
use super::messages::{Request, Response};
use super::roster::{Roster, number_of};
use super::state_machine::{Snapshot, SnapshotData};
use super::types::{Types, entry_id, log_id, our_vote, raft_vote};
use crate::config::Peer;
use crate::env::Net;
use crate::replication::packet::frame_parts;
use crate::store::log::{Boundary, Position};
use crate::store::small_file::SmallFile;

/// openraft suggests the heartbeat interval, which any slow sync would exceed.
const PATIENCE: Duration = Duration::from_secs(2);
pub const INSTALL_PATIENCE: Duration = Duration::from_secs(300);
const APPENDS_IN_FLIGHT: usize = 8;
/// How much later an idle follower may learn of a commit.
const NOTICE_HOLD: Duration = Duration::from_millis(2);

/// Each has its own connection, so that bulk data never delays a heartbeat or a vote.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    Heartbeats,
    Votes,
    Appends,
    Anchors,
    Clients,
    Repairs,
    Notes,
}

#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    net: Arc<dyn Net>,
    roster: Arc<Roster>,
    configured: Vec<Peer>,
    client_patience: Duration,
    base: watch::Receiver<Boundary>,
    links: Mutex<BTreeMap<(u64, Channel), (String, Link)>>,
}

impl Network {
    pub fn new(
        net: Arc<dyn Net>,
        roster: Arc<Roster>,
        configured: Vec<Peer>,
        client_patience: Duration,
        base: watch::Receiver<Boundary>,
    ) -> Self {
        let links = Mutex::default();
        Self(Arc::new(Shared {
            net,
            roster,
            configured,
            client_patience,
            base,
            links,
        }))
    }

    /// This node's `dLegerPeers` wins over the address in the membership, so that nodes can move.
    pub fn address<'a>(&'a self, node: u64, recorded: &'a str) -> &'a str {
        let configured = self
            .0
            .configured
            .iter()
            .find(|peer| peer.number == number_of(node));
        configured.map_or(recorded, |peer| &peer.addr)
    }

    pub fn link(&self, node: u64, recorded_addr: &str, channel: Channel) -> Link {
        let addr = self.address(node, recorded_addr);
        let mut links = self.0.links.lock();
        // A node can be named as leader before its address is known.
        if let Some((_, link)) = links
            .get(&(node, channel))
            .filter(|(known, _)| known == addr)
        {
            return link.clone();
        }
        let link = {
            Link::new(Target {
                net: self.0.net.clone(),
                roster: self.0.roster.clone(),
                node,
                addr: addr.to_owned(),
                patience: match channel {
                    Channel::Anchors => INSTALL_PATIENCE,
                    Channel::Clients => self.0.client_patience,
                    _ => PATIENCE,
                },
            })
        };
        links.insert((node, channel), (addr.to_owned(), link.clone()));
        link
    }

    /// Drops the links to all other nodes.
    pub fn retain(&self, members: &BTreeMap<u64, String>) {
        self.0
            .links
            .lock()
            .retain(|(node, _), _| members.contains_key(node));
    }

    fn client(&self, node: u64, info: &BasicNode, appends: Channel) -> PeerClient {
        PeerClient {
            network: self.clone(),
            node,
            addr: info.addr.clone(),
            appends,
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = PeerClient;

    async fn new_client(&mut self, node: u64, info: &BasicNode) -> PeerClient {
        self.client(node, info, Channel::Appends)
    }

    async fn new_heartbeat_client(&mut self, node: u64, info: &BasicNode) -> PeerClient {
        self.client(node, info, Channel::Heartbeats)
    }
}

pub struct PeerClient {
    network: Network,
    node: u64,
    addr: String,
    appends: Channel,
}

type RpcResult<T> = Result<T, RPCError<Types>>;

/// openraft backs off before it tries an unreachable node again.
fn unusable(answer: Result<Answer, LinkError>) -> Unreachable<Types> {
    match answer {
        Ok(answer) => unreachable(&format!("the peer answered {:?}", answer.head)),
        Err(error) => unreachable(&error.to_string()),
    }
}

fn unreachable(cause: &str) -> Unreachable<Types> {
    Unreachable::new(&std::io::Error::other(cause))
}

fn append(
    link: &Link,
    request: AppendEntriesRequest<Types>,
) -> impl Future<Output = RpcResult<StreamAppendResult<Types>>> + use<> {
    let mut last = request.prev_log_id;
    let mut frames = Vec::with_capacity(2 * request.entries.len());
    for entry in request.entries {
        let frame = entry.into_frame(Position::default());
        last = Some(log_id(frame.id));
        frames.extend(frame_parts(&frame));
    }
    let previous = request.prev_log_id;
    let head = Request::Append {
        vote: our_vote(request.vote),
        previous: previous.map(entry_id),
        committed: request.leader_commit.map(entry_id),
    };
    let answer = link.call(head, frames);
    async move {
        let answer = answer.await;
        match (answer.as_ref().map(|answer| &answer.head), previous) {
            (Ok(Response::Appended), _) => Ok(Ok(last)),
            (Ok(Response::Conflict), Some(previous)) => {
                Ok(Err(StreamAppendError::Conflict(previous)))
            }
            (Ok(Response::HigherVote(vote)), _) => {
                Ok(Err(StreamAppendError::HigherVote(raft_vote(*vote))))
            }
            _ => Err(unusable(answer).into()),
        }
    }
}

/// openraft follows each entry with an empty append that only says that it is committed. One that
/// is overtaken soon is left out: the next append has the same predecessor and says as
/// much, and its answer counts for both.
fn skip_passing_notices(
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    enabled: bool,
) -> impl Stream<Item = AppendEntriesRequest<Types>> {
    stream::unfold(requests.fuse(), move |mut requests| async move {
        let mut request = requests.next().await?;
        let deadline = Instant::now() + NOTICE_HOLD;
        while request.entries.is_empty()
            && enabled
            && let Ok(Some(next)) = timeout_at(deadline, requests.next()).await
        {
            request = next;
        }
        Some((request, requests))
    })
}

impl PeerClient {
    fn link(&self, channel: Channel) -> Link {
        self.network.link(self.node, &self.addr, channel)
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> RpcResult<VoteResponse<Types>> {
        if !self
            .network
            .0
            .roster
            .may_support(request.last_log_id.map(entry_id))
        {
            return Err(unreachable("this node has yet to get back what it lost to damage").into());
        }
        let request = Request::Vote {
            vote: our_vote(request.vote),
            last: request.last_log_id.map(entry_id),
            pre_vote,
            handover: request.leadership_transfer,
        };
        match self.link(Channel::Votes).call(request, Vec::new()).await {
            Ok(Answer {
                head:
                    Response::Voted {
                        vote,
                        granted,
                        last,
                    },
                ..
            }) => Ok(VoteResponse::new(
                raft_vote(vote),
                last.map(log_id),
                granted,
            )),
            other => Err(unusable(other).into()),
        }
    }
}

impl RaftNetworkV2<Types> for PeerClient {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendEntriesResponse<Types>> {
        append(&self.link(self.appends), request)
            .await
            .map(Into::into)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<StreamAppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let link = self.link(self.appends);
        let (base, bulk) = (
            self.network.0.base.clone(),
            self.appends == Channel::Appends,
        );
        let requests = skip_passing_notices(requests, bulk);
        let calls = requests.map(move |request| {
            // openraft purges nothing that an open stream may need. A follower that is slow but alive
            // is cut off from expired entries, and gets the anchor in their place.
            let expired = bulk && request.prev_log_id.next_index() < base.borrow().next_index();
            let call = (!expired).then(|| append(&link, request));
            async {
                call.ok_or_else(|| unreachable("the entries have expired"))?
                    .await
            }
        });
        Box::pin(async { Ok(calls.buffered(APPENDS_IN_FLIGHT).boxed()) })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask_vote(request, false).await
    }

    /// The default would grant every pre-vote without asking.
    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let anchor = snapshot
            .snapshot
            .ok_or_else(|| unreachable("the base anchor awaits repair"))?;
        let request = Request::InstallAnchor {
            vote: our_vote(vote),
        };
        let call = self
            .link(Channel::Anchors)
            .call(request, vec![anchor.to_bytes().into()]);
        tokio::select! {
            closed = cancel => Err(closed.into()),
            answer = call => match answer {
                Ok(Answer { head: Response::Installed(vote), .. }) => Ok(SnapshotResponse::new(raft_vote(vote))),
                other => Err(unusable(other).into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let request = Request::TakeLead {
            from: our_vote(*request.from_leader()),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(entry_id),
        };
        match self.link(Channel::Votes).call(request, Vec::new()).await {
            Ok(Answer {
                head: Response::Done,
                ..
            }) => Ok(Ok(())),
            other => Err(unusable(other).into()),
        }
    }
}
