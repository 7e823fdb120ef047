//! How far each group has consumed, and resets of that.
//!
//! A reset must outlast commits that were made before the consumer knew of it. So from a reset
//! until a consumer resumes at the new offset no commit counts, nor later does one that a node
//! took before it knew of that.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{State, light};
use crate::store::queue::QueueKey;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The next one to consume.
    pub offset: u64,
    /// The state's `reset_serial` when this was last reset or resumed.
    pub serial: u64,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Settled,
    /// No consumer has pulled from the new offset.
    Reset,
    /// One has. It may go on committing its old offset until it has consumed a message, so a
    /// commit that would undo a skip does not count yet.
    Resumed,
    /// The offset follows from acks. A member that was still pulling must not take it back.
    Popped,
}

impl Progress {
    pub fn heeds(&self, commit: &OffsetCommit) -> bool {
        commit.reset_serial >= self.serial
            && match self.phase {
                Phase::Settled => true,
                Phase::Reset => false,
                Phase::Resumed | Phase::Popped => commit.offset > self.offset,
            }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetCommit {
    pub group: String,
    pub topic: String,
    /// A commit for an earlier topic of the same name is dropped.
    pub queue: QueueKey,
    pub offset: u64,
    /// The state's `reset_serial` when the node took the commit.
    pub reset_serial: u64,
}

impl State {
    /// The ids of the topics in which a group has offsets.
    pub fn topics_consumed_by(&self, group: &str) -> BTreeSet<u64> {
        let offsets = self
            .offsets
            .range((group.to_owned(), QueueKey::default())..);
        let own = offsets.take_while(|((name, _), _)| name == group);
        own.map(|((_, queue), _)| queue.topic_id).collect()
    }

    pub fn progress(&self, group: &str, queue: QueueKey) -> Option<Progress> {
        self.offsets.get(&(group.to_owned(), queue)).copied()
    }

    pub fn offset(&self, group: &str, queue: QueueKey) -> Option<u64> {
        self.progress(group, queue).map(|progress| progress.offset)
    }

    pub(super) fn commit_offset(&mut self, commit: OffsetCommit) {
        if !self.can_hold_offset(&commit.group, &commit.topic, commit.queue) {
            return;
        }
        let place = (commit.group.clone(), commit.queue);
        let progress = self.offsets.entry(place.clone()).or_default();
        if progress.heeds(&commit) {
            (progress.offset, progress.phase) = (commit.offset, Phase::Settled);
            // A group that has gone over to pulling finishes its open leases this way.
            if self.leases.window(&place).is_some() {
                progress.phase = Phase::Popped;
                self.in_window(&place, |window| window.skip_to(commit.offset));
            }
        }
    }

    pub(super) fn reset_offset(&mut self, group: &str, topic: &str, queue: QueueKey, offset: u64) {
        if self.can_hold_offset(group, topic, queue) {
            self.reset_serial += 1;
            let progress = Progress {
                offset,
                serial: self.reset_serial,
                phase: Phase::Reset,
            };
            let place = (group.to_owned(), queue);
            self.leases.forget(&place);
            self.offsets.insert(place, progress);
        }
    }

    pub(super) fn resume(&mut self, group: String, queue: QueueKey, serial: u64) {
        let progress = self.offsets.get_mut(&(group, queue));
        if let Some(progress) = progress.filter(|progress| progress.serial == serial) {
            self.reset_serial += 1;
            progress.serial = self.reset_serial;
            progress.phase = match progress.phase {
                Phase::Reset => Phase::Resumed,
                Phase::Resumed | Phase::Settled | Phase::Popped => Phase::Settled,
            };
        }
    }

    fn can_hold_offset(&self, group: &str, topic: &str, queue: QueueKey) -> bool {
        let topic_id = match light::key_of(topic) {
            Some(key) => Some(key.topic_id),
            None => self.topics.get(topic).map(|topic| topic.id),
        };
        topic_id == Some(queue.topic_id) && self.groups.contains_key(group)
    }
}
