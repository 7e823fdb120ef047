//! What name servers say of real brokers as they come and go.

use serde_json::{Map, Value, json};

use crate::common::daemon::Daemon;
use crate::common::ports::Ports;
use crate::common::wire::Request;
use crate::common::{wait_for, wait_until};
use crate::support::group::{Group, others};
use crate::support::requests::*;
use crate::support::{bodies, name_server, single};

fn addr(node: &Daemon) -> Value {
    node.addr().to_string().into()
}

fn cluster_info(server: &Daemon) -> Value {
    let info = server.connect().call(&Request::new(106, json!({})));
    info.ok().json()
}

/// The ids as they were registered. In a route, a follower may stand in for id 0.
fn members(server: &Daemon) -> Value {
    cluster_info(server)["brokerAddrTable"]["broker-a"]["brokerAddrs"].take()
}

/// Waits for the route of `T` to have the leader as id 0, and each other running node once.
#[track_caller]
fn wait_for_route(server: &Daemon, group: &Group) {
    wait_until("the route to match the group", || {
        let leader = group.leader();
        let running = (0..3).filter(|&number| group[number].is_running());
        let id = |number| if number == leader { 0 } else { number + 1 };
        let entry = |number| (id(number).to_string(), addr(&group[number]));
        let expected = Value::Object(running.map(entry).collect::<Map<_, _>>());
        let route = server.connect().call(&route("T")).json();
        members(server) == expected && route["brokerDatas"][0]["brokerAddrs"] == expected
    });
}

/// With no periodic registration, only the one on change can satisfy a test.
fn registering_with(servers: &[&Daemon]) -> String {
    let addrs: Vec<_> = servers.iter().map(|it| it.addr().to_string()).collect();
    let addrs = addrs.join(";");
    format!("namesrvAddr={addrs} registerNameServerPeriod=600000")
}

fn check_across_a_failover(group: &mut Group, check: impl Fn(&Group)) {
    check(group);
    let old = group.leader();
    group[old].kill();
    check(group);
    group[old].start();
    check(group);
}

#[test]
fn the_new_leader_takes_id_0_at_every_name_server() {
    let servers = [name_server(), name_server()];
    let mut group = Group::start(&registering_with(&servers.each_ref()));
    let check = |group: &Group| servers.iter().for_each(|it| wait_for_route(it, group));
    check_across_a_failover(&mut group, check);
}

#[test]
fn a_resumed_leader_never_takes_id_0_back() {
    let server = name_server();
    let settings = registering_with(&[&server]) + " registerNameServerPeriod=20";
    let group = Group::start(&settings);
    let old = wait_for("the holder of id 0 to be paused", || {
        let old = group.leader();
        group[old].pause();
        let holds_id = members(&server)["0"] == addr(&group[old]);
        if !holds_id {
            group[old].resume();
        }
        holds_id.then_some(old)
    });
    let rivals = others(old).map(|number| &group[number]);
    wait_until("another node to take id 0", || {
        rivals.map(addr).contains(&members(&server)["0"])
    });

    // With the others paused it can win no election, so any claim that it makes is stale.
    rivals.into_iter().for_each(Daemon::pause);
    group[old].resume();
    wait_until("the old leader to register, or to be refused", || {
        let refused = group[old].log().contains("cannot claim broker id 0");
        let members = members(&server);
        assert_ne!(members["0"], addr(&group[old]));
        refused || members[(old + 1).to_string()] == addr(&group[old])
    });
    rivals.into_iter().for_each(Daemon::resume);
    wait_for_route(&server, &group);
}

#[test]
fn any_two_nodes_form_the_group_and_the_third_and_the_name_server_may_come_later() {
    for [first, second, last] in [[2, 1, 0], [0, 2, 1], [1, 0, 2]] {
        let mut server = Daemon::name_server();
        let mut group = Group::configure(&(registering_with(&[&server]) + " leaderWaitMillis=50"));
        group[first].start();
        let mut peer = group[first].connect();
        peer.call(&send("T", 0, "alone")).refused(14, "majority");
        group[second].start();
        peer.insist(&send("T", 0, "early")).ok();
        server.start();
        wait_for_route(&server, &group);
        group[last].start();
        wait_for_route(&server, &group);

        // The late node is a full member: it makes a majority with either founder.
        group[first].kill();
        group[last].connect().insist(&send("T", 0, "late")).ok();
        assert_eq!(group.agreed_bodies(), ["early", "late"]);
    }
}

#[test]
fn a_restarted_name_server_learns_what_it_missed() {
    let (mut restarted, steady) = (name_server(), name_server());
    let group = Group::start(&registering_with(&[&restarted, &steady]));
    wait_for_route(&restarted, &group);
    restarted.kill();
    group[0].connect().insist(&put_topic("U", 3)).ok();
    let knows_the_topic = |server: &Daemon| {
        let route = server.connect().call(&route("U")).json();
        route["queueDatas"][0]["writeQueueNums"] == 3
    };
    wait_until("the route of U", || knows_the_topic(&steady));
    restarted.start();
    wait_for_route(&restarted, &group);
    wait_until("the route of U", || knows_the_topic(&restarted));
}

