//! Pulls: their limits, filters, codes and long polling.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::common::wait_for;
use crate::common::wire::Response;
use crate::support::record::{Record, bodies_in};
use crate::support::requests::*;
use crate::support::single;

/// The next, least and greatest offset, which every answer to a pull carries.
#[track_caller]
fn offsets(response: &Response) -> [u64; 3] {
    assert_eq!(response.text("suggestWhichBrokerId"), "0");
    ["nextBeginOffset", "minOffset", "maxOffset"].map(|key| response.number(key))
}

#[test]
fn the_code_says_where_an_offset_lies() {
    let (_broker, mut peer) = single("");
    for body in ["a", "b", "c"] {
        peer.call(&send("T", 0, body)).ok();
    }
    for (queue, offset, code, expected) in [
        (0, 1, 0, [3, 0, 3]),
        (0, 3, 19, [3, 0, 3]),
        (0, 4, 21, [3, 0, 3]),
        (0, i64::MAX, 21, [3, 0, 3]),
        (0, -1, 21, [0, 0, 3]),
        (1, 0, 19, [0, 0, 0]),
        (1, 1, 21, [0, 0, 0]),
    ] {
        // The second is the lite pull consumer's.
        for request_code in [11, 361] {
            let response = peer.call(&pull("T", queue, offset).code(request_code));
            let response = response.has_code(code);
            assert_eq!(offsets(&response), expected, "{response:?}");
            assert_eq!(response.body.is_empty(), code != 0);
        }
    }
}

#[test]
fn a_pull_is_capped_by_count_and_bytes_but_brings_at_least_one() {
    let (_broker, mut peer) =
        single("maxTransferCountOnMessageInMemory=5 maxTransferBytesOnMessageInMemory=4000");
    for size in [1, 1, 1, 1, 1, 1, 1500, 1500, 1500, 9000] {
        peer.call(&send("T", 0, vec![0; size])).ok();
    }
    for (request, count, next) in [
        (pull("T", 0, 0).with("maxMsgNums", 2), 2, 2),
        (pull("T", 0, 0).with("maxMsgNums", 0), 1, 1),
        (pull("T", 0, 0), 5, 5),
        (pull("T", 0, 0).with("maxMsgBytes", 1), 1, 1),
        (pull("T", 0, 6), 2, 8),
        (pull("T", 0, 9), 1, 10),
    ] {
        let pulled = peer.call(&request).ok();
        let seen = (Record::all_in(&pulled).len(), offsets(&pulled)[0]);
        assert_eq!(seen, (count, next));
    }
}

#[test]
fn tags_filter_and_the_next_offset_passes_what_was_skipped() {
    let (_broker, mut peer) = single("");
    for (tag, body) in [("A", "a"), ("B", "b"), ("标签", "c"), ("", "d")] {
        peer.call(&send_tagged(tag, body)).ok();
    }
    for (tags, code, expected) in [
        ("A", 0, &["a"][..]),
        ("B || 标签", 0, &["b", "c"]),
        ("*", 0, &["a", "b", "c", "d"]),
        ("Z", 20, &[]),
    ] {
        let pulled = peer.call(&pull("T", 0, 0).with("subscription", tags));
        assert_eq!(bodies_in(&pulled), expected);
        assert_eq!(offsets(&pulled.has_code(code)), [4, 0, 4]);
    }
}

#[test]
fn a_held_pull_blocks_nothing_and_wakes_for_its_own_queue() {
    let (_broker, mut peer) = single("");
    let waiting = peer.post(&held_pull(0));
    peer.call(&send("T", 1, "another queue")).ok();
    peer.call(&put_topic("U", 1)).ok();
    assert!(peer.unclaimed.is_empty(), "{:?}", peer.unclaimed);
    peer.call(&send("T", 0, "awaited")).ok();
    assert_eq!(bodies_in(&peer.receive(waiting).ok()), ["awaited"]);
}

#[test]
fn a_held_pull_sleeps_through_other_tags() {
    let (_broker, mut peer) = single("");
    let mut end = 0;
    // A pull that starts after the first send is not held, but told to skip it.
    let woken = wait_for("a pull to be held before both sends", || {
        let waiting = peer.post(&held_pull(end).with("subscription", "A"));
        peer.call(&pull("T", 1, 0)).has_code(19);
        peer.call(&send_tagged("B", "unwanted")).ok();
        peer.call(&pull("T", 0, end)).ok();
        peer.call(&send_tagged("A", "wanted")).ok();
        end += 2;
        Some(peer.receive(waiting)).filter(|response| response.code() != 20)
    });
    assert_eq!(bodies_in(&woken), ["wanted"]);
    assert_eq!(offsets(&woken)[0], end as u64);
}

#[test]
fn a_held_pull_ends_when_its_time_is_up() {
    for (settings, asked_millis) in [
        ("", 200),
        ("longPollingEnable=false shortPollingTimeMills=200", 120_000),
    ] {
        let (_broker, mut peer) = single(settings);
        let start = Instant::now();
        let response = peer.call(&held_pull(0).with("suspendTimeoutMillis", asked_millis));
        assert!(start.elapsed() >= Duration::from_millis(200));
        assert_eq!(offsets(&response.has_code(19)), [0, 0, 0]);
    }
}

#[test]
fn a_pull_without_a_subscription_uses_that_of_the_heartbeat() {
    let (_broker, mut peer) = single("");
    peer.call(&send_tagged("A", "a")).ok();
    peer.call(&send_tagged("B", "b")).ok();
    let bare = |version| {
        let request = pull("T", 0, 0).without("subscription");
        request.with("sysFlag", 0).with("subVersion", version)
    };
    peer.call(&bare(100)).refused(24, "heartbeat");
    peer.call(&heartbeat("c1", "G", "CLUSTERING", "B")).ok();
    assert_eq!(bodies_in(&peer.call(&bare(100)).ok()), ["b"]);
    peer.call(&bare(101)).refused(25, "newer");
}

#[test]
fn a_group_must_exist_and_be_allowed_to_consume() {
    let (_broker, mut peer) = single("autoCreateSubscriptionGroup=false");
    peer.call(&heartbeat("c1", "G", "CLUSTERING", "*")).ok();
    peer.call(&pull("T", 0, 0)).refused(26, "\"G\"");
    peer.call(&commit_offset("T", 0)).refused(26, "\"G\"");
    peer.call(&put_group(json!({"groupName": "G"}))).ok();
    peer.call(&pull("T", 0, 0)).has_code(19);
    let barred = put_group(json!({"groupName": "G", "consumeEnable": false}));
    peer.call(&barred).ok();
    peer.call(&pull("T", 0, 0)).refused(16, "may not consume");
}
