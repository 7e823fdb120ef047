//! The ways to send, and the records that they leave.

use std::io::Write;
use std::net::{Shutdown, SocketAddr};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::common::wait_until;
use crate::common::wire::{Peer, Request, frame};
use crate::support::record::{MAGIC_V1, MAGIC_V2, Record, bodies_in};
use crate::support::requests::*;
use crate::support::{bodies, read_queue, single};

fn now_millis() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap().as_millis() as i64
}

#[test]
fn a_record_holds_what_was_sent_under_every_code_and_encoding() {
    let (broker, mut peer) = single("brokerClusterName=east");
    let own = properties(&[("UNIQ_KEY", "K1"), ("名", "値 \"\n")]);
    let short = send("T", 1, "123456789").with("h", -7).with("i", &own);
    let long = json!({
        "producerGroup": "P", "topic": "T", "queueId": 1, "sysFlag": 0, "flag": -7,
        "bornTimestamp": BORN_AT, "properties": own, "reconsumeTimes": 2,
    });
    let long = Request::new(10, long).body("123456789");
    let item = batch_item(-7, "123456789", &own);
    let requests = [
        short.clone().with("j", 2),
        long.clone(),
        // The batch field decides, whatever the code.
        short.with("j", 2).code(320),
        send_batch(1, item.clone()).with("i", &own).with("j", 2),
        long.clone().with("batch", true).body(item.clone()),
        long.with("batch", true).body(item).code(320),
    ];
    let requests = requests
        .into_iter()
        .flat_map(|request| [(request.clone(), false), (request.binary(), true)]);
    for (offset, (request, binary)) in requests.enumerate() {
        let before = now_millis();
        let sent = peer.call(&request).ok();
        let record = read_queue(&broker, "T", 1).remove(offset);
        assert_eq!(sent.binary, binary);
        assert_eq!(
            ["queueId", "queueOffset", "msgId", "transactionId"].map(|key| sent.text(key)),
            ["1", &offset.to_string(), &record.id(), "K1"]
        );
        let expected = Record {
            magic: MAGIC_V1,
            // CRC-32's check value, without its top bit.
            body_crc: 0x4BF4_3926,
            flag: -7,
            sys_flag: 0,
            born_at: BORN_AT,
            born_host: peer.socket.local_addr().unwrap(),
            store_host: broker.addr(),
            reconsume_times: 2,
            prepared_offset: 0,
            body: b"123456789".into(),
            ..record.clone()
        };
        assert_eq!(record, expected);
        assert!((before..=now_millis()).contains(&record.stored_at));
        assert_eq!(record.property("名"), Some("値 \"\n"));
        assert_eq!(record.property("CLUSTER"), Some("east"));
    }
}

#[test]
fn pulls_and_refusals_come_in_the_encoding_of_their_request() {
    let (_broker, mut peer) = single("");
    peer.call(&send("T", 0, "m")).ok();
    let pulled = peer.call(&pull("T", 0, 0).binary()).ok();
    assert!(pulled.binary);
    assert_eq!(bodies_in(&pulled), ["m"]);
    let refusal = peer.call(&pull("U", 0, 0).binary());
    assert!(refusal.binary);
    refusal.refused(17, "\"U\"");
}

#[test]
fn a_header_as_the_cpp_client_writes_it_is_read() {
    let (broker, mut peer) = single("");
    let header = json!({"code": 10, "language": "CPP", "opaque": 77, "flag": 0, "extFields": {
        "topic": "T", "queueId": 0, "sysFlag": 0, "flag": 0, "batch": "0", "unitMode": "0",
    }});
    let frame = frame(0, format!("{header}\n").as_bytes(), b"from C++");
    for byte in frame {
        peer.socket.write_all(&[byte]).unwrap();
    }
    peer.receive(77).ok();
    assert_eq!(bodies(&broker), ["from C++"]);
}

