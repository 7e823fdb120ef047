//! Settings files, in RocketMQ's syntax and with its key names.
//!
//! Invariant: a file is read as its author meant it, or refused with every fault named by line
//! and key. A node never starts unreplicated or open because a line was passed over. Loading
//! touches no store and resolves no host name.
//!
//! `syntax` turns a file into entries, and `variables` the environment.
//! The `settings!` tables in `broker`, `raft`, `classic` and `namesrv`
//! take the entries they know from a `Reader`, and `leftovers` judges the rest. To add a key, add
//! a row to its table.

mod access;
mod address;
mod broker;
mod classic;
mod embedded;
mod grpc;
mod http;
mod inert;
mod keys;
mod kinds;
mod leftovers;
mod limits;
mod namesrv;
mod path;
mod raft;
mod reader;
mod remote;
mod report;
mod secret;
mod syntax;
mod table;
mod tls;
mod variables;

pub use access::AccessConfig;
pub use broker::{BrokerConfig, FlushMode, Mode};
pub use classic::{ClassicConfig, ClassicRole};
pub use http::HttpConfig;
pub use limits::LimitsConfig;
pub use namesrv::NamesrvConfig;
pub use raft::{Peer, RaftConfig};
pub use remote::{BadChange, as_lines};
pub use report::Loaded;
pub use secret::Secret;
pub use syntax::read_text;
pub use tls::{ClientCertificate, PeerMode, TlsConfig, TlsMode};
pub use variables::variable_for;
