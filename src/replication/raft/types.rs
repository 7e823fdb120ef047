//! openraft's types, and their conversion to ours. Only ours reach a disk or a peer, because
//! openraft's layouts change between its releases.

use std::fmt;

use bytes::Bytes;
use openraft::entry::RaftEntry;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{
    CommittedLeaderIdOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf,
};
use openraft::{BasicNode, EntryPayload};

use super::state_machine::StateMachine;
use crate::codec;
use crate::state::{Image, Members, Outcome};
use crate::store::log::{EntryId, Frame, Kind, NewEntry, Payload, Position, Vote};

openraft::declare_raft_types!(
    pub Types:
        D = Data,
        R = Vec<Outcome>,
        // One leader per term, so that a frame needs only a term and an index.
        LeaderId = LeaderId<u64, u64>,
        Entry = Entry,
        AsyncRuntime = Runtime,
);

#[cfg(not(test))]
type Runtime = openraft::impls::TokioRuntime;
#[cfg(test)]
type Runtime = super::tests::SeededRuntime;

pub type Raft = openraft::Raft<Types, StateMachine>;
pub type LogId = LogIdOf<Types>;
pub type Membership = openraft::Membership<u64, BasicNode>;

#[derive(Debug)]
pub struct Data(pub Payload);

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    log_id: LogId,
    /// `None` until the leader's log has placed it.
    position: Option<Position>,
    payload: Payload,
}

impl Entry {
    pub fn is_placed(&self) -> bool {
        self.position.is_some()
    }

    /// As a frame, at `unplaced` if it has no position of its own.
    pub fn into_frame(self, unplaced: Position) -> Frame {
        Frame {
            id: entry_id(self.log_id),
            position: self.position.unwrap_or(unplaced),
            payload: self.payload,
        }
    }
}

impl From<Frame> for Entry {
    fn from(frame: Frame) -> Self {
        Self {
            log_id: log_id(frame.id),
            position: Some(frame.position),
            payload: frame.payload,
        }
    }
}

impl From<Entry> for NewEntry {
    fn from(entry: Entry) -> Self {
        Self {
            id: entry_id(entry.log_id),
            position: entry.position,
            payload: entry.payload,
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:?}", self.log_id, self.payload)
    }
}

impl RaftEntry for Entry {
    type CommittedLeaderId = CommittedLeaderIdOf<Types>;
    type Payload = EntryPayload<Data, u64, BasicNode>;

    fn new(log_id: LogId, payload: Self::Payload) -> Self {
        let payload = match payload {
            EntryPayload::Blank => Payload::new(Kind::Blank, Bytes::new()),
            EntryPayload::Normal(Data(payload)) => payload,
            EntryPayload::Membership(membership) => {
                let members = Members {
                    voters: membership.get_joint_config().clone(),
                    addresses: membership
                        .nodes()
                        .map(|(&id, node)| (id, node.addr.clone()))
                        .collect(),
                };
                Payload::new(Kind::Membership, codec::encode(&members).into())
            }
        };
        Self {
            log_id,
            position: None,
            payload,
        }
    }

    fn log_id_parts(&self) -> (&Self::CommittedLeaderId, u64) {
        (&self.log_id.leader_id, self.log_id.index)
    }

    fn set_log_id(&mut self, new: LogId) {
        self.log_id = new;
    }

    /// A membership that does not decode stops the node when it is applied.
    fn get_membership(&self) -> Option<Membership> {
        if self.payload.kind != Kind::Membership {
            return None;
        }
        Some(membership(codec::decode(self.payload.bytes()).ok()?))
    }
}

pub fn log_id(id: EntryId) -> LogId {
    LogId::new(id.term.into(), id.index)
}

pub fn entry_id(id: LogId) -> EntryId {
    EntryId {
        term: id.leader_id.term,
        index: id.index,
    }
}

pub fn raft_vote(vote: Vote) -> VoteOf<Types> {
    openraft::Vote {
        leader_id: LeaderId {
            term: vote.term,
            voted_for: vote.voted_for,
        },
        committed: vote.committed,
    }
}

pub fn our_vote(vote: VoteOf<Types>) -> Vote {
    Vote {
        term: vote.leader_id.term,
        voted_for: vote.leader_id.voted_for,
        committed: vote.committed,
    }
}

fn membership(members: Members) -> Membership {
    let nodes = members
        .addresses
        .into_iter()
        .map(|(id, addr)| (id, BasicNode { addr }));
    Membership::new(
        members.voters,
        nodes.collect::<std::collections::BTreeMap<_, _>>(),
    )
    .unwrap_or_default()
}

pub fn snapshot_meta(image: &Image) -> SnapshotMetaOf<Types> {
    let stored =
        |(id, members)| StoredMembershipOf::<Types>::new(Some(log_id(id)), membership(members));
    SnapshotMetaOf::<Types> {
        last_log_id: image.end.after.map(log_id),
        last_membership: image.members.clone().map(stored).unwrap_or_default(),
    }
}
