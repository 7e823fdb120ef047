//! One node, no Raft: an entry is committed once it is synced, or with ASYNC_FLUSH, written.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use tokio_util::sync::CancellationToken;

use super::health::{SAMPLE_INTERVAL, Vitals};
use super::{
    Census, GroupChange, NoteListener, Progress, Replicator, Role, Sealer, Standing, Submission,
    WriteError,
};
use crate::config::FlushMode;
use crate::env::Env;
use crate::state::{Machine, Outcome, Write};
use crate::store::log::{EntryId, Frame, NewEntry};

/// The term of every entry.
const EPOCH: u64 = 1;
const APPLY_QUEUE_ENTRIES: usize = 8;

type Job = (Frame, oneshot::Sender<Vec<Outcome>>);

pub struct SingleNode {
    machine: Arc<Machine>,
    sealer: Sealer,
    /// Locked while appending, which gives the log its one writer. `None` once shut down.
    to_apply: Mutex<Option<mpsc::Sender<Job>>>,
    role: watch::Sender<Role>,
    census: watch::Receiver<Census>,
    stopping: CancellationToken,
}

impl SingleNode {
    pub async fn start(
        env: &Env,
        machine: Arc<Machine>,
        flush: FlushMode,
        disk_full_percent: u8,
    ) -> io::Result<Arc<Self>> {
        // With no peer to contradict it, whatever survived in the log is committed.
        machine.replay_to(machine.log().end().position).await?;
        let (to_apply, jobs) = mpsc::channel(APPLY_QUEUE_ENTRIES);
        let vitals = Vitals::new(machine.clone(), env.clock.clone(), disk_full_percent).await;
        let (counted, census) = watch::channel(census_of(&vitals));
        let (worker, fatal, stopping) =
            (machine.clone(), env.fatal.clone(), CancellationToken::new());
        tokio::spawn(stopping.clone().run_until_cancelled_owned(async move {
            let count = async {
                loop {
                    tokio::time::sleep(SAMPLE_INTERVAL).await;
                    counted.send_replace(census_of(&vitals));
                }
            };
            let ended = tokio::select! {
            ended = apply_in_order(&worker, jobs, flush) => ended,
            ended = purge_to_base(&worker) => ended,
            () = vitals.clone().watch_disk() => Ok(()),
            () = count => Ok(()),
            };
            if let Err(error) = ended {
                fatal.raise(error);
            }
        }));
        Ok(Arc::new(Self {
            machine,
            sealer: Sealer::new(env.clock.clone()),
            to_apply: Mutex::new(Some(to_apply)),
            role: watch::Sender::new(Role {
                standing: Standing::Single,
                term: EPOCH,
                leader: None,
                voters: 1,
            }),
            census,
            stopping,
        }))
    }

    async fn append(&self, writes: &[Write]) -> Result<oneshot::Receiver<Vec<Outcome>>, String> {
        let to_apply = self.to_apply.lock().await;
        let stopping = "the broker is stopping";
        let room = to_apply
            .as_ref()
            .ok_or(stopping)?
            .reserve()
            .await
            .map_err(|_| stopping)?;
        let log = self.machine.log();
        let entry = NewEntry {
            id: EntryId {
                term: EPOCH,
                index: log.end().next_index(),
            },
            position: None,
            payload: self.sealer.seal(writes)?,
        };
        let frame = log
            .append([entry], None)
            .await
            .map_err(|error| error.to_string())?;
        let (done, applied) = oneshot::channel();
        room.send((frame.ok_or(stopping)?, done));
        Ok(applied)
    }
}

fn census_of(vitals: &Vitals) -> Census {
    Census {
        heard: vec![vitals.now()],
        voters: 1,
    }
}

async fn purge_to_base(machine: &Machine) -> io::Result<()> {
    let mut bases = machine.watch_base();
    while bases.changed().await.is_ok() {
        let base = *bases.borrow_and_update();
        machine.log().purge(base).await?;
    }
    Ok(())
}

async fn apply_in_order(
    machine: &Arc<Machine>,
    mut jobs: mpsc::Receiver<Job>,
    flush: FlushMode,
) -> io::Result<()> {
    while let Some((frame, done)) = jobs.recv().await {
        if flush == FlushMode::Sync {
            machine.log().wait_synced(frame.end().position).await?;
        }
        let _ = done.send(machine.apply(&frame).await?);
    }
    Ok(())
}

impl Replicator for SingleNode {
    fn submit<'a>(&'a self, writes: &'a [Write]) -> BoxFuture<'a, Submission> {
        Box::pin(async move {
            match self.append(writes).await {
                Ok(applied) => Submission::Accepted(Box::pin(async {
                    applied
                        .await
                        .map_err(|_| "the store failed while writing".to_owned())
                })),
                Err(reason) => Submission::Declined(reason),
            }
        })
    }

    /// A write is applied here before it is acknowledged, so there is nothing to wait for.
    fn read_barrier(&self) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(async { Ok(()) })
    }

    fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    fn census(&self) -> watch::Receiver<Census> {
        self.census.clone()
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
        Box::pin(async {
            self.to_apply.lock().await.take();
            self.stopping.cancel();
        })
    }
}
