//! What was acknowledged survives the loss of any node, and nothing else is ever served.

use std::fs;

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wait_for;
use crate::support::files::places_of;
use crate::support::group::{Group, others};
use crate::support::load::{Load, Shape};
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::status;

/// Segments roll and checkpoints are written while nodes die.
const BUSY_STORE: &str = "mappedFileSizeCommitLog=65536 checkpointIntervalMillis=200";
const LOAD: Shape = Shape {
    queues: 2,
    largest_batch: 3,
    body_bytes: 100,
};

fn check_under_load(fault: impl Fn(&mut Group, &Load)) {
    let mut group = Group::start(BUSY_STORE);
    let load = Load::start(group.nodes.iter().map(Daemon::addr), LOAD);
    for _ in 0..3 {
        load.wait_for_more(200);
        fault(&mut group, &load);
        group.start_stopped();
    }
    load.wait_for_more(200);
    let acks = load.finish();
    for queue in 0..LOAD.queues {
        acks.check(queue, &group.agreed_queue(queue));
    }
}

#[test]
fn killing_the_leader_under_load_loses_nothing_acknowledged() {
    check_under_load(|group, load| {
        let leader = group.leader();
        group[leader].kill();
        load.wait_for_more(200);
    });
}

#[test]
fn killing_every_node_under_load_loses_nothing_acknowledged() {
    check_under_load(|group, _| {
        // Stopped first, so that no node outlives another by much.
        group.nodes.iter().for_each(Daemon::pause);
        group.nodes.iter_mut().for_each(Daemon::kill);
    });
}

const ORPHAN: &str = "written without a quorum";

/// Leaves one node running: a leader whose log ends in a message that no other node has.
/// Also returns the offset that the message would have.
fn strand_a_write() -> (Group, usize, i64) {
    // A long lease gives the write time to reach the leader before it notices that it is alone.
    let mut group = Group::start("raftElectionMinMillis=500 raftElectionMaxMillis=1000");
    group[0].connect().insist(&send("T", 0, "before")).ok();
    let (old, end) = wait_for("a leader to log a write that it cannot commit", || {
        group.start_stopped();
        let end = group.agreed_queue(0).len() as i64;
        let old = group.leader();
        let mut peer = group[old].connect();
        others(old).into_iter().for_each(|it| group[it].kill());
        let response = peer.call(&send("T", 0, ORPHAN));
        assert!(response.asks_for_retry(), "{response:?}");
        let logged = places_of(&group[old].path("store"), ORPHAN).len() == 1;
        logged.then_some((old, end))
    });
    let stranded = status(&group[old]);
    assert!(stranded.last_index > stranded.applied_index, "{stranded:?}");
    group[old].connect().call(&pull("T", 0, end)).has_code(19);
    (group, old, end)
}

fn move_on_without(group: &mut Group, old: usize) {
    others(old).into_iter().for_each(|it| group[it].start());
    let new = group.leader_among(&others(old));
    group[new].connect().insist(&send("T", 0, "after")).ok();
}

fn assert_orphan_is_gone(group: &Group) {
    assert_eq!(group.agreed_bodies(), ["before", "after"]);
    for node in &group.nodes {
        assert_eq!(places_of(&node.path("store"), ORPHAN), []);
    }
}

#[test]
fn a_resumed_leader_discards_its_tail_and_never_serves_it() {
    let (mut group, old, end) = strand_a_write();
    let mut consumer = group[old].connect();
    let waiting = consumer.post(&held_pull(end).with("maxMsgNums", 1));
    group[old].pause();
    move_on_without(&mut group, old);
    group[old].resume();
    assert_eq!(bodies_in(&consumer.receive(waiting).ok()), ["after"]);
    assert_orphan_is_gone(&group);
}

#[test]
fn a_restarted_leader_discards_its_tail_and_never_serves_it() {
    let (mut group, old, end) = strand_a_write();
    group[old].kill();
    group[old].start();
    assert_eq!(places_of(&group[old].path("store"), ORPHAN).len(), 1);
    group[old].connect().call(&pull("T", 0, end)).has_code(19);
    group[old].kill();
    move_on_without(&mut group, old);
    group[old].start();
    assert_orphan_is_gone(&group);
}

#[test]
fn a_node_without_a_quorum_confirms_nothing_but_serves_what_was_committed() {
    let mut group = Group::start("leaderWaitMillis=100");
    group[0].connect().insist(&send("T", 0, "before")).ok();
    for steps_from_leader in [0, 1] {
        group.start_stopped();
        group.agreed_queue(0);
        let alone = (group.leader() + steps_from_leader) % 3;
        others(alone).into_iter().for_each(|it| group[it].kill());

        let needing_a_quorum = [
            send("T", 1, "alone"),
            put_topic("U", 1),
            delete_topic("V"),
            put_group(json!({"groupName": "H"})),
            commit_offset("T", 1),
            group_offset("T"),
            max_offset("T", 0),
        ];
        let mut peer = group[alone].connect();
        // It cannot know that the offset is out of range, and 21 would rewind the consumer.
        let ahead = peer.post(&pull("T", 0, 1000));
        for opaque in needing_a_quorum.map(|request| peer.post(&request)) {
            let response = peer.receive(opaque);
            assert!(response.asks_for_retry(), "{response:?}");
        }
        let ahead = peer.receive(ahead).has_code(19);
        assert_eq!(ahead.text("nextBeginOffset"), "1000");
        assert_eq!(bodies_in(&peer.call(&pull("T", 0, 0)).ok())[0], "before");
    }
}

#[test]
fn what_was_confirmed_just_before_a_kill_is_there_after_it() {
    let mut group = Group::start("");
    let changes = [
        (put_topic("U", 3), topic_config("U"), "\"readQueueNums\":3"),
        (
            put_group(json!({"groupName": "H", "retryMaxTimes": 5})),
            group_config("H"),
            "\"retryMaxTimes\":5",
        ),
        (commit_offset("U", 7), group_offset("U"), "\"offset\":\"7\""),
        (delete_topic("T"), topic_config("T"), "does not exist"),
    ];
    let check = |node: &Daemon, query, expected| {
        let answer = node.connect().insist(query);
        let answer = format!("{}{}", answer.header, answer.json());
        assert!(answer.contains(expected), "{answer}");
    };
    for (change, query, expected) in &changes {
        let leader = group.leader();
        group[leader].connect().insist(change).ok();
        group[leader].kill();
        for survivor in others(leader) {
            check(&group[survivor], query, *expected);
        }
        group[leader].start();
    }
    group.nodes.iter_mut().for_each(Daemon::kill);
    group.start_stopped();
    for node in &group.nodes {
        for (_, query, expected) in &changes {
            check(node, query, *expected);
        }
    }
    group.converge();
}

/// If it did, it and a node that lags would be a majority that lacks an acknowledged message.
#[test]
fn a_wiped_node_does_not_vote_as_its_former_self() {
    for (keeper, lagging, wiped) in [(0, 1, 2), (2, 0, 1), (1, 2, 0)] {
        let mut group = Group::start("leaderWaitMillis=1500");
        group[lagging].kill();
        group[keeper].connect().insist(&send("T", 0, "kept")).ok();
        group[keeper].kill();
        group[wiped].kill();
        fs::remove_dir_all(group[wiped].path("store")).unwrap();

        group[lagging].start();
        group[wiped].start();
        let usurping = group[lagging].connect().call(&send("T", 0, "usurper"));
        usurping.refused(14, "unavailable");

        group[wiped].kill();
        group[keeper].start();
        assert_eq!(group.agreed_bodies(), ["kept"]);
    }
}
