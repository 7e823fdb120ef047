//! The HA service: judging the nodes that dial in, and streaming the log to slaves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ClassicNode;
use super::history::{Comparison, History};
use super::seat::promotions;
use super::wire::{self, Master, Opening, Purpose, Reader, Transfer, Verdict, Writer};
use crate::codec::invalid_data;
use crate::env::{Listener, Stream, blocking};
use crate::replication::packet::{Packet, frame_parts};
use crate::store::log::{Boundary, Position};
use crate::store::small_file::SmallFile;

const MAX_CONNECTIONS: usize = 64;
const MAX_REPORT_BYTES: usize = 64;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

impl ClassicNode {
    /// A slave listens too, as it may be promoted.
    pub(super) async fn serve(self: Arc<Self>, mut listener: Box<dyn Listener>) {
        let mut connections = JoinSet::new();
        for link in 0.. {
            let accepted = listener.accept().await;
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok(stream) if connections.len() < MAX_CONNECTIONS => {
                    let node = self.clone();
                    connections.spawn(async move {
                        if let Err(cause) = node.converse(link, stream).await {
                            tracing::debug!("an HA connection ended: {cause}");
                        }
                    });
                }
                Ok(_) => {
                    tracing::debug!("turned a slave away: {MAX_CONNECTIONS} connections are open")
                }
                Err(error) => {
                    tracing::warn!("cannot accept a slave: {error}");
                    sleep(ACCEPT_RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn converse(&self, link: u64, stream: Stream) -> io::Result<()> {
        let (mut reader, mut writer) = wire::split(stream);
        let Packet {
            head, attachment, ..
        } = reader.greeting::<Opening>().await?;
        let verdict = match (self.as_master(), &head.purpose) {
            _ if head.broker_name != self.broker_name => {
                Verdict::Refused(format!("its brokerName is {:?}", self.broker_name))
            }
            (None, _) => Verdict::Refused("it is a slave itself".into()),
            (Some(_), Purpose::Note) => match self.listener.get() {
                Some(listener) if listener(attachment).await.is_some() => Verdict::NoteTaken,
                _ => Verdict::Refused("it could not take the note".into()),
            },
            (Some(master), Purpose::Follow { history, .. } | Purpose::Compare(history)) => {
                self.judge(master, history).await?
            }
        };
        writer.greet(&verdict, Vec::new()).await?;
        let (Verdict::Follow(_), Purpose::Follow { store_id, history }) = (verdict, head.purpose)
        else {
            return Ok(());
        };

        tracing::info!("a slave follows from position {}", history.end.position);
        let mut roles = self.role.subscribe();
        let ended = tokio::select! {
            ended = self.stream_log(&mut writer, history.end) => ended,
            ended = self.take_reports(&mut reader, link, store_id) => ended,
            _ = roles.wait_for(|role| !role.leads()) => Ok(()),
        };
        self.slaves.remove(link);
        ended.inspect_err(|cause| tracing::warn!("lost a slave: {cause}"))
    }

    /// Only a promotion can ask a node to give entries up. A master that has lost its store, or
    /// got an old copy of it, must not.
    async fn judge(&self, master: Master, theirs: &History) -> io::Result<Verdict> {
        let log = self.log.machine.log();
        Ok(match theirs.compare_with(log).await? {
            Comparison::Behind => Verdict::Follow(master),
            Comparison::Departs(index)
                if promotions(master.epoch) > promotions(theirs.last_epoch()).max(1) =>
            {
                Verdict::Forked { master, index }
            }
            Comparison::Departs(index) => Verdict::Refused(format!(
                "it lacks this node's entries from index {index} on; promote this node, or empty its store"
            )),
        })
    }

    /// Sends only what is synced, so a master that loses power is never behind a slave. With
    /// ASYNC_FLUSH it asks for the syncs.
    async fn stream_log(&self, writer: &mut Writer, mut sent: Boundary) -> io::Result<()> {
        let (machine, log) = (&self.log.machine, self.log.machine.log());
        let mut pause_until = Instant::now();
        loop {
            if sent.next_index() < log.start().next_index() {
                let base = machine.base_anchor().await?;
                let base = base.ok_or_else(|| invalid_data("the base anchor is missing"))?;
                sent = base.end;
                let file = blocking(move || Ok(Bytes::from(base.to_bytes()))).await?;
                writer.send(&Transfer::Base, vec![file]).await?;
            }
            let mut frames = Vec::new();
            let more = async {
                if self.config.limits_rate {
                    sleep_until(pause_until).await;
                }
                log.wait_written(sent.position + 1).await?;
                log.sync_to(sent.position + 1).await
            };
            if let Ok(synced) = timeout(self.config.heartbeat, more).await {
                synced?;
                let synced = log.synced();
                frames = log
                    .read(sent.next_index()..u64::MAX, self.config.packet_bytes())
                    .await?;
                frames.retain(|frame| frame.end().position <= synced);
                let continues = frames
                    .first()
                    .is_some_and(|first| first.position == sent.position);
                if !continues && sent.next_index() >= log.start().next_index() {
                    return Err(invalid_data(
                        "it named an entry that is not at the position that it named",
                    ));
                }
            }
            if sent.next_index() < log.start().next_index() {
                continue;
            }

            let bytes = frames.iter().flat_map(frame_parts).collect();
            let (from, began) = (sent.position, Instant::now());
            writer.send(&Transfer::Frames(from), bytes).await?;
            sent = frames.last().map_or(sent, |last| last.end());
            if self.config.limits_rate {
                let seconds =
                    (sent.position - from) as f64 / self.config.max_bytes_per_second as f64;
                pause_until = pause_until.max(began) + Duration::from_secs_f64(seconds);
            }
        }
    }

    async fn take_reports(&self, reader: &mut Reader, link: u64, store_id: u64) -> io::Result<()> {
        loop {
            let position: Position = reader
                .receive(MAX_REPORT_BYTES, self.config.patience)
                .await?
                .head;
            if position > self.log.machine.log().synced() {
                return Err(invalid_data(format!(
                    "it claims position {position}, which it was never sent"
                )));
            }
            self.slaves.report(link, store_id, position);
        }
    }
}
