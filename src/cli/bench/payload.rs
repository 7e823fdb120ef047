//! What is sent: frames that are encoded once and patched, and bodies that can be checked.
//!
//! A body is a stamp and then a slice of random bytes, which the stamp's serial number picks.

use anyhow::ensure;
use bytes::{BufMut, BytesMut};

use super::GROUP;
use super::layout::Queue;
use super::tally::Nanos;
use crate::protocol::codes::request;
use crate::protocol::frame::MAX_FRAME_BYTES;
use crate::protocol::message::names::AUTO_CREATE_TOPIC;
use crate::protocol::message::properties;
use crate::protocol::{Command, Encoding};

pub const STAMP_BYTES: usize = 16;
/// A prime near 1 MiB, far beyond the window of zlib or LZ4.
const NOISE_PERIOD: u64 = 1_048_573;
/// More serial numbers than any run uses.
const SERIALS_PER_RUN: u64 = 1 << 40;
/// In a frame with a binary header.
const OPAQUE_AT: usize = 13;
/// Unix milliseconds have this many digits from 2001 to 2286.
const BORN_DIGITS: usize = 13;
const SERIAL_DIGITS: usize = 16;
/// The numbers of a batch item before its body.
const ITEM_HEAD_BYTES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub serial: u64,
    pub due: Nanos,
}

pub fn check_size(body_bytes: u32, batch: u32) -> anyhow::Result<()> {
    // With ample room for each message's properties and for the header.
    let bytes = (u64::from(body_bytes) + 128) * u64::from(batch) + 4096;
    ensure!(
        bytes <= MAX_FRAME_BYTES as u64,
        "--body-bytes times --batch is too much for a frame of {MAX_FRAME_BYTES} bytes"
    );
    Ok(())
}

pub struct Payload {
    pub body_bytes: usize,
    pub batch: u64,
    /// Random, which tells this run's messages from any others.
    pub first_serial: u64,
    noise: Vec<u8>,
    /// They end with the serial number's digits and a separator.
    properties: String,
}

/// The frame for one queue, up to its body.
pub struct Head {
    bytes: Box<[u8]>,
    born_end: usize,
}

impl Payload {
    pub fn new(body_bytes: u32, batch: u32) -> Self {
        let mut noise = vec![0; NOISE_PERIOD as usize + body_bytes as usize];
        fastrand::fill(&mut noise);
        let key = format!("{:016X}{:SERIAL_DIGITS$}", fastrand::u64(..), "");
        let mut list = wait_property();
        properties::push(&mut list, properties::UNIQ_KEY, &key);
        Self {
            body_bytes: body_bytes as usize,
            batch: batch.into(),
            first_serial: fastrand::u64(..u64::MAX - SERIALS_PER_RUN),
            noise,
            properties: list,
        }
    }

    pub fn head(&self, queue: &Queue, broker_name: &str) -> Head {
        let (code, list, body_bytes) = match self.batch {
            1 => (
                request::SEND_MESSAGE_V2,
                self.properties.clone(),
                self.body_bytes,
            ),
            batch => (
                request::SEND_BATCH_MESSAGE,
                wait_property(),
                self.item_bytes() * batch as usize,
            ),
        };
        let mut send = Command::request(code)
            .with("a", GROUP)
            .with("b", &queue.topic)
            .with("c", AUTO_CREATE_TOPIC)
            .with("d", 4)
            .with("e", queue.id)
            .with("f", 0)
            .with("h", 0)
            .with("j", 0)
            .with("k", false)
            .with("m", self.batch > 1)
            .with("n", broker_name)
            .with("g", "0".repeat(BORN_DIGITS));
        send.encoding = Encoding::Binary;
        let encoded = |command: &Command| {
            let mut bytes = BytesMut::new();
            command.encode(&mut bytes);
            Box::<[u8]>::from(&bytes[..])
        };
        // Fields keep their order, so the two to be patched each end a header.
        let born_end = encoded(&send).len();
        let mut bytes = encoded(&send.with("i", list));
        let length = (bytes.len() - 4 + body_bytes) as u32;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        Head { bytes, born_end }
    }

