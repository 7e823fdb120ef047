//! Statistics, and the CRC that consumers may ask to have on each message.

use serde_json::json;

use crate::common::wire::Request;
use crate::support::pair::figure;
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::{position, single};

#[test]
fn sends_pulls_and_send_backs_are_counted_by_topic_and_group() {
    let (broker, mut peer) = single("");
    let sent = peer.call(&send("T", 0, "a")).ok();
    peer.call(&send_batch(0, batch_item(0, "b", "").repeat(2)))
        .ok();
    peer.call(&send("T", 9, "refused")).has_code(29);
    let bytes = peer.call(&pull("T", 0, 0)).ok().body.len();
    peer.call(&send_back(position(&sent), -1)).ok();

    let ask = |name, key| Request::new(315, json!({"statsName": name, "statsKey": key}));
    for (name, key, sum) in [
        ("TOPIC_PUT_NUMS", "T", 3),
        ("TOPIC_PUT_SIZE", "T", bytes),
        ("GROUP_GET_NUMS", "T@G", 3),
        ("GROUP_GET_SIZE", "T@G", bytes),
        ("SNDBCK_PUT_NUMS", "T@G", 1),
        ("BROKER_PUT_NUMS", "DefaultCluster", 3),
    ] {
        assert_eq!(
            peer.call(&ask(name, key)).ok().json()["statsHour"]["sum"],
            sum,
            "{name}"
        );
    }
    assert_eq!(
        peer.call(&ask("TOPIC_PUT_NUMS", "T")).json()["statsDay"]["avgpt"],
        1.5
    );
    peer.call(&ask("GROUP_GET_NUMS", "T@H"))
        .refused(1, "no statistics");

    let totals = [
        "putMessageTimesTotal",
        "putMessageFailedTimes",
        "msgGetTotalTodayNow",
    ];
    assert_eq!(totals.map(|key| figure(&broker, key)), ["3", "1", "3"]);
    let buckets = figure(&broker, "putMessageDistributeTime");
    let counts = buckets
        .split(' ')
        .map(|it| it.split_once(':').unwrap().1.parse::<u32>().unwrap());
    assert_eq!(counts.sum::<u32>(), 2);
    assert_ne!(figure(&broker, "putTps").split(' ').nth(2), Some("0.00"));
}

#[test]
fn the_property_crc_covers_the_record_as_it_is_served() {
    let (_broker, mut peer) = single("enabledAppendPropCRC=true");
    peer.call(&send("T", 0, "first")).ok();
    let sent = peer
        .call(&send_with(
            "m",
            &[("__CRC32#", "0000000000"), ("KEYS", "k")],
        ))
        .ok();
    let by_key = json!({"topic": "T", "key": "k", "maxNum": 1, "beginTimestamp": 0, "endTimestamp": i64::MAX});
    for request in [
        pull("T", 0, 1),
        Request::new(33, json!({"offset": position(&sent)})),
        Request::new(12, by_key),
    ] {
        let served = peer.call(&request).ok();
        assert_eq!(
            Record::all_in(&served)[0]
                .properties
                .matches("__CRC32#")
                .count(),
            1
        );
        let (covered, property) = served.body.split_at(served.body.len() - 20);
        let digits: String = format!("{:010}", crc32fast::hash(covered) & 0x7FFF_FFFF)
            .chars()
            .rev()
            .collect();
        assert_eq!(property, format!("__CRC32#\u{1}{digits}\u{2}").as_bytes());
    }
}
