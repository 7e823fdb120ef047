//! Reading messages that the page cache no longer has.

use std::fs::{self, File};

use rustix::fs::{Advice, fadvise};
use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wire::{Peer, Request};
use crate::common::{wait_for, wait_until};
use crate::support::files::with_extension;
use crate::support::pair::{Pair, catch_up, figure, wait_for_slaves};
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::slow_disk::{single_on_slow_disk, stall};
use crate::support::{read_queue, single, status, wait_for_messages};

const COUNT: u64 = 200;
/// Nothing but pulls may read the log.
const UNDISTURBED: &str = "scrubBytesPerSecond=0 messageIndexEnable=false";

fn evict(node: &Daemon) {
    for segment in with_extension(&node.path("store"), "log") {
        fadvise(File::open(segment).unwrap(), 0, None, Advice::DontNeed).unwrap();
    }
}

/// A node whose queue 0 holds [`COUNT`] messages of 20 kB that are only on disk.
fn cold_store(settings: &str) -> (Daemon, Peer) {
    let (mut broker, mut peer) = single(&format!("{UNDISTURBED} {settings}"));
    for _ in 0..COUNT {
        peer.call(&send("T", 0, [b'.'; 20_000])).ok();
    }
    drop(peer);
    broker.stop();
    broker.start();
    // It reads the oldest entry for this figure, which would bring that part back into the cache.
    wait_until("the age of the log to be known", || {
        figure(&broker, "earliestMessageTimeStamp") != figure(&broker, "bootTimestamp")
    });
    evict(&broker);
    let peer = broker.connect();
    (broker, peer)
}

fn cold_bytes(node: &Daemon) -> u64 {
    figure(node, "coldReadBytes").parse().unwrap()
}

fn bytes_from_disk(node: &Daemon) -> u64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", node.pid())).unwrap();
    let line = counters
        .lines()
        .find_map(|line| line.strip_prefix("read_bytes: "));
    line.unwrap().parse().unwrap()
}

/// Evicts until a pull meets the disk: a fast one may answer while the cache is being asked.
fn miss(node: &Daemon, peer: &mut Peer, request: &Request) -> Vec<Record> {
    let (before, mut records) = (cold_bytes(node), Vec::new());
    wait_until("a miss", || {
        evict(node);
        records = Record::all_in(&peer.call(request).ok());
        cold_bytes(node) > before
    });
    records
}

#[test]
fn a_miss_is_noticed_and_has_smaller_limits() {
    for (settings, count) in [
        ("", 3),
        ("maxTransferCountOnMessageInDisk=2", 2),
        ("maxTransferBytesOnMessageInDisk=1", 1),
    ] {
        let (broker, mut peer) = cold_store(settings);
        assert_eq!(miss(&broker, &mut peer, &pull("T", 0, 0)).len(), count);
        assert_eq!(read_queue(&broker, "T", 0).len() as u64, COUNT);
        let replayed = cold_bytes(&broker);
        assert_eq!(Record::all_in(&peer.call(&pull("T", 0, 0)).ok()).len(), 12);
        assert_eq!(cold_bytes(&broker), replayed);
    }
}

#[test]
fn reads_that_hang_on_the_disk_hold_up_no_others() {
    let (mut broker, mut peer) =
        single_on_slow_disk(&format!("{UNDISTURBED} waitTimeMillsInPullQueue=200"));
    peer.call(&send("T", 0, "old")).ok();
    drop(peer);
    broker.stop();
    broker.start();
    let (stalled, mut peer) = (stall(&broker, "read"), broker.connect());
    let mut replays = [0; 40].map(|_| peer.post(&pull("T", 0, 0))).to_vec();
    peer.call(&send("T", 1, "fresh")).ok();
    wait_until("all but four to be shed", || {
        peer.call(&max_offset("T", 1)).ok();
        peer.unclaimed.len() == 36
    });
    peer.call(&pull("T", 1, 0)).ok();
    peer.call(&pull("T", 0, 0))
        .refused(2, "waitTimeMillsInPullQueue");
    drop(stalled);
    replays.retain(|&it| peer.receive(it).code() == 0);
    assert_eq!(replays.len(), 4);
}

#[test]
fn read_ahead_can_be_switched_off() {
    let [with, without] = [true, false].map(|ahead| {
        let (broker, mut peer) = cold_store(&format!("dataReadAheadEnable={ahead}"));
        let before = bytes_from_disk(&broker);
        for offset in 0..10 {
            peer.call(&pull("T", 0, offset).with("maxMsgNums", 1)).ok();
        }
        bytes_from_disk(&broker) - before
    });
    assert!(without < with, "{without} and {with}");
}

