//! `keelmq backup`: copying broker groups while they run, and making a store of such a copy.
//!
//! Invariant: a file has its final name only once it is synced, and has been read back and
//! replayed to the digest that the broker gave.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::{Bytes, BytesMut};
use indicatif::HumanBytes;
use serde::Serialize;

use super::brokers::{Brokers, Scope};
use super::exit::Exit;
use super::output::{Format, Row, byte_bar, time};
use super::session::Session;
use super::store::Settings;
use super::{logging, notice};
use crate::config::{BrokerConfig, Mode};
use crate::env::{Disk, OsDisk};
use crate::protocol::Command;
use crate::protocol::codes::{request, response};
use crate::remoting::tls::Connector;
use crate::server::backup::{self, Backup, Header};
use crate::state::Image;
use crate::store::log::Frame;
use crate::store::small_file::SmallFile;

/// How often retention may overtake one group's copy.
const MAX_ATTEMPTS: u32 = 10;
/// For a part, which may come from a cold disk over a slow link.
const PART_PATIENCE: Duration = Duration::from_secs(20);
/// No entry and no base anchor is larger.
const MAX_PIECE_BYTES: usize = 1 << 30;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keelmq backup create /backups/monday
  keelmq backup verify /backups/monday/broker-a.backup
  keelmq backup restore /backups/monday/broker-a.backup -c broker.conf")]
