//! `keelmq import`: what it keeps. tests/migration has the stores that Apache RocketMQ makes.

use std::fs;

use serde_json::{Value, json};

use super::{beside, via};
use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Request;
use crate::support::command::Running;
use crate::support::group::Group;
use crate::support::old_store::OldStore;
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::{bodies, name_server, read_queue, read_queue_from, wait_for_messages};

const LIGHT_QUEUES: &str = "enableLmq=true enableMultiDispatch=true";

pub fn import(node: &Daemon, old: &OldStore, options: &str) -> Running {
    node.write_settings();
    let words = format!(
        "import -c settings --from {} {options}",
        old.path("").display()
    );
    beside(node, words.trim_end())
}

/// A running single node, and the report.
pub fn imported(old: &OldStore, settings: &str) -> (Daemon, Value) {
    let mut node = Daemon::broker();
    let report = import(node.set(settings), old, "--json").succeeds();
    node.start();
    (node, serde_json::from_str(&report).unwrap())
}

fn texts(records: &[Record]) -> Vec<String> {
    records.iter().map(Record::text).collect()
}

fn bounds(node: &Daemon, topic: &str, queue: u32) -> [u64; 2] {
    let mut peer = node.connect();
    [min_offset(topic, queue), max_offset(topic, queue)]
        .map(|it| peer.insist(&it).ok().number("offset"))
}

#[test]
fn queues_keep_their_offsets_and_times_through_a_rebuild_and_old_ids_name_nothing() {
    let mut old = OldStore::new();
    let light = [("INNER_MULTI_DISPATCH", "%LMQ%a"), ("KEYS", "k")];
    for queue in [0, 0, 0, 0, 0, 1, 1] {
        old.put("T", queue, "expired", &light);
    }
    old.roll();
    let stored_at = old.millis;
    let first = old.put("T", 0, "classic", &light);
    let expired = old.segment(0);
    old.switch_to_dledger();
    for number in 0..40 {
        old.put("T", 0, &format!("{number:200}"), &light);
    }
    fs::remove_file(expired).unwrap();
    old.write(
        "config/consumerOffset.json.bak",
        0,
        r#"{"offsetTable":{"T@G":{0:6}}}"#,
    );

    let (mut node, report) = imported(&old, LIGHT_QUEUES);
    assert_eq!(report["layout"], "classic, then DLedger");
    assert_eq!([&report["messages"], &report["offsets"]], [41, 1]);
    let kept = read_queue_from(&node, "T", 0, 5);
    assert_eq!(
        (kept[0].text(), kept[0].stored_at),
        ("classic".into(), stored_at)
    );
    assert_eq!(
        (kept[0].born_at, kept[0].store_host),
        (BORN_AT, node.addr())
    );
    let view = |position| Request::new(33, json!({"offset": position}));
    assert_ne!(node.connect().call(&view(first)).code(), 0);
    node.connect().call(&view(kept[0].physical_offset)).ok();
    node.connect().call(&send_with("new", &light)).ok();

    node.stop();
    node.store_command("verify");
    fs::remove_dir_all(node.path("store/queue")).unwrap();
    node.start();
    let all = [("T", 0), ("T", 1), ("%LMQ%a", 0)].map(|(topic, id)| bounds(&node, topic, id));
    assert_eq!(all, [[5, 47], [2, 2], [7, 49]]);
    assert_eq!(read_queue_from(&node, "T", 0, 5)[..41], kept);
    let mut peer = node.connect();
    for (offset, record) in (7..).zip(&kept) {
        let pulled = peer.call(&pull("%LMQ%a", 0, offset)).ok();
        assert_eq!(Record::all_in(&pulled)[0].body, record.body);
    }
    assert_eq!(peer.call(&group_offset("T")).ok().text("offset"), "6");
    assert_eq!(
        peer.call(&group_config("G")).ok().json()["retryMaxTimes"],
        3
    );
}

