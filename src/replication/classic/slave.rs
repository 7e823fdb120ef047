//! Following a master, and finding out that one has been replaced.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::ClassicNode;
use super::history::History;
use super::seat::Post;
use super::wire::{
    self, GREETING_TIMEOUT, Master, Opening, Purpose, Reader, Transfer, Verdict, Writer,
};
use crate::codec::invalid_data;
use crate::env::blocking;
use crate::replication::packet::{MAX_PACKET_BYTES, Packet};
use crate::state::Image;
use crate::store::log::Frame;
use crate::store::small_file::SmallFile;

const REDIAL_PAUSE: Duration = Duration::from_millis(250);

pub fn forked(index: u64) -> String {
    format!(
        "this store's entries from index {index} on are not in the log of the master that was promoted since; \
         run `keelmq store rejoin -c FILE` to set them aside, and start the broker again"
    )
}

impl ClassicNode {
    pub(super) async fn dial(
        &self,
        purpose: Purpose,
        attachment: Vec<Bytes>,
    ) -> io::Result<(Verdict, Reader, Writer)> {
        let addr = self.master_addr.borrow().clone();
        let addr = addr.ok_or_else(|| {
            io::Error::other("no name server has named one, and haMasterAddress is not set")
        })?;
        let exchange = async {
            let stream = timeout(GREETING_TIMEOUT, self.env.net.connect(&addr)).await??;
            let (mut reader, mut writer) = wire::split(stream);
            let opening = Opening {
                broker_name: self.broker_name.clone(),
                purpose,
            };
            writer.greet(&opening, attachment).await?;
            match reader.greeting().await?.head {
                Verdict::Refused(cause) => Err(io::Error::other(cause)),
                verdict => Ok((verdict, reader, writer)),
            }
        };
        exchange
            .await
            .map_err(|cause| io::Error::new(cause.kind(), format!("{addr}: {cause}")))
    }

    /// Never returns.
    pub(super) async fn keep_following(&self) {
        let (mut addrs, mut roles) = (self.master_addr.subscribe(), self.role.subscribe());
        let mut last_failure = String::new();
        loop {
            if self.as_master().is_some() {
                // Names come only from a name server that has turned this master away.
                let _ = addrs.changed().await;
                if let Err(cause) = self.step_down_if_replaced().await {
                    tracing::warn!("cannot compare logs with the other master: {cause}");
                }
                continue;
            }
            addrs.mark_unchanged();
            let attempt = async {
                let _following = self.following.lock().await;
                self.follow().await
            };
            let failure = tokio::select! {
                Err(cause) = attempt => Some(cause.to_string()),
                () = self.promoting.notified() => None,
                _ = addrs.changed() => None,
            };
            let was_linked = self.linked.swap(false, Ordering::Relaxed);
            if let Some(failure) = failure.filter(|failure| was_linked || *failure != last_failure)
            {
                tracing::warn!("cannot follow a master; retrying: {failure}");
                last_failure = failure;
            }
            let _ = timeout(REDIAL_PAUSE, roles.wait_for(|role| role.leads())).await;
        }
    }

    async fn step_down_if_replaced(&self) -> io::Result<()> {
        let history = History::of(self.log.machine.log()).await?;
        if let (Verdict::Follow(other) | Verdict::Forked { master: other, .. }, ..) =
            self.dial(Purpose::Compare(history), Vec::new()).await?
            && self.as_master().is_some_and(|own| own.epoch < other.epoch)
        {
            tracing::warn!("another master has been promoted; this one becomes its slave");
            self.serve_under(other, None).await?;
        }
        Ok(())
    }

    async fn serve_under(&self, master: Master, fork: Option<u64>) -> io::Result<()> {
        let broker_id = match self.config.broker_id {
            0 => master.spare_id.max(1),
            own => own,
        };
        self.change_seat(|seat| {
            seat.known_epoch = seat.known_epoch.max(master.epoch);
            (seat.post, seat.master_waits, seat.fork) =
                (Post::Slave { broker_id }, master.waits, fork);
        })
        .await
    }

    async fn follow(&self) -> io::Result<()> {
        if self.as_master().is_some() {
            return Err(io::Error::other("this node has been promoted"));
        }
        self.settle().await;
        let history = History::of(self.log.machine.log()).await?;
        let store_id = self.log.machine.dir().store_id;
        match self
            .dial(Purpose::Follow { store_id, history }, Vec::new())
            .await?
        {
            (Verdict::Follow(master), mut reader, mut writer) => {
                self.serve_under(master, None).await?;
                self.linked.store(true, Ordering::Relaxed);
                tracing::info!(
                    "following the master from position {}",
                    self.log.machine.log().end().position
                );
                tokio::try_join!(
                    self.take_log(&mut reader),
                    self.report_progress(&mut writer)
                )
                .map(drop)
            }
            (Verdict::Forked { master, index }, ..) => {
                self.serve_under(master, Some(index)).await?;
                self.env.fatal.raise(forked(index));
                sleep(Duration::MAX).await;
                Ok(())
            }
            (other, ..) => Err(invalid_data(format!("the master answered {other:?}"))),
        }
    }

    async fn take_log(&self, reader: &mut Reader) -> io::Result<()> {
        let machine = &self.log.machine;
        loop {
            let Packet {
                head,
                mut attachment,
                ..
            } = reader
                .receive(MAX_PACKET_BYTES, self.config.patience)
                .await?;
            let end = machine.log().end();
            match head {
                Transfer::Frames(position) if position != end.position => {
                    let ends = end.position;
                    return Err(invalid_data(format!(
                        "the master sent position {position}, but the log ends at {ends}"
                    )));
                }
                Transfer::Frames(_) => {
                    while !attachment.is_empty() {
                        self.log.copy(Frame::decode(&mut attachment)?).await?;
                    }
                }
                Transfer::Base => {
                    let base = blocking(move || Image::from_bytes(&attachment)).await?;
                    if base.end.next_index() <= end.next_index() {
                        return Err(invalid_data(
                            "the master sent a base anchor that is not ahead",
                        ));
                    }
                    self.install(base).await?;
                }
            }
        }
    }

    /// Waits until all that came from a master has taken effect.
    pub(super) async fn settle(&self) {
        let _installing = self.installing.lock().await;
        self.log.settle().await;
    }

    /// Goes through even if the link is given up meanwhile.
    async fn install(&self, base: Image) -> io::Result<()> {
        self.log.settle().await;
        let (machine, fatal) = (self.log.machine.clone(), self.env.fatal.clone());
        let installing = self.installing.clone().lock_owned().await;
        let install = async move {
            let start = base.end;
            let steps = async {
                machine.install(base).await?;
                machine.log().purge(start).await
            };
            if let Err(error) = steps.await {
                fatal.raise(format!(
                    "cannot take over the master's base anchor: {error}"
                ));
            }
            drop(installing);
        };
        Ok(tokio::spawn(install).await?)
    }

    /// What is applied has been written, and with SYNC_FLUSH, synced.
    async fn report_progress(&self, writer: &mut Writer) -> io::Result<()> {
        let mut applied = self.log.machine.watch_applied();
        loop {
            let position = applied.borrow_and_update().position;
            writer.send(&position, Vec::new()).await?;
            let _ = timeout(self.config.heartbeat, applied.changed()).await;
        }
    }
}
