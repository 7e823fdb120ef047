//! Accepts connections and feeds their requests to a [`Handler`].

use std::future::pending;
use std::sync::Arc;

use bytes::BytesMut;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::session::{NO_OPAQUE, Service};
use super::{ConnectionId, Reply, ServerOptions};
use crate::protocol::Command;
use crate::protocol::codes::response;

pub trait Handler: Send + Sync + 'static {
    /// The connection's next request waits for this future, which keeps their order and makes a
    /// slow handler push back. Move `reply` to another task for work that should not hold them up.
    fn handle(self: &Arc<Self>, request: Command, reply: Reply) -> impl Future<Output = ()> + Send;

    /// Called once for each connection, before its first `handle`.
    fn connected(self: &Arc<Self>) {}

    /// The connection will bring no more requests. Called once, after its last `handle` returned.
    fn disconnected(self: &Arc<Self>, connection: ConnectionId);
}

/// Serves until `shutdown`, then gives open requests a second to be answered.
pub async fn serve<H: Handler>(
    listeners: Vec<TcpListener>,
    handler: Arc<H>,
    options: ServerOptions,
    shutdown: CancellationToken,
) {
    let capacity = options.capacity.clone();
    let service = Service::new(handler, options);
    let run = |socket| {
        let (service, stop) = (service.clone(), shutdown.child_token());
        async move { service.run(socket, stop).await }
    };
    (capacity.accept(listeners, pending(), &shutdown, refusal, run)).await;
}

fn refusal(cause: &str) -> Vec<u8> {
    let mut frame = BytesMut::new();
    Command {
        opaque: NO_OPAQUE,
        ..Command::error(response::SYSTEM_BUSY, cause)
    }
    .encode(&mut frame);
    frame.into()
}
