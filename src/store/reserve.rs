//! Riding out a full disk.
//!
//! A reserve file is given up when space runs out, which leaves room for votes and for the
//! entries that make retention free more. Once that is spent too, writes wait for space. Unlike
//! a failed sync, a refused write has lost nothing, so it may be tried again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::env::{Disk, DiskFile, Space};

const RESERVE: &str = "reserve";
const MAX_RESERVE_BYTES: u64 = 32 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A disk on which writes wait for space instead of failing.
#[derive(Clone)]
pub struct Reserved {
    disk: Arc<dyn Disk>,
    /// Those that have a reserve.
    dirs: Arc<[PathBuf]>,
}

struct ReservedFile {
    owner: Reserved,
    file: Box<dyn DiskFile>,
}

impl Reserved {
    pub fn new(disk: Arc<dyn Disk>, dirs: &[PathBuf]) -> Self {
        let dirs = dirs.into();
        Self { disk, dirs }
    }

    /// Makes the reserve in `dir`, if it is gone and `space` can well spare it.
    pub fn replenish(&self, dir: &Path, space: Space) -> io::Result<()> {
        let size = MAX_RESERVE_BYTES.min((space.used + space.available) / 50);
        let reserve = dir.join(RESERVE);
        if space.available < 4 * size || self.disk.open(&reserve).is_ok() {
            return Ok(());
        }
        self.disk.open_writable(&reserve)?.allocate(size)
    }

    fn when_there_is_room<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut tries = 0;
        loop {
            match attempt() {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
                    ) =>
                {
                    if tries == 1 {
                        tracing::error!("waiting for disk space: {error}");
                    }
                    for dir in self.dirs.iter() {
                        self.disk.remove(&dir.join(RESERVE))?;
                    }
                    std::thread::sleep(if tries == 0 {
                        Duration::ZERO
                    } else {
                        RETRY_PAUSE
                    });
                    tries += 1;
                }
                other => return other,
            }
        }
    }
}

impl Disk for Reserved {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.disk.open(path)
    }

    fn open_writable(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let file = self.when_there_is_room(|| self.disk.open_writable(path))?;
        Ok(Box::new(ReservedFile {
            owner: self.clone(),
            file,
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.when_there_is_room(|| self.disk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.when_there_is_room(|| self.disk.create_dir(path))
    }

    fn create_dir_unsynced(&self, path: &Path) -> io::Result<()> {
        self.when_there_is_room(|| self.disk.create_dir_unsynced(path))
    }

    fn sync_all(&self, path: &Path) -> io::Result<()> {
        self.disk.sync_all(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.disk.sync_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.disk.list(path)
    }

    fn lock_dir(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.disk.lock_dir(path)
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        self.disk.space(path)
    }
}

impl DiskFile for ReservedFile {
    fn len(&self) -> io::Result<u64> {
        self.file.len()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        self.owner
            .when_there_is_room(|| self.file.write_at(parts, offset))
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_cached(buffer, offset)
    }

    fn expect_random_reads(&self) -> io::Result<()> {
        self.file.expect_random_reads()
    }

    fn evict(&self, len: u64) -> io::Result<()> {
        self.file.evict(len)
    }

    fn lock_pages(&self) -> io::Result<Box<dyn Send + Sync>> {
        self.file.lock_pages()
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.file.allocate(len)
    }

    fn cut(&self, len: u64) -> io::Result<()> {
        self.file.cut(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}
