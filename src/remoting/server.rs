//! Accepts connections and feeds their requests to a [`Handler`].

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::session::{NO_OPAQUE, Service};
use super::throttle::Throttle;
use super::{ConnectionId, Reply, ServerOptions, descriptors};
use crate::protocol::Command;
use crate::protocol::codes::response;

/// How long connections may take to deliver their last responses when the server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(200);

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
    let accept_from = |listener: TcpListener| {
        stream::poll_fn(move |context| listener.poll_accept(context).map(Some))
    };
    let mut arrivals = stream::select_all(listeners.into_iter().map(accept_from));
    let mut sessions = JoinSet::new();
    let max_connections = options.limits.max_connections;
    let (service, warnings) = (Service::new(handler, options), Throttle::for_warnings());
    let admit = |open: usize| {
        let (limit, source) = match descriptors::take() {
            Ok(descriptor) if open < max_connections => return Ok(descriptor),
            Ok(_) => (max_connections, "maxConnections"),
            Err(limit) => (limit, "the limit on open files"),
        };
        Err(format!(
            "the limit of {limit} connections is reached ({source})"
        ))
    };
    loop {
        let accepted = tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = sessions.join_next() => continue,
            Some(accepted) = arrivals.next() => accepted,
        };
        let trouble = match accepted.map(|(socket, _)| (socket, admit(sessions.len()))) {
            Ok((socket, Ok(descriptor))) => {
                let (service, stop) = (service.clone(), shutdown.child_token());
                sessions.spawn(async move {
                    service.run(socket, stop).await;
                    drop(descriptor);
                });
                continue;
            }
            Ok((socket, Err(cause))) => {
                // The peer is dropped whether or not it can be told why.
                let _ = turn_away(socket, &cause);
                cause
            }
            Err(error) => {
                // Out of file descriptors, most likely, which an immediate retry would not cure.
                sleep(ACCEPT_RETRY_PAUSE).await;
                error.to_string()
            }
        };
        if warnings.is_due() {
            tracing::warn!("not accepting connections: {trouble}");
        }
    }
    drop(arrivals);
    let all_ended = async { while sessions.join_next().await.is_some() {} };
    if timeout(SHUTDOWN_GRACE, all_ended).await.is_err() {
        sessions.shutdown().await;
    }
}

fn turn_away(socket: TcpStream, cause: &str) -> io::Result<()> {
    let mut frame = BytesMut::new();
    Command {
        opaque: NO_OPAQUE,
        ..Command::error(response::SYSTEM_BUSY, cause)
    }
    .encode(&mut frame);
    // The socket stays non-blocking, and a new one has room for a short frame.
    socket.into_std()?.write_all(&frame)
}
