use std::path::Path;
use std::time::Duration;

use super::group::Group;
use crate::env::sim::{SimDisk, eventually};
use crate::replication::{GroupChange, Replicator, Standing};
use crate::state::tests::{bodies, read};

/// Forty messages over several segments.
pub async fn filled() -> (Group, Vec<String>) {
    let group = Group::start().await;
    let sent: Vec<_> = (0..40).map(|n| format!("{n:-<300}")).collect();
    for body in &sent {
        group.send(0, body).await;
    }
    group.settled().await;
    (group, sent)
}

/// Empties each node's cache of the log's tail, and indexes the log, so start-up reads none of it.
async fn restart_cleanly(group: &mut Group) {
    for number in 0..3 {
        group.node(number).machine.checkpoint().await.unwrap();
        group.cut_power(number).await;
        group.boot(number).await;
    }
    group.settled().await;
}

pub fn content(disk: &SimDisk, path: &Path) -> Vec<u8> {
    disk.edit(path, |bytes| bytes[64..].to_vec())
}

#[tokio::test]
async fn damage_is_repaired_on_read() {
    let (mut group, sent) = filled().await;
    let damages: [fn(&SimDisk, &Path); 4] = [
        |disk, path| disk.edit(path, |bytes| bytes[1000] ^= 1),
        |disk, path| disk.edit(path, |bytes| bytes[500..3000].fill(0)),
        |disk, path| disk.edit(path, |bytes| bytes.truncate(700)),
        SimDisk::delete,
    ];
    restart_cleanly(&mut group).await;
    let path = group.disks[1].find(".log").remove(1);
    for damage in damages {
        damage(&group.disks[1], &path);
        let served = eventually("it is served", async || {
            let served = read(&group.node(1).machine, "T", 0, "*").await.ok();
            // A deleted file is read through an open handle for a moment longer.
            served.filter(|_| group.disks[1].find(".log").contains(&path))
        })
        .await;
        assert!(served.iter().map(|(_, body)| body).eq(&sent));
        assert_eq!(
            content(&group.disks[1], &path),
            content(&group.disks[0], &path)
        );
    }
}

#[tokio::test]
async fn the_scrubbers_mend_three_copies_that_are_each_damaged_elsewhere() {
    let (mut group, _) = filled().await;
    restart_cleanly(&mut group).await;
    let path = group.disks[0].find(".log").remove(1);
    let whole = content(&group.disks[0], &path);
    for number in 0..3 {
        group.disks[number].edit(&path, |bytes| bytes[300 + 1000 * number] ^= 1);
    }
    for number in 0..3 {
        tokio::spawn(group.node(number).machine.log().clone().scrub(1 << 30));
    }
    let mended = |number: usize| content(&group.disks[number], &path) == whole;
    eventually("all are mended", async || (0..3).all(mended).then_some(())).await;
}

#[tokio::test]
async fn with_no_good_copy_the_file_and_offset_are_named() {
    let (mut group, _) = filled().await;
    restart_cleanly(&mut group).await;
    let path = group.disks[0].find(".log").remove(1);
    group.disks[..3]
        .iter()
        .for_each(|disk| disk.edit(&path, |bytes| bytes[300] ^= 1));
    let error = read(&group.node(1).machine, "T", 0, "*")
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains(&format!("{}, offset 64", path.display())) && error.contains("no peer"),
        "{error}"
    );
}

#[tokio::test]
async fn a_node_that_lost_acknowledged_entries_waits_for_the_one_that_has_them() {
    let (mut group, mut sent) = filled().await;
    let [holder, damaged, stale] = group.cast().await;
    group.cut_power(stale).await;
    sent.push("on two nodes".into());
    group.send(holder, "on two nodes").await;
    group.settled().await;
    group.node(damaged).machine.log().close().await;
    group.cut_power(holder).await;
    group.cut_power(damaged).await;
    let path = group.disks[damaged].find(".log").remove(2);
    group.disks[damaged].edit(&path, |bytes| bytes[999] ^= 1);
    // Without its marks the node knows of nothing that is committed, so no copy will do.
    group.disks[damaged].delete(&group.disks[damaged].find("marks")[0]);
    let before = group.disks[damaged].find(".log");

    group.boot(stale).await;
    assert!(
        tokio::time::timeout(Duration::from_secs(2), group.boot(damaged))
            .await
            .is_err()
    );
    assert_eq!(group.disks[damaged].find(".log"), before);
    group.boot(holder).await;
    group.boot(damaged).await;
    assert_eq!(group.settled().await, sent);
    let roster = group.node(damaged).raft.roster.clone();
    assert!(roster.may_support(group.node(holder).machine.log().end().after));
    assert!(!roster.may_support(Some(crate::store::log::EntryId { term: 1, index: 5 })));
}

