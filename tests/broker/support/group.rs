//! A Raft group, of three nodes unless a test adds more.

use std::ops::{Index, IndexMut};

use super::record::Record;
use super::requests::put_topic;
use super::{read_queue_from, status};
use crate::common::daemon::Daemon;
use crate::common::wait_for;

pub struct Group {
    pub nodes: Vec<Daemon>,
}

impl Index<usize> for Group {
    type Output = Daemon;

    fn index(&self, number: usize) -> &Daemon {
        &self.nodes[number]
    }
}

impl IndexMut<usize> for Group {
    fn index_mut(&mut self, number: usize) -> &mut Daemon {
        &mut self.nodes[number]
    }
}

pub fn others(number: usize) -> [usize; 2] {
    [(number + 1) % 3, (number + 2) % 3]
}

impl Group {
    /// Starts no node.
    pub fn configure(settings: &str) -> Self {
        let mut nodes = [(); 3].map(|()| Daemon::broker());
        let peers = [0, 1, 2].map(|number| format!("n{number}-{}", nodes[number].peer_addr()));
        let peers = peers.join(";");
        for (number, node) in nodes.iter_mut().enumerate() {
            node.set(&format!(
                "enableDLegerCommitLog=true dLegerPeers={peers} dLegerSelfId=n{number} {settings}"
            ));
        }
        Self {
            nodes: nodes.into(),
        }
    }

    /// Every node has the topic `T`, with two queues.
    pub fn start(settings: &str) -> Self {
        let mut group = Self::configure(settings);
        group.start_stopped();
        group[0].connect().insist(&put_topic("T", 2)).ok();
        group.converge();
        group
    }

    /// Starts one more node, which is not yet a member. Returns its entry in `dLegerPeers`.
    pub fn start_newcomer(&mut self) -> String {
        let (mut node, number) = (Daemon::broker(), self.nodes.len());
        let entry = format!("n{number}-{}", node.peer_addr());
        let peers = self[number - 1].setting("dLegerPeers");
        node.set(&format!(
            "enableDLegerCommitLog=true dLegerPeers={peers};{entry} dLegerSelfId=n{number}"
        ));
        node.start();
        self.nodes.push(node);
        entry
    }

    pub fn start_stopped(&mut self) {
        let stopped = self.nodes.iter_mut().filter(|node| !node.is_running());
        stopped.for_each(Daemon::start);
    }

    pub fn three(&self) -> [&Daemon; 3] {
        [0, 1, 2].map(|number| &self[number])
    }

    fn running(&self) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&number| self[number].is_running())
            .collect()
    }

    /// The node that led a moment ago. No node may be paused.
    #[track_caller]
    pub fn leader(&self) -> usize {
        self.leader_among(&self.running())
    }

    #[track_caller]
    pub fn leader_among(&self, numbers: &[usize]) -> usize {
        wait_for("a leader", || {
            let statuses = numbers
                .iter()
                .map(|&number| (number, status(&self[number])));
            let newest = statuses.max_by_key(|(_, status)| (status.term, status.role == "leader"));
            newest.and_then(|(number, status)| (status.role == "leader").then_some(number))
        })
    }

    /// Waits until the running nodes have applied one leader's whole log, and checks that they
    /// came to the same state.
    #[track_caller]
    pub fn converge(&self) {
        let statuses = wait_for("the nodes to catch up", || {
            let running = self.running().into_iter();
            let all: Vec<_> = running.map(|number| status(&self[number])).collect();
            let leader = all.iter().find(|status| status.role == "leader")?;
            let goal = (leader.term, leader.last_index, leader.last_index);
            let level = all
                .iter()
                .all(|it| (it.term, it.last_index, it.applied_index) == goal);
            level.then_some(all)
        });
        let state = |number: usize| (&statuses[number].digest, statuses[number].log_end);
        let same = (1..statuses.len()).all(|number| state(number) == state(0));
        assert!(same, "{statuses:#?}");
    }

    /// A queue of `T`, which every running node must serve alike.
    #[track_caller]
    pub fn agreed_queue(&self, queue: u32) -> Vec<Record> {
        self.agreed_queue_from(queue, 0)
    }

    #[track_caller]
    pub fn agreed_queue_from(&self, queue: u32, start: u64) -> Vec<Record> {
        // A write whose outcome was unknown may still land between two nodes' reads.
        let mut copies = wait_for("the queue to stop growing", || {
            self.converge();
            let running = self.running().into_iter();
            let read = |number| read_queue_from(&self[number], "T", queue, start);
            let copies: Vec<_> = running.map(read).collect();
            let level = copies.iter().all(|copy| copy.len() == copies[0].len());
            level.then_some(copies)
        });
        let first = copies.remove(0);
        for (ours, theirs) in copies.iter().flat_map(|copy| first.iter().zip(copy)) {
            assert_eq!(ours, theirs);
        }
        first
    }

    /// The bodies in queue 0, without the repeats that retries make.
    #[track_caller]
    pub fn agreed_bodies(&self) -> Vec<String> {
        let mut bodies: Vec<_> = self.agreed_queue(0).iter().map(Record::text).collect();
        bodies.dedup();
        bodies
    }
}
