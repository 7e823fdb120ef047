//! Mutual TLS between nodes: Raft, forwarding, HA and registration.

use std::fs;
use std::io::Read;

use rcgen::ExtendedKeyUsagePurpose::ServerAuth;
use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::{Peer, Request};
use crate::support::certs::{Authority, NODE_NAME, TlsClient};
use crate::support::group::{Group, others};
use crate::support::load::{Load, Shape};
use crate::support::pair::{catch_up, figure, wait_for_slaves};
use crate::support::requests::{put_topic, route, send};
use crate::support::{bodies, single};

fn name_server(settings: &str) -> Daemon {
    let mut names = Daemon::name_server();
    names.set(settings).start();
    names
}

fn wait_for_members(names: &Daemon, count: usize) {
    wait_until("the members to register", || {
        let route = names.connect().call(&route("T")).json();
        let members = route["brokerDatas"][0]["brokerAddrs"].as_object();
        members.is_some_and(|members| members.len() == count)
    });
}

/// A Raft node greets whoever it has admitted.
fn is_greeted(client: &TlsClient, node: &Daemon) -> bool {
    let mut magic = [0; 4];
    let read = (client.try_connect(node.peer_addr()))
        .and_then(|(mut peer, _)| peer.socket.read_exact(&mut magic));
    read.is_ok() && &magic == b"KPER"
}

/// Clients that would like to be taken for nodes of `authority`.
fn impostors(authority: &Authority) -> Vec<TlsClient> {
    let long_ago = rcgen::date_time_ymd(2001, 1, 1);
    let stranger = Authority::new();
    let leaves = [
        None,
        Some(authority.issue("an-application")),
        Some(authority.issue_edited(NODE_NAME, |it| it.not_after = long_ago)),
        Some(stranger.issue(NODE_NAME)),
    ];
    let claim = |own: &Option<_>| authority.client(own.as_ref()).claiming_to_be_a_node();
    leaves.iter().map(claim).collect()
}

#[test]
fn a_group_replicates_and_forwards_among_nodes_alone() {
    let authority = Authority::new();
    let mut group = Group::start(&authority.peer_settings());
    let large = "x".repeat(3 << 20);
    let [follower, behind] = others(group.leader());
    group[behind].kill();
    for body in ["small", &large] {
        group[follower].connect().insist(&send("T", 0, body)).ok();
    }
    // More than are examined at once, and they push out nobody but each other.
    let _silent = [(); 200].map(|()| Peer::connect(group[follower].peer_addr()).unwrap());
    group.start_stopped();
    assert!(group.agreed_bodies() == ["small", &large]);

    let node = &group[follower];
    let genuine = authority.client(Some(&authority.issue(NODE_NAME)));
    let genuine = genuine.claiming_to_be_a_node();
    wait_until("a node to be greeted", || is_greeted(&genuine, node));
    for impostor in impostors(&authority) {
        assert!(!is_greeted(&impostor, node));
    }
    let mut plain = Peer::connect(node.peer_addr()).unwrap();
    plain.post(&route("T"));
    assert!(!matches!(plain.socket.read(&mut [0]), Ok(1)));
    node.wait_for_log("refused a peer without TLS");
}

#[test]
fn only_a_node_may_register() {
    let authority = Authority::new();
    let for_clients = authority.settings("server", &authority.issue("127.0.0.1"));
    let names = name_server(&format!(
        "{} {for_clients} tls.server.need.client.auth=optional",
        authority.peer_settings()
    ));
    let at_names = format!("namesrvAddr={}", names.addr());
    single(&at_names).0.wait_for_log("only a node");
    names.connect().call(&route("T")).has_code(17);

    let (broker, _) = single(&format!("{at_names} {}", authority.peer_settings()));
    wait_for_members(&names, 1);
    let request = |code| {
        let fields = json!({
            "clusterName": "DefaultCluster", "brokerName": "broker-a", "brokerId": 0,
            "brokerAddr": broker.addr().to_string(),
        });
        Request::new(code, fields)
    };
    let as_client = authority.client(Some(&authority.issue("an-application")));
    for mut peer in [names.connect(), as_client.connect(names.addr())] {
        for code in [103, 104, 322, 904] {
            peer.call(&request(code)).refused(16, "only a node");
        }
        peer.call(&route("T")).ok();
    }
    for impostor in impostors(&authority) {
        let connected = impostor.try_connect(names.addr());
        let answered = connected.and_then(|(mut peer, _)| peer.try_call(&request(104)));
        assert!(answered.is_err());
    }
    names.connect().call(&route("T")).ok();
}

