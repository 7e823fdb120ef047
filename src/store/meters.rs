//! What a store counts about itself, from the moment that it is locked.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Bucket bounds for the time of a sync or a send.
const MICROS: [u64; 14] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 10_000_000,
];

/// Takes no lock, so that a hot path can use it.
pub struct Histogram {
    /// Ascending and inclusive. One more bucket takes the rest.
    bounds: &'static [u64],
    /// How many of what is recorded make one of what is read.
    per_unit: f64,
    counts: Box<[AtomicU64]>,
    sum: AtomicU64,
}

/// A histogram at one moment.
pub struct Distribution {
    /// Each bucket's upper bound, and how many fell in that bucket alone.
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum: f64,
}

impl Histogram {
    pub fn new(bounds: &'static [u64]) -> Self {
        Self {
            bounds,
            per_unit: 1.0,
            counts: (0..=bounds.len()).map(|_| AtomicU64::new(0)).collect(),
            sum: AtomicU64::new(0),
        }
    }

    /// Records durations, and reads in seconds.
    pub fn of_times() -> Self {
        Self {
            per_unit: 1e6,
            ..Self::new(&MICROS)
        }
    }

    pub fn record(&self, value: u64) {
        let bucket = self.bounds.partition_point(|&bound| bound < value);
        self.counts[bucket].fetch_add(1, Ordering::Relaxed);
        self.sum.fetch_add(value, Ordering::Relaxed);
    }

    pub fn record_time(&self, time: Duration) {
        self.record(time.as_micros() as u64);
    }

    pub fn read(&self) -> Distribution {
        let bounds = (self.bounds.iter()).map(|&bound| bound as f64 / self.per_unit);
        let counts = self.counts.iter().map(|it| it.load(Ordering::Relaxed));
        let buckets: Vec<_> = bounds.chain([f64::INFINITY]).zip(counts).collect();
        Distribution {
            count: buckets.iter().map(|(_, count)| count).sum(),
            sum: self.sum.load(Ordering::Relaxed) as f64 / self.per_unit,
            buckets,
        }
    }
}

/// The parts of a store that mend themselves.
#[derive(Clone, Copy)]
pub enum Part {
    Log,
    Base,
    Queue,
    Index,
}

impl Part {
    pub const NAMED: [(Self, &str); 4] = [
        (Self::Log, "log"),
        (Self::Base, "base"),
        (Self::Queue, "queue"),
        (Self::Index, "index"),
    ];
}

#[derive(Default)]
pub struct CountByPart([AtomicU64; Part::NAMED.len()]);

impl CountByPart {
    pub fn add(&self, part: Part) {
        self.0[part as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub fn read(&self) -> [(&'static str, u64); Part::NAMED.len()] {
        Part::NAMED.map(|(part, name)| (name, self.0[part as usize].load(Ordering::Relaxed)))
    }
}

pub struct Meters {
    /// Of the commit log.
    pub syncs: Histogram,
    syncing_since: Mutex<Option<Instant>>,
    pub repairs: CountByPart,
    /// Attempts that left the damage as it was.
    pub failed_repairs: CountByPart,
}

impl Meters {
    /// Syncs of the log run one at a time.
    pub(super) fn begin_sync(&self) {
        *self.syncing_since.lock() = Some(Instant::now());
    }

    pub(super) fn end_sync(&self) {
        if let Some(began) = self.syncing_since.lock().take() {
            self.syncs.record_time(began.elapsed());
        }
    }

    /// How long the present sync has taken, on whichever thread it runs.
    pub fn syncing_for(&self) -> Duration {
        self.syncing_since
            .lock()
            .map_or(Duration::ZERO, |it| it.elapsed())
    }
}

impl Default for Meters {
    fn default() -> Self {
        Self {
            syncs: Histogram::of_times(),
            syncing_since: Mutex::default(),
            repairs: CountByPart::default(),
            failed_repairs: CountByPart::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket_and_times_read_in_seconds() {
        let histogram = Histogram::of_times();
        for micros in [0, 250, 251, 20_000_000] {
            histogram.record_time(Duration::from_micros(micros));
        }
        let mut read = histogram.read();
        read.buckets.retain(|&(_, count)| count > 0);
        assert_eq!(
            read.buckets,
            [(0.00025, 2), (0.0005, 1), (f64::INFINITY, 1)]
        );
        assert_eq!((read.count, read.sum), (4, 20.000_501));
    }
}
