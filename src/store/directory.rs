//! The store's directories: their locks, and the manifest that says whose they are.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::log;
use super::log_dirs::LogDirs;
use super::meters::Meters;
use super::open_files::OpenFiles;
use super::reserve::Reserved;
use super::small_file::SmallFile;
use crate::env::Disk;

#[derive(Clone, Debug)]
pub struct Layout {
    pub root: PathBuf,
    /// At least one of them is not read-only.
    pub log_dirs: Vec<PathBuf>,
    /// Their segments are read and expire, but no new one goes there.
    pub read_only_dirs: Vec<PathBuf>,
    /// A disk that is this full takes no segments while another has room.
    pub full_percent: u8,
}

impl Layout {
    pub fn under(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self {
            log_dirs: vec![root.join("commitlog")],
            read_only_dirs: Vec::new(),
            full_percent: 85,
            root,
        }
    }
}

/// What a store is for. Only a conversion changes it: under any other identity the same log
/// could acknowledge a message and lose it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    Single,
    /// `number` is the one in `dLegerSelfId`.
    Raft {
        group: String,
        number: u32,
    },
    /// A master or a slave.
    Classic,
    /// A backup is being written into it, or was until a crash.
    Restoring,
    /// The same, for an Apache RocketMQ store.
    Importing,
}

