//! The replicated state machine: topics, groups, offsets, locks, leases and waiting messages.
//!
//! Invariant: apply is a pure function of the state and one entry. It reads no clock, no local
//! setting and no hash-map order, so replicas with the same log agree on every queue offset.

mod anchor;
mod append;
mod apply;
mod checkpoint;
mod dedup;
pub mod entry;
mod filter;
mod forecast;
mod image;
mod keys;
pub mod leases;
pub mod light;
mod locate;
mod locks;
mod machine;
mod model;
mod operation;
mod parked;
mod progress;
mod query;
mod rebuild;
mod replay;
#[cfg(feature = "planted-bugs")]
mod speculate;
mod stored_map;
#[cfg(test)]
pub mod tests;
mod users;

pub use anchor::{read_base, read_base_reaching, write_base};
pub use checkpoint::{CheckpointPolicy, give_up_log_after};
pub use dedup::{DEDUPLICATE_ATTRIBUTE, Placement};
pub use entry::{Entry, seal, seal_unstamped};
pub use filter::Filter;
pub use forecast::Forecast;
pub use image::{Image, Members};
pub use keys::{KeyError, KeyIndex, KeyKind, KeyQuery};
pub use locks::{Claim, Holder};
pub use machine::Machine;
pub use model::{AnchorMark, GroupSettings, State, Topic, TopicSettings};
pub use operation::{Done, Operation, Outcome, Refused, Write};
pub use parked::{Half, Ticket, Wait};
pub use progress::{OffsetCommit, Phase, Progress};
pub use query::{Fetch, Fetched, TimeBoundary};
pub use users::{Action, Resource, ResourceKind, Rule, User, Users};
