//! Nodes behind port mappings, on IPv6, and with name servers of their own.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::common::daemon::Daemon;
use crate::common::ports::Ports;
use crate::common::wire::Peer;
use crate::common::{wait_for, wait_until};
use crate::support::command::{Running, column, run};
use crate::support::group::{Group, others};
use crate::support::pair::{catch_up, wait_for_slaves};
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::{bodies, name_server};

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Other ports that lead to a node's, as a container's published ports do.
struct Relay {
    _runtime: Runtime,
    ports: Ports,
    /// Connections that were passed on to the peer port.
    peer_connections: Arc<AtomicUsize>,
}

impl Relay {
    fn before(node: &Daemon) -> Self {
        let (runtime, ports) = (Runtime::new().unwrap(), Ports::claim());
        let [.., peer_connections] = [Ports::vip, Ports::main, Ports::peer].map(|port| {
            let listener = TcpListener::bind(loopback(port(&ports))).unwrap();
            let passed = Arc::<AtomicUsize>::default();
            runtime.spawn(relay(listener, port(&node.ports), passed.clone()));
            passed
        });
        Self {
            _runtime: runtime,
            ports,
            peer_connections,
        }
    }

    fn has_carried_peers(&self) -> bool {
        self.peer_connections.load(Ordering::Relaxed) > 0
    }
}

async fn relay(listener: TcpListener, port: u16, passed: Arc<AtomicUsize>) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((mut outer, _)) = listener.accept().await {
        if let Ok(mut inner) = TcpStream::connect(loopback(port)).await {
            passed.fetch_add(1, Ordering::Relaxed);
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut outer, &mut inner).await },
            );
        }
    }
}

/// The addresses in the route of `T`, sorted, once it has a leader and `count` in all.
fn routed_addrs(names: SocketAddr, count: usize) -> Vec<SocketAddr> {
    let mut names = Peer::connect(names).unwrap();
    wait_for("a whole route", || {
        let route = Some(names.call(&route("T")))
            .filter(|it| it.code() == 0)?
            .json();
        let by_id = route["brokerDatas"][0]["brokerAddrs"].as_object()?;
        let addrs = by_id
            .values()
            .map(|it| it.as_str().unwrap().parse().unwrap());
        let mut addrs: Vec<_> = addrs.collect();
        addrs.sort();
        (by_id.contains_key("0") && addrs.len() == count).then_some(addrs)
    })
}

/// Names the nodes `mq-0` and so on, at these peer addresses, and starts them.
fn start_as(group: &mut Group, addrs: [String; 3]) {
    let peers = [0, 1, 2].map(|number| format!("mq-{number}-{}", addrs[number]));
    for (number, node) in group.nodes.iter_mut().enumerate() {
        let peers = peers.join(";");
        node.set(&format!("dLegerPeers={peers} dLegerSelfId=mq-{number}"));
    }
    group.start_stopped();
    group[0].connect().insist(&put_topic("T", 1)).ok();
    group.converge();
}

#[test]
fn a_group_works_through_mapped_ports() {
    let names = name_server();
    let mut group = Group::configure(&format!("namesrvAddr={} brokerIP1=127.0.0.1", names.addr()));
    let relays = group.three().map(Relay::before);
    for (node, relay) in group.nodes.iter_mut().zip(&relays) {
        let (advertised, bound) = (relay.ports.main(), node.ports.peer());
        node.set(&format!(
            "advertisedListenPort={advertised} raftListenPort={bound}"
        ));
    }
    let peers = relays
        .each_ref()
        .map(|it| format!("localhost:{}", it.ports.peer()));
    start_as(&mut group, peers);
    wait_until("peers to use every relay", || {
        relays.iter().all(Relay::has_carried_peers)
    });

    let mut advertised = relays.each_ref().map(|it| loopback(it.ports.main()));
    advertised.sort();
    assert_eq!(routed_addrs(names.addr(), 3), advertised);
    for addr in advertised {
        let mut vip = Peer::connect(loopback(addr.port() - 2)).unwrap();
        let sent = vip.insist(&send("T", 0, "m")).ok();
        // Clients that look a message up by its id dial the address in it.
        assert_eq!(
            sent.text("msgId")[..16],
            format!("7F000001{:08X}", addr.port())
        );
    }

    let target = format!("-n {}", names.addr());
    let members = run(&format!("leader transfer mq-2 {target}"));
    assert_eq!(column(&members, "NODE"), ["mq-0", "mq-1", "mq-2"]);
    Running::client(&format!("member remove db-1 {target}")).fails("its node 1 is mq-1");
}

#[test]
fn a_slave_reaches_its_master_through_a_mapped_port() {
    let names = name_server();
    let [mut master, mut slave] = ["SYNC_MASTER", "SLAVE brokerId=1"].map(|role| {
        let mut node = Daemon::broker();
        node.set(&format!(
            "namesrvAddr={} slaveTimeout=50000 brokerRole={role}",
            names.addr()
        ));
        node
    });
    let relay = Relay::before(&master);
    master
        .set(&format!("advertisedHaPort={}", relay.ports.peer()))
        .start();
    slave.start();
    wait_for_slaves(&master, 1);
    assert!(relay.has_carried_peers());
    master.connect().insist(&put_topic("T", 1)).ok();
    master.connect().insist(&send("T", 0, "m")).ok();
    catch_up(&slave, &master);
    assert_eq!(bodies(&slave), ["m"]);
}

#[test]
fn a_group_works_on_ipv6() {
    let mut names = Daemon::name_server();
    names.set("bindAddress=::1").start();
    let mut group = Group::configure(&format!("bindAddress=::1 namesrvAddr={}", names.addr()));
    let peers = group.three().map(|it| format!("[::1]:{}", it.ports.peer()));
    start_as(&mut group, peers);
    let mut bound = group.three().map(Daemon::addr);
    bound.sort();
    assert_eq!(routed_addrs(names.addr(), 3), bound);

    run(&format!("produce -t T -n {} m", names.addr()));
    assert_eq!(group.agreed_bodies(), ["m"]);
    let pulled = group[0].connect().insist(&pull("T", 0, 0)).ok();
    let record = &Record::all_in(&pulled)[0];
    assert!(record.born_host.is_ipv6() && bound.contains(&record.store_host));
}

#[test]
fn three_processes_make_a_cluster_that_outlives_one() {
    let ports = [(); 3].map(|()| Ports::claim());
    let names = ports.each_ref().map(|it| loopback(it.main()));
    let listed = names.map(|addr| addr.to_string()).join(";");
    let mut group = Group::configure(&format!("namesrvAddr={listed}"));
    for (node, addr) in group.nodes.iter_mut().zip(names) {
        node.set(&format!("embeddedNamesrvPort={}", addr.port()));
    }
    group.start_stopped();
    group[0].connect().insist(&put_topic("T", 1)).ok();
    run(&format!("produce -t T -n {listed} before"));

    let leader = group.leader();
    group[leader].kill();
    run(&format!("produce -t T -n {listed} after"));
    for survivor in others(leader) {
        assert!(!routed_addrs(names[survivor], 2).contains(&group[leader].addr()));
    }
    group[leader].start();
    routed_addrs(names[leader], 3);
    assert_eq!(group.agreed_bodies(), ["before", "after"]);
    group[leader].stop();
    assert!(Peer::connect(names[leader]).is_err());
}

#[test]
fn a_broker_stops_if_its_name_server_cannot_listen() {
    let taken = name_server();
    let mut broker = Daemon::broker();
    broker.set(&format!("embeddedNamesrvPort={}", taken.ports.main()));
    broker.refuses_to_start("the name server cannot listen");
}
