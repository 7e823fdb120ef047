//! The key index's files (`index/<number>.run`): from the hash of a key to places in the log.
//!
//! Invariant: the runs, and after them the table in memory, cover the log without a gap from
//! its start up to a mark. A run that is lost or damaged moves the mark back to where that run
//! began, and the rest is indexed again; so no failure here can lose anything.
//!
//! One task loads, extends and flushes; another merges. Any task may search.

mod merge;
mod run;
#[cfg(test)]
mod tests;
mod verify;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

pub use self::verify::verify;

use self::merge::Merge;
use self::run::{Cover, Run, Times, Writer};
use super::Directory;
use super::log::{Boundary, Position, is_damage};
use super::meters::{Meters, Part};
use super::small_file::{list_numbered, numbered};
use crate::env::{Disk, blocking};

/// Bounds what a restart reads again when keys are few.
const MAX_LOG_BYTES_PER_TABLE: u64 = 128 << 20;
/// From here on a merge would compete with the log for the last space.
const FULL_PERCENT: u8 = 98;

/// One key of one record. The order of the fields is that of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Posting {
    pub hash: u64,
    pub millis: i64,
    pub position: Position,
}

/// How far the log is indexed. It may be inside an entry, as one can have millions of keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub position: Position,
    /// The first entry that is not wholly indexed.
    pub next_index: u64,
    /// The index and CRC of the entry that was read last, by which a log that has since been
    /// cut back is noticed.
    pub witness: (u64, u32),
    /// The time and position of the last posting.
    pub latest: (i64, Position),
}

#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// Gives the hash, and the upper bound, which is inclusive.
    pub newest: Posting,
    pub since: i64,
    /// Postings before this are passed over.
    pub floor: Position,
    pub limit: usize,
}

pub struct Index {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    store_id: u64,
    meters: Arc<Meters>,
    table_postings: usize,
    inner: Mutex<Inner>,
    /// Changes only while `inner` is locked.
    mark: watch::Sender<Mark>,
    runs_changed: Notify,
}

#[derive(Default)]
struct Inner {
    /// Oldest first.
    runs: Vec<Arc<Run>>,
    /// In the order of the log.
    table: Vec<Posting>,
    table_from: Position,
    /// The start of the log.
    floor: Position,
    next_number: u64,
    /// Files to remove.
    obsolete: Vec<PathBuf>,
}

impl Inner {
    fn retire(&mut self, runs: std::ops::Range<usize>) {
        let retired = self.runs.drain(runs);
        self.obsolete.extend(retired.map(|run| run.path.clone()));
    }
}

impl Index {
    /// `disk` is the bare one. The store's own would spend the log's reserve when space runs
    /// out, and then wait.
    pub fn new(disk: Arc<dyn Disk>, store: &Directory, table_postings: usize) -> Arc<Self> {
        Arc::new(Self {
            disk,
            dir: Self::dir(store),
            store_id: store.store_id,
            meters: store.meters.clone(),
            table_postings,
            inner: Mutex::default(),
            mark: watch::Sender::default(),
            runs_changed: Notify::new(),
        })
    }

    pub fn dir(store: &Directory) -> PathBuf {
        store.path("index")
    }

    pub fn mark(&self) -> Mark {
        *self.mark.borrow()
    }

    pub async fn reach(&self, position: Position) {
        let mut mark = self.mark.subscribe();
        let _ = mark.wait_for(|mark| mark.position >= position).await;
    }

    /// Takes the runs that lead furthest from `floor` and whose ends the log bears out.
    pub async fn load<F: Future<Output = bool>>(
        self: &Arc<Self>,
        floor: Position,
        in_log: impl Fn(Mark) -> F,
    ) -> io::Result<()> {
        let index = self.clone();
        let (mut found, mut inner) = blocking(move || index.read_headers()).await?;
        found.sort_by_key(|run| std::cmp::Reverse(run.cover().to.position));
        let mut mark = Mark::default();
        loop {
            let continues = |run: &Run| match inner.runs.is_empty() {
                true => (run.cover().from..run.cover().to.position).contains(&floor),
                false => run.cover().from == mark.position,
            };
            let Some(run) = found.iter().position(continues).map(|at| found.remove(at)) else {
                break;
            };
            if in_log(run.cover().to).await {
                mark = run.cover().to;
                inner.runs.push(Arc::new(run));
            } else {
                inner.obsolete.push(run.path);
            }
        }
        inner.obsolete.extend(found.into_iter().map(|run| run.path));
        inner.table_from = mark.position;
        let mut held = self.inner.lock();
        *held = inner;
        self.mark.send_replace(mark);
        self.runs_changed.notify_one();
        Ok(())
    }

