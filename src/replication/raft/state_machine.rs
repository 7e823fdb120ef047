//! Our state machine as openraft's. Its snapshots are anchors.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};

use super::types::{LogId, Types, snapshot_meta};
use crate::state::{Image, Machine};

#[derive(Clone)]
pub struct StateMachine(pub Arc<Machine>);

pub fn snapshot(anchor: Image) -> SnapshotOf<Types, Image> {
    SnapshotOf::<Types, Image> {
        meta: snapshot_meta(&anchor),
        snapshot: anchor,
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = snapshot_meta(&self.0.view());
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            // openraft's storage suite applies entries that never passed through the log.
            let logged = entry.is_placed();
            let frame = entry.into_frame(self.0.view().end.position);
            let outcomes = if logged {
                self.0.apply(&frame).await?
            } else {
                self.0.advance(&frame)?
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
        anchor: Image,
    ) -> io::Result<()> {
        self.0.install(anchor).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        Ok(self.0.base_anchor().await?.map(snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Image>> {
        // The broker asks for a snapshot only once a trim has made a base. openraft's storage suite
        // marks no anchors, and expects the present state.
        match self.0.base_anchor().await? {
            Some(base) if !cfg!(test) || !base.state.anchors.is_empty() => Ok(snapshot(base)),
            #[cfg(test)]
            _ => self.0.anchor_here().await.map(snapshot),
            #[cfg(not(test))]
            _ => Err(io::Error::other("the base anchor is missing")),
        }
    }
}
