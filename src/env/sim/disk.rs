//! A disk in memory that knows what has been synced.
//!
//! A power cut keeps any subset of the unsynced sectors, any length that a file has had since
//! its last sync, and any subset of the unsynced changes to directories. A halt, like
//! `kill -9`, keeps all of them, still unsynced.
//!
//! Each change is a *crash point*, named by the operation and the kind of file: `sync log`,
//! `rename vote`, `sync state/`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::env::{Disk, DiskFile, Space};

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub struct SimDisk(Arc<(Mutex<Inner>, Condvar)>);

type Tripwire = Box<dyn FnMut(&str) -> bool + Send>;

#[derive(Default)]
struct Inner {
    /// Rises at each halt, after which older mounts get only errors.
    boot: u64,
    halted: CancellationToken,
    tripwire: Option<Tripwire>,
    dirs: BTreeSet<PathBuf>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    files: Vec<Content>,
    stalled: bool,
    failing_syncs: bool,
    /// At 100, a file cannot grow.
    used_percent: u8,
    /// Directories that are on disks of their own.
    other_disks: BTreeMap<PathBuf, u8>,
    /// Changes left before every further one fails, as if the power went just there.
    fuse: Option<u64>,
}

#[derive(Default)]
struct Content {
    now: Vec<u8>,
    synced: Vec<u8>,
    /// Sectors that a failed sync gave up on. They read well, and no later sync writes them.
    abandoned: BTreeSet<usize>,
}

impl Inner {
    fn halt(&mut self) {
        self.boot += 1;
        std::mem::take(&mut self.halted).cancel();
        (self.stalled, self.failing_syncs, self.fuse) = (false, false, None);
    }
}

impl Content {
    fn sync(&mut self) {
        let old = std::mem::replace(&mut self.synced, self.now.clone());
        for &sector in &self.abandoned {
            for at in sector * SECTOR_BYTES..self.now.len().min((sector + 1) * SECTOR_BYTES) {
                self.synced[at] = old.get(at).copied().unwrap_or(0);
            }
        }
    }

    fn abandon_unsynced(&mut self) {
        let mut synced = self.synced.chunks(SECTOR_BYTES);
        for (sector, now) in self.now.chunks(SECTOR_BYTES).enumerate() {
            if synced.next() != Some(now) {
                self.abandoned.insert(sector);
            }
        }
    }
}

/// A numbered file goes by its extension, a draft by what it will become, and a queue's
/// directory by `queue`.
fn kind_of(path: &Path) -> &str {
    let words = path.to_str().unwrap_or_default().rsplit(['/', '.']);
    let telling = |word: &&str| *word != "new" && word.parse::<u64>().is_err();
    words.into_iter().find(telling).unwrap_or_default()
}

impl SimDisk {
    pub fn mount(&self) -> impl Disk + use<> {
        let boot = self.0.0.lock().boot;
        Mount {
            disk: self.clone(),
            boot,
        }
    }

    /// Cancelled when the mounts made so far stop working.
    pub fn halted(&self) -> CancellationToken {
        self.0.0.lock().halted.clone()
    }

    pub fn halt(&self) {
        self.0.0.lock().halt();
        self.0.1.notify_all();
    }

    /// `trips` hears of each crash point. If it says so, the disk halts instead of changing.
    pub fn set_tripwire(&self, trips: impl FnMut(&str) -> bool + Send + 'static) {
        self.0.0.lock().tripwire = Some(Box::new(trips));
    }

    pub fn wipe(&self) {
        let mut inner = self.0.0.lock();
        inner.halt();
        (inner.dirs, inner.names, inner.synced_names, inner.files) = Default::default();
    }

    /// While stalled, a sync blocks.
    pub fn stall_syncs(&self, stalled: bool) {
        self.0.0.lock().stalled = stalled;
        self.0.1.notify_all();
    }

    pub fn fill_to(&self, percent: u8) {
        self.0.0.lock().used_percent = percent;
    }

    pub fn fill_dir_to(&self, dir: &str, percent: u8) {
        self.0.0.lock().other_disks.insert(dir.into(), percent);
    }

    pub fn fail_syncs(&self) {
        self.0.0.lock().failing_syncs = true;
    }

    pub fn fail_after(&self, changes: u64) {
        self.0.0.lock().fuse = Some(changes);
    }

