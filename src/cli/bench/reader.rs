//! Pulls, one at a time for each cursor: consumers, held pulls and the reading back.
//!
//! A cursor with no end long-polls, but its first pull, and the first after a failure, asks for an
//! answer at once. That shows the broker to be serving it, and as such pulls are limited in number,
//! thousands of connections open no faster than the broker accepts them.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Context;

use super::GROUP;
use super::layout::Queue;
use super::network::{LinkId, Network};
use super::response::Response;
use super::tally::{Fault, Nanos, SECOND, Tally};
use crate::protocol::codes::{pull_flag, request, response};
use crate::protocol::message::record::{self, Record};
use crate::protocol::{Command, Encoding};

/// The end of a cursor that follows its queue.
pub const ENDLESS: u64 = u64::MAX;
/// Pulls that are out and not held.
pub const MAX_PROMPT_PULLS: usize = 64;
/// As the stock push consumer asks.
const HOLD: Nanos = 15 * SECOND;
/// RocketMQ looks for expired holds only this often.
const HOLD_SLACK: Nanos = 5 * SECOND;

struct Cursor {
    link: LinkId,
    queue: usize,
    unread: Range<u64>,
    holds: bool,
    /// When the pull that is out was sent.
    sent: Option<Nanos>,
}

pub struct Reader<'a> {
    pub tally: Tally,
    /// Offsets passed, out of `total` if the cursors have ends.
    pub passed: u64,
    pub total: u64,
    pub last_progress: Nanos,
    queues: &'a [Queue],
    batch: u16,
    /// Whether pulls store the group's offset, as a stock consumer's do.
    commits: bool,
    /// By opaque.
    cursors: Vec<Cursor>,
    unfinished: usize,
    prompt_out: usize,
    held_out: usize,
    prompt_next: VecDeque<usize>,
    held_next: Vec<usize>,
    /// Until the next tick.
    resting: Vec<usize>,
    refusal: Option<(LinkId, String)>,
}

impl<'a> Reader<'a> {
    pub fn new(queues: &'a [Queue], batch: u16, commits: bool) -> Self {
        Self {
            tally: Tally::new(),
            passed: 0,
            total: 0,
            last_progress: 0,
            queues,
            batch,
            commits,
            cursors: Vec::new(),
            unfinished: 0,
            prompt_out: 0,
            held_out: 0,
            prompt_next: VecDeque::new(),
            held_next: Vec::new(),
            resting: Vec::new(),
            refusal: None,
        }
    }

