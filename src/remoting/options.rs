//! How a server admits connections, and what they may hold.

use std::io;

use super::Capacity;
use super::tls::Acceptor;
use crate::config::{LimitsConfig, PeerMode, TlsConfig};
use crate::protocol::codes::request;

/// By these a broker keeps its place in the routes.
const REGISTRATION: &[i32] = &[
    request::REGISTER_BROKER,
    request::UNREGISTER_BROKER,
    request::QUERY_DATA_VERSION,
    request::BROKER_HEARTBEAT,
];

#[derive(Clone, Default)]
pub struct ServerOptions {
    pub capacity: Capacity,
    pub(super) acceptor: Acceptor,
    /// The request codes that are refused unless a node sends them.
    pub(super) for_nodes_only: &'static [i32],
}

impl ServerOptions {
    pub async fn for_broker(limits: &LimitsConfig, tls: &TlsConfig) -> io::Result<Self> {
        super::descriptors::raise_limit();
        Ok(Self {
            capacity: Capacity::new(limits.clone()),
            acceptor: Acceptor::load(tls).await?,
            for_nodes_only: &[],
        })
    }

    pub async fn for_name_server(limits: &LimitsConfig, tls: &TlsConfig) -> io::Result<Self> {
        let options = Self::for_broker(limits, tls).await?;
        Ok(Self {
            acceptor: options.acceptor.with_nodes(tls).await?,
            for_nodes_only: match tls.peer_mode {
                PeerMode::Enforcing => REGISTRATION,
                _ => &[],
            },
            ..options
        })
    }
}
