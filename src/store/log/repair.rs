//! Finding damage in the log, and mending it in place with a peer's copy.
//!
//! Two entries with the same term and index have the same bytes at the same position, so any
//! peer's verified frame will do, committed or not.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::CommitLog;
use super::frame::{Frame, Position};
use super::outline::Landmark;
use super::segment::{Segment, is_damage, rewrite};
use super::writer::Command;
use crate::env::blocking;
use crate::planted;
use crate::store::Directory;
use crate::store::meters::Part;

/// A pass starts no more often than this, however small the log.
const SCRUB_PAUSE: Duration = Duration::from_secs(5);

pub trait Replicas: Send + Sync {
    /// What each peer that answers holds from `position` on.
    fn frames_from(&self, position: Position) -> BoxFuture<'_, Vec<Vec<Frame>>>;
}

/// Damage that a repair left as it was.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; {why}")]
pub struct Unmended {
    pub position: Position,
    cause: io::Error,
    why: &'static str,
}

impl Unmended {
    pub fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

/// The frames from one landmark to the next: of one term, and in one segment.
#[derive(Clone, Copy)]
struct Span {
    base: Position,
    first: Landmark,
    end: Position,
    generation: u64,
}

struct Damage {
    index: u64,
    position: Position,
    cause: io::Error,
}

fn first_damage(dir: &Directory, span: Span) -> io::Result<Option<Damage>> {
    let (mut index, mut position) = (span.first.id.index, span.first.position);
    let scanned = Segment::open(dir, span.base).and_then(|segment| {
        let mut frames = segment.frames(position, span.end);
        while let Some(frame) = frames.next()? {
            (index, position) = (index + 1, frame.end().position);
        }
        Ok(())
    });
    match scanned {
        Ok(()) => Ok(None),
        Err(cause) if is_damage(&cause) => Ok(Some(Damage {
            index,
            position,
            cause,
        })),
        Err(error) => Err(error),
    }
}

impl CommitLog {
    pub fn repair_from(&self, replicas: Arc<dyn Replicas>) {
        let _ = self.replicas.set(replicas);
    }

    /// Reads the log over and over, so that damage is mended while a good copy exists.
    pub async fn scrub(self: Arc<Self>, bytes_per_second: u64) {
        let mut next = Position::default();
        loop {
            let span = self.span_at(next.max(self.start().position));
            let Some(span) = span.filter(|span| span.end > next) else {
                next = Position::default();
                tokio::time::sleep(SCRUB_PAUSE).await;
                continue;
            };
            if let Err(error) = self.repair(span.first.position).await {
                tracing::error!("the commit log is damaged: {error}");
            }
            next = span.end;
            let seconds = (span.end - span.first.position) as f64 / bytes_per_second as f64;
            tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
        }
    }

    /// Returns once the span around `position` reads whole, or is no longer in the log.
    pub(super) async fn repair(&self, position: Position) -> io::Result<()> {
        // The writer may still be about to write the span's last frames.
        self.wait_written(position.min(self.end().position)).await?;
        let mut mended = None;
        while let Some(span) = self
            .span_at(position)
            .filter(|_| !planted::bug("ignore-checksum"))
        {
            let dir = self.dir.clone();
            let Some(damage) = blocking(move || first_damage(&dir, span)).await? else {
                break;
            };
            if self.inner.lock().generation != span.generation {
                continue;
            }
            let frames = self.copy_of(span, &damage).await;
            let _reshaping = self.reshaping.lock().await;
            if self.inner.lock().generation != span.generation {
                continue;
            }
            let Damage {
                position, cause, ..
            } = damage;
            if frames.is_empty() || mended == Some(position) {
                self.dir.meters.failed_repairs.add(Part::Log);
                let why = if frames.is_empty() {
                    "no peer has given a good copy"
                } else {
                    "writing it again did not help"
                };
                return Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    Unmended {
                        position,
                        cause,
                        why,
                    },
                ));
            }
            let dir = self.dir.clone();
            if let Err(error) = blocking(move || rewrite(&dir, span.base, &frames)).await {
                self.fatal
                    .raise(format!("repairing the commit log failed: {error}"));
                return Err(error);
            }
            if span.base == self.newest_segment() {
                // Writes to a deleted file would be confirmed, and gone with the process.
                self.run(Some(Command::Reopen)).await?;
            }
            self.dir.meters.repairs.add(Part::Log);
            tracing::warn!("repaired the commit log from a peer: {cause}");
            mended = Some(position);
        }
        Ok(())
    }

    async fn copy_of(&self, span: Span, damage: &Damage) -> Vec<Frame> {
        let Some(replicas) = self.replicas.get() else {
            return Vec::new();
        };
        let fitting = |frames: Vec<Frame>| {
            let mut next = (damage.index, damage.position);
            let fits = |frame: &Frame| {
                let expected =
                    std::mem::replace(&mut next, (frame.id.index + 1, frame.end().position));
                expected == (frame.id.index, frame.position)
                    && frame.id.term == span.first.id.term
                    && next.1 <= span.end
            };
            frames.into_iter().take_while(fits).collect::<Vec<_>>()
        };
        let copies = replicas
            .frames_from(damage.position)
            .await
            .into_iter()
            .map(fitting);
        copies.max_by_key(Vec::len).unwrap_or_default()
    }

    /// Cut off at what is written.
    fn span_at(&self, position: Position) -> Option<Span> {
        let written = self.written();
        let inner = self.inner.lock();
        let outline = &inner.outline;
        let after = outline
            .landmarks
            .partition_point(|mark| mark.position <= position);
        let first = outline.not_before_start(*outline.landmarks[..after].last()?);
        let end = outline
            .landmarks
            .get(after)
            .map_or(outline.end.position, |next| next.position)
            .min(written);
        (position < end && end > outline.start.position).then_some(Span {
            base: outline.segment_at(position)?.0,
            first,
            end,
            generation: inner.generation,
        })
    }
}
