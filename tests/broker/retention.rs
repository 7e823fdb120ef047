//! Deleting old messages, and living with a full disk.
//!
//! A ratio of 1% stands in for a full disk, so the disk of the build must be fuller than that.

use std::time::{Duration, Instant};

use chrono::{Local, Timelike};

use crate::common::daemon::{ANY_DISK, Daemon};
use crate::common::{scratch_dir, wait_for, wait_until};
use crate::support::files::{places_of, with_extension};
use crate::support::group::{Group, others};
use crate::support::load::{Load, Shape};
use crate::support::requests::*;
use crate::support::{bodies, single, status};

const TINY: &str = "mappedFileSizeCommitLog=16384 cleanResourceInterval=50";
const BY_AGE: &str = "fileReservedTime=1s deleteWhen=*";
const OLDEST: &str = "the oldest message";

fn in_each_mode(settings: &str, check: impl Fn(&mut [Daemon])) {
    let settings = format!("{TINY} {settings}");
    check(&mut [single(&settings).0]);
    check(&mut Group::start(&settings).nodes);
}

fn require_a_used_disk() {
    let disk = rustix::fs::statvfs(scratch_dir().path()).unwrap();
    let used_percent = (disk.f_blocks - disk.f_bfree) * 100 / disk.f_blocks;
    assert!(used_percent > 1, "this test needs a disk that is 2% full");
}

/// Sends [`OLDEST`], and enough after it to fill several segments.
fn fill(node: &Daemon) {
    let mut peer = node.connect();
    peer.insist(&send("T", 0, OLDEST)).ok();
    for _ in 0..20 {
        peer.insist(&send("T", 0, [b'.'; 8000])).ok();
    }
}

fn queue_start(node: &Daemon) -> u64 {
    node.connect()
        .insist(&min_offset("T", 0))
        .ok()
        .number("offset")
}

fn wait_for_deletion(node: &Daemon) {
    let log = node.path("store/commitlog");
    wait_until("the oldest segment to go", || {
        places_of(&log, OLDEST).is_empty()
    });
    let start = queue_start(node);
    let moved = node.connect().insist(&pull("T", 0, 0)).has_code(21);
    assert_eq!(moved.text("nextBeginOffset"), moved.text("minOffset"));
    assert!(
        0 < start && start <= moved.number("minOffset"),
        "{start}, {moved:?}"
    );
}

/// Returns once each node has stored all of it and deleted the oldest.
fn fill_and_wait_for_deletion(nodes: &[Daemon]) {
    fill(&nodes[0]);
    for node in nodes {
        wait_until("the queue's start to move", || queue_start(node) > 0);
        wait_for_deletion(node);
    }
}

fn restart_with(nodes: &mut [Daemon], settings: &str) {
    nodes.iter_mut().for_each(Daemon::stop);
    nodes.iter_mut().for_each(|node| node.set(settings).start());
}

#[test]
fn expired_messages_are_deleted_and_offsets_carry_on() {
    in_each_mode(BY_AGE, |nodes| {
        fill_and_wait_for_deletion(nodes);
        for node in &*nodes {
            let segments = || with_extension(&node.path("store/commitlog"), "log").len();
            wait_until("most segments to go", || segments() <= 5);
        }
        let end = nodes[0].connect().insist(&max_offset("T", 0)).ok();
        restart_with(nodes, "fileReservedTime=72");
        nodes.iter().for_each(wait_for_deletion);
        let next = nodes[0].connect().insist(&send("T", 0, "next")).ok();
        assert!(next.number::<u64>("queueOffset") >= end.number("offset"));
    });
}

#[test]
fn a_filling_disk_takes_messages_that_have_not_expired() {
    require_a_used_disk();
    let settings = "diskSpaceCleanForciblyRatio=1 cleanFileForciblyEnable=true";
    in_each_mode(settings, |nodes| {
        fill_and_wait_for_deletion(nodes);
        let warned = |node: &Daemon| {
            node.log()
                .contains("deleting messages before fileReservedTime")
        };
        assert!(nodes.iter().any(warned));
    });
}