impl Identity {
    fn check_finished(&self, layout: &Layout) -> io::Result<()> {
        match self {
            Self::Restoring | Self::Importing => Err(io::Error::other(format!(
                "the store in {} belongs to {self}; delete it and its log, and begin again",
                layout.root.display()
            ))),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single => write!(f, "a single node"),
            Self::Classic => write!(f, "a master or slave"),
            Self::Restoring => write!(f, "a restore that did not finish"),
            Self::Importing => write!(f, "an import that did not finish"),
            Self::Raft { group, number } => write!(f, "node {number} of the Raft group {group:?}"),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    store_id: u64,
    identity: Identity,
}

impl SmallFile for Manifest {
    const MAGIC: [u8; 4] = *b"KMAN";
}

pub struct Directory {
    pub disk: Arc<dyn Disk>,
    pub layout: Layout,
    /// Random, so that a wiped node can be told from the one it was.
    pub store_id: u64,
    pub meters: Arc<Meters>,
    pub(super) log_dirs: LogDirs,
    pub(super) open_files: OpenFiles,
    reserved: Reserved,
    _locks: Vec<Box<dyn Send + Sync>>,
}

impl Directory {
    /// Locks the store, creating it if it is new. Blocks.
    pub fn open(disk: Arc<dyn Disk>, layout: Layout, identity: Identity) -> io::Result<Self> {
        let (dir, found) = Self::lock(disk, layout, Some(&identity))?;
        if found != identity {
            found.check_finished(&dir.layout)?;
            return Err(io::Error::other(format!(
                "the store in {} belongs to {found}, but the configuration describes {identity}; \
                 restore the settings, give this node an empty storePathRootDir, or run `keelmq store convert`",
                dir.layout.root.display(),
            )));
        }
        Ok(dir)
    }

    /// Locks a store that exists, whatever it is for. Blocks.
    pub fn open_as_it_is(disk: Arc<dyn Disk>, layout: Layout) -> io::Result<(Self, Identity)> {
        disk.open(&layout.root.join("manifest"))?;
        let (dir, identity) = Self::lock(disk, layout, None)?;
        identity.check_finished(&dir.layout)?;
        Ok((dir, identity))
    }

    /// Takes no lock and changes nothing, and neither may the caller. Blocks.
    pub fn open_to_read(disk: Arc<dyn Disk>, layout: Layout) -> io::Result<(Self, Identity)> {
        let manifest = Manifest::read(&*disk, &layout.root.join("manifest"))?;
        manifest.identity.check_finished(&layout)?;
        let dir = Self {
            store_id: manifest.store_id,
            log_dirs: LogDirs::new(&layout),
            open_files: OpenFiles::default(),
            reserved: Reserved::new(disk.clone(), &[]),
            meters: Arc::default(),
            _locks: Vec::new(),
            disk,
            layout,
        };
        Ok((dir, manifest.identity))
    }

    /// Blocks.
    pub fn relabel(&self, identity: Identity) -> io::Result<()> {
        let store_id = self.store_id;
        Manifest { store_id, identity }.replace(&*self.disk, &self.path("manifest"))
    }

    fn lock(
        disk: Arc<dyn Disk>,
        layout: Layout,
        if_new: Option<&Identity>,
    ) -> io::Result<(Self, Identity)> {
        let log_dirs = LogDirs::new(&layout);
        let reserved = Reserved::new(disk, log_dirs.writable());
        let disk: Arc<dyn Disk> = Arc::new(reserved.clone());
        let others = log_dirs.all().iter().filter(|&dir| *dir != layout.root);
        let dirs = [&layout.root].into_iter().chain(others);
        let mut locks = Vec::new();
        for dir in dirs {
            disk.create_dir(dir)?;
            refuse_rocketmq_files(&*disk, dir)?;
            locks.push(disk.lock_dir(dir)?);
            // A process that was killed may have left a rename unsynced, such as that of a vote.
            disk.sync_dir(dir)?;
        }
        let has_segments = !log_dirs.scan(&*disk)?.is_empty();
        let manifest = match (
            Manifest::read(&*disk, &layout.root.join("manifest")),
            if_new,
        ) {
            (Err(error), Some(identity)) if error.kind() == io::ErrorKind::NotFound => {
                create(&*disk, &layout, has_segments, identity.clone())?
            }
            (other, _) => other?,
        };
        let dir = Self {
            disk,
            layout,
            store_id: manifest.store_id,
            meters: Arc::default(),
            log_dirs,
            open_files: OpenFiles::default(),
            reserved,
            _locks: locks,
        };
        dir.measure_space()?;
        Ok((dir, manifest.identity))
    }

    /// How full the store is, in percent: the root's disk or the log's emptiest, whichever is
    /// fuller. Also closes idle files, and renews reserves of space that were spent. Blocks.
    pub fn measure_space(&self) -> io::Result<u8> {
        self.open_files.close_old();
        let mut percents = Vec::new();
        for dir in self.log_dirs.writable() {
            let space = self.disk.space(dir)?;
            if let Err(error) = self.reserved.replenish(dir, space) {
                tracing::debug!("cannot reserve disk space: {error}");
            }
            percents.push(space.used_percent());
        }
        let log = self.log_dirs.note_use(&percents);
        Ok(log.max(self.disk.space(&self.layout.root)?.used_percent()))
    }

    /// The log's directories, for a message.
    pub fn log_dir_names(&self) -> String {
        names(self.log_dirs.all())
    }

    /// A file or directory under the root.
    pub fn path(&self, name: &str) -> PathBuf {
        self.layout.root.join(name)
    }
}

fn names(dirs: &[PathBuf]) -> String {
    let names: Vec<_> = dirs.iter().map(|dir| dir.to_string_lossy()).collect();
    names.join(", ")
}

/// The manifest is written last, so with it in place a missing file is a lost one.
fn create(
    disk: &dyn Disk,
    layout: &Layout,
    has_segments: bool,
    identity: Identity,
) -> io::Result<Manifest> {
    let has_state = disk.list(&layout.root)?.iter().any(|name| name == "state");
    if has_state || has_segments {
        return Err(io::Error::other(format!(
            "{} has no manifest, but there is data in it or in {}; \
             check storePathRootDir and storePathCommitLog",
            layout.root.display(),
            names(&layout.log_dirs),
        )));
    }
    log::create(disk, &layout.root)?;
    let manifest = Manifest {
        store_id: fastrand::u64(..),
        identity,
    };
    manifest.replace(disk, &layout.root.join("manifest"))?;
    Ok(manifest)
}

/// Starting empty beside RocketMQ's files would look as if their messages were lost.
fn refuse_rocketmq_files(disk: &dyn Disk, dir: &std::path::Path) -> io::Result<()> {
    let foreign = |name: &String| {
        let segment = name.len() == 20 && name.bytes().all(|byte| byte.is_ascii_digit());
        segment || name == "consumequeue" || name.starts_with("dledger-")
    };
    match disk.list(dir)?.into_iter().find(foreign) {
        None => Ok(()),
        Some(name) => Err(io::Error::other(format!(
            "{} belongs to an Apache RocketMQ store, which keelmq does not read; \
             point storePathRootDir and storePathCommitLog at empty directories, and see `keelmq import`",
            dir.join(name).display()
        ))),
    }
}
