//! What brokers of one group tell each other outside the log.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Broker;
use super::admin::Errand;
use crate::codec;
use crate::state::OffsetCommit;

/// Grows only at the end.
#[derive(Serialize, Deserialize)]
pub enum Note {
    /// A record, for a requester that may be connected to the other node.
    Reply(Bytes),
    /// From a slave to its master.
    Offsets(Vec<OffsetCommit>),
    Errand(Errand),
}

impl Broker {
    /// Returns whether another node took the note.
    pub(super) async fn tell_others(&self, note: &Note) -> bool {
        self.replicator
            .tell_others(codec::encode(note).into())
            .await
    }

    pub(super) fn listen_to_others(self: &Arc<Self>) {
        let broker = Arc::downgrade(self);
        self.replicator.listen(Box::new(move |note| {
            let broker = broker.upgrade();
            Box::pin(async move {
                let broker = broker?;
                let taken = match codec::decode(&note).ok()? {
                    Note::Reply(record) => broker.push_reply(&record).await,
                    Note::Offsets(commits) => broker.advance_offsets(commits).await.is_ok(),
                    Note::Errand(errand) => return broker.run_errand(errand).await,
                };
                taken.then(Bytes::new)
            })
        }));
    }
}
