//! Damage that the log cannot make good, because the peers have expired that part of it.

use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::group::Group;
use super::healing::filled;
use crate::env::sim::{SimDisk, eventually};
use crate::replication::GroupChange;
use crate::state::tests::read;

const DAMAGES: [fn(&SimDisk, &Path); 2] = [
    |disk, path| disk.edit(path, |bytes| bytes[20] ^= 1),
    SimDisk::delete,
];

fn damage_base(disk: &SimDisk, damage: fn(&SimDisk, &Path)) {
    damage(disk, &disk.find("base")[0]);
}

async fn assert_holds_only_what_was_kept(group: &Group, number: usize) {
    group.settled().await;
    let held = read(&group.node(number).machine, "T", 0, "*").await;
    assert_eq!(held.unwrap(), [(40, "kept".into())]);
}

#[tokio::test]
async fn start_up_fetches_a_base_that_is_damaged_or_gone() {
    let (mut group, _) = filled().await;
    group.trim(&[0, 1, 2]).await;
    group.send(0, "kept").await;
    for damage in DAMAGES {
        group.settled().await;
        group.node(1).machine.checkpoint().await.unwrap();
        for number in 0..3 {
            group.stop(number).await;
        }
        // The one good copy is on a node that does not start either.
        for disk in &group.disks[1..3] {
            damage_base(disk, damage);
        }
        let segment = group.disks[0].find(".log").remove(0);
        group.disks[0].delete(&segment);
        group.boot_together(&[0, 1, 2]).await;
        assert_holds_only_what_was_kept(&group, 1).await;
    }
}

#[tokio::test]
async fn a_node_that_is_behind_takes_a_later_base_and_drops_the_entries_that_it_excludes() {
    let (mut group, _) = filled().await;
    group.trim(&[0, 1, 2]).await;
    let [old, a, b] = group.strand_an_entry().await;
    group.stop(old).await;
    group.net.heal();
    group.trim(&[a, b]).await;
    group.send(a, "kept").await;
    damage_base(&group.disks[old], SimDisk::delete);
    group.boot(old).await;
    assert_holds_only_what_was_kept(&group, old).await;
}

#[tokio::test]
async fn a_leader_mends_the_base_that_a_follower_needs() {
    for damage in DAMAGES {
        let (mut group, _) = filled().await;
        group.stop(2).await;
        group.trim(&[0, 1]).await;
        let leader = group.leader_among(&[0, 1]).await;
        group.allow_elections(&[1 - leader], false).await;
        damage_base(&group.disks[leader], damage);
        group.boot(2).await;
        group.send(leader, "kept").await;
        assert_holds_only_what_was_kept(&group, 2).await;
    }
}

#[tokio::test]
async fn with_no_good_base_anywhere_the_group_goes_on_until_a_trim_makes_one() {
    let (mut group, _) = filled().await;
    group.stop(2).await;
    group.trim(&[0, 1]).await;
    for disk in &group.disks[..2] {
        damage_base(disk, SimDisk::delete);
    }
    group.boot(2).await;
    let mut base = group.node(2).machine.watch_base();
    let installed = base.wait_for(|base| base.after.is_some());
    assert!(timeout(Duration::from_secs(2), installed).await.is_err());
    group.trim(&[0, 1]).await;
    group.send(0, "kept").await;
    assert_holds_only_what_was_kept(&group, 2).await;
}

#[tokio::test]
async fn a_node_that_cannot_apply_an_expired_entry_goes_on_from_a_peers_base() {
    let (mut group, _) = filled().await;
    // The index hides the damage from recovery, and without the checkpoint replay meets it.
    group.node(2).machine.checkpoint().await.unwrap();
    group.kill(2).await;
    let disk = group.disks[2].clone();
    disk.delete(&disk.find(".ckpt")[0]);
    disk.edit(&disk.find(".log")[1], |bytes| bytes[999] ^= 1);
    for number in [0, 1] {
        let transfer = GroupChange::TransferLead { number };
        group.manage(0, transfer).await.unwrap();
    }
    group.trim(&[0, 1]).await;
    group.send(0, "kept").await;

    group.boot(2).await;
    let fatal = group.node(2).fatal.clone();
    let cause = eventually("it stops", async || Some(fatal.raised().await.to_owned())).await;
    assert!(cause.contains("the peers have expired"), "{cause}");
    group.kill(2).await;
    group.isolate(2);
    group.boot(2).await;
    let node = group.node(2);
    node.raft.raft.wait().await;
    assert!(node.raft.saved_term() >= node.machine.base().after.unwrap().term);
    group.net.heal();
    assert_holds_only_what_was_kept(&group, 2).await;
}
