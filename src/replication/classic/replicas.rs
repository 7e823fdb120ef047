//! A master and the slaves that follow it, or a slave and its master.

use std::sync::atomic::Ordering;

use super::ClassicNode;
use crate::replication::{Replica, Standing};

impl ClassicNode {
    pub(super) fn linked_nodes(&self) -> Vec<Replica> {
        let health = self.log.census.borrow().heard.first().copied();
        let standing = self.role.borrow().standing;
        if let Standing::Slave { broker_id } = standing {
            let answers = self.linked.load(Ordering::Relaxed);
            let master = Replica {
                answers,
                leads: answers,
                ..Replica::silent("master")
            };
            // A master does not tell its slaves where its log ends.
            let own = Replica {
                ahead_bytes: None,
                ..Replica::own(format!("slave-{broker_id}"), false, health)
            };
            return vec![master, own];
        }
        let end = self.log.machine.log().end().position;
        let slaves = (self.slaves.by_store().into_iter()).map(|(store_id, position)| Replica {
            answers: true,
            ahead_bytes: position.0.checked_signed_diff(end.0),
            ..Replica::silent(format!("store-{store_id:016x}"))
        });
        let own = Replica::own("master", true, health);
        [own].into_iter().chain(slaves).collect()
    }
}
