use std::io;
use std::sync::Arc;

use futures_util::Stream;
use openraft::StorageError;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{SnapshotMetaOf, StoredMembershipOf};
use tempfile::TempDir;

use crate::env::{Fatal, OsDisk};
use crate::replication::raft::log_store::LogStore;
use crate::replication::raft::state_machine::{Snapshot, SnapshotData, StateMachine};
use crate::replication::raft::types::{LogId, Types};
use crate::state::Machine;
use crate::store::log::{Flush, LogOptions};
use crate::store::{Directory, Identity, Layout};

/// The suite marks no anchors, and expects a snapshot of the present state.
struct AnchoredOnDemand(StateMachine);

impl RaftStateMachine<Types> for AnchoredOnDemand {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = StateMachine;

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.0.machine.anchor_here().await.unwrap();
        self.0.get_snapshot_builder().await
    }

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        self.0.applied_state().await
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        self.0.apply(entries).await
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        anchor: SnapshotData,
    ) -> io::Result<()> {
        self.0.install_snapshot(meta, anchor).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.0.get_current_snapshot().await
    }
}

struct OnRealFiles;

impl StoreBuilder<Types, LogStore, AnchoredOnDemand, TempDir> for OnRealFiles {
    async fn build(&self) -> Result<(TempDir, LogStore, AnchoredOnDemand), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let layout = Layout::under(dir.path());
        let store = Directory::open(Arc::new(OsDisk), layout, Identity::Single).unwrap();
        // Four blank entries to a segment.
        let options = LogOptions::plain(256, Flush::InWriter);
        let machine = Machine::open(Arc::new(store), options, Fatal::default())
            .await
            .unwrap();
        let log = LogStore {
            machine: machine.clone(),
            stopping: Default::default(),
            apply_stuck_at: Default::default(),
        };
        let state = StateMachine {
            machine,
            base_unreadable: Arc::default(),
        };
        Ok((dir, log, AnchoredOnDemand(state)))
    }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(OnRealFiles).await.unwrap();
}
