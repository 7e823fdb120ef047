//! Reading the log: by entry for replication and apply, by position for consumers.
//!
//! All that comes from disk is verified. A read that meets damage has it repaired, if it can,
//! and tries again.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::CommitLog;
use super::frame::{Frame, Position};
use super::segment::{self, Segment, is_damage};
use crate::codec::invalid_data;
use crate::env::{DiskFile, blocking};
use crate::planted;
use crate::store::open_files::FileName;

/// Stored bytes, and the checksum that they had when their entry was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Extent {
    pub position: Position,
    pub len: u32,
    pub crc: u32,
}

/// How far a read may have to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It fails with `WouldBlock` if the page cache does not have the bytes.
    Memory,
    Disk,
}

struct Unreadable {
    position: Position,
    cause: io::Error,
}

fn at(position: Position) -> impl FnOnce(io::Error) -> Unreadable {
    move |cause| Unreadable { position, cause }
}

impl CommitLog {
    /// The first entries of `indexes` that the log holds: up to `max_bytes`, but at least one
    /// if there is any.
    pub async fn read(&self, indexes: Range<u64>, max_bytes: u64) -> io::Result<Vec<Frame>> {
        self.repairing(|| self.read_frames(indexes.clone(), max_bytes))
            .await
    }

    /// The same without repair.
    pub async fn read_own_copy(
        &self,
        indexes: Range<u64>,
        max_bytes: u64,
    ) -> io::Result<Vec<Frame>> {
        self.read_frames(indexes, max_bytes)
            .await
            .map_err(|unreadable| unreadable.cause)
    }

    /// The extents, which must be committed and ascending, back to back.
    pub async fn read_extents(self: &Arc<Self>, extents: &[Extent]) -> io::Result<Vec<u8>> {
        self.read_within(Reach::Disk, extents).await
    }

    pub async fn read_within(
        self: &Arc<Self>,
        reach: Reach,
        extents: &[Extent],
    ) -> io::Result<Vec<u8>> {
        self.repairing(|| self.gather(reach, extents)).await
    }

    /// Takes `positions`, which are synced, out of the page cache, along with all that lies before
    /// them in their segments: the kernel skips a large page that a range only partly covers.
    pub async fn evict(&self, positions: Range<Position>) -> io::Result<()> {
        let mut next = positions.start.max(self.start().position);
        while next < positions.end
            && let Some(Range { start: base, end }) = self.segment_around(next)
        {
            next = end.min(positions.end);
            let (dir, len) = (self.dir.clone(), segment::file_offset(base, next));
            blocking(move || Segment::open(&dir, base)?.file.evict(len)).await?;
        }
        Ok(())
    }

    /// The segment that holds `position`, as far as it is filled.
    fn segment_around(&self, position: Position) -> Option<Range<Position>> {
        let (base, end) = self.inner.lock().outline.segment_at(position)?;
        (position < end).then_some(base..end)
    }

