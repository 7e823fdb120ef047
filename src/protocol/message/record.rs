//! RocketMQ's message record: the bytes that the log stores and that a pull returns.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use super::{Cursor, Malformed, properties};

const MAGIC_V1: u32 = 0xDAA3_20A7;
/// Differs from v1 only in a two-byte topic length, which 4.x and Go clients cannot read.
const MAGIC_V2: u32 = 0xDAA3_20AB;
const MAX_V1_TOPIC_BYTES: usize = 127;
/// The size of an empty v1 record with IPv4 hosts.
const FIXED_BYTES: usize = 91;
/// The same, for v2 with IPv6 hosts.
pub const MAX_FIXED_BYTES: usize = FIXED_BYTES + 25;
pub const BODY_CRC: std::ops::Range<usize> = 8..12;
const QUEUE_OFFSET_AT: usize = 20;

pub mod sys_flag {
    pub const COMPRESSED: i32 = 0x1;
    pub const MULTI_TAG: i32 = 0x2;
    pub const TRANSACTION: i32 = 0xC;

    pub const COMMIT: i32 = 0x8;
    pub const ROLLBACK: i32 = 0xC;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    pub const INNER_BATCH: i32 = 0xC0;
    /// 0 or 0x300 zlib, 0x100 LZ4, 0x200 zstd.
    pub const COMPRESSION_TYPE: i32 = 0x700;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub queue_id: u32,
    pub flag: i32,
    /// Zero in the log, like `physical_offset`: both are filled in on read.
    pub queue_offset: u64,
    pub physical_offset: u64,
    /// Without the two host bits, which follow from the hosts.
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub store_timestamp: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_offset: u64,
    pub body: &'a [u8],
    pub topic: &'a str,
    pub properties: &'a str,
}

impl<'a> Record<'a> {
    /// Splits the first record off `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let size = Cursor(bytes).u32("record size")?;
        let mut rest = Cursor(bytes);
        let mut fields = Cursor(rest.bytes(size as usize, "record")?);
        fields.u32("record size")?;
        let topic_width = read_topic_width(&mut fields)?;
        fields.u32("body CRC")?;
        let queue_id = fields.u32("queue id")?;
        let flag = fields.i32("flag")?;
        let queue_offset = fields.u64("queue offset")?;
        let physical_offset = fields.u64("physical offset")?;
        let flags = fields.i32("system flag")?;
        let record = Self {
            queue_id,
            flag,
            queue_offset,
            physical_offset,
            sys_flag: flags & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6),
            born_timestamp: fields.i64("born time")?,
            born_host: read_host(&mut fields, flags & sys_flag::BORN_HOST_V6 != 0)?,
            store_timestamp: fields.i64("store time")?,
            store_host: read_host(&mut fields, flags & sys_flag::STORE_HOST_V6 != 0)?,
            reconsume_times: fields.i32("reconsume count")?,
            prepared_offset: fields.u64("prepared offset")?,
            body: fields.prefixed(4, "body")?,
            topic: fields.text(topic_width, "topic")?,
            properties: fields.text(2, "property list")?,
        };
        match fields.0.len() {
            0 => Ok((record, rest.0)),
            stray => Err(Malformed(format!("{stray} stray bytes end the record"))),
        }
    }

    pub fn encoded_len(&self) -> usize {
        let wide_hosts =
            usize::from(self.born_host.is_ipv6()) + usize::from(self.store_host.is_ipv6());
        let variable = self.body.len() + self.topic.len() + self.properties.len();
        FIXED_BYTES + 12 * wide_hosts + usize::from(self.is_v2()) + variable
    }

    /// The caller has checked the topic, properties and body against their limits.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut flags = self.sys_flag & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6);
        if self.born_host.is_ipv6() {
            flags |= sys_flag::BORN_HOST_V6;
        }
        if self.store_host.is_ipv6() {
            flags |= sys_flag::STORE_HOST_V6;
        }
        out.reserve(self.encoded_len());
        out.put_u32(self.encoded_len() as u32);
        out.put_u32(if self.is_v2() { MAGIC_V2 } else { MAGIC_V1 });
        out.put_u32(self.body_crc());
        out.put_u32(self.queue_id);
        out.put_i32(self.flag);
        out.put_u64(self.queue_offset);
        out.put_u64(self.physical_offset);
        out.put_i32(flags);
        out.put_i64(self.born_timestamp);
        put_host(out, self.born_host);
        out.put_i64(self.store_timestamp);
        put_host(out, self.store_host);
        out.put_i32(self.reconsume_times);
        out.put_u64(self.prepared_offset);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_uint(self.topic.len() as u64, 1 + usize::from(self.is_v2()));
        out.put_slice(self.topic.as_bytes());
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
    }

    pub fn body_crc(&self) -> u32 {
        crc32fast::hash(self.body) & 0x7FFF_FFFF
    }

    fn is_v2(&self) -> bool {
        self.topic.len() > MAX_V1_TOPIC_BYTES
    }
}

