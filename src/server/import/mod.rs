//! Making a new store of a stopped Apache RocketMQ broker's.
//!
//! One thread reads the old log once and translates it into ordinary entries, which the caller's
//! task appends and applies. So the result is a store like any other, and replicas get it as log.
//! Memory holds the state, the messages that still wait, and a few entries.
//!
//! Invariant: until the store has been read back whole, its manifest says that it is unfinished,
//! and no broker starts on it.

mod batches;
mod catalog;
mod rewinds;
mod sequence;
mod source;
mod target;
mod translate;
mod waiting;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;
use serde::Serialize;
use tokio::sync::mpsc;

use self::catalog::{Catalog, TERM};
use self::source::Source;
use self::target::{Target, check_empty};
use self::translate::translate;
use super::offline::{assume_identity, running_peer};
use crate::config::BrokerConfig;
use crate::env::{Clock, Fatal, SystemClock};
use crate::store::log::{EntryId, Frame};

const QUEUED_BATCHES: usize = 8;
const MAX_CATALOG_WARNINGS: usize = 100;

pub struct Options {
    pub root: PathBuf,
    /// Empty if the log is in its usual place under `root`.
    pub log_dirs: Vec<PathBuf>,
    pub allow_lost_tail: bool,
}

#[derive(Clone, Default, Serialize)]
pub struct Report {
    pub layout: &'static str,
    pub segment_bytes: u64,
    pub clean_stop: bool,
    pub topics: usize,
    pub groups: usize,
    pub offsets: usize,
    pub rewound_offsets: usize,
    pub messages: u64,
    pub body_bytes: u64,
    pub delayed: u64,
    pub timers: u64,
    pub transactions: u64,
    /// Left out, as their topic is gone.
    pub deleted: u64,
    /// Left out, as an earlier record has their offset.
    pub repeated: u64,
    pub warnings: Vec<String>,
}

impl Report {
    fn warn(&mut self, text: String) {
        self.warnings.push(text);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Reading,
    Verifying,
}

pub struct Progress {
    pub stage: Stage,
    pub done_bytes: u64,
    pub total_bytes: u64,
}

/// Its methods block between their waits.
pub struct Import {
    config: BrokerConfig,
    source: Source,
    catalog: Catalog,
    opening_report: Report,
    /// Clients look a message id up at the address in it, so records get the new node's.
    store_host: SocketAddr,
    now_millis: i64,
    allow_lost_tail: bool,
}

impl Import {
    /// Locks the old store, and refuses all that can be refused without reading its log.
    pub async fn prepare(config: BrokerConfig, options: Options) -> anyhow::Result<Self> {
        let source = Source::open(&options.root, &options.log_dirs)?;
        let source_dirs = [&options.root].into_iter().chain(&options.log_dirs);
        check_empty(&config, &Vec::from_iter(source_dirs.map(PathBuf::as_path)))?;
        if let Some(peer) = running_peer(&config).await {
            bail!(
                "{} is running at {}, and an import would found a second group beside its own; \
                 import on one node with all others stopped",
                peer.name,
                peer.addr
            );
        }
        let mut report = Report {
            layout: source.log.layout(),
            segment_bytes: source.log.segment_bytes(),
            clean_stop: source.crashed_after_millis.is_none(),
            ..Report::default()
        };
        let catalog = Catalog::of(&source, &mut report)?;
        // Those that the log gives rise to matter more, and are all kept.
        report.warnings.truncate(MAX_CATALOG_WARNINGS);
        Ok(Self {
            catalog,
            opening_report: report,
            store_host: super::store_host(&config).await?,
            now_millis: SystemClock.now_millis(),
            allow_lost_tail: options.allow_lost_tail,
            config,
            source,
        })
    }

    /// Reads, translates and applies it all, and writes nothing.
    pub fn rehearse(&self, mut progress: impl FnMut(Progress)) -> io::Result<Report> {
        let mut image = self.catalog.base.clone();
        translate(self, &mut |batch| {
            progress(self.having_read(batch.read_bytes));
            let frame = Frame {
                id: EntryId {
                    term: TERM,
                    index: image.end.next_index(),
                },
                position: image.end.position,
                payload: batch.payload.clone(),
            };
            batch.check(&image.replay(&frame)?)
        })
    }

    pub async fn run(self, progress: impl FnMut(Progress)) -> anyhow::Result<Report> {
        let fatal = Fatal::default();
        tokio::select! {
            biased;
            cause = fatal.raised() => bail!("cannot write the store: {cause}"),
            written = Arc::new(self).write(fatal.clone(), progress) => written,
        }
    }

    async fn write(
        self: Arc<Self>,
        fatal: Fatal,
        mut progress: impl FnMut(Progress),
    ) -> anyhow::Result<Report> {
        let mut target = Target::create(&self.config, &self.catalog.base, fatal).await?;
        let (import, (sender, mut batches)) = (self.clone(), mpsc::channel(QUEUED_BATCHES));
        let reader = tokio::task::spawn_blocking(move || {
            let gone = |_| io::Error::other("the writer has stopped");
            translate(&import, &mut |it| sender.blocking_send(it).map_err(gone))
        });
        let told = |bytes| progress(self.having_read(bytes));
        target.fill(&mut batches, told).await?;
        let report = reader.await??;
        target.verify(&mut progress).await?;
        assume_identity(&self.config, &target.machine).await?;
        Ok(report)
    }

    fn having_read(&self, done_bytes: u64) -> Progress {
        let known_bytes = (self.source.queues.reach).saturating_sub(self.source.log.start());
        Progress {
            stage: Stage::Reading,
            done_bytes,
            total_bytes: known_bytes.max(done_bytes),
        }
    }
}
