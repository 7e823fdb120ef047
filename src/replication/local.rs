//! A log that needs no quorum: an entry is committed once it is synced, or with ASYNC_FLUSH,
//! written. A single node, a master and a slave each have one.

use std::io;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::health::{SAMPLE_INTERVAL, Vitals};
use super::{Census, Sealer, Submission};
use crate::config::FlushMode;
use crate::env::Env;
use crate::state::{Machine, Outcome, Write};
use crate::store::log::{EntryId, Frame, NewEntry};

const APPLY_QUEUE_ENTRIES: usize = 8;
const STOPPING: &str = "the broker is stopping";

type Job = (Frame, oneshot::Sender<Vec<Outcome>>);

pub struct LocalLog {
    pub machine: Arc<Machine>,
    sealer: Sealer,
    /// Locked while appending, which gives the log its one writer. `None` once closed.
    to_apply: Mutex<Option<mpsc::Sender<Job>>>,
    pub census: watch::Receiver<Census>,
    stopping: CancellationToken,
}

impl LocalLog {
    pub async fn start(
        env: &Env,
        machine: Arc<Machine>,
        flush: FlushMode,
        disk_full_percent: u8,
    ) -> io::Result<Self> {
        // With no quorum to contradict it, whatever survived in the log is committed.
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
        Ok(Self {
            machine,
            sealer: Sealer::new(env.clock.clone()),
            to_apply: Mutex::new(Some(to_apply)),
            census,
            stopping,
        })
    }

    pub fn last_term(&self) -> u64 {
        self.machine.log().end().after.map_or(0, |last| last.term)
    }

    /// `term` is asked once no other entry is being appended, and may decline.
    pub async fn submit(
        &self,
        writes: &[Write],
        term: impl FnOnce() -> Result<u64, String>,
    ) -> Submission {
        let entry = || {
            let (term, index) = (term()?, self.machine.log().end().next_index());
            Ok(NewEntry {
                id: EntryId { term, index },
                position: None,
                payload: self.sealer.seal(writes)?,
            })
        };
        match self.append(entry).await {
            Ok(applied) => Submission::Accepted(Box::pin(async {
                applied
                    .await
                    .map_err(|_| "the store failed while writing".to_owned())
            })),
            Err(reason) => Submission::Declined(reason),
        }
    }

    /// Appends another node's frame, if it continues the log.
    pub async fn copy(
        &self,
        Frame {
            id,
            position,
            payload,
        }: Frame,
    ) -> io::Result<()> {
        let entry = || {
            Ok(NewEntry {
                id,
                position: Some(position),
                payload,
            })
        };
        self.append(entry).await.map(drop).map_err(io::Error::other)
    }

    async fn append(
        &self,
        entry: impl FnOnce() -> Result<NewEntry, String>,
    ) -> Result<oneshot::Receiver<Vec<Outcome>>, String> {
        let to_apply = self.to_apply.lock().await;
        let room = to_apply
            .as_ref()
            .ok_or(STOPPING)?
            .reserve()
            .await
            .map_err(|_| STOPPING)?;
        let frame = self.machine.log().append([entry()?], None).await;
        let frame = frame.map_err(|error| error.to_string())?;
        let (done, applied) = oneshot::channel();
        room.send((frame.ok_or(STOPPING)?, done));
        Ok(applied)
    }

    /// Waits until all that has been appended, or is being appended, is applied.
    pub async fn settle(&self) {
        let _appending = self.to_apply.lock().await;
        let end = self.machine.log().end().position;
        let _ = self
            .machine
            .watch_applied()
            .wait_for(|applied| applied.position >= end)
            .await;
    }

    pub async fn close(&self) {
        self.to_apply.lock().await.take();
        self.stopping.cancel();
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
