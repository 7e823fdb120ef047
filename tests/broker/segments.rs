//! Where the log's segments go, and how they are made ready.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Peer;
use crate::support::files::with_extension;
use crate::support::requests::*;
use crate::support::{BRIEF_RETENTION, outlast_retention, read_queue, single};

const MIB: u64 = 1 << 20;

/// However full the disk under the tests is.
fn with_room(settings: &str) -> (Daemon, Peer) {
    single(&format!("diskSpaceCleanForciblyRatio=100 {settings}"))
}

fn send_large(node: &Daemon, count: usize, bytes: usize) {
    let mut peer = node.connect();
    for _ in 0..count {
        peer.call(&send("T", 0, vec![b'.'; bytes])).ok();
    }
}

fn segments(node: &Daemon, dir: &str) -> usize {
    with_extension(&node.path(dir), "log").len()
}

fn locked_kib(node: &Daemon) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmLck:"));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn the_next_segment_has_its_blocks_before_it_is_needed() {
    let (mut broker, _) = with_room("mappedFileSizeCommitLog=1048576");
    let spare = broker.path("store/commitlog/spare");
    send_large(&broker, 6, 100_000);
    wait_until("the spare", || {
        spare.metadata().is_ok_and(|it| it.blocks() * 512 >= MIB)
    });
    let inode = spare.metadata().unwrap().ino();
    send_large(&broker, 5, 100_000);
    let newest = with_extension(&broker.path("store"), "log").pop().unwrap();
    assert_eq!(newest.metadata().unwrap().ino(), inode);
    send_large(&broker, 6, 100_000);
    wait_until("another spare", || {
        spare.metadata().is_ok_and(|it| it.blocks() * 512 >= MIB)
    });
    fs::remove_file(spare).unwrap();
    send_large(&broker, 5, 100_000);
    broker.kill();
    broker.start();
    assert_eq!(read_queue(&broker, "T", 0).len(), 22);
}

#[test]
fn warm_segments_are_locked_while_they_are_written_and_no_longer() {
    let (mut broker, _) = with_room(
        "mappedFileSizeCommitLog=262144 warmMapedFileEnable=true flushLeastPagesWhenWarmMapedFile=16",
    );
    wait_until("the spare", || locked_kib(&broker) == 256);
    for _ in 0..3 {
        send_large(&broker, 2, 150_000);
        // One of the two rolls may have found no spare.
        wait_until("the next spare", || locked_kib(&broker) >= 256);
        assert!(locked_kib(&broker) <= 512);
    }
    wait_until("a warm segment", || {
        send_large(&broker, 1, 150_000);
        let newest = with_extension(&broker.path("store"), "log").pop().unwrap();
        newest.metadata().unwrap().len() == 262_144
    });
    let stored = read_queue(&broker, "T", 0);
    broker.kill();
    broker.start();
    assert_eq!(read_queue(&broker, "T", 0), stored);
    assert!(!broker.log().contains("torn write"));
}

#[test]
fn a_refused_lock_is_reported_and_stops_nothing() {
    let (mut broker, _) = with_room("mappedFileSizeCommitLog=262144");
    broker.stop();
    let without_privilege = [
        "setpriv",
        "--bounding-set=-ipc_lock",
        "--inh-caps=-ipc_lock",
    ];
    let is_root = rustix::process::geteuid().is_root();
    let mut wrapper = vec!["prlimit", "--memlock=0"];
    wrapper.extend(without_privilege.iter().filter(|_| is_root));
    broker
        .run_under(&wrapper)
        .set("warmMapedFileEnable=true")
        .start();
    broker.wait_for_log("warmed but not locked in memory");
    send_large(&broker, 4, 150_000);
    assert_eq!(read_queue(&broker, "T", 0).len(), 4);
}

#[test]
fn segments_are_spread_over_the_paths_that_are_not_read_only() {
    let (mut broker, _) = with_room("mappedFileSizeCommitLog=16384 storePathCommitLog=a,b,c");
    send_large(&broker, 9, 10_000);
    assert_eq!(["a", "b", "c"].map(|dir| segments(&broker, dir)), [3; 3]);
    broker.stop();

    broker
        .set("storePathCommitLog=a,b")
        .refuses_to_start("the commit log is damaged");
    // The newest segment is in c, and must get no more.
    broker
        .set("storePathCommitLog=a,b,d readOnlyCommitLogStorePaths=b,c")
        .start();
    let sizes = |node: &Daemon| {
        let files = ["b", "c"]
            .map(|dir| with_extension(&node.path(dir), "log"))
            .concat();
        Vec::from_iter(files.iter().map(|file| file.metadata().unwrap().len()))
    };
    let before = sizes(&broker);
    send_large(&broker, 1, 10);
    send_large(&broker, 4, 10_000);
    assert_eq!(sizes(&broker), before);
    assert_eq!(["a", "d"].map(|dir| segments(&broker, dir)), [5, 2]);
    assert_eq!(read_queue(&broker, "T", 0).len(), 14);

    broker.stop();
    broker.set(BRIEF_RETENTION).start();
    outlast_retention(&broker);
    wait_until("read-only segments to expire", || {
        ["b", "c"].map(|dir| segments(&broker, dir)) == [0; 2]
    });
}

#[test]
fn a_segment_may_be_moved_but_not_copied() {
    let (mut broker, _) = with_room("storePathCommitLog=a,b");
    send_large(&broker, 1, 10);
    broker.stop();
    let old = with_extension(&broker.path("a"), "log").remove(0);
    fs::copy(&old, broker.path("b").join(old.file_name().unwrap())).unwrap();
    broker.refuses_to_start("is in both");
    fs::remove_file(old).unwrap();
    broker.start();
    assert_eq!(read_queue(&broker, "T", 0).len(), 1);
}
