//! Answers the other nodes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, stream};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest,
};
use tokio::task::JoinSet;

use super::handshake::{self, Greeted};
use super::messages::{Request, Response};
use super::roster::{Hello, Roster};
use super::state_machine::snapshot;
use super::types::{Entry, entry_id, log_id, our_vote, raft_vote};
use super::{RaftNode, copies};
use crate::codec::invalid_data;
use crate::config::RaftConfig;
use crate::env::{Env, Listener, Stream};
use crate::replication::packet::{self, MAX_PACKET_BYTES, Packet};
use crate::replication::{Doubt, Submission};
use crate::state::{Image, Operation, Write};
use crate::store::log::{EntryId, Frame};
use crate::store::small_file::SmallFile;

const MAX_CONNECTIONS: usize = 256;
const MAX_REQUESTS_IN_FLIGHT: usize = 256;
/// Frees the connections of a peer that vanished without closing them.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A response and its attachment.
pub type Reply = (Response, Vec<Bytes>);

/// What stands behind the peer port.
pub trait Respondent: Send + Sync + 'static {
    fn roster(&self) -> &Roster;

    fn admit(&self, hello: &Hello) -> impl Future<Output = io::Result<u64>> + Send;

    /// An error ends the connection: the request was malformed, or Raft has stopped.
    fn respond(
        &self,
        request: Request,
        attachment: Bytes,
    ) -> impl Future<Output = io::Result<Reply>> + Send;
}

pub async fn listen(
    env: &Env,
    config: &RaftConfig,
    bind_address: IpAddr,
) -> io::Result<Box<dyn Listener>> {
    let addr = SocketAddr::new(bind_address, config.listen_port).to_string();
    env.net.listen(&addr).await.map_err(|error| {
        let cause =
            format!("cannot listen for peers on {addr} (dLegerPeers or raftListenPort): {error}");
        io::Error::new(error.kind(), cause)
    })
}

/// Dropping the future closes every connection.
pub async fn serve(node: Arc<impl Respondent>, mut listener: Box<dyn Listener>) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok(stream) if connections.len() < MAX_CONNECTIONS => {
                let node = node.clone();
                connections.spawn(async move {
                    if let Err(cause) = converse(&*node, stream).await {
                        tracing::debug!("a peer's connection ended: {cause}");
                    }
                });
            }
            Ok(_) => tracing::debug!("turned a peer away: {MAX_CONNECTIONS} connections are open"),
            Err(error) => {
                tracing::warn!("cannot accept a peer: {error}");
                tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
            }
        }
    }
}

async fn converse(node: &impl Respondent, stream: Stream) -> io::Result<()> {
    let Greeted {
        hello,
        reader,
        mut writer,
    } = handshake::greet(stream, node.roster()).await?;
    node.admit(&hello).await?;

    // As a stream, a half-read packet survives a turn of the `select!`.
    let requests = stream::unfold(reader, |mut reader| async {
        let request = packet::read::<Request>(&mut reader, MAX_PACKET_BYTES).await;
        Some((request, reader))
    });
    let mut requests = std::pin::pin!(requests);
    let mut in_flight = FuturesUnordered::new();
    let mut idle = tokio::time::interval(IDLE_TIMEOUT);
    let mut heard = true;
    loop {
        tokio::select! {
            // Polling a request's handler before reading the next one keeps appends in order.
            biased;
            Some(first) = in_flight.next() => {
                let mut parts: Vec<Bytes> = first?;
                while let Some(Some(next)) = in_flight.next().now_or_never() {
                    parts.extend(next?);
                }
                packet::write(&mut writer, &parts).await?;
            }
            Some(request) = requests.next(), if in_flight.len() < MAX_REQUESTS_IN_FLIGHT => {
                let Packet { id, head, attachment } = request?;
                heard = true;
                in_flight.push(async move {
                    let (response, attachment) = node.respond(head, attachment).await?;
                    io::Result::Ok(packet::encode(id, &response, attachment))
                });
            }
            _ = idle.tick() => {
                if !std::mem::take(&mut heard) {
                    return Ok(());
                }
            }
        }
    }
}

impl Respondent for RaftNode {
    fn roster(&self) -> &Roster {
        &self.roster
    }

    async fn admit(&self, hello: &Hello) -> io::Result<u64> {
        self.roster.admit(hello).await
    }

    async fn respond(&self, request: Request, attachment: Bytes) -> io::Result<Reply> {
        answer(self, request, attachment).await
    }
}

