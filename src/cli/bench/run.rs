//! The phases of a run: connect, warm up, measure, drain, read back.

use std::ops::Range;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use rustix::time::{ClockId, clock_gettime};

use super::Args;
use super::layout::{Layout, Leaders};
use super::ledger::Ledger;
use super::network::{LinkId, Network};
use super::payload::Payload;
use super::producer::Producer;
use super::progress::Progress;
use super::reader::{ENDLESS, MAX_PROMPT_PULLS, Reader};
use super::report::{Cpu, Flow, Report, Verification, Window};
use super::tally::{Fault, NEVER, Nanos, SECOND, nanos};
use crate::server::Shutdown;

/// How often timeouts are looked for and failures are retried.
const TICK: Nanos = SECOND / 50;
const USUAL_WINDOW: Nanos = 10 * SECOND;
const READ_BACK_BATCH: u16 = 256;

pub struct Run<'a> {
    args: &'a Args,
    layout: &'a Layout,
    payload: &'a Payload,
    timeout: Nanos,
    stop: Shutdown,
    network: Network,
    now: Nanos,
    next_tick: Nanos,
    producer: Option<Producer<'a>>,
    consumer: Reader<'a>,
    /// This run's messages that the consumer has seen.
    consumed: u64,
    holder: Reader<'a>,
    holder_links: Range<LinkId>,
    /// Set while the consumer reads messages back.
    audit: Option<Ledger>,
}

impl<'a> Run<'a> {
    pub fn new(
        args: &'a Args,
        layout: &'a Layout,
        payload: &'a Payload,
        leaders: Leaders,
        timeout: Duration,
        stop: Shutdown,
    ) -> anyhow::Result<Self> {
        let mut network = Network::new(leaders)?;
        let mut holder = Reader::new(&layout.idle_queues, args.pull_batch, false);
        let holder_links = 0..usize::from(args.held_pulls);
        let idle_queues = layout.idle_queues.iter().enumerate().cycle();
        for (index, queue) in idle_queues.take(holder_links.len()) {
            holder.add(
                network.add_link(queue.group),
                index,
                queue.stored.end..ENDLESS,
            );
        }

        let mut consumer = Reader::new(&layout.queues, args.pull_batch, true);
        for group in 0..layout.groups.len() {
            let links: Vec<_> = (0..args.consumers)
                .map(|_| network.add_link(group))
                .collect();
            let queues = layout.queues.iter().enumerate();
            let queues = queues.filter(|(_, queue)| queue.group == group);
            for ((index, queue), &link) in queues.zip(links.iter().cycle()) {
                let unread = match args.producers {
                    0 => queue.stored.clone(),
                    _ => queue.stored.end..ENDLESS,
                };
                consumer.add(link, index, unread);
            }
        }
        let sends = args.producers > 0;
        ensure!(
            sends || !consumer.is_finished(),
            "there is no backlog to read"
        );
        Ok(Self {
            args,
            layout,
            payload,
            timeout: nanos(timeout),
            stop,
            now: 0,
            next_tick: 0,
            producer: sends.then(|| Producer::new(args, layout, payload, &mut network)),
            network,
            consumer,
            consumed: 0,
            holder,
            holder_links,
            audit: None,
        })
    }

    /// The figures are worth printing even if the verdict is a failure.
    pub fn perform(mut self) -> anyhow::Result<(Report, anyhow::Result<()>)> {
        self.connect()?;
        let start = self.warm_up()?;
        let cpu_before = cpu_time()?;
        let (end, mut verdict) = self.measure(start)?;
        let cpu = cpu_time()? - cpu_before;
        let held_pulls = self.holder.held().0;
        self.drain()?;

        let window = Window::new(&self.network.clock, start..end);
        let send = self
            .producer
            .as_ref()
            .map(|it| Flow::new(&it.tally, &window));
        let consume = (self.args.consumers > 0).then(|| Flow::new(&self.consumer.tally, &window));
        let (reconnects, leader_changes) = (self.network.reconnects, self.network.leader_changes);
        let cpu = Cpu::new(cpu, self.measured());
        if self.measured() == 0 {
            verdict = Err(self.failure("no message got through in the measured window"));
        }
        let mut verify = None;
        if let Some(producer) = self.producer.take()
            && let Some(ledger) = producer.ledger
        {
            let (verification, outcome) = self.read_back(ledger, producer.acknowledged)?;
            (verify, verdict) = (Some(verification), outcome.and(verdict));
        }
        let report = Report {
            window,
            send,
            consume,
            held_pulls,
            reconnects,
            leader_changes,
            cpu,
            verify,
        };
        Ok((report, verdict))
    }

