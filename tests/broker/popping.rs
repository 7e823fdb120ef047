//! POP over the remoting protocol.

use std::collections::BTreeSet;
use std::thread;

use serde_json::{Value, json};

use crate::common::wait_until;
use crate::common::wire::{Peer, Request, Response};
use crate::support::accounts::{as_user, protected};
use crate::support::group::{Group, others};
use crate::support::record::{Record, bodies_in};
use crate::support::requests::*;
use crate::support::*;

const EMPTY: i64 = 210;
const STALE: i64 = 208;

fn held_pop() -> Request {
    pop().with("pollTime", 120_000)
}

pub fn ack(popped: &Response, record: &Record) -> Request {
    let (stamp, queue, offset) = (popped.text("popTime"), record.queue, record.offset);
    let fields = json!({
        "consumerGroup": "G", "topic": "T", "queueId": queue, "offset": offset,
        "extraInfo": format!("{offset} {stamp} 0 0 0 broker-a {queue} {offset}"),
    });
    Request::new(200_051, fields)
}

fn ack_first(popped: &Response) -> Request {
    ack(popped, &Record::all_in(popped)[0])
}

fn hide_first(popped: &Response, millis: u64) -> Request {
    ack_first(popped)
        .code(200_053)
        .with("invisibleTime", millis)
}

fn batch_ack(popped: &Response, start: u64, bits: &str) -> Request {
    let stamp: i64 = popped.number("popTime");
    let run = json!({"c": "G", "t": "T", "r": "0", "q": 0, "so": start, "pt": stamp, "b": bits});
    Request::new(200_151, json!({})).body(json!({"acks": [run]}).to_string())
}

fn fill(peer: &mut Peer, bodies: &[&str]) {
    bodies
        .iter()
        .for_each(|body| drop(peer.insist(&send("T", 0, *body)).ok()));
}

fn offset(peer: &mut Peer) -> u64 {
    peer.insist(&group_offset("T")).ok().number("offset")
}

#[test]
fn a_lease_hides_a_message_until_it_is_changed_and_acks_move_the_offset() {
    let (_broker, mut peer) = single("");
    fill(&mut peer, &["a", "b", "c"]);
    let first = peer.call(&pop()).ok();
    assert_eq!(bodies_in(&first), ["a", "b", "c"]);
    peer.call(&pop()).has_code(EMPTY);
    peer.call(&batch_ack(&first, 0, "Bg==")).ok();
    assert_eq!(offset(&mut peer), 0);

    let waiting = peer.post(&held_pop());
    peer.call(&hide_first(&first, 30)).ok();
    let second = peer.receive(waiting).ok();
    let again = &Record::all_in(&second)[..];
    assert_eq!(
        (again.len(), again[0].offset, again[0].reconsume_times),
        (1, 0, 1)
    );
    for old in [
        ack_first(&first),
        hide_first(&first, 0),
        batch_ack(&first, 0, "AQ=="),
    ] {
        peer.call(&old).refused(STALE, "lent again");
    }
    peer.call(&ack_first(&second)).ok();
    peer.call(&ack_first(&second)).ok();
    assert_eq!(offset(&mut peer), 3);
    peer.call(&ack_first(&second).with("offset", 3))
        .has_code(STALE);
}

#[test]
fn a_message_that_runs_out_of_attempts_is_one_dead_letter() {
    let (broker, mut peer) = single("");
    peer.call(&put_group(json!({"groupName": "G", "retryMaxTimes": 1})))
        .ok();
    fill(&mut peer, &["poison"]);
    for attempt in 0..2 {
        let popped = peer.call(&held_pop().with("invisibleTime", 20)).ok();
        assert_eq!(Record::all_in(&popped)[0].reconsume_times, attempt);
    }
    let waiting = peer.post(&held_pop());
    let letters = wait_for_messages(&broker, "%DLQ%G", 1);
    assert_eq!(
        (letters.len(), letters[0].property("RETRY_TOPIC")),
        (1, Some("T"))
    );
    fill(&mut peer, &["next"]);
    assert_eq!(bodies_in(&peer.receive(waiting).ok()), ["next"]);
    assert_eq!(offset(&mut peer), 1);
}

#[test]
fn filters_pass_over_messages_and_compare_whole_tags() {
    let (_broker, mut peer) = single("enablePropertyFilter=true");
    // "Aa" and "BB" have one hash code.
    for tag in ["BB", "Aa", "other", "last"] {
        peer.call(&send_tagged(tag, tag)).ok();
    }
    let tagged = peer
        .call(&held_pop().with("expType", "TAG").with("exp", "Aa"))
        .ok();
    assert_eq!(bodies_in(&tagged), ["Aa"]);
    peer.call(&ack_first(&tagged)).ok();
    assert_eq!(offset(&mut peer), 4);

    let selecting = held_pop()
        .with("consumerGroup", "H")
        .with("expType", "SQL92");
    assert_eq!(
        bodies_in(&peer.call(&selecting.with("exp", "TAGS = 'last'")).ok()),
        ["last"]
    );
}

