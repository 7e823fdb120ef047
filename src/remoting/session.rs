//! One accepted connection, from its handshake to its last response.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::coop;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::reader::FrameReader;
use super::tls::Admission;
use super::{Connection, Handler, Reply, ServerOptions};
use crate::protocol::codes::{request, response};
use crate::protocol::frame::{BadFrame, Envelope, FrameFault};
use crate::protocol::{Command, Encoding};

/// How long a connection that we end may take to deliver its last responses.
const LINGER: Duration = Duration::from_secs(5);
/// Stands in for an opaque that could not be read. Clients count theirs up from zero.
pub(super) const NO_OPAQUE: i32 = -1;

/// What a server's connections have in common.
pub(super) struct Service<H> {
    handler: Arc<H>,
    options: ServerOptions,
}

#[derive(Debug)]
enum Ending {
    PeerFinished,
    Broken,
    Idle,
    /// It has been told why.
    Refused,
    Shutdown,
}

struct Session {
    connection: Arc<Connection>,
    reader: FrameReader,
    admission: Admission,
    _close_on_drop: DropGuard,
}

impl<H: Handler> Service<H> {
    pub fn new(handler: Arc<H>, options: ServerOptions) -> Arc<Self> {
        Arc::new(Self { handler, options })
    }

    /// `stop` is the connection's own. A shutdown cancels it, and so does an eviction.
    pub async fn run(&self, socket: TcpStream, stop: CancellationToken) {
        let Some(mut session) = self.open(socket, &stop).await else {
            return;
        };
        self.handler.connected();
        let mut ending = self.read_requests(&mut session, &stop).await;
        if session.reader.share().is_evicted() {
            let remark = "too many bytes of requests are on their way (maxBufferedRequestBytes)";
            session.tell(response::SYSTEM_BUSY, remark);
            ending = Ending::Refused;
        }
        let (connection, reader) = (&session.connection, &mut session.reader);
        tracing::debug!(peer = %connection.peer_addr(), ?ending, "connection ends");
        connection.end_reading();
        self.handler.disconnected(connection.id());

        let patience = match ending {
            Ending::Broken => return,
            Ending::PeerFinished => self.options.capacity.limits.idle_timeout,
            Ending::Idle | Ending::Refused | Ending::Shutdown => LINGER,
        };
        let deliver = async {
            connection.settled().await;
            connection.close();
        };
        let both = async { tokio::join!(deliver, reader.discard_rest()) };
        let _ = timeout(patience, both).await;
    }

    async fn open(&self, socket: TcpStream, stop: &CancellationToken) -> Option<Session> {
        let idle_timeout = self.options.capacity.limits.idle_timeout;
        let mut share = self.options.capacity.requests.share(stop.clone());
        let accepted = self.options.acceptor.accept_within(socket, &mut share);
        let accepted = stop.run_until_cancelled(timeout(idle_timeout, accepted));
        let (socket, admission) = Box::pin(accepted).await?.ok()?.ok()?;
        let opened = Connection::open(socket, idle_timeout, &self.options.capacity.responses);
        let (connection, read_half, _close_on_drop) = opened.ok()?;
        Some(Session {
            connection,
            reader: FrameReader::new(read_half, share),
            admission,
            _close_on_drop,
        })
    }

    async fn read_requests(&self, session: &mut Session, stop: &CancellationToken) -> Ending {
        loop {
            while let Some(frame) = session.reader.buffered().transpose() {
                if !session.has_room(stop).await {
                    return Ending::Shutdown;
                }
                let connection = &session.connection;
                match frame {
                    Ok(command) if command.is_response() => connection.take_response(command),
                    Ok(request) => {
                        let reply =
                            Reply::new(connection, request.opaque, request.flag, request.encoding);
                        match self.objection(session.admission, request.code) {
                            None => self.handler.handle(request, reply).await,
                            Some(why) => reply.send(Command::error(response::NO_PERMISSION, why)),
                        }
                    }
                    Err(bad) => {
                        refuse(connection, &bad);
                        if !bad.was_skipped() {
                            return Ending::Refused;
                        }
                    }
                }
                if session.admission == Admission::NeedsTls {
                    return Ending::Refused;
                }
                // One read can hold thousands of requests; let other tasks run in between.
                coop::consume_budget().await;
            }
            if let Some(ending) = self.read_more(session, stop).await {
                return ending;
            }
        }
    }

    fn objection(&self, admission: Admission, code: i32) -> Option<&'static str> {
        match admission {
            Admission::NeedsTls => Some("this port needs TLS (tls.server.mode)"),
            Admission::Client if self.options.for_nodes_only.contains(&code) => {
                Some("only a node, by its certificate, may register a broker (peerTlsMode)")
            }
            Admission::Client | Admission::Node => None,
        }
    }

    async fn read_more(&self, session: &mut Session, stop: &CancellationToken) -> Option<Ending> {
        let limits = &self.options.capacity.limits;
        let time_left = (session.reader.partial_since())
            .map(|since| limits.read_timeout.saturating_sub(since.elapsed()));
        let frame_time = time_left.filter(|&left| left <= limits.idle_timeout);
        let patience = frame_time.unwrap_or(limits.idle_timeout);
        let filled = tokio::select! {
            biased;
            () = stop.cancelled() => return Some(Ending::Shutdown),
            // Requests that a peer wrote before it vanished are still served.
            filled = timeout(patience, session.reader.fill()) => filled,
            () = session.connection.closed() => return Some(Ending::Broken),
        };
        match filled {
            Ok(Ok(true)) => None,
            Ok(Ok(false)) => {
                if time_left.is_some() {
                    let remark = "the stream ended in the middle of a frame";
                    session.tell(response::SYSTEM_ERROR, remark);
                }
                Some(Ending::PeerFinished)
            }
            Ok(Err(_)) => Some(Ending::Broken),
            Err(_) if frame_time.is_some() => {
                let remark = "the request did not arrive in time (requestReadTimeoutMillis)";
                session.tell(response::SYSTEM_ERROR, remark);
                Some(Ending::Refused)
            }
            Err(_) => session.connection.is_settled().then_some(Ending::Idle),
        }
    }
}

impl Session {
    /// Waits until the peer has read enough for another request. False if `stop` comes first.
    async fn has_room(&mut self, stop: &CancellationToken) -> bool {
        if self.connection.has_room_now() {
            return true;
        }
        self.reader.share().restart_clock();
        let waited = stop.run_until_cancelled(self.connection.has_room()).await;
        self.reader.share().stop_clock();
        waited.is_some()
    }

    /// An error that answers no request.
    fn tell(&self, code: i32, remark: &str) {
        Reply::new(&self.connection, NO_OPAQUE, 0, Encoding::Json)
            .send(Command::error(code, remark));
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
