//! Reading the store of a stopped broker: every checksum, and the log replayed from its base.
//!
//! Nothing here writes. Memory holds the state, as a broker's does, and one entry at a time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::codec::invalid_data;
use crate::env::OsDisk;
use crate::state::{Image, Outcome, read_base_reaching};
use crate::store::log::{self, Boundary, Frame, Position, Step, Vote, is_damage};
use crate::store::small_file::{self, SmallFile, list_numbered, numbered};
use crate::store::{Directory, Identity, Layout, index, queue};

pub use super::store::layout;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// Only a peer or a backup has what is lost.
    Damaged,
    /// A broker makes it again from the log.
    Rebuildable,
    /// What a crash leaves behind, and no damage.
    Torn,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Damaged => "damaged",
            Self::Rebuildable => "rebuildable",
            Self::Torn => "torn",
        }
    }
}

pub trait Inspector {
    /// `outcomes` has one for each operation, unless damage has put the state out of reach.
    fn entry(&mut self, frame: &Frame, outcomes: Option<&[Outcome]>) -> io::Result<()>;
    fn finding(&mut self, severity: Severity, fault: io::Error) -> io::Result<()>;
}

pub struct Stopped {
    dir: Arc<Directory>,
    pub identity: Identity,
    /// Whether entries are applied as well as checked.
    replays: bool,
    /// Keeps a broker from starting meanwhile.
    _lock: Option<File>,
}

/// What a checkpoint or an anchor says of the log.
struct Witness {
    name: String,
    end: Boundary,
    digest: u64,
}

