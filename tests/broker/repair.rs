//! A node mends its damaged log with its peers' copies.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::support::files::{places_of, with_extension};
use crate::support::group::Group;
use crate::support::record::bodies_in;
use crate::support::requests::*;

const THREE: [&str; 3] = ["the first body", "the second body", "the third body"];
const NO_SCRUBBER: &str = "scrubBytesPerSecond=0";
const REPAIRED: &str = "repaired the commit log from a peer";

fn filled_group(settings: &str) -> Group {
    let group = Group::start(settings);
    for body in THREE {
        group[0].connect().insist(&send("T", 0, body)).ok();
    }
    group.converge();
    group
}

/// Changes one byte of each copy in place, which a running node allows.
fn damage(node: &Daemon, body: &str) {
    assert!(holds(node, body));
    for (path, at) in places_of(&node.path("store/commitlog"), body) {
        let file = File::options().write(true).open(path).unwrap();
        file.write_all_at(b"#", at as u64).unwrap();
    }
}

fn remove_all(node: &Daemon, extension: &str) {
    let files = with_extension(&node.path("store"), extension);
    files.iter().for_each(|it| fs::remove_file(it).unwrap());
}

/// Also removes what would spare the next start a scan.
fn damage_for_recovery(node: &Daemon, body: &str) {
    remove_all(node, "ckpt");
    remove_all(node, "idx");
    damage(node, body);
}

fn holds(node: &Daemon, body: &str) -> bool {
    !places_of(&node.path("store/commitlog"), body).is_empty()
}

#[test]
fn a_read_repairs_the_damage_that_it_meets() {
    let mut group = filled_group(NO_SCRUBBER);
    // The restart empties its cache.
    group[1].stop();
    group[1].start();
    group.converge();
    damage(&group[1], THREE[1]);
    assert_eq!(group.agreed_bodies(), THREE);
    assert!(holds(&group[1], THREE[1]));
    group[1].wait_for_log(REPAIRED);
}

#[test]
fn appends_go_to_the_file_that_a_repair_made_anew() {
    let mut group = filled_group(NO_SCRUBBER);
    group[1].stop();
    group[1].start();
    group.converge();
    remove_all(&group[1], "log");
    assert_eq!(group.agreed_bodies(), THREE);
    group[0].connect().insist(&send("T", 1, "appended")).ok();
    group.converge();
    assert!(holds(&group[1], "appended"));
}

#[test]
fn the_scrubber_repairs_what_nobody_reads_on_every_node_at_once() {
    let group = filled_group("");
    for (node, body) in group.nodes.iter().zip(THREE) {
        damage(node, body);
    }
    for (node, body) in group.nodes.iter().zip(THREE) {
        wait_until("the body to be back", || holds(node, body));
        node.wait_for_log(REPAIRED);
    }
    assert_eq!(group.agreed_bodies(), THREE);
}

#[test]
fn a_log_that_start_up_cannot_pass_is_fetched_again() {
    let mut group = filled_group(NO_SCRUBBER);
    // With no marks it cannot tell what was committed, and so what a peer's copy may replace.
    let flip_unmarked: fn(&Daemon) = |node| {
        damage_for_recovery(node, THREE[1]);
        fs::remove_file(node.path("store/marks")).unwrap();
    };
    let harms = [
        (flip_unmarked, "cutting the damaged log"),
        (|node| remove_all(node, "log"), REPAIRED),
    ];
    for (number, (harm, cure)) in harms.into_iter().enumerate() {
        group[number].stop();
        harm(&group[number]);
        group[number].start();
        group[number].wait_for_log(cure);
        assert_eq!(group.agreed_bodies(), THREE);
    }
    // The two mended nodes are a majority by themselves.
    group[2].kill();
    group[0].connect().insist(&send("T", 1, "later")).ok();
    assert_eq!(group.agreed_bodies(), THREE);
}

#[test]
fn nodes_that_all_start_damaged_mend_each_other() {
    let mut group = filled_group(NO_SCRUBBER);
    group.nodes.iter_mut().for_each(Daemon::stop);
    std::thread::scope(|scope| {
        for (node, body) in group.nodes.iter_mut().zip(THREE) {
            damage_for_recovery(node, body);
            scope.spawn(|| node.start());
        }
    });
    group.nodes.iter().for_each(|it| it.wait_for_log(REPAIRED));
    assert_eq!(group.agreed_bodies(), THREE);
}

#[test]
fn with_no_good_copy_the_file_is_named_and_nothing_is_served() {
    let mut group = filled_group(NO_SCRUBBER);
    let second = group
        .agreed_queue(0)
        .into_iter()
        .find(|it| it.text() == THREE[1]);
    group.nodes.iter_mut().for_each(Daemon::stop);
    group.start_stopped();
    group.converge();
    group.nodes.iter().for_each(|node| damage(node, THREE[1]));

    let one = |offset| pull("T", 0, offset).with("maxMsgNums", 1);
    let damaged = one(second.unwrap().offset as i64);
    for node in &group.nodes {
        let segment = with_extension(&node.path("store/commitlog"), "log").remove(0);
        let mut peer = node.connect();
        peer.call(&damaged)
            .refused(1, segment.file_name().unwrap().to_str().unwrap());
        node.wait_for_log("no peer has given a good copy");
        assert_eq!(bodies_in(&peer.call(&one(0)).ok()), [THREE[0]]);
    }
}

#[test]
fn a_node_that_has_lost_one_of_its_disks_gets_its_segments_back() {
    let mut group = filled_group("storePathCommitLog=a,b mappedFileSizeCommitLog=4096");
    for number in 0..20 {
        group[0]
            .connect()
            .insist(&send("T", 0, format!("{number:1000}")))
            .ok();
    }
    let sent = group.agreed_bodies();
    group[1].kill();
    assert!(with_extension(&group[1].path("b"), "log").len() > 1);
    fs::remove_dir_all(group[1].path("b")).unwrap();
    group[1].start();
    assert_eq!(group.agreed_bodies(), sent);
}
