//! How this node reaches a client, in either protocol.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::remoting::{Connection, ConnectionId};

#[derive(Clone)]
pub enum Link {
    Remoting(Arc<Connection>),
    Grpc(Arc<GrpcLink>),
}

/// One client of a connection that may carry several.
pub struct GrpcLink {
    pub id: ConnectionId,
    pub peer_addr: SocketAddr,
    /// Takes the half messages to ask about, each with its real topic and its position as a
    /// physical offset. `None` while the client has no stream to be asked on.
    pub checks: Option<mpsc::Sender<Bytes>>,
}

impl Link {
    pub fn id(&self) -> ConnectionId {
        match self {
            Self::Remoting(connection) => connection.id(),
            Self::Grpc(link) => link.id,
        }
    }

    pub fn peer_addr(&self) -> SocketAddr {
        match self {
            Self::Remoting(connection) => connection.peer_addr(),
            Self::Grpc(link) => link.peer_addr,
        }
    }

    pub fn remoting(&self) -> Option<Arc<Connection>> {
        match self {
            Self::Remoting(connection) => Some(connection.clone()),
            Self::Grpc(_) => None,
        }
    }

    pub fn takes_checks(&self) -> bool {
        match self {
            Self::Remoting(_) => true,
            Self::Grpc(link) => link.checks.as_ref().is_some_and(|it| !it.is_closed()),
        }
    }

    pub fn is_grpc(&self) -> bool {
        matches!(self, Self::Grpc(_))
    }
}

impl From<&Arc<Connection>> for Link {
    fn from(connection: &Arc<Connection>) -> Self {
        Self::Remoting(connection.clone())
    }
}