impl Stopped {
    pub fn open(layout: Layout) -> io::Result<Self> {
        let lock = File::open(layout.root.join("LOCK")).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock_shared) {
            return Err(io::Error::other(format!(
                "{} is in use; stop the broker first",
                layout.root.display()
            )));
        }
        let (dir, identity) = Directory::open_to_read(Arc::new(OsDisk), layout)?;
        Ok(Self {
            dir: Arc::new(dir),
            identity,
            replays: true,
            _lock: lock,
        })
    }

    /// A store that this process has just filled, so that to apply its entries again would show nothing.
    pub(super) fn unfinished(dir: Arc<Directory>, identity: Identity) -> Self {
        Self {
            dir,
            identity,
            replays: false,
            _lock: None,
        }
    }

    /// About how many bytes of frames there are.
    pub fn log_bytes(&self) -> io::Result<u64> {
        log::stored_bytes(&self.dir)
    }

    /// Goes through the log alone.
    pub fn read_log(&self, inspector: &mut impl Inspector) -> io::Result<()> {
        self.replay(Position::default(), &[], inspector).map(drop)
    }

    /// Goes through every file. Returns the state's digest at the end of the log, if that can be had.
    pub fn verify(&self, inspector: &mut impl Inspector) -> io::Result<Option<u64>> {
        self.check_small_files(inspector)?;
        let (witnesses, synced) = self.check_saved_states(inspector)?;
        for fault in index::verify(&self.dir)? {
            inspector.finding(Severity::Rebuildable, fault)?;
        }
        self.replay(synced, &witnesses, inspector)
    }

    fn check_small_files(&self, inspector: &mut impl Inspector) -> io::Result<()> {
        let dir = &self.dir;
        let vote = Option::<Vote>::read(&*dir.disk, &dir.path("vote"));
        let has_voted = sound(vote, Severity::Damaged, inspector)?
            .flatten()
            .is_some();
        let has_peers = has_voted && matches!(self.identity, Identity::Raft { .. });
        for (name, required) in [
            ("peers", has_peers),
            ("role", false),
            ("slave-offsets", false),
        ] {
            let path = dir.path(name);
            if required || path.exists() {
                sound(check_sealed(&path), Severity::Damaged, inspector)?;
            }
        }
        Ok(())
    }

    /// Checks anchors and checkpoints, and the consume queues as far as the newest checkpoint, up
    /// to which the log was synced too.
    fn check_saved_states(
        &self,
        inspector: &mut impl Inspector,
    ) -> io::Result<(Vec<Witness>, Position)> {
        let (dir, states) = (&self.dir, self.dir.path("state"));
        let (mut witnesses, mut newest) = (Vec::new(), None);
        for extension in ["anchor", "ckpt"].into_iter().filter(|_| states.exists()) {
            for index in list_numbered(&*dir.disk, &states, extension)? {
                let path = states.join(numbered(index, extension));
                let image = Image::read(&*dir.disk, &path);
                if let Some(image) = sound(image, Severity::Rebuildable, inspector)? {
                    witnesses.push(Witness {
                        name: path.display().to_string(),
                        end: image.end,
                        digest: image.state.digest,
                    });
                    newest = (extension == "ckpt").then_some(image).or(newest);
                }
            }
        }
        witnesses.sort_by_key(|it| it.end.position);
        let Some(mut image) = newest else {
            return Ok((witnesses, Position::default()));
        };
        // Without the base there is no telling which slots have expired.
        let start = log::saved_start(dir);
        if let Ok(base) = start.and_then(|start| read_base_reaching(dir, start)) {
            let base = base.unwrap_or_default();
            if image.end.position <= base.end.position {
                return Ok((witnesses, Position::default()));
            }
            image.floors.extend(base.floors);
            for (key, end) in image.state.queue_ends() {
                let slots = queue::verify(dir, key, image.floor(key)..end);
                sound(slots, Severity::Rebuildable, inspector)?;
            }
        }
        Ok((witnesses, image.end.position))
    }

    fn replay(
        &self,
        synced: Position,
        witnesses: &[Witness],
        inspector: &mut impl Inspector,
    ) -> io::Result<Option<u64>> {
        let dir = &self.dir;
        let start = sound(log::saved_start(dir), Severity::Damaged, inspector)?;
        let base = read_base_reaching(dir, start.unwrap_or_default());
        let mut image = sound(base, Severity::Damaged, inspector)?.map(Option::unwrap_or_default);
        // The base is saved before the log is purged up to it.
        let start = image.as_ref().map(|base| base.end).or(start);
        image.take_if(|_| !self.replays);
        log::walk(dir, start.unwrap_or_default(), synced, |step| {
            let frame = match step {
                Step::Frame(frame) => frame,
                Step::Damage(fault) => return inspector.finding(Severity::Damaged, fault),
                Step::Rebuildable(fault) => return inspector.finding(Severity::Rebuildable, fault),
                Step::Torn(fault) => return inspector.finding(Severity::Torn, fault),
            };
            image.take_if(|image| image.end.position != frame.position);
            let Some(state) = &mut image else {
                return inspector.entry(&frame, None);
            };
            let outcomes = sound(state.replay(&frame), Severity::Damaged, inspector)?;
            let end = state.end.position;
            let here = &witnesses[witnesses.partition_point(|it| it.end.position < end)..];
            for witness in here.iter().take_while(|it| it.end.position == end) {
                if (witness.end, witness.digest) != (state.end, state.state.digest) {
                    let cause = format!("{}: the log gives another state", witness.name);
                    inspector.finding(Severity::Damaged, invalid_data(cause))?;
                }
            }
            inspector.entry(&frame, outcomes.as_deref())
        })?;
        Ok(image.map(|image| image.state.digest))
    }
}

/// Reports damage, and passes on any other error.
fn sound<T>(
    read: io::Result<T>,
    severity: Severity,
    inspector: &mut impl Inspector,
) -> io::Result<Option<T>> {
    match read {
        Err(fault) if is_damage(&fault) => inspector.finding(severity, fault).map(|()| None),
        other => other.map(Some),
    }
}

/// Checks a small file whose content only its own module can read.
fn check_sealed(path: &Path) -> io::Result<()> {
    let checked = fs::read(path).and_then(|bytes| {
        let magic = bytes.first_chunk().copied().unwrap_or_default();
        small_file::unwrap(magic, &bytes).map(drop)
    });
    checked.map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
}
