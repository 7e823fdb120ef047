//! Framing between peers: `length 4 | id 8 | head length 4 | head | attachment`, big-endian.
//!
//! The head is a bincode message. Bulk bytes travel as the attachment, which is never copied
//! on its way to or from the socket.

use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::codec::{self, invalid_data};
use crate::store::log::Frame;

/// Room for the anchor of the largest state that the broker's limits allow.
pub const MAX_PACKET_BYTES: usize = 512 << 20;
/// More than this is reserved only as it arrives.
const RESERVE_BYTES: usize = 2 << 20;

pub struct Packet<T> {
    /// Chosen by the requester and echoed in the response.
    pub id: u64,
    pub head: T,
    pub attachment: Bytes,
}

/// The bytes of one packet, in order.
pub fn encode(id: u64, head: &impl Serialize, attachment: Vec<Bytes>) -> Vec<Bytes> {
    let head = codec::encode(head);
    let attached: usize = attachment.iter().map(Bytes::len).sum();
    let mut front = Vec::with_capacity(16 + head.len());
    front.put_u32((12 + head.len() + attached) as u32);
    front.put_u64(id);
    front.put_u32(head.len() as u32);
    front.put_slice(&head);
    [front.into()].into_iter().chain(attachment).collect()
}

pub fn frame_parts(frame: &Frame) -> [Bytes; 2] {
    [
        Bytes::copy_from_slice(&frame.header()),
        frame.payload.bytes().clone(),
    ]
}

pub async fn write(writer: &mut (impl AsyncWrite + Unpin), parts: &[Bytes]) -> io::Result<()> {
    let parts = parts.iter().filter(|part| !part.is_empty());
    let mut slices: Vec<_> = parts.map(|part| IoSlice::new(part)).collect();
    let mut rest = slices.as_mut_slice();
    while !rest.is_empty() {
        match writer.write_vectored(rest).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    // TLS keeps what the socket had no room for.
    writer.flush().await
}

pub async fn read<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> io::Result<Packet<T>> {
    let len = reader.read_u32().await? as usize;
    if !(12..=max_bytes).contains(&len) {
        return Err(invalid_data(format!(
            "a packet claims {len} bytes; the limit is {max_bytes}"
        )));
    }
    let mut buffer = Vec::with_capacity(len.min(RESERVE_BYTES));
    while buffer.len() < len {
        let missing = len - buffer.len();
        if buffer.len() == buffer.capacity() {
            buffer.reserve_exact(missing.min(buffer.len()));
        }
        if reader.read_buf(&mut (&mut buffer).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut bytes = Bytes::from(buffer);
    let (id, head_len) = (bytes.get_u64(), bytes.get_u32() as usize);
    let head = bytes
        .get(..head_len)
        .ok_or_else(|| invalid_data("a packet's head overruns it"))?;
    Ok(Packet {
        id,
        head: codec::decode(head)?,
        attachment: bytes.slice(head_len..),
    })
}
