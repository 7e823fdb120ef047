//! The reading half of a connection.
//!
//! The buffer follows the traffic: each read asks for twice what the last one brought, and a
//! connection that waits between frames holds no buffer at all.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::OwnedReadHalf;

use crate::protocol::Command;
use crate::protocol::frame::{self, BadFrame};

const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

pub(super) struct FrameReader {
    socket: OwnedReadHalf,
    buffer: BytesMut,
    next_read_bytes: usize,
}

impl FrameReader {
    pub fn new(socket: OwnedReadHalf) -> Self {
        Self {
            socket,
            buffer: BytesMut::new(),
            next_read_bytes: MIN_READ_BYTES,
        }
    }

    /// The next frame that has arrived whole.
    pub fn buffered(&mut self) -> Result<Option<Command>, BadFrame> {
        frame::decode(&mut self.buffer)
    }

    /// Whether part of a frame is waiting for the rest.
    pub fn is_mid_frame(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// Reads once. Returns false at the end of the stream. Safe to cancel.
    pub async fn fill(&mut self) -> io::Result<bool> {
        let bytes = poll_fn(|context| {
            let polled = self.poll_read(context);
            if polled.is_pending() && self.buffer.is_empty() {
                self.buffer = BytesMut::new();
            }
            polled
        })
        .await?;
        self.next_read_bytes = (2 * bytes).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        Ok(bytes > 0)
    }

    /// Throws input away until the stream ends. Closing a socket with unread input resets the
    /// connection, and the peer may then lose what we last wrote.
    pub async fn discard_rest(&mut self) {
        loop {
            self.buffer = BytesMut::new();
            if !matches!(self.fill().await, Ok(true)) {
                return;
            }
        }
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        ready!(self.socket.as_ref().poll_read_ready(context))?;
        self.buffer.reserve(self.next_read_bytes);
        let mut spare = (&mut self.buffer).limit(MAX_READ_BYTES);
        pin!(self.socket.read_buf(&mut spare)).poll(context)
    }
}
