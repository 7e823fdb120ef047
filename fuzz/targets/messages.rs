//! Records, batches and property lists.

use bytes::BufMut;

use super::Target;
use crate::protocol::message::record::{self, Head, Record};
use crate::protocol::message::{batch, properties};

pub const PROPERTIES: &str =
    "TAGS\u{1}a\u{2}UNIQ_KEY\u{1}é\u{2}REAL_TOPIC\u{1}T\u{2}REAL_QID\u{1}0\u{2}";

/// The readers of a record agree, and what they read survives being written.
pub const RECORDS: Target = Target {
    name: "records",
    run: |input| {
        let are_records = record::split(input).all(|next| next.map(check_record).is_ok());
        let stamped = record::stamp_store_time(&mut input.to_vec(), 1);
        assert_eq!(stamped.is_ok(), are_records);
        let _ = Head::parse(input);
        let items = batch::parse(input);
        for item in items.iter().flatten() {
            check_properties(item.properties);
        }
        are_records || items.is_ok()
    },
    seeds: || {
        let mut item = Vec::new();
        item.put_u32(22 + 5 + PROPERTIES.len() as u32);
        item.put_bytes(0, 12);
        item.put_u32(5);
        item.put_slice(b"hello");
        item.put_u16(PROPERTIES.len() as u16);
        item.put_slice(PROPERTIES.as_bytes());
        vec![
            sample("T", "127.0.0.1:1", b"hello").repeat(2),
            sample(&"T".repeat(128), "[::1]:1", b""),
            item.repeat(2),
        ]
    },
};

pub fn sample(topic: &str, host: &str, body: &[u8]) -> Vec<u8> {
    let (host, mut bytes) = (host.parse().unwrap(), Vec::new());
    let record = Record {
        queue_id: 0,
        flag: 0,
        queue_offset: 0,
        physical_offset: 0,
        sys_flag: 0,
        born_timestamp: 0,
        born_host: host,
        store_timestamp: 0,
        store_host: host,
        reconsume_times: 0,
        prepared_offset: 0,
        body,
        topic,
        properties: PROPERTIES,
    };
    record.encode(&mut bytes);
    bytes
}

fn check_record((record, bytes): (Record, &[u8])) {
    let mut again = Vec::new();
    record.encode(&mut again);
    assert_eq!(again.len(), record.encoded_len());
    assert_eq!(Record::parse(&again), Ok((record.clone(), &[][..])));

    let head = Head::parse(bytes).unwrap();
    assert_eq!(head.size as usize, bytes.len());
    assert_eq!(
        head.topic(&bytes[head.topic_at as usize..]),
        Ok(record.topic)
    );

    let sealed = record::with_property_crcs(bytes);
    assert_eq!(Record::parse(&sealed).unwrap().0.body, record.body);
    check_properties(record.properties);
}

fn check_properties(list: &str) {
    let _ = (properties::check(list), properties::destination(list));
    let edited = properties::edited(list, &[properties::KEYS], &[(properties::DELAY, "1")]);
    assert_eq!(properties::check(&edited), Ok(()));
    for (name, _) in properties::iter(list).take(8) {
        let expected = match name {
            properties::KEYS => None,
            properties::DELAY => Some("1"),
            _ => properties::get(list, name),
        };
        assert_eq!(properties::get(&edited, name), expected);
    }
}
