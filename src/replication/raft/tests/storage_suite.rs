use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use crate::env::{Env, Fatal, OsDisk, SystemClock, TcpNet};
use crate::replication::raft::log_store::LogStore;
use crate::replication::raft::state_machine::StateMachine;
use crate::replication::raft::types::Types;
use crate::state::{Machine, StoreOptions};
use crate::store::log::{Flush, LogOptions};
use crate::store::{Identity, Layout};

struct OnRealFiles;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for OnRealFiles {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let env = Env {
            disk: Arc::new(OsDisk),
            net: Arc::new(TcpNet),
            clock: Arc::new(SystemClock),
            fatal: Fatal::default(),
        };
        let options = StoreOptions {
            layout: Layout {
                root: dir.path().into(),
                log_dir: dir.path().join("commitlog"),
            },
            identity: Identity::Single,
            // Four blank entries to a segment.
            log: LogOptions {
                segment_bytes: 256,
                flush: Flush::EveryGroup,
            },
        };
        let machine = Machine::open(&env, options).await.unwrap();
        Ok((dir, LogStore(machine.clone()), StateMachine(machine)))
    }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(OnRealFiles).await.unwrap();
}
