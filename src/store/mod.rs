//! A node's files: its identity, the commit log, and the consume queues derived from the log.
//!
//! `docs/storage.md` describes the formats.

mod directory;
pub mod log;
pub mod queue;
mod reserve;
pub mod small_file;

pub use directory::{Directory, Identity, Layout};
