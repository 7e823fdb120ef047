//! What Prometheus is told, and that the dashboard, the alerts and the manual agree with it.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use serde_json::json;

use super::client::*;
use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::{Peer, Request};
use crate::support::files::places_of;
use crate::support::pair::wait_for_slaves;
use crate::support::requests::*;
use crate::support::slow_disk::{self, stall};
use crate::support::{outlast_retention, position};

/// Does something of each kind that is counted. Returns the bytes of the three plain messages.
fn exercise(peer: &mut Peer) -> usize {
    let first = peer.call(&send("T", 0, "a")).ok();
    let batch = batch_item(0, "b", "").repeat(2);
    peer.call(&send_batch(0, batch)).ok();
    let bytes = peer.call(&pull("T", 0, 0)).ok().body.len();
    peer.call(&send("T", 9, "refused")).has_code(29);
    peer.call(&send_with("fifo", &[("__SHARDINGKEY", "k")]))
        .ok();
    let late = "late".repeat(1000);
    peer.call(&send_with(&late, &[("DELAY", "18")])).ok();
    for verdict in [8, 12, 12, 0] {
        let half = send_with("half", &[("TRAN_MSG", "true"), ("PGROUP", "P")]);
        let sent = peer.call(&half.with("f", 4)).ok();
        let end = json!({
            "producerGroup": "P", "tranStateTableOffset": sent.text("queueOffset"),
            "commitLogOffset": position(&sent), "commitOrRollback": verdict,
        });
        peer.call(&Request::new(37, end)).ok();
    }
    peer.call(&send_back(position(&first), 18)).ok();
    peer.call(&send_back(position(&first), -1)).ok();
    peer.call(&heartbeat("c", "G", "CLUSTERING", "*")).ok();
    peer.call(&producer_heartbeat("c", "P")).ok();
    peer.call(&commit_offset("T", 1)).ok();
    bytes
}

#[test]
fn traffic_is_counted_under_rocketmqs_names_and_labels() {
    let (broker, mut peer) = single("flushDiskType=SYNC_FLUSH transactionTimeOut=3600000");
    let bytes = exercise(&mut peer);
    let scrape = Scrape::of(&broker);
    let whole = r#"rocketmq_messages_in_total{cluster="DefaultCluster",node_type="broker",node_id="broker-a",topic="T",message_type="normal",is_system="false"}"#;
    assert_eq!(scrape.0.get(whole), Some(&3.0));
    for (selector, expected) in [
        ("rocketmq_messages_in_total message_type=fifo", 1),
        ("rocketmq_messages_in_total message_type=delay topic=T", 1),
        ("rocketmq_messages_in_total message_type=transaction", 4),
        ("rocketmq_throughput_in_total message_type=normal", bytes),
        ("rocketmq_messages_out_total topic=T consumer_group=G", 3),
        ("rocketmq_throughput_out_total", bytes),
        ("rocketmq_message_size_bucket le=1024", 7),
        ("rocketmq_message_size_count", 8),
        ("keelmq_send_duration_seconds_count", 8),
        ("keelmq_send_failures_total", 1),
        ("rocketmq_commit_messages_total", 1),
        ("rocketmq_rollback_messages_total", 2),
        ("rocketmq_half_messages", 1),
        ("rocketmq_timing_messages", 2),
        ("keelmq_sent_back_messages_total consumer_group=G", 2),
        ("rocketmq_send_to_dlq_messages_total topic=T", 1),
        ("rocketmq_consumer_connections consumer_group=G", 1),
        ("rocketmq_producer_connections", 1),
        ("rocketmq_consumer_lag_messages topic=T is_retry=false", 4),
        ("keelmq_elections_total", 0),
    ] {
        assert_eq!(scrape.sum(selector), Some(expected as f64), "{selector}");
    }
    assert!(scrape.sum("keelmq_fsync_duration_seconds_count") >= Some(8.0));
    assert!(scrape.sum("keelmq_fsync_duration_seconds_sum") > Some(0.0));
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let prefixes = ["keelmq_", "rocketmq_", "process_"];
    (words.filter(|word| prefixes.iter().any(|it| word.starts_with(it)))).collect()
}

#[test]
fn the_dashboard_and_alerts_name_only_what_is_served_and_the_manual_names_all_of_it() {
    let mut names = Daemon::name_server();
    open_port(&mut names).start();
    let (broker, mut peer) = single(&format!("namesrvAddr={}", names.addr()));
    exercise(&mut peer);
    wait_for_metric(&names, "keelmq_namesrv_brokers", |it| it == 1.0);
    let series = [&names, &broker].map(|node| Scrape::of(node).0.into_keys());
    let series = series.into_iter().flatten().collect::<Vec<_>>().join("\n");
    let served = names_in(&series);
    for text in [
        include_str!("../../../config/monitoring/alerts.yml"),
        include_str!("../../../config/monitoring/grafana.json"),
    ] {
        let named = names_in(text);
        assert!(named.len() > 10);
        assert_eq!(&named - &served, BTreeSet::new());
    }
    let histogram = |name| served.contains(&*format!("{name}_bucket"));
    let families = served.iter().map(|name| match name.rsplit_once('_') {
        Some((family, _)) if histogram(family) => family,
        _ => name,
    });
    let manual = include_str!("../../../docs/monitoring.md");
    assert_eq!(families.collect::<BTreeSet<_>>(), names_in(manual));
}