#[test]
fn an_orderly_group_gets_no_more_of_a_queue_until_it_acknowledges() {
    let (_broker, mut peer) = single("");
    peer.call(&put_group(
        json!({"groupName": "G", "consumeMessageOrderly": true}),
    ))
    .ok();
    fill(&mut peer, &["a", "b"]);
    let one = || held_pop().with("maxMsgNums", 1);
    let first = peer.call(&one()).ok();
    assert_eq!(
        (bodies_in(&first), first.text("reviveQid")),
        (vec!["a".into()], "999")
    );
    peer.call(&send("T", 1, "beside")).ok();
    assert_eq!(bodies_in(&peer.call(&one()).ok()), ["beside"]);
    peer.call(&pop()).has_code(EMPTY);
    let waiting = peer.post(&one());
    peer.call(&ack_first(&first)).ok();
    assert_eq!(bodies_in(&peer.receive(waiting).ok()), ["b"]);
}

#[test]
fn a_repeated_attempt_gets_its_own_batch_and_no_other_queues() {
    let (_broker, mut peer) = single("");
    peer.call(&put_topic("T", 16)).ok();
    for queue in 0..16 {
        peer.call(&send("T", queue, queue.to_string())).ok();
    }
    let attempt = |id| {
        pop()
            .with("order", true)
            .with("maxMsgNums", 1)
            .with("attemptId", id)
    };
    let lost = bodies_in(&peer.call(&attempt("a")).ok());
    for _ in 0..4 {
        assert_eq!(
            bodies_in(&peer.call(&attempt("a").with("pollTime", 9000)).ok()),
            lost
        );
    }
    assert_ne!(bodies_in(&peer.call(&attempt("b")).ok()), lost);
}

#[test]
fn large_messages_come_in_several_replies_and_lose_no_attempt() {
    let (_broker, mut peer) = single("");
    for _ in 0..4 {
        peer.call(&send("T", 0, vec![b'.'; 1 << 20])).ok();
    }
    let mut got = Vec::new();
    while got.len() < 4 {
        let records = Record::all_in(&peer.call(&held_pop()).ok());
        assert!(records.len() <= 2);
        got.extend(records.iter().map(|it| (it.offset, it.reconsume_times)));
    }
    assert_eq!(got, [(0, 0), (1, 0), (2, 0), (3, 0)]);
}

#[test]
fn idle_pops_write_nothing_and_a_crowd_writes_once_for_a_message() {
    let (broker, mut peer) = single("");
    peer.call(&pop()).has_code(EMPTY);
    let before = status(&broker).last_index;
    let crowd: Vec<_> = (0..50).map(|_| peer.post(&held_pop())).collect();
    peer.call(&pop().with("pollTime", 50)).has_code(EMPTY);
    assert_eq!(status(&broker).last_index, before);

    let start = status(&broker).log_end;
    fill(&mut peer, &["only"]);
    wait_until("one of them to get it", || {
        peer.call(&pop());
        peer.unclaimed
            .iter()
            .any(|it| it.code() == 0 && crowd.iter().any(|&id| it.header["opaque"] == id))
    });
    assert!(status(&broker).log_end - start < 1000);
}

#[test]
fn a_new_group_starts_at_the_end_of_a_queue_that_has_been_trimmed() {
    let (broker, mut peer) = single(BRIEF_RETENTION);
    outlast_retention(&broker);
    let at_end = || pop().with("initMode", 1).with("queueId", 1);
    peer.call(&at_end()).has_code(EMPTY);
    assert_eq!(
        peer.call(&group_offset("T").with("queueId", 1))
            .ok()
            .text("offset"),
        peer.call(&max_offset("T", 1)).ok().text("offset")
    );
}

#[test]
fn leases_and_acks_hold_through_a_failover_and_a_restart() {
    let mut group = Group::start("");
    let leader = group.leader();
    let mut peer = group[leader].connect();
    fill(&mut peer, &["leased", "acknowledged"]);
    let (mut leased, one) = (Vec::new(), || held_pop().with("maxMsgNums", 1));
    for _ in 0..2 {
        leased.push(peer.insist(&one()).ok());
    }
    peer.insist(&ack_first(&leased[1])).ok();
    group[leader].kill();
    for number in others(leader) {
        group[number]
            .connect()
            .insist(&pop().with("pollTime", 100))
            .has_code(EMPTY);
    }
    group
        .nodes
        .iter_mut()
        .filter(|it| it.is_running())
        .for_each(|it| it.stop());
    group.start_stopped();
    let mut peer = group[leader].connect();
    peer.insist(&hide_first(&leased[0], 0)).ok();
    assert_eq!(
        bodies_in(&peer.insist(&held_pop()).ok()),
        bodies_in(&leased[0])
    );
    group.converge();
}

