//! What clients were told, and the promises that it must keep. A broken one panics.
//!
//! The model knows only answers and reads, and shares no logic with the state machine.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::log::Vote;

/// A topic id and a queue id.
pub type Queue = (u64, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub queue_id: u32,
    pub offset: u64,
    pub position: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub body: String,
    pub position: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Unknown,
    Refused,
    Acknowledged(Place),
}

struct Send {
    /// The id of its topic, unless that topic may be deleted.
    topic_id: Option<u64>,
    bodies: Vec<String>,
    /// The highest position that had been acknowledged when it began.
    after: u64,
    fate: Fate,
}

#[derive(Default)]
pub struct Model {
    sends: Vec<Send>,
    /// Every message that any read has returned.
    queues: BTreeMap<Queue, BTreeMap<u64, Message>>,
    places: BTreeMap<String, (Queue, u64)>,
    /// The least that each queue holds, going by acknowledgements and reads.
    known_ends: BTreeMap<Queue, u64>,
    highest_acknowledged: u64,
    /// Messages before this position may have been trimmed.
    expendable: u64,
    votes: BTreeMap<u64, Vote>,
    leaders: BTreeMap<u64, u64>,
}

impl Model {
    /// Returns the send's number and its bodies, which no other send has.
    pub fn begin_send(&mut self, topic_id: Option<u64>, sizes: &[usize]) -> (usize, Vec<String>) {
        let number = self.sends.len();
        let body = |(part, &size)| format!("{number}.{part}{}", "-".repeat(size));
        let bodies: Vec<_> = sizes.iter().enumerate().map(body).collect();
        self.sends.push(Send {
            topic_id,
            bodies: bodies.clone(),
            after: self.highest_acknowledged,
            fate: Fate::Unknown,
        });
        (number, bodies)
    }

    pub fn end_send(&mut self, number: usize, fate: Fate) {
        let send = &mut self.sends[number];
        assert!(
            send.fate == Fate::Unknown || send.fate == fate,
            "send {number} was answered {:?}, and then {fate:?}",
            send.fate
        );
        send.fate = fate;
        let Fate::Acknowledged(place) = fate else {
            return;
        };
        assert!(
            place.position > send.after,
            "send {number} is stored before one that was acknowledged before it began"
        );
        self.highest_acknowledged = self.highest_acknowledged.max(place.position);
        if let Some(topic_id) = send.topic_id {
            let end = self.known_ends.entry((topic_id, place.queue_id));
            let end = end.or_default();
            *end = (*end).max(place.offset + send.bodies.len() as u64);
        }
    }

    pub fn saw_message(&mut self, queue: Queue, offset: u64, message: Message) {
        let place = self.places.entry(message.body.clone());
        let place = *place.or_insert((queue, offset));
        assert_eq!(place, (queue, offset), "{message:?} is stored twice");
        let messages = self.queues.entry(queue).or_default();
        let first = messages.entry(offset).or_insert_with(|| message.clone());
        assert_eq!(*first, message, "two messages at {queue:?}, {offset}");
        let end = self.known_ends.entry(queue).or_default();
        *end = (*end).max(offset + 1);
    }

    /// A read that begins now must find each queue at least this long.
    pub fn known_ends(&self) -> BTreeMap<Queue, u64> {
        self.known_ends.clone()
    }

    /// The first offset that no read has returned.
    pub fn first_unread(&self, queue: Queue) -> u64 {
        let read = self.queues.get(&queue).into_iter().flat_map(BTreeMap::keys);
        read.zip(0..).take_while(|&(&at, next)| at == next).count() as u64
    }

    pub fn allow_trim(&mut self, position: u64) {
        self.expendable = self.expendable.max(position);
    }

