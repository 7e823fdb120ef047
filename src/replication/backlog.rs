//! The writes that wait for an entry: sends in one line and all others in another, so that
//! neither can starve the other. Each line keeps its order, except that plain sends to different
//! queues may change places within an entry.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::WriteError;
use crate::state::{Outcome, Write};

/// A larger write goes alone and whole.
const ENTRY_BYTES: usize = 512 << 10;
/// An entry costs every node a sync, whatever its size. So the more are in flight, the more must be
/// waiting for another to start. With none in flight, this much waits for no company.
const BYTES_FOR_SECOND_ENTRY: usize = 256 << 10;
/// Or this long: the first may be stuck with a leader that has been replaced.
const WAIT_FOR_SECOND_ENTRY: Duration = Duration::from_millis(2);
const MAX_ENTRIES_IN_FLIGHT: usize = 12;
/// The longest that writes wait for company after an entry has landed.
const MAX_GATHERING: Duration = Duration::from_millis(2);

pub type WriteResult = Result<Outcome, WriteError>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Sends,
    Others,
}

pub struct Waiter {
    pub size: usize,
    /// Stands for the queue of a plain send.
    pub queue: Option<u64>,
    pub since: Instant,
    pub on_result: Box<dyn FnOnce(WriteResult) + Send>,
    pub _budget: OwnedSemaphorePermit,
}

#[derive(Default)]
pub struct Batch {
    pub writes: Vec<Write>,
    pub waiters: Vec<Waiter>,
}

/// Those whom an entry answered are likely to write again at once. Waiting for them, no longer than
/// that entry took, saves an entry of their own. If there is no other, a writer never waits.
#[derive(Clone, Copy)]
struct Gathering {
    expected: usize,
    until: Instant,
}

/// Bounded by the budgets that its waiters hold.
#[derive(Default)]
pub struct Backlog {
    sends: VecDeque<(Write, Waiter)>,
    others: VecDeque<(Write, Waiter)>,
    bytes: usize,
    in_flight: usize,
    /// Since the last entry in flight landed.
    gathering: Option<Gathering>,
    sends_first: bool,
    /// Time without a leader is no overload, and has a limit of its own.
    pub last_leaderless: Option<Instant>,
}

impl Backlog {
    /// Returns whether `next_due` may have come forward.
    pub fn push(&mut self, line: Line, write: Write, waiter: Waiter) -> bool {
        let (was_empty, was_enough) = (self.oldest().is_none(), self.holds_enough());
        // The runtime's timers may be a millisecond late, which is long beside an entry.
        let is_overdue = self.gathering.is_some_and(|it| it.until <= waiter.since);
        self.bytes += waiter.size;
        match line {
            Line::Sends => self.sends.push_back((write, waiter)),
            Line::Others => self.others.push_back((write, waiter)),
        }
        was_empty || is_overdue || was_enough != self.holds_enough()
    }

    fn oldest(&self) -> Option<Instant> {
        let fronts = self.sends.front().into_iter().chain(self.others.front());
        fronts.map(|(_, waiter)| waiter.since).min()
    }

    fn holds_enough(&self) -> bool {
        match self.in_flight {
            0 => self
                .gathering
                .is_none_or(|it| self.len() >= it.expected || self.bytes >= BYTES_FOR_SECOND_ENTRY),
            1 => self.bytes >= BYTES_FOR_SECOND_ENTRY,
            more => more < MAX_ENTRIES_IN_FLIGHT && self.bytes >= ENTRY_BYTES,
        }
    }

    /// When the next entry may start, unless that waits for more writes or for a landing.
    pub fn next_due(&self) -> Option<Instant> {
        let oldest = self.oldest()?;
        match self.in_flight {
            _ if self.holds_enough() => Some(oldest),
            0 => self.gathering.map(|it| it.until),
            1 => Some(oldest + WAIT_FOR_SECOND_ENTRY),
            _ => None,
        }
    }

    /// An entry that began with so many writes is no longer in flight.
    pub fn landed(&mut self, writes: usize, took: Duration) {
        self.in_flight -= 1;
        self.gathering = (self.in_flight == 0).then(|| Gathering {
            expected: self.len() + writes,
            until: Instant::now() + took.min(MAX_GATHERING),
        });
    }

    fn len(&self) -> usize {
        self.sends.len() + self.others.len()
    }