#[test]
fn after_a_kill_records_without_slots_are_kept_and_a_torn_one_is_not() {
    let mut old = OldStore::new();
    old.put("T", 0, "slotted", &[]);
    old.slotted = false;
    old.put("T", 0, "second", &[]);
    old.put("T", 1, "first of its queue", &[]);
    let torn = old.put("T", 0, "torn", &[]);
    old.overwrite_log(torn + 89, &[0; 9]);
    old.write("abort", 0, "");
    old.write(
        "config/consumerOffset.json",
        0,
        r#"{"offsetTable":{"T@G":{0:3}}}"#,
    );

    let (node, report) = imported(&old, "");
    assert!(
        report["warnings"][0]
            .as_str()
            .unwrap()
            .contains("torn write")
    );
    assert_eq!(report["clean_stop"], false);
    assert_eq!(bodies(&node), ["slotted", "second"]);
    assert_eq!(texts(&read_queue(&node, "T", 1)), ["first of its queue"]);
    let offset = node.connect().call(&group_offset("T")).ok();
    assert_eq!(
        offset.text("offset"),
        "2",
        "the next message would be skipped"
    );
}

#[test]
fn what_no_consumer_could_reach_is_counted_and_left_out() {
    let mut old = OldStore::new();
    for (topic, queue) in [("Gone", 0), ("T", 0), ("T", 0), ("T", 1)] {
        old.put(topic, queue, "deleted", &[]);
    }
    fs::remove_dir_all(old.path("consumequeue")).unwrap();
    old.ends.clear();
    old.put("T", 0, "first", &[]);
    old.ends.clear();
    old.slotted = false;
    old.put("T", 0, "repeats an offset", &[]);
    old.slotted = true;
    old.put("T", 0, "second", &[]);
    old.put("Unlisted", 2, "on a follower", &[]);
    old.set_topics(json!({"T": {"readQueueNums": 2, "writeQueueNums": 1, "perm": 4}}));

    let (node, report) = imported(&old, "");
    assert_eq!([&report["deleted"], &report["repeated"]], [4, 1]);
    let warnings = report["warnings"].to_string();
    for expected in [
        r#"records of \"T\" are in none"#,
        "consumerOffset.json is missing",
    ] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    assert_eq!(bodies(&node), ["first", "second"]);
    assert_eq!(bounds(&node, "T", 1), [0, 0]);
    assert_eq!(texts(&read_queue(&node, "Unlisted", 2)), ["on a follower"]);
    node.connect().call(&send("T", 0, "closed")).has_code(16);
}

/// The progress files are missing, as if the broker was killed before it first wrote them.
#[test]
fn the_log_shows_which_waits_are_over() {
    let mut old = OldStore::new();
    let put = |old: &mut OldStore, topic: &str, key: &str, more: &[(&str, &str)]| {
        let bound = [("UNIQ_KEY", key), ("REAL_TOPIC", "T"), ("REAL_QID", "0")];
        old.put(topic, 0, key, &[&bound, more].concat());
    };
    for key in ["delivered delay", "delay"] {
        put(&mut old, "SCHEDULE_TOPIC_XXXX", key, &[]);
    }
    put(&mut old, "T", "delivered delay", &[]);

    let (timers, due) = ("rmq_sys_wheel_timer", ("TIMER_OUT_MS", "1700000001000"));
    for key in [
        "delivered timer",
        "rolled timer",
        "recalled",
        "twice",
        "twice",
    ] {
        put(&mut old, timers, key, &[due]);
    }
    put(
        &mut old,
        timers,
        "rolled timer",
        &[due, ("TIMER_ROLL_TIMES", "1")],
    );
    put(
        &mut old,
        timers,
        "recall",
        &[due, ("TIMER_DEL_UNIQKEY", "T+recalled")],
    );
    put(&mut old, timers, "recalled", &[due]);
    put(&mut old, "T", "delivered timer", &[due]);

    for key in ["committed", "rolled back", "open", "rolled back", "open"] {
        put(
            &mut old,
            "RMQ_SYS_TRANS_HALF_TOPIC",
            key,
            &[("PGROUP", "P")],
        );
    }
    old.put("RMQ_SYS_TRANS_OP_HALF_TOPIC", 0, "1,", &[("TAGS", "d")]);
    old.sys_flag = 8;
    put(&mut old, "T", "committed", &[]);

    let (node, report) = imported(&old, "transactionCheckInterval=100");
    assert_eq!(
        ["delayed", "timers", "transactions"].map(|it| &report[it]),
        [1, 3, 1]
    );
    let mut arrived = texts(&wait_for_messages(&node, "T", 7));
    arrived[3..].sort();
    assert_eq!(arrived[3..], ["delay", "rolled timer", "twice", "twice"]);
    let mut producer = node.connect();
    producer.call(&producer_heartbeat("p", "P")).ok();
    assert_eq!(producer.notice().text("msgId"), "open");
}

