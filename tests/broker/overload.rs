//! A broker that is given more than it can take.

use std::thread::sleep;
use std::time::Duration;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Peer;
use crate::support::group::Group;
use crate::support::requests::*;
use crate::support::slow_disk::{attach, single_on_slow_disk, stall};
use crate::support::{bodies, position, single, status};

fn post_numbered(peer: &mut Peer, count: usize, width: usize) -> Vec<i32> {
    let post = |number| peer.post(&send("T", 0, format!("{number:width$}")));
    (0..count).map(post).collect()
}

/// While syncs hang, only a full entry may start after these two.
fn fill_the_pipeline(node: &Daemon, peer: &mut Peer) {
    for _ in 0..2 {
        let before = status(node).last_index;
        peer.post(&send("T", 1, "in flight"));
        wait_until("an entry", || status(node).last_index > before);
    }
}

/// Checks that exactly the sends that were not shed are stored, in order. Returns their number.
fn check_stored(node: &Daemon, codes: &[i64]) -> usize {
    assert!(codes.iter().all(|code| [0, 2].contains(code)), "{codes:?}");
    let taken: Vec<_> = (0..codes.len()).filter(|&at| codes[at] == 0).collect();
    let stored: Vec<usize> = bodies(node)
        .iter()
        .map(|it| it.trim().parse().unwrap())
        .collect();
    assert_eq!(stored, taken);
    taken.len()
}

#[test]
fn sends_that_cannot_be_reached_are_shed_and_never_stored() {
    for (settings, width, cause) in [
        (
            "waitTimeMillsInSendQueue=100",
            1,
            "waitTimeMillsInSendQueue",
        ),
        (
            "sendThreadPoolQueueCapacity=5",
            1,
            "sendThreadPoolQueueCapacity",
        ),
        (
            "maxPendingWriteBytes=1048576 waitTimeMillsInSendQueue=3000",
            60_000,
            "maxPendingWriteBytes",
        ),
    ] {
        let (broker, mut peer) =
            single_on_slow_disk(&format!("flushDiskType=SYNC_FLUSH {settings}"));
        let stalled = stall(&broker, "sync");
        fill_the_pipeline(&broker, &mut peer);
        let mut posted = post_numbered(&mut peer, 30, width);
        peer.receive(posted.pop().unwrap()).refused(2, cause);

        // On the same connection, and behind all those sends.
        peer.call(&pull("T", 0, 0)).has_code(19);
        peer.call(&producer_heartbeat("client", "P")).ok();
        peer.call(&topic_config("T")).ok();
        drop(stalled);
        let codes: Vec<_> = posted.iter().map(|&it| peer.receive(it).code()).collect();
        check_stored(&broker, &codes);
    }
}

#[test]
fn with_fast_failure_off_sends_wait() {
    let (broker, mut peer) = single_on_slow_disk(
        "brokerFastFailureEnable=false waitTimeMillsInSendQueue=1 osPageCacheBusyTimeOutMills=1",
    );
    let stalled = stall(&broker, "write");
    let mut posted = Vec::new();
    for number in 0..10 {
        posted.push(peer.post(&send("T", 0, number.to_string())));
        sleep(Duration::from_millis(20));
    }
    drop(stalled);
    let codes: Vec<_> = posted.iter().map(|&it| peer.receive(it).code()).collect();
    assert_eq!(check_stored(&broker, &codes), 10);
}

#[test]
fn a_stuck_write_turns_sends_away_at_once() {
    let (broker, mut peer) = single_on_slow_disk("osPageCacheBusyTimeOutMills=50");
    let (stalled, before) = (stall(&broker, "write"), status(&broker).last_index);
    let first = peer.post(&send("T", 0, "first"));
    wait_until("an entry", || status(&broker).last_index > before);
    // A send that gets past the check is refused for its topic.
    let probe = send("no such topic", 0, "");
    wait_until("the write to count as stuck", || {
        peer.call(&probe).code() == 2
    });
    peer.call(&send("T", 0, "second"))
        .refused(2, "osPageCacheBusyTimeOutMills");
    drop(stalled);
    peer.receive(first).ok();
    assert_eq!(bodies(&broker), ["first"]);
}

fn send_through_a_short_stall(node: &Daemon, all: &[&Daemon], call: &str) {
    let mut peer = node.connect();
    let stalls: Vec<_> = all.iter().map(|node| stall(node, call)).collect();
    let mut posted = Vec::new();
    for _ in 0..5 {
        posted.extend(post_numbered(&mut peer, 100, 1024));
        sleep(Duration::from_millis(100));
    }
    drop(stalls);
    for opaque in posted {
        peer.receive(opaque).ok();
    }
}

