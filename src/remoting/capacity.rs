//! What a server's client ports share, whichever protocol they speak, and admitting connections to it.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::descriptors;
use super::throttle::Throttle;
use crate::config::LimitsConfig;

/// How long connections may take to deliver their last responses when the server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Capacity {
    pub limits: LimitsConfig,
    pub requests: Arc<Budget>,
    pub responses: Arc<Budget>,
    connections: Arc<Semaphore>,
}

impl Default for Capacity {
    fn default() -> Self {
        Self::new(LimitsConfig::default())
    }
}

impl Capacity {
    pub(super) fn new(limits: LimitsConfig) -> Self {
        Self {
            requests: Budget::new(limits.max_request_bytes, "maxBufferedRequestBytes"),
            responses: Budget::new(limits.max_response_bytes, "maxBufferedResponseBytes"),
            connections: Arc::new(Semaphore::new(limits.max_connections)),
            limits,
        }
    }

    /// Room for one connection, until it is dropped.
    fn admit(&self) -> Result<impl Send + use<>, String> {
        let (limit, source) = match descriptors::take() {
            Ok(descriptor) => match self.connections.clone().try_acquire_owned() {
                Ok(permit) => return Ok((descriptor, permit)),
                Err(_) => (self.limits.max_connections, "maxConnections"),
            },
            Err(limit) => (limit, "the limit on open files"),
        };
        Err(format!(
            "the limit of {limit} connections is reached ({source})"
        ))
    }

    /// Gives each connection to `run`, or the bytes of `refusal` if there is no room. Listens until
    /// `closing`, and ends the connections a second after `shutdown`.
    pub async fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        listeners: Vec<TcpListener>,
        closing: impl Future<Output = ()>,
        shutdown: &CancellationToken,
        refusal: fn(&str) -> Vec<u8>,
        run: impl Fn(TcpStream) -> F,
    ) {
        let accept_from = |listener: TcpListener| {
            stream::poll_fn(move |context| listener.poll_accept(context).map(Some))
        };
        let mut arrivals = stream::select_all(listeners.into_iter().map(accept_from));
        let (mut sessions, warnings) = (JoinSet::new(), Throttle::for_warnings());
        let mut closing = std::pin::pin!(shutdown.run_until_cancelled(closing));
        loop {
            let accepted = tokio::select! {
                biased;
                _ = &mut closing => break,
                Some(_) = sessions.join_next() => continue,
                Some(accepted) = arrivals.next() => accepted,
            };
            let trouble = match accepted.map(|(socket, _)| (socket, self.admit())) {
                Ok((socket, Ok(room))) => {
                    let session = Box::pin(run(socket));
                    sessions.spawn(async move {
                        session.await;
                        drop(room);
                    });
                    continue;
                }
                Ok((socket, Err(cause))) => {
                    // The socket stays non-blocking, and a new one has room for a few bytes. The
                    // peer is dropped whether or not it can be told why.
                    let _ = (socket.into_std()).and_then(|mut it| it.write_all(&refusal(&cause)));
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
        shutdown.cancelled().await;
        let all_ended = async { while sessions.join_next().await.is_some() {} };
        if timeout(SHUTDOWN_GRACE, all_ended).await.is_err() {
            sessions.shutdown().await;
        }
    }
}
