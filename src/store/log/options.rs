//! How a log writes, syncs and reads.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct LogOptions {
    /// A frame larger than this gets a segment of its own.
    pub segment_bytes: u64,
    pub flush: Flush,
    pub pool: Option<Pool>,
    /// Fill the next segment and lock it in memory, syncing after this many bytes at a time.
    pub warm_step_bytes: Option<u64>,
    /// Whether the kernel may read ahead of consumers.
    pub read_ahead: bool,
}

/// When writes are synced without anyone asking.
#[derive(Clone, Copy, Debug)]
pub enum Flush {
    /// After each group, before the next is written.
    InWriter,
    /// After each group, while the next is written.
    Promptly,
    Lazily(LazyFlush),
}

#[derive(Clone, Copy, Debug)]
pub struct LazyFlush {
    /// Time between looks at how much is unsynced.
    pub interval: Duration,
    /// Whether to look only then, and not after each write too.
    pub timed: bool,
    pub least_bytes: u64,
    /// With no sync for this long, fewer bytes will do.
    pub thorough_interval: Duration,
}

/// Appends stay in memory until there are enough of them to write.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub capacity_bytes: u64,
    pub least_bytes: u64,
    /// How long fewer bytes wait.
    pub linger: Duration,
}

#[cfg(test)]
impl LogOptions {
    pub const fn plain(segment_bytes: u64, flush: Flush) -> Self {
        Self {
            segment_bytes,
            flush,
            pool: None,
            warm_step_bytes: None,
            read_ahead: true,
        }
    }
}

#[cfg(test)]
impl Flush {
    pub const ON_REQUEST: Self = Self::Lazily(LazyFlush {
        interval: Duration::MAX,
        timed: true,
        least_bytes: 0,
        thorough_interval: Duration::MAX,
    });
}
