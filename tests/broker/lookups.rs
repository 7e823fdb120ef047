//! Finding messages by key, by unique key and by id.

use std::fs;

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::{Request, Response};
use crate::support::files::{edit, with_extension};
use crate::support::group::{Group, others};
use crate::support::record::{Record, bodies_in};
use crate::support::requests::*;
use crate::support::{read_queue, single};

/// To queue 0 of `T`. Its unique key is `id-` and the body.
fn keyed(body: &str, words: &str) -> Request {
    let id = format!("id-{body}");
    send("T", 0, body).with("i", properties(&[("UNIQ_KEY", &id), ("KEYS", words)]))
}

fn by_key(key: &str) -> Request {
    let fields = json!({
        "topic": "T", "key": key, "maxNum": 64, "beginTimestamp": 0, "endTimestamp": i64::MAX,
        "_UNIQUE_KEY_QUERY": false,
    });
    Request::new(12, fields)
}

fn by_unique_key(key: &str) -> Request {
    by_key(key).with("_UNIQUE_KEY_QUERY", true)
}

fn by_id(offset: impl ToString) -> Request {
    Request::new(33, json!({"topic": "T"})).with("offset", offset)
}

fn ask(node: &Daemon, request: &Request) -> Response {
    node.connect().insist(request)
}

/// Without the repeats that retries make.
fn found(node: &Daemon, key: &str) -> Vec<String> {
    let mut bodies = bodies_in(&ask(node, &by_key(key)).ok());
    bodies.dedup();
    bodies
}

/// Sends enough keys to fill a run, which then holds all that was sent before.
fn fill_a_run(node: &Daemon) {
    let words: Vec<_> = (0..5000).map(|number| number.to_string()).collect();
    let (request, mut peer) = (keyed("filler", &words.join(" ")), node.connect());
    for _ in 0..15 {
        peer.insist(&request).ok();
    }
}

fn runs(node: &Daemon) -> Vec<std::path::PathBuf> {
    with_extension(&node.path("store/index"), "run")
}

#[test]
fn a_message_is_found_at_once_by_each_key_and_by_its_id() {
    let (broker, mut peer) = single("");
    peer.call(&keyed("first", "order-1 red")).ok();
    let item = |body, words| batch_item(0, body, &properties(&[("KEYS", words)]));
    let items = [item("second", "red"), item("third", "blue id-first")];
    peer.call(&send_batch(0, items.concat())).ok();

    let mut records = |request: Request| Record::all_in(&peer.call(&request).ok());
    let red = records(by_key("red"));
    let stored = read_queue(&broker, "T", 0);
    assert_eq!(red, stored[..2]);
    assert_eq!(records(by_key("order-1")), stored[..1]);
    assert_eq!(records(by_unique_key("id-first")), stored[..1]);
    assert_eq!(records(by_key("id-first")), stored[2..]);
    assert_eq!(records(by_key("red").with("maxNum", 1)), stored[1..2]);
    for record in &stored {
        let found = records(by_id(record.physical_offset));
        assert_eq!(found, std::slice::from_ref(record));
    }

    let (first, last) = (stored[0].stored_at, stored[2].stored_at);
    let between = |begin: i64, end: i64| {
        let request = by_key("order-1").with("beginTimestamp", begin);
        request.with("endTimestamp", end)
    };
    let hit = peer.call(&between(first, first)).ok();
    assert_eq!(hit.number::<i64>("indexLastUpdateTimestamp"), last);
    let indexed: u64 = hit.number("indexLastUpdatePhyoffset");
    assert_eq!(indexed, stored[2].physical_offset);
    for missing in [
        between(first + 1, i64::MAX),
        between(i64::MIN, first - 1),
        between(i64::MAX, i64::MIN),
        by_key("green"),
        by_unique_key("red"),
        by_key("red").with("topic", "TBW102"),
        by_key("red").with("topic", "Unknown"),
    ] {
        peer.call(&missing).refused(22, "has the key");
    }
    for offset in [-1, 0, stored[0].physical_offset as i64 + 1, i64::MAX] {
        peer.call(&by_id(offset)).refused(1, "no message");
    }
    peer.call(&delete_topic("T")).ok();
    peer.call(&put_topic("T", 2)).ok();
    peer.call(&by_key("red")).has_code(22);
    peer.call(&by_id(stored[0].physical_offset)).has_code(1);
}

#[test]
fn a_reply_has_the_newest_messages_that_fit_its_limits() {
    let (_broker, mut peer) = single("");
    let sent: Vec<_> = (0..70).map(|number| number.to_string()).collect();
    for body in &sent {
        peer.call(&keyed("same", "hot").body(body.as_str())).ok();
    }
    let mut bodies = |request: Request| bodies_in(&peer.call(&request).ok());
    assert_eq!(bodies(by_key("hot").with("maxNum", i32::MAX)), sent[6..]);
    assert_eq!(
        bodies(by_unique_key("id-same").with("maxNum", 1)),
        sent[38..]
    );
    assert_eq!(bodies(by_key("id-same")), sent[6..]);

    for letter in *b"abcde" {
        let body = vec![letter; 4 << 20];
        peer.call(&keyed("large", "large").body(body)).ok();
    }
    let large = Record::all_in(&peer.call(&by_key("large")).ok());
    let letters: Vec<_> = large.iter().map(|record| record.body[0]).collect();
    assert_eq!(letters, b"cde");
}

