//! Sends, in a closed loop or on a schedule, to each link and each of its group's queues in turn.
//!
//! A send that fails is counted and not repeated.

use anyhow::{Context, bail};
use slab::Slab;

use super::Args;
use super::layout::Layout;
use super::ledger::Ledger;
use super::network::{LinkId, Network};
use super::payload::{Head, Payload, Stamp};
use super::response::Response;
use super::tally::{Fault, NEVER, Nanos, SECOND, Tally};
use crate::protocol::codes::response;

const CLOSED_LOOP_IN_FLIGHT: u32 = 1024;
/// Below the 10,000 sends that RocketMQ queues before it refuses any.
const FIXED_RATE_IN_FLIGHT: u32 = 8192;
/// Sends that fall due within this time share a wake-up and a write.
const PACING_STEP: Nanos = 100_000;

struct Lane {
    link: LinkId,
    group: usize,
    /// Set by a refusal until the next tick, so that a deposed leader is not asked in a tight loop.
    resting: bool,
}

/// One group's queues.
#[derive(Default)]
struct Rota {
    queues: Vec<(usize, Head)>,
    turn: usize,
}

struct Pending {
    link: LinkId,
    queue: usize,
    first: Stamp,
    sent: Nanos,
}

pub struct Producer<'a> {
    pub tally: Tally,
    /// Since the load began, unlike the tally.
    pub acknowledged: u64,
    pub last_progress: Nanos,
    pub ledger: Option<Ledger>,
    payload: &'a Payload,
    lanes: Vec<Lane>,
    turn: usize,
    rotas: Vec<Rota>,
    /// By opaque.
    pending: Slab<Pending>,
    in_flight: usize,
    rate: Option<u32>,
    goal: u64,
    began: Nanos,
    issued: u64,
    refusal: Option<(LinkId, String)>,
}

impl<'a> Producer<'a> {
    pub fn new(args: &Args, layout: &Layout, payload: &'a Payload, network: &mut Network) -> Self {
        let mut rotas: Vec<_> = layout.groups.iter().map(|_| Rota::default()).collect();
        for (index, queue) in layout.queues.iter().enumerate() {
            let head = payload.head(queue, &layout.groups[queue.group]);
            rotas[queue.group].queues.push((index, head));
        }
        let groups = (0..args.producers).flat_map(|_| 0..layout.groups.len());
        let lanes = groups.map(|group| Lane {
            link: network.add_link(group),
            group,
            resting: false,
        });
        let usual = args
            .rate
            .map_or(CLOSED_LOOP_IN_FLIGHT, |_| FIXED_RATE_IN_FLIGHT);
        Self {
            tally: Tally::new(),
            acknowledged: 0,
            last_progress: 0,
            ledger: (!args.no_verify).then(|| Ledger::new(layout.queues.len())),
            payload,
            lanes: lanes.collect(),
            turn: 0,
            rotas,
            pending: Slab::new(),
            in_flight: args.in_flight.unwrap_or(usual) as usize,
            rate: args.rate,
            goal: args.messages.unwrap_or(u64::MAX),
            began: NEVER,
            issued: 0,
            refusal: None,
        }
    }

    /// Its links were added one after another.
    pub fn owns(&self, link: LinkId) -> bool {
        (self.lanes[0].link..self.lanes[0].link + self.lanes.len()).contains(&link)
    }

    /// Returns whether every link is connected.
    pub fn connect(&self, network: &mut Network) -> bool {
        self.lanes.iter().all(|lane| network.has_room(lane.link))
    }