#[test]
fn two_broker_groups_share_a_topic_and_keep_their_own_messages() {
    let server = name_server();
    let settings = registering_with(&[&server]);
    let group = Group::start(&settings);
    let (mut other, mut peer) = single(&format!("{settings} brokerName=broker-b"));
    let wait_for_names = |expected: &[&str]| {
        wait_until("the route's broker names", || {
            let route = server.connect().call(&route("T")).json();
            ["queueDatas", "brokerDatas"].iter().all(|key| {
                let items = route[key].as_array().into_iter().flatten();
                items
                    .map(|item| &item["brokerName"])
                    .eq(expected.iter().copied())
            })
        });
    };
    wait_for_names(&["broker-a", "broker-b"]);
    let info = cluster_info(&server);
    assert_eq!(
        info["clusterAddrTable"],
        json!({"DefaultCluster": ["broker-a", "broker-b"]})
    );
    assert_eq!(
        info["brokerAddrTable"]["broker-b"]["brokerAddrs"],
        json!({"0": addr(&other)})
    );

    group[0].connect().insist(&send("T", 0, "to a")).ok();
    peer.call(&send("T", 0, "to b")).ok();
    assert_eq!(group.agreed_bodies(), ["to a"]);
    assert_eq!(bodies(&other), ["to b"]);
    other.kill();
    wait_for_names(&["broker-a"]);
}

/// Each broker name in a topic's route, with its queues and the address of its id 0.
fn write_targets(server: &Daemon, topic: &str) -> Vec<Value> {
    let route = server.connect().call(&route(topic)).json();
    let items = |key: &str| route[key].as_array().cloned().unwrap_or_default();
    let target = |(queues, broker): (Value, Value)| {
        assert_eq!(queues["brokerName"], broker["brokerName"]);
        let shape = ["perm", "readQueueNums", "writeQueueNums"].map(|key| &queues[key]);
        json!([broker["brokerName"], shape, broker["brokerAddrs"]["0"]])
    };
    items("queueDatas")
        .into_iter()
        .zip(items("brokerDatas"))
        .map(target)
        .collect()
}

#[test]
fn standby_names_lead_to_the_followers_except_for_ordered_topics() {
    let server = name_server();
    let mut group = Group::start(&(registering_with(&[&server]) + " standbyRoutes=true"));
    let ordered = put_topic("O", 2).with("order", true);
    group[0].connect().insist(&ordered).ok();
    let check = |group: &Group| {
        wait_until("the standby names to match the group", || {
            let leader = group.leader();
            let followers = (0..3).filter(|&it| it != leader && group[it].is_running());
            let followers: Vec<_> = followers.map(|it| addr(&group[it])).collect();
            let expected = [
                json!(["broker-a", [6, 2, 2], addr(&group[leader])]),
                json!(["broker-a-standby-1", [2, 0, 2], followers.first()]),
                json!(["broker-a-standby-2", [2, 0, 2], followers.last()]),
            ];
            write_targets(&server, "T") == expected && write_targets(&server, "O") == expected[..1]
        });
    };
    check(&group);
    let old = group.leader();
    group[old].kill();
    let retry = send("T", 0, "retried").with("n", "broker-a-standby-1");
    group[others(old)[0]].connect().insist(&retry).ok();
    check(&group);
    group[old].start();
    check(&group);
    assert_eq!(group.agreed_bodies(), ["retried"]);
    assert_eq!(
        cluster_info(&server)["clusterAddrTable"],
        json!({"DefaultCluster": ["broker-a"]})
    );
}

#[test]
fn a_group_address_stays_id_0_and_every_live_node_is_listed_beside_it() {
    let (server, balancer) = (name_server(), Ports::claim());
    let stable = format!("127.0.0.1:{}", balancer.main());
    let mut group = Group::start(&format!(
        "{} groupAddress={stable}",
        registering_with(&[&server])
    ));
    let check = |group: &Group| {
        wait_until("the route to list the live nodes", || {
            let mut route = server.connect().call(&route("T")).json();
            let Value::Object(mut listed) = route["brokerDatas"][0]["brokerAddrs"].take() else {
                return false;
            };
            assert_eq!(listed.remove("0").unwrap(), stable);
            let live: Vec<_> = group
                .nodes
                .iter()
                .filter(|it| it.is_running())
                .map(addr)
                .collect();
            listed.len() == live.len()
                && live.iter().all(|addr| listed.values().any(|it| it == addr))
        });
    };
    check_across_a_failover(&mut group, check);
}
