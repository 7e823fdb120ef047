//! The reading half of a connection.
//!
//! The buffer follows the traffic: each read asks for twice what the last one brought, and a
//! connection that waits between frames holds no buffer at all. A frame gets room for all of its
//! length only once a good part has come, and then in its turn.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;
use tokio_util::either::Either;

use super::budget::{STEP_BYTES, Share};
use super::socket::ReadHalf;
use crate::protocol::Command;
use crate::protocol::frame::{self, BadFrame, MAX_FRAME_BYTES};

const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// With this much of a frame here, its length is believed.
const EARNEST_BYTES: usize = 32 << 10;

pub(super) struct FrameReader {
    socket: ReadHalf,
    buffer: BytesMut,
    /// The size of the block that `buffer` is the end of.
    allocated: usize,
    share: Share,
    next_read_bytes: usize,
    /// Since when the rest of the first frame has been awaited.
    partial_since: Option<Instant>,
}

impl FrameReader {
    pub fn new(socket: ReadHalf, share: Share) -> Self {
        Self {
            socket,
            buffer: BytesMut::new(),
            allocated: 0,
            share,
            next_read_bytes: MIN_READ_BYTES,
            partial_since: None,
        }
    }

    pub fn share(&self) -> &Share {
        &self.share
    }

    /// The next frame that has arrived whole.
    pub fn buffered(&mut self) -> Result<Option<Command>, BadFrame> {
        let decoded = frame::decode(&mut self.buffer);
        if !matches!(decoded, Ok(None)) {
            self.partial_since = None;
            self.share.stop_clock();
        } else if self.partial_since.is_none() {
            self.begin_frame();
        }
        decoded
    }

    /// If part of a frame is waiting for the rest, since when.
    pub fn partial_since(&self) -> Option<Instant> {
        self.partial_since
    }

    /// Reads once. Returns false at the end of the stream. Safe to cancel.
    pub async fn fill(&mut self) -> io::Result<bool> {
        if self.spare_bytes() < self.missing_bytes() {
            Box::pin(self.make_room_for_frame()).await;
        }
        let read = poll_fn(|context| {
            let polled = self.poll_read(context);
            if polled.is_pending() && self.buffer.is_empty() {
                self.free();
            }
            polled
        });
        let bytes = match read.await {
            // Few clients end TLS in due form, and a frame shows by itself whether it is whole.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            read => read?,
        };
        self.next_read_bytes = (2 * bytes).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        Ok(bytes > 0)
    }

    /// Throws input away until the stream ends. Closing a socket with unread input resets the
    /// connection, and the peer may then lose what we last wrote.
    pub async fn discard_rest(&mut self) {
        self.free();
        let _ = tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await;
    }

    fn begin_frame(&mut self) {
        self.partial_since = (!self.buffer.is_empty()).then(Instant::now);
        // A block that was earned by one frame is not kept for the next.
        if self.allocated > 2 * MAX_READ_BYTES
            || (self.allocated >= STEP_BYTES && self.share.budget().is_crowded())
        {
            self.reallocate(0);
        }
        self.share.restart_clock();
    }

    async fn make_room_for_frame(&mut self) {
        let budget = self.share.budget().clone();
        self.share.stop_clock();
        let _turn = match budget.is_crowded() {
            true => Some(budget.room().await),
            false => None,
        };
        self.reallocate(self.missing_bytes() + self.ahead_bytes());
        self.share.restart_clock();
    }

    /// How much to ask for beyond what is known to be coming.
    fn ahead_bytes(&self) -> usize {
        match self.share.budget().is_crowded() {
            true => MIN_READ_BYTES,
            false => self.next_read_bytes,
        }
    }

    fn spare_bytes(&self) -> usize {
        self.buffer.capacity() - self.buffer.len()
    }

    /// What the first frame lacks, once its length is believed.
    fn missing_bytes(&self) -> usize {
        match self.buffer.first_chunk() {
            Some(&length) if self.buffer.len() >= EARNEST_BYTES => {
                let frame_bytes = length.len() + u32::from_be_bytes(length) as usize;
                (frame_bytes.min(MAX_FRAME_BYTES)).saturating_sub(self.buffer.len())
            }
            _ => 0,
        }
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if let Either::Left(plain) = &self.socket {
            ready!(plain.as_ref().poll_read_ready(context))?;
        }
        let ahead = self.ahead_bytes();
        if self.missing_bytes() == 0
            && self.spare_bytes() < ahead / 2
            && !self.buffer.try_reclaim(ahead)
        {
            self.reallocate(ahead);
        }
        if self.share.is_evicted() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        let mut spare = (&mut self.buffer).limit(MAX_READ_BYTES);
        pin!(self.socket.read_buf(&mut spare)).poll(context)
    }

    fn reallocate(&mut self, spare_bytes: usize) {
        self.allocated = self.buffer.len() + spare_bytes;
        self.share.set(self.allocated);
        let mut buffer = BytesMut::with_capacity(self.allocated);
        buffer.put_slice(&self.buffer);
        self.buffer = buffer;
    }

    fn free(&mut self) {
        (self.buffer, self.allocated) = (BytesMut::new(), 0);
        self.share.set(0);
    }
}
