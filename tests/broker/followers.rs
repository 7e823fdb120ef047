//! Any node takes any request.

use crate::common::wait_until;
use crate::support::group::{Group, others};
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::status;

#[test]
fn a_follower_forwards_sends_in_the_order_of_their_connection() {
    let group = Group::start("");
    let mut acknowledged = Vec::new();
    let mut sent = 0..;
    wait_until("a round that no election disturbs", || {
        let node = &group[others(group.leader())[0]];
        let before = status(node);
        let mut peer = node.connect();
        let post = |number: u32| {
            // Sizes vary, so that the sends make up entries of all lengths.
            let body = format!("{number}{}", " ".repeat(number as usize % 7 * 1000));
            (peer.post(&send("T", 0, body.as_str())), body)
        };
        let posted: Vec<_> = sent.by_ref().take(400).map(post).collect();
        let mut all_taken = true;
        for (opaque, body) in posted {
            match peer.receive(opaque) {
                response if response.asks_for_retry() => all_taken = false,
                response => acknowledged.push((response.ok().number("queueOffset"), body)),
            }
        }
        all_taken && before.role == "follower" && status(node).term == before.term
    });
    assert!(acknowledged.is_sorted_by(|(a, _): &(usize, _), (b, _)| a < b));
    let records = group.agreed_queue(0);
    for (offset, body) in acknowledged {
        assert_eq!(records[offset].text(), body);
    }
}

#[test]
fn a_send_to_any_node_wakes_the_pulls_held_on_every_node() {
    let group = Group::start("");
    for (number, node) in group.nodes.iter().enumerate() {
        let end = group.agreed_queue(0).len() as i64;
        let waiting = group.three().map(|node| {
            let mut consumer = node.connect();
            consumer.insist(&pull("T", 0, end)).has_code(19);
            (consumer.post(&held_pull(end)), consumer)
        });
        let body = format!("through node {number}");
        node.connect().insist(&send("T", 0, body.as_str())).ok();
        for (opaque, mut consumer) in waiting {
            assert_eq!(bodies_in(&consumer.receive(opaque).ok())[0], body);
        }
    }
}

#[test]
fn what_one_node_confirms_the_next_one_knows() {
    let group = Group::start("");
    let mut peers = group.three().map(|node| node.connect());
    for round in 0..12 {
        let topic = format!("U{round}");
        let [first, second, third] = &mut peers;
        first.insist(&put_topic(&topic, 6)).ok();
        // A node that took the topic for missing would create it with too few queues.
        let sent = second.insist(&send(&topic, 5, "m")).ok();
        let end = third.insist(&max_offset(&topic, 5)).ok();
        assert!(end.number::<u64>("offset") > sent.number("queueOffset"));
        first.insist(&commit_offset(&topic, round)).ok();
        let offset = second.insist(&group_offset(&topic)).ok();
        assert_eq!(offset.number::<i64>("offset"), round);
        peers.rotate_left(1);
    }
}

#[test]
fn a_follower_holds_a_send_until_there_is_a_leader_again() {
    let mut group = Group::start("leaderWaitMillis=50000");
    wait_until("a send whose outcome is known", || {
        group.start_stopped();
        group.converge();
        let leader = group.leader();
        let [holder, voter] = others(leader);
        // With two nodes down, the election cannot end before the send has arrived.
        group[voter].kill();
        group[leader].kill();
        let mut peer = group[holder].connect();
        let held = peer.post(&send("T", 0, "held"));
        peer.call(&consumer_list("G")).refused(1, "no consumer");
        group[voter].start();
        // Code 1 says that the send went to a leader that died or was deposed.
        let response = peer.receive(held);
        response.code() != 1 && response.ok().text("queueId") == "0"
    });
    assert_eq!(group.agreed_bodies(), ["held"]);
}
