//! Delay levels, timers and recall.

use std::collections::BTreeSet;

use chrono::Utc;
use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wait_for;
use crate::common::wire::{Request, Response};
use crate::support::files::{edit, places_of};
use crate::support::group::{Group, others};
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::{
    BRIEF_RETENTION, bodies, outlast_retention, read_queue, single, wait_for_messages,
};

fn after(millis: i64, body: &str) -> Request {
    send_with(
        body,
        &[("TIMER_DELAY_MS", &millis.to_string()), ("UNIQ_KEY", body)],
    )
}

fn recall(sent: &Response) -> Request {
    Request::new(
        370,
        json!({"topic": "T", "recallHandle": sent.text("recallHandle")}),
    )
}

fn due(record: &Record) -> i64 {
    record.property("TIMER_OUT_MS").unwrap().parse().unwrap()
}

#[test]
fn a_level_waits_in_the_schedule_topic_and_keeps_its_order() {
    let (broker, mut peer) = single("messageDelayLevel=1h,300ms");
    let start = Utc::now().timestamp_millis();
    peer.call(&send_with("next hour", &[("DELAY", "1")])).ok();
    for (body, level) in [("a", "2"), ("b", "99"), ("c", "2")] {
        let sent = peer
            .call(&send_with(
                body,
                &[("DELAY", level), ("TIMER_DELAY_SEC", "999")],
            ))
            .ok();
        assert_eq!(sent.text("queueId"), "0");
    }
    let delivered = wait_for_messages(&broker, "T", 3);
    let parked = read_queue(&broker, "SCHEDULE_TOPIC_XXXX", 1);
    assert_eq!(bodies(&broker), ["a", "b", "c"]);
    assert_eq!(parked.len(), 3);
    for (parked, delivered) in parked.iter().zip(&delivered) {
        let noted = ["REAL_TOPIC", "REAL_QID", "DELAY"].map(|name| parked.property(name));
        assert_eq!(noted, [Some("T"), Some("0"), Some("2")]);
        assert_eq!(delivered.property("UNIQ_KEY"), parked.property("UNIQ_KEY"));
        assert_eq!(delivered.property("DELAY"), None);
        assert!(delivered.stored_at > start + 300);
    }
}

#[test]
fn timers_fire_in_order_of_time_and_never_early() {
    let (broker, mut peer) = single("");
    let start = Utc::now().timestamp_millis();
    let at = |millis: i64, body| send_with(body, &[("TIMER_DELIVER_MS", &millis.to_string())]);
    assert!(peer.call(&at(start - 1, "past")).ok().header["extFields"]["recallHandle"].is_null());
    assert_eq!(bodies(&broker), ["past"]);
    peer.call(&after(3_600_000, "next hour")).ok();
    peer.call(&after(350, "short")).ok();
    peer.call(&send_with("long", &[("TIMER_DELAY_SEC", "1")]))
        .ok();

    let fired = &wait_for_messages(&broker, "T", 3)[1..];
    assert_eq!(bodies(&broker), ["past", "short", "long"]);
    for (record, delay) in fired.iter().zip([350, 1000]) {
        assert!(
            start + delay < due(record) && due(record) <= record.stored_at,
            "{record:?}"
        );
    }
}

#[test]
fn each_is_delivered_once_through_failovers() {
    let mut group = Group::start("");
    group[0]
        .connect()
        .insist(&put_topic("T", 2).with("attributes", "+deduplicate=true"))
        .ok();
    let mut sent = 0;
    for _ in 0..2 {
        // The leader dies right after the last send, among timers that are firing.
        let leader = group.leader();
        let mut peer = group[leader].connect();
        for number in 0..100 {
            peer.insist(&after(1 + 10 * (number % 50), &format!("m{sent}")))
                .ok();
            sent += 1;
        }
        group[leader].kill();
        group.leader_among(&others(leader));
        group[leader].start();
    }
    wait_for_messages(&group[0], "T", sent);
    let delivered = group.agreed_queue(0);
    assert_eq!(
        delivered
            .iter()
            .map(Record::text)
            .collect::<BTreeSet<_>>()
            .len(),
        200
    );
    assert_eq!(delivered.len(), 200);
    assert!(
        delivered
            .iter()
            .all(|record| due(record) <= record.stored_at)
    );
}