    /// With no seed, nothing unsynced survives.
    pub fn cut_power(&self, seed: Option<u64>) {
        let mut rng = seed.map(fastrand::Rng::with_seed);
        let mut inner = self.0.0.lock();
        let inner = &mut *inner;
        inner.halt();
        if let Some(rng) = &mut rng {
            let paths: BTreeSet<_> = inner
                .names
                .keys()
                .chain(inner.synced_names.keys())
                .cloned()
                .collect();
            for path in paths.into_iter().filter(|_| rng.bool()) {
                match inner.names.get(&path) {
                    Some(&file) => inner.synced_names.insert(path, file),
                    None => inner.synced_names.remove(&path),
                };
            }
            for Content { now, synced, .. } in
                inner.files.iter_mut().filter(|it| it.now != it.synced)
            {
                let (short, long) = (now.len().min(synced.len()), now.len().max(synced.len()));
                let len = if rng.bool() {
                    now.len()
                } else {
                    rng.usize(short..=long)
                };
                synced.resize(len, 0);
                let keep_in_8 = rng.u8(0..=8);
                for (old, new) in synced
                    .chunks_mut(SECTOR_BYTES)
                    .zip(now.chunks(SECTOR_BYTES))
                {
                    if rng.u8(..8) < keep_in_8 {
                        let len = old.len().min(new.len());
                        old[..len].copy_from_slice(&new[..len]);
                    }
                }
            }
        }
        // A rename is atomic: a file keeps its new name or its old one, never both.
        let renamed: BTreeSet<_> = (inner.synced_names.iter())
            .filter(|&(path, file)| inner.names.get(path) == Some(file))
            .map(|(_, &file)| file)
            .collect();
        inner
            .synced_names
            .retain(|path, file| inner.names.get(path) == Some(file) || !renamed.contains(file));
        inner.names = inner.synced_names.clone();
        for content in &mut inner.files {
            content.now.clone_from(&content.synced);
            content.abandoned.clear();
        }
        self.0.1.notify_all();
    }

    /// The files whose names end so, sorted.
    pub fn find(&self, suffix: &str) -> Vec<PathBuf> {
        let inner = self.0.0.lock();
        inner
            .names
            .keys()
            .filter(|path| path.to_string_lossy().ends_with(suffix))
            .cloned()
            .collect()
    }

    /// Changes a file behind everyone's back, durably.
    pub fn edit<T>(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut inner = self.0.0.lock();
        let file = inner.names[path];
        let content = &mut inner.files[file];
        let result = change(&mut content.now);
        content.synced = content.now.clone();
        result
    }

    /// Changes both what was synced and what was not, and syncs nothing.
    pub fn damage(&self, path: &Path, change: impl Fn(&mut Vec<u8>)) {
        let mut inner = self.0.0.lock();
        let file = inner.names[path];
        change(&mut inner.files[file].now);
        change(&mut inner.files[file].synced);
    }

    pub fn delete(&self, path: &Path) {
        let mut inner = self.0.0.lock();
        inner.names.remove(path).expect("the file exists");
        inner.synced_names.remove(path);
    }
}

#[derive(Clone)]
struct Mount {
    disk: SimDisk,
    boot: u64,
}

struct OpenFile {
    mount: Mount,
    file: usize,
    kind: String,
}

fn not_found(path: &Path) -> io::Error {
    io::Error::new(
        io::ErrorKind::NotFound,
        format!("{} does not exist", path.display()),
    )
}

impl Mount {
    fn reading(&self) -> io::Result<MutexGuard<'_, Inner>> {
        let inner = self.disk.0.0.lock();
        if inner.boot == self.boot {
            Ok(inner)
        } else {
            Err(io::Error::other("the power is off"))
        }
    }

    fn changing(&self, operation: &str, kind: &str) -> io::Result<MutexGuard<'_, Inner>> {
        let mut inner = self.reading()?;
        if (inner.tripwire.as_mut()).is_some_and(|trips| trips(&format!("{operation} {kind}"))) {
            inner.halt();
            return Err(io::Error::other("the power is off"));
        }
        match &mut inner.fuse {
            Some(0) => return Err(io::Error::other("the power is off")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(inner)
    }

    fn syncing(&self, kind: &str, file: Option<usize>) -> io::Result<MutexGuard<'_, Inner>> {
        let (lock, eased) = &*self.disk.0;
        eased.wait_while(&mut lock.lock(), |inner| {
            inner.stalled && inner.boot == self.boot
        });
        let mut inner = self.changing("sync", kind)?;
        if inner.failing_syncs {
            if let Some(file) = file {
                inner.files[file].abandon_unsynced();
            }
            Err(io::Error::other("sync: input/output error"))
        } else {
            Ok(inner)
        }
    }

    fn handle(&self, path: &Path, file: usize) -> Box<dyn DiskFile> {
        Box::new(OpenFile {
            mount: self.clone(),
            file,
            kind: kind_of(path).to_owned(),
        })
    }
}

