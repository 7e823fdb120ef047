//! SIGTERM: a node hands over, and serves its clients until they have moved.

use std::time::{Duration, Instant};

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Peer;
use crate::support::group::{Group, others};
use crate::support::load::{Load, Shape};
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::{name_server, single};

/// Outlasts a test's deadline.
const LONG_GRACE: &str = "shutdownGraceMillis=600000";
const LEAVING: &str = "stopping once clients have left";

/// A connection that the node has certainly accepted.
fn client_of(node: &Daemon) -> Peer {
    let mut peer = node.connect();
    peer.insist(&max_offset("T", 0)).ok();
    peer
}

#[test]
fn a_stopping_leader_hands_over_steers_pulls_and_forwards_until_its_clients_leave() {
    let server = name_server();
    let mut group = Group::start(&format!("{LONG_GRACE} namesrvAddr={}", server.addr()));
    let old = group.leader();
    let mut client = client_of(&group[old]);
    let held = client.post(&held_pull(0));
    group[old].ask_to_stop();

    let steered = client.receive(held).has_code(19);
    let staying_ids = others(old).map(|number| number + 1);
    assert!(
        staying_ids.contains(&steered.number("suggestWhichBrokerId")),
        "{steered:?}"
    );
    wait_until("another leader", || group.leader() != old);
    wait_until("it to leave the route", || {
        let route = server.connect().call(&route("T"));
        route.code() == 0
            && !route
                .json()
                .to_string()
                .contains(&group[old].addr().to_string())
    });

    client.insist(&send("T", 0, "forwarded")).ok();
    client.insist(&commit_offset("T", 1)).ok();
    client.insist(&max_offset("T", 0)).ok();
    assert_eq!(
        bodies_in(&client.call(&pull("T", 0, 0)).ok())[0],
        "forwarded"
    );

    drop(client);
    group[old].wait_for_clean_exit();
    assert_eq!(group.agreed_bodies(), ["forwarded"]);
    let offset = group[others(old)[0]].connect().insist(&group_offset("T"));
    assert_eq!(offset.ok().text("offset"), "1");
}

#[test]
fn a_client_that_stays_is_served_for_the_grace_and_no_longer() {
    let mut group = Group::start("shutdownGraceMillis=700");
    let mut client = client_of(&group[0]);
    let asked = Instant::now();
    group[0].ask_to_stop();
    client.wait_for_close();
    assert!(asked.elapsed() >= Duration::from_millis(700));
    group[0].wait_for_clean_exit();
}

#[test]
fn a_second_signal_ends_the_grace() {
    let mut group = Group::start(LONG_GRACE);
    let old = group.leader();
    let mut client = client_of(&group[old]);
    group[old].ask_to_stop();
    group[old].wait_for_log(LEAVING);
    client.insist(&send("T", 0, "during the grace")).ok();
    group[old].stop();
    assert_eq!(group.agreed_bodies(), ["during the grace"]);
}

#[test]
fn there_is_no_grace_when_clients_have_nowhere_to_go() {
    let (mut alone, _client) = single(LONG_GRACE);
    alone.stop();

    let mut group = Group::start(LONG_GRACE);
    let _clients: Vec<_> = group.nodes.iter().map(client_of).collect();
    group.nodes.iter().for_each(Daemon::ask_to_stop);
    group.nodes.iter_mut().for_each(Daemon::wait_for_clean_exit);
}

#[test]
fn a_rolling_restart_under_load_loses_nothing_acknowledged() {
    let mut group = Group::start("");
    let load = Load::start(group.nodes.iter().map(Daemon::addr), Shape::SMALL);
    for _ in 0..3 {
        load.wait_for_more(100);
        let leader = group.leader();
        group[leader].stop();
        load.wait_for_more(100);
        group[leader].start();
    }
    load.finish().check(0, &group.agreed_queue(0));
}