    pub fn add(&mut self, link: LinkId, queue: usize, unread: Range<u64>) {
        if unread.is_empty() {
            return;
        }
        self.total = self.total.saturating_add(unread.end - unread.start);
        self.unfinished += 1;
        self.prompt_next.push_back(self.cursors.len());
        self.cursors.push(Cursor {
            link,
            queue,
            unread,
            holds: false,
            sent: None,
        });
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// How many long polls are out, and how many cursors there are.
    pub fn held(&self) -> (usize, usize) {
        (self.held_out, self.cursors.len())
    }

    pub fn pull(&mut self, network: &mut Network, now: Nanos) {
        while let Some(index) = self.held_next.pop() {
            self.send(network, index, now);
        }
        while self.prompt_out < MAX_PROMPT_PULLS
            && let Some(index) = self.prompt_next.pop_front()
        {
            self.send(network, index, now);
        }
    }

    fn send(&mut self, network: &mut Network, index: usize, now: Nanos) {
        let cursor = &mut self.cursors[index];
        if !network.open(cursor.link) {
            return self.resting.push(index);
        }
        let (queue, offset) = (&self.queues[cursor.queue], cursor.unread.start);
        let flags = pull_flag::HAS_SUBSCRIPTION
            | if cursor.holds { pull_flag::MAY_HOLD } else { 0 }
            | if self.commits {
                pull_flag::COMMIT_OFFSET
            } else {
                0
            };
        let mut pull = Command::request(request::PULL_MESSAGE)
            .with("consumerGroup", GROUP)
            .with("topic", &queue.topic)
            .with("queueId", queue.id)
            .with("queueOffset", offset)
            .with(
                "maxMsgNums",
                (cursor.unread.end - offset).min(self.batch.into()),
            )
            .with("sysFlag", flags)
            .with("commitOffset", if self.commits { offset } else { 0 })
            .with("suspendTimeoutMillis", HOLD / 1_000_000)
            .with("subscription", "*")
            .with("subVersion", 0)
            .with("expressionType", "TAG");
        (pull.opaque, pull.encoding) = (index as i32, Encoding::Binary);
        pull.encode(network.outbox(cursor.link));
        cursor.sent = Some(now);
        *self.out(index) += 1;
    }

    /// The count to which the cursor's pull belongs.
    fn out(&mut self, index: usize) -> &mut usize {
        if self.cursors[index].holds {
            &mut self.held_out
        } else {
            &mut self.prompt_out
        }
    }

    /// Shows each record to `visit`, with its queue.
    pub fn receive(
        &mut self,
        link: LinkId,
        answer: &Response,
        now: Nanos,
        mut visit: impl FnMut(&mut Tally, usize, &Record),
    ) -> anyhow::Result<()> {
        let index = answer.opaque as usize;
        let cursor = self.cursors.get(index).filter(|cursor| cursor.link == link);
        let sent = cursor.and_then(|cursor| cursor.sent);
        let sent = sent.context("a broker answered a pull that it was not given")?;
        let (
            response::SUCCESS
            | response::PULL_NOT_FOUND
            | response::PULL_RETRY_IMMEDIATELY
            | response::PULL_OFFSET_MOVED,
            Some(next),
        ) = (answer.code, answer.offset)
        else {
            self.refusal
                .get_or_insert_with(|| (link, answer.describe()));
            self.fail(index, now, Fault::Code(answer.code));
            return Ok(());
        };

        *self.out(index) -= 1;
        let cursor = &mut self.cursors[index];
        for record in record::split(answer.body) {
            let (record, _) = record.context("a broker sent a bad record")?;
            self.tally.count(now, 1, record.body.len() as u64);
            visit(&mut self.tally, cursor.queue, &record);
        }
        let Range { start, end } = cursor.unread;
        // A queue that ends too soon may only be lagging, so a cursor with an end waits there.
        let next = if end == ENDLESS {
            next
        } else {
            next.clamp(start, end)
        };
        // A broker that is set not to hold pulls must not be asked in a tight loop.
        let worth_asking =
            next > start || (end == ENDLESS && (!cursor.holds || now > sent + SECOND));
        (cursor.unread.start, cursor.holds, cursor.sent) = (next, end == ENDLESS, None);
        self.passed += next.saturating_sub(start);
        if worth_asking {
            self.last_progress = now;
        }
        if next == end {
            self.unfinished -= 1;
        } else if worth_asking {
            self.line_up(index);
        } else {
            self.resting.push(index);
        }
        Ok(())
    }

    fn line_up(&mut self, index: usize) {
        if self.cursors[index].holds {
            self.held_next.push(index);
        } else {
            self.prompt_next.push_back(index);
        }
    }

    fn fail(&mut self, index: usize, now: Nanos, fault: Fault) {
        *self.out(index) -= 1;
        let cursor = &mut self.cursors[index];
        (cursor.holds, cursor.sent) = (false, None);
        self.resting.push(index);
        self.tally.fail(now, fault, 1);
    }

    /// `broken` is sorted.
    pub fn lose(&mut self, broken: &[LinkId], now: Nanos) {
        for index in 0..self.cursors.len() {
            let cursor = &self.cursors[index];
            if cursor.sent.is_some() && broken.binary_search(&cursor.link).is_ok() {
                self.fail(index, now, Fault::ConnectionLost);
            }
        }
    }

    pub fn tick(&mut self, network: &mut Network, now: Nanos, timeout: Nanos) {
        if let Some((link, refusal)) = self.refusal.take() {
            network.complain(link, &refusal);
        }
        for index in std::mem::take(&mut self.resting) {
            self.line_up(index);
        }
        for index in 0..self.cursors.len() {
            let cursor = &self.cursors[index];
            let allowed = timeout + if cursor.holds { HOLD + HOLD_SLACK } else { 0 };
            if cursor.sent.is_some_and(|sent| now > sent + allowed) {
                network.fail(cursor.link, "a pull was not answered in time");
                self.fail(index, now, Fault::Timeout);
            }
        }
    }
}
