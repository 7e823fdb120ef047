//! Writing the new store, and reading it back before it gets its identity.

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tokio::sync::mpsc::Receiver;
use xxhash_rust::xxh3::Xxh3Default;

use super::batches::Batch;
use super::catalog::TERM;
use super::{Progress, Stage};
use crate::codec::{self, invalid_data};
use crate::config::BrokerConfig;
use crate::env::Fatal;
use crate::server::inspect::{Inspector, Severity, Stopped};
use crate::server::offline::create_unfinished;
use crate::state::{Image, Machine, Operation, Outcome, seal};
use crate::store::Identity;
use crate::store::log::{EntryId, Frame, NewEntry, Payload, Position};

/// Apply waits for an entry's write, so it stays this far behind.
const UNAPPLIED_ENTRIES: usize = 16;
/// As retention spaces them.
const LOG_BYTES_PER_ANCHOR_BYTE: u64 = 50;

/// Refuses directories that hold anything, or that lie within one of the source's.
pub fn check_empty(config: &BrokerConfig, source_dirs: &[&Path]) -> anyhow::Result<()> {
    let dirs = [&config.store_root].into_iter().chain(&config.log_dirs);
    // These are locked, and so written to, as well.
    let dirs = dirs.chain(&config.read_only_log_dirs);
    let dirs: Vec<_> = dirs.map(|dir| resolve(dir)).collect::<Result<_, _>>()?;
    for dir in &dirs {
        for source in source_dirs {
            ensure!(
                !dir.starts_with(resolve(source)?),
                "{} is within the old store; point storePathRootDir and storePathCommitLog elsewhere",
                dir.display()
            );
        }
        if !dir.exists() {
            continue;
        }
        for entry in fs::read_dir(dir).with_context(|| dir.display().to_string())? {
            let path = entry?.path();
            if !(path.ends_with("lost+found") || dirs.iter().any(|it| it.starts_with(&path))) {
                bail!(
                    "{} is not empty, as it holds {}; import into empty directories",
                    dir.display(),
                    path.display()
                );
            }
        }
    }
    Ok(())
}

/// Follows links as far as the path exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            std::path::Component::ParentDir => drop(resolved.pop()),
            part => resolved.push(part),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    Ok(resolved)
}

pub struct Target {
    pub machine: Arc<Machine>,
    /// Each with its batch, unless it marks an anchor.
    unapplied: VecDeque<(Frame, Option<Batch>)>,
    last_anchor: Position,
    anchor_spacing: u64,
    /// Of the headers of all frames, which hold their payloads' checksums.
    written: Xxh3Default,
}

impl Target {
    pub async fn create(config: &BrokerConfig, base: &Image, fatal: Fatal) -> io::Result<Self> {
        Ok(Self {
            machine: create_unfinished(config, Identity::Importing, base, fatal).await?,
            unapplied: VecDeque::new(),
            last_anchor: base.end.position,
            anchor_spacing: LOG_BYTES_PER_ANCHOR_BYTE * codec::encoded_len(base) as u64,
            written: Xxh3Default::new(),
        })
    }

    pub async fn fill(
        &mut self,
        batches: &mut Receiver<Batch>,
        mut progress: impl FnMut(u64),
    ) -> io::Result<()> {
        while let Some(batch) = batches.recv().await {
            progress(batch.read_bytes);
            let millis = batch.latest_millis;
            let end = self.append(batch.payload.clone(), Some(batch)).await?;
            // With these, the old messages expire segment by segment, and by their own times.
            if self.machine.log().newest_segment() > self.last_anchor
                && end - self.last_anchor >= self.anchor_spacing
            {
                let mark = seal(&[Operation::Anchor { millis }.into()], millis)?;
                self.last_anchor = self.append(mark, None).await?;
            }
            self.apply_until(UNAPPLIED_ENTRIES).await?;
        }
        self.apply_until(0).await
    }

    /// Returns the new end of the log.
    async fn append(&mut self, payload: Payload, batch: Option<Batch>) -> io::Result<Position> {
        let log = self.machine.log();
        let entry = NewEntry {
            id: EntryId {
                term: TERM,
                index: log.end().next_index(),
            },
            position: None,
            payload,
        };
        if let Some(frame) = log.append([entry], None).await? {
            self.written.update(&frame.header());
            self.unapplied.push_back((frame, batch));
        }
        Ok(log.end().position)
    }

    async fn apply_until(&mut self, left: usize) -> io::Result<()> {
        while self.unapplied.len() > left
            && let Some((frame, batch)) = self.unapplied.pop_front()
        {
            let outcomes = self.machine.apply(&frame).await?;
            batch.map_or(Ok(()), |batch| batch.check(&outcomes))?;
        }
        Ok(())
    }

    /// Checks every checksum in the files, and that the frames are those that were applied. Blocks.
    pub async fn verify(&self, progress: &mut impl FnMut(Progress)) -> io::Result<()> {
        self.machine.checkpoint().await?;
        let (start, end) = (
            self.machine.base().position,
            self.machine.log().end().position,
        );
        let store = Stopped::unfinished(self.machine.dir().clone(), Identity::Importing);
        let mut read = Xxh3Default::new();
        store.verify(&mut Strict(|frame: &Frame| {
            read.update(&frame.header());
            progress(Progress {
                stage: Stage::Verifying,
                done_bytes: frame.end().position - start,
                total_bytes: end - start,
            })
        }))?;
        match read.digest() == self.written.digest() {
            true => Ok(()),
            false => Err(invalid_data("the new log does not read back as written")),
        }
    }
}

/// Takes no fault of any severity.
struct Strict<F>(F);

impl<F: FnMut(&Frame)> Inspector for Strict<F> {
    fn entry(&mut self, frame: &Frame, _: Option<&[Outcome]>) -> io::Result<()> {
        self.0(frame);
        Ok(())
    }

    fn finding(&mut self, _: Severity, fault: io::Error) -> io::Result<()> {
        Err(fault)
    }
}
