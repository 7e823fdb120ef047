//! The network of the Raft and HA ports, under mutual TLS. Replication does not know the
//! difference: a connection reaches it only once it has been admitted.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::identity::Identity;
use super::{Acceptor, Admission, Connector, Socket};
use crate::config::{PeerMode, TlsConfig};
use crate::env::{Listener, Net, Stream, TcpNet};
use crate::remoting::socket;
use crate::remoting::throttle::Throttle;

/// One more pushes out the oldest, so connections that say nothing cannot keep a node out.
const MAX_UNPROVEN: usize = 128;
const PROOF_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn peer_net(config: &TlsConfig) -> io::Result<Arc<dyn Net>> {
    let Some(identity) = Identity::load(config).await? else {
        return Ok(Arc::new(TcpNet));
    };
    let dials_tls = config.peer_mode >= PeerMode::Preferred;
    Ok(Arc::new(PeerNet {
        connector: dials_tls.then(|| Connector::node(identity.clone())),
        door: Arc::new(Door {
            acceptor: Acceptor::for_nodes_alone(identity),
            takes_plain: config.peer_mode != PeerMode::Enforcing,
            warnings: Throttle::for_warnings(),
        }),
    }))
}

struct PeerNet {
    connector: Option<Connector>,
    door: Arc<Door>,
}

impl Net for PeerNet {
    fn connect<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        match &self.connector {
            Some(connector) => Box::pin(async { connector.connect(addr).await.map(stream) }),
            None => TcpNet.connect(addr),
        }
    }

    fn listen<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            Ok(Box::new(PeerListener {
                listener: TcpListener::bind(addr).await?,
                door: self.door.clone(),
                unproven: JoinSet::new(),
                by_age: VecDeque::new(),
            }) as Box<dyn Listener>)
        })
    }
}

struct Door {
    acceptor: Acceptor,
    takes_plain: bool,
    warnings: Throttle,
}

impl Door {
    async fn admit(self: Arc<Self>, socket: TcpStream) -> Option<Stream> {
        let peer = socket.peer_addr().ok()?;
        // A probe that only connects is not worth a warning.
        if socket.peek(&mut [0]).await.ok()? == 0 {
            return None;
        }
        let (socket, admission) = self.acceptor.accept(socket).await.ok()?;
        if admission == Admission::Node || self.takes_plain {
            return Some(stream(socket));
        }
        if self.warnings.is_due() {
            tracing::warn!(%peer, "refused a peer without TLS (peerTlsMode)");
        }
        None
    }
}

struct PeerListener {
    listener: TcpListener,
    door: Arc<Door>,
    unproven: JoinSet<Option<Stream>>,
    by_age: VecDeque<AbortHandle>,
}

impl PeerListener {
    fn examine(&mut self, socket: TcpStream) {
        self.by_age.retain(|task| !task.is_finished());
        if self.by_age.len() >= MAX_UNPROVEN
            && let Some(oldest) = self.by_age.pop_front()
        {
            oldest.abort();
        }
        let admitted = timeout(PROOF_TIMEOUT, self.door.clone().admit(socket));
        let task = self.unproven.spawn(async { admitted.await.ok()? });
        self.by_age.push_back(task);
    }
}

impl Listener for PeerListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async {
            loop {
                tokio::select! {
                    biased;
                    Some(ended) = self.unproven.join_next() => if let Ok(Some(stream)) = ended {
                        return Ok(stream);
                    },
                    accepted = self.listener.accept() => self.examine(accepted?.0),
                }
            }
        })
    }
}

fn stream(socket: Socket) -> Stream {
    let (reader, writer) = socket::split(socket);
    Stream {
        reader: Box::new(reader),
        writer: Box::new(writer),
    }
}
