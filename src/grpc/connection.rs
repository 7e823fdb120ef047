//! One client's HTTP/2 connection, with or without TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service as _;

use super::Service;
use super::api::messaging_service_server::MessagingServiceServer;
use super::authority::Mended;
use super::intake::Intake;
use crate::protocol::clip;
use crate::remoting::Share;
use crate::remoting::tls::{Acceptor, Admission};

const MAX_STREAMS: u32 = 1024;
const MAX_HEADER_BYTES: u32 = 16 << 10;
const MAX_UNSENT_BYTES_PER_STREAM: usize = 32 << 10;
const UNCOUNTED_BYTES: usize = 8 << 10;
/// Of a request that carries no message body, and of a send besides those.
const MAX_PLAIN_REQUEST_BYTES: usize = 512 << 10;
/// Finds the consumers whose machine has gone, so that their leases are not renewed.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const SERVICE_PATH: &str = "/apache.rocketmq.v2.MessagingService/";

/// How a call came. Each open call holds one.
pub struct Arrival {
    pub peer: SocketAddr,
    /// Cancelled when the connection has ended, and to end it.
    pub closed: CancellationToken,
    lacks_tls: bool,
    /// Since the last look.
    was_used: AtomicBool,
}

pub async fn run(service: Arc<Service>, acceptor: Acceptor, socket: TcpStream) {
    let closed = CancellationToken::new();
    let _close_on_drop = closed.clone().drop_guard();
    let conversation = converse(&service, acceptor, socket, closed.clone());
    if let Some(Err(cause)) = closed.run_until_cancelled(conversation).await {
        tracing::debug!("a gRPC connection failed: {cause:#}");
    }
}

async fn converse(
    service: &Arc<Service>,
    acceptor: Acceptor,
    socket: TcpStream,
    closed: CancellationToken,
) -> anyhow::Result<()> {
    let (peer, idle_timeout) = (socket.peer_addr()?, service.capacity.limits.idle_timeout);
    let mut share = service.capacity.requests.share(closed.clone());
    let accepted = timeout(idle_timeout, acceptor.accept_within(socket, &mut share));
    let (socket, admission) = accepted.await??;
    let arrival = Arc::new(Arrival {
        peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
        closed,
        lacks_tls: admission == Admission::NeedsTls,
        was_used: AtomicBool::new(false),
    });
    let answer = service_fn(|request| answer(service.clone(), arrival.clone(), request));
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_send_buf_size(MAX_UNSENT_BYTES_PER_STREAM)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(Mended::new(socket)), answer)
    );
    let idle = async {
        sleep(idle_timeout).await;
        while arrival.was_used.swap(false, Ordering::Relaxed) || Arc::strong_count(&arrival) > 1 {
            sleep(idle_timeout).await;
        }
    };
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        () = idle => {}
        () = service.closing.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    Ok(timeout(service.capacity.limits.read_timeout, connection).await??)
}

async fn answer(
    service: Arc<Service>,
    arrival: Arc<Arrival>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    if arrival.lacks_tls {
        let cause = "this port takes only TLS (tls.server.mode=enforcing)";
        return Ok(Status::permission_denied(cause).into_http());
    }
    arrival.was_used.store(true, Ordering::Relaxed);
    let (mut head, body) = request.into_parts();
    let uri = head.uri.clone();
    let name = uri.path().strip_prefix(SERVICE_PATH).unwrap_or(uri.path());
    let bodies = match name {
        "SendMessage" => service.broker.config().max_message_bytes,
        _ => 0,
    };
    let intake = Intake {
        body,
        capacity: service.capacity.clone(),
        max_bytes: bodies + MAX_PLAIN_REQUEST_BYTES,
        is_stream: name == "Telemetry",
        evict: arrival.closed.clone(),
    };
    let (body, _counted) = intake.start();
    let (budget, evict) = (service.capacity.responses.clone(), arrival.closed.clone());
    head.extensions.insert(arrival);
    let mut server = MessagingServiceServer::new(service).max_decoding_message_size(usize::MAX);
    let response = server.call(Request::from_parts(head, body)).await?;
    // tonic's own answer to a call that it does not know gives no reason.
    let header = |name| response.headers().get(name);
    if header("grpc-status").is_some_and(|code| code == "12") && header("grpc-message").is_none() {
        let cause = format!("keelmq does not offer {}", clip(name));
        return Ok(Status::unimplemented(cause).into_http());
    }
    let count = move |bytes: Bytes| {
        if bytes.len() < UNCOUNTED_BYTES {
            return bytes;
        }
        let mut share = budget.share(evict.clone());
        share.set(bytes.len());
        Bytes::from_owner(Unsent {
            bytes,
            _share: share,
        })
    };
    Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&count)))))
}

/// Counts against the budget for responses until the socket has taken it.
struct Unsent {
    bytes: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
