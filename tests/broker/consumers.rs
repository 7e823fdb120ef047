//! Heartbeats, the members of a group, and the notices that make them rebalance.

use serde_json::{Value, json};

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::{Peer, Request};
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::single;

fn beat(client: &str) -> Request {
    heartbeat(client, "G", "CLUSTERING", "*")
}

fn members(peer: &mut Peer) -> Value {
    peer.call(&consumer_list("G")).json()["consumerIdList"].clone()
}

#[track_caller]
fn expect_notice(peer: &mut Peer) {
    let notice = peer.notice().has_code(40);
    assert_eq!(notice.text("consumerGroup"), "G");
    assert_eq!(notice.header["flag"], 2, "a notice is one-way");
}

fn join(broker: &Daemon, client: &str) -> Peer {
    let mut peer = broker.connect();
    peer.call(&beat(client)).ok();
    expect_notice(&mut peer);
    peer
}

#[test]
fn a_heartbeat_creates_the_group_and_its_retry_topic() {
    let (broker, mut peer) = single("");
    peer.call(&consumer_list("G")).refused(1, "no consumer");
    let producer = json!({"clientID": "p", "producerDataSet": [{"groupName": "G"}]});
    peer.call(&beat("").body(producer.to_string())).ok();
    peer.call(&group_config("G")).has_code(26);

    let _member = join(&broker, "c1");
    let group = peer.call(&group_config("G")).ok().json();
    assert_eq!(group["retryMaxTimes"], 16);
    let retry = peer.call(&topic_config("%RETRY%G")).ok().json();
    assert_eq!([&retry["readQueueNums"], &retry["perm"]], [1, 6]);
    assert_eq!(members(&mut peer), json!(["c1"]));
}

#[test]
fn members_are_told_when_one_joins_unregisters_or_disconnects() {
    let (broker, mut bystander) = single("");
    let elsewhere = heartbeat("c0", "H", "CLUSTERING", "*");
    bystander.call(&elsewhere).ok();
    bystander.notice();
    let mut first = join(&broker, "c1");
    let mut second = join(&broker, "c2");
    expect_notice(&mut first);
    assert_eq!(members(&mut first), json!(["c1", "c2"]));

    let leave = Request::new(35, json!({"clientID": "c2", "consumerGroup": "G"}));
    second.call(&leave).ok();
    expect_notice(&mut first);
    assert_eq!(members(&mut first), json!(["c1"]));

    let third = join(&broker, "c3");
    expect_notice(&mut first);
    drop(third);
    expect_notice(&mut first);
    assert_eq!(members(&mut first), json!(["c1"]));

    // A heartbeat that changes nothing must not cause a rebalance.
    for (peer, request) in [(&mut first, beat("c1")), (&mut bystander, elsewhere)] {
        peer.call(&request).ok();
        assert!(peer.unclaimed.is_empty(), "{:?}", peer.unclaimed);
    }
}

#[test]
fn a_client_that_reconnects_outlives_its_old_connection() {
    let (broker, _) = single("");
    let old = join(&broker, "c1");
    let mut new = join(&broker, "c1");
    assert_eq!(members(&mut new), json!(["c1"]));
    drop(old);
    expect_notice(&mut new);
    assert_eq!(members(&mut new), json!(["c1"]));
}

#[test]
fn a_silent_member_expires_though_its_connection_stays_open() {
    let (broker, _) = single("channelExpiredTimeout=300");
    let mut silent = join(&broker, "silent");
    let mut lively = join(&broker, "lively");
    wait_until("the silent member to expire", || {
        lively.call(&beat("lively")).ok();
        members(&mut lively) == json!(["lively"])
    });
    wait_until("its next heartbeat to bring it back", || {
        silent.call(&beat("silent")).ok();
        members(&mut silent).to_string().contains("silent")
    });
}

#[test]
fn an_idle_connection_is_closed() {
    let (broker, _) = single("serverChannelMaxIdleTimeSeconds=1");
    broker.connect().wait_for_close();
}

#[test]
fn notices_can_be_turned_off_for_a_broker_or_a_group() {
    for (for_broker, for_group) in [(false, true), (true, false)] {
        let (_broker, mut peer) = single(&format!("notifyConsumerIdsChangedEnable={for_broker}"));
        let config = json!({"groupName": "G", "notifyConsumerIdsChangedEnable": for_group});
        peer.call(&put_group(config)).ok();
        peer.call(&beat("c1")).ok();
        assert_eq!(members(&mut peer), json!(["c1"]));
        assert!(peer.unclaimed.is_empty(), "{:?}", peer.unclaimed);
    }
}

#[test]
fn each_broadcast_member_reads_everything_if_the_group_allows_it() {
    let (broker, mut admin) = single("");
    admin.call(&send("T", 0, "for all")).ok();
    let bare_pull = pull("T", 0, 0).with("sysFlag", 0);
    let mut consumers = ["c1", "c2"].map(|client| {
        let mut peer = broker.connect();
        peer.call(&heartbeat(client, "G", "BROADCASTING", "*")).ok();
        assert_eq!(bodies_in(&peer.call(&bare_pull).ok()), ["for all"]);
        peer
    });
    let barred = put_group(json!({"groupName": "G", "consumeBroadcastEnable": false}));
    admin.call(&barred).ok();
    consumers[0].call(&bare_pull).refused(16, "broadcast");
    consumers[1].call(&beat("c2")).ok();
    consumers[1].call(&bare_pull).ok();
}
