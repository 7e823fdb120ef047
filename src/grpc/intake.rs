//! Reads a call's messages within the limits that remoting requests have.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;

use crate::remoting::{Capacity, Share};

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;
const MAX_FIELDS: usize = 5000;
/// A larger message waits for room while the budget is crowded.
const SMALL_MESSAGE_BYTES: usize = 32 << 10;

/// The bytes of a call's latest message count until every copy of this is dropped.
pub type Counted = Arc<Mutex<Share>>;

pub struct Intake {
    pub body: Incoming,
    pub capacity: Arc<Capacity>,
    pub max_bytes: usize,
    /// Whether it may be silent between messages.
    pub is_stream: bool,
    /// Closes the connection.
    pub evict: CancellationToken,
}

struct Reader {
    intake: Intake,
    unread: Bytes,
    counted: Counted,
}

impl Intake {
    /// A body that yields whole messages.
    pub fn start(self) -> (Body, Counted) {
        let counted = Arc::new(Mutex::new(self.capacity.requests.share(self.evict.clone())));
        let reader = Reader {
            intake: self,
            unread: Bytes::new(),
            counted: counted.clone(),
        };
        let messages = stream::try_unfold(reader, |mut reader| async move {
            Ok::<_, Status>(
                reader
                    .next()
                    .await?
                    .map(|bytes| (Frame::data(bytes), reader)),
            )
        });
        (Body::new(StreamBody::new(messages)), counted)
    }
}

/// An empty message takes two bytes of a request, and hundreds once it is decoded.
fn check_field_count(mut message: &[u8]) -> Result<(), Status> {
    let mut skip = || {
        let (tag, wire_type) = decode_key(&mut message)?;
        skip_field(wire_type, tag, &mut message, DecodeContext::default())
    };
    // This also ends at a malformed field, which the decoder then names.
    match (0..=MAX_FIELDS).all(|_| skip().is_ok()) {
        true => Err(Status::resource_exhausted(format!(
            "the request has over {MAX_FIELDS} items"
        ))),
        false => Ok(()),
    }
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        if self.intake.is_stream {
            self.counted.lock().set(0);
            self.has_more().await?;
        }
        let limit = self.intake.capacity.limits.read_timeout;
        timeout(limit, self.message()).await.unwrap_or_else(|_| {
            let cause =
                format!("the request did not arrive within {limit:?} (requestReadTimeoutMillis)");
            Err(Status::deadline_exceeded(cause))
        })
    }

    async fn has_more(&mut self) -> Result<bool, Status> {
        while self.unread.is_empty() {
            let Some(frame) = self.intake.body.frame().await else {
                return Ok(false);
            };
            let frame = frame.map_err(|cause| Status::from_error(cause.into()))?;
            self.unread = frame.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    async fn message(&mut self) -> Result<Option<Bytes>, Status> {
        if !self.has_more().await? {
            return Ok(None);
        }
        let mut message = BytesMut::new();
        self.fill(&mut message, PREFIX_BYTES).await?;
        let (size, limit) = ((&message[1..]).get_u32() as usize, self.intake.max_bytes);
        if size > limit {
            let cause = format!("the request has {size} bytes; the limit is {limit}");
            return Err(Status::resource_exhausted(cause));
        }
        let budget = &self.intake.capacity.requests;
        let turn = match size > SMALL_MESSAGE_BYTES && budget.is_crowded() {
            true => Some(budget.room().await),
            false => None,
        };
        self.counted.lock().set(size);
        drop(turn);
        message.reserve(size);
        self.fill(&mut message, PREFIX_BYTES + size).await?;
        self.counted.lock().stop_clock();
        check_field_count(&message[PREFIX_BYTES..])?;
        Ok(Some(message.freeze()))
    }

    async fn fill(&mut self, message: &mut BytesMut, size: usize) -> Result<(), Status> {
        while message.len() < size {
            if !self.has_more().await? {
                return Err(Status::invalid_argument(
                    "the request ends within a message",
                ));
            }
            let wanted = self.unread.len().min(size - message.len());
            message.extend_from_slice(&self.unread.split_to(wanted));
        }
        Ok(())
    }
}