#[test]
fn a_node_that_missed_a_trim_takes_over_what_waits() {
    let mut group = Group::start(&format!(
        "{BRIEF_RETENTION} recallMessageEnable=true rebalanceLockMaxLiveTime=3600000"
    ));
    let [behind, _] = others(group.leader());
    group[behind].kill();
    let node = &group[(behind + 1) % 3];
    let sent = node.connect().insist(&after(3_600_000, "m")).ok();
    node.connect().insist(&lock("a", &[0])).ok();
    outlast_retention(node);
    group[behind].start();
    group.converge();
    let mut peer = group[behind].connect();
    assert_eq!(
        peer.insist(&lock("b", &[0])).ok().json()["lockOKMQSet"],
        json!([])
    );
    peer.insist(&recall(&sent)).ok();
}

#[test]
fn a_recall_succeeds_only_if_the_message_is_never_delivered() {
    let (broker, mut peer) = single("recallMessageEnable=true");
    peer.call(&put_topic("T", 2).with("attributes", "+deduplicate=true"))
        .ok();
    let soon = peer.call(&after(1, "soon")).ok();
    peer.call(&after(3_600_000, "late key")).ok();
    wait_for_messages(&broker, "T", 1);
    peer.call(&recall(&soon)).refused(604, "has been delivered");

    let retry = peer.call(&after(3_600_000, "late key")).ok();
    peer.call(&recall(&retry).with("topic", "U"))
        .refused(604, "another topic");
    peer.call(&recall(&retry).with("recallHandle", "djE="))
        .refused(604, "malformed");
    assert_eq!(peer.call(&recall(&retry)).ok().text("msgId"), "late key");
    peer.call(&recall(&retry)).refused(604, "recalled");
}

#[test]
fn a_pending_timer_outlasts_retention_and_restarts() {
    let (mut broker, mut peer) = single(&format!(
        "{BRIEF_RETENTION} recallMessageEnable=true maxPendingTimers=2"
    ));
    let distant = peer.call(&after(3_600_000, "distant")).ok();
    peer.call(&after(3_600_000, "kept")).ok();
    peer.call(&after(1, "too many"))
        .refused(14, "maxPendingTimers");
    outlast_retention(&broker);
    for end in [Daemon::kill, Daemon::stop] {
        end(&mut broker);
        broker.start();
    }
    let mut peer = broker.connect();
    peer.call(&pull("rmq_sys_wheel_timer", 0, 0)).has_code(21);
    // A recall reads the record, so this also shows that its copy is whole.
    peer.call(&recall(&distant)).ok();
    peer.call(&after(3_600_000, "fits again")).ok();
    peer.call(&after(1, "too many"))
        .refused(14, "maxPendingTimers");
}

#[test]
fn a_message_that_is_damaged_or_has_lost_its_topic_holds_up_no_other() {
    let mut delay = 1000;
    // On a slow machine the timers may fire before the broker is stopped.
    let mut broker = wait_for("a stop with the timers pending", || {
        let (mut broker, mut peer) = single("");
        delay *= 2;
        let due = Utc::now().timestamp_millis() + delay;
        peer.call(&put_topic("U", 1)).ok();
        peer.call(&after(delay, "m").body("damaged ".repeat(200_000)))
            .ok();
        peer.call(&after(delay, "lost").with("b", "U")).ok();
        peer.call(&after(delay, "delivered")).ok();
        peer.call(&delete_topic("U")).ok();
        broker.stop();
        (Utc::now().timestamp_millis() < due).then_some(broker)
    });
    let (file, at) = places_of(&broker.path("store/commitlog"), "damaged damaged").remove(0);
    edit(&file, |bytes| bytes[at] ^= 1);
    broker.start();
    broker.wait_for_log("cannot read the waiting message");
    assert_eq!(wait_for_messages(&broker, "T", 1)[0].text(), "delivered");
    broker.connect().call(&topic_config("U")).has_code(17);
}

#[test]
fn a_topic_of_one_message_type_takes_no_other() {
    let (_broker, mut peer) = single("");
    let typed = |kind: &str| put_topic("T", 2).with("attributes", format!("+message.type={kind}"));
    peer.call(&typed("SLOW"))
        .refused(29, "message.type must be");
    peer.call(&put_topic("T", 2).with("attributes", "+cleanup.policy=COMPACTION"))
        .refused(29, "must be DELETE");
    let half = send_with("m", &[("TRAN_MSG", "true"), ("PGROUP", "P")]);
    let sends = [send("T", 0, "m"), after(5, "m"), half];
    for (kind, codes) in [
        ("NORMAL", [0, 13, 13]),
        ("FIFO", [0, 13, 13]),
        ("delay", [13, 0, 13]),
        ("TRANSACTION", [13, 13, 0]),
        ("MIXED", [0, 0, 0]),
    ] {
        peer.call(&typed(kind)).ok();
        assert_eq!(
            sends.each_ref().map(|send| peer.call(send).code()),
            codes,
            "{kind}"
        );
    }
}