    fn read_headers(&self) -> io::Result<(Vec<Run>, Inner)> {
        self.disk.create_dir(&self.dir)?;
        let (mut runs, mut inner) = (Vec::new(), Inner::default());
        for number in list_numbered(&*self.disk, &self.dir, "run")? {
            inner.next_number = number.wrapping_add(1);
            let path = self.dir.join(numbered(number, "run"));
            match Run::load(&*self.disk, path.clone(), self.store_id) {
                Ok(run) => runs.push(run),
                Err(error) if is_damage(&error) || error.kind() == io::ErrorKind::Unsupported => {
                    tracing::info!("the key index does without {}: {error}", path.display());
                    inner.obsolete.push(path);
                }
                Err(error) => return Err(error),
            }
        }
        Ok((runs, inner))
    }

    /// Gives up what lies before the start of the log.
    pub fn expire(&self, start: Boundary) {
        let mut inner = self.inner.lock();
        if inner.floor < start.position {
            inner.floor = start.position;
            let expired = |run: &Arc<Run>| run.cover().to.position <= start.position;
            let expired = inner.runs.partition_point(expired);
            inner.retire(0..expired);
            self.runs_changed.notify_one();
        }
        if self.mark().position < start.position {
            let mark = Mark {
                position: start.position,
                next_index: start.next_index(),
                ..Mark::default()
            };
            self.restart_table(&mut inner, mark);
        }
    }

    fn restart_table(&self, inner: &mut Inner, mark: Mark) {
        inner.table.clear();
        inner.table_from = mark.position;
        self.mark.send_replace(mark);
    }

    /// How many more postings the table should take. At none, it is time to flush.
    pub fn room(&self) -> usize {
        let inner = self.inner.lock();
        if self.mark().position - inner.table_from >= MAX_LOG_BYTES_PER_TABLE {
            return 0;
        }
        self.table_postings.saturating_sub(inner.table.len())
    }

    /// Adds the postings between two marks, unless the index has gone back meanwhile.
    pub fn extend(&self, from: Mark, postings: &[Posting], to: Mark) {
        let mut inner = self.inner.lock();
        if self.mark() == from {
            inner.table.extend_from_slice(postings);
            self.mark.send_replace(to);
        }
    }

    /// Turns the table into a run. The log is synced up to the mark.
    pub async fn flush(self: &Arc<Self>) -> io::Result<()> {
        let (mut postings, from, to) = {
            let inner = self.inner.lock();
            let from = inner.table_from.max(inner.floor);
            (inner.table.clone(), from, self.mark())
        };
        if from >= to.position {
            let mut inner = self.inner.lock();
            self.restart_table(&mut inner, self.mark());
            return Ok(());
        }
        let (index, path) = (self.clone(), self.next_path());
        let written = blocking({
            let path = path.clone();
            move || {
                let times = postings.iter().map(|posting| Times::at(posting.millis));
                let times = times.fold(Times::NONE, Times::then);
                postings.sort_unstable();
                let mut writer = index.create(path, Cover { from, to, times })?;
                postings.into_iter().try_for_each(|it| writer.push(it))?;
                index.finish(writer)
            }
        });
        let written = written.await;
        {
            let mut inner = self.inner.lock();
            if let Ok(run) = &written
                && self.mark() == to
            {
                inner.runs.push(run.clone());
                self.restart_table(&mut inner, to);
                self.runs_changed.notify_one();
                return Ok(());
            }
            inner.obsolete.push(path);
        }
        let removed = self.remove_obsolete().await;
        written.and(removed)
    }

    fn next_path(&self) -> PathBuf {
        let mut inner = self.inner.lock();
        let number = inner.next_number;
        inner.next_number = number.wrapping_add(1);
        self.dir.join(numbered(number, "run"))
    }

    fn create(&self, path: PathBuf, cover: Cover) -> io::Result<Writer> {
        self.disk.create_dir(&self.dir)?;
        Writer::create(&*self.disk, path, self.store_id, cover)
    }

    fn finish(&self, writer: Writer) -> io::Result<Arc<Run>> {
        let run = writer.finish()?;
        self.disk.sync_dir(&self.dir)?;
        Ok(Arc::new(run))
    }