    /// Appends a request whose messages are numbered from `first`. `born` is Unix milliseconds.
    pub fn put_request(
        &self,
        out: &mut BytesMut,
        head: &Head,
        opaque: i32,
        born: u64,
        first: Stamp,
    ) {
        let start = out.len();
        out.extend_from_slice(&head.bytes);
        out[start + OPAQUE_AT..][..4].copy_from_slice(&opaque.to_be_bytes());
        let mut digits = itoa::Buffer::new();
        let born = digits.format(born).as_bytes();
        out[start + head.born_end - born.len()..][..born.len()].copy_from_slice(born);
        if self.batch == 1 {
            patch_key(out, first.serial);
            return self.put_body(out, first);
        }
        for serial in first.serial..first.serial + self.batch {
            out.put_u32(self.item_bytes() as u32);
            // Magic, CRC and flag.
            out.put_bytes(0, 12);
            out.put_u32(self.body_bytes as u32);
            self.put_body(out, Stamp { serial, ..first });
            out.put_u16(self.properties.len() as u16);
            out.extend_from_slice(self.properties.as_bytes());
            patch_key(out, serial);
        }
    }

    /// `None` for a message that this run did not send.
    pub fn stamp(&self, body: &[u8]) -> Option<Stamp> {
        let (serial, rest) = body.split_first_chunk()?;
        let stamp = Stamp {
            serial: u64::from_be_bytes(*serial),
            due: u64::from_be_bytes(*rest.first_chunk()?),
        };
        (stamp.serial.wrapping_sub(self.first_serial) < SERIALS_PER_RUN).then_some(stamp)
    }

    /// As [`Self::stamp`], and `None` too if the rest of the body is not as it was sent.
    pub fn intact_stamp(&self, body: &[u8]) -> Option<Stamp> {
        self.stamp(body)
            .filter(|stamp| body[STAMP_BYTES..] == *self.noise(stamp.serial))
    }

    fn put_body(&self, out: &mut BytesMut, stamp: Stamp) {
        out.put_u64(stamp.serial);
        out.put_u64(stamp.due);
        out.extend_from_slice(self.noise(stamp.serial));
    }

    fn noise(&self, serial: u64) -> &[u8] {
        let length = self.body_bytes - STAMP_BYTES;
        let start = serial % NOISE_PERIOD * length as u64 % NOISE_PERIOD;
        &self.noise[start as usize..][..length]
    }

    fn item_bytes(&self) -> usize {
        ITEM_HEAD_BYTES + self.body_bytes + 2 + self.properties.len()
    }
}

fn wait_property() -> String {
    let mut list = String::new();
    properties::push(&mut list, "WAIT", "true");
    list
}

/// `out` ends with a message's properties.
fn patch_key(out: &mut [u8], serial: u64) {
    let digits = out.iter_mut().rev().skip(1).take(SERIAL_DIGITS);
    for (place, digit) in digits.enumerate() {
        *digit = b"0123456789ABCDEF"[(serial >> (4 * place)) as usize & 0xF];
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::frame;

    #[test]
    fn a_change_to_any_byte_of_a_body_shows() {
        let payload = Payload::new(64, 1);
        let queue = Queue {
            topic: "T".into(),
            group: 0,
            id: 3,
            stored: 0..0,
        };
        let stamp = Stamp {
            serial: payload.first_serial + 5,
            due: 77,
        };
        let (mut out, head) = (BytesMut::new(), payload.head(&queue, "a"));
        payload.put_request(&mut out, &head, 9, 1_700_000_000_123, stamp);
        let sent = frame::decode(&mut out).unwrap().unwrap();
        assert_eq!(
            (sent.opaque, sent.fields.get("g")),
            (9, Some("1700000000123"))
        );
        assert_eq!(payload.intact_stamp(&sent.body), Some(stamp));
        for at in 0..sent.body.len() {
            let mut body = sent.body.to_vec();
            body[at] ^= 1;
            assert_ne!(payload.intact_stamp(&body), Some(stamp), "byte {at}");
            assert_eq!(payload.intact_stamp(&sent.body[..at]), None);
        }
    }
}
