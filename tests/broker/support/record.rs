//! Message records, read as a client reads them.

use std::net::{IpAddr, SocketAddr};

use bytes::Buf;

use crate::common::wire::{Response, take_sized, take_text};

pub const MAGIC_V1: u32 = 0xDAA3_20A7;
pub const MAGIC_V2: u32 = 0xDAA3_20AB;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub magic: u32,
    pub body_crc: u32,
    pub queue: u32,
    pub flag: i32,
    pub offset: u64,
    pub physical_offset: u64,
    pub sys_flag: i32,
    pub born_at: i64,
    pub born_host: SocketAddr,
    pub stored_at: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_offset: u64,
    pub body: Vec<u8>,
    pub topic: String,
    pub properties: String,
}

impl Record {
    pub fn all_in(pulled: &Response) -> Vec<Self> {
        let mut rest = &pulled.body[..];
        let mut records = Vec::new();
        while !rest.is_empty() {
            let size = rest.get_u32() as usize;
            records.push(Self::decode(rest.split_off(..size - 4).unwrap()));
        }
        records
    }

    fn decode(mut input: &[u8]) -> Self {
        let magic = input.get_u32();
        let topic_width = match magic {
            MAGIC_V1 => 1,
            MAGIC_V2 => 2,
            other => panic!("unknown magic {other:#x}"),
        };
        let sys_flag = (&input[28..]).get_i32();
        let record = Self {
            magic,
            body_crc: input.get_u32(),
            queue: input.get_u32(),
            flag: input.get_i32(),
            offset: input.get_u64(),
            physical_offset: input.get_u64(),
            sys_flag: input.get_i32(),
            born_at: input.get_i64(),
            born_host: take_host(&mut input, sys_flag & 0x10 != 0),
            stored_at: input.get_i64(),
            store_host: take_host(&mut input, sys_flag & 0x20 != 0),
            reconsume_times: input.get_i32(),
            prepared_offset: input.get_u64(),
            body: take_sized(&mut input, 4).into(),
            topic: take_text(&mut input, topic_width),
            properties: take_text(&mut input, 2),
        };
        assert!(input.is_empty(), "stray bytes after {record:?}");
        assert_eq!(record.body_crc, crc32fast::hash(&record.body) & 0x7FFF_FFFF);
        record
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.body.clone()).unwrap()
    }

    /// The last of a repeated name wins.
    pub fn property(&self, name: &str) -> Option<&str> {
        let mut entries = self.properties.rsplit('\u{2}');
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('\u{1}'))
    }

    /// The `msgId` that a client works out for it.
    pub fn id(&self) -> String {
        let ip = match self.store_host.ip() {
            IpAddr::V4(ip) => format!("{:08X}", ip.to_bits()),
            IpAddr::V6(ip) => format!("{:032X}", ip.to_bits()),
        };
        let port = self.store_host.port();
        format!("{ip}{port:08X}{:016X}", self.physical_offset)
    }
}

fn take_host(input: &mut &[u8], ipv6: bool) -> SocketAddr {
    let ip = match ipv6 {
        true => IpAddr::V6(input.get_u128().into()),
        false => IpAddr::V4(input.get_u32().into()),
    };
    SocketAddr::new(ip, input.get_u32().try_into().unwrap())
}

pub fn bodies_in(pulled: &Response) -> Vec<String> {
    Record::all_in(pulled).iter().map(Record::text).collect()
}