    pub fn sends(&self) -> usize {
        self.sends.len()
    }

    pub fn longest_send_wait(&self) -> Duration {
        let first = self.sends.front();
        first.map_or(Duration::ZERO, |(_, waiter)| waiter.since.elapsed())
    }

    /// The lines take turns at filling an entry first.
    pub fn next_batch(&mut self) -> Option<Batch> {
        self.next_due().filter(|&due| due <= Instant::now())?;
        (self.sends_first, self.gathering) = (!self.sends_first, None);
        let lines = match self.sends_first {
            true => [&mut self.sends, &mut self.others],
            false => [&mut self.others, &mut self.sends],
        };
        let (mut batch, mut size) = (Batch::default(), 0);
        for line in lines {
            let mut count = 0;
            for (_, waiter) in &*line {
                if size > 0 && size + waiter.size > ENTRY_BYTES {
                    break;
                }
                (size, count) = (size + waiter.size, count + 1);
            }
            // A queue's records then lie side by side, and a consumer gets them with one read.
            let taken = &mut line.make_contiguous()[..count];
            for plain in taken.split_mut(|(_, waiter)| waiter.queue.is_none()) {
                plain.sort_by_cached_key(|(_, waiter)| waiter.queue);
            }
            let mut both = (batch.writes, batch.waiters);
            both.extend(line.drain(..count));
            (batch.writes, batch.waiters) = both;
        }
        (self.bytes, self.in_flight) = (self.bytes - size, self.in_flight + 1);
        Some(batch)
    }

    /// Removes the sends that have waited for `limit`, and says when the next one may have.
    pub fn take_overdue(&mut self, limit: Duration) -> (Vec<Waiter>, Instant) {
        let (now, leaderless) = (Instant::now(), self.last_leaderless);
        let due = |(_, waiter): &(Write, Waiter)| {
            waiter.since.max(leaderless.unwrap_or(waiter.since)) + limit
        };
        let count = self.sends.partition_point(|send| due(send) <= now);
        let overdue: Vec<_> = self
            .sends
            .drain(..count)
            .map(|(_, waiter)| waiter)
            .collect();
        self.bytes -= overdue.iter().map(|waiter| waiter.size).sum::<usize>();
        (overdue, self.sends.front().map_or(now + limit, due))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Semaphore;

    use super::*;
    use crate::state::Operation;

    const TOOK: Duration = Duration::from_millis(1);

    fn add(backlog: &mut Backlog, size: usize) -> bool {
        let waiter = Waiter {
            size,
            queue: None,
            since: Instant::now(),
            on_result: Box::new(drop),
            _budget: Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap(),
        };
        backlog.push(Line::Sends, Operation::Append.into(), waiter)
    }

    /// As an entry of so many writes leaves it.
    fn after_entry(writes: usize, took: Duration) -> Backlog {
        let mut backlog = Backlog::default();
        (0..writes).for_each(|_| _ = add(&mut backlog, 1));
        assert_eq!(next_len(&mut backlog), Some(writes));
        backlog.landed(writes, took);
        backlog
    }

    fn next_len(backlog: &mut Backlog) -> Option<usize> {
        backlog.next_batch().map(|batch| batch.writes.len())
    }

    #[tokio::test(start_paused = true)]
    async fn writers_that_were_answered_together_go_together() {
        for writers in [1, 3] {
            let mut backlog = after_entry(writers, TOOK);
            for _ in 1..writers {
                add(&mut backlog, 1);
                assert_eq!(next_len(&mut backlog), None);
            }
            assert!(add(&mut backlog, 1));
            assert_eq!(next_len(&mut backlog), Some(writers));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_waits_for_company_no_longer_than_an_entry_took() {
        for (took, wait) in [(TOOK, TOOK), (Duration::from_secs(5), MAX_GATHERING)] {
            let mut backlog = after_entry(3, took);
            add(&mut backlog, 1);
            assert_eq!(backlog.next_due(), Some(Instant::now() + wait));
            tokio::time::advance(wait).await;
            assert_eq!(next_len(&mut backlog), Some(1));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_write_needs_no_company() {
        let mut backlog = after_entry(3, TOOK);
        add(&mut backlog, BYTES_FOR_SECOND_ENTRY);
        assert_eq!(next_len(&mut backlog), Some(1));
    }
}
