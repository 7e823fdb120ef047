//! File operations. All but one block, and their errors name the file.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, IoSlice, IoSliceMut};
use std::num::NonZeroU64;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, FallocateFlags};
use rustix::io::ReadWriteFlags;

// Closed to other users, as a store holds messages and passwords.
const FILE_MODE: u32 = 0o660;
const DIR_MODE: u32 = 0o770;

pub trait Disk: Send + Sync {
    /// Opens an existing file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file for reading and writing, creating it if need be and keeping its content.
    fn open_writable(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file or a whole directory. One that is already gone is no error.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Creates a directory and its parents, durably.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// The same, but they are durable only once their parents are synced.
    fn create_dir_unsynced(&self, path: &Path) -> io::Result<()>;
    /// Syncs every file and directory of the file system that holds `path`.
    fn sync_all(&self, path: &Path) -> io::Result<()>;
    /// Makes creations, renames and removals in a directory durable.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, sorted.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Keeps other processes out of a directory until the result is dropped.
    fn lock_dir(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;
    /// Of the file system that holds `path`.
    fn space(&self, path: &Path) -> io::Result<Space>;
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub used: u64,
    pub available: u64,
}

impl Space {
    /// Rounded up, as `df` shows it.
    pub fn used_percent(self) -> u8 {
        (u128::from(self.used) * 100).div_ceil(u128::from(self.used + self.available).max(1)) as u8
    }
}

pub trait DiskFile: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `parts`, back to back.
    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()>;
    /// Fills `buffer` from the page cache without waiting, or fails; with `WouldBlock` if the
    /// bytes are only on disk.
    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Stops the kernel from reading ahead through this handle.
    fn expect_random_reads(&self) -> io::Result<()>;
    /// Takes the first `len` bytes, which are synced, out of the page cache.
    fn evict(&self, len: u64) -> io::Result<()>;
    /// Keeps the file in memory until the result is dropped.
    fn lock_pages(&self) -> io::Result<Box<dyn Send + Sync>>;
    /// Claims blocks for the first `len` bytes, and leaves the file's length as it is.
    fn allocate(&self, len: u64) -> io::Result<()>;
    fn cut(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

pub struct OsDisk;

struct OsFile {
    file: File,
    path: PathBuf,
}

fn failed<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> io::Error + 'a {
    move |error| {
        let text = format!("cannot {verb} {}: {error}", path.display());
        io::Error::new(error.kind(), text)
    }
}

fn open_file(path: &Path, writable: bool) -> io::Result<OsFile> {
    let mut options = File::options();
    options
        .read(true)
        .write(writable)
        .create(writable)
        .mode(FILE_MODE);
    Ok(OsFile {
        file: options.open(path).map_err(failed("open", path))?,
        path: path.to_owned(),
    })
}

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(open_file(path, false)?))
    }

    fn open_writable(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(open_file(path, true)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map_err(failed("rename", from))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let removed = if path.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        };
        match removed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.map_err(failed("remove", path)),
        }
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|dir| !dir.is_dir()).count();
        self.create_dir_unsynced(&path)?;
        let mut parents = path.ancestors().skip(1).take(missing);
        parents.try_for_each(|parent| self.sync_dir(parent))
    }

    fn create_dir_unsynced(&self, path: &Path) -> io::Result<()> {
        let created = DirBuilder::new()
            .recursive(true)
            .mode(DIR_MODE)
            .create(path);
        created.map_err(failed("create", path))
    }

    fn sync_all(&self, path: &Path) -> io::Result<()> {
        let synced = File::open(path).and_then(|dir| Ok(rustix::fs::syncfs(dir)?));
        synced.map_err(failed("sync the file system of", path))
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let synced = File::open(path).and_then(|dir| dir.sync_all());
        synced.map_err(failed("sync", path))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let mut names = fs::read_dir(path)
            .map_err(failed("list", path))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let stat =
            rustix::fs::statvfs(path).map_err(|errno| failed("measure", path)(errno.into()))?;
        Ok(Space {
            used: stat.f_blocks.saturating_sub(stat.f_bfree) * stat.f_frsize,
            available: stat.f_bavail * stat.f_frsize,
        })
    }

    fn lock_dir(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let lock = open_file(&path.join("LOCK"), true)?;
        match lock.file.try_lock() {
            Ok(()) => Ok(Box::new(lock)),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(format!(
                "{} is locked: another broker is using it",
                path.display()
            ))),
            Err(TryLockError::Error(error)) => Err(failed("lock", path)(error)),
        }
    }
}

impl DiskFile for OsFile {
    fn len(&self) -> io::Result<u64> {
        let metadata = self.file.metadata();
        Ok(metadata.map_err(failed("measure", &self.path))?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let read = self.file.read_exact_at(buffer, offset);
        // A sector that cannot be read is damage, like one that reads wrong.
        let classify = |error: io::Error| match rustix::io::Errno::from_io_error(&error) {
            Some(rustix::io::Errno::IO) => io::Error::new(io::ErrorKind::InvalidData, error),
            _ => error,
        };
        read.map_err(classify).map_err(failed("read", &self.path))
    }

    fn write_at(&self, parts: &[&[u8]], mut offset: u64) -> io::Result<()> {
        let parts = parts.iter().filter(|part| !part.is_empty());
        let mut slices: Vec<_> = parts.map(|part| IoSlice::new(part)).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            let written =
                rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, rest, offset))
                    .map_err(|errno| failed("write", &self.path)(errno.into()))?;
            if written == 0 {
                return Err(failed("write", &self.path)(io::ErrorKind::WriteZero.into()));
            }
            offset += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let wanted = buffer.len();
        let parts = &mut [IoSliceMut::new(buffer)];
        match rustix::io::preadv2(&self.file, parts, offset, ReadWriteFlags::NOWAIT)? {
            read if read == wanted => Ok(()),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn expect_random_reads(&self) -> io::Result<()> {
        let advised = rustix::fs::fadvise(&self.file, 0, None, Advice::Random);
        advised.map_err(|errno| failed("advise on", &self.path)(errno.into()))
    }

    fn evict(&self, len: u64) -> io::Result<()> {
        // To the kernel, a length of zero is the whole file.
        let advise = |len| rustix::fs::fadvise(&self.file, 0, Some(len), Advice::DontNeed);
        let advised = NonZeroU64::new(len).map_or(Ok(()), advise);
        advised.map_err(|errno| failed("advise on", &self.path)(errno.into()))
    }

    fn lock_pages(&self) -> io::Result<Box<dyn Send + Sync>> {
        let lock = super::mapping::lock_pages(&self.file).map_err(failed("lock", &self.path))?;
        Ok(Box::new(lock))
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        let allocated = rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, len);
        allocated.map_err(|errno| failed("allocate", &self.path)(errno.into()))
    }

    fn cut(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len).map_err(failed("cut", &self.path))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(failed("sync", &self.path))
    }
}
