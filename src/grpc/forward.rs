//! Passing a call on to the group that it is for. Within a group the batcher does that.
//!
//! The call keeps its signature, so the other group checks it by its own rules.

use std::collections::HashMap;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::metadata::MetadataValue;
use tonic::{Extensions, Request, Response, Status};

use super::Service;
use super::api::Code;
use super::api::messaging_service_client::MessagingServiceClient;
use super::call::Call;
use super::fault::Fault;
use crate::protocol::clip;
use crate::remoting::tls::{Connector, Socket};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A node that has gone silent is left after twice this.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// For a call that names no time of its own. It outlasts the longest poll.
const MAX_PATIENCE: Duration = Duration::from_secs(130);
/// Marks a call that has been passed on once, which is enough.
const FORWARDED: &str = "x-keelmq-forwarded";

pub type Client = MessagingServiceClient<Channel>;

#[derive(Clone)]
pub struct Channel(SendRequest<Body>);

impl tonic::codegen::Service<hyper::Request<Body>> for Channel {
    type Response = hyper::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: hyper::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

pub struct Peers {
    connector: Option<Connector>,
    open: Mutex<HashMap<String, Channel>>,
}

impl Peers {
    pub fn new(connector: Option<Connector>) -> Self {
        let open = Mutex::default();
        Self { connector, open }
    }

    /// To one of the nodes: one that is connected already, if there is any.
    async fn any_of(&self, addrs: impl Iterator<Item = &String> + Clone) -> io::Result<Channel> {
        {
            let mut open = self.open.lock();
            open.retain(|_, channel| !channel.0.is_closed());
            if let Some(channel) = addrs.clone().find_map(|addr| open.get(addr)) {
                return Ok(channel.clone());
            }
        }
        let mut failure = io::Error::other("it has no node in the topic's route");
        for addr in addrs {
            let connected = timeout(CONNECT_TIMEOUT, self.connect(addr)).await;
            match connected.unwrap_or_else(|late| Err(late.into())) {
                Ok(channel) => {
                    self.open.lock().insert(addr.clone(), channel.clone());
                    return Ok(channel);
                }
                Err(cause) => failure = io::Error::other(format!("{addr}: {cause}")),
            }
        }
        Err(failure)
    }

    async fn connect(&self, addr: &str) -> io::Result<Channel> {
        let socket = match &self.connector {
            Some(connector) => connector.connect(addr).await?,
            None => {
                let socket = TcpStream::connect(addr).await?;
                socket.set_nodelay(true)?;
                Socket::Left(socket)
            }
        };
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL);
        let (sender, connection) =
            (builder.handshake(TokioIo::new(socket)).await).map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Channel(sender))
    }
}

impl Call {
    pub fn is_forwarded(&self) -> bool {
        self.metadata.contains_key(FORWARDED)
    }
}

impl Service {
    pub(super) async fn forward<T, R, F>(
        &self,
        call: &Call,
        (group, topic): (&str, &str),
        message: T,
        rpc: impl FnOnce(Client, Request<T>) -> F,
    ) -> Result<R, Fault>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let failed = |code, cause: &str| {
            Fault(
                code,
                format!("cannot pass the call on to {:?}: {cause}", clip(group)),
            )
        };
        if call.is_forwarded() {
            return Err(failed(
                Code::HaNotAvailable,
                "another node has sent it here for that group",
            ));
        }
        let holders = self.holders(topic).await?;
        let holder = holders.iter().find(|it| it.queues.broker_name == group);
        let addrs: Vec<_> = holder.into_iter().flat_map(|it| it.addrs.clone()).collect();
        let channel = self.peers.any_of(addrs.iter()).await;
        let channel = channel.map_err(|cause| failed(Code::HaNotAvailable, &cause.to_string()))?;

        let mut metadata = call.metadata.clone();
        metadata.insert(FORWARDED, MetadataValue::from_static("1"));
        metadata.remove("content-length");
        let client = Client::with_origin(channel, hyper::Uri::from_static("http://keelmq"));
        let client = client.max_decoding_message_size(usize::MAX);
        let response = rpc(
            client,
            Request::from_parts(metadata, Extensions::new(), message),
        );
        match timeout(call.patience().unwrap_or(MAX_PATIENCE), response).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(failed(Code::InternalServerError, status.message())),
            Err(_) => Err(failed(Code::InternalServerError, "it does not answer")),
        }
    }
}
