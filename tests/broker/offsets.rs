//! A queue's bounds and times, and a group's progress in it.

use serde_json::json;

use crate::common::wait_until;
use crate::common::wire::{Peer, Request};
use crate::support::requests::*;
use crate::support::{read_queue, single, status};

#[track_caller]
fn offset(peer: &mut Peer, request: &Request) -> usize {
    peer.call(request).ok().number("offset")
}

#[test]
fn offsets_are_found_by_bound_and_by_time() {
    let (broker, mut peer) = single("");
    let about = |code, queue| Request::new(code, json!({"topic": "T", "queueId": queue}));
    let mut times = Vec::new();
    // The messages of a batch share their time.
    wait_until("three store times", || {
        peer.call(&send_batch(0, batch_item(0, "m", "").repeat(2)))
            .ok();
        let records = read_queue(&broker, "T", 0);
        times = records.iter().map(|record| record.stored_at).collect();
        times.chunk_by(i64::eq).count() >= 3
    });
    assert_eq!(offset(&mut peer, &about(31, 0)), 0);
    assert_eq!(offset(&mut peer, &about(30, 0)), times.len());
    let earliest = peer.call(&about(32, 0)).ok();
    assert_eq!(earliest.number::<i64>("timestamp"), times[0]);

    let near = times.iter().flat_map(|time| [time - 1, *time, time + 1]);
    for time in near.chain([0, i64::MAX]) {
        let lower = about(29, 0).with("timestamp", time);
        let first = times.iter().position(|&stored| stored >= time);
        assert_eq!(offset(&mut peer, &lower), first.unwrap_or(times.len()));
        let upper = lower.with("boundaryType", "UPPER");
        let last = times.iter().rposition(|&stored| stored <= time);
        assert_eq!(offset(&mut peer, &upper), last.unwrap_or(0));
    }

    for code in [29, 30, 31] {
        assert_eq!(offset(&mut peer, &about(code, 1).with("timestamp", 5)), 0);
    }
    assert_eq!(peer.call(&about(32, 1)).ok().text("timestamp"), "-1");
}

#[test]
fn a_new_group_reads_a_young_queue_from_its_start() {
    let (_broker, mut peer) = single("");
    peer.call(&send("T", 0, "m")).ok();
    peer.call(&group_offset("T")).refused(22, "no offset");
    let by_default = group_offset("T").without("setZeroIfNotFound");
    assert_eq!(offset(&mut peer, &by_default), 0);
}

#[test]
fn the_last_commit_wins_however_it_came() {
    let (_broker, mut peer) = single("");
    peer.call(&commit_offset("T", 5)).ok();
    assert_eq!(offset(&mut peer, &group_offset("T")), 5);
    peer.post(&commit_offset("T", 9).oneway());
    peer.post(&commit_offset("T", 3).oneway());
    assert_eq!(offset(&mut peer, &group_offset("T")), 3);

    let carrying = pull("T", 0, 0).with("commitOffset", 7);
    peer.call(&carrying).has_code(19);
    assert_eq!(offset(&mut peer, &group_offset("T")), 3);
    peer.call(&carrying.with("sysFlag", 5)).has_code(19);
    assert_eq!(offset(&mut peer, &group_offset("T")), 7);

    for (key, other) in [("consumerGroup", "H"), ("queueId", "1")] {
        peer.call(&group_offset("T").with(key, other)).has_code(22);
    }
}

#[test]
fn an_idle_consumer_does_not_grow_the_log() {
    let (broker, mut peer) = single("");
    peer.call(&commit_offset("T", 5)).ok();
    let before = status(&broker).log_end;
    for _ in 0..10 {
        peer.post(&commit_offset("T", 5).oneway());
        assert_eq!(offset(&mut peer, &group_offset("T")), 5);
    }
    assert_eq!(status(&broker).log_end, before);
}

#[test]
fn a_clean_stop_keeps_one_way_commits() {
    let (mut broker, mut peer) = single("");
    peer.post(&commit_offset("T", 5).oneway());
    peer.call(&max_offset("T", 0)).ok();
    drop(peer);
    broker.stop();
    broker.start();
    assert_eq!(offset(&mut broker.connect(), &group_offset("T")), 5);
}

#[test]
fn deleting_a_group_drops_its_offsets_only_if_asked() {
    let (_broker, mut peer) = single("");
    let delete = Request::new(207, json!({"groupName": "G"}));
    peer.call(&commit_offset("T", 5)).ok();
    peer.call(&delete).ok();
    peer.call(&group_config("G")).refused(26, "\"G\"");
    assert_eq!(offset(&mut peer, &group_offset("T")), 5);
    for flag in ["cleanOffset", "removeOffset"] {
        peer.call(&commit_offset("T", 5)).ok();
        peer.call(&delete.clone().with(flag, true)).ok();
        peer.call(&group_offset("T")).has_code(22);
    }
}
