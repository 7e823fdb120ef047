//! One node, with no replica.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::local::{LocalLog, LocalOptions};
use super::{
    Census, GroupChange, NoteListener, Progress, Replica, Replicator, Role, Standing, Submission,
    WriteError,
};

use crate::env::Env;
use crate::state::{Machine, Write};

pub struct SingleNode {
    log: LocalLog,
    role: watch::Sender<Role>,
}

impl SingleNode {
    pub async fn start(
        env: &Env,
        machine: Arc<Machine>,
        options: LocalOptions,
    ) -> io::Result<Arc<Self>> {
        let log = LocalLog::start(env, machine, options).await?;
        let role = watch::Sender::new(Role {
            standing: Standing::Single,
            // It is 1 unless the store was converted from another mode.
            term: log.last_term().max(1),
            leader: None,
            voters: 1,
        });
        Ok(Arc::new(Self { log, role }))
    }
}

impl Replicator for SingleNode {
    fn submit<'a>(&'a self, writes: &'a [Write]) -> BoxFuture<'a, Submission> {
        Box::pin(self.log.submit(writes, || Ok(self.role.borrow().term)))
    }

    fn read_barrier(&self) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(self.log.read_barrier())
    }

    fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    fn replicas(&self) -> Vec<Replica> {
        let health = self.log.census.borrow().heard.first().copied();
        vec![Replica::own("single", true, health)]
    }

    fn census(&self) -> watch::Receiver<Census> {
        self.log.census.clone()
    }

    fn manage(&self, _: GroupChange) -> BoxFuture<'_, Result<Progress, WriteError>> {
        Box::pin(async {
            Ok(Progress::Refused(
                "this broker runs alone; it has no Raft group".into(),
            ))
        })
    }

    fn hand_over(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn staying(&self) -> Option<u32> {
        None
    }

    fn tell_others(&self, _: Bytes) -> BoxFuture<'_, bool> {
        Box::pin(async { false })
    }

    fn listen(&self, _: NoteListener) {}

    fn shutdown(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.log.close())
    }
}
