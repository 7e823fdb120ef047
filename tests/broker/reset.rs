//! Resetting a group's offsets.

use serde_json::json;

use crate::common::wire::{Peer, Request};
use crate::support::group::{Group, others};
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::single;

fn reset(millis: i64) -> Request {
    Request::new(
        222,
        json!({"topic": "T", "group": "G", "timestamp": millis, "isForce": true, "queueId": -1}),
    )
}

fn stored(peer: &mut Peer) -> u64 {
    peer.insist(&group_offset("T")).ok().number("offset")
}

fn consume_three(peer: &mut Peer) {
    for body in ["a", "b", "c"] {
        peer.insist(&send("T", 0, body)).ok();
    }
    peer.insist(&commit_offset("T", 3)).ok();
}

#[test]
fn a_reset_moves_a_waiting_consumer_and_outlasts_its_late_commits() {
    let (broker, mut admin) = single("");
    let mut consumer = broker.connect();
    consume_three(&mut consumer);
    let waiting = consumer.post(&held_pull(3));
    let table = admin.call(&reset(0)).ok().body;
    assert!(
        str::from_utf8(&table)
            .unwrap()
            .contains(r#"{"topic":"T","brokerName":"broker-a","queueId":0}:0"#)
    );
    assert_eq!(
        consumer
            .receive(waiting)
            .has_code(21)
            .text("nextBeginOffset"),
        "0"
    );
    consumer.call(&commit_offset("T", 3)).ok();
    consumer
        .call(&pull("T", 0, 3).with("sysFlag", 5).with("commitOffset", 3))
        .has_code(21);
    assert_eq!(stored(&mut consumer), 0);

    assert_eq!(
        bodies_in(&consumer.call(&pull("T", 0, 0)).ok()),
        ["a", "b", "c"]
    );
    consumer.call(&commit_offset("T", 1)).ok();
    assert_eq!(stored(&mut consumer), 1);

    // It has pulled to the end, but must still drop what it has not consumed.
    admin.call(&reset(-1)).ok();
    consumer
        .call(&pull("T", 0, 3).with("commitOffset", 1))
        .has_code(21);
    consumer.call(&pull("T", 0, 3)).has_code(19);
    // A lite pull consumer goes on committing what it last consumed, until it seeks back itself.
    consumer.call(&commit_offset("T", 1)).ok();
    assert_eq!(stored(&mut consumer), 3);
    consumer.call(&pull("T", 0, 1)).ok();
    consumer.call(&commit_offset("T", 2)).ok();
    assert_eq!(stored(&mut consumer), 2);
}

#[test]
fn a_reset_survives_a_failover() {
    let mut group = Group::start("");
    let leader = group.leader();
    let mut admin = group[leader].connect();
    consume_three(&mut admin);
    admin
        .insist(&reset(0).with("queueId", 0).with("offset", 1))
        .ok();
    group[leader].kill();
    for survivor in others(leader) {
        let mut consumer = group[survivor].connect();
        consumer.insist(&commit_offset("T", 3)).ok();
        assert_eq!(stored(&mut consumer), 1);
        assert_eq!(
            consumer
                .insist(&pull("T", 0, 3))
                .has_code(21)
                .text("nextBeginOffset"),
            "1"
        );
    }
}

#[test]
fn it_skips_only_by_force_and_tells_broadcast_consumers() {
    let (broker, mut admin) = single("");
    admin.call(&reset(0)).refused(26, "\"G\"");
    consume_three(&mut admin);
    admin.call(&commit_offset("T", 1)).ok();
    admin
        .call(&reset(0).with("topic", "U"))
        .refused(17, "\"U\"");
    admin
        .call(&reset(0).with("queueId", 2))
        .refused(29, "queue id 2");
    admin
        .call(&reset(0).with("queueId", 0).with("offset", 4))
        .refused(29, "outside");

    let mut listener = broker.connect();
    listener
        .call(&heartbeat("c", "G", "BROADCASTING", "*"))
        .ok();
    listener.notice().has_code(40);
    admin.call(&reset(-1).with("isForce", false)).ok();
    assert_eq!(stored(&mut admin), 1);
    assert_eq!(listener.notice().has_code(220).text("topic"), "T");
    listener.call(&pull("T", 0, 2)).ok();
    // Nor is it sent back later, when it pulls on a new connection before its heartbeat.
    broker.connect().call(&pull("T", 0, 2)).ok();
}

#[test]
fn a_group_can_be_forbidden_one_topic() {
    let (_broker, mut peer) = single("");
    let ask = Request::new(353, json!({"group": "G", "topic": "T"}));
    peer.call(&ask.clone().with("readable", false)).ok();
    assert_eq!(peer.call(&ask).ok().json()["readable"], false);
    peer.call(&pull("T", 0, 0)).refused(16, "forbidden");
    peer.call(&pull("T", 0, 0).with("consumerGroup", "H"))
        .has_code(19);
    assert_eq!(
        peer.call(&ask.with("readable", true)).ok().json()["readable"],
        true
    );
    peer.call(&pull("T", 0, 0)).has_code(19);
}
