//! TLS for clients, and mutual TLS between nodes.
//!
//! Every certificate is verified; there is no way to switch that off. A connection keeps the
//! certificates that it began with, and the next one gets those that are then in the files.

mod acceptor;
mod connector;
mod files;
mod identity;
mod peers;

pub use super::socket::Socket;
pub use acceptor::{Acceptor, Admission};
pub use connector::Connector;
pub use peers::peer_net;

/// rustls deprecates ring for lacking post-quantum key exchange. It is much the lighter to build.
#[allow(deprecated)]
fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