#[test]
fn half_a_second_of_stall_fails_no_send_with_default_settings() {
    for (flush, call) in [("ASYNC_FLUSH", "write"), ("SYNC_FLUSH", "sync")] {
        let mut broker = Daemon::broker();
        attach(&mut broker);
        broker.set(&format!("flushDiskType={flush}")).start();
        broker.connect().insist(&put_topic("T", 1)).ok();
        send_through_a_short_stall(&broker, &[&broker], call);
    }
    let mut group = Group::configure("");
    (0..3).for_each(|number| attach(&mut group[number]));
    group.start_stopped();
    let leader = &group[group.leader()];
    leader.connect().insist(&put_topic("T", 1)).ok();
    send_through_a_short_stall(leader, &group.three(), "sync");
}

#[test]
fn a_flood_of_one_kind_of_request_leaves_the_others_alone() {
    let waits = "waitTimeMillsInAdminBrokerQueue=50 waitTimeMillsInHeartbeatQueue=50 waitTimeMillsInPullQueue=50";
    // Each of these hangs on its write.
    let floods = [
        (put_topic("U", 1), "waitTimeMillsInAdminBrokerQueue"),
        (
            heartbeat("client", "NEW", "CLUSTERING", "*"),
            "waitTimeMillsInHeartbeatQueue",
        ),
        (commit_offset("T", 0), "waitTimeMillsInPullQueue"),
    ];
    let shed = [
        put_topic("SHED", 1),
        heartbeat("client", "SHED", "CLUSTERING", "*"),
        commit_offset("T", 1),
    ];
    let probes = [
        topic_config("T"),
        producer_heartbeat("other", "P"),
        max_offset("T", 0),
    ];
    for (flooded, (request, cause)) in floods.iter().enumerate() {
        let (broker, mut peer) = single_on_slow_disk(&format!("flushDiskType=SYNC_FLUSH {waits}"));
        peer.call(&send("T", 0, "kept")).ok();
        peer.call(&commit_offset("T", 0)).ok();
        peer.call(&pull("T", 0, 0)).ok();
        let stalled = stall(&broker, "sync");
        let mut flood: Vec<_> = (0..2500).map(|_| peer.post(request)).collect();
        peer.receive(flood.pop().unwrap()).refused(2, cause);
        peer.call(&shed[flooded]).refused(2, cause);
        let sent = peer.post(&send("T", 1, "taken"));
        peer.call(&pull("T", 0, 0)).ok();
        for (_, probe) in probes.iter().enumerate().filter(|&(at, _)| at != flooded) {
            peer.call(probe).ok();
        }
        drop(stalled);
        peer.receive(sent).ok();
        // Until the flood is answered, its lane has no room for the checks below.
        flood.into_iter().for_each(|it| drop(peer.receive(it)));
        peer.insist(&topic_config("SHED")).has_code(17);
        peer.call(&consumer_list("SHED")).refused(1, "no consumer");
        assert_eq!(peer.insist(&group_offset("T")).ok().text("offset"), "0");
    }
}

#[test]
fn open_pulls_are_bounded() {
    let (_broker, mut peer) = single("pullThreadPoolQueueCapacity=2");
    let held = [peer.post(&held_pull(0)), peer.post(&held_pull(0))];
    peer.call(&held_pull(0))
        .refused(2, "pullThreadPoolQueueCapacity");
    peer.call(&send("T", 0, "wakes them")).ok();
    held.into_iter().for_each(|it| drop(peer.receive(it).ok()));
}

#[test]
fn sends_that_share_an_entry_lie_queue_by_queue_and_keep_their_order() {
    let (broker, mut peer) = single_on_slow_disk("flushDiskType=SYNC_FLUSH");
    let stalled = stall(&broker, "sync");
    fill_the_pipeline(&broker, &mut peer);
    let posted: Vec<_> = (0..20)
        .map(|number| peer.post(&send("T", number % 2, "x")))
        .collect();
    peer.call(&pull("T", 0, 0)).has_code(19);
    drop(stalled);
    let positions: Vec<_> = posted
        .iter()
        .map(|&it| position(&peer.receive(it).ok()))
        .collect();
    let [even, odd] = [0, 1].map(|queue| Vec::from_iter(positions[queue..].iter().step_by(2)));
    assert!(even.is_sorted() && odd.is_sorted());
    assert!(even[9] < odd[0] || odd[9] < even[0], "{positions:?}");
}
