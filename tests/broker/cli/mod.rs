//! The operator's commands, against real servers and stores.

mod backup;
mod dead_letters;
mod groups;
mod import;
mod import_refusals;
mod messages;
mod migrate;
mod restore;
mod security;
mod shell;
mod store;
mod topics;

use serde_json::Value;

use crate::common::daemon::Daemon;
use crate::common::process::keelmq;
use crate::common::wait_until;
use crate::common::wire::Peer;
use crate::support::command::Running;
use crate::support::requests::route;
use crate::support::{name_server, single};

/// A name server and two single nodes, `broker-a` and `broker-b`. Both have the topic `T`.
struct Site {
    a: Peer,
    b: Peer,
    brokers: [Daemon; 2],
    names: Daemon,
}

impl Site {
    fn start(settings: &str) -> Self {
        let names = name_server();
        let start = |name| {
            single(&format!(
                "namesrvAddr={} brokerName={name} {settings}",
                names.addr()
            ))
        };
        let [(first, a), (second, b)] = ["broker-a", "broker-b"].map(start);
        wait_for_route(&names, 2);
        Self {
            a,
            b,
            brokers: [first, second],
            names,
        }
    }

    fn launch(&self, words: &str) -> Running {
        via(&self.names, words)
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        self.launch(words).succeeds()
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"))).unwrap()
    }

    /// The bodies of the messages that a command lists.
    #[track_caller]
    fn bodies(&self, words: &str) -> Vec<String> {
        let messages = json_lines(&self.run(&format!("{words} --json")));
        messages
            .iter()
            .map(|it| it["body"].as_str().unwrap().into())
            .collect()
    }
}

fn via(names: &Daemon, words: &str) -> Running {
    Running::client(&format!("{words} -n {}", names.addr()))
}

/// A command that needs no server, run in the node's directory.
fn beside(node: &Daemon, words: &str) -> Running {
    Running::spawn(keelmq().args(words.split(' ')).current_dir(node.path("")))
}

fn wait_for_route(names: &Daemon, groups: usize) {
    wait_until("the route of T", || {
        let route = names.connect().call(&route("T"));
        route.code() == 0
            && String::from_utf8_lossy(&route.body)
                .matches("readQueueNums")
                .count()
                == groups
    });
}

#[track_caller]
fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// One key of each object of an array.
#[track_caller]
fn each(array: &Value, key: &str) -> Value {
    array
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it[key].clone())
        .collect()
}

/// Returns the time once the clock has moved on, so that what is stored next is later than what was.
fn next_millisecond() -> i64 {
    let now = || chrono::Utc::now().timestamp_millis();
    let before = now();
    wait_until("the clock to move", || now() > before);
    before + 1
}

fn rfc3339(millis: i64) -> String {
    chrono::DateTime::from_timestamp_millis(millis)
        .unwrap()
        .to_rfc3339()
}
