//! Nodes whose logs do not open.

use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::group::Group;
use super::healing::{content, filled};
use crate::env::sim::SimDisk;

#[tokio::test]
async fn two_nodes_that_are_damaged_in_different_places_mend_each_other() {
    let (mut group, sent) = filled().await;
    group.stop(2).await;
    let damages: [fn(&SimDisk, &Path); 5] = [
        |disk, path| disk.edit(path, |bytes| bytes[1000] ^= 1),
        |disk, path| disk.edit(path, |bytes| bytes[..3000].fill(0)),
        |disk, path| disk.edit(path, |bytes| bytes.truncate(700)),
        |disk, path| disk.edit(path, Vec::clear),
        SimDisk::delete,
    ];
    let paths = group.disks[0].find(".log");
    let whole = [0, 1].map(|number| content(&group.disks[number], &paths[number]));
    for damage in damages {
        for number in [0, 1] {
            group.stop(number).await;
            damage(&group.disks[number], &paths[number]);
        }
        group.boot_together(&[0, 1]).await;
        assert_eq!(group.settled().await, sent);
        for number in [0, 1] {
            assert_eq!(content(&group.disks[number], &paths[number]), whole[number]);
        }
    }
}

#[tokio::test]
async fn an_entry_that_was_never_committed_is_no_copy() {
    let mut group = Group::start().await;
    let [old, damaged, holder] = group.strand_an_entry().await;
    let orphan_ends = group.node(old).machine.log().end();
    let log = group.node(old).machine.log().clone();
    let orphan = log.boundary_before(orphan_ends.next_index() - 1).await;
    let body = "longer than the orphan".repeat(9);
    group.leader_among(&[damaged, holder]).await;
    group.send(damaged, &body).await;
    group.stop(old).await;
    group.settled().await;
    group.stop(holder).await;
    group.stop(damaged).await;

    let (disk, at) = (&group.disks[damaged], orphan.unwrap().position.0 as usize);
    let path = disk.find(".log").remove(0);
    disk.edit(&path, |bytes| bytes[64 + at] ^= 1);
    let before = content(disk, &path);
    group.net.heal();
    group.boot(old).await;
    let started = timeout(Duration::from_secs(2), group.boot(damaged)).await;
    assert!(started.is_err());
    assert_eq!(content(&group.disks[damaged], &path), before);

    group.boot_together(&[holder, damaged]).await;
    assert_eq!(group.settled().await, [body]);
}
