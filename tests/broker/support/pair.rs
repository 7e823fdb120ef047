//! A master and its slaves, which find it through a name server.

use serde_json::json;

use super::requests::put_topic;
use super::{name_server, status};
use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Request;

pub struct Pair {
    pub names: Daemon,
    pub master: Daemon,
    pub slave: Daemon,
    settings: String,
}

/// A row of the node's runtime information, or nothing.
pub fn figure(node: &Daemon, key: &str) -> String {
    let report = node.connect().call(&Request::new(28, json!({}))).ok();
    report.json()["table"][key]
        .as_str()
        .unwrap_or_default()
        .into()
}

pub fn wait_for_slaves(master: &Daemon, count: usize) {
    wait_until("the slaves to connect", || {
        figure(master, "slavesConnected") == count.to_string()
    });
}

/// Waits until `slave` has applied all of the master's log, and checks that both agree.
#[track_caller]
pub fn catch_up(slave: &Daemon, master: &Daemon) {
    wait_until("the slave to catch up", || {
        let (theirs, ours) = (status(master), status(slave));
        let level =
            theirs.last_index == ours.applied_index && theirs.applied_index == ours.applied_index;
        level && (theirs.log_end, theirs.digest) == (ours.log_end, ours.digest)
    });
}

fn node(role: &str, id: u32, settings: &str) -> Daemon {
    let mut node = Daemon::broker();
    node.set(&format!("brokerRole={role} brokerId={id} {settings}"))
        .start();
    node
}

impl Pair {
    /// Both have the topic `T`, with two queues.
    pub fn start(role: &str, settings: &str) -> Self {
        let names = name_server();
        let settings = format!(
            "namesrvAddr={} leaderWaitMillis=50000 slaveTimeout=50000 flushIntervalCommitLog=10 {settings}",
            names.addr()
        );
        let (master, slave) = (node(role, 0, &settings), node("SLAVE", 1, &settings));
        master.connect().call(&put_topic("T", 2)).ok();
        wait_for_slaves(&master, 1);
        catch_up(&slave, &master);
        Self {
            names,
            master,
            slave,
            settings,
        }
    }

    pub fn another_slave(&self, id: u32) -> Daemon {
        node("SLAVE", id, &self.settings)
    }
}