    /// Until every connection is up and every long poll is out.
    fn connect(&mut self) -> anyhow::Result<()> {
        let mut progress = Progress::new("connecting", self.now, 0);
        let (mut most, mut since) = (0, self.now);
        loop {
            self.holder.pull(&mut self.network, self.now);
            let (mut ready, mut wanted) = self.holder.held();
            if let Some(producer) = &self.producer {
                self.consumer.pull(&mut self.network, self.now);
                ready += self.consumer.held().0 + usize::from(producer.connect(&mut self.network));
                wanted += self.consumer.held().1 + 1;
            }
            if ready == wanted {
                return Ok(());
            } else if ready > most {
                (most, since) = (ready, self.now);
            } else if self.now > since + self.timeout {
                let (held, asked) = self.holder.held();
                return Err(self.failure(&match held < asked {
                    true => format!("the brokers hold only {held} of {asked} pulls"),
                    false => "cannot connect the producers and consumers".into(),
                }));
            }
            ensure!(!self.stop.asked.is_cancelled(), "interrupted");
            progress.show(self.now, 0, ready as u64, wanted as u64);
            self.wait(NEVER)?;
        }
    }

    /// Returns when the window starts.
    fn warm_up(&mut self) -> anyhow::Result<Nanos> {
        let began = self.network.clock.now();
        let start = began + nanos(self.args.warm_up);
        (self.now, self.consumer.last_progress) = (began, began);
        self.set_window(start..NEVER);
        if let Some(producer) = &mut self.producer {
            producer.begin(began);
        }
        let mut progress = Progress::new("warming up", began, 0);
        while self.now < start {
            ensure!(!self.stop.asked.is_cancelled(), "interrupted");
            ensure!(
                !self.backlog_is_read(),
                "the backlog ended within the warm-up"
            );
            self.load(start)?;
            progress.show(self.now, self.moved(), self.now - began, start - began);
        }
        Ok(start)
    }

    /// Returns when the window ended, and whether that was by giving up.
    fn measure(&mut self, start: Nanos) -> anyhow::Result<(Nanos, anyhow::Result<()>)> {
        let length = match (self.args.seconds, self.args.messages, &self.producer) {
            (Some(length), ..) => nanos(length),
            (None, None, Some(_)) => USUAL_WINDOW,
            _ => NEVER,
        };
        let goal = self.args.messages.unwrap_or(u64::MAX);
        let (mut end, mut verdict) = (start + length, Ok(()));
        self.set_window(start..end);
        let mut progress = Progress::new("measuring", self.now, self.moved());
        while self.now < end {
            self.load(end)?;
            let (done, total) = match length {
                NEVER if self.producer.is_some() => (self.measured(), goal),
                NEVER => (self.consumer.passed, self.consumer.total.min(goal)),
                _ => (self.now - start, length),
            };
            progress.show(self.now, self.moved(), done, total);
            let producer = self.producer.as_ref();
            let last_progress = producer.map_or(self.consumer.last_progress, |it| it.last_progress);
            if length == NEVER && self.now > last_progress + self.timeout {
                verdict = Err(self.failure("gave up, as no message got through within --timeout"));
            }
            let complete = self.measured() >= goal || self.backlog_is_read();
            if complete || verdict.is_err() || self.stop.asked.is_cancelled() {
                end = end.min(self.now);
            }
        }
        self.set_window(start..end);
        Ok((end, verdict))
    }

    /// Waits for the last answers, and for a while for the consumers to catch up.
    fn drain(&mut self) -> anyhow::Result<()> {
        if let Some(producer) = &mut self.producer {
            producer.send(&mut self.network, self.now);
            producer.abandon_schedule();
        }
        let (began, mut progress) = (self.now, Progress::new("draining", self.now, self.moved()));
        while let Some(producer) = &self.producer {
            let behind = self.args.consumers > 0 && self.consumed < producer.acknowledged;
            if producer.is_idle() && (!behind || self.now > began + self.timeout) {
                let lacking = if behind {
                    producer.acknowledged - self.consumed
                } else {
                    0
                };
                self.consumer
                    .tally
                    .fail(self.now, Fault::NotReceived, lacking);
                break;
            }
            ensure!(!self.stop.hurried.is_cancelled(), "interrupted");
            self.consumer.pull(&mut self.network, self.now);
            self.wait(NEVER)?;
            progress.show(self.now, self.moved(), self.now - began, self.timeout);
        }
        Ok(())
    }

