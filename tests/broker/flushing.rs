//! When a node outside Raft writes and syncs, and what it answers meanwhile.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::support::files::places_of;
use crate::support::load::{Load, Shape};
use crate::support::pair::{Pair, catch_up, figure};
use crate::support::requests::*;
use crate::support::slow_disk::{single_on_slow_disk, stall};
use crate::support::{bodies, position, read_queue, single, status};

const NEVER: u32 = 3_600_000;
/// Many times the intervals that these tests set.
const A_WHILE: Duration = Duration::from_millis(300);
const LINGERING_POOL: &str =
    "transientStorePoolEnable=true commitCommitLogThoroughInterval=3600000";

fn synced(node: &Daemon) -> u64 {
    figure(node, "commitLogSyncedOffset").parse().unwrap()
}

#[test]
fn sync_flush_answers_only_after_the_sync() {
    let (broker, mut peer) = single_on_slow_disk("flushDiskType=SYNC_FLUSH");
    let stalled = stall(&broker, "sync");
    let waiting = peer.post(&send("T", 0, "held back"));
    wait_until("the write", || {
        !places_of(&broker.path("store"), "held back").is_empty()
    });
    // Replies come in the order in which they are made, so an early one would be here by now.
    peer.call(&pull("T", 0, 0)).has_code(19);
    assert!(peer.unclaimed.is_empty());
    let before = status(&broker).last_index;
    let others = [0; 100].map(|_| peer.post(&send("T", 0, "shares a sync")));
    peer.call(&pull("T", 0, 0)).has_code(19);
    drop(stalled);
    for opaque in [waiting].into_iter().chain(others) {
        let at = position(&peer.receive(opaque).ok());
        assert!(synced(&broker) > at);
    }
    assert!(status(&broker).last_index <= before + 2);
}

#[test]
fn an_overdue_sync_is_reported_with_the_offsets_and_fails_other_writes() {
    let (broker, mut peer) = single_on_slow_disk("flushDiskType=SYNC_FLUSH syncFlushTimeout=50");
    let stalled = stall(&broker, "sync");
    for (offset, body) in ["a", "b", "c"].into_iter().enumerate() {
        let late = peer.call(&send("T", 0, body)).has_code(10);
        assert_eq!(late.number::<usize>("queueOffset"), offset);
        assert!(position(&late) > synced(&broker));
    }
    peer.call(&send_with("d", &[("WAIT", "false")])).ok();
    peer.call(&put_topic("U", 1)).refused(1, "syncFlushTimeout");
    peer.call(&commit_offset("T", 1))
        .refused(1, "syncFlushTimeout");
    drop(stalled);
    assert_eq!(bodies(&broker), ["a", "b", "c", "d"]);
}

#[test]
fn async_flush_goes_on_through_a_hung_sync_and_a_roll() {
    let (broker, mut peer) = single_on_slow_disk(
        "flushIntervalCommitLog=1 flushCommitLogLeastPages=0 mappedFileSizeCommitLog=4096",
    );
    let (_stalled, before) = (stall(&broker, "sync"), synced(&broker));
    for _ in 0..20 {
        peer.call(&send("T", 0, [b'.'; 1000])).ok();
    }
    assert_eq!(read_queue(&broker, "T", 0).len(), 20);
    assert_eq!(synced(&broker), before);
}

#[test]
fn async_flush_waits_for_its_pages_or_the_thorough_interval() {
    let quiet = format!("checkpointIntervalMillis={NEVER} flushCommitLogThoroughInterval={NEVER}");
    for looks in [
        "flushIntervalCommitLog=10".into(),
        format!("flushIntervalCommitLog={NEVER} flushCommitLogTimed=false"),
    ] {
        let (broker, mut peer) = single(&format!("{quiet} {looks} flushCommitLogLeastPages=8"));
        let few = position(&peer.call(&send("T", 0, [b'.'; 20_000])).ok());
        sleep(A_WHILE);
        assert!(synced(&broker) < few, "{looks}");
        let enough = position(&peer.call(&send("T", 0, [b'.'; 20_000])).ok());
        wait_until("the sync", || synced(&broker) > enough);
    }

    let (mut broker, mut peer) = single(&format!("{quiet} flushIntervalCommitLog={NEVER}"));
    let unseen = position(&peer.call(&send("T", 0, [b'.'; 40_000])).ok());
    sleep(A_WHILE);
    assert!(synced(&broker) < unseen);
    drop(peer);
    broker.stop();
    broker
        .set("flushIntervalCommitLog=10 flushCommitLogThoroughInterval=50")
        .start();
    let small = position(&broker.connect().call(&send("T", 0, "small")).ok());
    wait_until("the thorough sync", || synced(&broker) > small);
}

