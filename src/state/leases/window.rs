//! One group's open leases in one queue. Every step costs the logarithm of their number.

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::state::stored_map::one_by_one;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// Tells this delivery of the message from its others.
    pub stamp: i64,
    pub until_millis: i64,
    pub deliveries: u32,
    /// Until its consumer names a time itself, which a late renewal must not undo.
    pub renewable: bool,
}

/// Every message before `next` is either held or finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub next: u64,
    pub held: Held,
    /// That of the last pop.
    pub order: Order,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    #[default]
    Any,
    /// A pop that repeats `attempt` has lost its reply, and gets the same messages.
    Fifo { attempt: Option<u64> },
}

/// Which messages a pop may have.
#[derive(Default)]
pub struct Offer {
    /// Those that are held, but no longer hidden.
    pub again: Vec<u64>,
    /// Whether `again` stands in for a delivery that never arrived.
    pub replaces: bool,
    /// Whether it may go on to messages that nobody has had.
    pub fresh: bool,
}

impl Window {
    pub fn first_open(&self) -> u64 {
        self.held.offsets().next().unwrap_or(self.next)
    }

    pub fn offer(&self, order: Order, now_millis: i64, most: usize) -> Offer {
        let mut offer = Offer::default();
        match order {
            Order::Any => {
                let ended = self.held.by_end.iter().take(most);
                let ended = ended.take_while(|&&(until, _)| until <= now_millis);
                offer.again.extend(ended.map(|&(_, offset)| offset));
                offer.again.sort_unstable();
                offer.fresh = true;
            }
            Order::Fifo { .. } if self.held.count() == 0 => offer.fresh = true,
            Order::Fifo { attempt: Some(_) } if order == self.order => {
                offer.again.extend(self.held.offsets().take(most));
                offer.replaces = true;
            }
            // Alone, so that one that always fails takes no others to the dead letters with it.
            Order::Fifo { .. } if self.reopens_millis(order) <= Some(now_millis) => {
                offer.again.push(self.first_open());
            }
            Order::Fifo { .. } => {}
        }
        offer
    }

    /// When a held message can next be had.
    pub fn reopens_millis(&self, order: Order) -> Option<i64> {
        let end = match order {
            Order::Any => self.held.by_end.get_min(),
            Order::Fifo { .. } => self.held.by_end.get_max(),
        };
        end.map(|&(until, _)| until)
    }

    pub(in crate::state) fn skip_to(&mut self, offset: u64) {
        self.next = self.next.max(offset);
        while self.first_open() < offset {
            self.held.remove(self.first_open());
        }
    }
}

/// Stored as a map by offset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Held {
    by_offset: OrdMap<u64, Lease>,
    by_end: OrdSet<(i64, u64)>,
}

impl Held {
    pub fn count(&self) -> usize {
        self.by_offset.len()
    }

    pub fn get(&self, offset: u64) -> Option<Lease> {
        self.by_offset.get(&offset).copied()
    }

    fn offsets(&self) -> impl Iterator<Item = u64> {
        self.by_offset.keys().copied()
    }

    pub(super) fn put(&mut self, offset: u64, lease: Lease) {
        if let Some(old) = self.by_offset.insert(offset, lease) {
            self.by_end.remove(&(old.until_millis, offset));
        }
        self.by_end.insert((lease.until_millis, offset));
    }

    pub(super) fn remove(&mut self, offset: u64) {
        if let Some(old) = self.by_offset.remove(&offset) {
            self.by_end.remove(&(old.until_millis, offset));
        }
    }
}

impl Serialize for Held {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.by_offset.serialize(output)
    }
}

impl<'de> Deserialize<'de> for Held {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let by_offset: OrdMap<u64, Lease> = one_by_one(input)?;
        let ends = by_offset.iter();
        let by_end = ends.map(|(&at, lease)| (lease.until_millis, at)).collect();
        Ok(Self { by_offset, by_end })
    }
}
