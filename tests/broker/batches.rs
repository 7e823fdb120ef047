//! Batches, segment boundaries, and what a message costs on disk.

use std::fs;

use crate::common::daemon::Daemon;
use crate::support::files::{places_of, with_extension};
use crate::support::group::Group;
use crate::support::load::{Load, Shape};
use crate::support::requests::*;
use crate::support::{read_queue, single};

const SMALL_SEGMENTS: &str = "mappedFileSizeCommitLog=65536";

/// The log without its segments' headers, so that an index into it is a physical offset.
fn log_bytes(node: &Daemon) -> Vec<u8> {
    let segments = with_extension(&node.path("store/commitlog"), "log");
    assert!(segments.len() > 3, "{segments:?}");
    let read = |path| fs::read(path).unwrap().split_off(64);
    segments.iter().map(read).collect::<Vec<_>>().concat()
}

#[test]
fn concurrent_batches_across_segments_are_dense_whole_and_alike_on_every_replica() {
    let group = Group::start(SMALL_SEGMENTS);
    let shape = Shape {
        queues: 1,
        largest_batch: 9,
        body_bytes: 300,
    };
    let addrs = group.nodes.iter().map(Daemon::addr);
    let load = Load::start(addrs.cycle().take(6), shape);
    load.wait_for_more(400);
    let acks = load.finish();
    let records = group.agreed_queue(0);
    acks.check(0, &records);

    let logs = group.three().map(log_bytes);
    let mut end = 0;
    for record in &records {
        // With IPv4 hosts, the body starts 88 bytes into its record.
        let start = record.physical_offset as usize + 88;
        end = start + record.body.len();
        assert_eq!(logs[0][start..end], record.body);
    }
    assert!(logs.iter().all(|log| log[..end] == logs[0][..end]));
}

#[test]
fn a_body_is_stored_once_on_each_node() {
    let mut group = Group::start("");
    let body = "a body that is easy to find";
    let follower = (group.leader() + 1) % 3;
    group[follower].connect().insist(&send("T", 0, body)).ok();
    let copies = group.agreed_queue(0).len();
    // A clean stop also writes the queue files and a checkpoint.
    group.nodes.iter_mut().for_each(Daemon::stop);
    for node in &group.nodes {
        assert_eq!(places_of(&node.path("store"), body).len(), copies);
    }
}

#[test]
fn a_batch_larger_than_a_segment_is_stored_whole() {
    let (mut broker, mut peer) = single(SMALL_SEGMENTS);
    let bodies: Vec<_> = (0..5).map(|it| it.to_string().repeat(50_000)).collect();
    let items = bodies.iter().flat_map(|body| batch_item(0, body, ""));
    peer.call(&send_batch(0, items.collect())).ok();
    peer.call(&send("T", 0, "next")).ok();
    broker.kill();
    broker.start();
    let stored = crate::support::bodies(&broker);
    assert!(stored[..5] == bodies && stored[5..] == ["next"]);
}

#[test]
fn each_message_of_a_batch_keeps_its_own_flag_and_properties() {
    let (broker, mut peer) = single("");
    peer.call(&send("T", 1, "earlier")).ok();
    let items = [
        batch_item(1, "one", &properties(&[("TAGS", "A"), ("shared", "own")])),
        batch_item(2, "two", &properties(&[("TAGS", "B")])),
    ];
    let batch = send_batch(1, items.concat()).with("i", properties(&[("shared", "header")]));
    let sent = peer.call(&batch).ok();
    assert_eq!(sent.text("queueOffset"), "1");

    let [_, one, two] = &read_queue(&broker, "T", 1)[..] else {
        panic!("not three messages");
    };
    assert_eq!(sent.text("msgId"), format!("{},{}", one.id(), two.id()));
    let seen = [one, two].map(|it| (it.flag, it.property("TAGS"), it.property("shared")));
    assert_eq!(
        seen,
        [(1, Some("A"), Some("own")), (2, Some("B"), Some("header"))]
    );
    assert_ne!(one.property("UNIQ_KEY"), two.property("UNIQ_KEY"));
}
