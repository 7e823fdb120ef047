//! Our state machine as openraft's. Its snapshots are anchors.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use tokio::sync::Notify;

use super::types::{LogId, Types, log_id, snapshot_meta};
use crate::state::{Image, Machine};

/// `None` while the base anchor is damaged. openraft would stop for good at an error, and apply
/// would wait with it for a repair, so the snapshot fails only when it is to be sent.
pub type SnapshotData = Option<Image>;
pub type Snapshot = SnapshotOf<Types, SnapshotData>;

#[derive(Clone)]
pub struct StateMachine {
    pub machine: Arc<Machine>,
    pub base_unreadable: Arc<Notify>,
}

pub fn snapshot(anchor: Image) -> Snapshot {
    Snapshot {
        meta: snapshot_meta(&anchor),
        snapshot: Some(anchor),
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = snapshot_meta(&self.machine.view());
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            // openraft's storage suite applies entries that never passed through the log.
            let logged = entry.is_placed();
            let frame = entry.into_frame(self.machine.view().end.position);
            let outcomes = if logged {
                self.machine.apply(&frame).await?
            } else {
                self.machine.advance(&frame)?
            };
            if let Some(responder) = responder {
                responder.send(outcomes);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        anchor: SnapshotData,
    ) -> io::Result<()> {
        let anchor = anchor.ok_or_else(|| io::Error::other("the snapshot has no anchor"))?;
        self.machine.install(anchor).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        if let Ok(base) = self.machine.base_anchor().await {
            return Ok(base.map(snapshot));
        }
        self.base_unreadable.notify_one();
        let meta = SnapshotMetaOf::<Types> {
            last_log_id: self.machine.base().after.map(log_id),
            last_membership: Default::default(),
        };
        Ok(Some(Snapshot {
            meta,
            snapshot: None,
        }))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        // A snapshot is asked for only once a trim has made a base.
        let base = self.get_current_snapshot().await?;
        base.ok_or_else(|| io::Error::other("there is no base anchor"))
    }
}
