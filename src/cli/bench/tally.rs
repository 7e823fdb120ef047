//! Time, and what happened in the measured window.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use hdrhistogram::Histogram;

/// A time since the clock started, or a length of time.
pub type Nanos = u64;
pub const SECOND: Nanos = 1_000_000_000;
/// Centuries away, and still safe to add to.
pub const NEVER: Nanos = u64::MAX / 4;

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().min(NEVER.into()) as Nanos
}

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
    unix_origin: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            origin: Instant::now(),
            unix_origin: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    pub fn now(&self) -> Nanos {
        nanos(self.origin.elapsed())
    }

    pub fn unix(&self, time: Nanos) -> Duration {
        self.unix_origin + Duration::from_nanos(time)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Code(i32),
    Timeout,
    ConnectionLost,
    /// It fell due, and the window ended before there was room for it.
    NotSent,
    /// It was acknowledged, and the consumers did not get it within the time limit.
    NotReceived,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "code {code}"),
            Self::Timeout => formatter.write_str("timeout"),
            Self::ConnectionLost => formatter.write_str("connection lost"),
            Self::NotSent => formatter.write_str("not sent"),
            Self::NotReceived => formatter.write_str("not received"),
        }
    }
}

/// Rates count what arrives within the window. Latencies and faults also count what arrives after
/// it, so that a stall at its end is not left out.
pub struct Tally {
    pub window: Range<Nanos>,
    pub messages: u64,
    pub bytes: u64,
    pub latencies: Histogram<u64>,
    pub faults: BTreeMap<Fault, u64>,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            window: NEVER..NEVER,
            messages: 0,
            bytes: 0,
            latencies: Histogram::new_with_max(NEVER, 3).expect("the bounds are valid"),
            faults: BTreeMap::new(),
        }
    }

    pub fn count(&mut self, now: Nanos, messages: u64, bytes: u64) {
        if self.window.contains(&now) {
            self.messages += messages;
            self.bytes += bytes;
        }
    }

    pub fn time(&mut self, now: Nanos, due: Nanos, messages: u64) {
        if now >= self.window.start {
            self.latencies
                .saturating_record_n(now.saturating_sub(due), messages);
        }
    }

    pub fn fail(&mut self, now: Nanos, fault: Fault, count: u64) {
        if now >= self.window.start && count > 0 {
            *self.faults.entry(fault).or_default() += count;
        }
    }
}