async fn answer(node: &RaftNode, request: Request, attachment: Bytes) -> io::Result<Reply> {
    let (dir, log) = (node.machine.dir(), node.machine.log());
    let response = match (request, node.raft.get()) {
        // Copies need no Raft, which may be waiting for a repair of its own to start.
        (Request::Frames { from }, _) => {
            return copies::give_frames(dir.clone(), from, log.committed()).await;
        }
        (Request::Base { reaching }, _) if node.machine.base().position < reaching => {
            Response::Declined("the base is older".into())
        }
        (Request::Base { reaching }, _) => return copies::give_base(dir.clone(), reaching).await,
        (_, None) => Response::Declined("the node is starting".into()),
        (
            Request::Append {
                vote,
                previous,
                committed,
            },
            Some(raft),
        ) => {
            if !vote.committed {
                return Err(invalid_data(
                    "an append came from a node that does not lead",
                ));
            }
            let request = AppendEntriesRequest {
                vote: raft_vote(vote),
                prev_log_id: previous.map(log_id),
                entries: decode_entries(attachment, previous, vote.term)?,
                leader_commit: committed.map(log_id),
            };
            match raft
                .append_entries(request)
                .await
                .map_err(io::Error::other)?
            {
                AppendEntriesResponse::Success => Response::Appended,
                AppendEntriesResponse::Conflict => Response::Conflict,
                AppendEntriesResponse::HigherVote(vote) => Response::HigherVote(our_vote(vote)),
                AppendEntriesResponse::PartialSuccess(_) => {
                    Response::Unknown("appended in part".into())
                }
            }
        }
        (Request::Vote { last, .. }, _) if !node.roster.may_support(last) => {
            Response::Declined("the candidate lacks entries that this node once held".into())
        }
        (
            Request::Vote {
                vote,
                last,
                pre_vote,
                handover,
            },
            Some(raft),
        ) => {
            let request = VoteRequest {
                vote: raft_vote(vote),
                last_log_id: last.map(log_id),
                leadership_transfer: handover,
            };
            let response = match pre_vote {
                true => raft.pre_vote(request).await,
                false => raft.vote(request).await,
            };
            let response = response.map_err(io::Error::other)?;
            Response::Voted {
                vote: our_vote(response.vote),
                granted: response.vote_granted,
                last: response.last_log_id.map(entry_id),
            }
        }
        (Request::InstallAnchor { vote }, Some(raft)) => {
            let anchor = Image::from_bytes(&attachment)?;
            if !vote.committed || anchor.end.after.is_none_or(|last| last.term > vote.term) {
                return Err(invalid_data(
                    "an anchor came from a node that cannot have made it",
                ));
            }
            let installed = raft
                .install_full_snapshot(raft_vote(vote), snapshot(anchor))
                .await;
            Response::Installed(our_vote(installed.map_err(io::Error::other)?.vote))
        }
        (Request::TakeLead { from, to, last }, Some(raft)) => {
            let request = TransferLeaderRequest::new(raft_vote(from), to, last.map(log_id));
            match raft
                .handle_transfer_leader(request)
                .await
                .map_err(io::Error::other)?
            {
                Ok(()) => Response::Done,
                Err(cause) => Response::Declined(cause.to_string()),
            }
        }
        // One hop at most: a node that no longer leads declines, and the sender looks again.
        (Request::Forward(operations), Some(raft)) => match node
            .propose(raft, &decode_writes(operations, attachment)?)
            .await
        {
            Submission::Declined(reason) => Response::Declined(reason),
            Submission::Accepted(applied) => match applied.await {
                Ok(outcomes) => Response::Applied(outcomes),
                Err(Doubt::Unknown(cause)) => Response::Unknown(cause),
                Err(Doubt::Unsynced(_)) => Response::Unknown("the write is not synced".into()),
            },
        },
        (Request::LastEntry, _) => node.leaders_last_entry().await,
        (Request::Note, _) => return Ok(node.hear(attachment).await),
        (Request::Term, _) => Response::Term(node.saved_term()),
        (Request::Report, _) => Response::Report(node.report()),
        (Request::Manage(change), Some(raft)) => node
            .manage_here(raft, change)
            .await
            .map_or_else(Response::Declined, Response::Progress),
        (Request::ReadIndex, Some(raft)) => node
            .read_index(raft)
            .await
            .map_or_else(Response::Declined, Response::ReadIndex),
    };
    Ok((response, Vec::new()))
}

/// openraft asserts that entries are consecutive, so they are checked here first.
fn decode_entries(
    mut frames: Bytes,
    mut previous: Option<EntryId>,
    term: u64,
) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    while !frames.is_empty() {
        let frame = Frame::decode(&mut frames)?;
        let next_index = previous.map_or(Some(0), |id| id.index.checked_add(1));
        if Some(frame.id.index) != next_index || Some(frame.id) < previous || frame.id.term > term {
            return Err(invalid_data(format!(
                "{:?} cannot follow {previous:?}",
                frame.id
            )));
        }
        previous = Some(frame.id);
        entries.push(frame.into());
    }
    Ok(entries)
}

fn decode_writes(operations: Vec<(Operation, u32)>, mut records: Bytes) -> io::Result<Vec<Write>> {
    if operations
        .iter()
        .map(|&(_, len)| len as usize)
        .sum::<usize>()
        != records.len()
    {
        return Err(invalid_data(
            "forwarded records do not match their operations",
        ));
    }
    let write = |(operation, len): (Operation, u32)| Write {
        operation,
        records: records.split_to(len as usize),
    };
    Ok(operations.into_iter().map(write).collect())
}
