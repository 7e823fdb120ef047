//! Queue locks, which never have two holders.

use std::time::{Duration, Instant};

use crate::common::wait_until;
use crate::common::wire::{Peer, Request};
use crate::support::group::{Group, others};
use crate::support::requests::*;
use crate::support::single;

fn granted(peer: &mut Peer, client: &str, queues: &[u32]) -> Vec<u64> {
    let body = peer.insist(&lock(client, queues)).ok().json();
    let queues = body["lockOKMQSet"].as_array().unwrap().iter();
    queues
        .map(|queue| queue["queueId"].as_u64().unwrap())
        .collect()
}

fn unlock(client: &str, queues: &[u32]) -> Request {
    lock(client, queues).code(42)
}

#[test]
fn a_lock_is_its_holders_until_that_unlocks() {
    let (broker, mut a) = single("rebalanceLockMaxLiveTime=3600000");
    let mut b = broker.connect();
    assert_eq!(granted(&mut a, "a", &[0, 7]), [0]);
    assert_eq!(granted(&mut b, "b", &[0, 1]), [1]);
    b.call(&unlock("b", &[0])).ok();
    assert_eq!(granted(&mut b, "b", &[0]), [0; 0]);

    // The lock that follows an unlock must not be undone by it.
    a.post(&unlock("a", &[0]).oneway());
    assert_eq!(granted(&mut a, "a", &[0]), [0]);
    assert_eq!(granted(&mut b, "b", &[0]), [0; 0]);

    a.post(&commit_offset("T", 5).oneway());
    a.call(&unlock("a", &[0])).ok();
    assert_eq!(granted(&mut b, "b", &[0]), [0]);
    assert_eq!(b.call(&group_offset("T")).ok().text("offset"), "5");
}

#[test]
fn locks_survive_a_failover_and_an_unlock_that_may_be_stale() {
    let mut group = Group::start("rebalanceLockMaxLiveTime=3600000");
    let leader = group.leader();
    assert_eq!(granted(&mut group[leader].connect(), "a", &[0]), [0]);
    group[leader].kill();
    let [mut one, mut other] = others(leader).map(|number| group[number].connect());
    assert_eq!(granted(&mut one, "b", &[0, 1]), [1]);
    assert_eq!(granted(&mut other, "a", &[1]), [0; 0]);

    // As if a renewal and an unlock had been held up in the other node since before that grant.
    assert_eq!(granted(&mut other, "b", &[1]), [1]);
    other.insist(&unlock("b", &[1])).ok();
    assert_eq!(granted(&mut other, "a", &[1]), [0; 0]);
    one.insist(&unlock("b", &[1])).ok();
    assert_eq!(granted(&mut other, "a", &[1]), [1]);
}

#[test]
fn requests_on_an_older_connection_do_not_undo_a_grant() {
    let (broker, mut old) = single("rebalanceLockMaxLiveTime=3600000");
    let mut new = broker.connect();
    assert_eq!(granted(&mut new, "a", &[0]), [0]);
    assert_eq!(granted(&mut old, "a", &[0]), [0]);
    old.call(&unlock("a", &[0])).ok();
    assert_eq!(granted(&mut old, "b", &[0]), [0; 0]);
    broker.connect().call(&unlock("a", &[0])).ok();
    assert_eq!(granted(&mut old, "b", &[0]), [0]);
}

#[test]
fn a_lock_expires_but_not_before_its_time_from_the_last_renewal() {
    let (_broker, mut peer) = single("rebalanceLockMaxLiveTime=600");
    let (first, mut renewed) = (Instant::now(), Instant::now());
    wait_until("renewals for half a lifetime", || {
        renewed = Instant::now();
        granted(&mut peer, "a", &[0]) == [0] && first.elapsed() > Duration::from_millis(300)
    });
    wait_until("the lock to expire", || {
        granted(&mut peer, "b", &[0]) == [0]
    });
    assert!(renewed.elapsed() >= Duration::from_millis(600));
}
