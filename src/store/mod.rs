//! A node's files: its identity, the commit log, and the queues and key index derived from it.
//!
//! `docs/storage.md` describes the formats.

mod directory;
pub mod index;
pub mod log;
mod log_dirs;
pub mod meters;
mod open_files;
pub mod queue;
mod reserve;
pub mod small_file;

pub use directory::{Directory, Identity, Layout};
pub use log_dirs::Home;
