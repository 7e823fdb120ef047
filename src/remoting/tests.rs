//! The transport over real sockets. The handler hands every request to the test.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::MAX_UNANSWERED;
use super::*;
use crate::config::LimitsConfig;
use crate::protocol::codes::{request, response};
use crate::protocol::frame::{self, MAX_FRAME_BYTES};
use crate::protocol::{Command, Encoding};

const DEADLINE: Duration = Duration::from_secs(60);

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future)
        .await
        .expect("the deadline passed")
}

struct Relay {
    requests: mpsc::UnboundedSender<(Command, Reply)>,
    disconnects: mpsc::UnboundedSender<ConnectionId>,
}

impl Handler for Relay {
    async fn handle(self: &Arc<Self>, request: Command, reply: Reply) {
        let _ = self.requests.send((request, reply));
    }

    fn disconnected(self: &Arc<Self>, connection: ConnectionId) {
        let _ = self.disconnects.send(connection);
    }
}

struct Server {
    addr: String,
    requests: mpsc::UnboundedReceiver<(Command, Reply)>,
    disconnects: mpsc::UnboundedReceiver<ConnectionId>,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

impl Server {
    async fn start(options: ServerOptions) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap().to_string();
        let (request_sender, requests) = mpsc::unbounded_channel();
        let (disconnect_sender, disconnects) = mpsc::unbounded_channel();
        let relay = Arc::new(Relay {
            requests: request_sender,
            disconnects: disconnect_sender,
        });
        let shutdown = CancellationToken::new();
        let task = tokio::spawn(serve(vec![listener], relay, options, shutdown.clone()));
        Self {
            addr,
            requests,
            disconnects,
            shutdown,
            task,
        }
    }

    async fn limited(limits: LimitsConfig) -> Self {
        Self::start(ServerOptions {
            capacity: Capacity::new(limits),
            ..ServerOptions::default()
        })
        .await
    }

    async fn request(&mut self) -> (Command, Reply) {
        soon(self.requests.recv()).await.unwrap()
    }

    async fn connect(&self) -> Peer {
        Peer {
            socket: TcpStream::connect(&self.addr).await.unwrap(),
            input: BytesMut::new(),
        }
    }
}

struct Peer {
    socket: TcpStream,
    input: BytesMut,
}

impl Peer {
    async fn send(&mut self, commands: impl IntoIterator<Item = Command>) {
        let mut frames = BytesMut::new();
        commands
            .into_iter()
            .for_each(|command| command.encode(&mut frames));
        soon(self.socket.write_all(&frames)).await.unwrap();
    }

    /// `None` after an orderly close. A reset fails the test.
    async fn receive(&mut self) -> Option<Command> {
        loop {
            if let Some(command) = frame::decode(&mut self.input).unwrap() {
                return Some(command);
            }
            if soon(self.socket.read_buf(&mut self.input)).await.unwrap() == 0 {
                return None;
            }
        }
    }

    async fn expect_error(&mut self, code: i32, cause: &str) -> Command {
        let error = self.receive().await.unwrap();
        assert_eq!(error.code, code, "{error:?}");
        assert!(error.remark.as_ref().unwrap().contains(cause), "{error:?}");
        error
    }
}

fn numbered(opaque: i32) -> Command {
    Command {
        opaque,
        ..Command::request(request::SEND_MESSAGE)
    }
}

#[tokio::test]
async fn each_request_but_a_oneway_gets_one_answer_in_its_encoding() {
    let mut server = Server::start(ServerOptions::default()).await;
    let mut peer = server.connect().await;
    let oneway = Command {
        flag: Command::ONEWAY_FLAG,
        ..numbered(1)
    };
    let binary = Command {
        encoding: Encoding::Binary,
        ..numbered(2)
    };
    peer.send([oneway, binary, numbered(3), numbered(4)]).await;

    server.request().await.1.send(Command::success());
    let (_, reply) = server.request().await;
    let connection = Arc::clone(reply.connection());
    std::thread::spawn(|| reply.send(Command::success()))
        .join()
        .unwrap();
    drop(server.request().await);
    server
        .request()
        .await
        .1
        .send(Command::success().with_body(vec![0; MAX_FRAME_BYTES]));
    connection.send_oneway(Command::request(request::NOTIFY_CONSUMER_IDS_CHANGED));

    let expected = Command {
        opaque: 2,
        encoding: Encoding::Binary,
        ..Command::success()
    };
    assert_eq!(peer.receive().await, Some(expected));
    assert_eq!(
        peer.expect_error(response::SYSTEM_ERROR, "gave up")
            .await
            .opaque,
        3
    );
    assert_eq!(
        peer.expect_error(response::SYSTEM_ERROR, "over the limit")
            .await
            .opaque,
        4
    );
    assert!(peer.receive().await.unwrap().is_oneway());
}

#[tokio::test]
async fn a_peer_that_half_closes_still_gets_its_answers() {
    let mut server = Server::start(ServerOptions::default()).await;
    let mut peer = server.connect().await;
    peer.send([numbered(1)]).await;
    peer.socket.shutdown().await.unwrap();
    let (_, reply) = server.request().await;
    assert_eq!(
        soon(server.disconnects.recv()).await,
        Some(reply.connection().id())
    );
    reply.send(Command::success());
    assert_eq!(peer.receive().await.unwrap().opaque, 1);
    assert_eq!(peer.receive().await, None);
}

