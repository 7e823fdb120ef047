//! The directories over which the log's segments are spread.
//!
//! Nothing records where a segment lies: it is looked for at start, so an operator may move
//! segments between the directories of a stopped node.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Layout;
use super::small_file::{list_numbered, numbered};
use crate::env::Disk;

/// One of the directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Home(usize);

pub struct LogDirs {
    /// The writable ones first.
    paths: Vec<PathBuf>,
    writable: usize,
    full_percent: u8,
    inner: Mutex<Inner>,
}

struct Inner {
    /// By the segment's base.
    homes: BTreeMap<u64, Home>,
    /// Those that take new segments. Never empty.
    open: Vec<Home>,
}

impl LogDirs {
    pub fn new(layout: &Layout) -> Self {
        let mut paths = layout.log_dirs.clone();
        paths.retain(|path| !layout.read_only_dirs.contains(path));
        let writable = paths.len();
        paths.extend_from_slice(&layout.read_only_dirs);
        let inner = Inner {
            homes: BTreeMap::new(),
            open: (0..writable).map(Home).collect(),
        };
        Self {
            paths,
            writable,
            full_percent: layout.full_percent,
            inner: Mutex::new(inner),
        }
    }

    pub fn all(&self) -> &[PathBuf] {
        &self.paths
    }

    pub fn writable(&self) -> &[PathBuf] {
        &self.paths[..self.writable]
    }

    pub fn path(&self, home: Home) -> &Path {
        &self.paths[home.0]
    }

    /// Finds the segments, and returns their bases, ascending. Blocks.
    pub fn scan(&self, disk: &dyn Disk) -> io::Result<Vec<u64>> {
        let mut found = BTreeMap::new();
        for (at, path) in self.paths.iter().enumerate() {
            for base in list_numbered(disk, path, "log")? {
                if let Some(other) = found.insert(base, Home(at)) {
                    return Err(io::Error::other(format!(
                        "{} is in both {} and {}; remove one of them",
                        numbered(base, "log"),
                        self.path(other).display(),
                        path.display(),
                    )));
                }
            }
        }
        let bases = found.keys().copied().collect();
        // What the writer has done since the listing counts.
        let homes = &mut self.inner.lock().homes;
        found.append(homes);
        *homes = found;
        Ok(bases)
    }

    /// Where a segment lies, or would be made again if it is lost.
    pub fn home_of(&self, base: u64) -> Home {
        let inner = self.inner.lock();
        *inner.homes.get(&base).unwrap_or(&inner.open[0])
    }

    pub fn settle(&self, base: u64, home: Home) {
        self.inner.lock().homes.insert(base, home);
    }

    pub fn forget(&self, base: u64) {
        self.inner.lock().homes.remove(&base);
    }

    /// The directories take turns.
    pub fn next_home(&self) -> Home {
        let inner = self.inner.lock();
        let last = inner.homes.values().next_back();
        let later = |home: &&Home| last.is_some_and(|last| home.0 > last.0);
        *inner.open.iter().find(later).unwrap_or(&inner.open[0])
    }

    pub fn takes_segments(&self, home: Home) -> bool {
        self.inner.lock().open.contains(&home)
    }

    /// Whether the segment lies where nothing more should be written.
    pub fn is_closed(&self, base: u64) -> bool {
        let inner = self.inner.lock();
        (inner.homes.get(&base)).is_some_and(|home| !inner.open.contains(home))
    }

    /// Takes how full each writable directory is, and returns the figure that decides whether the
    /// log has room. Full ones are skipped; if all are, the emptiest is used.
    pub fn note_use(&self, percents: &[u8]) -> u8 {
        let emptiest = percents.iter().copied().min().unwrap_or(0);
        let has_room = |&at: &usize| percents[at] < self.full_percent || percents[at] == emptiest;
        self.inner.lock().open = (0..self.writable).filter(has_room).map(Home).collect();
        emptiest
    }
}
