//! How writes reach the log and become committed.
//!
//! Every mode shares the log, the batcher and the state machine. A mode is a [`Replicator`]:
//! it decides where a write goes and when it counts as committed.

mod backlog;
mod batcher;
pub mod classic;
mod gate;
mod health;
mod local;
pub mod packet;
pub mod raft;
mod replica;
pub mod single;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use batcher::{Batcher, BatcherOptions};
pub use gate::Gate;
pub use health::{Census, Health};
pub use local::LocalOptions;
pub use replica::Replica;

use crate::env::Clock;
use crate::state::{self, Outcome, Write};
use crate::store::log::{Payload, Position};

pub trait Replicator: Send + Sync {
    /// Offers writes for one entry. Entries are committed in the order they were accepted.
    fn submit<'a>(&'a self, writes: &'a [Write]) -> BoxFuture<'a, Submission>;

    /// Returns once this node has applied all that was acknowledged, anywhere, before the call.
    fn read_barrier(&self) -> BoxFuture<'_, Result<(), WriteError>>;

    fn role(&self) -> watch::Receiver<Role>;

    fn census(&self) -> watch::Receiver<Census>;

    /// This node, and the others that it knows of. It asks none of them.
    fn replicas(&self) -> Vec<Replica>;

    /// Takes the next step of a change to the group.
    fn manage(&self, change: GroupChange) -> BoxFuture<'_, Result<Progress, WriteError>>;

    /// Announces that this node is stopping, and passes the lead on if it can.
    fn hand_over(&self) -> BoxFuture<'_, ()>;

    /// The number of another node that is up and not stopping.
    fn staying(&self) -> Option<u32>;

    /// Offers a note to the listener on each other node. Returns whether one took it.
    fn tell_others(&self, note: Bytes) -> BoxFuture<'_, bool>;

    /// The same, for the answers of those that are up. Only a Raft group's nodes have any.
    fn ask_others(&self, _note: Bytes) -> BoxFuture<'_, Vec<Bytes>> {
        Box::pin(async { Vec::new() })
    }

    /// Sets this node's listener, once.
    fn listen(&self, listener: NoteListener);

    /// Calls `then` once the accepted record at `position` is on as many replicas as this mode
    /// waits for, which only a SYNC_MASTER does after apply.
    fn confirm(&self, _position: Position, then: Confirmation) {
        then(None);
    }

    /// A name server has named the HA address of another node as the master's.
    fn found_master(&self, _ha_addr: &str) {}

    fn seeks_master(&self) -> bool {
        false
    }

    /// This mode's rows of the runtime information.
    fn figures(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Stops appending and applying.
    fn shutdown(&self) -> BoxFuture<'_, ()>;
}

/// Gives an answer, which may be empty, if it takes the note.
pub type NoteListener = Box<dyn Fn(Bytes) -> BoxFuture<'static, Option<Bytes>> + Send + Sync>;

pub type Confirmation = Box<dyn FnOnce(Option<Shortfall>) + Send>;

/// Why a stored record is on fewer replicas than was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    NoSlave,
    SlaveTimeout,
}

/// Nodes go by their numbers in `dLegerPeers`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GroupChange {
    List,
    Add {
        number: u32,
        addr: String,
    },
    Remove {
        number: u32,
    },
    Replace {
        number: u32,
    },
    TransferLead {
        number: u32,
    },
    /// Makes the slave that is asked the master.
    Promote {
        force: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    Done(Vec<MemberInfo>),
    /// Ask again.
    Working(String),
    Refused(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberInfo {
    pub name: String,
    pub addr: String,
    pub voter: bool,
    pub leads: bool,
    /// `None`, like `health`, if the node does not answer.
    pub applied: Option<u64>,
    pub health: Option<Health>,
}

pub enum Submission {
    /// Resolves to an outcome for each write once they are committed.
    Accepted(BoxFuture<'static, Result<Vec<Outcome>, Doubt>>),
    /// In no log, for this reason. They may be offered again.
    Declined(String),
}

/// Why accepted writes cannot be confirmed.
pub enum Doubt {
    /// They are applied, but their sync is overdue.
    Unsynced(Vec<Outcome>),
    Unknown(String),
}

impl From<String> for Doubt {
    fn from(cause: String) -> Self {
        Self::Unknown(cause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Overload {
    #[error("sends of over {0} bytes are waiting (maxPendingWriteBytes)")]
    SendBytes(usize),
    #[error("{0} sends are waiting (sendThreadPoolQueueCapacity)")]
    Sends(usize),
    #[error("the send has waited for {0:?} (waitTimeMillsInSendQueue)")]
    Waited(Duration),
    #[error("writes of over {0} bytes are waiting")]
    OtherBytes(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// Certainly not stored.
    #[error("the broker is overloaded: {0}")]
    Busy(Overload),
    /// In effect, but a power cut may undo it.
    #[error("the write is not on disk yet (syncFlushTimeout)")]
    Unsynced(Outcome),
    /// Certainly not stored.
    #[error("the broker group is unavailable: {0}")]
    Unavailable(String),
    /// May have been stored, or may be yet. Only the client can decide to try again.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    pub standing: Standing,
    pub term: u64,
    /// The leader's number in `dLegerPeers`.
    pub leader: Option<u32>,
    pub voters: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Single,
    /// Elected, and has applied all that earlier leaders committed.
    Leader,
    Follower,
    /// A member that knows of no leader.
    Candidate,
    /// Not yet a member of its group.
    Joining,
    Master,
    Slave {
        broker_id: u64,
    },
}

impl Role {
    pub fn leads(&self) -> bool {
        matches!(
            self.standing,
            Standing::Single | Standing::Leader | Standing::Master
        )
    }

    pub fn is_slave(&self) -> bool {
        matches!(self.standing, Standing::Slave { .. })
    }
}

/// A longer step back is a wrong clock being put right, and is followed.
const MAX_CLOCK_STEP_MILLIS: i64 = 10_000;

/// Makes entries whose store times do not go back when the wall clock does, because lookups
/// by time bisect a queue.
struct Sealer {
    clock: Arc<dyn Clock>,
    latest_millis: AtomicI64,
}

impl Sealer {
    fn new(clock: Arc<dyn Clock>) -> Self {
        let latest_millis = AtomicI64::new(0);
        Self {
            clock,
            latest_millis,
        }
    }

    fn seal(&self, writes: &[Write]) -> Result<Payload, String> {
        let now = self.clock.now_millis();
        let latest = self.latest_millis.load(Ordering::Relaxed);
        let now = if (1..=MAX_CLOCK_STEP_MILLIS).contains(&latest.saturating_sub(now)) {
            latest
        } else {
            now
        };
        self.latest_millis.store(now, Ordering::Relaxed);
        state::seal(writes, now).map_err(|error| error.to_string())
    }
}
