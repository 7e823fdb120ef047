//! Clients' writes and read barriers: proposed here on the leader, else sent on to it.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::FuturesUnordered;
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::RaftNode;
use super::link::LinkError;
use super::messages::{Request, Response};
use super::network::Channel;
use super::types::{Data, Raft};
use crate::replication::batcher::MIN_COMMIT_WAIT;
use crate::replication::{
    Census, Doubt, GroupChange, NoteListener, Progress, Replica, Replicator, Role, Submission,
    WriteError,
};
use crate::state::Write;

const NO_LEADER: &str = "no leader is known; a majority of its nodes must be up and connected";
const NO_QUORUM: &str = "the leader has lost the lead, or contact with a majority";
/// A leader that handed over may still have answers on their way.
const OLD_LEADER_GRACE: Duration = Duration::from_millis(250);
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

fn failure(response: Response) -> String {
    match response {
        Response::Declined(reason) | Response::Unknown(reason) => reason,
        other => format!("the leader answered {other:?}"),
    }
}

impl RaftNode {
    /// The index that a linearizable read must wait for, once a majority has said, after this call
    /// began, that it knows no later term. No read rests on a clock.
    ///
    /// openraft's own confirmation is not enough. It dates a follower's reply by the newest pipelined
    /// request with the same last entry, so a reply that was held up can pass for a fresh one.
    pub(super) async fn read_index(&self, raft: &Raft) -> Result<u64, String> {
        let (id, _) = raft
            .get_read_log_id(ReadPolicy::LeaseRead)
            .await
            .map_err(|_| NO_QUORUM)?;
        let (own, term) = (*raft.node_id(), id.committed_leader_id().term);
        let members = raft
            .server_metrics()
            .borrow_watched()
            .membership_config
            .clone();
        let confirm = |node| async move {
            let known = match node == own {
                true => Response::Term(self.saved_term()),
                false => {
                    self.link(node, Channel::Votes)
                        .call(Request::Term, Vec::new())
                        .await
                        .ok()?
                        .head
                }
            };
            matches!(known, Response::Term(known) if known <= term).then_some(node)
        };
        let mut answers: FuturesUnordered<_> = members.voter_ids().map(confirm).collect();
        let mut confirmed = BTreeSet::new();
        // The time-out lets a read go on to a new leader while a node is silent.
        while let Ok(Some(node)) = timeout(CONFIRM_TIMEOUT, answers.next()).await {
            confirmed.extend(node);
            let has_majority =
                |voters: &BTreeSet<u64>| voters.intersection(&confirmed).count() > voters.len() / 2;
            if members.get_joint_config().iter().all(has_majority) {
                return Ok(id.index());
            }
        }
        Err(NO_QUORUM.into())
    }

    /// A node helps a later term only after saving it.
    pub(super) fn saved_term(&self) -> u64 {
        self.machine.log().vote().map_or(0, |vote| vote.term)
    }

    pub(super) async fn propose(&self, raft: &Raft, writes: &[Write]) -> Submission {
        let (responder, mut result) = ProgressResponder::complete_only();
        #[cfg(feature = "planted-bugs")]
        let payload_crc;
        {
            // Keeps store times in log order when forwarded writes race local ones.
            let sealer = self.sealer.lock().await;
            let payload = match sealer.seal(writes) {
                Ok(payload) => payload,
                Err(reason) => return Submission::Declined(reason),
            };
            #[cfg(feature = "planted-bugs")]
            {
                payload_crc = payload.crc();
            }
            if raft
                .write(Data(payload))
                .responder(responder)
                .await
                .is_err()
            {
                return Submission::Declined("the broker is stopping".into());
            }
        }
        // openraft takes requests in order and declines at once, so after this round trip the
        // entry is either declined or in the log. Knowing which keeps retries in order.
        let _ = raft.with_raft_state(|_| ()).await;
        let early = match result.try_recv() {
            Ok(Err(ClientWriteError::ForwardToLeader(_))) => {
                return Submission::Declined(NO_QUORUM.into());
            }
            Err(TryRecvError::Empty) => None,
            ended => Some(ended.ok()),
        };
        #[cfg(feature = "planted-bugs")]
        if crate::planted::bug("early-ack") {
            sleep(Duration::from_millis(2)).await;
            if let Some(outcomes) = self.machine.uncommitted_outcomes(payload_crc).await {
                return Submission::Accepted(Box::pin(ready(Ok(outcomes))));
            }
        }
        Submission::Accepted(Box::pin(async move {
            let result = match early {
                Some(result) => result,
                None => result.await.ok(),
            };
            match result {
                Some(Ok(applied)) => Ok(applied.data),
                Some(Err(_)) => Err(Doubt::Unknown(
                    "the leader changed before the write was committed".into(),
                )),
                None => Err(Doubt::Unknown(
                    "the broker stopped before the write was committed".into(),
                )),
            }
        }))
    }

