use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use crate::env::{Fatal, OsDisk};
use crate::replication::raft::log_store::LogStore;
use crate::replication::raft::state_machine::StateMachine;
use crate::replication::raft::types::Types;
use crate::state::Machine;
use crate::store::log::{Flush, LogOptions};
use crate::store::{Directory, Identity, Layout};

struct OnRealFiles;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for OnRealFiles {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let layout = Layout {
            root: dir.path().into(),
            log_dir: dir.path().join("commitlog"),
        };
        let store = Directory::open(Arc::new(OsDisk), layout, Identity::Single).unwrap();
        // Four blank entries to a segment.
        let options = LogOptions {
            segment_bytes: 256,
            flush: Flush::EveryGroup,
        };
        let machine = Machine::open(Arc::new(store), options, Fatal::default())
            .await
            .unwrap();
        Ok((
            dir,
            LogStore::new(machine.clone(), Default::default()),
            StateMachine(machine),
        ))
    }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(OnRealFiles).await.unwrap();
}