pub enum Action {
    /// Copy each running broker group into DIR/<brokerName>.backup
    #[command(after_help = "\
A backup holds all that its group had acknowledged when the command began. It replaces no file.
A group that is wholly down is not registered, and is left out unless --broker-name asks for it.

Examples:
  keelmq backup create /backups/monday
  keelmq backup create /backups/monday --broker 10.0.0.3:10911     from a follower")]
    Create {
        /// Created if need be
        dir: PathBuf,
        /// Copy from this node; spares asking a name server
        #[arg(long, value_name = "HOST:PORT", conflicts_with = "broker_name")]
        broker: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Check that a backup is whole and sound
    #[command(after_help = "Example:\n  keelmq backup verify /backups/monday/broker-a.backup")]
    Verify {
        /// The backup
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Make a new store of a backup
    #[command(after_help = "\
For a Raft group, stop every node and move its store away, and restore on one node only. Start that
one first, then the others, and run `keelmq member add` for each.

Example:
  keelmq backup restore /backups/monday/broker-a.backup -c broker.conf")]
    Restore {
        /// The backup
        file: PathBuf,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::Create { dir, broker, scope } => create(&dir, broker, scope).await,
        Action::Verify { file, format } => format.print_rows(&[verify(&file)?]),
        Action::Restore {
            file,
            settings,
            format,
        } => restore(&file, &settings, format).await,
    }
}

#[derive(Serialize)]
struct Summary {
    broker: String,
    taken_ms: i64,
    log_bytes: u64,
    last_index: u64,
    digest: String,
    file: String,
}

impl Row for Summary {
    const HEADINGS: &[&str] = &["BROKER", "TAKEN", "LAST", "DIGEST", "FILE", "SIZE"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.broker.clone(),
            time::show(self.taken_ms),
            self.last_index.to_string(),
            self.digest.clone(),
            self.file.clone(),
            HumanBytes(self.log_bytes).to_string(),
        ]
    }
}

fn unusable(file: &Path) -> impl FnOnce(io::Error) -> anyhow::Error {
    move |error| Exit::of_file(&error).because(format_args!("{}: {error}", file.display()))
}

fn open(file: &Path) -> anyhow::Result<Backup<BufReader<File>>> {
    Backup::open(file).map_err(unusable(file))
}

fn verify(file: &Path) -> anyhow::Result<Summary> {
    let backup = open(file)?;
    let bar = byte_bar("verifying", backup.header.log_bytes);
    let (header, image) = backup
        .verify(|bytes| bar.inc(bytes))
        .map_err(unusable(file))?;
    Ok(Summary {
        broker: header.broker_name,
        taken_ms: header.taken_millis,
        log_bytes: header.log_bytes,
        last_index: image.index(),
        digest: format!("{:016x}", header.digest),
        file: file.display().to_string(),
    })
}

async fn restore(file: &Path, settings: &Settings, format: Format) -> anyhow::Result<()> {
    let config = settings.load()?;
    let backup = open(file)?;
    backup::check_target(&config, &backup.header).await?;
    check_unregistered(&config).await?;
    // So that a bad file leaves no store behind.
    let summary = verify(file)?;
    let bar = byte_bar("restoring", summary.log_bytes);
    backup::restore(&config, backup, |bytes| bar.inc(bytes)).await?;
    drop(bar);
    format.print_rows(&[summary])?;
    explain_joining(&config);
    Ok(())
}

/// Says how the other nodes get to the data that this one was given.
pub fn explain_joining(config: &BrokerConfig) {
    if let Mode::Raft(raft) = &config.mode {
        notice("start this node first, then the others with empty stores, and run:");
        for peer in raft.others() {
            notice(format_args!(
                "  keelmq member add {}-{}",
                peer.name, peer.addr
            ));
        }
    }
}

/// A restored or imported node claims the lead at its name servers, which would depose a live group.
pub async fn check_unregistered(config: &BrokerConfig) -> anyhow::Result<()> {
    for addr in &config.namesrv_addrs {
        let mut session = Session::new(vec![addr.clone()], Duration::ZERO);
        session.options.tls = Connector::for_registration(&config.tls).await?;
        match session.cluster_info().await {
            Ok(info) => ensure!(
                !info.broker_addr_table.contains_key(&config.broker_name),
                "{:?} is registered at {addr}, and this node would displace it; \
                 stop all its nodes, or give a trial a name server of its own",
                config.broker_name
            ),
            // It may have been lost with the group, or be embedded in its nodes.
            Err(cause) => {
                logging::warning(format_args!("cannot check that the group is down: {cause}"))
            }
        }
    }
    Ok(())
}

async fn create(dir: &Path, node: Option<String>, scope: Scope) -> anyhow::Result<()> {
    let brokers = scope.connect().await?;
    let sources = match node {
        Some(addr) => vec![Source::Node(addr)],
        None => brokers
            .names()
            .await?
            .into_iter()
            .map(Source::Group)
            .collect(),
    };
    OsDisk.create_dir(dir)?;
    let (mut done, mut failure) = (Vec::new(), None::<anyhow::Error>);
    for source in sources {
        let copier = Copier {
            brokers: &brokers,
            source,
        };
        // One group that is down must not cost the others their backups.
        match copier.back_up(dir).await {
            Ok(summary) => done.push(summary),
            Err(error) => {
                if let Some(earlier) = failure.replace(error) {
                    logging::error(format_args!("{earlier:#}"));
                }
            }
        }
    }
    if !done.is_empty() {
        scope.format.print_rows(&done)?;
    }
    failure.map_or(Ok(()), Err)
}

enum Source {
    Group(String),
    Node(String),
}

struct Copier<'a> {
    brokers: &'a Brokers,
    source: Source,
}

