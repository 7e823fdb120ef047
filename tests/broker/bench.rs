//! `keelmq bench`. Its figures are checked against what the brokers hold, never for speed.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, SystemTime};

use flate2::write::ZlibEncoder;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::daemon::Daemon;
use crate::common::process::keelmq;
use crate::common::wait_until;
use crate::support::command::{Running, column};
use crate::support::group::Group;
use crate::support::record::Record;
use crate::support::requests::{max_offset, min_offset, put_topic};
use crate::support::{BRIEF_RETENTION, name_server, read_queue, single};

/// One queue of `T`, until the test interrupts it.
const UNTIL_INTERRUPTED: &str = "-t T --queues 1 --seconds 3600";

/// A name server and a single node.
fn site(settings: &str) -> (Daemon, Daemon) {
    let server = name_server();
    let (broker, _) = single(&format!("namesrvAddr={} {settings}", server.addr()));
    (server, broker)
}

fn start(server: &Daemon, options: &str) -> Running {
    Running::client(&format!("bench -n {} {options}", server.addr()))
}

fn report(server: &Daemon, options: &str) -> Value {
    serde_json::from_str(&start(server, &format!("--json {options}")).succeeds()).unwrap()
}

fn interrupt(bench: Running) -> Value {
    bench.process.signal(Signal::INT);
    serde_json::from_str(&bench.succeeds()).unwrap()
}

#[track_caller]
fn number(report: &Value, pointer: &str) -> f64 {
    let value = report.pointer(pointer).and_then(Value::as_f64);
    value.unwrap_or_else(|| panic!("no {pointer} in {report}"))
}

fn stored(node: &Daemon) -> u64 {
    let end = node.connect().insist(&max_offset("T", 0));
    end.ok().number("offset")
}

fn wait_for_stored(node: &Daemon, count: u64) {
    wait_until("the load to be stored", || stored(node) >= count);
}

/// Checks that each message is as a stock producer would send it, and unlike the others.
fn assert_stock_messages(records: &[Record], count: usize, body_bytes: usize) {
    let keys = records.iter().map(|it| it.property("UNIQ_KEY").unwrap());
    assert_eq!(keys.collect::<BTreeSet<_>>().len(), count);
    assert_eq!(records.len(), count);
    let mut packed = ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    for record in records {
        assert_eq!(record.body.len(), body_bytes);
        assert!((0..600_000).contains(&(record.stored_at + 1000 - record.born_at)));
        packed.write_all(&record.body).unwrap();
    }
    assert!(packed.finish().unwrap().len() > count * body_bytes * 9 / 10);
}

#[test]
fn a_closed_loop_spreads_over_every_group_topic_and_queue() {
    let (server, first) = site("");
    let (second, _) = single(&format!("namesrvAddr={} brokerName=b", server.addr()));
    let unix_now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let before = unix_now();
    let options = "--topics 2 --queues 3 --producers 2 --in-flight 16 --messages 600";
    let report = report(&server, options);

    let mut records = Vec::new();
    for broker in [&first, &second] {
        for (topic, queue) in (0..6).map(|it| (format!("bench-{}", it / 3), it % 3)) {
            let found = read_queue(broker, &topic, queue);
            assert!(!found.is_empty(), "queue {queue} of {topic}");
            records.extend(found);
        }
    }
    assert_stock_messages(&records, 600, 1024);
    assert_eq!(report["verify"], json!({"acknowledged": 600, "missing": 0}));
    assert_eq!(report["send"]["bytes"], 600 * 1024);
    assert_eq!(report["send"]["latency_ms"]["samples"], 600);
    assert_eq!(report["consume"], Value::Null);
    let [start, end] = ["start", "end"].map(|it| number(&report, &format!("/window/{it}_unix")));
    assert!([before, start, end, unix_now()].is_sorted(), "{report}");
    let implied = number(&report, "/send/messages_per_second") * (end - start);
    assert_eq!(implied.round(), 600.0);
}

#[test]
fn batches_are_counted_and_read_back_by_the_message() {
    let (server, broker) = site("");
    let options = "--queues 1 --batch 8 --body-bytes 300 --messages 400";
    let table = start(&server, options).succeeds();
    assert_eq!(column(&table, "MESSAGES")[0], "400");
    assert!(table.contains("400 acknowledged, 0 missing"), "{table}");
    assert_stock_messages(&read_queue(&broker, "bench", 0), 400, 300);
}

#[test]
fn the_warm_up_is_verified_but_not_measured() {
    let (server, broker) = site("");
    let options = "-t T --queues 1 --in-flight 1 --warm-up 0.2 --messages 10";
    // On a busy machine, a whole warm-up may pass without an answer.
    wait_until("an answer within the warm-up", || {
        let before = stored(&broker);
        let report = report(&server, options);
        assert_eq!(report["send"]["messages"], 10);
        assert_eq!(report["verify"]["acknowledged"], stored(&broker) - before);
        stored(&broker) - before > 10
    });
}

#[test]
fn a_paused_broker_delays_every_send_that_fell_due_meanwhile() {
    let (server, broker) = site("");
    let options = format!("{UNTIL_INTERRUPTED} --json --rate 100 --in-flight 1");
    let bench = start(&server, &options);
    wait_for_stored(&broker, 1);
    broker.pause();
    // The fault itself. Only one send is out during it, and a hundred fall due in its first half.
    std::thread::sleep(Duration::from_secs(2));
    broker.resume();
    wait_for_stored(&broker, stored(&broker) + 300);

    let report = interrupt(bench);
    assert!(
        number(&report, "/send/latency_ms/p99") >= 1000.0,
        "{report}"
    );
    let due = number(&report, "/window/seconds") * 100.0;
    let accounted = number(&report, "/verify/acknowledged") + number(&report, "/send/failed");
    assert!((accounted - due).abs() < 2.0, "{report}");
}