    /// Waits for the result, so a follower has one batch on its way at a time and cannot
    /// reorder two.
    async fn forward(&self, leader: u64, writes: &[Write]) -> Submission {
        let operations = writes
            .iter()
            .map(|write| (write.operation.clone(), write.records.len() as u32));
        let records = writes.iter().map(|write| write.records.clone()).collect();
        let result = match self
            .ask(leader, Request::Forward(operations.collect()), records)
            .await
        {
            Response::Declined(reason) => return Submission::Declined(reason),
            Response::Applied(outcomes) => Ok(outcomes),
            other => Err(failure(other).into()),
        };
        Submission::Accepted(Box::pin(ready(result)))
    }

    async fn ask(&self, leader: u64, request: Request, attachment: Vec<Bytes>) -> Response {
        let link = self.link(leader, Channel::Clients);
        let replaced = async {
            let mut leaders = self.leader.subscribe();
            let other = |now: &Option<u64>| now.is_some_and(|now| now != leader);
            let _ = leaders.wait_for(other).await;
            sleep(OLD_LEADER_GRACE).await;
        };
        tokio::select! {
            answer = link.call(request, attachment) => match answer {
                Ok(answer) => answer.head,
                Err(error @ LinkError::NotSent(..)) => Response::Declined(error.to_string()),
                Err(error @ LinkError::Broken(..)) => Response::Unknown(error.to_string()),
            },
            () = replaced => Response::Unknown("the leader changed before it answered".into()),
        }
    }

    fn route(&self) -> Option<(&Raft, u64)> {
        self.raft.get().zip(*self.leader.borrow())
    }

    /// A follower asks on, since the leader may be missing from the asker's `dLegerPeers`.
    pub(super) async fn leaders_last_entry(&self) -> Response {
        match self.route() {
            Some((raft, leader)) if leader == *raft.node_id() => {
                match self.read_index(raft).await {
                    Ok(_) => Response::LastEntry(self.machine.log().end().after),
                    Err(reason) => Response::Declined(reason),
                }
            }
            Some((_, leader)) => self.ask(leader, Request::LastEntry, Vec::new()).await,
            None => Response::Declined(NO_LEADER.into()),
        }
    }

    async fn find_read_index(&self) -> Result<u64, String> {
        match self.route().ok_or(NO_LEADER)? {
            (raft, leader) if leader == *raft.node_id() => self.read_index(raft).await,
            (_, leader) => match self.ask(leader, Request::ReadIndex, Vec::new()).await {
                Response::ReadIndex(index) => Ok(index),
                other => Err(failure(other)),
            },
        }
    }
}

impl Replicator for RaftNode {
    fn submit<'a>(&'a self, writes: &'a [Write]) -> BoxFuture<'a, Submission> {
        Box::pin(async move {
            match self.route() {
                Some((raft, leader)) if leader == *raft.node_id() => {
                    self.propose(raft, writes).await
                }
                Some((_, leader)) => self.forward(leader, writes).await,
                None => Submission::Declined(NO_LEADER.into()),
            }
        })
    }

    fn read_barrier(&self) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(async move {
            let started = tokio::time::Instant::now();
            let mut obstacle = NO_QUORUM.to_owned();
            let caught_up = async {
                let index = loop {
                    match self.find_read_index().await {
                        Ok(index) => break index,
                        Err(reason) => obstacle = reason,
                    }
                    if started.elapsed() >= self.leader_wait {
                        return false;
                    }
                    sleep(RETRY_PAUSE).await;
                };
                obstacle = "this node is still catching up with the leader".into();
                let mut applied = self.machine.watch_applied();
                applied
                    .wait_for(|end| end.next_index() > index)
                    .await
                    .is_ok()
            };
            match timeout(self.leader_wait.max(MIN_COMMIT_WAIT), caught_up).await {
                Ok(true) => Ok(()),
                _ => Err(WriteError::Unavailable(obstacle)),
            }
        })
    }

    fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    fn replicas(&self) -> Vec<Replica> {
        self.members_as_heard()
    }

    fn census(&self) -> watch::Receiver<Census> {
        self.census.subscribe()
    }

    fn manage(&self, change: GroupChange) -> BoxFuture<'_, Result<Progress, WriteError>> {
        let step = async move {
            match self.route().ok_or(NO_LEADER)? {
                (raft, leader) if leader == *raft.node_id() => self.manage_here(raft, change).await,
                (_, leader) => match self.ask(leader, Request::Manage(change), Vec::new()).await {
                    Response::Progress(progress) => Ok(progress),
                    other => Err(failure(other)),
                },
            }
        };
        Box::pin(async { step.await.map_err(WriteError::Unavailable) })
    }

    fn hand_over(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.step_aside())
    }

    fn staying(&self) -> Option<u32> {
        self.staying_node()
    }

    fn tell_others(&self, note: Bytes) -> BoxFuture<'_, bool> {
        Box::pin(self.relay(note))
    }

    fn ask_others(&self, note: Bytes) -> BoxFuture<'_, Vec<Bytes>> {
        Box::pin(self.inquire(note))
    }

    fn listen(&self, listener: NoteListener) {
        self.listener.get_or_init(|| listener);
    }

    fn shutdown(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.stop())
    }
}
