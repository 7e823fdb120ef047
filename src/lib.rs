//! keelmq: a RocketMQ-compatible name server and broker whose commit log is its Raft log.
//!
//! The product is the `keelmq` binary; `docs/architecture.md` explains the modules.

mod broker;
mod cli;
mod codec;
mod config;
mod env;
mod namesrv;
mod planted;
mod protocol;
mod remoting;
mod replication;
mod server;
mod state;
mod store;

pub use cli::main;
