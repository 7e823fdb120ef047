//! Anchors: the states from which the log may start once what came before is deleted.
//!
//! The leader marks a place in the log, and every node saves its state there as
//! `state/<index>.anchor`. A later `Trim` names the mark. Each node then makes that anchor its
//! base (`state/base`) and purges the log up to it. A follower that has fallen behind the purge
//! gets the base, and every retained message as ordinary log.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

use super::checkpoint::remove_checkpoints;
use super::{Image, Machine};
use crate::codec::invalid_data;
use crate::store::Directory;
use crate::store::log::Boundary;
use crate::store::small_file::{SmallFile, list_numbered, numbered};

fn base_path(dir: &Directory) -> PathBuf {
    dir.path("state").join("base")
}

fn anchor_path(dir: &Directory, index: u64) -> PathBuf {
    dir.path("state").join(numbered(index, "anchor"))
}

pub fn read_base(dir: &Directory) -> io::Result<Option<Image>> {
    match Image::read(&*dir.disk, &base_path(dir)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The same, but a base that is missing or does not reach `place` is an error.
pub fn read_base_reaching(dir: &Directory, place: Boundary) -> io::Result<Option<Image>> {
    let base = read_base(dir)?;
    if base.as_ref().map_or(0, |base| base.end.next_index()) < place.next_index() {
        let (path, position) = (base_path(dir), place.position);
        return Err(invalid_data(format!(
            "{} is missing, or older than position {position}",
            path.display()
        )));
    }
    Ok(base)
}

/// Any committed state that reaches the start of the log will do: opening the store purges the
/// log up to it.
pub fn write_base(dir: &Directory, anchor: &Image) -> io::Result<()> {
    anchor.replace(&*dir.disk, &base_path(dir))
}

impl Machine {
    /// Where the base anchor stands. The log may be purged up to there.
    pub fn watch_base(&self) -> watch::Receiver<Boundary> {
        self.base.subscribe()
    }

    pub fn base(&self) -> Boundary {
        *self.base.borrow()
    }

    pub async fn base_anchor(self: &Arc<Self>) -> io::Result<Option<Image>> {
        let (dir, base) = (self.dir.clone(), self.base());
        crate::env::blocking(move || read_base_reaching(&dir, base)).await
    }

    /// Puts a peer's base in the place of a damaged one, unless it is older, or from a trim that
    /// is not yet applied here.
    pub async fn mend_base(self: &Arc<Self>, copy: Image) -> io::Result<bool> {
        self.with_files(move |machine, _| {
            let base = machine.base().next_index();
            let trimmed = machine.view().state.trimmed.next_index();
            let fits = (base..=base.max(trimmed)).contains(&copy.end.next_index());
            if fits {
                machine.make_base(&copy)?;
            }
            Ok(fits)
        })
        .await
    }

    /// Replay makes an anchor again, so it need only be saved before the next checkpoint.
    pub(super) fn save_anchors(&self) -> io::Result<()> {
        let anchors = std::mem::take(&mut *self.unsaved_anchors.lock());
        let save = |anchor: &Image| {
            anchor.replace(&*self.dir.disk, &anchor_path(&self.dir, anchor.index()))
        };
        anchors.iter().try_for_each(save)
    }

    /// Saves new anchors, and makes the one at the trim point the base.
    pub(super) async fn follow_trim(self: &Arc<Self>) -> io::Result<()> {
        let trimmed = self.view().state.trimmed;
        let due = trimmed.next_index() > self.base().next_index()
            && self.files.lock().await.lost_anchor != Some(trimmed);
        if !due && self.unsaved_anchors.lock().is_empty() {
            return Ok(());
        }
        self.with_files(move |machine, files| {
            machine.save_anchors()?;
            if !due || trimmed.next_index() <= machine.base().next_index() {
                return Ok(());
            }
            let path = anchor_path(&machine.dir, trimmed.next_index() - 1);
            match Image::read(&*machine.dir.disk, &path) {
                Ok(anchor) if anchor.end == trimmed => machine.make_base(&anchor),
                other => {
                    let cause = other.map_or_else(|error| error.to_string(), |_| "it is another one".into());
                    tracing::warn!("keeping the log until the next trim, for want of this one's anchor: {cause}");
                    files.lost_anchor = Some(trimmed);
                    Ok(())
                }
            }
        })
        .await
    }

    /// Makes the present state the base, which gives up every message.
    #[cfg(test)]
    pub async fn anchor_here(self: &Arc<Self>) -> io::Result<Image> {
        let anchor = self.view().clone().into_anchor();
        self.with_files(move |machine, _| machine.make_base(&anchor).map(|()| anchor))
            .await
    }

    /// Replaces the state with a peer's base anchor, which is ahead of it. Apply is idle.
    pub async fn install(self: &Arc<Self>, anchor: Image) -> io::Result<()> {
        self.with_files(move |machine, files| {
            machine.make_base(&anchor)?;
            files.saved = anchor.end;
            *machine.image.write() = anchor;
            machine.unsaved_anchors.lock().clear();
            remove_checkpoints(&machine.dir, 0)?;
            machine.queues.remove_topics(|_| true)
        })
        .await?;
        self.announce();
        self.wake_all_readers();
        Ok(())
    }

    fn make_base(&self, anchor: &Image) -> io::Result<()> {
        let dir = &self.dir;
        write_base(dir, anchor)?;
        self.image.write().floors = anchor.floors.clone();
        self.base.send_replace(anchor.end);
        for index in list_numbered(&*dir.disk, &dir.path("state"), "anchor")? {
            if index <= anchor.index() {
                dir.disk.remove(&anchor_path(dir, index))?;
            }
        }
        anchor
            .floors
            .iter()
            .try_for_each(|(&queue, &floor)| self.queues.remove_below(queue, floor))
    }
}
