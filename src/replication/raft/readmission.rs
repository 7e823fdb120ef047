//! Bringing back a node whose store is damaged where start-up cannot pass.
//!
//! A base anchor is fetched from a peer. So are frames that both nodes know to be committed,
//! since those are the same everywhere. Neither needs a leader, and a node that waits for them
//! serves its own good copies meanwhile.
//!
//! Other damage may cover entries that this node acknowledged, so it cannot just be cut.
//! The node stays out of Raft until the others have a leader, which proves that they hold all
//! that was committed. It records that leader's last entry as *owed*, and only then cuts its
//! log. From then on it supports no candidate, itself included, that lacks the owed entry.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, timeout};

use super::copies::{self, base_in, first_found, frames_in};
use super::handshake::{self, Greeted};
use super::link::Answer;
use super::messages::{Request, Response};
use super::network::INSTALL_PATIENCE;
use super::roster::{Hello, Roster};
use super::service::{self, Reply, Respondent};
use crate::config::{Peer, RaftConfig};
use crate::env::{Env, blocking};
use crate::replication::packet::{self, MAX_PACKET_BYTES};
use crate::state::{self, Machine};
use crate::store::Directory;
use crate::store::log::{self, Damaged, EntryId, Frame, LogOptions, Position};
use crate::store::meters::Part;

const ASK_TIMEOUT: Duration = Duration::from_secs(3);
const ASK_PAUSE: Duration = Duration::from_millis(200);
const NOTICE_INTERVAL: Duration = Duration::from_secs(30);

