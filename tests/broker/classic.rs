//! A master and its slaves: replication, what a reply says, and reading from a slave.

use std::io::Write;

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wire::Peer;
use crate::common::{wait_for, wait_until};
use crate::support::pair::{Pair, catch_up, figure, wait_for_slaves};
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::{
    BRIEF_RETENTION, bodies, outlast_retention, position, read_queue, wait_for_messages,
};

#[test]
fn slaves_get_messages_metadata_offsets_and_timers_and_take_no_writes() {
    let pair = Pair::start("ASYNC_MASTER", "");
    let mut direct = Daemon::broker();
    direct
        .set(&format!(
            "brokerRole=SLAVE brokerId=2 haMasterAddress={}",
            pair.master.peer_addr()
        ))
        .start();
    let mut peer = pair.master.connect();
    peer.call(&send("T", 0, "now")).ok();
    peer.call(&send_with("later", &[("TIMER_DELAY_MS", "50")]))
        .ok();
    peer.call(&commit_offset("T", 1)).ok();
    let delivered = wait_for_messages(&pair.master, "T", 2);
    for slave in [&pair.slave, &direct] {
        catch_up(slave, &pair.master);
        assert_eq!(read_queue(slave, "T", 0), delivered);
        let mut peer = slave.connect();
        assert_eq!(peer.call(&group_offset("T")).ok().text("offset"), "1");
        peer.call(&send("T", 0, "m")).refused(14, "slave");
        peer.call(&put_topic("U", 1)).refused(14, "slave");
        // It cannot know that the master has no such message.
        peer.call(&pull("T", 0, 9)).has_code(19);
    }
    let route = pair.names.connect().call(&route("T")).ok().json();
    let expected = json!({"0": pair.master.addr(), "1": pair.slave.addr()});
    assert_eq!(route["brokerDatas"][0]["brokerAddrs"], expected);
}

#[test]
fn a_sync_master_says_how_far_a_send_got() {
    let mut pair = Pair::start(
        "SYNC_MASTER",
        "flushIntervalCommitLog=3600000 checkpointIntervalMillis=200",
    );
    let sent = pair.master.connect().call(&send("T", 0, "on both")).ok();
    assert_eq!(bodies(&pair.slave), ["on both"]);
    assert!(
        figure(&pair.master, "confirmOffset")
            .parse::<u64>()
            .unwrap()
            > position(&sent)
    );

    pair.master.stop();
    pair.master
        .set("slaveTimeout=200 haMaxGapNotInSync=50000")
        .start();
    wait_for_slaves(&pair.master, 1);
    pair.slave.pause();
    let mut peer = pair.master.connect();
    let late = peer.call(&send("T", 0, [b'.'; 60_000])).has_code(12);
    assert_eq!(late.text("queueOffset"), "1");
    assert!(
        figure(&pair.master, "confirmOffset")
            .parse::<u64>()
            .unwrap()
            <= position(&late)
    );
    assert_eq!(
        peer.call(&send("T", 0, "too far ahead"))
            .has_code(11)
            .text("queueOffset"),
        "2"
    );
    peer.call(&send_with("in a hurry", &[("WAIT", "false")]))
        .ok();
    pair.slave.kill();
    wait_for_slaves(&pair.master, 0);
    peer.call(&send("T", 0, "alone")).has_code(11);
    pair.slave.start();
    catch_up(&pair.slave, &pair.master);
    assert_eq!(bodies(&pair.slave).len(), 5);
}

#[test]
fn in_sync_replicas_sets_how_many_slaves_a_send_needs() {
    let mut pair = Pair::start("SYNC_MASTER", "inSyncReplicas=3 flushDiskType=SYNC_FLUSH");
    pair.master.connect().call(&send("T", 0, "a")).has_code(11);
    let mut third = pair.another_slave(2);
    wait_for_slaves(&pair.master, 2);
    pair.master.connect().call(&send("T", 0, "b")).ok();
    assert_eq!([bodies(&pair.slave), bodies(&third)], [["a", "b"]; 2]);

    third.kill();
    pair.master.stop();
    pair.master
        .set("enableAutoInSyncReplicas=true minInSyncReplicas=2")
        .start();
    wait_for_slaves(&pair.master, 1);
    pair.master.connect().call(&send("T", 0, "c")).ok();
    pair.slave.kill();
    wait_for_slaves(&pair.master, 0);
    pair.master.connect().call(&send("T", 0, "d")).has_code(11);
}