#[tokio::test]
async fn an_oversized_send_is_answered_before_the_close() {
    let mut server = Server::start(ServerOptions::default()).await;
    let mut peer = server.connect().await;
    peer.send([numbered(7).with_body(vec![0; MAX_FRAME_BYTES])])
        .await;
    assert_eq!(
        peer.expect_error(response::MESSAGE_ILLEGAL, "the limit is")
            .await
            .opaque,
        7
    );
    assert_eq!(peer.receive().await, None);
    assert!(server.requests.try_recv().is_err());
}

#[tokio::test]
async fn a_bad_header_costs_one_request_and_garbage_one_connection() {
    let mut server = Server::start(ServerOptions::default()).await;
    let (mut peer, mut browser) = (server.connect().await, server.connect().await);
    browser
        .socket
        .write_all(b"GET / HTTP/1.1\r\n\r\n")
        .await
        .unwrap();
    browser
        .expect_error(response::SYSTEM_ERROR, "header encoding")
        .await;
    assert_eq!(browser.receive().await, None);

    peer.socket
        .write_all(b"\0\0\0\x10\0\0\0\x0c{\"opaque\":7}")
        .await
        .unwrap();
    assert_eq!(
        peer.expect_error(response::SYSTEM_ERROR, "`code`")
            .await
            .opaque,
        7
    );
    peer.send([numbered(8)]).await;
    assert_eq!(server.request().await.0.opaque, 8);
}

#[tokio::test]
async fn reading_pauses_while_too_many_requests_are_unanswered() {
    let mut server = Server::start(ServerOptions::default()).await;
    let mut peer = server.connect().await;
    peer.send((0..MAX_UNANSWERED as i32 + 2).map(numbered))
        .await;
    let mut held = Vec::new();
    for expected in 0..MAX_UNANSWERED as i32 {
        let (request, reply) = server.request().await;
        assert_eq!(request.opaque, expected);
        held.push(reply);
    }
    // A round trip on another connection gives the reader every chance to run on.
    let mut other = server.connect().await;
    other.send([numbered(-5)]).await;
    assert_eq!(server.request().await.0.opaque, -5);
    held.pop();
    assert_eq!(server.request().await.0.opaque, MAX_UNANSWERED as i32);
}

#[tokio::test]
async fn a_peer_that_stops_reading_is_pushed_back_and_then_dropped() {
    let idle_timeout = Duration::from_millis(500);
    let mut server = Server::limited(LimitsConfig {
        idle_timeout,
        ..LimitsConfig::default()
    })
    .await;
    let mut peer = server.connect().await;
    peer.send([numbered(1)]).await;
    let (_, reply) = server.request().await;
    let connection = reply.connection();
    for _ in 0..8 {
        connection.send_oneway(Command::request(1).with_body(vec![0; 8 << 20]));
    }
    assert!(connection.writable().now_or_never().is_none());
    soon(connection.closed()).await;
    soon(connection.writable()).await;
    assert_eq!(soon(server.disconnects.recv()).await, Some(connection.id()));
}

#[tokio::test]
async fn only_a_connection_that_is_owed_nothing_goes_idle() {
    let idle_timeout = Duration::from_millis(500);
    let mut server = Server::limited(LimitsConfig {
        idle_timeout,
        ..LimitsConfig::default()
    })
    .await;
    let mut waiting = server.connect().await;
    waiting.send([numbered(1)]).await;
    let _parked = server.request().await;
    assert_eq!(server.connect().await.receive().await, None);
    waiting.send([numbered(2)]).await;
    assert_eq!(server.request().await.0.opaque, 2);
}

#[tokio::test]
async fn a_connection_over_the_limit_is_told_why() {
    let server = Server::limited(LimitsConfig {
        max_connections: 1,
        ..LimitsConfig::default()
    })
    .await;
    let _first = server.connect().await;
    let mut second = server.connect().await;
    second
        .expect_error(response::SYSTEM_BUSY, "limit of 1 connections")
        .await;
    assert_eq!(second.receive().await, None);
}

#[tokio::test]
async fn concurrent_calls_get_their_own_responses() {
    let mut server = Server::start(ServerOptions::default()).await;
    let client = Client::connect(&server.addr, DEADLINE).await.unwrap();
    let call = |code| client.call(Command::request(code), DEADLINE);
    let answer_in_reverse = async {
        let (first, second) = (server.request().await, server.request().await);
        for (request, reply) in [second, first] {
            reply.send(Command::response(request.code));
        }
    };
    let (one, two, ()) = tokio::join!(call(1), call(2), answer_in_reverse);
    assert_eq!((one.unwrap().code, two.unwrap().code), (1, 2));

    let unanswered = client
        .call(Command::request(3), Duration::from_millis(1))
        .await;
    assert!(
        matches!(unanswered, Err(ClientError::Timeout { .. })),
        "{unanswered:?}"
    );
}

#[tokio::test]
async fn shutdown_ends_a_call_that_is_never_answered() {
    let mut server = Server::start(ServerOptions::default()).await;
    let client = Client::connect(&server.addr, DEADLINE).await.unwrap();
    let stop = async {
        let parked = server.request().await;
        server.shutdown.cancel();
        parked
    };
    let (result, _parked) = tokio::join!(client.call(Command::request(1), DEADLINE), stop);
    assert!(
        matches!(result, Err(ClientError::Closed { .. })),
        "{result:?}"
    );
    assert!(client.is_closed());
    soon(server.task).await.unwrap();
}
