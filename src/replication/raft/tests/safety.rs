use std::time::Duration;

use super::group::Group;
use crate::env::sim::{SimDisk, eventually};
use crate::replication::{Replicator, Standing};
use crate::state::tests::{bodies, put_topic, read};

#[tokio::test]
async fn what_was_acknowledged_survives_a_power_cut_on_all_nodes() {
    let mut group = Group::start().await;
    let mut sent = Vec::new();
    for round in 0..3 {
        for n in 0..20 {
            sent.push(format!("{round}-{n}"));
            group.send(n % 3, sent.last().unwrap()).await;
        }
        group.disks.iter().for_each(|disk| disk.cut_power(None));
        for number in 0..3 {
            group.cut_power(number).await;
            group.boot(number).await;
        }
        assert_eq!(group.settled().await, sent);
    }
}

#[tokio::test]
async fn nothing_is_acknowledged_or_served_until_a_majority_has_synced_it() {
    let group = Group::start().await;
    let [leader, a, b] = group.cast().await;
    group.disks[a].stall_syncs(true);
    group.disks[b].stall_syncs(true);
    assert!(group.try_send(leader, "unsynced").await.is_err());
    for number in 0..3 {
        assert_eq!(bodies(&group.node(number).machine, "T").await, [""; 0]);
    }
    group.disks.iter().for_each(|disk| disk.stall_syncs(false));
    group.send(leader, "synced").await;
}

#[tokio::test]
async fn a_deposed_leader_discards_its_tail() {
    let group = Group::start().await;
    group.send(0, "before").await;
    let [old, a, b] = group.strand_an_entry().await;
    assert!(group.node(old).raft.read_barrier().await.is_err());
    group.send(group.leader_among(&[a, b]).await, "after").await;
    assert_eq!(bodies(&group.node(old).machine, "T").await, ["before"]);

    group.net.heal();
    assert_eq!(group.settled().await, ["before", "after"]);
}

/// By default openraft lets a restarted leader resume its term. It then gives the id of an
/// entry that only its followers hold to other data, and the replicas differ in silence.
#[tokio::test]
async fn a_restarted_leader_does_not_reuse_the_id_of_an_entry_that_it_lost() {
    let mut group = Group::start().await;
    let [leader, a, b] = group.cast().await;
    group.allow_elections(&[a, b], false).await;
    let term = group.node(leader).raft.role().borrow().term;
    group.disks[leader].stall_syncs(true);
    group.send(leader, "synced by the followers only").await;
    let acknowledged = group.node(leader).machine.log().end();

    group.isolate(leader);
    group.cut_power(leader).await;
    group.boot(leader).await;
    assert!(group.node(leader).machine.log().end().position < acknowledged.position);
    let raft = group.node(leader).raft.raft.wait().await.clone();
    let leads_old_term = raft.with_raft_state(move |state| {
        state.vote_ref().committed && state.vote_ref().leader_id.term == term
    });
    assert!(!leads_old_term.await.unwrap());

    group.net.heal();
    group.allow_elections(&[a, b], true).await;
    group.send(leader, "after").await;
    assert_eq!(
        group.settled().await,
        ["synced by the followers only", "after"]
    );
}

/// openraft purges nothing that an open replication stream may still need.
#[tokio::test]
async fn a_frozen_follower_does_not_block_the_purge_and_catches_up_from_the_anchor() {
    let mut group = Group::start().await;
    let [leader, other, frozen] = group.cast().await;
    group.isolate(frozen);
    for n in 0..60 {
        group.send(leader, &format!("purged-{n}")).await;
    }
    group.trim(&[leader, other]).await;
    group.send(leader, "kept").await;

    group.net.heal();
    assert_eq!(group.settled().await, ["kept"]);
    group.cut_power(frozen).await;
    group.boot(frozen).await;
    group.settled().await;
    assert_eq!(
        read(&group.node(frozen).machine, "T", 0, "*")
            .await
            .unwrap(),
        [(60, "kept".into())]
    );
}

#[tokio::test]
async fn a_cut_off_follower_does_not_raise_its_term() {
    let group = Group::start().await;
    let [.., follower] = group.cast().await;
    group.isolate(follower);
    let raft = group.node(follower).raft.raft.wait().await.clone();
    let term = async || {
        raft.with_raft_state(|state| state.vote_ref().leader_id.term)
            .await
            .unwrap()
    };
    let before = term().await;
    // Several election time-outs.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(term().await, before);
}

#[tokio::test]
async fn a_wiped_node_does_not_help_a_stale_one_to_a_majority() {
    let mut group = Group::start().await;
    let [leader, wiped, stale] = group.cast().await;
    group.cut_power(stale).await;
    group.send(leader, "acknowledged").await;
    group.cut_power(leader).await;
    group.cut_power(wiped).await;
    group.disks[wiped] = SimDisk::default();
    group.boot(stale).await;
    group.boot(wiped).await;

    group.node(wiped).raft.raft.wait().await;
    for _ in 0..4 {
        assert!(group.try_send(stale, "without the message").await.is_err());
    }
    assert_eq!(group.standing(wiped), Some(Standing::Joining));
    group.cut_power(wiped).await;
    group.boot(leader).await;
    assert_eq!(group.settled().await, ["acknowledged"]);
}

#[tokio::test]
async fn a_group_founded_anew_by_two_empty_nodes_cannot_overwrite_the_third() {
    let mut group = Group::start_with(&[0, 1]).await;
    group.send(0, "first history").await;
    group.settled().await;
    group.node(0).machine.checkpoint().await.unwrap();
    group.cut_power(0).await;
    group.cut_power(1).await;
    group.disks[1] = SimDisk::default();
    group.boot(1).await;
    group.boot(2).await;
    eventually("they form a group", async || {
        group.node(1).batcher.write(put_topic("T", 1)).await.ok()
    })
    .await
    .unwrap();
    group.boot(0).await;
    for number in [1, 2] {
        let hello = group.node(number).raft.roster.hello();
        assert!(group.node(0).raft.roster.admit(&hello).await.is_err());
    }
    assert_eq!(bodies(&group.node(0).machine, "T").await, ["first history"]);
}

#[tokio::test]
async fn a_leader_that_can_send_but_not_hear_is_replaced() {
    let group = Group::start().await;
    let [deaf, a, b] = group.cast().await;
    for other in [a, b] {
        group.net.cut(&other.to_string(), &deaf.to_string());
    }
    group
        .send(group.leader_among(&[a, b]).await, "without it")
        .await;
}
