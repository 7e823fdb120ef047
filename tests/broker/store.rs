//! A store across stops, crashes, damage and changed settings.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::common::daemon::Daemon;
use crate::support::files::{edit, files_under, places_of, with_extension};
use crate::support::group::Group;
use crate::support::load::{Load, Shape};
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::{bodies, read_queue, single, status};

const THREE: [&str; 3] = ["the first body", "the second body", "the third body"];

/// A cleanly stopped single node whose queue holds [`THREE`].
fn stopped_store(settings: &str) -> Daemon {
    let (mut broker, mut peer) = single(settings);
    for body in THREE {
        peer.call(&send("T", 0, body)).ok();
    }
    drop(peer);
    broker.stop();
    broker
}

fn remove_all(broker: &Daemon, extension: &str) {
    let files = with_extension(&broker.path("store"), extension);
    assert!(!files.is_empty(), "no .{extension} file");
    for file in files {
        fs::remove_file(file).unwrap();
    }
}

/// Changes the file that holds `body`, given where in it that starts.
fn damage(broker: &Daemon, body: &str, change: fn(&mut Vec<u8>, usize)) {
    let (file, at) = places_of(&broker.path("store"), body).remove(0);
    edit(&file, |bytes| change(bytes, at));
}

fn flip_a_bit(bytes: &mut [u8], at: usize) {
    bytes[at] ^= 1;
}

#[test]
fn a_single_node_keeps_what_it_acknowledged_across_stops_and_kills() {
    for flush in ["SYNC_FLUSH", "ASYNC_FLUSH"] {
        let (mut broker, _) = single(&format!(
            "flushDiskType={flush} mappedFileSizeCommitLog=65536 checkpointIntervalMillis=100"
        ));
        assert_eq!(status(&broker).role, "single");
        let load = Load::start([broker.addr(); 2], Shape::SMALL);
        for (offset, end) in (0..).zip([Daemon::kill, Daemon::stop, Daemon::kill]) {
            load.wait_for_more(200);
            broker.connect().call(&commit_offset("T", offset)).ok();
            end(&mut broker);
            broker.start();
            let stored = broker.connect().call(&group_offset("T")).ok();
            assert_eq!(stored.number::<i64>("offset"), offset);
        }
        load.wait_for_more(200);
        load.finish().check(0, &read_queue(&broker, "T", 0));
    }
}

#[test]
fn a_torn_tail_is_cut_and_its_offset_is_used_again() {
    let tears: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, at| bytes.truncate(at),
        |bytes, at| bytes[at..].fill(0),
        |bytes, at| flip_a_bit(bytes, at),
    ];
    for tear in tears {
        let mut broker = stopped_store("checkpointIntervalMillis=600000");
        let marks = fs::read(broker.path("store/marks")).unwrap();
        broker.start();
        broker.connect().call(&send("T", 0, "torn apart")).ok();
        broker.kill();
        // As after a power cut: the write is incomplete, and was never marked as synced.
        fs::write(broker.path("store/marks"), marks).unwrap();
        damage(&broker, "torn apart", tear);

        broker.start();
        assert!(broker.log().contains("torn write"));
        let next = broker.connect().call(&send("T", 0, "next")).ok();
        assert_eq!(next.text("queueOffset"), "3");
        broker.kill();
        broker.start();
        assert_eq!(bodies(&broker), [&THREE[..], &["next"]].concat());
    }
}

#[test]
fn damage_that_recovery_meets_stops_the_start_and_nothing_is_cut() {
    let damages: [fn(&mut Vec<u8>, usize); 2] = [
        |bytes, at| flip_a_bit(bytes, at),
        |bytes, at| bytes.truncate(at),
    ];
    for change in damages {
        let mut broker = stopped_store("");
        remove_all(&broker, "ckpt");
        remove_all(&broker, "idx");
        let segment = with_extension(&broker.path("store"), "log").remove(0);
        let sound = fs::read(&segment).unwrap();
        damage(&broker, THREE[1], change);
        let damaged = fs::read(&segment).unwrap();

        broker.refuses_to_start("the commit log is damaged");
        assert_eq!(fs::read(&segment).unwrap(), damaged);
        fs::write(&segment, sound).unwrap();
        broker.start();
        assert_eq!(bodies(&broker), THREE);
    }
}

#[test]
fn a_lost_segment_stops_the_start() {
    let mut broker = stopped_store("");
    remove_all(&broker, "log");
    broker.refuses_to_start("the commit log is damaged");
}

#[test]
fn damage_behind_a_checkpoint_is_never_served() {
    let mut broker = stopped_store("");
    damage(&broker, THREE[1], |bytes, at| flip_a_bit(bytes, at));
    broker.start();
    let mut peer = broker.connect();
    let one = |offset| pull("T", 0, offset).with("maxMsgNums", 1);
    assert_eq!(bodies_in(&peer.call(&one(0)).ok()), [THREE[0]]);
    assert_eq!(bodies_in(&peer.call(&one(2)).ok()), [THREE[2]]);
    peer.call(&one(1)).refused(1, "cannot read");
}