    pub fn begin(&mut self, now: Nanos) {
        (self.began, self.last_progress) = (now, now);
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// When a schedule next needs [`Self::send`].
    pub fn next_wake(&self, now: Nanos) -> Nanos {
        self.next_due()
            .map_or(NEVER, |due| due.max(now + PACING_STEP))
    }

    fn next_due(&self) -> Option<Nanos> {
        let elapsed = u128::from(self.issued) * u128::from(SECOND) / u128::from(self.rate?);
        Some(self.began + elapsed as Nanos)
    }

    /// Queues every request that is due and has room.
    pub fn send(&mut self, network: &mut Network, now: Nanos) {
        let born = network.clock.unix(now).as_millis() as u64;
        while self.pending.len() < self.in_flight && !self.has_enough_under_way(now) {
            let due = self.next_due().unwrap_or(now);
            if due > now || due >= self.tally.window.end {
                return;
            }
            let Some((link, group)) = self.next_lane(network) else {
                return;
            };
            let rota = &mut self.rotas[group];
            let (queue, head) = &rota.queues[rota.turn];
            rota.turn = (rota.turn + 1) % rota.queues.len();
            let serial = self.payload.first_serial + self.issued;
            let first = Stamp { serial, due };
            let opaque = self.pending.insert(Pending {
                link,
                queue: *queue,
                first,
                sent: now,
            });
            self.payload
                .put_request(network.outbox(link), head, opaque as i32, born, first);
            self.issued += self.payload.batch;
        }
    }

    fn has_enough_under_way(&self, now: Nanos) -> bool {
        let unanswered = self.pending.len() as u64 * self.payload.batch;
        now >= self.tally.window.start && self.tally.messages + unanswered >= self.goal
    }

    fn next_lane(&mut self, network: &mut Network) -> Option<(LinkId, usize)> {
        (0..self.lanes.len()).find_map(|_| {
            let lane = &self.lanes[self.turn];
            self.turn = (self.turn + 1) % self.lanes.len();
            (!lane.resting && network.has_room(lane.link)).then_some((lane.link, lane.group))
        })
    }

    /// Counts the sends that the schedule still owes when the window has ended.
    pub fn abandon_schedule(&mut self) {
        if let (Some(rate), Some(due)) = (self.rate, self.next_due()) {
            let end = self.tally.window.end;
            let owed = u128::from(end.saturating_sub(due)) * u128::from(rate) / u128::from(SECOND);
            let wanted = self.goal.saturating_sub(self.tally.messages);
            self.tally
                .fail(end, Fault::NotSent, wanted.min(owed as u64));
        }
    }

    pub fn receive(&mut self, link: LinkId, answer: &Response, now: Nanos) -> anyhow::Result<()> {
        let key = answer.opaque as usize;
        if self.pending.get(key).is_none_or(|sent| sent.link != link) {
            bail!("a broker answered a send that it was not given");
        }
        let Pending { queue, first, .. } = self.pending.remove(key);
        let batch = self.payload.batch;
        if answer.code != response::SUCCESS {
            return self.refused(link, answer, now);
        }
        let offset = answer
            .offset
            .filter(|&offset| i64::try_from(offset).is_ok());
        let offset = offset.context("a broker acknowledged a send without a queue offset")?;
        self.acknowledged += batch;
        self.last_progress = now;
        self.tally
            .count(now, batch, batch * self.payload.body_bytes as u64);
        self.tally.time(now, first.due, batch);
        if let Some(ledger) = &mut self.ledger {
            for index in 0..batch {
                let serial = first.serial + index;
                ledger.acknowledged(queue, offset + index, Stamp { serial, ..first });
            }
        }
        Ok(())
    }

    fn refused(&mut self, link: LinkId, answer: &Response, now: Nanos) -> anyhow::Result<()> {
        if answer.code == response::MESSAGE_ILLEGAL {
            bail!("the broker takes no such messages: {}", answer.describe());
        }
        self.refusal
            .get_or_insert_with(|| (link, answer.describe()));
        self.tally
            .fail(now, Fault::Code(answer.code), self.payload.batch);
        // To pause for a broker that sheds load would understate its rate.
        let lane = link - self.lanes[0].link;
        self.lanes[lane].resting |= answer.code != response::SYSTEM_BUSY;
        Ok(())
    }

    /// `broken` is sorted.
    pub fn lose(&mut self, broken: &[LinkId], now: Nanos) {
        self.drop_pending(now, Fault::ConnectionLost, |sent| {
            broken.binary_search(&sent.link).is_ok()
        });
    }

    pub fn tick(&mut self, network: &mut Network, now: Nanos, timeout: Nanos) {
        self.lanes.iter_mut().for_each(|lane| lane.resting = false);
        if let Some((link, refusal)) = self.refusal.take() {
            network.complain(link, &refusal);
        }
        self.drop_pending(now, Fault::Timeout, |pending| {
            let overdue = now > pending.sent + timeout;
            if overdue {
                network.fail(pending.link, "a send was not answered in time");
            }
            overdue
        });
    }

    fn drop_pending(&mut self, now: Nanos, fault: Fault, mut pick: impl FnMut(&Pending) -> bool) {
        let before = self.pending.len();
        self.pending.retain(|_, pending| !pick(pending));
        let dropped = (before - self.pending.len()) as u64;
        self.tally.fail(now, fault, dropped * self.payload.batch);
    }
}
