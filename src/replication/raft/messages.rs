//! What peers say to each other after the handshake. Enums here grow only at the end.

use serde::{Deserialize, Serialize};

use super::monitor::Report;
use crate::replication::{GroupChange, Progress};
use crate::state::{Operation, Outcome};
use crate::store::log::{EntryId, Position, Vote};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The attachment is frames, exactly as they are stored.
    Append {
        vote: Vote,
        previous: Option<EntryId>,
        committed: Option<EntryId>,
    },
    Vote {
        vote: Vote,
        last: Option<EntryId>,
        /// Asks whether the vote would be granted, and changes nothing.
        pre_vote: bool,
        /// The leader asked for this election, so its lease is no obstacle.
        handover: bool,
    },
    /// The attachment is the anchor's file.
    InstallAnchor {
        vote: Vote,
    },
    TakeLead {
        from: Vote,
        to: u64,
        last: Option<EntryId>,
    },
    /// Each operation with the length of its records, which are the attachment.
    Forward(Vec<(Operation, u32)>),
    /// Asks the leader which index a linearizable read must wait for.
    ReadIndex,
    /// Asks the leader to confirm its lead and name its last entry.
    LastEntry,
    Report,
    /// Asks for stored frames from this position on, to repair a log with.
    Frames {
        from: Position,
    },
    Manage(GroupChange),
    /// Asks for the latest term that the node has saved.
    Term,
    /// Asks for the file of the base anchor, if it stands at or beyond this position.
    Base {
        reaching: Position,
    },
    /// The attachment is for the node's broker.
    Note,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    /// The request had no effect, for this reason.
    Declined(String),
    /// The request may have had its effect.
    Unknown(String),
    Done,
    Appended,
    Conflict,
    HigherVote(Vote),
    Voted {
        vote: Vote,
        granted: bool,
        last: Option<EntryId>,
    },
    Installed(Vote),
    Applied(Vec<Outcome>),
    ReadIndex(u64),
    LastEntry(Option<EntryId>),
    Report(Report),
    Progress(Progress),
    Term(u64),
    /// The attachment is the frames, of which those before `committed` are known to be.
    Frames {
        committed: Position,
    },
}