#[test]
fn consumers_time_this_runs_messages_and_then_read_the_backlog() {
    let (server, _broker) = site("");
    let unchecked = report(&server, "--messages 100 --no-verify");
    assert_eq!(unchecked["verify"], Value::Null);

    let tailed = report(&server, "--messages 500 --consumers 2 --held-pulls 200");
    assert_eq!(tailed["consume"]["latency_ms"]["samples"], 500);
    assert!(number(&tailed, "/consume/latency_ms/p50") > 0.0);
    assert_eq!(tailed["held_pulls"], 200);

    let backlog = report(&server, "--producers 0 --consumers 3 --pull-batch 7");
    assert_eq!(backlog["consume"]["messages"], 600);
    assert_eq!(backlog["consume"]["bytes"], 600 * 1024);
    assert_eq!(backlog["send"], Value::Null);
}

#[test]
fn a_leaders_death_is_ridden_out_and_counted() {
    let server = name_server();
    let mut group = Group::start(&format!("namesrvAddr={}", server.addr()));
    let options = format!("{UNTIL_INTERRUPTED} --json --in-flight 8 --consumers 1");
    let bench = start(&server, &options);
    let old = group.leader();
    wait_for_stored(&group[old], 50);
    group[old].kill();
    let successor = &group[group.leader()];
    wait_for_stored(successor, stored(successor) + 100);

    let report = interrupt(bench);
    for counted in ["/leader_changes", "/reconnects"] {
        assert!(number(&report, counted) >= 1.0, "{counted} in {report}");
    }
    assert_eq!(report["verify"]["missing"], 0);
    let acknowledged = number(&report, "/verify/acknowledged");
    assert!(number(&report, "/consume/latency_ms/samples") >= acknowledged);
}

#[test]
fn it_fails_if_acknowledged_messages_have_expired() {
    let (server, broker) = site(BRIEF_RETENTION);
    let bench = start(&server, &format!("{UNTIL_INTERRUPTED} --in-flight 4"));
    wait_until("retention to take messages", || {
        let first = broker.connect().insist(&min_offset("T", 0));
        first.ok().number::<u64>("offset") > 0
    });
    bench.process.signal(Signal::INT);
    bench.fails("acknowledged messages are missing or changed, the first among offsets 0..");
}

#[test]
fn it_fails_if_a_broker_gives_the_same_offsets_to_later_messages() {
    let (server, mut broker) = site("");
    let bench = start(&server, &format!("{UNTIL_INTERRUPTED} --in-flight 1"));
    wait_for_stored(&broker, 20);
    bench.process.pause();
    let lost = stored(&broker);
    broker.kill();
    fs::remove_dir_all(broker.path("store")).unwrap();
    broker.start();
    broker.connect().insist(&put_topic("T", 1)).ok();
    bench.process.signal(Signal::CONT);
    // The queue is longer than before, so only its contents tell.
    wait_for_stored(&broker, lost + 20);
    bench.process.signal(Signal::INT);
    bench.fails("acknowledged messages are missing or changed");
}

#[test]
fn refusals_are_counted_by_code_and_not_as_acknowledged() {
    let (server, broker) = site("");
    let read_only = put_topic("U-1", 1).with("perm", 4);
    broker.connect().call(&read_only).ok();
    let options = "-t U --topics 2 --queues 1 --in-flight 1 --messages 5";
    let report = report(&server, options);
    assert_eq!(report["send"]["failures"], json!({"code 16": 4}));
    assert_eq!(report["verify"], json!({"acknowledged": 5, "missing": 0}));
    assert_eq!(read_queue(&broker, "U-0", 0).len(), 5);
}

#[test]
fn a_load_that_cannot_run_is_refused_by_its_cause() {
    let (server, _broker) = site("maxMessageSize=2000");
    for (options, cause) in [
        ("--producers 0", "nothing to measure"),
        ("--producers 0 --consumers 1", "has the topic \"bench\""),
        ("--producers 0 --consumers 1 -t T", "no backlog"),
        ("--seconds 0", "above 0"),
        ("--topics 1000 --queues 1000", "over this command's limit"),
        ("--batch 1000 --body-bytes 20000", "too much for a frame"),
        ("--body-bytes 3000", "maxMessageSize"),
    ] {
        start(&server, options).fails(cause);
    }
}

#[test]
fn a_broker_that_turns_connections_away_is_quoted() {
    let server = name_server();
    let mut broker = Daemon::broker();
    let (launcher, binary) = (broker.path("few-files"), env!("CARGO_BIN_EXE_keelmq"));
    let script = format!("#!/bin/sh\nulimit -n 600 && exec '{binary}' broker -c \"$1\"");
    // A file that this process had open for writing could still be so in another test's child.
    fs::write(broker.path("script"), script).unwrap();
    let mut install = Command::new("install");
    let installed = install.arg(broker.path("script")).arg(&launcher).status();
    assert!(installed.unwrap().success());
    broker.set(&format!("namesrvAddr={}", server.addr()));
    broker.run_as(launcher).start();

    // It gives up only after its timeout, so a busy machine may take a few tries to get that far.
    let words = format!("bench -n {} --held-pulls 200 --timeout 2", server.addr());
    wait_until("the broker's reason", || {
        let ran = keelmq().args(words.split(' ')).output().unwrap();
        assert_eq!(ran.status.code(), Some(1));
        let errors = String::from_utf8(ran.stderr).unwrap();
        errors.contains("of 200 pulls") && errors.contains("code 2")
    });
}
