//! Two repairs for which a running node needs a peer's base anchor.
//!
//! A base is the committed state at one entry, so any peer's will do if it is late enough.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::RaftNode;
use super::copies::{base_in, first_found};
use super::messages::Request;
use super::network::Channel;
use crate::env::blocking;
use crate::state::{self, Image};
use crate::store::log::Position;
use crate::store::meters::Part;

/// So that damage is found while a peer has a good copy, and before a follower needs one.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl RaftNode {
    /// Replaces the base whenever it cannot be read. Returns only if it cannot be written.
    pub(super) async fn keep_base_whole(&self) -> io::Result<()> {
        loop {
            let _ = timeout(CHECK_INTERVAL, self.base_unreadable.notified()).await;
            while let Err(cause) = self.machine.base_anchor().await {
                let mended = match self.peers_base(self.machine.base().position).await {
                    Some(copy) => self.machine.mend_base(copy).await?,
                    None => false,
                };
                let meters = &self.machine.dir().meters;
                if mended {
                    meters.repairs.add(Part::Base);
                    tracing::warn!("repaired the base anchor from a peer: {cause}");
                } else {
                    meters.failed_repairs.add(Part::Base);
                    tracing::error!("{cause}; no peer has given a good copy");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Apply cannot pass a damaged entry that the peers have expired, and openraft takes no
    /// snapshot while apply waits. So this saves a base from beyond the damage, and returns the
    /// error that stops the node. Its next start goes on from that base.
    pub(super) async fn skip_expired_damage(&self) -> io::Result<()> {
        let mut stuck = self.apply_stuck_at.subscribe();
        while stuck.changed().await.is_ok() {
            let damage = *stuck.borrow_and_update();
            let reaching = damage.max(self.machine.base().position) + 1;
            if let Some(base) = self.peers_base(reaching).await {
                let dir = Arc::clone(self.machine.dir());
                blocking(move || state::write_base(&dir, &base)).await?;
                return Err(io::Error::other(format!(
                    "the commit log is damaged at position {damage}, which the peers have expired; \
                     start the node again, and it will go on from a peer's base anchor"
                )));
            }
        }
        Ok(())
    }

    async fn peers_base(&self, reaching: Position) -> Option<Image> {
        let ask = |peer| async move {
            let link = self.link(peer, Channel::Anchors);
            let answer = link.call(Request::Base { reaching }, Vec::new()).await;
            base_in(answer.ok()?).await
        };
        first_found(self.others().into_iter().map(ask)).await
    }
}
