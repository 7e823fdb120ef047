//! Notes from one node's broker to the others', which do not go through the log.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{join_all, ready};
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

    /// Passes over the nodes that gave no report, so that a dead one delays no caller.
    pub(super) async fn inquire(&self, note: Bytes) -> Vec<Bytes> {
        let others: Vec<_> = self.reports.borrow().keys().copied().collect();
        let ask = |node| (self.link(node, Channel::Notes)).call(Request::Note, vec![note.clone()]);
        let answers = join_all(others.into_iter().map(ask))
            .await
            .into_iter()
            .flatten();
        let taken = answers.filter(|answer| matches!(answer.head, Response::Done));
        taken.map(|answer| answer.attachment).collect()
    }

    pub(super) async fn hear(&self, note: Bytes) -> (Response, Vec<Bytes>) {
        if let Some(listener) = self.listener.get()
            && let Some(answer) = listener(note).await
        {
            return (Response::Done, vec![answer]);
        }
        let declined = Response::Declined("the note is not for this node".into());
        (declined, Vec::new())
    }
}
