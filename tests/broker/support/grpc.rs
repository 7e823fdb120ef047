//! A gRPC client that says exactly what a test tells it to. Consumers are of the group `G`.

use std::net::SocketAddr;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic::body::Body;

use self::api::messaging_service_client::MessagingServiceClient;
use self::api::receive_message_response::Content;
use self::api::*;
use crate::common::daemon::Daemon;

#[allow(clippy::large_enum_variant, clippy::enum_variant_names)]
pub mod api {
    tonic::include_proto!("apache.rocketmq.v2");
}

/// Opens the port for the next start, in the one number of its block that is still free.
pub fn open_grpc(node: &mut Daemon) -> &mut Daemon {
    let port = node.ports.vip() + 1;
    node.set(&format!("grpcPort={port}"))
}

pub fn grpc_addr(node: &Daemon) -> SocketAddr {
    SocketAddr::new(node.addr().ip(), node.setting("grpcPort").parse().unwrap())
}

#[derive(Clone)]
pub struct Channel {
    sender: SendRequest<Body>,
    pub headers: hyper::HeaderMap,
}

impl tonic::codegen::Service<hyper::Request<Body>> for Channel {
    type Response = hyper::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, mut request: hyper::Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.headers.clone());
        Box::pin(self.sender.send_request(request))
    }
}

impl Channel {
    pub async fn to(node: &Daemon) -> Self {
        let socket = tokio::net::TcpStream::connect(grpc_addr(node))
            .await
            .unwrap();
        socket.set_nodelay(true).unwrap();
        let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(socket))
            .await
            .unwrap();
        tokio::spawn(connection);
        let headers = hyper::HeaderMap::new();
        Self { sender, headers }.with("x-mq-client-id", &format!("client-{}", fastrand::u64(..)))
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().unwrap());
        self
    }

    pub fn signed(self, name: &str, secret: &str) -> Self {
        let key =
            ring::hmac::Key::new(ring::hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes());
        let signature = hex::encode_upper(ring::hmac::sign(&key, b"now"));
        let header = format!(
            "MQv2-HMAC-SHA1 Credential={name}, SignedHeaders=x-mq-date-time, Signature={signature}"
        );
        self.with("x-mq-date-time", "now")
            .with("authorization", &header)
    }

    pub fn rpc(&self) -> MessagingServiceClient<Self> {
        MessagingServiceClient::with_origin(self.clone(), "http://test".parse().unwrap())
    }

    pub async fn send(&self, messages: &[Message]) -> SendMessageResponse {
        let messages = messages.to_vec();
        self.rpc()
            .send_message(SendMessageRequest { messages })
            .await
            .unwrap()
            .into_inner()
    }

    pub async fn receive(&self, request: ReceiveMessageRequest) -> (Option<Status>, Vec<Message>) {
        let mut frames = self
            .rpc()
            .receive_message(request)
            .await
            .unwrap()
            .into_inner();
        let (mut status, mut messages) = (None, Vec::new());
        while let Some(frame) = frames.message().await.unwrap() {
            match frame.content.unwrap() {
                Content::Status(given) => status = Some(given),
                Content::Message(message) => messages.push(message),
                Content::DeliveryTimestamp(_) => {}
            }
        }
        (status, messages)
    }

    pub async fn ack(&self, handles: &[&str]) -> AckMessageResponse {
        let entry = |handle: &&str| AckMessageEntry {
            message_id: String::new(),
            receipt_handle: handle.to_string(),
        };
        let request = AckMessageRequest {
            group: named("G"),
            topic: named("T"),
            entries: handles.iter().map(entry).collect(),
        };
        self.rpc().ack_message(request).await.unwrap().into_inner()
    }
}

pub fn named(name: &str) -> Option<Resource> {
    Some(Resource {
        name: name.into(),
        ..Resource::default()
    })
}

pub fn seconds(seconds: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds, nanos: 0 })
}

/// To `T`. The body is its id too.
pub fn message(body: &str, edit: impl FnOnce(&mut SystemProperties)) -> Message {
    let mut system = SystemProperties {
        message_id: body.into(),
        ..SystemProperties::default()
    };
    edit(&mut system);
    Message {
        topic: named("T"),
        system_properties: Some(system),
        body: body.to_owned().into(),
        ..Message::default()
    }
}

pub fn system(message: &Message) -> &SystemProperties {
    message.system_properties.as_ref().unwrap()
}

/// From `T`, on whichever group it is sent to. Its leases outlast the test.
pub fn receive(wait_seconds: i64) -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        group: named("G"),
        message_queue: Some(MessageQueue {
            topic: named("T"),
            ..MessageQueue::default()
        }),
        batch_size: 32,
        invisible_duration: seconds(3600),
        long_polling_timeout: seconds(wait_seconds),
        ..ReceiveMessageRequest::default()
    }
}

#[track_caller]
pub fn expect(status: &Option<Status>, code: Code, cause: &str) {
    let status = status.as_ref().unwrap();
    assert!(
        status.code() == code && status.message.contains(cause),
        "expected {code:?} and {cause:?}, got {status:?}"
    );
}

#[track_caller]
pub fn ok(status: &Option<Status>) {
    expect(status, Code::Ok, "");
}
