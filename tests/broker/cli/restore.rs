//! `keelmq backup restore`: a node, or a whole group, from one file.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::backup::{FILE, create};
use super::{beside, via, wait_for_route};
use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Request;
use crate::support::command::{Running, column};
use crate::support::files::edit;
use crate::support::group::Group;
use crate::support::load::{Load, Shape};
use crate::support::pair::{Pair, catch_up};
use crate::support::requests::*;
use crate::support::{
    BRIEF_RETENTION, bodies, name_server, outlast_retention, position, single, status,
    wait_for_messages,
};

fn restore(node: &Daemon, file: &Path) -> Running {
    node.write_settings();
    beside(
        node,
        &format!("backup restore {} -c settings", file.display()),
    )
}

fn wait_until_unregistered(names: &Daemon) {
    wait_until("the group to leave the routes", || {
        names.connect().call(&route("T")).code() == 17
    });
}

/// A new single node, running.
pub fn restored(file: &Path, settings: &str) -> Daemon {
    let mut node = Daemon::broker();
    restore(node.set(settings), file).succeeds();
    node.start();
    node
}

#[test]
fn a_whole_group_comes_back_from_one_backup_and_shuns_its_old_stores() {
    let names = name_server();
    let mut group = Group::start(&format!("namesrvAddr={}", names.addr()));
    wait_for_route(&names, 1);
    group[0].connect().insist(&commit_offset("T", 3)).ok();
    let load = Load::start([group[1].addr()], Shape::SMALL);
    load.wait_for_more(50);
    let acknowledged: usize = group[0]
        .connect()
        .insist(&max_offset("T", 0))
        .ok()
        .number("offset");
    via(
        &names,
        &format!("backup create {}", names.path("out").display()),
    )
    .succeeds();
    load.wait_for_more(50);
    load.finish();
    // The old group's term gets ahead of any that the backup knows.
    for _ in 0..6 {
        via(
            &names,
            &format!("leader transfer n{}", (group.leader() + 1) % 3),
        )
        .succeeds();
    }
    let old = group.agreed_queue(0);

    let file = names.path(FILE);
    group[0].kill();
    restore(&group[0], &file).fails("already holds a store");
    fs::remove_dir_all(group[0].path("store")).unwrap();
    restore(&group[0], &file).fails("would found a second group");
    group.nodes[1..].iter_mut().for_each(Daemon::kill);
    fs::remove_dir_all(group[1].path("store")).unwrap();
    wait_until_unregistered(&names);
    restore(&group[0], &file).succeeds();
    group[0].start();
    via(&names, "produce -t T new").succeeds();

    // n2 has its old store, with a longer log and a higher term.
    group.start_stopped();
    group[2].wait_for_log("its group was formed by");
    group[0].connect().insist(&send("T", 0, "new")).ok();
    assert!(status(&group[0]).term < status(&group[2]).term);
    group[2].kill();
    fs::remove_dir_all(group[2].path("store")).unwrap();
    group[2].start();
    for number in [1, 2] {
        via(
            &names,
            &format!("member add n{number}-{}", group[number].peer_addr()),
        )
        .succeeds();
    }
    let members = via(&names, "member list").succeeds();
    assert!(!column(&members, "ROLE").contains(&"learner"), "{members}");

    group[0].kill();
    let mut survivor = group[1].connect();
    survivor.insist(&send("T", 0, "new")).ok();
    assert_eq!(survivor.insist(&group_offset("T")).ok().text("offset"), "3");
    let mut kept = group.agreed_queue(0);
    kept.retain(|record| record.text() != "new");
    assert!((acknowledged..old.len()).contains(&kept.len()));
    assert!(kept == old[..kept.len()]);
}

#[test]
fn a_trimmed_log_is_restored_with_its_keys_and_waiting_messages() {
    let (broker, mut peer) = single(BRIEF_RETENTION);
    let half = [("TRAN_MSG", "true"), ("PGROUP", "P"), ("UNIQ_KEY", "K")];
    let half = peer
        .call(&send_with("decided later", &half).with("f", 4))
        .ok();
    outlast_retention(&broker);
    peer.call(&send_with("keyed", &[("KEYS", "k")])).ok();
    create(&broker, broker.addr()).succeeds();

    let names = name_server();
    let copy = restored(&broker.path(FILE), &format!("namesrvAddr={}", names.addr()));
    let decision = json!({
        "producerGroup": "P", "tranStateTableOffset": half.text("queueOffset"),
        "commitLogOffset": position(&half), "commitOrRollback": 8, "msgId": "K",
    });
    copy.connect().call(&Request::new(37, decision)).ok();
    assert_eq!(wait_for_messages(&copy, "T", 2)[1].text(), "decided later");
    assert!(
        via(&names, "message find -t T --key k")
            .succeeds()
            .contains("keyed")
    );
}

#[test]
fn a_slave_s_backup_makes_a_master_that_an_empty_slave_follows() {
    let mut pair = Pair::start("SYNC_MASTER", "");
    pair.master.connect().call(&send("T", 0, "kept")).ok();
    catch_up(&pair.slave, &pair.master);
    create(&pair.names, pair.slave.addr()).succeeds();
    wait_for_route(&pair.names, 1);
    let mut spare = Daemon::broker();
    spare.set(&format!(
        "brokerRole=SYNC_MASTER namesrvAddr={}",
        pair.names.addr()
    ));
    restore(&spare, &pair.names.path(FILE)).fails("would displace it");
    assert!(!spare.path("store").exists());

    for node in [&mut pair.slave, &mut pair.master] {
        node.kill();
        fs::remove_dir_all(node.path("store")).unwrap();
    }
    wait_until_unregistered(&pair.names);
    restore(&pair.master, &pair.names.path(FILE)).succeeds();
    pair.master.start();
    pair.slave.start();
    catch_up(&pair.slave, &pair.master);
    assert_eq!(bodies(&pair.slave), ["kept"]);
}

#[test]
fn a_restore_that_fails_leaves_nothing_that_a_broker_starts_on() {
    let (broker, mut peer) = single("");
    peer.call(&send("T", 0, "m")).ok();
    create(&broker, broker.addr()).succeeds();
    let (file, mut node) = (broker.path(FILE), Daemon::broker());
    restore(node.set("brokerName=other"), &file).fails("the backup is of \"broker-a\"");
    node.set("brokerName=broker-a");
    let flip = || edit(&file, |bytes| *bytes.last_mut().unwrap() ^= 1);
    flip();
    restore(&node, &file).exits(6, "fails its checksum");
    assert!(!node.path("store").exists());
    flip();

    // A file in the way of the queues stops it half-way.
    fs::create_dir_all(node.path("store")).unwrap();
    fs::write(node.path("store/queue"), "").unwrap();
    restore(&node, &file).fails("queue");
    fs::remove_file(node.path("store/queue")).unwrap();
    beside(&node, "store convert -c settings").fails("a restore that did not finish");
    node.refuses_to_start("a restore that did not finish");
}
