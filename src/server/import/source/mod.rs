//! Reading the store of a stopped Apache RocketMQ broker. No file of it is opened for writing.
//!
//! Errors of the kind `InvalidData` mean damage, and `Unsupported` a store that keelmq has no
//! counterpart for.

mod log;
mod queues;
mod tables;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

pub use self::log::{End, Log, Place};
pub use self::queues::{Queues, Span};
pub use self::tables::Tables;

/// Files and directories that have content only under a setting that puts data out of reach.
const UNSUPPORTED: [(&str, &str); 8] = [
    ("consumequeue/CURRENT", "queues in RocksDB (storeType)"),
    ("config/topics", "topics in RocksDB (storeType)"),
    ("config/consumerOffsets", "offsets in RocksDB (storeType)"),
    ("config/metadata", "metadata in RocksDB (storeType)"),
    ("config/rdb", "metadata in RocksDB (configManagerVersion)"),
    (
        "kvStore",
        "POP state in RocksDB (popConsumerKVServiceEnable)",
    ),
    ("batchconsumequeue", "batch queues (queue.type)"),
    (
        "compaction/compactionLog",
        "compacted topics (cleanup.policy)",
    ),
];

pub struct Source {
    pub log: Log,
    pub queues: Queues,
    pub tables: Tables,
    /// After a crash, the store time from which the queues may lack records.
    pub crashed_after_millis: Option<i64>,
    /// Keeps RocketMQ from starting meanwhile.
    _lock: Option<File>,
}

impl Source {
    /// `log_dirs` are looked for under `root` if there are none. Blocks.
    pub fn open(root: &Path, log_dirs: &[PathBuf]) -> io::Result<Self> {
        let entries = list(root)?;
        if root.join("manifest").exists() || !root.join("config").is_dir() {
            return Err(io::Error::other(format!(
                "{} is not the storePathRootDir of an Apache RocketMQ broker",
                root.display()
            )));
        }
        let lock = lock(&root.join("lock"))?;
        for (name, what) in UNSUPPORTED {
            let path = root.join(name);
            if path.is_file() || (path.is_dir() && !list(&path)?.is_empty()) {
                return Err(unsupported(format!("{}: {what}", path.display())));
            }
        }
        let log = match log_dirs {
            [] => Log::open(&usual_log_dirs(root, &entries)?)?,
            given => Log::open(given)?,
        };
        let queues = Queues::open(&root.join("consumequeue"), log.start())?;
        let crashed_after_millis = match root.join("abort").exists() {
            true => Some(read_longs(&root.join("checkpoint"))?.map_or(0, |[_, queues]| queues)),
            false => None,
        };
        Ok(Self {
            tables: Tables::read(&root.join("config"))?,
            log,
            queues,
            crashed_after_millis,
            _lock: lock,
        })
    }
}

/// A store that was switched to DLedger has both.
fn usual_log_dirs(root: &Path, entries: &[(String, PathBuf)]) -> io::Result<Vec<PathBuf>> {
    let ledgers = entries.iter().filter(|it| it.0.starts_with("dledger-"));
    let mut dirs: Vec<_> = ledgers.map(|(_, path)| path.join("data")).collect();
    if dirs.len() > 1 {
        return Err(io::Error::other(format!(
            "{} has the logs of several DLedger nodes; name one with --log-dir",
            root.display()
        )));
    }
    dirs.push(root.join("commitlog"));
    dirs.retain(|dir| dir.is_dir());
    Ok(dirs)
}

/// Java locks files with `fcntl`, which `flock` does not see.
fn lock(path: &Path) -> io::Result<Option<File>> {
    let Some(file) = open_if_present(path)? else {
        return Ok(None);
    };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Ok(()) => Ok(Some(file)),
        Err(Errno::AGAIN | Errno::ACCESS) => Err(io::Error::other(format!(
            "{} is held by a running broker; stop it first",
            path.display()
        ))),
        Err(other) => Err(naming(path)(other.into())),
    }
}

pub fn unsupported(what: String) -> io::Error {
    let text = format!("{what} cannot be imported; move this broker live, with `keelmq migrate`");
    io::Error::new(io::ErrorKind::Unsupported, text)
}

/// A file that is too short is damaged.
fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| {
        let kind = match cause.kind() {
            io::ErrorKind::UnexpectedEof => io::ErrorKind::InvalidData,
            other => other,
        };
        io::Error::new(kind, format!("{}: {cause}", path.display()))
    }
}

fn open_if_present(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(naming(path)),
    }
}

/// Names and paths, sorted.
fn list(dir: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    let entries = fs::read_dir(dir).and_then(|all| all.map(|it| it.map(named)).collect());
    let mut entries: Vec<_> = entries.map_err(naming(dir))?;
    entries.sort();
    Ok(entries)
}

/// One of a row of files, each named after its first byte.
struct Part {
    path: PathBuf,
    start: u64,
    len: u64,
}

impl Part {
    /// So that no sum of a start and a length overflows a Java `long`.
    const MAX_START: u64 = 1 << 61;

    fn all_in(dir: &Path) -> io::Result<Vec<Self>> {
        let mut parts = Vec::new();
        for (name, path) in list(dir)? {
            let start = name.parse().ok().filter(|&start| start < Self::MAX_START);
            if let Some(start) = start.filter(|_| name.len() == 20) {
                let len = fs::metadata(&path).map_err(naming(&path))?.len();
                parts.push(Self { path, start, len });
            }
        }
        Ok(parts)
    }

    fn end(&self) -> u64 {
        self.start.saturating_add(self.len)
    }

    fn open(&self) -> io::Result<File> {
        File::open(&self.path).map_err(naming(&self.path))
    }
}

/// The numbers with which a checkpoint file begins.
fn read_longs<const N: usize>(path: &Path) -> io::Result<Option<[i64; N]>> {
    let Some(mut file) = open_if_present(path)? else {
        return Ok(None);
    };
    let mut longs = [[0; 8]; N];
    file.read_exact(longs.as_flattened_mut())
        .map_err(naming(path))?;
    Ok(Some(longs.map(i64::from_be_bytes)))
}