#[test]
fn a_pool_holds_sends_until_it_has_enough_and_a_clean_stop_loses_none() {
    let (mut broker, mut peer) = single(&format!("{LINGERING_POOL} commitCommitLogLeastPages=8"));
    let store = broker.path("store");
    let is_written = |body| !places_of(&store, body).is_empty();
    // It makes the group, which would have the pool written.
    peer.call(&pull("T", 0, 0)).has_code(19);
    let first = peer.call(&send("T", 0, "pooled")).ok();
    peer.call(&send("T", 1, [b'.'; 20_000])).ok();
    sleep(A_WHILE);
    assert!(!is_written("pooled"));
    peer.call(&pull("T", 0, 0)).has_code(19);
    peer.call(&send("T", 1, [b'.'; 20_000])).ok();
    peer.call(&held_pull(0)).ok();
    assert!(is_written("pooled"));
    assert_eq!(
        read_queue(&broker, "T", 0)[0].physical_offset,
        position(&first)
    );

    peer.call(&send("T", 0, "asked for")).ok();
    assert_eq!(peer.call(&max_offset("T", 0)).ok().text("offset"), "2");
    peer.call(&send("T", 0, "stopped")).ok();
    drop(peer);
    broker.stop();
    broker.start();
    broker.connect().call(&send("T", 0, "killed")).ok();
    broker.kill();
    broker
        .set("commitIntervalCommitLog=300 commitCommitLogThoroughInterval=1")
        .start();
    let began = Instant::now();
    broker.connect().call(&send("T", 0, "in time")).ok();
    wait_until("the commit", || is_written("in time"));
    assert!(began.elapsed() >= A_WHILE);
    assert_eq!(
        bodies(&broker),
        ["pooled", "asked for", "stopped", "in time"]
    );
}

#[test]
fn a_pool_acknowledges_the_offsets_that_messages_then_get() {
    let (broker, mut peer) = single("transientStorePoolEnable=true mappedFileSizeCommitLog=65536");
    let load = Load::start([broker.addr(); 3], Shape::SMALL);
    for offset in 0..5 {
        load.wait_for_more(200);
        peer.call(&commit_offset("T", offset)).ok();
    }
    load.finish().check(0, &read_queue(&broker, "T", 0));
}

#[test]
fn a_pool_rides_out_a_hung_write_until_it_is_used_up() {
    let (broker, mut peer) = single_on_slow_disk(
        "transientStorePoolEnable=true transientStorePoolSize=1 fastFailIfNoBufferInStorePool=true",
    );
    let stalled = stall(&broker, "write");
    let large = send("T", 0, vec![b'.'; 1 << 20]);
    for _ in 0..8 {
        peer.call(&large).ok();
    }
    peer.call(&large).refused(2, "transientStorePoolSize");
    drop(stalled);
    assert_eq!(read_queue(&broker, "T", 0).len(), 8);
}

#[test]
fn a_slave_does_not_wait_for_its_masters_lazy_flush() {
    let lazy = format!("flushIntervalCommitLog={NEVER} checkpointIntervalMillis={NEVER}");
    for (role, pool) in [("ASYNC_MASTER", ""), ("SYNC_MASTER", LINGERING_POOL)] {
        let pair = Pair::start(role, &format!("{lazy} {pool}"));
        pair.master.connect().call(&send("T", 0, "prompt")).ok();
        catch_up(&pair.slave, &pair.master);
        assert_eq!(bodies(&pair.slave), ["prompt"]);
    }
}

#[test]
fn flow_control_paces_the_stream_to_a_slave() {
    let pair = Pair::start(
        "ASYNC_MASTER",
        "haFlowControlEnable=true maxHaTransferByteInSecond=100000",
    );
    let (mut peer, began) = (pair.master.connect(), Instant::now());
    for _ in 0..11 {
        peer.call(&send("T", 0, [b'.'; 10_000])).ok();
    }
    catch_up(&pair.slave, &pair.master);
    assert!(began.elapsed() >= Duration::from_secs(1));
}
