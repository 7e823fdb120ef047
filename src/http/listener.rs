//! Connections: few, short, and of one request each.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::remoting::tls::{Acceptor, Admission};

/// One more closes the oldest, so that idle connections cannot keep a probe out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// For the first byte and any handshake, and again for the request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// For everything, the reading of the response included.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How a request came. Every request carries one.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub from: IpAddr,
    /// In plain HTTP, though the settings enforce TLS.
    pub lacks_tls: bool,
}

/// Never returns. Dropping it closes every connection.
pub async fn serve(listener: TcpListener, acceptor: Acceptor, router: Router) {
    let mut open: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
    loop {
        let (stream, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::debug!("cannot accept an HTTP connection: {error}");
                sleep(ACCEPT_RETRY_PAUSE).await;
                continue;
            }
        };
        open.retain(|task| !task.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.pop_front();
        }
        let exchange = exchange(stream, from, acceptor.clone(), router.clone());
        open.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
            let ended = timeout(EXCHANGE_TIMEOUT, exchange).await;
            if let Err(cause) = ended.unwrap_or_else(|late| Err(late.into())) {
                tracing::debug!(%from, "an HTTP connection failed: {cause:#}");
            }
        })));
    }
}

async fn exchange(
    stream: TcpStream,
    from: SocketAddr,
    acceptor: Acceptor,
    router: Router,
) -> anyhow::Result<()> {
    let (socket, admission) = timeout(HEAD_TIMEOUT, acceptor.accept(stream)).await??;
    let arrival = Arrival {
        from: from.ip().to_canonical(),
        lacks_tls: matches!(admission, Admission::NeedsTls),
    };
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(arrival);
        router.call(request)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(2 * MAX_HEAD_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        // Otherwise a body may be copied, and outlive the room that it was given.
        .writev(true)
        .serve_connection(TokioIo::new(socket), service);
    Ok(connection.await?)
}
