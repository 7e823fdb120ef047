//! Accepts connections and feeds their requests to a [`Handler`].

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, coop};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::reader::FrameReader;
use super::{Connection, ConnectionId, Reply};
use crate::protocol::codes::{request, response};
use crate::protocol::frame::{BadFrame, Envelope, FrameFault};
use crate::protocol::{Command, Encoding};

/// How long a connection that we end may take to deliver its last responses.
const LINGER: Duration = Duration::from_secs(5);
/// The same, when the whole server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Stands in for an opaque that could not be read. Clients count theirs up from zero.
const NO_OPAQUE: i32 = -1;

pub trait Handler: Send + Sync + 'static {
    /// The connection's next request waits for this future, which keeps their order and makes a
    /// slow handler push back. Move `reply` to another task for work that should not hold them up.
    fn handle(self: &Arc<Self>, request: Command, reply: Reply) -> impl Future<Output = ()> + Send;

    /// Called once for each connection, before its first `handle`.
    fn connected(self: &Arc<Self>) {}

    /// The connection will bring no more requests. Called once, after its last `handle` returned.
    fn disconnected(self: &Arc<Self>, connection: ConnectionId);
}

#[derive(Clone, Copy, Debug)]
pub struct ServerOptions {
    /// Ends a connection that is owed nothing and has been silent, or has not read, for this long.
    pub idle_timeout: Duration,
    /// For all listeners together.
    pub max_connections: usize,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            idle_timeout: Duration::from_secs(120),
            max_connections: 16_384,
        }
    }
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
    let mut refusing = false;
    loop {
        let accepted = tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = sessions.join_next() => continue,
            Some(accepted) = arrivals.next() => accepted,
        };
        let trouble = match accepted {
            Ok((socket, _)) if sessions.len() < options.max_connections => {
                let handler = Arc::clone(&handler);
                sessions.spawn(run_session(
                    socket,
                    handler,
                    options,
                    shutdown.child_token(),
                ));
                refusing = false;
                continue;
            }
            Ok((socket, _)) => {
                let cause = format!(
                    "the limit of {} connections is reached",
                    options.max_connections
                );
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
        if !refusing {
            tracing::warn!("not accepting connections: {trouble}");
            refusing = true;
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

async fn run_session<H: Handler>(
    socket: TcpStream,
    handler: Arc<H>,
    options: ServerOptions,
    shutdown: CancellationToken,
) {
    let Ok((connection, mut reader, _close_on_drop)) =
        Connection::open(socket, options.idle_timeout)
    else {
        // The peer has left already.
        return;
    };
    handler.connected();
    let ending = read_requests(&connection, &mut reader, &handler, options, &shutdown).await;
    tracing::debug!(peer = %connection.peer_addr(), ?ending, "connection ends");
    connection.end_reading();
    handler.disconnected(connection.id());

    let patience = match ending {
        Ending::Broken => return,
        Ending::PeerFinished => options.idle_timeout,
        Ending::Idle | Ending::FramingLost | Ending::Shutdown => LINGER,
    };
    let deliver = async {
        connection.settled().await;
        connection.close();
    };
    let _ = timeout(patience, async {
        tokio::join!(deliver, reader.discard_rest())
    })
    .await;
}

#[derive(Debug)]
enum Ending {
    PeerFinished,
    Broken,
    Idle,
    FramingLost,
    Shutdown,
}

async fn read_requests<H: Handler>(
    connection: &Arc<Connection>,
    reader: &mut FrameReader,
    handler: &Arc<H>,
    options: ServerOptions,
    shutdown: &CancellationToken,
) -> Ending {
    loop {
        while let Some(frame) = reader.buffered().transpose() {
            connection.has_room().await;
            match frame {
                Ok(command) if command.is_response() => connection.take_response(command),
                Ok(request) => {
                    let reply =
                        Reply::new(connection, request.opaque, request.flag, request.encoding);
                    handler.handle(request, reply).await;
                }
                Err(bad) => {
                    refuse(connection, &bad);
                    if !bad.was_skipped() {
                        return Ending::FramingLost;
                    }
                }
            }
            // One read can hold thousands of requests; let other tasks run in between.
            coop::consume_budget().await;
        }
        let filled = tokio::select! {
            biased;
            () = shutdown.cancelled() => return Ending::Shutdown,
            // Requests that a peer wrote before it vanished are still served.
            filled = timeout(options.idle_timeout, reader.fill()) => filled,
            () = connection.closed() => return Ending::Broken,
        };
        match filled {
            Ok(Ok(true)) => {}
            Ok(Ok(false)) if reader.is_mid_frame() => {
                let remark = "the stream ended in the middle of a frame";
                Reply::new(connection, NO_OPAQUE, 0, Encoding::Json)
                    .send(Command::error(response::SYSTEM_ERROR, remark));
                return Ending::PeerFinished;
            }
            Ok(Ok(false)) => return Ending::PeerFinished,
            Ok(Err(_)) => return Ending::Broken,
            Err(_) if connection.is_settled() => return Ending::Idle,
            Err(_) => {}
        }
    }
}

fn refuse(connection: &Arc<Connection>, bad: &BadFrame) {
    tracing::debug!(peer = %connection.peer_addr(), cause = ?bad.to_string(), "bad frame");
    let envelope = bad.envelope.unwrap_or(Envelope {
        code: 0,
        opaque: NO_OPAQUE,
        flag: 0,
    });
    let oversized = matches!(
        bad.fault,
        FrameFault::FrameTooLarge(_) | FrameFault::HeaderTooLarge(_)
    );
    // Producers retry a SYSTEM_ERROR, which cannot help a message that is too large.
    let code = if oversized && request::is_send(envelope.code) {
        response::MESSAGE_ILLEGAL
    } else {
        response::SYSTEM_ERROR
    };
    Reply::new(connection, envelope.opaque, envelope.flag, bad.encoding)
        .send(Command::error(code, bad.to_string()));
}
