//! Changing a running group with `keelmq member` and `keelmq leader`.

use std::fs;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::support::command::{Running, column, run};
use crate::support::group::Group;
use crate::support::load::{Load, Shape};
use crate::support::requests::*;
use crate::support::{name_server, status};

fn via(node: &Daemon, words: &str) -> Running {
    Running::client(&format!("{words} --broker {}", node.addr()))
}

#[track_caller]
fn assert_voters(table: &str, expected: &[&str]) {
    assert_eq!(column(table, "NODE"), expected, "{table}");
    assert!(!column(table, "ROLE").contains(&"learner"), "{table}");
}

#[test]
fn a_group_grows_to_five_and_shrinks_to_three_under_load() {
    let mut group = Group::start("");
    let load = Load::start([group[2].addr()], Shape::SMALL);
    load.wait_for_more(50);
    for _ in 0..2 {
        let entry = group.start_newcomer();
        via(&group[2], &format!("member add {entry}")).succeeds();
    }
    let table = via(&group[4], "member list").succeeds();
    assert_voters(&table, &["n0", "n1", "n2", "n3", "n4"]);

    // Only with both newcomers is there still a majority.
    group.nodes[..2].iter_mut().for_each(Daemon::kill);
    load.wait_for_more(50);
    group[0].start();
    via(&group[2], "leader transfer n0").succeeds();

    // The leader, a dead node, and the same again.
    for node in ["n0", "n1", "n1"] {
        via(&group[2], &format!("member remove {node}")).succeeds();
    }
    assert_voters(
        &via(&group[3], "member list").succeeds(),
        &["n2", "n3", "n4"],
    );
    wait_until("n0 to learn that it is out", || {
        status(&group[0]).role == "joining"
    });
    group[0].stop();

    // Two are a majority again.
    group[3].kill();
    load.wait_for_more(50);
    group[3].start();
    load.finish().check(0, &group.agreed_queue(0));
}

#[test]
fn one_command_brings_a_wiped_node_back() {
    let mut group = Group::start("");
    group[0].connect().insist(&send("T", 0, "before")).ok();
    group[1].kill();
    fs::remove_dir_all(group[1].path("store")).unwrap();
    group[1].start();
    assert_eq!(status(&group[1]).role, "joining");
    let table = via(&group[0], "member list").succeeds();
    assert_eq!(column(&table, "CONDITION")[1], "unreachable", "{table}");
    let add = format!("member add n1-{}", group[1].peer_addr());
    via(&group[0], &add).fails("use `keelmq member replace`");

    for _ in 0..2 {
        let table = via(&group[0], "member replace n1").succeeds();
        assert_voters(&table, &["n0", "n1", "n2"]);
    }
    group[0].kill();
    group[1].connect().insist(&send("T", 0, "after")).ok();
    assert_eq!(group.agreed_bodies(), ["before", "after"]);
}

#[test]
fn the_lead_goes_where_it_is_sent_and_loses_nothing() {
    let server = name_server();
    let group = Group::start(&format!("namesrvAddr={}", server.addr()));
    let load = Load::start(group.nodes.iter().map(Daemon::addr), Shape::SMALL);
    for number in [0, 1, 2, 0] {
        let table = run(&format!("leader transfer n{number} -n {}", server.addr()));
        assert_eq!(column(&table, "ROLE")[number], "leader", "{table}");
        load.wait_for_more(50);
    }
    load.finish().check(0, &group.agreed_queue(0));
}

#[test]
fn a_change_that_names_the_wrong_node_is_refused() {
    let group = Group::start("");
    let impostor = format!("member add n3-{}", group[1].peer_addr());
    for (words, cause) in [
        ("leader transfer n7", "n7 is not a voter"),
        ("member replace n7", "n7 is not a member"),
        (&impostor, "node 1 answers at"),
    ] {
        via(&group[0], words).fails(cause);
    }
    assert_voters(
        &via(&group[0], "member list").succeeds(),
        &["n0", "n1", "n2"],
    );
}

#[test]
fn the_preferred_node_takes_the_lead_when_it_is_back() {
    let mut group = Group::start("preferredLeaderId=n2");
    group[2].kill();
    group[0].connect().insist(&send("T", 0, "meanwhile")).ok();
    group[2].start();
    wait_until("n2 to lead", || group.leader() == 2);
    assert_eq!(group.agreed_bodies(), ["meanwhile"]);
}