impl Copier<'_> {
    async fn back_up(&self, dir: &Path) -> anyhow::Result<Summary> {
        let bounds = self.bounds().await?;
        let name = bounds.fields.require("brokerName")?;
        ensure!(!name.contains('/'), "no file can be named after {name:?}");
        let path = dir.join(format!("{name}.backup"));
        let draft = dir.join(format!("{name}.backup.partial"));
        // It holds every message, and users' secrets.
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&draft);
        let mut file = file.with_context(|| format!("cannot create {}", draft.display()))?;
        let locked = file.try_lock();
        locked.with_context(|| format!("another backup is writing {}", draft.display()))?;
        let written = async {
            ensure!(
                !path.exists(),
                "{} exists; choose another directory",
                path.display()
            );
            self.copy_until_whole(&mut file).await?;
            file.sync_all()?;
            let summary = verify(&draft)?;
            OsDisk.rename(&draft, &path)?;
            OsDisk.sync_dir(dir)?;
            let file = path.display().to_string();
            Ok(Summary { file, ..summary })
        };
        let written = written.await.inspect_err(|_| drop(fs::remove_file(&draft)));
        written.with_context(|| format!("no backup of {name:?} was made"))
    }

    async fn copy_until_whole(&self, file: &mut File) -> anyhow::Result<()> {
        for _ in 0..MAX_ATTEMPTS {
            file.set_len(0)?;
            if self.copy(file).await? {
                return Ok(());
            }
            notice("retention overtook the copy; beginning again");
        }
        Err(Exit::Unavailable.because(format_args!(
            "retention overtook the copy {MAX_ATTEMPTS} times; raise fileReservedTime, or use a faster link"
        )))
    }

    /// Returns false if the log was trimmed past what is still to be copied.
    async fn copy(&self, file: &mut File) -> anyhow::Result<bool> {
        let fields = self.bounds().await?.fields;
        let (mut next, end): (u64, u64) = (fields.parse("startIndex")?, fields.parse("endIndex")?);
        let mut base = Bytes::new();
        if next > 0 {
            base = self.piece(ask("base")).await?.unwrap_or_default();
            match Image::from_bytes(&base) {
                Ok(image) if image.end.next_index() == next => {}
                Err(fault) if self.bounds().await?.fields.parse::<u64>("startIndex")? == next => {
                    return Err(Exit::of_file(&fault).because(format_args!("state/base: {fault}")));
                }
                _ => return Ok(false),
            }
        }
        let header = Header {
            broker_name: fields.require("brokerName")?.into(),
            taken_millis: fields.parse("timestamp")?,
            base_bytes: base.len() as u64,
            log_bytes: fields.parse("logBytes")?,
            digest: fields.parse("digest")?,
        };
        file.write_all(&header.framed())?;
        file.write_all(&base)?;
        let bar = byte_bar(header.broker_name, header.log_bytes);
        while next < end {
            let frames = ask("log").with("startIndex", next).with("endIndex", end);
            let Some(mut frames) = self.piece(frames).await? else {
                return Ok(false);
            };
            file.write_all(&frames)?;
            bar.inc(frames.len() as u64);
            loop {
                let index = Frame::decode(&mut frames)?.id.index;
                ensure!(index == next, "the broker gave entry {index} for {next}");
                next += 1;
                if frames.is_empty() {
                    break;
                }
            }
        }
        Ok(true)
    }

    async fn bounds(&self) -> anyhow::Result<Command> {
        Ok(self
            .call(ask("bounds"), Duration::ZERO)
            .await?
            .into_success()?)
    }

    /// Joins its parts. `None` if it has gone.
    async fn piece(&self, request: Command) -> anyhow::Result<Option<Bytes>> {
        let mut piece = BytesMut::new();
        loop {
            let request = request.clone().with("skip", piece.len());
            let response = self.call(request, PART_PATIENCE).await?;
            let response = match response.code {
                response::QUERY_NOT_FOUND => return Ok(None),
                response::ILLEGAL_OPERATION => {
                    return Err(Exit::Damaged.because(response.remark.unwrap_or_default()));
                }
                _ => response.into_success()?,
            };
            piece.extend_from_slice(&response.body);
            if !response.fields.flag("more") {
                return Ok(Some(piece.freeze()));
            }
            ensure!(
                !response.body.is_empty() && piece.len() < MAX_PIECE_BYTES,
                "the broker's answer does not end"
            );
        }
    }

    async fn call(&self, request: Command, hold: Duration) -> anyhow::Result<Command> {
        let session = &self.brokers.session;
        match &self.source {
            Source::Group(name) => {
                let is_final = |response: &Command| {
                    [response::QUERY_NOT_FOUND, response::ILLEGAL_OPERATION]
                        .contains(&response.code)
                };
                self.brokers.call(name, request, hold, is_final).await
            }
            Source::Node(addr) => {
                let attempt = async || session.call(addr, request.clone(), PART_PATIENCE).await;
                session.retrying(attempt).await
            }
        }
    }
}

fn ask(part: &str) -> Command {
    Command::request(request::BACKUP).with("part", part)
}
