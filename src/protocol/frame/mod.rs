//! Frames: how commands follow one another on a byte stream.
//!
//! ```text
//! length of the rest 4 | header encoding 1 | header length 3 | header | body
//! ```
//!
//! The decoder only looks at bytes that have arrived. It reserves nothing on a length's word.

#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::codes::request;
pub use super::header::Envelope;
use super::header::{self, HeaderError};
use super::{Command, Encoding};

/// The largest frame, with its length prefix. Java's clients accept no more.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// The largest header. A full property set fits even if JSON escapes every byte of it.
pub const MAX_HEADER_BYTES: usize = 256 << 10;
/// More than a connection reads ahead, so such a body is most of the buffer that it lies in.
const MIN_SHARED_BYTES: usize = 512 << 10;

const LENGTH_BYTES: usize = 4;
const PREFIX_BYTES: usize = 8;
const USUAL_HEADER_BYTES: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum FrameFault {
    #[error("the frame length {0} leaves no room for a header")]
    TooShort(i32),
    #[error("the frame is {0} bytes long; the limit is {MAX_FRAME_BYTES}")]
    FrameTooLarge(usize),
    #[error("the header is {0} bytes long; the limit is {MAX_HEADER_BYTES}")]
    HeaderTooLarge(usize),
    #[error("the header length {header} does not fit in a frame of {frame} bytes")]
    HeaderBeyondFrame { header: usize, frame: usize },
    #[error("the header encoding is {0}, not 0 (JSON) or 1 (binary)")]
    UnknownEncoding(u8),
    #[error("this port speaks plain RocketMQ remoting, not TLS")]
    Tls,
    #[error("the header is malformed: {0}")]
    Header(HeaderError),
}

#[derive(Debug, thiserror::Error)]
#[error("{fault}")]
pub struct BadFrame {
    pub fault: FrameFault,
    pub encoding: Encoding,
    /// Whom to answer, if that much of the header could be read.
    pub envelope: Option<Envelope>,
}

impl BadFrame {
    /// Whether the decoder skipped exactly this frame, so that the stream can be read on.
    pub fn was_skipped(&self) -> bool {
        self.envelope.is_some() && !matches!(self.fault, FrameFault::FrameTooLarge(_))
    }

    fn anonymous(fault: FrameFault) -> Self {
        Self {
            fault,
            encoding: Encoding::Json,
            envelope: None,
        }
    }
}

/// Takes the next frame off the front of `input`. `None` means that it is incomplete.
pub fn decode(input: &mut BytesMut) -> Result<Option<Command>, BadFrame> {
    let Some(layout) = Layout::read(input).map_err(BadFrame::anonymous)? else {
        return Ok(None);
    };
    let Layout {
        encoding,
        header_bytes,
        frame_bytes,
    } = layout;
    let header_end = PREFIX_BYTES + header_bytes;
    let Some(header) = input.get(PREFIX_BYTES..header_end) else {
        return Ok(None);
    };
    let refuse = |fault| BadFrame {
        fault,
        encoding,
        envelope: header::envelope(encoding, header),
    };
    if frame_bytes > MAX_FRAME_BYTES {
        return Err(refuse(FrameFault::FrameTooLarge(frame_bytes)));
    }
    if input.len() < frame_bytes {
        return Ok(None);
    }
    let decoded = if header_bytes > MAX_HEADER_BYTES {
        Err(refuse(FrameFault::HeaderTooLarge(header_bytes)))
    } else {
        header::decode(encoding, header).map_err(|error| refuse(FrameFault::Header(error)))
    };
    input.advance(header_end);
    let body = input.split_to(frame_bytes - header_end);
    let command = decoded?;
    // A request may wait long, and a slice would keep the whole read buffer alive, uncounted.
    // A send's body is soon copied into its record.
    let shares =
        body.len() >= MIN_SHARED_BYTES || (request::is_send(command.code) && !body.is_empty());
    Ok(Some(match shares {
        true => command.with_body(body),
        false => command.with_body(Bytes::copy_from_slice(&body)),
    }))
}

/// What the first eight bytes of a frame say.
struct Layout {
    encoding: Encoding,
    header_bytes: usize,
    frame_bytes: usize,
}

impl Layout {
    fn read(mut input: &[u8]) -> Result<Option<Self>, FrameFault> {
        const TLS_HANDSHAKE: [u8; 2] = [0x16, 0x03];
        let looks_like_tls = input.starts_with(&TLS_HANDSHAKE);
        let Ok(length) = input.try_get_i32() else {
            return Ok(None);
        };
        if looks_like_tls {
            return Err(FrameFault::Tls);
        }
        if length <= (PREFIX_BYTES - LENGTH_BYTES) as i32 {
            return Err(FrameFault::TooShort(length));
        }
        let Ok(word) = input.try_get_u32() else {
            return Ok(None);
        };
        let encoding = match (word >> 24) as u8 {
            0 => Encoding::Json,
            1 => Encoding::Binary,
            other => return Err(FrameFault::UnknownEncoding(other)),
        };
        let frame_bytes = LENGTH_BYTES + length as usize;
        let header_bytes = (word & 0x00ff_ffff) as usize;
        if PREFIX_BYTES + header_bytes > frame_bytes {
            return Err(FrameFault::HeaderBeyondFrame {
                header: header_bytes,
                frame: frame_bytes,
            });
        }
        if frame_bytes > MAX_FRAME_BYTES && header_bytes > MAX_HEADER_BYTES {
            return Err(FrameFault::FrameTooLarge(frame_bytes));
        }
        Ok(Some(Self {
            encoding,
            header_bytes,
            frame_bytes,
        }))
    }
}

impl Command {
    /// Appends this command as one frame. The caller checks it against [`MAX_FRAME_BYTES`].
    pub fn encode(&self, out: &mut BytesMut) {
        out.reserve(PREFIX_BYTES + USUAL_HEADER_BYTES + self.body.len());
        self.encode_head(out);
        out.put_slice(&self.body);
    }

    /// Appends all of the frame but its body, which must follow.
    pub fn encode_head(&self, out: &mut BytesMut) {
        out.reserve(PREFIX_BYTES + USUAL_HEADER_BYTES);
        let start = out.len();
        out.put_bytes(0, PREFIX_BYTES);
        let encoding = header::encode(self, out);
        let header_bytes = out.len() - start - PREFIX_BYTES;
        let length = out.len() - start - LENGTH_BYTES + self.body.len();

        let mut prefix = &mut out[start..];
        prefix.put_u32(length as u32);
        prefix.put_u8(u8::from(encoding == Encoding::Binary));
        prefix.put_uint(header_bytes as u64, 3);
    }
}
