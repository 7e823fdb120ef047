//! `keelmq group`.

use serde_json::json;

use super::{Site, each, next_millisecond, rfc3339};
use crate::common::daemon::Daemon;
use crate::support::command::column;
use crate::support::requests::*;
use crate::support::{BRIEF_RETENTION, outlast_retention};

#[test]
fn lag_counts_what_waits_on_every_broker_group_and_the_age_of_the_oldest() {
    let mut site = Site::start("");
    site.a.call(&send("T", 0, "consumed")).ok();
    let before_oldest = next_millisecond();
    site.a.call(&send("T", 0, "oldest")).ok();
    let after_oldest = next_millisecond();
    site.b.call(&send("T", 0, "newer")).ok();
    site.b.call(&send("T", 1, "newest")).ok();
    site.a.call(&commit_offset("T", 1)).ok();
    site.b.call(&commit_offset("T", 0)).ok();
    for peer in [&mut site.a, &mut site.b] {
        peer.call(&heartbeat("c\u{1b}[2J", "G", "CLUSTERING", "*"))
            .ok();
    }
    site.run("message tail -t T");

    let asked = next_millisecond();
    let groups = site.json("group list");
    let possible = asked - after_oldest..=next_millisecond() - before_oldest;
    assert_eq!(each(&groups, "group"), json!(["G"]));
    let group = &groups[0];
    assert_eq!(
        json!([group["lag"], group["consumers"], group["topics"]]),
        json!([3, 1, ["T"]])
    );
    let lag_millis = (group["lag_seconds"].as_f64().unwrap() * 1000.0).round() as i64;
    assert!(possible.contains(&lag_millis), "{lag_millis} {possible:?}");

    let queues = &site.json("group show G")["queues"];
    assert_eq!(each(queues, "lag"), json!([1, 0, 1, 1]));
    assert_eq!(queues[1]["lag_seconds"], 0.0);
    let page = site.run("group show G");
    let (_, consumers) = page.split_once("\n\n").unwrap();
    assert_eq!(column(consumers, "CONSUMER"), [r"c\u{1b}[2J"]);
}

#[test]
fn expired_messages_are_no_lag() {
    let mut site = Site::start(BRIEF_RETENTION);
    site.a.call(&send("T", 0, "expires")).ok();
    site.a.call(&commit_offset("T", 0)).ok();
    outlast_retention(&site.brokers[0]);
    let queue = &site.json("group show G")["queues"][0];
    assert_eq!(
        json!([queue["offset"], queue["lag"], queue["lag_seconds"]]),
        json!([1, 0, 0.0])
    );
}

#[test]
fn a_reset_does_what_its_preview_showed() {
    let mut site = Site::start("");
    for peer in [&mut site.a, &mut site.b] {
        peer.call(&send("T", 0, "early")).ok();
    }
    let between = rfc3339(next_millisecond());
    for peer in [&mut site.a, &mut site.b] {
        peer.call(&send("T", 0, "late")).ok();
        peer.call(&send("T", 0, "later")).ok();
        peer.call(&commit_offset("T", 2)).ok();
    }
    let offsets = |site: &Site| {
        let stored = |broker: &Daemon| {
            broker
                .connect()
                .call(&group_offset("T"))
                .ok()
                .number::<u64>("offset")
        };
        site.brokers.each_ref().map(stored)
    };
    let table = site.run(&format!("group reset G -t T --to {between}"));
    assert_eq!(column(&table, "CHANGE"), ["-1", "-", "-1", "-"]);

    for (options, expected) in [
        (format!("--to {between}"), [1, 1]),
        ("--to latest".into(), [3, 3]),
        ("--to earliest --broker-name broker-b".into(), [3, 0]),
        ("--queue 0 --offset 2 --broker-name broker-a".into(), [2, 0]),
        ("--to 1h".into(), [0, 0]),
    ] {
        let before = offsets(&site);
        let preview = site.json(&format!("group reset G -t T {options}"));
        assert_eq!(
            (offsets(&site), &preview["applied"]),
            (before, &json!(false))
        );
        let done = site.json(&format!("group reset G -t T {options} --yes"));
        assert_eq!(
            (offsets(&site), &done["queues"]),
            (expected, &preview["queues"])
        );
    }
    for (words, code, cause) in [
        ("H -t T --to latest", 3, "consumer group \"H\""),
        ("G -t U --to latest", 3, "topic \"U\""),
        ("G -t T --to soon", 2, "expected an age"),
        (
            "G -t T --queue 0 --offset 1",
            2,
            "choose one with --broker-name",
        ),
        (
            "G -t T --queue 0 --offset 4 --broker-name broker-a",
            3,
            "outside the queue",
        ),
    ] {
        site.launch(&format!("group reset {words} --yes"))
            .exits(code, cause);
    }
    assert_eq!(offsets(&site), [0, 0]);
}
