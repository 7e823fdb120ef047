//! The recent sends of topics that ask for de-duplication, so that a retry is stored once.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::store::log::Position;

/// The topic attribute that switches it on.
pub const DEDUPLICATE_ATTRIBUTE: &str = "deduplicate";

// Both bounds decide what apply does, so they are part of the format.
const WINDOW_MILLIS: i64 = 5 * 60 * 1000;
const WINDOW_SENDS: usize = 200_000;

/// FNV-1a over a topic id and each record's unique key and body CRC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(u128);

impl Fingerprint {
    pub fn new(topic_id: u64) -> Self {
        Self(0x6c62272e07bb014262b821756295c58d).and(&topic_id.to_be_bytes())
    }

    pub fn and(self, bytes: &[u8]) -> Self {
        let step = |hash: u128, &byte: &u8| (hash ^ u128::from(byte)).wrapping_mul(1 << 88 | 0x13b);
        Self(bytes.iter().fold(self.0, step))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub queue_id: u32,
    pub queue_offset: u64,
    pub position: Position,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    placements: BTreeMap<Fingerprint, Placement>,
    /// Oldest first, with the time of the entry.
    order: VecDeque<(i64, Position, Fingerprint)>,
}

impl Window {
    /// Returns the first copy's place, or notes this as the first copy.
    pub fn first_copy(
        &mut self,
        send: Fingerprint,
        placement: Placement,
        millis: i64,
    ) -> Option<Placement> {
        if let Some(&first) = self.placements.get(&send) {
            return Some(first);
        }
        self.placements.insert(send, placement);
        self.order.push_back((millis, placement.position, send));
        self.expire(millis);
        None
    }

    pub fn expire(&mut self, now_millis: i64) {
        while let Some(&(millis, position, _)) = self.order.front()
            && (self.order.len() > WINDOW_SENDS
                || now_millis.saturating_sub(millis) > WINDOW_MILLIS)
        {
            self.forget(position);
            self.order.pop_front();
        }
    }

    /// Lets the send whose first copy is at `position` be stored again.
    pub fn forget(&mut self, position: Position) {
        let found = self.order.binary_search_by_key(&position, |&(_, at, _)| at);
        if let Ok(Entry::Occupied(first)) = found.map(|at| self.placements.entry(self.order[at].2))
            && first.get().position == position
        {
            first.remove();
        }
    }
}