    async fn repairing<T, F>(&self, read: impl Fn() -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, Unreadable>>,
    {
        let mut repaired = None;
        loop {
            match read().await {
                Ok(value) => return Ok(value),
                Err(Unreadable { position, cause })
                    if is_damage(&cause) && repaired < Some(position) =>
                {
                    self.repair(position).await?;
                    repaired = Some(position);
                }
                Err(unreadable) => return Err(unreadable.cause),
            }
        }
    }

    async fn read_frames(
        &self,
        indexes: Range<u64>,
        max_bytes: u64,
    ) -> Result<Vec<Frame>, Unreadable> {
        loop {
            let (wanted, from, base, end, generation) = {
                let inner = self.inner.lock();
                let outline = &inner.outline;
                let wanted = indexes.start.max(outline.first_index())
                    ..indexes.end.min(outline.end.next_index());
                if wanted.is_empty() {
                    return Ok(Vec::new());
                }
                if let Some(mut frames) = inner.tail.since(wanted.start) {
                    let frames = collect(wanted, max_bytes, || Ok(frames.next().cloned()));
                    return frames.map_err(at(outline.end.position));
                }
                let from = outline.landmark_for(wanted.start).map(|mark| mark.position);
                let place = from.and_then(|from| Some((from, outline.segment_at(from)?)));
                let unmapped = || invalid_data(format!("entry {} is in no segment", wanted.start));
                let (from, (base, end)) = place
                    .ok_or_else(unmapped)
                    .map_err(at(outline.end.position))?;
                let end = inner.tail.start().map_or(end, |tail| end.min(tail));
                (wanted, from, base, end, inner.generation)
            };
            let dir = self.dir.clone();
            let frames = blocking(move || {
                let segment = Segment::open(&dir, base)?;
                let mut frames = segment.frames(from, end);
                collect(wanted, max_bytes, || frames.next())
            });
            let frames = frames.await;
            if self.inner.lock().generation == generation {
                return frames.map_err(at(from));
            }
        }
    }

    async fn gather(
        self: &Arc<Self>,
        reach: Reach,
        extents: &[Extent],
    ) -> Result<Vec<u8>, Unreadable> {
        let recent: Vec<_> = {
            let inner = self.inner.lock();
            let in_tail =
                |extent: &Extent| inner.tail.bytes_at(extent.position, extent.len as usize);
            extents.iter().rev().map_while(in_tail).collect()
        };
        let mut bytes = Vec::with_capacity(extents.iter().map(|extent| extent.len as usize).sum());
        let mut rest = &extents[..extents.len() - recent.len()];
        while let Some(&Extent { position, .. }) = rest.first() {
            let gone = || io::Error::other(format!("position {position} is no longer in the log"));
            let segment = self
                .segment_around(position)
                .ok_or_else(gone)
                .map_err(at(position))?;
            let here;
            (here, rest) = rest.split_at(rest.partition_point(|it| it.position < segment.end));
            bytes = self.read_segment(reach, segment.start, here, bytes).await?;
        }
        recent
            .iter()
            .rev()
            .for_each(|part| bytes.extend_from_slice(part));
        Ok(bytes)
    }

    /// Tries the page cache from this thread. All else, damage included, is for a blocking one.
    async fn read_segment(
        self: &Arc<Self>,
        reach: Reach,
        base: Position,
        extents: &[Extent],
        mut bytes: Vec<u8>,
    ) -> Result<Vec<u8>, Unreadable> {
        let (name, held) = (FileName::Segment { base: base.0 }, bytes.len());
        let is_cold = |fault: &Unreadable| fault.cause.kind() == io::ErrorKind::WouldBlock;
        if let Some(file) = self.dir.open_files.get(name) {
            match read_runs(&*file, Reach::Memory, base, extents, &mut bytes) {
                Ok(()) => return Ok(bytes),
                Err(fault) if reach == Reach::Memory && is_cold(&fault) => return Err(fault),
                Err(_) => bytes.truncate(held),
            }
        }
        let (log, position, extents) = (self.clone(), extents[0].position, extents.to_vec());
        let read = blocking(move || {
            let file: Arc<dyn DiskFile> = Segment::open(&log.dir, base)?.file.into();
            if !log.options.read_ahead {
                file.expect_random_reads()?;
            }
            log.dir.open_files.keep(name, file.clone());
            let mut read = read_runs(&*file, reach, base, &extents, &mut bytes);
            // Some file systems cannot say what they have cached.
            if reach == Reach::Memory && read.as_ref().is_err_and(|fault| !is_cold(fault)) {
                bytes.truncate(held);
                read = read_runs(&*file, Reach::Disk, base, &extents, &mut bytes);
            }
            Ok(read
                .map(|()| bytes)
                .map_err(|Unreadable { position, cause }| {
                    let cause = segment::locate(
                        &segment::path(&log.dir, base, "log"),
                        base,
                        position,
                        cause,
                    );
                    Unreadable { position, cause }
                }))
        });
        read.await.map_err(at(position))?
    }
}

/// Reads adjacent extents with one call. They are in one frame, as headers lie between frames.
fn read_runs(
    file: &dyn DiskFile,
    reach: Reach,
    base: Position,
    extents: &[Extent],
    bytes: &mut Vec<u8>,
) -> Result<(), Unreadable> {
    for run in extents.chunk_by(|a, b| a.position + a.len.into() == b.position) {
        let (mut start, position) = (bytes.len(), run[0].position);
        bytes.resize(
            start + run.iter().map(|extent| extent.len as usize).sum::<usize>(),
            0,
        );
        let (buffer, offset) = (&mut bytes[start..], segment::file_offset(base, position));
        match reach {
            Reach::Memory => file.read_cached(buffer, offset),
            Reach::Disk => file.read_at(buffer, offset),
        }
        .map_err(at(position))?;
        for extent in run {
            let end = start + extent.len as usize;
            if crc32fast::hash(&bytes[start..end]) != extent.crc && !planted::bug("ignore-checksum")
            {
                return Err(at(extent.position)(invalid_data(
                    "the record fails its checksum",
                )));
            }
            start = end;
        }
    }
    Ok(())
}

fn collect(
    wanted: Range<u64>,
    max_bytes: u64,
    mut next: impl FnMut() -> io::Result<Option<Frame>>,
) -> io::Result<Vec<Frame>> {
    let (mut frames, mut bytes) = (Vec::new(), 0);
    loop {
        let frame = match next() {
            Ok(Some(frame)) if frame.id.index < wanted.start => continue,
            Ok(Some(frame)) => frame,
            Err(error) if frames.is_empty() => return Err(error),
            // Damage further on is for the read that starts there.
            Ok(None) | Err(_) => break,
        };
        bytes += frame.len();
        if bytes > max_bytes && !frames.is_empty() {
            break;
        }
        let last = frame.id.index + 1 >= wanted.end;
        frames.push(frame);
        if last {
            break;
        }
    }
    match frames.first() {
        Some(first) if first.id.index == wanted.start => Ok(frames),
        _ => Err(invalid_data(format!(
            "entry {} is missing from its segment",
            wanted.start
        ))),
    }
}