/// What the fields before the body say, for a reader that wants the topic without the body.
pub struct Head {
    pub size: u32,
    pub queue_id: u32,
    /// Where in the record the topic's length stands.
    pub topic_at: u64,
    topic_width: usize,
}

impl Head {
    /// Reaches the body of any record.
    pub const MAX_BYTES: u64 = 112;
    /// Covers any topic that a broker stores, with its length.
    pub const MAX_TOPIC_BYTES: u64 = 512;

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Cursor(bytes);
        let size = fields.u32("record size")?;
        let topic_width = read_topic_width(&mut fields)?;
        fields.u32("body CRC")?;
        let queue_id = fields.u32("queue id")?;
        fields.bytes(20, "flag and offsets")?;
        let flags = fields.i32("system flag")?;
        for ipv6 in [sys_flag::BORN_HOST_V6, sys_flag::STORE_HOST_V6] {
            fields.i64("time")?;
            read_host(&mut fields, flags & ipv6 != 0)?;
        }
        fields.bytes(12, "reconsume count and prepared offset")?;
        let body_len = fields.u32("body length")?;
        Ok(Self {
            size,
            queue_id,
            topic_at: (bytes.len() - fields.0.len()) as u64 + u64::from(body_len),
            topic_width,
        })
    }

    /// `bytes` start at `topic_at`.
    pub fn topic<'a>(&self, bytes: &'a [u8]) -> Result<&'a str, Malformed> {
        Cursor(bytes).text(self.topic_width, "topic")
    }
}

fn read_topic_width(fields: &mut Cursor) -> Result<usize, Malformed> {
    match fields.u32("magic")? {
        MAGIC_V1 => Ok(1),
        MAGIC_V2 => Ok(2),
        other => Err(Malformed(format!("unknown record magic {other:#010x}"))),
    }
}

/// Each record of `records` with its bytes. Ends after an error.
pub fn split(mut records: &[u8]) -> impl Iterator<Item = Result<(Record<'_>, &[u8]), Malformed>> {
    std::iter::from_fn(move || {
        let all = Some(std::mem::take(&mut records)).filter(|all| !all.is_empty())?;
        Some(Record::parse(all).map(|(record, rest)| {
            records = rest;
            (record, &all[..all.len() - rest.len()])
        }))
    })
}

fn read_host(fields: &mut Cursor, ipv6: bool) -> Result<SocketAddr, Malformed> {
    let ip = if ipv6 {
        IpAddr::from(fields.array::<16>("host")?)
    } else {
        IpAddr::from(fields.array::<4>("host")?)
    };
    Ok(SocketAddr::new(ip, fields.u32("port")? as u16))
}

fn put_host(out: &mut impl BufMut, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_u32(host.port().into());
}

/// Ends each record with RocketMQ's property CRC, which covers all of it before that property. It
/// is made when a verified record is served, as it covers the offsets too.
pub fn with_property_crcs(records: &[u8]) -> Vec<u8> {
    const DIGITS: usize = 10;
    let mut sealed = Vec::with_capacity(records.len());
    for (record, _) in split(records).flatten() {
        let start = sealed.len();
        let properties = &properties::edited(
            record.properties,
            &[],
            &[(properties::CRC, &"0".repeat(DIGITS))],
        );
        Record {
            properties,
            ..record
        }
        .encode(&mut sealed);
        let covered = sealed.len() - properties::CRC_BYTES;
        let mut crc = crc32fast::hash(&sealed[start..covered]) & 0x7FFF_FFFF;
        // The least significant first.
        for digit in &mut sealed[covered + properties::CRC.len() + 1..][..DIGITS] {
            (*digit, crc) = (b'0' + (crc % 10) as u8, crc / 10);
        }
    }
    sealed
}

/// Sets the store time of every record in `records`, checking each on the way.
pub fn stamp_store_time(mut records: &mut [u8], millis: i64) -> Result<(), Malformed> {
    while !records.is_empty() {
        let (record, rest) = Record::parse(records)?;
        let at = if record.born_host.is_ipv6() { 68 } else { 56 };
        let size = records.len() - rest.len();
        records[at..at + 8].copy_from_slice(&millis.to_be_bytes());
        records = &mut records[size..];
    }
    Ok(())
}

/// Fills in the offsets of a whole, verified record. Its body CRC does not cover them.
pub fn set_offsets(record: &mut [u8], queue_offset: u64, physical_offset: u64) {
    let mut offsets = &mut record[QUEUE_OFFSET_AT..];
    offsets.put_u64(queue_offset);
    offsets.put_u64(physical_offset);
}

/// Appends the id by which clients locate a record: store host and physical offset, in hex.
pub fn push_offset_id(id: &mut String, store_host: SocketAddr, physical_offset: u64) {
    let mut raw = [0; 28];
    let mut unused = &mut raw[..];
    put_host(&mut unused, store_host);
    unused.put_u64(physical_offset);
    let len = 28 - unused.len();
    let nibbles = raw[..len].iter().flat_map(|byte| [byte >> 4, byte & 0xF]);
    id.extend(nibbles.map(|nibble| char::from(b"0123456789ABCDEF"[usize::from(nibble)])));
}
