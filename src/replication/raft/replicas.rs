//! The group's members, from the reports of the latest poll.

use std::collections::BTreeMap;

use super::RaftNode;
use super::roster::number_of;
use crate::replication::Replica;

impl RaftNode {
    pub(super) fn members_as_heard(&self) -> Vec<Replica> {
        let (roll, reports) = (self.roll.borrow().clone(), self.reports.borrow().clone());
        // While a node is being replaced, its number has two ids. The one that answers counts.
        let mut by_number = BTreeMap::new();
        for node in roll.addresses.keys() {
            let number = number_of(*node);
            let silent = Replica {
                is_learner: !roll.voters.contains(node),
                ..Replica::silent(self.config.name_of(number))
            };
            match reports.get(node) {
                Some(report) => {
                    let heard = Replica {
                        answers: true,
                        leads: report.leads,
                        ahead_bytes: report.position.0.checked_signed_diff(report.asked_at.0),
                        health: Some(report.health),
                        ..silent
                    };
                    by_number.insert(number, heard);
                }
                None => {
                    by_number.entry(number).or_insert(silent);
                }
            }
        }
        let (own, leads) = (self.config.own(), self.role.borrow().leads());
        let id = self.raft.get().map(|raft| raft.node_id());
        let replica = Replica {
            is_learner: !id.is_some_and(|id| roll.voters.contains(id)),
            ..Replica::own(&own.name, leads, Some(self.vitals.now()))
        };
        by_number.insert(own.number, replica);
        by_number.into_values().collect()
    }
}