#[test]
fn lookups_are_refused_by_name() {
    let (mut broker, mut peer) = single("");
    peer.call(&keyed("body", "key")).ok();
    fill_a_run(&broker);
    let id = by_id(read_queue(&broker, "T", 0)[0].physical_offset);
    for field in ["topic", "key", "maxNum", "beginTimestamp", "endTimestamp"] {
        peer.call(&by_key("key").without(field)).refused(29, field);
    }
    let none = by_key("key").with("maxNum", 0);
    peer.call(&none).refused(29, "maxNum");

    peer.call(&put_topic("T", 2).with("perm", 2)).ok();
    for request in [&by_key("key"), &id] {
        peer.call(request).refused(16, "does not permit reading");
    }
    peer.call(&put_topic("T", 2)).ok();

    broker.stop();
    broker.set("brokerPermission=2").start();
    for request in [&by_key("key"), &id] {
        ask(&broker, request).refused(16, "brokerPermission");
    }

    broker.stop();
    broker
        .set("brokerPermission=6 messageIndexEnable=false")
        .start();
    ask(&broker, &by_key("key")).refused(16, "messageIndexEnable");
    ask(&broker, &id).ok();
    wait_until("the index to go", || !broker.path("store/index").exists());
    ask(&broker, &keyed("meanwhile", "key")).ok();
    broker.stop();
    broker.set("messageIndexEnable=true").start();
    assert_eq!(found(&broker, "key"), ["body", "meanwhile"]);
}

#[test]
fn keys_outlive_a_kill_and_the_loss_of_their_files() {
    let (mut broker, mut peer) = single("");
    peer.call(&keyed("in a run", "key")).ok();
    fill_a_run(&broker);
    peer.call(&keyed("in memory", "key")).ok();
    let wipe = |node: &Daemon| fs::remove_dir_all(node.path("store/index")).unwrap();
    let harms: [&dyn Fn(&Daemon); 4] = [
        &|_| {},
        &wipe,
        &|node| edit(&runs(node)[0], |bytes| bytes[4096..].fill(0)),
        &|node| edit(&runs(node)[0], |bytes| bytes.truncate(9000)),
    ];
    for harm in harms {
        assert_eq!(found(&broker, "key"), ["in a run", "in memory"]);
        wait_until("one run to remain", || runs(&broker).len() == 1);
        broker.kill();
        harm(&broker);
        broker.start();
    }
    assert_eq!(found(&broker, "key"), ["in a run", "in memory"]);
    wipe(&broker);
    assert_eq!(found(&broker, "key"), ["in a run", "in memory"]);
}

#[test]
fn every_replica_finds_what_any_has_acknowledged_and_one_alone_never_says_no() {
    let mut group = Group::start("");
    let mut expected = Vec::new();
    for round in 0..3 {
        let leader = group.leader();
        group[leader].kill();
        expected.push(format!("round {round}"));
        let request = keyed(&expected[round], "key");
        ask(&group[others(leader)[0]], &request).ok();
        group[leader].start();
        // A node that is cut off gives the older messages that it has.
        ask(&group[leader], &max_offset("T", 0)).ok();
        ask(&group[others(leader)[1]], &max_offset("T", 0)).ok();
        for node in group.three() {
            assert_eq!(found(node, "key"), expected);
        }
    }
    let first = group.agreed_queue(0).remove(0);
    let id = by_id(first.physical_offset);
    for node in group.three() {
        let found = Record::all_in(&ask(node, &id).ok());
        assert_eq!(found, std::slice::from_ref(&first));
    }

    group[1].kill();
    group[2].kill();
    assert_eq!(found(&group[0], "key"), expected);
    ask(&group[0], &id).ok();
    for request in [by_key("other"), by_id(i64::MAX)] {
        group[0].connect().call(&request).has_code(14);
    }
}

#[test]
fn expired_keys_go_and_a_node_that_missed_the_trim_finds_the_rest() {
    let mut group =
        Group::start("mappedFileSizeCommitLog=16384 cleanResourceInterval=50 deleteWhen=*");
    ask(&group[0], &keyed("old", "key")).ok();
    fill_a_run(&group[0]);
    for node in group.three() {
        ask(node, &max_offset("T", 0)).ok();
        assert_eq!(found(node, "key"), ["old"]);
        assert!(!runs(node).is_empty());
    }
    let old = by_id(group.agreed_queue(0)[0].physical_offset);
    let restart_two = |group: &mut Group, settings| {
        (0..2).for_each(|number| group[number].kill());
        (0..2).for_each(|number| group[number].set(settings).start());
    };
    group[2].kill();
    restart_two(&mut group, "fileReservedTime=1s");
    for _ in 0..20 {
        ask(&group[0], &send("T", 1, [b'.'; 8000])).ok();
    }
    for number in 0..2 {
        wait_until("the run and what follows it to go", || {
            let start = ask(&group[number], &min_offset("T", 1)).ok();
            start.number::<u64>("offset") > 0 && runs(&group[number]).is_empty()
        });
    }
    restart_two(&mut group, "fileReservedTime=72");
    ask(&group[0], &keyed("new", "key")).ok();
    group[2].start();
    group.converge();
    for node in group.three() {
        assert_eq!(found(node, "key"), ["new"]);
        ask(node, &by_unique_key("id-old")).has_code(22);
        node.connect().call(&old).refused(1, "no message");
        wait_until("the run to go", || runs(node).is_empty());
    }
}
