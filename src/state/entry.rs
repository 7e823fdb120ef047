//! The payload of a data entry: `time 8 | operations length 4 | operations | records`.
//!
//! Records lie in it exactly as consumers get them, so a body is written once per node.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::{Operation, Write};
use crate::codec::{self, invalid_data};
use crate::protocol::message::record;
use crate::store::log::{Kind, MAX_PAYLOAD_BYTES, Payload};

/// Gathers writes into one entry, with `now_millis` as the store time of their records.
pub fn seal(writes: &[Write], now_millis: i64) -> io::Result<Payload> {
    lay_out(writes, now_millis, |records| {
        record::stamp_store_time(records, now_millis).map_err(invalid_data)
    })
}

/// The same, for records that keep the store times that they have.
pub fn seal_unstamped(writes: &[Write], millis: i64) -> io::Result<Payload> {
    lay_out(writes, millis, |_| Ok(()))
}

fn lay_out(
    writes: &[Write],
    millis: i64,
    stamp: impl Fn(&mut [u8]) -> io::Result<()>,
) -> io::Result<Payload> {
    let operations = writes
        .iter()
        .map(|write| (&write.operation, write.records.len() as u32));
    let operations = codec::encode(&operations.collect::<Vec<_>>());
    let size = 12
        + operations.len()
        + writes
            .iter()
            .map(|write| write.records.len())
            .sum::<usize>();
    if size > MAX_PAYLOAD_BYTES {
        return Err(invalid_data(format!(
            "an entry of {size} bytes is too large"
        )));
    }
    let mut bytes = Vec::with_capacity(size);
    bytes.put_i64(millis);
    bytes.put_u32(operations.len() as u32);
    bytes.put_slice(&operations);
    for write in writes {
        let start = bytes.len();
        bytes.put_slice(&write.records);
        stamp(&mut bytes[start..])?;
    }
    Ok(Payload::new(Kind::Data, bytes.into()))
}

pub struct Entry {
    /// The leader's wall clock: the only time that apply may read.
    pub millis: i64,
    /// Each with the place of its records in the payload.
    pub operations: Vec<(Operation, Range<usize>)>,
}

impl Entry {
    pub fn parse(payload: &[u8]) -> io::Result<Self> {
        let cut_short = || invalid_data("the entry is cut short");
        let (mut head, rest) = payload.split_at_checked(12).ok_or_else(cut_short)?;
        let millis = head.get_i64();
        let encoded = rest.get(..head.get_u32() as usize).ok_or_else(cut_short)?;
        let mut end = 12 + encoded.len();
        let place = |(operation, len): (Operation, u32)| {
            let start = end;
            end += len as usize;
            (operation, start..end)
        };
        let operations = codec::decode::<Vec<_>>(encoded)?
            .into_iter()
            .map(place)
            .collect();
        if end != payload.len() {
            return Err(invalid_data("the entry's records do not fill it"));
        }
        Ok(Self { millis, operations })
    }
}