#[test]
fn lag_is_the_messages_past_the_offsets_and_the_age_of_the_oldest() {
    let (broker, mut peer) = single("");
    let lag = || {
        let scrape = Scrape::of(&broker);
        ["messages", "latency_milliseconds"]
            .map(|unit| scrape.sum(&format!("rocketmq_consumer_lag_{unit} consumer_group=G")))
    };
    let before = Instant::now();
    peer.call(&send("T", 1, "old, in a queue with no offset"))
        .ok();
    assert_eq!(lag(), [None, None]);
    peer.call(&commit_offset("T", 0)).ok();
    wait_until("the message to age", || lag()[1] >= Some(300.0));

    let recent = Instant::now();
    peer.call(&send("T", 0, "new")).ok();
    let [messages, millis] = lag().map(Option::unwrap);
    assert_eq!(messages, 2.0);
    assert!((300.0..=before.elapsed().as_millis() as f64 + 2.0).contains(&millis));

    peer.call(&commit_offset("T", 1).with("queueId", 1)).ok();
    let [messages, millis] = lag().map(Option::unwrap);
    assert!(messages == 1.0 && millis <= recent.elapsed().as_millis() as f64 + 2.0);
    // An offset past the end is no negative lag.
    peer.call(&commit_offset("T", 7)).ok();
    assert_eq!(lag(), [Some(0.0); 2]);
    peer.call(&delete_topic("T")).ok();
    assert_eq!(lag(), [None, None]);
}

#[test]
fn messages_that_expired_unread_are_no_lag() {
    let (broker, mut peer) = single(crate::support::BRIEF_RETENTION);
    peer.call(&commit_offset("T", 0)).ok();
    outlast_retention(&broker);
    wait_until("the lag to be what is held", || {
        let [start, end] = [min_offset("T", 1), max_offset("T", 1)]
            .map(|request| peer.call(&request).ok().number::<f64>("offset"));
        Scrape::of(&broker).sum("rocketmq_consumer_lag_messages") == Some(end - start)
    });
}

#[test]
fn a_replica_is_seen_to_lag_to_mend_itself_and_to_go() {
    let mut group = group("");
    group[2].stop();
    slow_disk::attach(&mut group[2]);
    group[2].start();
    group.converge();
    let hung = stall(&group[2], "write");
    let body = "the body ".repeat(10_000);
    group[0].connect().insist(&send("T", 0, body)).ok();
    for node in group.three() {
        wait_for_metric(node, "keelmq_replica_lag_bytes replica=n2", |it| {
            it > 90_000.0
        });
    }
    drop(hung);
    wait_for_metric(&group[0], "keelmq_replica_lag_bytes", |it| it == 0.0);

    let repairs = "keelmq_repairs_total part=log";
    assert_eq!(Scrape::of(&group[1]).sum(repairs), Some(0.0));
    let damage = |node: &Daemon| {
        let (path, at) = places_of(&node.path("store/commitlog"), "the body").remove(0);
        let file = File::options().write(true).open(path).unwrap();
        file.write_all_at(b"#", at as u64).unwrap();
    };
    damage(&group[1]);
    wait_for_metric(&group[1], repairs, |it| it >= 1.0);

    group[0].kill();
    group[2].kill();
    damage(&group[1]);
    wait_for_metric(&group[1], "keelmq_replica_up", |it| it == 1.0);
    let gone = Scrape::of(&group[1]);
    assert_eq!(gone.sum("keelmq_replica_up replica=n2"), Some(0.0));
    assert_eq!(gone.sum("keelmq_replica_lag_bytes replica=n2"), None);
    wait_for_metric(&group[1], "keelmq_repair_failures_total part=log", |it| {
        it >= 1.0
    });
}

#[test]
fn a_master_reports_its_slave_and_a_slave_stays_ready_without_it() {
    let (mut master, mut peer) = single("brokerRole=ASYNC_MASTER flushIntervalCommitLog=10");
    let mut slave = Daemon::broker();
    let role = format!(
        "brokerRole=SLAVE brokerId=1 haMasterAddress={}",
        master.peer_addr()
    );
    open_port(&mut slave).set(&role).start();
    wait_for_slaves(&master, 1);
    get(&slave, "/leaderz").refused(503, "the node is a slave");
    slave.pause();
    peer.call(&send("T", 0, [b'.'; 5000])).ok();
    wait_for_metric(&master, "keelmq_replica_lag_bytes", |it| it > 5000.0);
    slave.resume();
    wait_for_metric(&master, "keelmq_replica_lag_bytes", |it| it == 0.0);
    master.kill();
    wait_for_metric(&slave, "keelmq_replica_up replica=master", |it| it == 0.0);
    wait_for_answer(addr(&slave), "/readyz", 200, "ok");
}

#[test]
fn a_name_with_quotes_stays_one_label() {
    let (broker, mut peer) = single("enableLmq=true enableMultiDispatch=true");
    let name = r#"%LMQ%a"} 1 \@b"#;
    peer.call(&send_with("m", &[("INNER_MULTI_DISPATCH", name)]))
        .ok();
    peer.call(&pull(name, 0, 0)).ok();
    let labels = r#"topic="%LMQ%a\"} 1 \\@b",consumer_group="G","#;
    assert!(get(&broker, "/metrics").ok().contains(labels));
}