impl Disk for Mount {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(self.handle(
            path,
            *self
                .reading()?
                .names
                .get(path)
                .ok_or_else(|| not_found(path))?,
        ))
    }

    fn open_writable(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        if let Ok(existing) = self.open(path) {
            return Ok(existing);
        }
        let mut inner = self.changing("create", kind_of(path))?;
        if !path.parent().is_some_and(|dir| inner.dirs.contains(dir)) {
            return Err(not_found(path));
        }
        let file = inner.files.len();
        inner.files.push(Content::default());
        inner.names.insert(path.to_owned(), file);
        Ok(self.handle(path, file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut inner = self.changing("rename", kind_of(to))?;
        let file = inner.names.remove(from).ok_or_else(|| not_found(from))?;
        inner.names.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut inner = self.changing("remove", kind_of(path))?;
        inner.names.retain(|name, _| !name.starts_with(path));
        inner.dirs.retain(|dir| !dir.starts_with(path));
        Ok(())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.reading()?
            .dirs
            .extend(path.ancestors().map(Path::to_owned));
        Ok(())
    }

    fn create_dir_unsynced(&self, path: &Path) -> io::Result<()> {
        self.create_dir(path)
    }

    fn sync_all(&self, _: &Path) -> io::Result<()> {
        let mut inner = self.syncing("all", None)?;
        inner.synced_names = inner.names.clone();
        inner.files.iter_mut().for_each(Content::sync);
        Ok(())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let mut inner = self.syncing(&format!("{}/", kind_of(path)), None)?;
        let inner = &mut *inner;
        inner
            .synced_names
            .retain(|name, _| name.parent() != Some(path));
        let here = inner
            .names
            .iter()
            .filter(|(name, _)| name.parent() == Some(path));
        inner
            .synced_names
            .extend(here.map(|(name, &file)| (name.clone(), file)));
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let inner = self.reading()?;
        let here = inner
            .names
            .keys()
            .chain(&inner.dirs)
            .filter(|name| name.parent() == Some(path));
        let names: BTreeSet<_> = here
            .filter_map(|name| Some(name.file_name()?.to_str()?.to_owned()))
            .collect();
        Ok(names.into_iter().collect())
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let inner = self.reading()?;
        let percent = u64::from(*inner.other_disks.get(path).unwrap_or(&inner.used_percent));
        Ok(Space {
            used: percent << 20,
            available: (100 - percent) << 20,
        })
    }

    fn lock_dir(&self, _: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }
}

impl DiskFile for OpenFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.mount.reading()?.files[self.file].now.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let inner = self.mount.reading()?;
        let stored = inner.files[self.file]
            .now
            .get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(stored.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        let (bytes, offset) = (parts.concat(), offset as usize);
        let mut inner = self.mount.changing("write", &self.kind)?;
        if inner.used_percent == 100 && offset + bytes.len() > inner.files[self.file].now.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let Content { now, abandoned, .. } = &mut inner.files[self.file];
        let sectors = offset / SECTOR_BYTES..(offset + bytes.len()).div_ceil(SECTOR_BYTES);
        abandoned.retain(|sector| !sectors.contains(sector));
        now.resize(now.len().max(offset + bytes.len()), 0);
        now[offset..offset + bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_at(buffer, offset)
    }

    fn expect_random_reads(&self) -> io::Result<()> {
        Ok(())
    }

    fn evict(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn lock_pages(&self) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn allocate(&self, _: u64) -> io::Result<()> {
        self.mount.changing("allocate", &self.kind).map(drop)
    }

    fn cut(&self, len: u64) -> io::Result<()> {
        self.mount.changing("cut", &self.kind)?.files[self.file]
            .now
            .resize(len as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.mount.syncing(&self.kind, Some(self.file))?.files[self.file].sync();
        Ok(())
    }
}
