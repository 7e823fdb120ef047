//! keelmq: a RocketMQ-compatible name server and broker whose commit log is its Raft log.
//!
//! The product is the `keelmq` binary; `docs/architecture.md` explains the modules. To run the
//! broker inside your own program, with a [`Hook`] on its messages, call [`run_broker`].

mod access;
mod broker;
mod cli;
mod codec;
mod config;
mod embed;
mod env;
#[cfg(any(test, feature = "fuzzing"))]
#[path = "../fuzz/targets/mod.rs"]
pub mod fuzz;
mod grpc;
mod hook;
mod http;
mod namesrv;
mod planted;
mod protocol;
mod remoting;
mod replication;
mod server;
mod state;
mod store;

pub use cli::main;
pub use embed::run_broker;
pub use hook::{Hook, Message};
