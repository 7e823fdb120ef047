//! Notes from one node's broker to the others', which do not go through the log.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::ready;
use futures_util::stream::FuturesUnordered;

use super::RaftNode;
use super::messages::{Request, Response};
use super::network::Channel;

impl RaftNode {
    pub(super) async fn relay(&self, note: Bytes) -> bool {
        let own = self.raft.get().map(|raft| *raft.node_id());
        let members: Vec<_> = self.roll.borrow().addresses.keys().copied().collect();
        let tell = async |node| {
            let link = self.link(node, Channel::Notes);
            let answer = link.call(Request::Note, vec![note.clone()]).await;
            answer.is_ok_and(|answer| matches!(answer.head, Response::Done))
        };
        let others = members.into_iter().filter(|&node| Some(node) != own);
        others
            .map(tell)
            .collect::<FuturesUnordered<_>>()
            .any(ready)
            .await
    }

    pub(super) async fn hear(&self, note: Bytes) -> Response {
        match self.listener.get() {
            Some(listener) if listener(note).await => Response::Done,
            _ => Response::Declined("the note is not for this node".into()),
        }
    }
}