#[test]
fn lost_or_damaged_queue_files_and_checkpoints_are_rebuilt() {
    let mut broker = stopped_store("mappedFileSizeCommitLog=4096");
    broker.start();
    let mut peer = broker.connect();
    for number in 0..50 {
        peer.call(&send("T", 0, format!("{number:200}"))).ok();
    }
    peer.call(&commit_offset("T", 9)).ok();
    drop(peer);
    let records = read_queue(&broker, "T", 0);

    let halve = |broker: &Daemon, extension| {
        let files = with_extension(&broker.path("store"), extension);
        assert!(!files.is_empty(), "no .{extension} file");
        for file in files {
            edit(&file, |bytes| bytes.truncate(bytes.len() / 2));
        }
    };
    for extensions in [&["slots"][..], &["ckpt"], &["slots", "ckpt", "idx"]] {
        for harm in [|broker: &Daemon, it| remove_all(broker, it), halve] {
            // Something new, so that the stop writes a checkpoint.
            broker.connect().call(&send("T", 1, "new")).ok();
            broker.stop();
            extensions.iter().for_each(|it| harm(&broker, it));
            broker.start();
            assert_eq!(read_queue(&broker, "T", 0), records);
            let offset = broker.connect().call(&group_offset("T")).ok();
            assert_eq!(offset.text("offset"), "9");
        }
    }
    assert_eq!(read_queue(&broker, "T", 1).len(), 6);
}

#[test]
fn a_replica_rebuilds_its_derived_files_to_the_same_state() {
    let mut group = Group::start("");
    for body in THREE {
        group[0].connect().insist(&send("T", 0, body)).ok();
    }
    group.converge();
    group[1].stop();
    for derived in ["store/queue", "store/state"] {
        fs::remove_dir_all(group[1].path(derived)).unwrap();
    }
    group[1].start();
    assert_eq!(group.agreed_bodies(), THREE);
}

#[test]
fn a_store_is_closed_to_other_users() {
    let broker = stopped_store("");
    let files = files_under(&broker.path("store"));
    assert!(files.len() > 3);
    for path in files.iter().flat_map(|file| [file, file.parent().unwrap()]) {
        assert_eq!(path.metadata().unwrap().mode() & 0o7, 0, "{path:?}");
    }
}

#[test]
fn a_directory_in_use_is_refused() {
    let (owner, mut peer) = single("");
    for (key, dir) in [
        ("storePathRootDir", "store"),
        ("storePathCommitLog", "store/commitlog"),
    ] {
        let dir = owner.path(dir).display().to_string();
        let mut intruder = Daemon::broker();
        intruder.set(&format!("{key}={dir}"));
        intruder.refuses_to_start(&format!("{dir} is locked"));
    }
    peer.call(&send("T", 0, "unharmed")).ok();
    assert_eq!(bodies(&owner), ["unharmed"]);
}

#[test]
fn a_changed_mode_node_or_group_is_refused() {
    let mut alone = stopped_store("");
    let peers = format!("dLegerPeers=n0-{}", alone.peer_addr());
    alone.set(&format!(
        "enableDLegerCommitLog=true dLegerSelfId=n0 {peers}"
    ));
    alone.refuses_to_start("belongs to a single node");
    alone.set("enableDLegerCommitLog=false").start();
    assert_eq!(bodies(&alone), THREE);

    let mut group = Group::configure("");
    let node = &mut group[0];
    node.start();
    node.stop();
    for (changed, restored) in [
        ("enableDLegerCommitLog=false", "enableDLegerCommitLog=true"),
        ("dLegerSelfId=n1", "dLegerSelfId=n0"),
        ("dLegerGroup=other", "dLegerGroup=broker-a"),
    ] {
        node.set(changed);
        node.refuses_to_start("belongs to node 0 of the Raft group \"broker-a\"");
        node.set(restored);
    }
    node.start();
}

#[test]
fn a_later_format_version_is_refused() {
    let mut broker = stopped_store("");
    let checkpoint = with_extension(&broker.path("store"), "ckpt").pop().unwrap();
    for file in [broker.path("store/manifest"), checkpoint] {
        let sound = fs::read(&file).unwrap();
        edit(&file, |bytes| {
            bytes[4..8].copy_from_slice(&99_u32.to_be_bytes());
            bytes.truncate(bytes.len() - 4);
            bytes.extend(crc32fast::hash(bytes).to_be_bytes());
        });
        broker.refuses_to_start("has format version 99");
        fs::write(&file, sound).unwrap();
    }
    broker.start();
    assert_eq!(bodies(&broker), THREE);
}

#[test]
fn an_apache_rocketmq_store_is_refused_and_left_as_it_is() {
    for name in [
        "store/commitlog/00000000000000000000",
        "store/consumequeue/T/0/00000000000000000000",
        "store/dledger-n0/data/00000000000000000000",
    ] {
        let mut broker = Daemon::broker();
        let file = broker.path(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, "theirs").unwrap();
        broker.refuses_to_start("belongs to an Apache RocketMQ store");
        assert_eq!(fs::read(&file).unwrap(), b"theirs");
        let mut files = files_under(&broker.path("store"));
        files.retain(|path| !path.ends_with("LOCK"));
        assert_eq!(files, [file]);
    }
}

#[test]
fn the_commit_log_may_lie_elsewhere_but_cannot_go_missing() {
    let mut broker = stopped_store("storePathCommitLog=fast");
    assert_eq!(places_of(&broker.path("fast"), THREE[0]).len(), 1);
    assert_eq!(places_of(&broker.path("store"), THREE[0]), []);

    broker.set("storePathCommitLog=unmounted");
    broker.refuses_to_start("unmounted");
    broker.set("storePathCommitLog=fast storePathRootDir=empty");
    broker.refuses_to_start("has no manifest");
    broker.set("storePathRootDir=store").start();
    assert_eq!(bodies(&broker), THREE);
}