#[test]
fn a_silent_link_is_dropped_and_dialled_again() {
    let pair = Pair::start(
        "ASYNC_MASTER",
        "haSendHeartbeatInterval=50 haHousekeepingInterval=1000",
    );
    pair.slave.pause();
    wait_for_slaves(&pair.master, 0);
    pair.slave.resume();
    wait_for_slaves(&pair.master, 1);
    pair.master.pause();
    wait_until("the slave to give up", || {
        figure(&pair.slave, "masterConnected") == "false"
    });
    pair.master.resume();

    // What a slave of Apache RocketMQ begins with.
    let mut stranger = Peer::connect(pair.master.peer_addr()).unwrap();
    stranger.socket.write_all(&[0; 8]).unwrap();
    stranger.wait_for_close();
    pair.master.connect().call(&send("T", 0, "m")).ok();
    catch_up(&pair.slave, &pair.master);
}

#[test]
fn a_slave_behind_the_masters_retention_gets_what_is_left() {
    let mut pair = Pair::start("ASYNC_MASTER", BRIEF_RETENTION);
    pair.master.connect().call(&send("T", 0, "expired")).ok();
    pair.slave.kill();
    outlast_retention(&pair.master);
    pair.master.stop();
    pair.master.set("fileReservedTime=1").start();
    pair.master.connect().call(&send("T", 0, "kept")).ok();
    pair.slave.start();
    for slave in [&pair.slave, &pair.another_slave(2)] {
        catch_up(slave, &pair.master);
        assert_eq!(
            bodies_in(&slave.connect().call(&pull("T", 0, 1)).ok()),
            ["kept"]
        );
    }
}

#[test]
fn progress_on_a_slave_outlasts_its_restart_and_reaches_the_master() {
    let mut pair = Pair::start("SYNC_MASTER", "");
    let mut peer = pair.master.connect();
    for body in ["a", "b", "c"] {
        peer.call(&send("T", 0, body)).ok();
    }
    peer.call(&commit_offset("T", 3).with("consumerGroup", "Ahead"))
        .ok();
    pair.master.stop();
    let mut peer = pair.slave.connect();
    peer.call(&commit_offset("T", 2)).ok();
    peer.call(&commit_offset("T", 1).with("consumerGroup", "Ahead"))
        .ok();
    pair.slave.kill();
    pair.slave.start();

    let route = wait_for("a route", || {
        Some(pair.names.connect().call(&route("T"))).filter(|it| it.code() == 0)
    });
    assert_eq!(
        route.json()["brokerDatas"][0]["brokerAddrs"],
        json!({"1": pair.slave.addr()})
    );
    let mut peer = pair.slave.connect();
    assert_eq!(peer.call(&group_offset("T")).ok().text("offset"), "2");
    assert_eq!(bodies_in(&peer.call(&pull("T", 0, 2)).ok()), ["c"]);

    pair.master.start();
    let mut peer = pair.master.connect();
    let offset = wait_for("the slave's offset", || {
        Some(peer.call(&group_offset("T"))).filter(|it| it.code() == 0)
    });
    assert_eq!(offset.text("offset"), "2");
    assert_eq!(
        peer.call(&group_offset("T").with("consumerGroup", "Ahead"))
            .ok()
            .text("offset"),
        "3"
    );
}

#[test]
fn a_consumer_that_is_far_behind_is_sent_to_a_slave_and_back() {
    for (settings, behind) in [("slaveReadEnable=true", "1"), ("", "0")] {
        let pair = Pair::start(
            "SYNC_MASTER",
            &format!("accessMessageInMemoryMaxRatio=0 {settings}"),
        );
        let mut peer = pair.master.connect();
        peer.call(&put_group(json!({"groupName": "G"}))).ok();
        for body in ["old", "new"] {
            peer.call(&send("T", 0, body)).ok();
        }
        for node in [&pair.master, &pair.slave] {
            let advice = |offset| {
                node.connect()
                    .call(&pull("T", 0, offset).with("maxMsgNums", 1))
                    .text("suggestWhichBrokerId")
                    .to_owned()
            };
            assert_eq!([advice(0), advice(2)], [behind, "0"]);
        }
    }
}

#[test]
fn a_slave_dials_the_host_and_port_that_its_master_registers() {
    let mut pair = Pair::start("SYNC_MASTER", "haTransferBatchSize=1");
    pair.master.stop();
    let port = pair.master.ports.vip() + 1;
    pair.master
        .set(&format!("brokerIP2=127.0.0.2 haListenPort={port}"))
        .start();
    pair.slave.wait_for_log(&format!("127.0.0.2:{port}"));
    pair.master.stop();
    pair.master.set("brokerIP2=127.0.0.1").start();
    wait_for_slaves(&pair.master, 1);
    pair.master.connect().call(&send("T", 0, "on both")).ok();
    assert_eq!(bodies(&pair.slave), ["on both"]);
}
