//! Request-reply.

use crate::common::wire::{Peer, Request};
use crate::support::group::Group;
use crate::support::requests::*;
use crate::support::{read_queue, single};

const REPLY_TOPIC: &str = "DefaultCluster_REPLY_TOPIC";

fn reply(to: &str) -> Request {
    let pairs = [
        ("REPLY_TO_CLIENT", to),
        ("CORRELATION_ID", "7"),
        ("MSG_TYPE", "reply"),
    ];
    send_with("pong", &pairs).with("b", REPLY_TOPIC).code(325)
}

fn take_reply(requester: &mut Peer) {
    let pushed = requester.notice().has_code(326);
    assert_eq!(pushed.body, b"pong");
    assert!(pushed.text("properties").contains("CORRELATION_ID\u{1}7"));
    requester.accept(&pushed);
}

#[test]
fn a_reply_reaches_a_requester_on_its_own_connection_under_both_codes() {
    let (broker, mut peer) = single("");
    peer.call(&reply("nobody"))
        .refused(1, "\"nobody\" is not connected");
    peer.call(&reply("")).refused(13, "REPLY_TO_CLIENT");
    // The request itself says who is asking, without a heartbeat.
    peer.call(&send_with("ping", &[("REPLY_TO_CLIENT", "me")]))
        .ok();
    let long_names = serde_json::json!({
        "topic": REPLY_TOPIC, "queueId": 0,
        "properties": properties(&[("REPLY_TO_CLIENT", "me"), ("CORRELATION_ID", "7")]),
    });
    for reply in [reply("me"), Request::new(324, long_names).body("pong")] {
        let sent = peer.post(&reply);
        take_reply(&mut peer);
        peer.receive(sent).ok();
    }
    assert_eq!(read_queue(&broker, REPLY_TOPIC, 0).len(), 2);
}

#[test]
fn a_reply_reaches_a_requester_on_another_node() {
    let group = Group::start("storeReplyMessageEnable=false");
    let mut requester = group[0].connect();
    requester.insist(&producer_heartbeat("far", "P")).ok();
    requester.insist(&put_topic(REPLY_TOPIC, 1)).ok();
    group.converge();
    for number in [1, 2] {
        let mut responder = group[number].connect();
        let sent = responder.post(&reply("far"));
        take_reply(&mut requester);
        responder.receive(sent).ok();
        responder
            .call(&reply("nobody"))
            .refused(1, "is not connected");
    }
    assert_eq!(read_queue(&group[0], REPLY_TOPIC, 0), []);
}

#[test]
fn a_client_that_passed_the_request_on_does_not_keep_the_reply_from_the_requester() {
    let group = Group::start("");
    let (mut requester, mut middle) = (group[0].connect(), group[1].connect());
    requester.insist(&producer_heartbeat("far", "P")).ok();
    middle.insist(&put_topic(REPLY_TOPIC, 1)).ok();
    middle
        .insist(&send_with("ping", &[("REPLY_TO_CLIENT", "far")]))
        .ok();
    middle.post(&reply("far"));
    take_reply(&mut middle);
    take_reply(&mut requester);
}