#[test]
fn the_vip_port_is_the_same_broker() {
    let (broker, mut main) = single("");
    let vip = SocketAddr::new(broker.addr().ip(), broker.ports.vip());
    let mut vip = Peer::connect(vip).unwrap();
    vip.call(&send("T", 0, "vip")).ok();
    main.call(&send("T", 0, "main")).ok();
    let pulled = vip.call(&pull("T", 0, 0)).ok();
    assert_eq!(bodies_in(&pulled), ["vip", "main"]);
    assert_eq!(Record::all_in(&pulled)[0].store_host, broker.addr());
}

#[test]
fn one_way_sends_are_stored_in_order_and_never_answered() {
    let (broker, mut peer) = single("");
    peer.post(&send("T", 0, "one").oneway());
    peer.post(&send("bad name", 0, "refused").oneway());
    peer.post(&send("T", 0, "two").oneway().binary());
    let last = peer.call(&send("T", 0, "three")).ok();
    assert_eq!(last.text("queueOffset"), "2");
    assert!(peer.unclaimed.is_empty(), "{:?}", peer.unclaimed);

    peer.post(&send("T", 0, "parting").oneway());
    drop(peer);
    wait_until("the last send", || bodies(&broker).len() == 4);
    assert_eq!(bodies(&broker), ["one", "two", "three", "parting"]);
}

#[test]
fn a_client_that_has_finished_writing_is_still_answered() {
    let (_broker, mut peer) = single("flushDiskType=SYNC_FLUSH");
    let opaque = peer.post(&send("T", 0, "m"));
    peer.socket.shutdown(Shutdown::Write).unwrap();
    peer.receive(opaque).ok();
    peer.wait_for_close();
}

#[test]
fn the_broker_picks_a_queue_for_a_negative_id() {
    let (broker, mut peer) = single("");
    let mut counts = [0; 2];
    for _ in 0..64 {
        let sent = peer.call(&send("T", -1, "m")).ok();
        counts[sent.number::<usize>("queueId")] += 1;
    }
    assert!(!counts.contains(&0));
    assert_eq!([0, 1].map(|it| read_queue(&broker, "T", it).len()), counts);
}

#[test]
fn ipv6_hosts_are_recorded_in_full() {
    let (broker, mut peer) = single("bindAddress=::1");
    let before = now_millis();
    let sent = peer.call(&send("T", 0, "m")).ok();
    let record = read_queue(&broker, "T", 0).remove(0);
    assert_eq!(record.sys_flag, 0x30);
    assert_eq!(record.born_host, peer.socket.local_addr().unwrap());
    assert_eq!(record.store_host, broker.addr());
    assert!((before..=now_millis()).contains(&record.stored_at));
    assert_eq!(sent.text("msgId"), record.id());
}

#[test]
fn host_flags_follow_the_hosts_and_not_the_sender() {
    let (broker, mut peer) = single("");
    peer.call(&send("T", 0, "m").with("f", 0x30)).ok();
    assert_eq!(read_queue(&broker, "T", 0)[0].sys_flag, 0);
}

#[test]
fn only_a_topic_over_127_bytes_gets_the_second_magic() {
    let (broker, mut peer) = single("");
    for (length, magic) in [(127, MAGIC_V1), (128, MAGIC_V2), (262, MAGIC_V2)] {
        let topic = format!("%RETRY%{}", "g".repeat(length - 7));
        peer.call(&send(&topic, 0, "again")).ok();
        let record = read_queue(&broker, &topic, 0).remove(0);
        assert_eq!((record.magic, record.text()), (magic, "again".into()));
    }
}

#[test]
fn compressed_bodies_and_their_flags_are_left_untouched() {
    let (broker, mut peer) = single("");
    // No codec could read it, so the broker cannot have tried.
    let body: Vec<u8> = (0..=255).collect();
    let flags = [0x001, 0x101, 0x201, 0x301];
    for flag in flags {
        peer.call(&send("T", 0, body.clone()).with("f", flag)).ok();
    }
    let records = read_queue(&broker, "T", 0).into_iter();
    let stored: Vec<_> = records.map(|it| (it.sys_flag, it.body)).collect();
    assert_eq!(stored, flags.map(|flag| (flag, body.clone())));
}
