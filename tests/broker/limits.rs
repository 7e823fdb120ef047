//! Each limit on what clients may hold, tried on a node that dies if it outgrows its memory.

use std::io::Write;
use std::thread;

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wire::{Peer, Request};
use crate::common::{wait_for, wait_until};
use crate::support::requests::{held_pull, pull, put_topic, route, send};
use crate::support::{PATIENT, bodies};

const MIB: usize = 1 << 20;
/// Less than the tests' clients ask a node to hold.
const MEMORY_CAP: usize = 384 * MIB;
const SMALL_BUDGETS: &str = "maxBufferedRequestBytes=67108864 maxBufferedResponseBytes=67108864";
const NO_OPAQUE: i32 = -1;

/// The cap is on private writable mappings, touched or not. So the allocator is told to take no
/// more than it needs, and the number of thread stacks is kept from following the machine.
fn capped(mut server: Daemon, settings: &str) -> Daemon {
    let cap = format!("--data={MEMORY_CAP}");
    let tuning = ["MIMALLOC_ARENA_RESERVE=0", "TOKIO_WORKER_THREADS=2"];
    server.run_under(&["env", tuning[0], tuning[1], "prlimit", &cap]);
    server.set(SMALL_BUDGETS).set(settings).start();
    server
}

/// It has the topic `T` with two queues.
fn capped_broker(settings: &str) -> (Daemon, Peer) {
    let settings = format!("{PATIENT} maxMessageSize={} {settings}", 15 * MIB);
    let broker = capped(Daemon::broker(), &settings);
    let mut peer = broker.connect();
    peer.insist(&put_topic("T", 2)).ok();
    (broker, peer)
}

fn remark(peer: &mut Peer, opaque: i32) -> String {
    peer.receive(opaque).header["remark"].to_string()
}

/// Connects until it is turned away for `cause`, and returns the connections that were served.
fn use_up_connections(server: &Daemon, cause: &str) -> Vec<Peer> {
    let mut served = Vec::new();
    loop {
        assert!(served.len() <= 300, "nobody was turned away");
        let mut peer = server.connect();
        if peer.try_call(&Request::new(28, json!({}))).is_err() {
            // That one wrote, and so may have been reset before it could read why.
            let mut silent = server.connect();
            silent.receive(NO_OPAQUE).refused(2, cause);
            return served;
        }
        served.push(peer);
    }
}

#[test]
fn connections_are_limited_and_those_in_are_served() {
    for server in [Daemon::broker(), Daemon::name_server()] {
        let server = capped(server, "maxConnections=200");
        let mut served = use_up_connections(&server, "200 connections is reached (maxConnections)");
        assert_eq!(served.len(), 200);
        served[0].call(&route("T"));
        served.pop();
        wait_until("the place to be free", || {
            server.connect().try_call(&route("T")).is_ok()
        });
    }
}

#[test]
fn connections_leave_the_store_its_files() {
    let mut broker = Daemon::broker();
    broker.run_under(&["prlimit", "--nofile=600"]);
    broker.set("mappedFileSizeCommitLog=16384").start();
    let mut served = use_up_connections(&broker, "open files");
    for _ in 0..20 {
        served[0].insist(&send("T", 0, [0; 8000])).ok();
    }
}

#[test]
fn a_request_that_drips_is_given_up() {
    for server in [Daemon::broker(), Daemon::name_server()] {
        let server = capped(server, "requestReadTimeoutMillis=300");
        let mut peer = server.connect();
        let mut bytes = send("T", 0, vec![0; MIB]).to_frame(1).into_iter();
        peer.socket.set_nonblocking(true).unwrap();
        wait_until("an answer", || {
            peer.socket.write_all(&[bytes.next().unwrap()]).unwrap();
            peer.socket.peek(&mut [0]).is_ok()
        });
        peer.socket.set_nonblocking(false).unwrap();
        (peer.receive(NO_OPAQUE)).refused(1, "requestReadTimeoutMillis");
        peer.wait_for_close();
    }
}

