//! The locks by which one consumer of a group at a time reads a queue in order.
//!
//! Apply knows no time. Each grant has a serial number, and a node that has watched a number grow
//! old on its own monotonic clock expires the locks up to it. So neither a failover nor a wrong
//! wall clock ends a lock early.

use std::collections::BTreeMap;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::store::queue::QueueKey;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub client_id: String,
    /// A random number for one run of the broker that took the request.
    pub process: u64,
    /// Numbers that are higher for a later connection to that process, and a later request.
    pub turn: (u64, u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub group: String,
    pub holder: Holder,
    pub queues: Vec<QueueKey>,
}

/// Requests that came through different processes may have been held up, so their order is
/// unknown. Each process therefore has its own grant, and the queue is free when none is left.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Lock {
    client_id: String,
    grants: BTreeMap<u64, Grant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Grant {
    turn: (u64, u64),
    serial: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locks {
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    held: OrdMap<(String, QueueKey), Lock>,
    serial: u64,
}

impl Lock {
    fn has_grant_up_to(&self, serial: u64) -> bool {
        self.grants.values().any(|grant| grant.serial <= serial)
    }
}

impl Locks {
    pub fn count(&self) -> usize {
        self.held.len()
    }

    pub fn is_held(&self, group: &str, queue: QueueKey) -> bool {
        self.held.contains_key(&(group.to_owned(), queue))
    }

    pub fn any_held_by(&self, group: &str) -> bool {
        let next = self.held.get_next(&(group.to_owned(), QueueKey::default()));
        next.is_some_and(|((name, _), _)| name == group)
    }

    pub fn last_serial(&self) -> u64 {
        self.serial
    }

    pub fn any_up_to(&self, serial: u64) -> bool {
        self.held.values().any(|lock| lock.has_grant_up_to(serial))
    }

    /// Says for each queue whether it is now the client's.
    pub(super) fn lock(&mut self, claim: Claim) -> Vec<bool> {
        self.serial += 1;
        let Holder {
            client_id,
            process,
            turn,
        } = claim.holder;
        let grant = |&queue: &QueueKey| {
            let lock = self.held.entry((claim.group.clone(), queue)).or_default();
            if lock.grants.is_empty() {
                lock.client_id.clone_from(&client_id);
            } else if lock.client_id != client_id {
                return false;
            }
            let grant = lock.grants.entry(process).or_default();
            (grant.turn, grant.serial) = (grant.turn.max(turn), self.serial);
            true
        };
        claim.queues.iter().map(grant).collect()
    }

    /// Takes back only a grant that is known to be older. Any other is left to expire.
    pub(super) fn unlock(&mut self, claim: Claim) {
        let Holder {
            client_id,
            process,
            turn,
        } = claim.holder;
        for queue in claim.queues {
            let key = (claim.group.clone(), queue);
            if self
                .held
                .get(&key)
                .is_some_and(|it| it.client_id == client_id)
            {
                self.revoke(&key, |through, grant| {
                    through == process && grant.turn < turn
                });
            }
        }
    }

    pub(super) fn expire(&mut self, serial: u64) {
        let before = self.held.clone();
        for (key, _) in before.iter().filter(|(_, it)| it.has_grant_up_to(serial)) {
            self.revoke(key, |_, grant| grant.serial <= serial);
        }
    }

    fn revoke(&mut self, key: &(String, QueueKey), gone: impl Fn(u64, &Grant) -> bool) {
        if let Some(lock) = self.held.get_mut(key) {
            lock.grants.retain(|&process, grant| !gone(process, grant));
            if lock.grants.is_empty() {
                self.held.remove(key);
            }
        }
    }
}
