//! The locks by which one consumer of a group at a time reads a queue in order.
//!
//! Apply knows no time. Each grant has a serial number, and a node that has watched a number grow
//! old on its own monotonic clock expires the locks up to it. So neither a failover nor a wrong
//! wall clock ends a lock early.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::model::remove_where;
use crate::store::queue::QueueKey;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub client_id: String,
    /// A random number for one run of the broker that took the request.
    pub process: u64,
    /// Higher for a later connection to that process.
    pub connection: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub group: String,
    pub holder: Holder,
    pub queues: Vec<QueueKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locks {
    /// With the serial number of the grant or last renewal.
    held: OrdMap<(String, QueueKey), (Holder, u64)>,
    serial: u64,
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
        self.held.values().any(|&(_, granted)| granted <= serial)
    }

    /// Says for each queue whether it is now the client's.
    pub(super) fn lock(&mut self, claim: Claim) -> Vec<bool> {
        self.serial += 1;
        let grant = |&queue: &QueueKey| {
            let key = (claim.group.clone(), queue);
            let holder = self.held.get(&key).map(|(holder, _)| &holder.client_id);
            let granted = holder.is_none_or(|holder| *holder == claim.holder.client_id);
            if granted {
                self.held.insert(key, (claim.holder.clone(), self.serial));
            }
            granted
        };
        claim.queues.iter().map(grant).collect()
    }

    /// An unlock that came another way than the grant may be older than it, held up in a node or
    /// a link. Heeding it would give the queue two holders, so such a lock is left to expire.
    pub(super) fn unlock(&mut self, claim: Claim) {
        let asker = &claim.holder;
        for queue in claim.queues {
            let key = (claim.group.clone(), queue);
            if self.held.get(&key).is_some_and(|(holder, _)| {
                (&holder.client_id, holder.process) == (&asker.client_id, asker.process)
                    && holder.connection <= asker.connection
            }) {
                self.held.remove(&key);
            }
        }
    }

    pub(super) fn expire(&mut self, serial: u64) {
        remove_where(&mut self.held, |_, &(_, granted)| granted <= serial);
    }
}