#[test]
fn a_master_gives_its_log_to_nodes_alone() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let (master, mut peer) = single(&format!(
        "brokerRole=SYNC_MASTER slaveTimeout=50000 {}",
        authority.peer_settings()
    ));
    let slave = |settings: &str| {
        let mut slave = Daemon::broker();
        let addr = master.peer_addr();
        slave.set(&format!(
            "brokerRole=SLAVE brokerId=1 haMasterAddress={addr}"
        ));
        slave.set(settings).start();
        slave
    };
    let outsiders = [slave(""), slave(&stranger.peer_settings())];
    master.wait_for_log("refused a peer without TLS");
    outsiders[1].wait_for_log("UnknownIssuer");
    assert_eq!(figure(&master, "slavesConnected"), "0");

    let slave = slave(&authority.peer_settings());
    wait_for_slaves(&master, 1);
    catch_up(&slave, &master);
    peer.call(&send("T", 0, "on both")).ok();
    catch_up(&slave, &master);
    assert_eq!(bodies(&slave), ["on both"]);
}

#[test]
fn a_running_cluster_turns_it_on_one_node_at_a_time() {
    let authority = Authority::new();
    let mut names = name_server("");
    let mut group = Group::start(&format!("namesrvAddr={}", names.addr()));
    let load = Load::start(group.three().map(Daemon::addr), Shape::SMALL);
    for mode in ["permissive", "preferred", "enforcing"] {
        let settings = || format!("{} peerTlsMode={mode}", authority.peer_settings());
        names.stop();
        names.set(&settings()).start();
        for number in 0..3 {
            group[number].stop();
            group[number].set(&settings()).start();
            // A write needs the leader, so each node is in touch with the mixed group.
            for node in group.three() {
                node.connect().insist(&put_topic("T", 2)).ok();
            }
            wait_for_members(&names, 3);
            load.wait_for_more(20);
        }
    }
    load.finish().check(0, &group.agreed_queue(0));
}

#[test]
fn nodes_move_to_a_new_authority_without_a_restart() {
    let (old, new) = (Authority::new(), Authority::new());
    let (in_use, next) = (old.issue(NODE_NAME), new.issue(NODE_NAME));
    let mut group = Group::start(&old.peer_settings_with(&in_use));
    let of_old = new.client(Some(&old.issue(NODE_NAME)));
    let [of_old, of_new] = [of_old, new.client(Some(&next))].map(TlsClient::claiming_to_be_a_node);

    // Alone, this would cut each node off, so none takes it up.
    fs::copy(new.cert(), old.cert()).unwrap();
    group[0].wait_for_log("keeping the TLS certificates");
    fs::copy(&next.cert, &in_use.cert).unwrap();
    fs::copy(&next.key, &in_use.key).unwrap();
    for node in group.three() {
        wait_until("the new authority", || is_greeted(&of_new, node));
        assert!(!is_greeted(&of_old, node));
    }

    group[0].kill();
    group.start_stopped();
    group[0].connect().insist(&send("T", 0, "after")).ok();
    assert_eq!(group.agreed_bodies(), ["after"]);
}

#[test]
fn a_node_that_the_others_would_refuse_does_not_start() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    for leaf in [
        authority.issue("127.0.0.1"),
        authority.issue_edited(NODE_NAME, |it| it.extended_key_usages = vec![ServerAuth]),
        stranger.issue(NODE_NAME),
    ] {
        for mut server in [Daemon::broker(), Daemon::name_server()] {
            server.set(&authority.peer_settings_with(&leaf));
            server.refuses_to_start("is not a node's certificate");
        }
    }
}

#[test]
fn access_control_does_not_start_with_a_way_round_it() {
    let authority = Authority::new();
    let mut master = Daemon::broker();
    master.set("brokerRole=ASYNC_MASTER");
    let raft = Group::configure("").nodes.remove(0);
    for mut server in [raft, master, Daemon::name_server()] {
        let accounts = "accounts: [{accessKey: somebody, secretKey: a-long-secret}]";
        fs::write(server.path("acl.yml"), accounts).unwrap();
        server.set("aclEnable=true aclFile=acl.yml");
        server.refuses_to_start("anyone can");
        server.set(&authority.peer_settings());
        server.set("peerTlsMode=preferred");
        server.refuses_to_start("anyone can");
        server.unset("peerTlsMode").start();
    }
}
