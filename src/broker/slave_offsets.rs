//! Consumer offsets that a slave takes, which it cannot put in the log.
//!
//! They are kept in a file until a master has them. There they only ever move a group forward,
//! since the group may have gone further with the master meanwhile.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::notes::Note;
use super::{Broker, forbidden};
use crate::env::blocking;
use crate::protocol::Refusal;
use crate::protocol::codes::response;
use crate::protocol::message::names;
use crate::state::{OffsetCommit, Operation, State};
use crate::store::Directory;
use crate::store::queue::QueueKey;
use crate::store::small_file::SmallFile;

const MAX_KEPT: usize = 100_000;
const COMMITS_PER_NOTE: usize = 4096;
const HAND_OVER_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Kept(BTreeMap<(String, QueueKey), OffsetCommit>);

impl SmallFile for Kept {
    const MAGIC: [u8; 4] = *b"KSOF";
}

pub struct SlaveOffsets(Mutex<Kept>);

impl SlaveOffsets {
    pub const FILE: &str = "slave-offsets";

    /// Blocks.
    pub fn load(dir: &Directory) -> io::Result<Self> {
        let kept = match Kept::read(&*dir.disk, &dir.path(SlaveOffsets::FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Kept::default(),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("consumers may get again what they read from this slave: {error}");
                Kept::default()
            }
            other => other?,
        };
        Ok(Self(Mutex::new(kept)))
    }
}

fn advances(state: &State, commit: &OffsetCommit) -> bool {
    let progress = state.progress(&commit.group, commit.queue);
    progress.is_none_or(|it| it.offset < commit.offset && it.heeds(commit))
}

impl Broker {
    pub(super) async fn keep_offsets(&self, commits: Vec<OffsetCommit>) -> Result<(), Refusal> {
        let mut kept = self.slave_offsets.0.lock().await;
        let (mut changed, mut full) = (false, false);
        for commit in commits {
            let key = (commit.group.clone(), commit.queue);
            if kept.0.len() >= MAX_KEPT && !kept.0.contains_key(&key) {
                full = true;
            } else {
                changed |= kept.0.insert(key, commit.clone()) != Some(commit);
            }
        }
        if changed {
            let unsaved = |error| {
                Refusal::new(
                    response::SYSTEM_ERROR,
                    format!("cannot save the offset: {error}"),
                )
            };
            self.save(&kept).await.map_err(unsaved)?;
        }
        match full {
            true => Err(forbidden(format!(
                "this slave has reached its limit of {MAX_KEPT} offsets"
            ))),
            false => Ok(()),
        }
    }

    async fn save(&self, kept: &Kept) -> io::Result<()> {
        let (dir, kept) = (self.machine.dir().clone(), kept.clone());
        blocking(move || kept.replace(&*dir.disk, &dir.path(SlaveOffsets::FILE))).await
    }

    /// Counts what no master has yet.
    pub(super) async fn furthest_offset(&self, group: &str, queue: QueueKey) -> Option<u64> {
        let kept = self.slave_offsets.0.lock().await;
        let state = &self.machine.view().state;
        let commit = kept
            .0
            .get(&(group.to_owned(), queue))
            .filter(|it| advances(state, it));
        commit
            .map(|it| it.offset)
            .or_else(|| state.offset(group, queue))
    }

    pub(super) async fn hand_offsets_over(self: Arc<Self>) {
        loop {
            sleep(HAND_OVER_INTERVAL).await;
            let commits: Vec<_> = self
                .slave_offsets
                .0
                .lock()
                .await
                .0
                .values()
                .take(COMMITS_PER_NOTE)
                .cloned()
                .collect();
            let taken = match self.is_slave() {
                _ if commits.is_empty() => false,
                true => self.tell_others(&Note::Offsets(commits.clone())).await,
                false => self.advance_offsets(commits.clone()).await.is_ok(),
            };
            if !taken {
                continue;
            }
            let mut kept = self.slave_offsets.0.lock().await;
            for commit in commits {
                let key = (commit.group.clone(), commit.queue);
                if kept.0.get(&key) == Some(&commit) {
                    kept.0.remove(&key);
                }
            }
            if let Err(error) = self.save(&kept).await {
                tracing::warn!("cannot note that the master has this slave's offsets: {error}");
            }
        }
    }

    pub(super) async fn advance_offsets(
        &self,
        mut commits: Vec<OffsetCommit>,
    ) -> Result<(), Refusal> {
        commits.retain(|commit| names::check_group(&commit.group).is_ok());
        for commit in &commits {
            // The offsets of a group that may not be created are dropped by apply.
            let _ = self.group(&commit.group).await;
        }
        self.settle_offsets().await;
        commits.retain(|commit| advances(&self.machine.view().state, commit));
        match commits.is_empty() {
            true => Ok(()),
            false => self.change(Operation::CommitOffsets(commits)).await,
        }
    }
}