    /// A node holds a queue from `floor` on. All messages are read before they are trimmed.
    pub fn saw_floor(&self, queue: Queue, floor: u64) {
        let Some(last) = floor.checked_sub(1) else {
            return;
        };
        let message = self.queues.get(&queue).and_then(|read| read.get(&last));
        assert!(
            message.is_some_and(|message| message.position < self.expendable),
            "{queue:?} starts at {floor}, though no trim covers {message:?}"
        );
    }

    pub fn saw_vote(&mut self, store_id: u64, vote: Option<Vote>) {
        let Some(&old) = self.votes.get(&store_id) else {
            return self.votes.extend(vote.map(|vote| (store_id, vote)));
        };
        let follows = |new: &Vote| {
            new.term > old.term
                || new.term == old.term && (new.voted_for == old.voted_for || new.committed)
        };
        let new = vote.filter(follows);
        let new = new.unwrap_or_else(|| panic!("a vote went from {old:?} to {vote:?}"));
        self.votes.insert(store_id, new);
    }

    pub fn saw_leader(&mut self, term: u64, store_id: u64) {
        let first = *self.leaders.entry(term).or_insert(store_id);
        assert_eq!(first, store_id, "two leaders in term {term}");
    }

    /// `ends` has the final length of each lasting queue, all of which has been read.
    pub fn check_history(&self, ends: &BTreeMap<Queue, u64>) {
        for (&queue, &end) in ends {
            assert_eq!(self.first_unread(queue), end, "offsets of {queue:?}");
            let known = self.known_ends.get(&queue).copied().unwrap_or(0);
            assert_eq!(known, end, "{queue:?} has lost its end");
        }
        for (queue, messages) in &self.queues {
            let positions = messages.values().map(|message| message.position);
            assert!(positions.is_sorted(), "{queue:?} is out of log order");
        }
        let sent: BTreeSet<_> = self.sends.iter().flat_map(|send| &send.bodies).collect();
        for body in self.places.keys() {
            assert!(sent.contains(body), "nobody sent {body:?}");
        }
        for (number, send) in self.sends.iter().enumerate() {
            self.check_send(number, send);
        }
    }

    fn check_send(&self, number: usize, send: &Send) {
        let found: Vec<_> = send.bodies.iter().map(|it| self.places.get(it)).collect();
        if send.fate == Fate::Refused {
            let stored = found.iter().any(Option::is_some);
            return assert!(!stored, "send {number} was refused and is stored");
        }
        let Some(&(queue, first)) = found[0] else {
            let absent = send.fate == Fate::Unknown && found.iter().all(Option::is_none);
            let excused = absent || send.topic_id.is_none();
            return assert!(excused, "send {number} is lost: {:?}", send.fate);
        };
        if let Some(topic_id) = send.topic_id {
            let whole = (found.iter().zip(first..))
                .all(|(&found, offset)| found == Some(&((topic_id, queue.1), offset)));
            assert!(whole, "send {number} is scattered: {found:?}");
        }
        if let Fate::Acknowledged(told) = send.fate {
            let place = Place {
                queue_id: queue.1,
                offset: first,
                position: self.queues[&queue][&first].position,
            };
            assert_eq!(place, told, "send {number} is not where it was said to be");
        }
    }
}

/// A value that one client writes and reads in turn. `None` is its absence.
#[derive(Default)]
pub struct Register {
    value: Option<u64>,
    /// Writes with no answer, each of which may take effect once, at any time.
    pending: Vec<Option<u64>>,
}

impl Register {
    pub fn wrote(&mut self, value: Option<u64>) {
        self.value = value;
    }

    pub fn may_have_written(&mut self, value: Option<u64>) {
        self.pending.push(value);
    }

    pub fn saw(&mut self, name: &str, value: Option<u64>) {
        if value != self.value {
            let late = self.pending.iter().position(|&pending| pending == value);
            let late = late.unwrap_or_else(|| panic!("{name} is {value:?}, not {:?}", self.value));
            self.value = self.pending.swap_remove(late);
        }
    }
}
