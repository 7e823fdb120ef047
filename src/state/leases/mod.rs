//! POP: messages that are lent to one consumer at a time, until it acknowledges them.
//!
//! Apply picks the messages, so pops through different nodes cannot overlap and need no retry. A
//! message whose lease ends stays where it is, and is the first to be lent again. The group's
//! offset is that of its first open message, so a queue with none open needs no window.

#[cfg(test)]
mod tests;
mod window;

use std::ops::Range;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

pub use self::window::{Lease, Order, Window};
use super::append::Records;
use super::apply::Effects;
use super::model::remove_where;
use super::{Done, Outcome, Phase, Progress, Refused, State};
use crate::store::log::Position;
use crate::store::queue::QueueKey;

/// A group, and the topic that it consumes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    pub group: String,
    pub topic: String,
}

/// Names one delivery. It holds until the message is lent again, even if its lease has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub queue_id: u32,
    pub offset: u64,
    pub stamp: i64,
}

/// Takes up to `most` messages, from the queues in the order given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Borrow {
    pub source: Source,
    /// Offsets in an earlier topic of the same name mean nothing.
    pub topic_id: u64,
    pub queues: Vec<Want>,
    pub most: u32,
    pub order: Order,
    /// The leases that end by then have ended.
    pub now_millis: i64,
    /// The time at which the new leases begin.
    pub stamp: i64,
    pub until_millis: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Want {
    pub queue_id: u32,
    /// Where a group begins that has no offset here.
    pub start: u64,
    /// The messages before it have expired.
    pub floor: u64,
    pub fresh: Fresh,
}

/// Which of the messages that nobody has had are wanted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fresh {
    None,
    All,
    /// Apply reads no message, so the proposer has run the filter. The rest are passed over.
    Matching {
        among: Range<u64>,
        offsets: Vec<u64>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lent {
    /// Each with how often it has been delivered, this time included.
    pub loans: Vec<(Receipt, u32)>,
    /// A node that has applied this far can read them.
    pub end: Position,
}

/// What becomes of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// The message is finished. The write's record, if there is one, is its dead letter.
    End,
    /// `counts` is false for a delivery that is not to use up an attempt.
    Hide {
        until_millis: i64,
        counts: bool,
    },
    Renew {
        until_millis: i64,
    },
}

