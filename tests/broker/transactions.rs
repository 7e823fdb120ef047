//! Half messages, decisions and check-backs.

use serde_json::json;

use crate::common::wire::{Peer, Request};
use crate::support::group::{Group, others};
use crate::support::record::{Record, bodies_in};
use crate::support::requests::*;
use crate::support::{
    BRIEF_RETENTION, bodies, outlast_retention, position, single, wait_for_messages,
};

const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;
const NO_CHECKS: &str = "transactionTimeOut=3600000";

fn half(body: &str) -> Request {
    send_with(
        body,
        &[("TRAN_MSG", "true"), ("PGROUP", "P"), ("UNIQ_KEY", body)],
    )
    .with("f", 4)
}

/// Returns the request that ends it.
fn begin(peer: &mut Peer, body: &str) -> impl Fn(i32) -> Request + use<> {
    let sent = peer.insist(&half(body)).ok();
    let fields = json!({
        "producerGroup": "P", "tranStateTableOffset": sent.text("queueOffset"),
        "commitLogOffset": position(&sent),
    });
    move |verdict| Request::new(37, fields.clone()).with("commitOrRollback", verdict)
}

#[test]
fn the_first_decision_is_final() {
    let (broker, mut peer) = single(NO_CHECKS);
    let [yes, no, open] = ["yes", "no", "open"].map(|body| begin(&mut peer, body));
    peer.call(&open(0)).ok();
    peer.call(&open(COMMIT).with("producerGroup", "Q"))
        .refused(604, "producerGroup");
    peer.call(&open(COMMIT).with("tranStateTableOffset", 0))
        .refused(604, "tranStateTableOffset");
    peer.call(&open(4)).refused(29, "commitOrRollback");
    assert_eq!(bodies(&broker), [""; 0]);

    let posted = [
        yes(COMMIT),
        no(ROLLBACK),
        yes(ROLLBACK),
        no(COMMIT),
        yes(COMMIT),
    ]
    .map(|end| peer.post(&end));
    assert_eq!(
        posted.map(|opaque| peer.receive(opaque).code()),
        [0, 0, 604, 604, 604]
    );
    let [committed] = &wait_for_messages(&broker, "T", 1)[..] else {
        panic!("more than one")
    };
    assert_eq!((&*committed.text(), committed.sys_flag), ("yes", COMMIT));
    assert_ne!(committed.prepared_offset, 0);
    assert_eq!(committed.property("TRAN_MSG"), None);
    peer.call(&send_back(committed.prepared_offset, -1))
        .refused(1, "no message at offset");
}

#[test]
fn decisions_and_open_transactions_survive_a_failover() {
    let mut group = Group::start(NO_CHECKS);
    let leader = group.leader();
    let mut peer = group[leader].connect();
    let [yes, no, open] = ["yes", "no", "open"].map(|body| begin(&mut peer, body));
    peer.insist(&yes(COMMIT));
    peer.insist(&no(ROLLBACK));
    group[leader].kill();
    for survivor in others(leader) {
        let mut peer = group[survivor].connect();
        peer.insist(&yes(COMMIT)).has_code(604);
        peer.insist(&no(COMMIT)).has_code(604);
        peer.insist(&open(COMMIT));
    }
    group[leader].start();
    assert_eq!(
        group
            .agreed_queue(0)
            .iter()
            .map(Record::text)
            .collect::<Vec<_>>(),
        ["yes", "open"]
    );
}

#[test]
fn a_producer_on_any_node_is_asked_once_the_sender_is_gone() {
    let group = Group::start(
        "transactionTimeOut=500 transactionCheckInterval=200 transactionCheckMax=1000",
    );
    let leader = group.leader();
    let _ = begin(&mut group[leader].connect(), "m");
    let mut other = group[others(leader)[0]].connect();
    other.insist(&producer_heartbeat("other", "P")).ok();
    let question = other.notice().has_code(39);
    let shown = &Record::all_in(&question)[0];
    assert_eq!((&*shown.topic, shown.property("PGROUP")), ("T", Some("P")));
    assert_eq!(question.text("transactionId"), "m");
    let answer = json!({
        "producerGroup": "P", "commitOrRollback": COMMIT, "fromTransactionCheck": true,
        "tranStateTableOffset": question.text("tranStateTableOffset"),
        "commitLogOffset": question.text("commitLogOffset"),
    });
    other.insist(&Request::new(37, answer));
    assert_eq!(group.agreed_bodies(), ["m"]);
}

#[test]
fn an_undecided_transaction_is_given_up_after_the_last_check() {
    let (broker, mut peer) =
        single("transactionTimeOut=0 transactionCheckInterval=50 transactionCheckMax=3");
    let end = begin(&mut peer, "m");
    for times in ["1", "2", "3"] {
        let shown = &Record::all_in(&peer.notice().has_code(39))[0];
        assert_eq!(shown.property("TRANSACTION_CHECK_TIMES"), Some(times));
    }
    let abandoned = &wait_for_messages(&broker, "TRANS_CHECK_MAX_TIME_TOPIC", 1)[0];
    assert_eq!(abandoned.property("REAL_TOPIC"), Some("T"));
    peer.call(&end(COMMIT)).has_code(604);
    assert!(peer.unclaimed.is_empty(), "{:?}", peer.unclaimed);
    assert_eq!(bodies(&broker), [""; 0]);
}

#[test]
fn an_open_transaction_outlasts_retention() {
    let (mut broker, mut peer) = single(&format!(
        "{BRIEF_RETENTION} {NO_CHECKS} maxOpenTransactions=1"
    ));
    let end = begin(&mut peer, "old");
    peer.call(&half("too many"))
        .refused(14, "maxOpenTransactions");
    outlast_retention(&broker);
    broker.kill();
    broker
        .set("fileReservedTime=1 rejectTransactionMessage=true")
        .start();
    let mut peer = broker.connect();
    peer.call(&pull("RMQ_SYS_TRANS_HALF_TOPIC", 0, 0))
        .has_code(21);
    peer.call(&end(COMMIT)).ok();
    assert_eq!(bodies_in(&peer.call(&pull("T", 0, 0)).ok()), ["old"]);
    peer.call(&half("new"))
        .refused(16, "rejectTransactionMessage");
}

#[test]
fn a_new_attempt_after_a_rollback_is_no_duplicate() {
    let (broker, mut peer) = single(NO_CHECKS);
    peer.call(&put_topic("T", 2).with("attributes", "+deduplicate=true"))
        .ok();
    let [first, retry] = [(); 2].map(|()| begin(&mut peer, "m"));
    peer.call(&retry(ROLLBACK)).ok();
    peer.call(&first(COMMIT)).has_code(604);
    for code in [0, 604] {
        let again = begin(&mut peer, "m");
        peer.call(&again(COMMIT)).has_code(code);
    }
    assert_eq!(bodies(&broker), ["m"]);
}
