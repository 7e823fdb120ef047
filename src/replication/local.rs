//! A log that needs no quorum: an entry is committed once it is synced, or with ASYNC_FLUSH,
//! written. A single node, a master and a slave each have one.
//!
//! With a pool, sends are answered sooner still, from a forecast. Consumers see them once they are
//! written and applied, like any other.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::health::{SAMPLE_INTERVAL, Vitals};
use super::{Census, Doubt, Sealer, Submission, WriteError};
use crate::config::FlushMode;
use crate::env::Env;
use crate::state::{Forecast, Machine, Operation, Outcome, Write};
use crate::store::log::{EntryId, Frame, NewEntry};

const APPLY_QUEUE_ENTRIES: usize = 8;
/// The pool bounds their bytes.
const POOLED_APPLY_QUEUE_ENTRIES: usize = 1 << 16;
const STOPPING: &str = "the broker is stopping";

#[derive(Clone, Copy)]
pub struct LocalOptions {
    pub flush: FlushMode,
    pub sync_timeout: Duration,
    pub disk_full_percent: u8,
}

type Applied = Result<Vec<Outcome>, Doubt>;

struct Job {
    frame: Frame,
    /// When to stop waiting for the sync. A slave never does: it reports what it has applied.
    deadline: Option<Instant>,
    done: oneshot::Sender<Applied>,
}

struct Appender {
    to_apply: mpsc::Sender<Job>,
    forecast: Option<Forecast>,
}

pub struct LocalLog {
    pub machine: Arc<Machine>,
    sealer: Sealer,
    sync_timeout: Duration,
    /// Locked while appending, which gives the log its one writer. `None` once closed.
    appender: Mutex<Option<Appender>>,
    pub census: watch::Receiver<Census>,
    stopping: CancellationToken,
}

impl LocalLog {
    pub async fn start(
        env: &Env,
        machine: Arc<Machine>,
        options: LocalOptions,
    ) -> io::Result<Self> {
        let LocalOptions {
            flush,
            sync_timeout,
            disk_full_percent,
        } = options;
        // With no quorum to contradict it, whatever survived in the log is committed.
        machine.replay_to(machine.log().end().position).await?;
        let (to_apply, jobs) = mpsc::channel(match machine.log().is_pooled() {
            true => POOLED_APPLY_QUEUE_ENTRIES,
            false => APPLY_QUEUE_ENTRIES,
        });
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
            sync_timeout,
            appender: Mutex::new(Some(Appender {
                to_apply,
                forecast: None,
            })),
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
        let only_sends = || {
            writes
                .iter()
                .all(|it| matches!(it.operation, Operation::Append))
        };
        match self.append(entry, Some(self.sync_timeout)).await {
            Ok((_, Some(foreseen))) if only_sends() => {
                Submission::Accepted(Box::pin(ready(Ok(foreseen))))
            }
            Ok((applied, _)) => {
                self.machine.log().hurry();
                let failed = |_| Err(Doubt::Unknown("the store failed while writing".into()));
                Submission::Accepted(Box::pin(
                    async move { applied.await.unwrap_or_else(failed) },
                ))
            }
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
        self.append(entry, None).await.map_err(io::Error::other)?;
        self.machine.log().hurry();
        Ok(())
    }

    /// Returns the entry's outcomes to come, and with a pool their forecast, if there is one.
    async fn append(
        &self,
        entry: impl FnOnce() -> Result<NewEntry, String>,
        sync_timeout: Option<Duration>,
    ) -> Result<(oneshot::Receiver<Applied>, Option<Vec<Outcome>>), String> {
        let mut appender = self.appender.lock().await;
        let Appender { to_apply, forecast } = appender.as_mut().ok_or(STOPPING)?;
        let room = to_apply.reserve().await.map_err(|_| STOPPING)?;
        let entry = entry()?;
        let is_own = entry.position.is_none();
        let frame = self.machine.log().append([entry], None).await;
        let frame = frame.map_err(|error| error.to_string())?.ok_or(STOPPING)?;
        let foreseen = (is_own && self.machine.log().is_pooled())
            .then(|| self.foresee(forecast, &frame))
            .flatten();
        let (done, applied) = oneshot::channel();
        let deadline = sync_timeout.map(|timeout| Instant::now() + timeout);
        room.send(Job {
            frame,
            deadline,
            done,
        });
        Ok((applied, foreseen))
    }

    fn foresee(&self, forecast: &mut Option<Forecast>, frame: &Frame) -> Option<Vec<Outcome>> {
        // A fresh copy shares its memory with the state.
        if self.machine.view().end.position == frame.position {
            *forecast = Some(self.machine.forecast());
        }
        forecast.take_if(|it| it.end != frame.position);
        forecast.as_mut()?.advance(frame).ok()
    }

    /// Waits until all that has been appended, or is being appended, is applied.
    pub async fn settle(&self) {
        let _appending = self.appender.lock().await;
        self.apply_to_end().await;
    }

    /// Without a pool, a write is applied before it is acknowledged.
    pub async fn read_barrier(&self) -> Result<(), WriteError> {
        if !self.machine.log().is_pooled() {
            return Ok(());
        }
        let stalled = |_| WriteError::Unavailable("the disk does not answer".into());
        timeout(self.sync_timeout, self.apply_to_end())
            .await
            .map_err(stalled)
    }

    async fn apply_to_end(&self) {
        let (end, mut applied) = (self.machine.log().end(), self.machine.watch_applied());
        self.machine.log().hurry();
        let _ = applied.wait_for(|it| it.position >= end.position).await;
    }

    pub async fn close(&self) {
        self.appender.lock().await.take();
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
    let log = machine.log();
    while let Some(Job {
        frame,
        deadline,
        done,
    }) = jobs.recv().await
    {
        let end = frame.end().position;
        match (flush, deadline) {
            (FlushMode::Async, _) => {}
            (FlushMode::Sync, None) => log.wait_synced(end).await?,
            // The client needs offsets to be told that the sync is overdue.
            (FlushMode::Sync, Some(deadline)) => {
                timeout_at(deadline, log.wait_synced(end))
                    .await
                    .unwrap_or(Ok(()))?;
            }
        }
        let outcomes = machine.apply(&frame).await?;
        let _ = done.send(match flush == FlushMode::Sync && log.synced() < end {
            true => Err(Doubt::Unsynced(outcomes)),
            false => Ok(outcomes),
        });
    }
    Ok(())
}
