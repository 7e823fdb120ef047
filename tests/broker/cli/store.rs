//! `keelmq store verify` and `dump`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{beside, each, json_lines};
use crate::common::daemon::Daemon;
use crate::support::files::{edit, files_under, places_of, with_extension};
use crate::support::requests::*;
use crate::support::{BRIEF_RETENTION, outlast_retention, single, status};

/// A stopped node whose queue 0 has `<0>` to `<11>`, over several segments.
fn filled() -> Daemon {
    let (mut broker, mut peer) = single("mappedFileSizeCommitLog=16384");
    for number in 0..12 {
        peer.call(&send_with(
            &format!("<{number}>{:4000}", ""),
            &[("KEYS", "k")],
        ))
        .ok();
    }
    broker.stop();
    broker
}

/// Returns the file.
fn flip(node: &Daemon, text: &str) -> PathBuf {
    let (path, at) = places_of(&node.path("store/commitlog"), text).remove(0);
    edit(&path, |bytes| bytes[at] ^= 1);
    path
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[track_caller]
fn findings(node: &Daemon, remedy: &str) -> Value {
    let report = beside(node, "store verify -c settings --json").exits(6, remedy);
    serde_json::from_str::<Value>(&report).unwrap()["findings"].take()
}

#[test]
fn a_sound_store_passes_and_is_left_as_it_was() {
    let (mut broker, _) = single(BRIEF_RETENTION);
    outlast_retention(&broker);
    broker.stop();
    broker.set("fileReservedTime=72").start();
    let last = broker.connect().call(&send("T", 1, "last")).ok();
    beside(&broker, "store verify -c settings").fails("stop the broker first");
    broker.kill();

    let contents = || {
        let files = files_under(&broker.path("store")).into_iter();
        let read = |path: PathBuf| {
            (
                fs::metadata(&path).unwrap().modified().unwrap(),
                fs::read(&path).unwrap(),
                path,
            )
        };
        files.map(read).collect::<Vec<_>>()
    };
    let before = contents();
    let report = beside(&broker, "store verify --dir store --json").succeeds();
    let dumped = json_lines(&beside(&broker, "store dump --dir store -t T --json").succeeds());
    assert!(before == contents());

    let message = &dumped.last().unwrap()["message"];
    let expected = json!([
        last.text("msgId"),
        last.number::<u64>("queueOffset"),
        "last"
    ]);
    assert_eq!(
        json!([message["id"], message["offset"], message["body"]]),
        expected
    );
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["findings"], json!([]));
    broker.start();
    assert_eq!(report["digest"], status(&broker).digest);
    beside(&broker, "store verify --dir nowhere").exits(3, "manifest");
    assert!(!broker.path("nowhere").exists());
}

#[test]
fn every_damaged_place_in_the_log_is_named_and_the_rest_is_dumped() {
    let broker = filled();
    let sound = beside(&broker, "store dump -c settings").succeeds();
    assert!(
        sound.contains("PutTopic { name: \"T\"") && sound.contains("Append  T/0@11  <11>"),
        "{sound}"
    );
    let position = sound.lines().last().unwrap().split(' ').next().unwrap();
    let from = beside(
        &broker,
        &format!("store dump -c settings --from {position}"),
    )
    .succeeds();
    assert_eq!(from.lines().count(), 1);

    let files = ["<4>", "<9>"].map(|text| flip(&broker, text));
    let found = findings(
        &broker,
        "found 2 faults that only a peer or a backup can mend",
    );
    assert_eq!(each(&found, "kind"), json!(["damaged", "damaged"]));
    for (finding, file) in found.as_array().unwrap().iter().zip(&files) {
        let place = format!("{}, offset ", name(file));
        assert!(
            finding["detail"].as_str().unwrap().contains(&place),
            "{finding}"
        );
    }
    let dumped = beside(&broker, "store dump -c settings -t T --json").exits(6, name(&files[1]));
    let messages: Value = json_lines(&dumped)
        .iter()
        .map(|line| line["message"].clone())
        .collect();
    assert_eq!(
        each(&messages, "offset"),
        json!([0, 1, 2, 3, null, null, null, null, null, null])
    );
    assert!(messages[9]["body"].as_str().unwrap().starts_with("<11>"));
}

#[test]
fn each_kind_of_file_is_checked() {
    let broker = filled();
    let store = broker.path("store");
    let last = |extension| with_extension(&store, extension).pop().unwrap();
    let segments = with_extension(&store, "log");
    let (mendable, rebuilt) = ("a peer or a backup", "no message is lost");
    let flip_early: fn(&mut Vec<u8>) = |bytes| bytes[5] ^= 1;
    let flip_middle: fn(&mut Vec<u8>) = |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
    };
    for (path, change, remedy) in [
        (store.join("manifest"), flip_early, "manifest"),
        (store.join("vote"), flip_early, mendable),
        (store.join("start"), flip_early, mendable),
        (store.join("marks"), Vec::clear, rebuilt),
        (segments[1].clone(), flip_early, mendable),
        (last("log"), |bytes| bytes.truncate(100), mendable),
        (last("idx"), flip_early, rebuilt),
        (last("ckpt"), flip_middle, rebuilt),
        (last("slots"), flip_middle, rebuilt),
    ] {
        let sound = fs::read(&path).unwrap();
        edit(&path, change);
        let verify = beside(&broker, "store verify -c settings");
        let report = verify.exits(6, remedy);
        assert!(
            report.contains(name(&path)) || remedy == "manifest",
            "{path:?}: {report}"
        );
        fs::write(&path, sound).unwrap();
    }
    for (lost, cause) in [
        (&segments[1], "the segment before ends"),
        (&last("log"), "was synced up to"),
    ] {
        fs::rename(lost, broker.path("aside")).unwrap();
        let found = findings(&broker, mendable);
        assert!(
            found[0]["detail"].as_str().unwrap().contains(cause),
            "{found}"
        );
        fs::rename(broker.path("aside"), lost).unwrap();
    }
    fs::create_dir_all(store.join("index")).unwrap();
    let run = store.join("index/00000000000000000099.run");
    fs::write(&run, [0; 4096]).unwrap();
    assert!(
        findings(&broker, rebuilt)[0]["detail"]
            .as_str()
            .unwrap()
            .contains(name(&run))
    );
    fs::remove_file(run).unwrap();

    edit(&last("log"), |bytes| {
        bytes.extend(b"KFRM and then the power failed")
    });
    let report = beside(&broker, "store verify -c settings").succeeds();
    assert!(report.contains("\ntorn "), "{report}");
}
