//! `keelmq import`: what it refuses, and what it leaves behind then.

use std::fs;

use rustix::fs::{FlockOperation, fcntl_lock};
use serde_json::json;

use super::import::import;
use crate::common::daemon::Daemon;
use crate::common::process::keelmq;
use crate::support::bodies;
use crate::support::files::{edit, files_under};
use crate::support::old_store::{OldStore, SEGMENT_BYTES};

/// Three files of three records each.
fn sample() -> OldStore {
    let mut old = OldStore::new();
    for number in 0..9 {
        if number == 3 || number == 6 {
            old.roll();
        }
        old.put("T", 0, &number.to_string(), &[]);
    }
    old
}

const RECORD_BYTES: u64 = 93;
const BODY_AT: u64 = 88;

#[test]
fn damage_is_named_wherever_it_lies() {
    type Harm = fn(&OldStore);
    let cases: [(Harm, &str); 10] = [
        (
            |old| old.overwrite_log(BODY_AT, b"x"),
            "00000000000000000000, byte 0: the record's body fails",
        ),
        (
            |old| old.overwrite_log(RECORD_BYTES, &[0; 8]),
            "byte 93: there are zeros",
        ),
        (|old| old.overwrite_log(0, &[0; 8]), "it begins with zeros"),
        (
            |old| old.overwrite_log(RECORD_BYTES + 27, &[7]),
            "has offset 7 in queue 0 of \"T\", where 1",
        ),
        (
            |old| old.overwrite_log(2 * SEGMENT_BYTES, &[0x7F]),
            "lacks 3 records",
        ),
        (
            |old| fs::remove_file(old.segment(1)).unwrap(),
            "the next file with records is",
        ),
        (
            |old| fs::remove_file(old.segment(2)).unwrap(),
            "lacks 3 records",
        ),
        (
            |old| edit(&old.segment(2), |it| it.truncate(100)),
            "lacks 2 records",
        ),
        (
            |old| drop(old.write("config/topics.json", 0, "]")),
            "topics.json: ",
        ),
        (
            |old| drop(old.write("config/timercheck", 0, "short")),
            "timercheck: ",
        ),
    ];
    for (harm, cause) in cases {
        let (old, node) = (sample(), Daemon::broker());
        harm(&old);
        import(&node, &old, "--dry-run").exits(6, cause);
        assert!(!node.path("store").exists());
    }
}

#[test]
fn a_queue_that_has_lost_its_first_slots_is_damage() {
    let mut old = OldStore::new();
    old.slotted = false;
    old.put("T", 0, "its slot is lost", &[]);
    old.slotted = true;
    old.put("T", 0, "m", &[]);
    let slots = old.path("consumequeue/T/0");
    let mut rest = fs::read(&files_under(&slots)[0]).unwrap();
    fs::remove_dir_all(slots).unwrap();
    old.write(
        "consumequeue/T/0/00000000000000000020",
        0,
        rest.split_off(20),
    );
    import(&Daemon::broker(), &old, "--dry-run").exits(6, "where 1 comes next");
}

#[test]
fn an_import_that_stops_half_way_leaves_nothing_that_a_broker_starts_on() {
    let (old, mut node) = (sample(), Daemon::broker());
    old.overwrite_log(2 * SEGMENT_BYTES + RECORD_BYTES + BODY_AT, b"x");
    import(&node, &old, "").exits(6, "--allow-lost-tail");
    node.refuses_to_start("an import that did not finish");
    import(&node, &old, "--allow-lost-tail").fails("is not empty");

    fs::remove_dir_all(node.path("store")).unwrap();
    let report = import(&node, &old, "--allow-lost-tail --json").succeeds();
    assert!(report.contains("lacks 2 records"), "{report}");
    node.start();
    assert_eq!(bodies(&node), ["0", "1", "2", "3", "4", "5", "6"]);
}

#[test]
fn what_keelmq_has_no_counterpart_for_is_named() {
    let node = Daemon::broker();
    for (file, text, cause) in [
        ("consumequeue/CURRENT", "", "queues in RocksDB"),
        ("config/topics/CURRENT", "", "topics in RocksDB"),
        ("batchconsumequeue/B/0/0", "", "batch queues"),
        (
            "config/topicQueueMapping.json",
            r#"{"topicQueueMappingInfoMap":{"S":{}}}"#,
            "the static topic \"S\"",
        ),
    ] {
        let old = sample();
        old.write(file, 0, text);
        import(&node, &old, "").fails(cause);
    }
    let old = sample();
    old.set_topics(json!({"T": {"attributes": {"cleanup.policy": "COMPACTION"}}}));
    import(&node, &old, "").fails("\"T\" with cleanup.policy=COMPACTION");
    let mut old = sample();
    old.put("RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC", 0, "half", &[]);
    import(&node, &old, "").fails("transRocksDBEnable");
    assert!(!node.path("store").exists());
    let mut old = sample();
    old.put("rmq_sys_wheel_timer", 0, "timer", &[("E_T", "R")]);
    import(&node, &old, "--dry-run").fails("timerRocksDBEnable");
}

#[test]
fn a_running_source_and_a_wrong_directory_are_refused() {
    let (old, mut node) = (sample(), Daemon::broker());
    let lock = old.write("lock", 0, "lock");
    fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).unwrap();
    import(&node, &old, "").fails("held by a running broker");
    drop(lock);

    let before = files_under(&old.path(""));
    std::os::unix::fs::symlink(old.path("config"), node.path("link")).unwrap();
    import(node.set("storePathRootDir=link/new"), &old, "").fails("within the old store");
    assert_eq!(files_under(&old.path("")), before);

    fs::rename(old.path("commitlog"), node.path("elsewhere")).unwrap();
    import(node.set("storePathRootDir=store"), &old, "--dry-run").exits(3, "--log-dir");
    import(&node, &old, "--log-dir elsewhere").succeeds();
    node.start();
    assert_eq!(bodies(&node).len(), 9);

    fs::remove_dir_all(old.path("config")).unwrap();
    import(&node, &old, "").fails("is not the storePathRootDir");
}

#[test]
fn no_flipped_byte_crashes_it() {
    let (mut old, node) = (OldStore::new(), Daemon::broker());
    let bound = [("REAL_TOPIC", "T"), ("REAL_QID", "0"), ("UNIQ_KEY", "K")];
    old.put("SCHEDULE_TOPIC_XXXX", 0, "delayed", &bound);
    old.switch_to_dledger();
    old.put("T", 0, "light", &[("INNER_MULTI_DISPATCH", "%LMQ%a")]);
    node.write_settings();
    let mut codes = Vec::new();
    for file in files_under(&old.path(""))
        .iter()
        .filter(|it| it.extension().is_none())
    {
        let bytes = fs::read(file).unwrap();
        let used = bytes.iter().take(256).rposition(|&byte| byte != 0);
        for at in (0..used.unwrap_or(0)).step_by(4) {
            edit(file, |bytes| bytes[at] ^= 0xFF);
            let mut command = keelmq();
            command.args(["import", "--dry-run", "-c", "settings", "--from"]);
            let done = command
                .arg(old.path(""))
                .current_dir(node.path(""))
                .output()
                .unwrap();
            assert!(
                matches!(done.status.code(), Some(0 | 1 | 6)),
                "{file:?} at {at}: {done:?}"
            );
            codes.extend(done.status.code());
            fs::write(file, &bytes).unwrap();
        }
    }
    assert!(
        codes.iter().filter(|&&code| code == 6).count() > 30,
        "{codes:?}"
    );
}