    /// The newest matches, newest first. `None` if the index does not reach `needed`, or its
    /// files changed under the search: then ask again.
    pub async fn search(
        self: &Arc<Self>,
        search: Search,
        needed: Position,
    ) -> io::Result<Option<Vec<Posting>>> {
        let (runs, mut found): (_, Vec<_>) = {
            let inner = self.inner.lock();
            if self.mark().position < needed {
                return Ok(None);
            }
            let matches = |posting: &&Posting| {
                posting.hash == search.newest.hash
                    && **posting <= search.newest
                    && posting.millis >= search.since
                    && posting.position >= search.floor
            };
            let recent = inner.table.iter().filter(matches).copied();
            (inner.runs.clone(), recent.collect())
        };
        let index = self.clone();
        blocking(move || {
            for run in runs {
                match run.search(&*index.disk, &search) {
                    Ok(postings) => found.extend(postings),
                    Err(error) if run.is_damaged() => {
                        index.drop_damaged(&error);
                        return Ok(None);
                    }
                    Err(error) => return Err(error),
                }
            }
            found.sort_unstable_by(|a, b| b.cmp(a));
            found.dedup();
            found.truncate(search.limit);
            Ok(Some(found))
        })
        .await
    }

    fn drop_damaged(&self, cause: &io::Error) {
        let mut inner = self.inner.lock();
        let Some(first) = inner.runs.iter().position(|run| run.is_damaged()) else {
            return;
        };
        self.meters.repairs.add(Part::Index);
        tracing::warn!("rebuilding the key index from the log: {cause}");
        let end = inner.runs.len();
        inner.retire(first..end);
        let mark = inner.runs.last().map(|run| run.cover().to);
        self.restart_table(&mut inner, mark.unwrap_or_default());
        self.runs_changed.notify_one();
    }

    /// Resolves when `tidy` may have new work.
    pub async fn untidy(&self) {
        self.runs_changed.notified().await;
    }

    /// Removes unused files and merges runs, until neither is called for.
    pub async fn tidy(self: &Arc<Self>) -> io::Result<()> {
        loop {
            self.remove_obsolete().await?;
            let (inputs, floor) = {
                let inner = self.inner.lock();
                match merge::plan(&inner.runs, inner.floor) {
                    Some(chosen) => (inner.runs[chosen].to_vec(), inner.floor),
                    None => return Ok(()),
                }
            };
            let path = self.next_path();
            match self.merge(inputs.clone(), floor, path.clone()).await {
                Ok(merged) => self.replace(&inputs, merged),
                Err(error) => {
                    self.inner.lock().obsolete.push(path);
                    self.drop_damaged(&error);
                    if !inputs.iter().any(|run| run.is_damaged()) {
                        return self.remove_obsolete().await.and(Err(error));
                    }
                }
            }
        }
    }

    /// A file that will not go is found again by the next start.
    async fn remove_obsolete(&self) -> io::Result<()> {
        let paths = std::mem::take(&mut self.inner.lock().obsolete);
        let disk = self.disk.clone();
        blocking(move || paths.iter().try_for_each(|path| disk.remove(path))).await
    }

    async fn merge(
        self: &Arc<Self>,
        inputs: Vec<Arc<Run>>,
        floor: Position,
        path: PathBuf,
    ) -> io::Result<Arc<Run>> {
        let times = inputs.iter().map(|run| run.cover().times);
        let cover = Cover {
            from: inputs[0].cover().from.max(floor),
            to: inputs[inputs.len() - 1].cover().to,
            times: times.fold(Times::NONE, Times::then),
        };
        let index = self.clone();
        let begun = blocking(move || Merge::new(&*index.disk, inputs, index.create(path, cover)?));
        let mut merge = begun.await?;
        while !merge.is_done() {
            let index = self.clone();
            let stepped = blocking(move || {
                if index.disk.space(&index.dir)?.used_percent() >= FULL_PERCENT {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                merge.step().map(|()| merge)
            });
            merge = stepped.await?;
        }
        let index = self.clone();
        blocking(move || index.finish(merge.output)).await
    }

    /// Inputs that have expired meanwhile do not matter. If the last is gone, so is the merge.
    fn replace(&self, inputs: &[Arc<Run>], merged: Arc<Run>) {
        let mut inner = self.inner.lock();
        let place = |input: &Arc<Run>| inner.runs.iter().position(|run| Arc::ptr_eq(run, input));
        match (inputs.iter().find_map(place), inputs.last().and_then(place)) {
            (Some(first), Some(last)) => {
                inner.retire(first..last + 1);
                inner.runs.insert(first, merged);
            }
            _ => inner.obsolete.push(merged.path.clone()),
        }
    }
}
