//! keelmq: a RocketMQ-compatible name server and broker whose commit log is its Raft log.
//!
//! The product is the `keelmq` binary; `docs/architecture.md` explains the modules.

mod cli;

mod config;

mod namesrv;

mod protocol;

mod remoting;

pub use cli::main;