/// How a broker assigns a topic's queues to the consumers that ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestMode {
    Pull,
    /// Each also pops the queues of so many others, or of all if that is 0.
    Pop {
        shared_with: u32,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leases {
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    windows: OrdMap<(String, QueueKey), Window>,
    count: u64,
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    pub modes: OrdMap<Source, RequestMode>,
}

type Place = (String, QueueKey);

impl Leases {
    pub fn count(&self) -> usize {
        self.count as usize
    }

    pub fn window(&self, place: &Place) -> Option<&Window> {
        self.windows.get(place)
    }

    /// The queues of a topic whose open leases went to a pop with this order.
    pub fn queues_lent_under(
        &self,
        group: &str,
        topic_id: u64,
        order: Order,
    ) -> impl Iterator<Item = u32> {
        let place = |queue_id| (group.to_owned(), QueueKey { topic_id, queue_id });
        let windows = self.windows.range(place(0)..=place(u32::MAX));
        windows
            .filter(move |(_, it)| it.order == order)
            .map(|((_, queue), _)| queue.queue_id)
    }

    pub(super) fn forget(&mut self, place: &Place) {
        let window = self.windows.remove(place);
        let held = window.map_or(0, |it| it.held.count() as u64);
        self.count = self.count.saturating_sub(held);
    }

    pub(super) fn forget_where(&mut self, gone: impl Fn(&Place) -> bool) {
        let before = self.windows.clone();
        let places = before.keys().filter(|place| gone(place));
        places.for_each(|place| self.forget(place));
    }

    pub(super) fn forget_modes(&mut self, gone: impl Fn(&Source) -> bool) {
        remove_where(&mut self.modes, |source, _| gone(source));
    }
}

impl Fresh {
    /// Moves `next` past the offsets that it returns, and past those that are not wanted.
    fn take(&self, next: &mut u64, end: u64, most: usize) -> Vec<u64> {
        match self {
            Self::All => {
                let taken = *next..end.min(next.saturating_add(most as u64));
                *next = taken.end.max(*next);
                taken.collect()
            }
            Self::Matching { among, offsets } if among.contains(next) => {
                let from = *next;
                let mut left =
                    (offsets.iter().copied()).filter(|it| (from..among.end).contains(it));
                let taken = left.by_ref().take(most).collect();
                *next = left.next().unwrap_or(among.end);
                taken
            }
            Self::Matching { .. } | Self::None => Vec::new(),
        }
    }
}

impl State {
    /// The lease that the receipt is for, if it is still open.
    pub fn lease(&self, source: &Source, receipt: Receipt) -> Option<Lease> {
        let queue = self.topics.get(&source.topic)?.key(receipt.queue_id);
        let window = self.leases.window(&(source.group.clone(), queue))?;
        (window.held.get(receipt.offset)).filter(|it| it.stamp == receipt.stamp)
    }

    /// Keeps the group's offset and the count of leases in step with the window.
    pub(super) fn in_window<T>(
        &mut self,
        place: &Place,
        work: impl FnOnce(&mut Window) -> T,
    ) -> Option<T> {
        let progress = self.offsets.get_mut(place)?;
        let mut empty = Window {
            next: progress.offset,
            ..Window::default()
        };
        let window = self.leases.windows.get_mut(place).unwrap_or(&mut empty);
        let before = window.held.count() as u64;
        let result = work(window);
        let after = window.held.count() as u64;
        progress.offset = window.first_open();
        self.leases.count = self
            .leases
            .count
            .saturating_sub(before)
            .saturating_add(after);
        match (before, after) {
            (0, 1..) => drop(self.leases.windows.insert(place.clone(), empty)),
            (1.., 0) => drop(self.leases.windows.remove(place)),
            _ => {}
        }
        Some(result)
    }

    pub(super) fn lend(&mut self, borrow: Borrow, end: Position) -> Outcome {
        let Source { group, topic } = &borrow.source;
        let topic = self.topics.get(topic).filter(|it| it.id == borrow.topic_id);
        let topic = topic.ok_or(Refused::NoSuchTopic)?;
        if !self.groups.contains_key(group) {
            return Err(Refused::NoSuchGroup);
        }
        let ends = borrow.queues.iter().map(|it| topic.end(it.queue_id));
        let ends: Vec<_> = ends.collect();
        let (mut place, mut loans) = ((group.clone(), topic.key(0)), Vec::new());
        for (want, end) in borrow.queues.iter().zip(ends) {
            place.1.queue_id = want.queue_id;
            let first = || Progress {
                offset: want.start,
                ..Progress::default()
            };
            // A pop always starts where a reset has sent it.
            self.offsets
                .entry(place.clone())
                .or_insert_with(first)
                .phase = Phase::Popped;
            self.in_window(&place, |it| borrow.take_from(it, want, end, &mut loans));
        }
        Ok(Done::Lent(Lent { loans, end }))
    }

    /// Says for each receipt whether it held. To end a finished message again is no fault: the
    /// first reply may have been lost.
    pub(super) fn settle(
        &mut self,
        source: Source,
        receipts: Vec<Receipt>,
        fate: Fate,
        dead_letter: Records,
        effects: &mut Effects,
    ) -> Outcome {
        if !dead_letter.bytes.is_empty()
            && receipts.iter().any(|&it| self.lease(&source, it).is_some())
        {
            let stored = self.append(dead_letter, None, &mut effects.slots)?;
            self.settle_each(source, receipts, fate, effects)?;
            return Ok(stored);
        }
        self.settle_each(source, receipts, fate, effects)
    }

    fn settle_each(
        &mut self,
        source: Source,
        receipts: Vec<Receipt>,
        fate: Fate,
        effects: &mut Effects,
    ) -> Outcome {
        let topic = self.topics.get(&source.topic).ok_or(Refused::NoSuchTopic)?;
        let mut place = (source.group, topic.key(0));
        let settle = |receipt: Receipt| {
            place.1.queue_id = receipt.queue_id;
            let held = self.in_window(&place, |window| {
                let frees = match fate {
                    Fate::End => window.order != Order::Any,
                    Fate::Hide { .. } => true,
                    Fate::Renew { .. } => false,
                };
                effects.stirred.extend(frees.then_some(place.1));
                fate.befall(window, receipt)
            });
            held.unwrap_or(false)
        };
        Ok(Done::Settled(receipts.into_iter().map(settle).collect()))
    }
}

impl Borrow {
    fn take_from(
        &self,
        window: &mut Window,
        want: &Want,
        end: u64,
        loans: &mut Vec<(Receipt, u32)>,
    ) {
        window.skip_to(want.floor);
        let room = (self.most as usize).saturating_sub(loans.len());
        let offer = window.offer(self.order, self.now_millis, room);
        let again = offer.again.iter().filter_map(|&offset| {
            // A delivery within the same millisecond could not be told from the last.
            let last = window
                .held
                .get(offset)
                .filter(|it| it.stamp != self.stamp)?;
            Some((
                offset,
                last.deliveries.saturating_add((!offer.replaces).into()),
            ))
        });
        let mut taken: Vec<_> = again.take(room).collect();
        if offer.fresh {
            let fresh = want.fresh.take(&mut window.next, end, room - taken.len());
            taken.extend(fresh.into_iter().map(|offset| (offset, 1)));
        }
        for (offset, deliveries) in taken {
            let (queue_id, stamp) = (want.queue_id, self.stamp);
            let lease = Lease {
                stamp,
                until_millis: self.until_millis,
                deliveries,
                renewable: true,
            };
            window.held.put(offset, lease);
            window.order = self.order;
            loans.push((
                Receipt {
                    queue_id,
                    offset,
                    stamp,
                },
                deliveries,
            ));
        }
    }
}

impl Fate {
    fn befall(self, window: &mut Window, receipt: Receipt) -> bool {
        let Some(mut lease) = window.held.get(receipt.offset) else {
            return self == Self::End && receipt.offset < window.next;
        };
        match self {
            _ if lease.stamp != receipt.stamp => return false,
            Self::End => {
                window.held.remove(receipt.offset);
                return true;
            }
            Self::Renew { .. } if !lease.renewable => return false,
            Self::Renew { until_millis } => {
                lease.until_millis = lease.until_millis.max(until_millis)
            }
            Self::Hide {
                until_millis,
                counts,
            } => {
                // Only the first change, or a repeated request would give back several attempts.
                lease.deliveries = lease
                    .deliveries
                    .saturating_sub((!counts && lease.renewable).into());
                (lease.until_millis, lease.renewable) = (until_millis, false);
            }
        }
        window.held.put(receipt.offset, lease);
        true
    }
}