/// Opens the store of a Raft node, once its peers have made good what is damaged.
pub async fn open_store(
    env: &Env,
    dir: Arc<Directory>,
    options: LogOptions,
    config: &RaftConfig,
    bind_address: IpAddr,
) -> io::Result<Arc<Machine>> {
    let mut last_damage = None;
    loop {
        let error = match open_with_base(env, dir.clone(), options).await {
            Ok(machine) => return Ok(machine),
            Err(error) => error,
        };
        let damage = Damaged::within(&error).map(|damaged| damaged.position);
        if config.peers.len() == 1 || (damage.is_none() && !BaseLost::is(&error)) {
            return Err(error);
        }
        let patient = Arc::new(Patient::new(env, &dir, config).await?);
        let listener = service::listen(env, config, bind_address).await?;
        // Copies that left the damage where it was are not tried again.
        let try_copies = std::mem::replace(&mut last_damage, damage) != damage;
        let repair = async {
            match damage {
                Some(position) => {
                    patient
                        .mend_log(position, try_copies, options, &error)
                        .await
                }
                None => patient.mend_base(&error).await,
            }
        };
        tokio::select! {
            repaired = repair => repaired?,
            () = service::serve(patient.clone(), listener) => {}
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct BaseLost(io::Error);

impl BaseLost {
    fn is(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|inner| inner.is::<Self>())
    }
}

/// A checkpoint would let the store open without its base, but Raft cannot run without one.
async fn open_with_base(
    env: &Env,
    dir: Arc<Directory>,
    options: LogOptions,
) -> io::Result<Arc<Machine>> {
    let checked = dir.clone();
    blocking(move || {
        let start = log::saved_start(&checked)?;
        match state::read_base_reaching(&checked, start) {
            Err(cause) if log::is_damage(&cause) => Err(io::Error::other(BaseLost(cause))),
            other => other.map(drop),
        }
    })
    .await?;
    Machine::open(dir, options, env.fatal.clone()).await
}

/// A node whose store does not open.
struct Patient {
    env: Env,
    dir: Arc<Directory>,
    roster: Roster,
    others: Vec<Peer>,
    committed: Position,
}

impl Respondent for Patient {
    async fn admit(&self, hello: &Hello) -> io::Result<u64> {
        self.roster.recognize(hello)
    }

    fn roster(&self) -> &Roster {
        &self.roster
    }

    async fn respond(&self, request: Request, _: Bytes) -> io::Result<Reply> {
        let dir = self.dir.clone();
        match request {
            Request::Frames { from } => copies::give_frames(dir, from, self.committed).await,
            Request::Base { reaching } => copies::give_base(dir, reaching).await,
            _ => Ok((
                Response::Declined("the node's store is damaged".into()),
                Vec::new(),
            )),
        }
    }
}

impl Patient {
    async fn new(env: &Env, dir: &Arc<Directory>, config: &RaftConfig) -> io::Result<Self> {
        let marked = dir.clone();
        Ok(Self {
            env: env.clone(),
            dir: dir.clone(),
            roster: Roster::open(dir.clone(), config, true).await?,
            others: config.others().cloned().collect(),
            committed: blocking(move || log::saved_committed(&marked)).await?,
        })
    }

    async fn mend_base(&self, cause: &io::Error) -> io::Result<()> {
        let dir = self.dir.clone();
        let reaching = blocking(move || log::saved_start(&dir)).await?.position;
        let mut waiting = Waiting::default();
        let base = loop {
            let asked = self.others.iter().map(|peer| async move {
                let request = Request::Base { reaching };
                base_in(self.ask(peer, request, INSTALL_PATIENCE).await?).await
            });
            match first_found(asked).await {
                Some(base) => break base,
                None => waiting.pause(cause, "a peer with a good copy").await,
            }
        };
        let dir = self.dir.clone();
        blocking(move || state::write_base(&dir, &base)).await?;
        self.dir.meters.repairs.add(Part::Base);
        tracing::warn!("repaired the base anchor from a peer: {cause}");
        Ok(())
    }

    async fn mend_log(
        &self,
        damage: Position,
        try_copies: bool,
        options: LogOptions,
        cause: &io::Error,
    ) -> io::Result<()> {
        let mut waiting = Waiting::default();
        let owed = loop {
            if try_copies && self.put_back_from(damage, options).await? > damage {
                self.dir.meters.repairs.add(Part::Log);
                tracing::warn!("repaired the commit log from a peer, at position {damage}");
                return Ok(());
            }
            if let Some(last) = self.leaders_last_entry().await {
                break last;
            }
            let awaited = "a peer with a good copy, or for the other nodes to have a leader";
            waiting.pause(cause, awaited).await;
        };
        self.roster.owe(owed).await?;
        self.dir.meters.repairs.add(Part::Log);
        tracing::warn!(
            "cutting the damaged log at position {damage}; the leader will send the rest"
        );
        state::give_up_log_after(self.dir.clone(), damage).await
    }

    /// Writes peers' copies until this node's own frames are good again, or no peer has more.
    /// Returns how far it got.
    async fn put_back_from(&self, mut next: Position, options: LogOptions) -> io::Result<Position> {
        while let Some(frames) = self.committed_frames(next).await {
            let dir = self.dir.clone();
            let written = blocking(move || {
                let end = log::put_back(&dir, &frames, options.segment_bytes)?;
                Ok(end.map(|end| (end, log::stored_frames(&dir, end, 0).is_empty())))
            });
            let Some((end, damage_goes_on)) = written.await? else {
                break;
            };
            next = end;
            if !damage_goes_on {
                break;
            }
        }
        Ok(next)
    }

    async fn committed_frames(&self, from: Position) -> Option<Vec<Frame>> {
        let asked = self.others.iter().map(|peer| async move {
            let answer = self
                .ask(peer, Request::Frames { from }, ASK_TIMEOUT)
                .await?;
            let Response::Frames { committed } = answer.head else {
                return None;
            };
            let mut next = from;
            let fits = |frame: &Frame| {
                std::mem::replace(&mut next, frame.end().position) == frame.position
                    && next <= committed.min(self.committed)
            };
            let frames: Vec<_> = frames_in(answer.attachment).take_while(fits).collect();
            (!frames.is_empty()).then_some(frames)
        });
        first_found(asked.filter(|_| from < self.committed)).await
    }

    async fn leaders_last_entry(&self) -> Option<EntryId> {
        let asked = self.others.iter().map(|peer| async move {
            match self.ask(peer, Request::LastEntry, ASK_TIMEOUT).await?.head {
                Response::LastEntry(last) => last,
                _ => None,
            }
        });
        first_found(asked).await
    }

    async fn ask(&self, peer: &Peer, request: Request, patience: Duration) -> Option<Answer> {
        let call = async {
            let Greeted {
                hello,
                mut reader,
                mut writer,
            } = handshake::dial(&*self.env.net, &peer.addr, &self.roster).await?;
            self.roster.recognize(&hello)?;
            packet::write(&mut writer, &packet::encode(1, &request, Vec::new())).await?;
            packet::read(&mut reader, MAX_PACKET_BYTES).await
        };
        timeout(patience, call).await.ok()?.ok()
    }
}

/// Says now and then what the node is waiting for.
#[derive(Default)]
struct Waiting {
    noticed: Option<Instant>,
}

impl Waiting {
    async fn pause(&mut self, cause: &io::Error, awaited: &str) {
        if self
            .noticed
            .is_none_or(|at| at.elapsed() >= NOTICE_INTERVAL)
        {
            tracing::error!("{cause}. Waiting for {awaited}");
            self.noticed = Some(Instant::now());
        }
        sleep(ASK_PAUSE).await;
    }
}