#[test]
fn imported_messages_expire_by_their_own_times() {
    let mut old = OldStore::new();
    let body = ".".repeat(3900);
    for number in 0..500 {
        if number == 300 {
            old.millis = chrono::Utc::now().timestamp_millis();
        }
        old.put("T", 0, &body, &[]);
    }
    let settings = "mappedFileSizeCommitLog=65536 cleanResourceInterval=50 deleteWhen=*";
    let (node, _) = imported(&old, settings);
    wait_until("the old ones to expire", || bounds(&node, "T", 0)[0] > 200);
    assert!(bounds(&node, "T", 0)[0] <= 300);
}

#[test]
fn a_node_that_starts_after_two_empty_ones_keeps_its_messages_and_hands_them_on() {
    let mut old = OldStore::new();
    old.put("T", 0, "kept", &[]);
    let mut group = Group::configure("");
    import(&group[0], &old, "").succeeds();
    group.nodes[1..].iter_mut().for_each(Daemon::start);
    let leader = group.leader_among(&[1, 2]);
    group[leader].connect().insist(&put_topic("T", 2)).ok();
    group[leader].connect().insist(&send("T", 0, "astray")).ok();
    let mut spare = Daemon::broker();
    let peers = group[0].setting("dLegerPeers");
    spare.set(&format!(
        "enableDLegerCommitLog=true dLegerPeers={peers} dLegerSelfId=n0"
    ));
    import(&spare, &old, "").fails("would found a second group");

    let names = name_server();
    group[0]
        .set(&format!("namesrvAddr={}", names.addr()))
        .start();
    group[leader].wait_for_log("its group was formed by");
    group[0].connect().insist(&send("T", 0, "new")).ok();
    assert_eq!(bodies(&group[0]), ["kept", "new"]);

    for number in [1, 2] {
        group[number].kill();
        fs::remove_dir_all(group[number].path("store")).unwrap();
    }
    for number in [1, 2] {
        group[number].start();
        let peer = group[number].peer_addr();
        via(&names, &format!("member add n{number}-{peer}")).succeeds();
    }
    group[0].kill();
    group.leader_among(&[1, 2]);
    assert_eq!(group.agreed_bodies(), ["kept", "new"]);
}

#[test]
fn messages_that_wait_for_a_pop_retry_are_kept_and_named() {
    let (mut old, topic) = (OldStore::new(), "%RETRY%G_T");
    old.set_topics(json!({topic: {"readQueueNums": 1, "writeQueueNums": 1}}));
    for body in ["done", "a", "b"] {
        old.put(topic, 0, body, &[]);
    }
    let offsets = r#"{"offsetTable":{"%RETRY%G_T@G":{0:1}}}"#;
    old.write("config/consumerOffset.json", 0, offsets);
    let (node, report) = imported(&old, "");
    let warnings = report["warnings"].to_string();
    assert!(warnings.contains("2 messages wait in"), "{warnings}");
    let popped = node.connect().insist(&pop().with("topic", topic)).ok();
    assert_eq!(texts(&Record::all_in(&popped)), ["a", "b"]);
}
