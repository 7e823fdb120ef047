//! Messages that wait: for a time, or for their transaction to be decided.
//!
//! Each lies in a system queue, with its destination in `REAL_TOPIC` and `REAL_QID`. One
//! operation ends the wait and stores the copy that consumers get, and it does so only while the
//! message is still here. So no failover and no repeated decision delivers one twice or never.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::append::{Records, Slots};
use super::{Done, Outcome, Refused, State};
use crate::protocol::message::{names, properties};
use crate::store::log::{Extent, Position};

/// Names a waiting message. `id` is where it was first stored, wherever it lies now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ticket {
    Timer { due_millis: i64, id: Position },
    Half { id: Position },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    Time { due_millis: i64 },
    Decision { group: String, check_millis: i64 },
}

/// The message of an open transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Half {
    pub extent: Extent,
    /// In the system queue. Producers name it in their decisions.
    pub queue_offset: u64,
    pub group: String,
    /// How often a producer has been asked, and when the next one is to be.
    pub checks: u32,
    pub check_millis: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parked {
    /// By due time, and then in the order sent.
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    pub timers: OrdMap<(i64, Position), Extent>,
    #[serde(deserialize_with = "super::stored_map::one_by_one")]
    pub halves: OrdMap<Position, Half>,
}

impl Parked {
    pub fn next_due_millis(&self) -> Option<i64> {
        self.timers.get_min().map(|&((due, _), _)| due)
    }

    fn each_timer(&self) -> impl Iterator<Item = (Ticket, Extent)> {
        let timers = self.timers.iter();
        timers.map(|(&(due_millis, id), &extent)| (Ticket::Timer { due_millis, id }, extent))
    }

    /// Soonest first.
    pub fn due_by(&self, millis: i64) -> impl Iterator<Item = (Ticket, Extent)> {
        self.each_timer().take_while(move |(ticket, _)| matches!(ticket, &Ticket::Timer { due_millis, .. } if due_millis <= millis))
    }

    pub fn all(&self) -> impl Iterator<Item = (Ticket, Extent)> {
        let halves = self.halves.iter();
        let halves = halves.map(|(&id, half)| (Ticket::Half { id }, half.extent));
        self.each_timer().chain(halves)
    }

    pub fn extent(&self, ticket: Ticket) -> Option<Extent> {
        match ticket {
            Ticket::Timer { due_millis, id } => self.timers.get(&(due_millis, id)).copied(),
            Ticket::Half { id } => self.halves.get(&id).map(|half| half.extent),
        }
    }

    /// Points the ticket at a new copy of its record, so that the old one may expire.
    pub(super) fn carry(&mut self, ticket: Ticket, records: Records) -> Outcome {
        let extent = match ticket {
            Ticket::Timer { due_millis, id } => self.timers.get_mut(&(due_millis, id)),
            Ticket::Half { id } => self.halves.get_mut(&id).map(|half| &mut half.extent),
        };
        *extent.ok_or(Refused::Overtaken)? = records.sole()?.1;
        Ok(Done::Changed)
    }

    /// Of the nodes that would make the same check, the first gets to.
    pub(super) fn count_check(&mut self, id: Position, checks: u32, next_millis: i64) -> Outcome {
        let half = self.halves.get_mut(&id);
        let half = half.filter(|half| half.checks.checked_add(1) == Some(checks));
        let half = half.ok_or(Refused::Overtaken)?;
        (half.checks, half.check_millis) = (checks, next_millis);
        Ok(Done::Changed)
    }
}

impl State {
    pub(super) fn park(&mut self, wait: Wait, records: Records, slots: &mut Slots) -> Outcome {
        let (record, extent) = records.sole()?;
        let addressee = properties::destination(record.properties)?;
        let done = self.append(records, Some(addressee), slots)?;
        match (&done, wait) {
            (Done::Stored(place), Wait::Time { due_millis }) => {
                let timers = &mut self.parked.timers;
                timers.insert((due_millis, place.position), extent);
            }
            (
                Done::Stored(place),
                Wait::Decision {
                    group,
                    check_millis,
                },
            ) => {
                let half = Half {
                    extent,
                    queue_offset: place.queue_offset,
                    group,
                    checks: 0,
                    check_millis,
                };
                self.parked.halves.insert(place.position, half);
            }
            _ => {}
        }
        Ok(done)
    }

    /// With no record, the message is dropped. If the record is refused, it goes on waiting.
    pub(super) fn release(&mut self, ticket: Ticket, copy: Records, slots: &mut Slots) -> Outcome {
        self.parked.extent(ticket).ok_or(Refused::Overtaken)?;
        let done = match copy.bytes {
            [] => Done::Changed,
            _ => self.append(copy, None, slots)?,
        };
        let (Ticket::Timer { id, .. } | Ticket::Half { id }) = ticket;
        match ticket {
            Ticket::Timer { due_millis, .. } => drop(self.parked.timers.remove(&(due_millis, id))),
            Ticket::Half { .. } => drop(self.parked.halves.remove(&id)),
        }
        // To send it again after a rollback or a recall is a new attempt, and no duplicate.
        if !copy
            .first()
            .is_ok_and(|it| it.topic != names::ABANDONED_TOPIC)
        {
            self.recent_sends.forget(id);
        }
        Ok(done)
    }
}
