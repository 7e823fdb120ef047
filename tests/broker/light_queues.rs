//! Light queues: one record in many queues.

use crate::common::daemon::Daemon;
use crate::common::wire::Request;
use crate::common::{wait_for, wait_until};
use crate::support::files::with_extension;
use crate::support::group::{Group, others};
use crate::support::record::{Record, bodies_in};
use crate::support::requests::*;
use crate::support::{BRIEF_RETENTION, outlast_retention, single};

const ENABLED: &str = "enableLmq=true enableMultiDispatch=true";

fn to(queues: &str, body: &str) -> Request {
    send_with(body, &[("INNER_MULTI_DISPATCH", queues)])
}

fn read(node: &Daemon, queue: &str, offset: i64) -> Vec<Record> {
    let mut peer = node.connect();
    peer.insist(&max_offset(queue, 0)).ok();
    Record::all_in(&peer.insist(&pull(queue, 0, offset)))
}

fn texts(node: &Daemon, queue: &str, offset: i64) -> Vec<String> {
    read(node, queue, offset).iter().map(Record::text).collect()
}

#[test]
fn each_queue_has_its_own_offsets_on_every_replica() {
    let mut group = Group::start(ENABLED);
    let leader = group.leader();
    let mut peer = group[leader].connect();
    peer.insist(&put_topic("T", 2).with("attributes", "+deduplicate=true"))
        .ok();
    let waiting = peer.post(&held_pull(0).with("topic", "%LMQ%b/+"));
    for (queues, body) in [
        ("%LMQ%a", "1"),
        ("%LMQ%a, %LMQ%b/+,%LMQ%a", "2"),
        ("%LMQ%b/+", "3"),
    ] {
        peer.insist(&send_with(
            body,
            &[("INNER_MULTI_DISPATCH", queues), ("UNIQ_KEY", body)],
        ))
        .ok();
    }
    assert_eq!(bodies_in(&peer.receive(waiting).ok())[0], "2");
    peer.insist(&commit_offset("%LMQ%a", 2)).ok();
    group[leader].kill();
    for node in others(leader).map(|number| &group[number]) {
        let (a, b) = (read(node, "%LMQ%a", 0), read(node, "%LMQ%b/+", 0));
        assert_eq!((a.len(), b.len(), a[1].offset, b[0].offset), (2, 2, 1, 0));
        assert_eq!(
            (&*a[1].topic, a[1].physical_offset),
            ("T", b[0].physical_offset)
        );
        assert_eq!(b[0].property("INNER_MULTI_QUEUE_OFFSET"), Some("1,0"));
        assert_eq!(
            node.connect()
                .insist(&group_offset("%LMQ%a"))
                .ok()
                .text("offset"),
            "2"
        );
    }
}

#[test]
fn thousands_share_one_file_up_to_the_limit_and_are_rebuilt_if_it_is_lost() {
    let (mut broker, mut peer) = single(&format!("{ENABLED} maxLmqConsumeQueueNum=2000"));
    for first in (0..2000).step_by(500) {
        let names: Vec<_> = (first..first + 500).map(|n| format!("%LMQ%{n}")).collect();
        peer.call(&to(&names.join(","), &first.to_string())).ok();
    }
    peer.call(&to("%LMQ%0,%LMQ%new", "m"))
        .refused(13, "maxLmqConsumeQueueNum");
    let wide = (0..1000)
        .map(|n| format!("%LMQ%{n}"))
        .collect::<Vec<_>>()
        .join(",");
    let batch = send_batch(0, batch_item(0, "m", "").repeat(17));
    peer.call(&batch.with("i", properties(&[("INNER_MULTI_DISPATCH", &wide)])))
        .refused(13, "16384 light queue entries");
    peer.call(&to("plain", "m"))
        .refused(13, "does not start with %LMQ%");
    peer.call(&delete_topic("%LMQ%0")).ok();
    peer.call(&to("%LMQ%1,%LMQ%new", "m")).ok();
    broker.stop();
    assert_eq!(with_extension(&broker.path("store"), "slots").len(), 2);
    std::fs::remove_dir_all(broker.path("store/queue")).unwrap();
    broker.start();
    assert_eq!(texts(&broker, "%LMQ%1", 0), ["0", "m"]);
    assert_eq!(texts(&broker, "%LMQ%1999", 0), ["1500"]);
    assert_eq!(texts(&broker, "%LMQ%0", 0), [""; 0]);
}

#[test]
fn a_delayed_message_joins_when_it_is_due_and_a_retry_does_not_join_again() {
    let (broker, mut peer) = single(&format!("{ENABLED} messageDelayLevel=1ms"));
    peer.call(&send_with(
        "m",
        &[("INNER_MULTI_DISPATCH", "%LMQ%a"), ("DELAY", "1")],
    ))
    .ok();
    let delivered = wait_for("the delivery", || read(&broker, "%LMQ%a", 0).pop());
    peer.call(&send_back(delivered.physical_offset, 1)).ok();
    wait_until("the retry", || {
        peer.call(&pull("%RETRY%G", 0, 0)).code() == 0
    });
    assert_eq!(texts(&broker, "%LMQ%a", 0), ["m"]);
}

#[test]
fn offsets_go_on_after_retention_and_start_again_after_deletion() {
    let (mut broker, mut peer) = single(&format!("{ENABLED} {BRIEF_RETENTION}"));
    peer.call(&to("%LMQ%a,%LMQ%b", "old")).ok();
    outlast_retention(&broker);
    broker.stop();
    broker.set("fileReservedTime=1").start();
    let mut peer = broker.connect();
    peer.call(&delete_topic("%LMQ%b")).ok();
    peer.call(&to("%LMQ%a,%LMQ%b", "new")).ok();
    assert_eq!(
        peer.call(&pull("%LMQ%a", 0, 0))
            .has_code(21)
            .text("nextBeginOffset"),
        "1"
    );
    assert_eq!(texts(&broker, "%LMQ%a", 1), ["new"]);
    assert_eq!(texts(&broker, "%LMQ%b", 0), ["new"]);
}
