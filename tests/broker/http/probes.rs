//! Liveness, readiness and the lead.

use std::fs;
use std::net::TcpListener;

use super::client::*;
use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::support::files::with_extension;
use crate::support::group::others;
use crate::support::requests::send;
use crate::support::slow_disk::{self, stall};

#[test]
fn the_port_is_closed_unless_asked_for_and_one_that_is_taken_is_named() {
    let mut broker = Daemon::broker();
    let (addr, port) = (addr(&broker), addr(&broker).port());
    broker
        .set(&format!("metricsPromExporterPort={port}"))
        .start();
    assert!(connect(addr).is_err());
    broker.stop();

    broker.set("metricsExporterType=PROM").start();
    assert_eq!(
        Scrape::of(&broker).sum("keelmq_role role=single"),
        Some(1.0)
    );
    broker.stop();

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = taken.local_addr().unwrap();
    broker.set(&format!("httpPort={}", addr.port()));
    broker.refuses_to_start(&format!("cannot listen on {addr} (httpPort)"));
}

#[test]
fn a_node_is_alive_and_not_ready_while_it_recovers_or_its_disk_hangs() {
    let (mut broker, mut peer) = single("flushDiskType=SYNC_FLUSH");
    peer.call(&send("T", 0, "a")).ok();
    broker.kill();
    for path in with_extension(&broker.path("store"), "ckpt") {
        fs::remove_file(path).unwrap();
    }
    slow_disk::attach(&mut broker);
    let (addr, recovery) = (addr(&broker), stall(&broker, "read"));
    std::thread::scope(|scope| {
        scope.spawn(|| broker.start());
        let _until_the_end = recovery;
        wait_for_answer(addr, "/livez", 200, "ok");
        for path in ["/readyz", "/leaderz", "/metrics", "/"] {
            wait_for_answer(addr, path, 503, "opening its store");
        }
    });
    wait_for_answer(addr, "/leaderz", 200, "ok");

    // Outside Raft a slow sync holds up no write.
    let (_slow, mut peer) = (stall(&broker, "sync"), broker.connect());
    peer.post(&send("T", 0, "b"));
    wait_for_metric(&broker, "keelmq_disk_stall_seconds", |it| it > 0.1);
    let hung = stall(&broker, "write");
    peer.post(&send("T", 0, "c"));
    wait_for_answer(addr, "/readyz", 503, "the disk does not answer");
    get(&broker, "/livez").ok();

    drop(hung);
    wait_for_answer(addr, "/readyz", 200, "ok");
}

#[test]
fn the_probes_follow_the_lead_and_the_majority() {
    let mut group = group("shutdownGraceMillis=600000");
    let statuses = |node| ["/readyz", "/leaderz"].map(|path| get(node, path).status);
    wait_until("three ready nodes and one leader", || {
        let mut all = group.three().map(statuses);
        all.sort();
        all == [[200, 200], [200, 503], [200, 503]]
    });

    let first = group.leader();
    let client = group[first].connect();
    group[first].ask_to_stop();
    wait_for_answer(addr(&group[first]), "/readyz", 503, "stopping");
    get(&group[first], "/livez").ok();
    drop(client);
    group[first].wait_for_clean_exit();

    let second = group.leader();
    wait_for_answer(addr(&group[second]), "/livez", 200, "ok");
    wait_for_metric(&group[second], "keelmq_elections_total", |it| it >= 2.0);
    let third = others(first).into_iter().find(|&it| it != second).unwrap();
    group[third].kill();
    for path in ["/readyz", "/leaderz"] {
        wait_for_answer(addr(&group[second]), path, 503, "leader");
    }
    get(&group[second], "/livez").ok();
    assert_eq!(Scrape::of(&group[second]).sum("keelmq_ready"), Some(0.0));
}

#[test]
fn a_name_server_has_probes_and_counts_its_brokers() {
    let mut names = Daemon::name_server();
    open_port(&mut names).start();
    wait_for_answer(addr(&names), "/readyz", 200, "ok");
    get(&names, "/livez").ok();
    get(&names, "/").refused(404, "no such page");
    let (broker, _) = single(&format!("namesrvAddr={}", names.addr()));
    for name in ["keelmq_namesrv_brokers", "keelmq_namesrv_has_leader"] {
        wait_for_metric(&names, &format!("{name} node_id=broker-a"), |it| it == 1.0);
    }
    drop(broker);
    wait_until("the broker to go", || {
        Scrape::of(&names).sum("keelmq_namesrv_brokers").is_none()
    });
}
