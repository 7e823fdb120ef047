//! Good copies of what a node's disk has damaged: giving them to peers, and asking for them.
//!
//! They are served from the files alone, so a node that waits for a repair of its own still
//! helps the others with theirs.

use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;

use super::RaftNode;
use super::link::Answer;
use super::log_store::READ_BYTES;
use super::messages::{Request, Response};
use super::network::Channel;
use super::service::Reply;
use crate::env::blocking;
use crate::replication::packet::frame_parts;
use crate::state::{self, Image};
use crate::store::Directory;
use crate::store::log::{self, Frame, Position, Replicas};
use crate::store::small_file::SmallFile;

/// `committed` must date from before the call: what lies beyond it may change during the read.
pub async fn give_frames(
    dir: Arc<Directory>,
    from: Position,
    committed: Position,
) -> io::Result<Reply> {
    let frames = blocking(move || Ok(log::stored_frames(&dir, from, READ_BYTES))).await?;
    let parts = frames.iter().flat_map(frame_parts).collect();
    Ok((Response::Frames { committed }, parts))
}

pub async fn give_base(dir: Arc<Directory>, reaching: Position) -> io::Result<Reply> {
    blocking(move || {
        Ok(match state::read_base(&dir) {
            Ok(Some(base)) if base.end.position >= reaching => {
                (Response::Done, vec![base.to_bytes().into()])
            }
            _ => (Response::Declined("no such base".into()), Vec::new()),
        })
    })
    .await
}

pub fn frames_in(mut attachment: Bytes) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || Frame::decode(&mut attachment).ok())
}

pub async fn base_in(answer: Answer) -> Option<Image> {
    let decoded = blocking(move || Image::from_bytes(&answer.attachment));
    decoded.await.ok()
}

/// The first thing that any of `asked` comes back with, so that a silent peer costs no time.
pub async fn first_found<T>(
    asked: impl Iterator<Item = impl Future<Output = Option<T>>>,
) -> Option<T> {
    let mut asked: FuturesUnordered<_> = asked.collect();
    loop {
        if let Some(found) = asked.next().await? {
            return Some(found);
        }
    }
}

impl RaftNode {
    /// The other members, as far as this node knows.
    pub(super) fn others(&self) -> Vec<u64> {
        let own = self.roster.hello().seat.map(|seat| seat.node);
        let roll = self.roll.borrow();
        let members = roll.addresses.keys().copied();
        members.filter(|&node| Some(node) != own).collect()
    }
}

/// Weak, because the node owns the log that holds this.
pub struct Peers(pub Weak<RaftNode>);

impl Replicas for Peers {
    fn frames_from(&self, from: Position) -> BoxFuture<'_, Vec<Vec<Frame>>> {
        Box::pin(async move {
            let Some(node) = self.0.upgrade() else {
                return Vec::new();
            };
            let calls = node.others().into_iter().map(|peer| {
                node.link(peer, Channel::Repairs)
                    .call(Request::Frames { from }, Vec::new())
            });
            let answers = join_all(calls).await.into_iter().flatten();
            answers
                .map(|answer| frames_in(answer.attachment).collect())
                .collect()
        })
    }
}
