//! Changing a store's part: from slave to master, from forked master to slave, and between modes.

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::support::command::{Running, run};
use crate::support::files::places_of;
use crate::support::group::Group;
use crate::support::pair::{Pair, catch_up, figure, wait_for_slaves};
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::{bodies, read_queue, single, status};

fn promote(slave: &Daemon) {
    wait_until("the slave to miss its master", || {
        figure(slave, "masterConnected") == "false"
    });
    run(&format!("promote {}", slave.addr()));
}

#[test]
fn a_promoted_slave_stays_master_and_the_old_one_follows_it() {
    let mut pair = Pair::start("SYNC_MASTER", "");
    let third = pair.another_slave(2);
    Running::client(&format!("promote {}", pair.slave.addr())).fails("still up");
    pair.master.connect().call(&send("T", 0, "before")).ok();
    catch_up(&pair.slave, &pair.master);
    pair.master.stop();
    promote(&pair.slave);
    wait_for_slaves(&pair.slave, 1);
    pair.slave.connect().call(&send("T", 0, "after")).ok();
    assert_eq!(bodies(&third), ["before", "after"]);

    pair.slave.kill();
    pair.slave.start();
    wait_for_slaves(&pair.slave, 1);
    pair.master.start();
    catch_up(&pair.master, &pair.slave);
    assert_eq!(status(&pair.master).role, "slave");
    wait_until("the old master to take the spare id", || {
        let route = pair.names.connect().call(&route("T")).ok().json();
        route["brokerDatas"][0]["brokerAddrs"]["1"] == pair.master.addr().to_string()
    });
}

#[test]
fn an_old_master_with_a_fork_stops_until_that_is_set_aside() {
    let mut pair = Pair::start("ASYNC_MASTER", "checkpointIntervalMillis=50");
    pair.master.connect().call(&send("T", 0, "shared")).ok();
    catch_up(&pair.slave, &pair.master);
    pair.slave.stop();
    pair.master
        .connect()
        .call(&send_with("on the old master only", &[("KEYS", "k")]))
        .ok();
    pair.master.stop();
    pair.slave.start();
    promote(&pair.slave);
    pair.slave.connect().call(&put_topic("New", 1)).ok();
    pair.slave
        .connect()
        .call(&send("T", 0, "on the new master"))
        .ok();

    wait_until("the new master's route", || {
        let route = pair.names.connect().call(&route("T")).json();
        route["brokerDatas"][0]["brokerAddrs"]["0"] == pair.slave.addr().to_string()
    });
    if pair.master.try_start().is_ok() {
        pair.master.wait_for_failure();
    }
    pair.master.refuses_to_start("keelmq store rejoin");
    assert!(
        pair.master
            .store_command("rejoin")
            .contains("moved 1 entries")
    );
    assert!(pair.master.store_command("rejoin").contains("unchanged"));
    assert_eq!(
        places_of(&pair.master.path("store/forked"), "on the old master only").len(),
        1
    );
    pair.master.start();
    catch_up(&pair.master, &pair.slave);
    assert_eq!(bodies(&pair.master), ["shared", "on the new master"]);
}

#[test]
fn a_master_that_lost_its_store_cannot_take_a_slaves_messages() {
    let mut pair = Pair::start("SYNC_MASTER", "");
    pair.master.connect().call(&send("T", 0, "m")).ok();
    pair.master.kill();
    std::fs::remove_dir_all(pair.master.path("store")).unwrap();
    pair.master.start();
    pair.slave.wait_for_log("it lacks this node's entries");
    assert_eq!(bodies(&pair.slave), ["m"]);

    // RocketMQ's way to promote.
    pair.master.stop();
    pair.slave.stop();
    pair.slave.set("brokerRole=ASYNC_MASTER brokerId=0").start();
    pair.slave.connect().call(&send("T", 0, "n")).ok();
}

#[test]
fn a_store_goes_through_every_mode_with_its_messages_and_offsets() {
    let (mut node, mut peer) = single("");
    peer.call(&send("T", 0, "single")).ok();
    peer.call(&commit_offset("T", 1)).ok();
    let mut expected: Vec<Record> = read_queue(&node, "T", 0);
    let mut group = Group::configure("");
    let peers = format!("n0-{};n1-{}", node.peer_addr(), group[1].peer_addr());
    let raft = format!("enableDLegerCommitLog=true dLegerSelfId=n0 dLegerPeers={peers}");

    for (settings, mode) in [
        ("brokerRole=ASYNC_MASTER", "master"),
        (&*raft, "leader"),
        ("enableDLegerCommitLog=false", "master"),
        ("", "single"),
    ] {
        node.stop();
        match settings {
            "" => node.unset("brokerRole"),
            settings => node.set(settings),
        };
        node.refuses_to_start("keelmq store convert");
        assert!(node.store_command("convert").contains("converted from"));
        node.start();
        wait_until("its role", || status(&node).role == mode);
        if mode == "leader" {
            group[1].set(&format!("dLegerPeers={peers}")).start();
            run(&format!(
                "member add n1-{} --broker {}",
                group[1].peer_addr(),
                node.addr()
            ));
            assert_eq!(read_queue(&group[1], "T", 0), expected);
        }
        let mut peer = node.connect();
        assert_eq!(read_queue(&node, "T", 0), expected);
        assert_eq!(peer.insist(&group_offset("T")).ok().text("offset"), "1");
        peer.insist(&send("T", 0, mode)).ok();
        expected = read_queue(&node, "T", 0);
    }
}
