//! Blanks the `:authority` of each request before the HTTP/2 library sees it.
//!
//! A Python or Go client that is given several addresses sends the whole list there, and the library
//! refuses a name with two colons. Nothing here reads the name, so its bytes are overwritten in place.
//! That never makes it longer than the client takes it to be, so its HPACK indexes stay good.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::remoting::tls::Socket;

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;
const NAME: &[u8] = b":authority";
/// Of that name in HPACK's static table.
const INDEX: u8 = 1;
const HUFFMAN: u8 = 0x80;

#[derive(Clone, Copy, PartialEq)]
enum Text {
    /// It is [`NAME`] so far.
    AuthorityName,
    OtherName,
    Authority,
    OtherValue,
}

/// Where in a header field the next byte lies.
#[derive(Clone, Copy, Default)]
enum Field {
    #[default]
    Start,
    LongIndex {
        has_value: bool,
    },
    Length(Text),
    LongLength {
        text: Text,
        sum: usize,
        shift: u32,
    },
    Within {
        text: Text,
        left: usize,
    },
}

impl Field {
    fn after(self, byte: &mut u8) -> Self {
        let (low, goes_on) = (usize::from(*byte & 0x7F), *byte & 0x80 != 0);
        match self {
            Self::Start => Self::begun_by(*byte),
            Self::LongIndex { .. } if goes_on => self,
            Self::LongIndex { has_value: true } => Self::Length(Text::OtherValue),
            Self::LongIndex { has_value: false } => Self::Start,
            Self::Length(mut text) => {
                match text {
                    Text::AuthorityName if usize::from(*byte) != NAME.len() => {
                        text = Text::OtherName
                    }
                    Text::Authority => *byte &= !HUFFMAN,
                    _ => {}
                }
                match low {
                    0x7F => Self::LongLength {
                        text,
                        sum: low,
                        shift: 0,
                    },
                    _ => Self::within(text, low),
                }
            }
            Self::LongLength { text, sum, shift } => {
                let (sum, shift) = (
                    sum.saturating_add(low.unbounded_shl(shift)),
                    shift.saturating_add(7),
                );
                match goes_on {
                    true => Self::LongLength { text, sum, shift },
                    false => Self::within(text, sum),
                }
            }
            Self::Within { mut text, left } => {
                match text {
                    Text::AuthorityName if *byte != NAME[NAME.len() - left] => {
                        text = Text::OtherName
                    }
                    Text::Authority => *byte = b'a',
                    _ => {}
                }
                Self::within(text, left - 1)
            }
        }
    }

    fn begun_by(byte: u8) -> Self {
        // An indexed field, a literal to be indexed, a new table size, or another literal.
        let (mask, has_value) = match byte.leading_zeros() {
            0 => (0x7F, false),
            1 => (0x3F, true),
            2 => (0x1F, false),
            _ => (0x0F, true),
        };
        match byte & mask {
            index if index == mask => Self::LongIndex { has_value },
            _ if !has_value => Self::Start,
            0 => Self::Length(Text::AuthorityName),
            INDEX => Self::Length(Text::Authority),
            _ => Self::Length(Text::OtherValue),
        }
    }

    fn within(text: Text, left: usize) -> Self {
        match (text, left) {
            (_, 1..) => Self::Within { text, left },
            (Text::AuthorityName, 0) => Self::Length(Text::Authority),
            (Text::OtherName, 0) => Self::Length(Text::OtherValue),
            (Text::Authority | Text::OtherValue, 0) => Self::Start,
        }
    }
}

/// Where in a frame the next byte lies. Judging frames is left to the library.
#[derive(Default)]
pub struct Frames {
    skipped: usize,
    /// Its last byte is the length of the padding, if there is any.
    head: Vec<u8>,
    block: usize,
    padding: usize,
    field: Field,
}

impl Frames {
    pub fn new() -> Self {
        Self {
            skipped: PREFACE_BYTES,
            ..Self::default()
        }
    }

    pub fn mend(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let taken;
            if self.skipped > 0 {
                taken = self.skipped.min(bytes.len());
                self.skipped -= taken;
            } else if self.block > 0 {
                taken = self.block.min(bytes.len());
                self.field = bytes[..taken].iter_mut().fold(self.field, Field::after);
                self.block -= taken;
            } else if self.padding > 0 {
                (taken, self.skipped, self.padding) = (0, self.padding, 0);
            } else {
                taken = 1;
                self.read_head(bytes[0]);
            }
            bytes = &mut bytes[taken..];
        }
    }

    fn read_head(&mut self, byte: u8) {
        self.head.push(byte);
        let [a, b, c, kind, flags, ..] = self.head[..] else {
            return;
        };
        let has = |flag| usize::from(kind == HEADERS && flags & flag != 0);
        if self.head.len() < FRAME_HEAD_BYTES + has(PADDED) {
            return;
        }
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        if kind == HEADERS || kind == CONTINUATION {
            (self.skipped, self.padding) = (
                has(PRIORITY) * PRIORITY_BYTES,
                has(PADDED) * usize::from(byte),
            );
            self.block = length.saturating_sub(has(PADDED) + self.skipped + self.padding);
        } else {
            self.skipped = length;
        }
        self.head.clear();
    }
}

pub struct Mended(Socket, Frames);

impl Mended {
    pub fn new(socket: Socket) -> Self {
        Self(socket, Frames::new())
    }
}

impl AsyncRead for Mended {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        self.1.mend(&mut buffer.filled_mut()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Mended {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    fn connection(value: &[u8; 4]) -> Vec<u8> {
        let lookalike = b"\x41\x03a:b";
        let long = [&b"\x0f\x11\x7f\x03"[..], &lookalike.repeat(26)].concat();
        let spelled = [
            b"\x40\x0a:authority\x03",
            &value[1..],
            b"\x00\x0a:authorize\x01:",
        ]
        .concat();
        let block = [
            &b"\x3f\xe1\x1f\x83\xff\x01"[..],
            &long,
            b"\x41",
            value,
            &spelled,
        ]
        .concat();
        let (first, second) = block.split_at(block.len() - 16);
        let padded = [b"\x05", &lookalike[..], first, lookalike].concat();
        let frames = [
            vec![0x41; PREFACE_BYTES],
            frame(0, PADDED, lookalike),
            frame(HEADERS, PADDED | PRIORITY, &padded),
            frame(CONTINUATION, 0, second),
            frame(HEADERS, 0, &[b"\x01", &value[..]].concat()),
        ];
        frames.concat()
    }

    #[test]
    fn only_the_authority_changes_however_the_bytes_arrive() {
        for step in 1..300 {
            let (mut bytes, mut frames) = (connection(b"\x83:,:"), Frames::new());
            bytes.chunks_mut(step).for_each(|part| frames.mend(part));
            assert_eq!(bytes, connection(b"\x03aaa"), "in steps of {step}");
        }
    }

    #[test]
    fn damage_in_one_frame_leaves_earlier_bytes_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let expected = connection(b"\x03aaa");
        for _ in 0..5000 {
            let (mut bytes, at) = (connection(b"\x83:,:"), random.usize(..expected.len()));
            bytes[at..]
                .iter_mut()
                .take(12)
                .for_each(|byte| *byte |= random.u8(..));
            Frames::new().mend(&mut bytes);
            assert_eq!(bytes[..at], expected[..at]);
        }
    }
}
