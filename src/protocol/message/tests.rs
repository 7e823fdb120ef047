use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::record::{self, Record};
use super::{batch, names, properties};

fn sample<'a>(topic: &'a str, body: &'a [u8]) -> Record<'a> {
    Record {
        queue_id: 3,
        flag: 7,
        queue_offset: 0,
        physical_offset: 0,
        sys_flag: 0x301,
        born_timestamp: 0x11,
        born_host: "10.0.0.1:258".parse().unwrap(),
        store_timestamp: 0x22,
        store_host: "127.0.0.1:10911".parse().unwrap(),
        reconsume_times: 1,
        prepared_offset: 0,
        body,
        topic,
        properties: "a\u{1}b\u{2}",
    }
}

fn encoded(record: &Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    bytes
}

#[test]
fn record_has_rocketmqs_layout() {
    let mut bytes = encoded(&sample("T", b"123456789"));
    record::set_offsets(&mut bytes, 5, 6);
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = "00000069 daa320a7 4bf43926 00000003 00000007 0000000000000005 0000000000000006 \
        00000301 0000000000000011 0a00000100000102 0000000000000022 7f00000100002a9f 00000001 \
        0000000000000000 00000009 313233343536373839 01 54 0004 61016202";
    assert_eq!(hex, expected.replace(' ', ""));
}

#[test]
fn only_a_topic_over_127_bytes_takes_the_second_magic() {
    assert_eq!(encoded(&sample(&"t".repeat(127), b"x"))[7], 0xA7);
    assert_eq!(encoded(&sample(&"t".repeat(128), b"x"))[7], 0xAB);
}

#[test]
fn offset_ids_hold_host_port_and_position() {
    let mut id = String::new();
    record::push_offset_id(&mut id, "127.0.0.1:10911".parse().unwrap(), 0xAB);
    assert_eq!(id, "7F00000100002A9F00000000000000AB");
    id.clear();
    record::push_offset_id(&mut id, "[::1]:1".parse().unwrap(), 2);
    assert_eq!(id, format!("{:032X}{:08X}{:016X}", 1, 1, 2));
}

#[test]
fn tag_hash_is_javas() {
    assert_eq!(properties::tag_hash("TagA"), 2_598_919);
    assert_eq!(properties::tag_hash("polygenelubricants"), i32::MIN);
    assert_eq!(properties::tag_hash("😀"), 0xD83D * 31 + 0xDE00);
}

#[test]
fn properties_read_as_clients_read_them() {
    let list = "TAGS\u{1}a\u{2}TAGSX\u{1}x\u{2}TAGS\u{1}b\u{2}KEYS\u{1}\u{2}last\u{1}open";
    assert_eq!(properties::get(list, "TAGS"), Some("b"));
    assert_eq!(properties::get(list, "KEYS"), None);
    assert_eq!(properties::get(list, "last"), Some("open"));
    assert_eq!(properties::check(list), Ok(()));
    assert!(
        properties::check("a\u{1}b\u{2}orphan")
            .unwrap_err()
            .0
            .contains("orphan")
    );
}

#[test]
fn names_are_refused_by_cause() {
    assert_eq!(names::check_topic("a-Z_0%|"), Ok(()));
    assert_eq!(
        names::check_topic(&names::retry_topic(&"g".repeat(255))),
        Ok(())
    );
    for (name, cause) in [("", "empty"), ("../x", "'.'"), (&"t".repeat(128), "127")] {
        assert!(names::check_topic(name).unwrap_err().0.contains(cause));
    }
}

fn host() -> impl Strategy<Value = SocketAddr> {
    any::<(IpAddr, u16)>().prop_map(SocketAddr::from)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn records_round_trip(
        topic in "[a-z%]{1,262}", body: Vec<u8>, list in ".{0,40}",
        born_host in host(), store_host in host(), time: i64,
    ) {
        let record = Record { born_host, store_host, properties: &list, ..sample(&topic, &body) };
        let mut bytes = encoded(&record).repeat(2);
        prop_assert_eq!(bytes.len(), 2 * record.encoded_len());
        record::stamp_store_time(&mut bytes, time).unwrap();
        let expected = Record { store_timestamp: time, ..record };
        let (first, rest) = Record::parse(&bytes).unwrap();
        prop_assert_eq!(&first, &expected);
        prop_assert_eq!(Record::parse(rest).unwrap(), (expected, &[][..]));
    }

    #[test]
    fn a_property_is_the_last_entry_of_its_name_with_a_value(
        list in "[aé\u{1}\u{2}]{0,16}", name in "[aé]{1,2}",
    ) {
        let named = properties::iter(&list).filter(|it| it.0 == name && !it.1.is_empty());
        prop_assert_eq!(properties::get(&list, &name), named.last().map(|it| it.1));
    }

    #[test]
    fn cut_records_are_refused_and_damaged_ones_stay_in_bounds(cut in 0..105usize, byte: u8) {
        let mut bytes = encoded(&sample("T", b"123456789"));
        prop_assert!(Record::parse(&bytes[..cut]).is_err());
        bytes[cut] = byte;
        if let Ok((record, rest)) = Record::parse(&bytes) {
            prop_assert_eq!(record.encoded_len() + rest.len(), bytes.len());
        }
    }

    #[test]
    fn batches_parse_whole_or_not_at_all(
        items in prop::collection::vec((any::<i32>(), any::<Vec<u8>>(), ".{0,9}"), 1..5),
        cut in 1..22usize,
    ) {
        let mut bytes = Vec::new();
        for (flag, body, list) in &items {
            bytes.put_u32((22 + body.len() + list.len()) as u32);
            bytes.put_u64(0);
            bytes.put_i32(*flag);
            bytes.put_u32(body.len() as u32);
            bytes.put_slice(body);
            bytes.put_u16(list.len() as u16);
            bytes.put_slice(list.as_bytes());
        }
        let expected = items.iter().map(|(flag, body, properties)| batch::Item { flag: *flag, body, properties });
        prop_assert_eq!(batch::parse(&bytes).unwrap(), expected.collect::<Vec<_>>());
        prop_assert!(batch::parse(&bytes[..bytes.len() - cut]).is_err());
    }
}