#[test]
fn only_a_follower_that_nobody_reads_evicts_its_log() {
    const EVICTED: &str = "evicted the log before position";
    let settings = "followerCacheBytes=5000000 mappedFileSizeCommitLog=3000000";
    let pair = Pair::start("SYNC_MASTER", &format!("{UNDISTURBED} {settings}"));
    let (read, mut unlimited) = (pair.another_slave(2), pair.another_slave(3));
    unlimited.set("followerCacheBytes=0");
    let mut nodes = [pair.master, pair.slave, read, unlimited];
    for node in &mut nodes {
        node.kill();
        node.run_under(&["env", "RUST_LOG=keelmq::broker=debug,info"])
            .start();
    }
    let [master, unread, read, unlimited] = &mut nodes;
    wait_for_slaves(master, 3);
    let mut peer = master.connect();
    peer.call(&send("T", 0, "first")).ok();
    wait_for_messages(read, "T", 1);
    for _ in 0..20 {
        peer.call(&send("T", 0, vec![b'.'; 1_000_000])).ok();
    }
    let evicted = wait_for("most of the log to be evicted", || {
        let log = unread.log();
        let ends = log.lines().filter_map(|line| line.split_once(EVICTED));
        let end = ends.filter_map(|(_, end)| end.trim().parse::<u64>().ok());
        end.max().filter(|&end| end > 10_000_000)
    });
    assert!(evicted + 5_000_000 <= status(master).log_end);
    for slave in [&unread, &read, &unlimited] {
        catch_up(slave, master);
    }
    // It forgets what it has in its own memory.
    unread.kill();
    unread.start();
    catch_up(unread, master);
    assert_eq!(read_queue(unread, "T", 0).len(), 21);
    assert!(bytes_from_disk(unread) > 8_000_000);
    for node in [master, read, unlimited] {
        assert!(!node.log().contains(EVICTED));
    }
}

/// It takes several pulls, as a new window may begin between any two.
fn is_throttled(node: &Daemon, group: &str) -> bool {
    let (mut peer, mut cold_pulls) = (node.connect(), 0);
    wait_for("cold pulls", || {
        evict(node);
        let before = cold_bytes(node);
        match peer
            .call(&pull("T", 0, 0).with("consumerGroup", group))
            .code()
        {
            0 => cold_pulls += u32::from(cold_bytes(node) > before),
            code => return Some(code == 2),
        }
        (cold_pulls == 6).then_some(false)
    })
}

#[test]
fn a_group_over_its_threshold_waits_and_others_do_not() {
    let (broker, mut peer) = cold_store("coldDataFlowControlEnable=true cgColdReadThreshold=1000");
    let thresholds = |text: &str| Request::new(2001, json!({})).body(text);
    peer.call(&thresholds("FAVOURED=1000000000\n")).ok();
    peer.call(&thresholds("G=plenty"))
        .refused(29, "not a number");
    assert!(is_throttled(&broker, "G"));
    assert!(!is_throttled(&broker, "FAVOURED"));

    let report = peer.call(&Request::new(2003, json!({}))).ok().json();
    assert_eq!(report["configTable"], json!({"FAVOURED": 1_000_000_000}));
    assert!(report["runtimeTable"]["G"]["lastColdReadTimeMills"].as_i64() > Some(0));
    peer.call(&Request::new(2002, json!({})).body("FAVOURED"))
        .ok();
    assert!(is_throttled(&broker, "FAVOURED"));

    peer.call(&send("T", 1, "fresh")).ok();
    peer.call(&pull("T", 1, 0)).ok();
    assert!(is_throttled(&broker, "G"));
    evict(&broker);
    peer.call(&held_pull(0)).ok();
}

#[test]
fn groups_share_the_global_threshold() {
    for (settings, throttled) in [
        (
            "coldDataFlowControlEnable=false cgColdReadThreshold=1000",
            false,
        ),
        ("globalColdReadThreshold=1000", true),
        ("cgColdReadThreshold=1000 coldCtrStrategyEnable=true", false),
    ] {
        let (broker, _) = cold_store(&format!("coldDataFlowControlEnable=true {settings}"));
        assert_eq!(is_throttled(&broker, "G"), throttled, "{settings}");
    }
}

#[test]
fn files_that_were_read_are_let_go() {
    let (broker, _) = cold_store("mappedFileSizeCommitLog=65536");
    read_queue(&broker, "T", 0);
    wait_until("only the newest segment to be open", || {
        let open = fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap();
        let files = open.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        let stored = files.filter(|file| file.starts_with(broker.path("store")));
        stored.filter(|file| file.extension().is_some()).count() == 1
    });
}
