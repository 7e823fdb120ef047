//! The pops that compete for the same messages on this node.
//!
//! Only the first of those who wait watches the queues, and none proposes a loan of what others are
//! about to get. Otherwise one message would wake every consumer and cost a write for each.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{MutexGuard, Notify, Semaphore};

use super::Source;

/// Bounds the memory of responses that are being built.
const MAX_CONCURRENT_READS: usize = 16;

type Lines = HashMap<(Source, Option<u32>), Weak<Line>>;

pub struct Pops {
    lines: Mutex<Lines>,
    pub(super) reads: Semaphore,
}

impl Default for Pops {
    fn default() -> Self {
        Self {
            lines: Mutex::default(),
            reads: Semaphore::new(MAX_CONCURRENT_READS),
        }
    }
}

impl Pops {
    pub(super) fn line(&self, source: &Source, queue_id: Option<u32>) -> Arc<Line> {
        let mut lines = self.lines.lock();
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| line.strong_count() > 0);
            let in_use = lines.len();
            lines.reserve(in_use);
        }
        let known = lines.entry((source.clone(), queue_id)).or_default();
        let line = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&line);
        line
    }
}

#[derive(Default)]
pub struct Line {
    front: tokio::sync::Mutex<()>,
    claimed: AtomicUsize,
    released: Notify,
}

/// So many messages count as taken until it is dropped.
pub struct Claim(Arc<Line>, usize);

impl Line {
    pub async fn front(&self) -> MutexGuard<'_, ()> {
        self.front.lock().await
    }

    pub fn claimed(&self) -> usize {
        self.claimed.load(Ordering::SeqCst)
    }

    pub fn claim(self: &Arc<Self>, count: usize) -> Claim {
        self.claimed.fetch_add(count, Ordering::SeqCst);
        Claim(self.clone(), count)
    }

    /// Call it before looking at what is claimed.
    pub fn next_release(&self) -> Notified<'_> {
        self.released.notified()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.claimed.fetch_sub(self.1, Ordering::SeqCst);
        self.0.released.notify_waiters();
    }
}