#[test]
fn without_force_a_filling_disk_waits_for_expiry_but_not_for_the_hour() {
    require_a_used_disk();
    let far_hour = (Local::now().hour() + 12) % 24;
    let settings = format!(
        "diskMaxUsedSpaceRatio=1 diskSpaceCleanForciblyRatio=1 cleanFileForciblyEnable=false \
         fileReservedTime=2s deleteWhen={far_hour:02}"
    );
    in_each_mode(&settings, |nodes| {
        let began = Instant::now();
        fill_and_wait_for_deletion(nodes);
        assert!(began.elapsed() >= Duration::from_secs(2));
        assert!(
            !nodes
                .iter()
                .any(|node| node.log().contains("deleting messages before"))
        );
    });
}

#[test]
fn a_full_disk_refuses_sends_by_name_and_still_serves_reads() {
    require_a_used_disk();
    in_each_mode("", |nodes| {
        nodes[0].connect().insist(&send("T", 0, "before")).ok();
        restart_with(nodes, "diskSpaceWarningLevelRatio=1");
        for node in &*nodes {
            node.wait_for_log("(diskSpaceWarningLevelRatio)");
            assert_eq!(bodies(node)[0], "before");
            let mut peer = node.connect();
            let refusal = wait_for("a send to be refused", || {
                Some(peer.call(&send("T", 1, "more"))).filter(|it| it.code() != 0)
            });
            refusal.refused(14, "the limit is 1% (diskSpaceWarningLevelRatio)");
            peer.insist(&commit_offset("T", 1)).ok();
        }
        restart_with(nodes, ANY_DISK);
        nodes[0].connect().insist(&send("T", 0, "after")).ok();
        assert_eq!(bodies(&nodes[0]).last().unwrap(), "after");
    });
}

/// Node 0 is down, and the others have deleted the log that it would need next.
fn leave_a_node_behind() -> Group {
    let mut group = Group::start(&format!("{TINY} {BY_AGE}"));
    group[0].connect().insist(&send("T", 0, "seen by all")).ok();
    group[0].kill();
    fill_and_wait_for_deletion(&group.nodes[1..]);
    group
}

/// Where the queue starts on every node, once retention is off.
fn agreed_start(group: &Group) -> u64 {
    group.converge();
    let starts: Vec<_> = group.nodes.iter().map(queue_start).collect();
    assert_eq!(starts, [starts[0]; 3]);
    starts[0]
}

#[test]
fn an_idle_group_brings_back_a_node_from_behind_the_purge_point() {
    let mut group = leave_a_node_behind();
    restart_with(&mut group.nodes[1..], "fileReservedTime=72");
    let kept = group[1].connect().insist(&send("T", 0, "kept")).ok();
    group[0].set("fileReservedTime=72").start();

    let records = group.agreed_queue_from(0, agreed_start(&group));
    let record = records
        .iter()
        .find(|it| it.offset == kept.number::<u64>("queueOffset"));
    assert_eq!(record.unwrap().text(), "kept");
    let log = group[0].path("store/commitlog");
    wait_until("its old log to go", || {
        places_of(&log, "seen by all").is_empty()
    });

    group[0].kill();
    group[0].start();
    assert_eq!(group.agreed_queue_from(0, agreed_start(&group)), records);
}

#[test]
fn a_busy_group_brings_back_a_node_from_behind_a_moving_purge_point() {
    let mut group = leave_a_node_behind();
    let load = Load::start(others(0).map(|it| group[it].addr()), Shape::SMALL);
    let start = queue_start(&group[1]);
    wait_until("the purge point to move", || queue_start(&group[1]) > start);
    group[0].start();
    load.wait_for_more(100);
    let goal = status(&group[1]).applied_index;
    wait_until("it to catch up", || status(&group[0]).applied_index >= goal);

    restart_with(&mut group.nodes, "fileReservedTime=72");
    load.wait_for_more(100);
    let acks = load.finish();
    acks.check(0, &group.agreed_queue_from(0, agreed_start(&group)));
}