#[test]
fn half_sent_requests_share_a_budget() {
    let frame = send("T", 0, vec![0; 14 * MIB]).to_frame(1);
    let stall = |server: &Daemon| {
        let mut peer = server.connect();
        // It blocks for as long as the server does not read.
        let _ = peer.socket.write_all(&frame[..9 * MIB]);
        remark(&mut peer, NO_OPAQUE)
    };
    let settings = "requestReadTimeoutMillis=1500";
    let (broker, mut peer) = capped_broker(settings);
    let names = capped(Daemon::name_server(), settings);
    for server in [&broker, &names] {
        thread::scope(|scope| {
            let stalled = [(); 48].map(|()| scope.spawn(|| stall(server)));
            server.connect().call(&route("T"));
            for remark in stalled.map(|it| it.join().unwrap()) {
                let keys = ["requestReadTimeoutMillis", "maxBufferedRequestBytes"];
                assert!(keys.iter().any(|key| remark.contains(key)), "{remark}");
            }
        });
    }
    peer.call(&send("T", 0, "sound")).ok();
    assert_eq!(bodies(&broker), ["sound"]);
}

#[test]
fn stalled_requests_make_way_for_a_rush_of_sound_ones() {
    let (broker, mut peer) = capped_broker("requestReadTimeoutMillis=600000");
    let frame = send("T", 0, vec![0; 15 * MIB]).to_frame(1);
    let mut stalled = [(); 3].map(|()| {
        let mut peer = broker.connect();
        peer.socket.write_all(&frame[..frame.len() - 1]).unwrap();
        peer
    });
    peer.call(&send("T", 0, "small")).ok();
    let large = send("T", 1, vec![0; 3 * MIB]);
    thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(|| broker.connect().call(&large).ok());
        }
    });
    (stalled[0].receive(NO_OPAQUE)).refused(2, "maxBufferedRequestBytes");
    assert_eq!(bodies(&broker), ["small"]);
}

#[test]
fn readers_that_never_read_share_a_budget() {
    let (broker, mut peer) = capped_broker("");
    peer.call(&send("T", 1, vec![0; 8 * MIB])).ok();
    let deaf = [(); 64].map(|()| {
        let mut deaf = broker.connect();
        for _ in 0..8 {
            deaf.post(&pull("T", 1, 0));
        }
        deaf
    });
    broker.wait_for_log("maxBufferedResponseBytes");
    peer.call(&send("T", 0, "small")).ok();
    assert_eq!(bodies(&broker), ["small"]);
    drop(deaf);
    assert!(peer.call(&pull("T", 1, 0)).ok().body.len() > 8 * MIB);
}

#[test]
fn one_large_message_reaches_more_readers_than_the_budget_holds() {
    let (broker, mut peer) = capped_broker("");
    let readers = [(); 64].map(|()| {
        let mut reader = broker.connect();
        let held = reader.post(&held_pull(0));
        reader.call(&pull("T", 1, 0)).has_code(19);
        (reader, held)
    });
    thread::scope(|scope| {
        for (mut reader, held) in readers {
            scope.spawn(move || assert!(reader.receive(held).ok().body.len() > 7 * MIB));
        }
        peer.call(&send("T", 0, vec![0; 7 * MIB])).ok();
    });
}

#[test]
fn held_pulls_are_limited_and_end_with_their_connection() {
    let (broker, mut peer) = capped_broker("pullThreadPoolQueueCapacity=10000");
    let (mut greedy, held) = (broker.connect(), held_pull(0).binary());
    for _ in 0..10_000 {
        greedy.post(&held);
    }
    greedy.call(&held).refused(2, "pullThreadPoolQueueCapacity");
    peer.call(&send("T", 1, "still taken")).ok();
    drop(greedy);
    let served = wait_for("room for a pull", || {
        Some(peer.call(&pull("T", 1, 0))).filter(|it| it.code() != 2)
    });
    served.ok();
}

#[test]
fn topics_and_groups_are_limited() {
    let (broker, mut peer) = capped_broker("");
    peer.call(&pull("T", 0, 0)).has_code(19);
    let topic =
        |name| json!({"topicName": name, "readQueueNums": 1, "writeQueueNums": 1, "perm": 6});
    let group = |name| json!({"groupName": name});
    for (code, kind, make) in [
        (18, "topic", &topic as &dyn Fn(String) -> _),
        (225, "group", &group),
    ] {
        let mut create = |numbers: std::ops::Range<usize>| {
            let list = Vec::from_iter(numbers.map(|number| make(format!("N{number}"))));
            let body = json!({format!("{kind}ConfigList"): list});
            peer.call(&Request::new(code, json!({})).body(body.to_string()))
        };
        // The broker has a few of its own.
        create(0..19_980).ok();
        let mut singly = (19_980..20_000).map(|number| create(number..number + 1));
        let refusal = singly.find(|it| it.code() != 0).unwrap();
        refusal.refused(16, &format!("limit of 20000 {kind}s"));
    }
    peer.call(&send("T", 0, "sound")).ok();
    assert_eq!(bodies(&broker), ["sound"]);
}