    fn read_back(
        &mut self,
        ledger: Ledger,
        acknowledged: u64,
    ) -> anyhow::Result<(Verification, anyhow::Result<()>)> {
        self.network.close_links();
        self.holder = Reader::new(&[], 1, false);
        self.holder_links = 0..0;
        self.consumer = self.auditor(&ledger);
        self.audit = Some(ledger);
        let mut progress = Progress::new("verifying", self.now, 0);
        while !self.consumer.is_finished() && self.now <= self.consumer.last_progress + self.timeout
        {
            ensure!(!self.stop.hurried.is_cancelled(), "interrupted");
            self.load(NEVER)?;
            let Reader { passed, total, .. } = self.consumer;
            progress.show(self.now, passed, passed, total);
        }

        let losses = || self.audit.iter().flat_map(Ledger::losses);
        let missing = losses().map(|loss| loss.at_least).sum();
        let verdict = losses().next().map_or(Ok(()), |loss| {
            let queue = &self.layout.queues[loss.queue];
            Err(self.failure(&format!(
                "at least {missing} of {acknowledged} acknowledged messages are missing or changed, \
                 the first among offsets {:?} of queue {} of {:?} on {}",
                loss.offsets, queue.id, queue.topic, self.layout.groups[queue.group]
            )))
        });
        let verification = Verification {
            acknowledged,
            missing,
        };
        Ok((verification, verdict))
    }

    /// Cuts a few long queues into pieces, so that their pulls overlap.
    fn auditor(&mut self, ledger: &Ledger) -> Reader<'a> {
        let Layout { groups, queues, .. } = self.layout;
        let links: Vec<_> = (0..groups.len())
            .map(|it| self.network.add_link(it))
            .collect();
        let pieces = MAX_PROMPT_PULLS.div_ceil(queues.len()) as u64;
        let mut reader = Reader::new(queues, READ_BACK_BATCH, false);
        reader.last_progress = self.now;
        for (queue, span) in ledger.spans() {
            let step = (span.end - span.start).div_ceil(pieces);
            for start in span.clone().step_by(step as usize) {
                let end = span.end.min(start.saturating_add(step));
                reader.add(links[queues[queue].group], queue, start..end);
            }
        }
        reader
    }

    /// One turn under load.
    fn load(&mut self, mut deadline: Nanos) -> anyhow::Result<()> {
        self.holder.pull(&mut self.network, self.now);
        self.consumer.pull(&mut self.network, self.now);
        if let Some(producer) = &mut self.producer {
            producer.send(&mut self.network, self.now);
            deadline = deadline.min(producer.next_wake(self.now));
        }
        self.wait(deadline)
    }

    /// Takes in what arrives by the deadline or the next tick.
    fn wait(&mut self, deadline: Nanos) -> anyhow::Result<()> {
        let deadline = deadline.min(self.next_tick);
        self.network
            .exchange(deadline, |link, answer, now| match &mut self.producer {
                Some(producer) if producer.owns(link) => producer.receive(link, answer, now),
                _ if self.holder_links.contains(&link) => {
                    self.holder.receive(link, answer, now, |_, _, _| ())
                }
                _ => self
                    .consumer
                    .receive(link, answer, now, |tally, queue, record| {
                        if let Some(ledger) = &mut self.audit {
                            if let Some(stamp) = self.payload.intact_stamp(record.body) {
                                ledger.found(queue, record.queue_offset, stamp);
                            }
                        } else if let Some(stamp) = self.payload.stamp(record.body) {
                            tally.time(now, stamp.due, 1);
                            self.consumed += 1;
                        }
                    }),
            })?;
        let now = self.network.clock.now();
        self.now = now;

        let broken = self.network.take_broken();
        if !broken.is_empty() {
            self.producer
                .iter_mut()
                .for_each(|it| it.lose(&broken, now));
            self.consumer.lose(&broken, now);
            self.holder.lose(&broken, now);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.network.tick();
            if let Some(producer) = &mut self.producer {
                producer.tick(&mut self.network, now, self.timeout);
            }
            self.consumer.tick(&mut self.network, now, self.timeout);
            self.holder.tick(&mut self.network, now, self.timeout);
        }
        Ok(())
    }

    fn set_window(&mut self, window: Range<Nanos>) {
        if let Some(producer) = &mut self.producer {
            producer.tally.window = window.clone();
        }
        self.consumer.tally.window = window;
    }

    fn backlog_is_read(&self) -> bool {
        self.producer.is_none() && self.consumer.is_finished()
    }

    /// Messages acknowledged, or read from the backlog, since the load began.
    fn moved(&self) -> u64 {
        let producer = self.producer.as_ref();
        producer.map_or(self.consumer.passed, |it| it.acknowledged)
    }

    /// The same, within the window.
    fn measured(&self) -> u64 {
        let producer = self.producer.as_ref();
        producer
            .map_or(&self.consumer.tally, |it| &it.tally)
            .messages
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        match &self.network.trouble {
            Some(trouble) => anyhow!("{what}; the last trouble was with {trouble}"),
            None => anyhow!("{what}"),
        }
    }
}

fn cpu_time() -> anyhow::Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
