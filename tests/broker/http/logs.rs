//! The log's two forms, and its silence.

use serde_json::Value;

use super::client::*;
use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::support::requests::*;
use crate::support::{BRIEF_RETENTION, name_server, outlast_retention, status};

#[test]
fn every_line_is_json_on_request_warnings_and_the_last_error_too() {
    let mut broker = Daemon::broker();
    broker.run_under(&["env", "KEELMQ_LOG_FORMAT=JSON"]);
    broker.set("timerPrecisionMs=1000").start();
    broker.stop();
    let good_run = broker.log();
    broker.run_under(&["env", "KEELMQ_LOG_FORMAT=json", "RUST_LOG=off"]);
    let bad_run = broker.set("listenPort=\"}").try_start().unwrap_err();

    let parse = |line: &str| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"));
    let lines: Vec<Value> = (good_run + &bad_run).lines().map(parse).collect();
    for (level, text) in [
        ("WARN", "timerPrecisionMs: inert"),
        ("INFO", "is serving clients"),
        ("ERROR", "listenPort"),
    ] {
        let says = |line: &Value| {
            let message = line["message"].as_str().unwrap();
            line["level"] == level && message.contains(text) && line["timestamp"].is_string()
        };
        assert!(lines.iter().any(says), "{text}: {lines:?}");
    }
}

#[test]
fn a_sound_group_logs_nothing_while_it_works() {
    let names = name_server();
    let group = group(&format!(
        "namesrvAddr={} registerNameServerPeriod=50 checkpointIntervalMillis=50 {BRIEF_RETENTION}",
        names.addr()
    ));
    let logs = || {
        let nodes = group.nodes.iter().chain([&names]);
        nodes.map(Daemon::log).collect::<Vec<_>>()
    };
    // A busy machine may bring an election, which is worth its lines. Nothing else may recur.
    wait_until("a round of work that adds no line", || {
        let (before, leader) = (logs(), &group[group.leader()]);
        let term = status(leader).term;
        outlast_retention(leader);
        for node in group.three() {
            let mut peer = node.connect();
            peer.insist(&heartbeat("c", "G", "CLUSTERING", "*")).ok();
            peer.insist(&send("T", 0, "a")).ok();
            peer.insist(&pull("T", 0, 0));
            peer.insist(&commit_offset("T", 1)).ok();
            for path in ["/livez", "/readyz", "/leaderz", "/metrics", "/", "/absent"] {
                get(node, path);
            }
        }
        status(leader).term == term && logs() == before
    });
    let all = logs().concat();
    assert!(
        all.contains("is serving clients") && !all.contains("ERROR"),
        "{all}"
    );
}
