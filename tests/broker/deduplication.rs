//! A topic that asks for it stores a client's retry once.

use crate::common::daemon::Daemon;
use crate::common::wire::Request;
use crate::support::group::{Group, others};
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::{bodies, single};

fn keyed(queue: i32, key: &str, body: &str) -> Request {
    send("T", queue, body).with("i", properties(&[("UNIQ_KEY", key)]))
}

fn set_attribute(change: &str) -> Request {
    put_topic("T", 2).with("attributes", change)
}

/// The queue, the offset, and the position in the log with which a message id ends.
fn place(node: &Daemon, send: &Request) -> [String; 3] {
    let ack = node.connect().insist(send).ok();
    [
        ack.text("queueId"),
        ack.text("queueOffset"),
        &ack.text("msgId")[16..],
    ]
    .map(String::from)
}

#[test]
fn a_retry_gets_the_first_copys_place_across_failovers_and_restarts() {
    let mut group = Group::start("");
    group[0]
        .connect()
        .insist(&set_attribute("+deduplicate=true"))
        .ok();
    let leader = group.leader();
    let first = place(&group[leader], &keyed(0, "A", "once"));
    // A client's retry goes to the next queue.
    let retry = keyed(1, "A", "once");

    group[leader].kill();
    for survivor in others(leader) {
        assert_eq!(place(&group[survivor], &retry), first);
    }
    group[leader].start();
    for end in [Daemon::kill, Daemon::stop] {
        group.nodes.iter_mut().for_each(end);
        group.start_stopped();
        assert_eq!(place(&group[leader], &retry), first);
    }

    place(&group[leader], &keyed(0, "B", "once"));
    place(&group[leader], &keyed(0, "A", "another body"));
    let stored: Vec<_> = group.agreed_queue(0).iter().map(Record::text).collect();
    assert_eq!(stored, ["once", "once", "another body"]);
    assert_eq!(group.agreed_queue(1), []);
}

#[test]
fn it_is_off_unless_the_attribute_is_true() {
    let (broker, mut peer) = single("");
    let send_twice = |body| [(); 2].map(|()| place(&broker, &keyed(0, body, body)));
    send_twice("before");
    peer.call(&set_attribute("+deduplicate=yes"))
        .refused(29, "must be true or false");
    peer.call(&set_attribute("+deduplicate=true")).ok();
    send_twice("during");
    peer.call(&set_attribute("-deduplicate")).ok();
    send_twice("after");
    assert_eq!(
        bodies(&broker),
        ["before", "before", "during", "after", "after"]
    );
}