#[test]
fn consumers_on_every_node_share_the_messages() {
    let group = Group::start(PATIENT);
    let mut sender = group[0].connect();
    for number in 0..200 {
        sender.insist(&send("T", number % 2, "m")).ok();
    }
    let consume = |mut peer: Peer| {
        let mut got = Vec::new();
        loop {
            let popped = peer.insist(&pop().with("maxMsgNums", 3).with("pollTime", 200));
            if popped.code() == EMPTY {
                return got;
            }
            got.extend(
                Record::all_in(&popped.ok())
                    .iter()
                    .map(|it| (it.queue, it.offset)),
            );
        }
    };
    group.converge();
    let got: Vec<_> = thread::scope(|scope| {
        let peers = (0..6).map(|number| group[number % 3].connect());
        let threads: Vec<_> = peers
            .map(|peer| scope.spawn(move || consume(peer)))
            .collect();
        threads
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    assert!(got.len() > 100, "{}", got.len());
    assert_eq!(BTreeSet::from_iter(&got).len(), got.len());
}

#[test]
fn bad_requests_and_limits_are_named() {
    let (_broker, mut peer) = single("maxPopLeases=2 pullThreadPoolQueueCapacity=1");
    for (key, value, code, cause) in [
        ("maxMsgNums", "33", 29, "1 to 32"),
        ("invisibleTime", "0", 29, "invisible time"),
        ("invisibleTime", "43200001", 29, "12 hours"),
        ("queueId", "2", 29, "out of range"),
        ("topic", "absent", 17, "does not exist"),
        ("topic", "%LMQ%a", 29, "light queue"),
        ("consumerGroup", "a b", 29, "illegal character"),
        ("expType", "SQL92", 1, "enablePropertyFilter"),
    ] {
        peer.call(&pop().with(key, value)).refused(code, cause);
    }
    fill(&mut peer, &["a", "b", "c"]);
    let popped = peer.call(&pop().with("maxMsgNums", 2)).ok();
    peer.call(&pop()).refused(2, "maxPopLeases");
    peer.call(&ack_first(&popped).with("extraInfo", "x"))
        .refused(29, "no handle");
    peer.call(&batch_ack(&popped, 0, "!")).refused(29, "Base64");
    peer.call(&batch_ack(&popped, 0, ""))
        .refused(29, "no message");
    peer.call(&batch_ack(&popped, 0, &"////".repeat(200)))
        .refused(29, "4096");
    peer.call(&ack_first(&popped)).ok();
    assert_eq!(bodies_in(&peer.call(&pop()).ok()), ["c"]);

    let held = [(); 2].map(|()| peer.post(&held_pop()));
    wait_until("one of two held pops to be refused", || {
        peer.call(&max_offset("T", 0));
        (peer.unclaimed.iter())
            .any(|it| it.code() == 209 && held.iter().any(|&id| it.header["opaque"] == id))
    });
}

fn assignment(client: &str) -> Request {
    let body =
        json!({"topic": "T", "consumerGroup": "G", "clientId": client, "strategyName": "AVG"});
    Request::new(400, json!({})).body(body.to_string())
}

fn set_mode(mode: &str) -> Request {
    let body = json!({"topic": "T", "consumerGroup": "G", "mode": mode});
    Request::new(401, json!({})).body(body.to_string())
}

#[test]
fn the_request_mode_decides_what_is_assigned() {
    let names = name_server();
    let (broker, mut a) = single(&format!("namesrvAddr={}", names.addr()));
    let mut b = broker.connect();
    a.call(&heartbeat("a", "G", "CLUSTERING", "*")).ok();
    b.call(&heartbeat("b", "G", "CLUSTERING", "*")).ok();
    wait_until("the topic's route", || b.call(&assignment("b")).code() == 0);
    let mut assigned = || b.call(&assignment("b")).ok().json()["messageQueueAssignments"].clone();
    let only = |mode: &str, id: i32| -> Value {
        json!([{"mode": mode, "messageQueue": {"topic": "T", "brokerName": "broker-a", "queueId": id}}])
    };
    assert_eq!(assigned(), only("PULL", 1));
    a.call(&set_mode("POP")).ok();
    assert_eq!(assigned(), only("POP", -1));
    a.call(&set_mode("PULL")).ok();
    assert_eq!(assigned(), only("PULL", 1));
    a.call(&set_mode("PUSH")).refused(29, "not PULL or POP");
}

#[test]
fn every_request_needs_the_topic_and_the_group() {
    let (broker, mut admin) = protected("");
    fill(&mut admin, &["a"]);
    let (mut reader, mut other) = (as_user(&broker, "reader"), as_user(&broker, "other"));
    other.call(&pop()).refused(16, "may not");
    reader
        .call(&pop().with("consumerGroup", "H"))
        .refused(16, "may not");
    let popped = reader.call(&pop()).ok();
    other.call(&assignment("a")).refused(16, "may not");
    for request in [
        hide_first(&popped, 9999),
        batch_ack(&popped, 0, "AQ=="),
        ack_first(&popped),
    ] {
        other.call(&request).refused(16, "may not");
        reader.call(&request).ok();
    }
    reader.call(&set_mode("POP")).refused(16, "for admins");
}
