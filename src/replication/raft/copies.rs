//! The peers as a source of good copies for a damaged log.

use std::sync::Weak;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};

use super::RaftNode;
use super::messages::Request;
use super::network::Channel;
use crate::store::log::{Frame, Replicas};

/// Weak, because the node owns the log that holds this.
pub struct Peers(pub Weak<RaftNode>);

impl Replicas for Peers {
    fn frames_from(&self, index: u64) -> BoxFuture<'_, Vec<Vec<Frame>>> {
        Box::pin(async move {
            let Some(node) = self.0.upgrade() else {
                return Vec::new();
            };
            let own = node.roster.hello().seat.map(|seat| seat.node);
            let others = node
                .roll
                .borrow()
                .addresses
                .clone()
                .into_keys()
                .filter(|&peer| Some(peer) != own);
            let calls = others.map(|peer| {
                node.link(peer, Channel::Repairs)
                    .call(Request::Frames { index }, Vec::new())
            });
            let frames = |mut bytes: Bytes| {
                std::iter::from_fn(move || Frame::decode(&mut bytes).ok()).collect()
            };
            join_all(calls)
                .await
                .into_iter()
                .flatten()
                .map(|answer| frames(answer.attachment))
                .collect()
        })
    }
}
