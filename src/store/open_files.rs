//! Files kept open for a few seconds, so that a read from the page cache needs no other thread.
//!
//! A file may be replaced meanwhile. Whoever reads here checks what it gets, and opens the file
//! anew if that is wrong.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::queue::QueueKey;
use crate::env::DiskFile;

const MAX_FILES: usize = 128;
const KEPT_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileName {
    Segment { base: u64 },
    Slots { queue: QueueKey, first: u64 },
}

impl FileName {
    /// A queue keeps one file open, however long it is.
    fn yields_to(self, other: Self) -> bool {
        match (self, other) {
            (Self::Slots { queue, .. }, Self::Slots { queue: other, .. }) => queue == other,
            _ => self == other,
        }
    }
}

struct Kept {
    file: Arc<dyn DiskFile>,
    since: Instant,
}

#[derive(Default)]
pub struct OpenFiles(Mutex<HashMap<FileName, Kept>>);

impl OpenFiles {
    pub fn get(&self, name: FileName) -> Option<Arc<dyn DiskFile>> {
        Some(self.0.lock().get(&name)?.file.clone())
    }

    /// Blocks, like the methods below: closing a deleted file frees its space.
    pub fn keep(&self, name: FileName, file: Arc<dyn DiskFile>) {
        let since = Instant::now();
        let mut files = self.0.lock();
        let _passed: Vec<_> = files.extract_if(|other, _| other.yields_to(name)).collect();
        // Many queues must not crowd out the few segments that they all point into.
        let room = match name {
            FileName::Segment { .. } => MAX_FILES,
            FileName::Slots { .. } => MAX_FILES * 3 / 4,
        };
        if files.len() < room {
            files.insert(name, Kept { file, since });
        }
        drop(files);
    }

    pub fn close(&self, name: FileName) {
        let _closed = self.0.lock().remove(&name);
    }

    pub fn close_old(&self) {
        let is_old = |_: &FileName, kept: &mut Kept| kept.since.elapsed() >= KEPT_FOR;
        let _closed: Vec<_> = self.0.lock().extract_if(is_old).collect();
    }
}