#[tokio::test]
async fn a_leader_whose_disk_hangs_gives_way_and_forwards() {
    let group = Group::start().await;
    let [hung, a, b] = group.cast().await;
    group.disks[hung].stall_syncs(true);
    let _ = group.try_send(hung, "first").await;
    let _ = group.try_send(hung, "second").await;
    group.leader_among(&[a, b]).await;
    eventually("it forwards", async || {
        group.try_send(hung, "through the hung node").await.ok()
    })
    .await
    .unwrap();
    group.disks[hung].stall_syncs(false);
    assert!(
        group
            .settled()
            .await
            .contains(&"through the hung node".into())
    );
}

#[tokio::test]
async fn a_full_disk_costs_the_lead_and_heals_with_space() {
    let group = Group::start().await;
    let [full, a, b] = group.cast().await;
    group.disks[full].fill_to(100);
    group
        .send(group.leader_among(&[a, b]).await, "while one is full")
        .await;
    let census = group.node(a).raft.census();
    assert!(!census.borrow().lacks_room());
    group.disks[b].fill_to(90);
    eventually("room is lacking", async || {
        census.borrow().lacks_room().then_some(())
    })
    .await;
    group.disks.iter().for_each(|disk| disk.fill_to(50));
    eventually("there is room", async || {
        (!census.borrow().lacks_room()).then_some(())
    })
    .await;
    assert_eq!(group.settled().await, ["while one is full"]);
}

#[tokio::test]
async fn a_group_grows_to_five_and_shrinks_to_three_others() {
    let (mut group, mut sent) = filled().await;
    for number in [3, 4] {
        group.boot(number as usize).await;
        let add = GroupChange::Add {
            number,
            addr: format!("sim:{number}"),
        };
        group.manage(1, add.clone()).await.unwrap();
        let members = group.manage(2, add).await.unwrap();
        assert_eq!(
            members.iter().filter(|member| member.voter).count(),
            number as usize + 1
        );
    }
    assert_eq!(group.settled().await, sent);
    for number in [0, 1] {
        group
            .manage(4, GroupChange::TransferLead { number })
            .await
            .unwrap();
        group
            .manage(4, GroupChange::Remove { number })
            .await
            .unwrap();
        group.cut_power(number as usize).await;
    }
    group.cut_power(2).await;
    sent.push("on the two new nodes".into());
    group.send(3, "on the two new nodes").await;
    assert_eq!(group.settled().await, sent);
    let refusal = group
        .manage(3, GroupChange::TransferLead { number: 0 })
        .await
        .unwrap_err();
    assert!(refusal.contains("n0 is not a voter"), "{refusal}");
}

#[tokio::test]
async fn a_group_of_the_largest_size_takes_no_more_nodes_but_replaces_one() {
    let mut group = Group::start().await;
    for number in 3..10 {
        group.boot(number as usize).await;
        let addr = format!("sim:{number}");
        let added = group.manage(0, GroupChange::Add { number, addr }).await;
        assert_eq!(added.is_ok(), number < 9, "{added:?}");
    }
    group.cut_power(1).await;
    group.disks[1] = SimDisk::default();
    group.boot(1).await;
    let members = group.manage(0, GroupChange::Replace { number: 1 }).await;
    assert_eq!(members.unwrap().len(), 9);
}

#[tokio::test]
async fn a_wiped_node_comes_back_with_one_command() {
    let (mut group, sent) = filled().await;
    group.cut_power(1).await;
    group.disks[1] = SimDisk::default();
    group.boot(1).await;
    let refusal = group
        .manage(
            0,
            GroupChange::Add {
                number: 1,
                addr: "sim:1".into(),
            },
        )
        .await
        .unwrap_err();
    assert!(refusal.contains("member replace"), "{refusal}");
    assert_eq!(group.standing(1), Some(Standing::Joining));

    assert_eq!(
        group
            .manage(0, GroupChange::Replace { number: 1 })
            .await
            .unwrap()
            .len(),
        3
    );
    group.cut_power(0).await;
    group.send(1, "needs the new node").await;
    group.settled().await;
    assert_eq!(bodies(&group.node(1).machine, "T").await[..40], sent);
}

#[tokio::test]
async fn a_node_starts_though_its_first_entry_has_no_good_copy() {
    let (mut group, _) = filled().await;
    restart_cleanly(&mut group).await;
    // The index, which only a kill is sure to leave, keeps recovery from finding the damage.
    group.send(0, "indexed").await;
    group.settled().await;
    group.node(1).machine.checkpoint().await.unwrap();
    let path = group.disks[0].find(".log").remove(0);
    for disk in &group.disks[..3] {
        disk.edit(&path, |bytes| bytes[70] ^= 1);
    }
    group.kill(1).await;
    group.boot(1).await;
    eventually("it takes a send", async || {
        group.try_send(1, "after").await.ok()
    })
    .await
    .unwrap();
}
