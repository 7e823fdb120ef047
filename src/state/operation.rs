//! The changes that go through the log, and their results. Enums here grow only at the end.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::leases::{Borrow, Fate, Lent, Receipt, RequestMode, Source};
use super::{Claim, GroupSettings, OffsetCommit, Placement, Ticket, TopicSettings, User, Wait};
use crate::codec;
use crate::protocol::message::Malformed;
use crate::store::log::Position;
use crate::store::queue::QueueKey;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Adds the write's records, all or none, to the one queue that they name.
    Append,
    PutTopic {
        name: String,
        settings: TopicSettings,
    },
    /// Leaves a topic that exists as it is.
    EnsureTopic {
        name: String,
        settings: TopicSettings,
    },
    DeleteTopic {
        name: String,
    },
    PutGroup {
        name: String,
        settings: GroupSettings,
    },
    EnsureGroup {
        name: String,
        settings: GroupSettings,
    },
    DeleteGroup {
        name: String,
        drop_offsets: bool,
    },
    /// The last commit wins, even if it is lower: that is how a consumer rewinds.
    CommitOffsets(Vec<OffsetCommit>),
    /// Has every node save its state after this entry.
    Anchor {
        millis: i64,
    },
    /// Expires the messages before the anchor of the entry `index`.
    Trim {
        index: u64,
    },
    /// As `Append`, and adds each record to the light queues that it names.
    Dispatch,
    /// Adds one record to a system queue, where it waits.
    Park(Wait),
    /// Ends a wait, and stores the write's record if it has one.
    Release {
        ticket: Ticket,
        dispatch: bool,
    },
    /// The write's record is a waiting message, copied out of the way of a trim.
    Carry(Ticket),
    /// Claims check number `checks` of an open transaction.
    Check {
        id: Position,
        checks: u32,
        next_millis: i64,
    },
    Lock(Claim),
    Unlock(Claim),
    /// Frees the locks that were last granted or renewed at or before `serial`.
    ExpireLocks {
        serial: u64,
    },
    ResetOffsets {
        group: String,
        topic: String,
        offsets: Vec<(QueueKey, u64)>,
    },
    /// Takes the progress that has this `serial` to its next [`Phase`](super::Phase).
    Resume {
        group: String,
        queue: QueueKey,
        serial: u64,
    },
    Forbid {
        group: String,
        topic: String,
        forbidden: bool,
    },
    /// `None` deletes the user. Refused unless the users still have this `serial`.
    PutUser {
        name: String,
        user: Option<Box<User>>,
        serial: u64,
    },
    Borrow(Box<Borrow>),
    Settle {
        source: Source,
        receipts: Vec<Receipt>,
        fate: Fate,
    },
    SetRequestMode(Source, RequestMode),
}

impl Operation {
    pub(super) fn dispatches(&self) -> bool {
        matches!(self, Self::Dispatch | Self::Release { dispatch: true, .. })
    }
}

/// An operation and the records it carries. Both take effect together or not at all.
#[derive(Clone, Debug)]
pub struct Write {
    pub operation: Operation,
    pub records: Bytes,
}

impl Write {
    /// About the space it takes in an entry.
    pub fn size(&self) -> usize {
        self.records.len()
            + match &self.operation {
                Operation::Append => 8,
                other => codec::encoded_len(other),
            }
    }
}

impl From<Operation> for Write {
    fn from(operation: Operation) -> Self {
        let records = Bytes::new();
        Self { operation, records }
    }
}

/// A refusal is a result like any other: every replica reaches the same one.
pub type Outcome = Result<Done, Refused>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Done {
    Changed,
    /// Where the first record went. The others follow it without gaps.
    Stored(Placement),
    /// Not stored again: this is where the first copy went.
    Duplicate(Placement),
    /// For each queue of the claim, whether it was granted.
    Locked(Vec<bool>),
    Lent(Lent),
    /// For each receipt, whether it held.
    Settled(Vec<bool>),
}

impl Done {
    pub fn placement(&self) -> Option<Placement> {
        match self {
            Self::Stored(place) | Self::Duplicate(place) => Some(*place),
            Self::Changed | Self::Locked(_) | Self::Lent(_) | Self::Settled(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refused {
    #[error("the topic does not exist")]
    NoSuchTopic,
    #[error("the topic does not permit writing")]
    NotWritable,
    #[error("queue id {queue_id} is out of range: the topic has {queues} queues")]
    NoSuchQueue { queue_id: u32, queues: u32 },
    #[error("the records are malformed: {0}")]
    Malformed(String),
    #[error("the message is not waiting any more")]
    Overtaken,
    #[error("the subscription group does not exist")]
    NoSuchGroup,
}

impl From<Malformed> for Refused {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause.0)
    }
}
