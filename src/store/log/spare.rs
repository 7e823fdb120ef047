//! Preparing the next segment's file, so that a roll only has to name it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::CommitLog;
use super::segment::{self, write_zeros};
use crate::env::{Space, blocking};
use crate::store::{Directory, Home};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub struct Spare {
    pub home: Home,
    pub page_lock: Option<Box<dyn Send + Sync>>,
}

impl Spare {
    pub fn path(&self, dir: &Directory) -> PathBuf {
        dir.log_dirs.path(self.home).join(segment::SPARE)
    }
}

impl CommitLog {
    /// Has a spare ready by the time that the newest segment is full. Never returns.
    pub async fn keep_spare(self: Arc<Self>) {
        let mut complained = false;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let half_full =
                self.end().position - self.newest_segment() >= self.options.segment_bytes / 2;
            let warms = self.options.warm_step_bytes.is_some();
            // The writer holds the lock while it waits for the disk.
            if self.spare.try_lock().is_none_or(|spare| spare.is_some()) || !(half_full || warms) {
                continue;
            }
            let log = self.clone();
            let trouble = match blocking(move || log.prepare_spare()).await {
                Ok(None) => continue,
                Ok(Some(refusal)) => format!(
                    "segments are warmed but not locked in memory: {refusal}; raise the memlock limit to twice mappedFileSizeCommitLog"
                ),
                Err(error) => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    format!("the next segment will be made only when it is needed: {error}")
                }
            };
            match warms && !std::mem::replace(&mut complained, true) {
                true => tracing::warn!("warmMapedFileEnable: {trouble}"),
                false => tracing::debug!("{trouble}"),
            }
        }
    }

    /// Returns why its pages could not be locked, if they were to be. Blocks.
    pub(super) fn prepare_spare(&self) -> io::Result<Option<io::Error>> {
        let (dir, size) = (&*self.dir, self.options.segment_bytes);
        let mut spare = Spare {
            home: dir.log_dirs.next_home(),
            page_lock: None,
        };
        // The last of a disk is for messages.
        let Space { used, available } = dir.disk.space(dir.log_dirs.path(spare.home))?;
        let afterwards = Space {
            used: used + size,
            available: available.saturating_sub(size),
        };
        if afterwards.used_percent() >= dir.layout.full_percent {
            return Err(io::Error::other(
                "it would fill the disk (diskSpaceCleanForciblyRatio)",
            ));
        }
        let file = dir.disk.open_writable(&spare.path(dir))?;
        let mut refusal = None;
        match self.options.warm_step_bytes {
            None => file.allocate(size)?,
            Some(step) => {
                for from in (0..size).step_by(step as usize) {
                    write_zeros(&*file, from..size.min(from + step))?;
                    file.sync()?;
                }
                match file.lock_pages() {
                    Ok(lock) => spare.page_lock = Some(lock),
                    Err(error) => refusal = Some(error),
                }
            }
        }
        *self.spare.lock() = Some(spare);
        Ok(refusal)
    }
}
