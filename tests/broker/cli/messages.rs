//! `keelmq message`.

use std::io::Write;

use flate2::write::ZlibEncoder;
use serde_json::json;

use super::{Site, next_millisecond, rfc3339};
use crate::common::wait_until;
use crate::support::command::column;
use crate::support::requests::*;

/// Sends `m0` to `m5`, to the brokers and their queues in turn. Returns a time before each.
fn send_six(site: &mut Site) -> [String; 6] {
    [0, 1, 2, 3, 4, 5].map(|number| {
        let before = rfc3339(next_millisecond());
        let (tag, keys) = (["even", "odd"][number % 2], format!("all k{number}"));
        let pairs = [
            ("TAGS", tag),
            ("KEYS", &keys),
            ("UNIQ_KEY", &format!("U{number}")),
        ];
        let peer = if number % 2 == 0 {
            &mut site.a
        } else {
            &mut site.b
        };
        peer.call(&send_with(&format!("m{number}"), &pairs).with("e", number / 2 % 2))
            .ok();
        before
    })
}

#[test]
fn messages_are_found_by_key_tag_and_time_across_broker_groups() {
    let mut site = Site::start("");
    let before = send_six(&mut site);
    let until_third = rfc3339(
        site.json("message find -t T --key k3")["stored_ms"]
            .as_i64()
            .unwrap(),
    );
    let window = format!("--since {} --until {until_third}", before[1]);
    for (options, expected) in [
        ("--count 100".to_owned(), "m0 m1 m2 m3 m4 m5"),
        ("--count 2".into(), "m0 m1"),
        ("--key all".into(), "m0 m1 m2 m3 m4 m5"),
        ("--key all --tag odd --count 2".into(), "m1 m3"),
        ("--tag even".into(), "m0 m2 m4"),
        (window.clone(), "m1 m2 m3"),
        (format!("--key all {window}"), "m1 m2 m3"),
        (format!("--tag even {window}"), "m2"),
    ] {
        let found = site.bodies(&format!("message find -t T {options}"));
        assert_eq!(found.join(" "), expected, "{options}");
    }
    site.launch("message find -t T --key none")
        .exits(3, "no message matches");
    site.launch("message find -t U --key all")
        .exits(3, "topic \"U\"");
}

#[test]
fn a_message_is_shown_by_either_id_or_by_its_place() {
    let mut site = Site::start("");
    send_six(&mut site);
    // Both brokers have done the same, so a position alone does not say which is meant.
    let table = site.run("message find -t T");
    for (id, body) in column(&table, "ID").into_iter().zip(0..) {
        assert_eq!(
            site.run(&format!("message show {id} --body")),
            format!("m{body}")
        );
    }
    let shown = site.json("message show -t T U3");
    let fields = [
        "broker", "queue", "offset", "tag", "keys", "born_ms", "body",
    ]
    .map(|key| &shown[key]);
    assert_eq!(
        json!(fields),
        json!(["broker-b", 1, 0, "odd", ["all", "k3"], BORN_AT, "m3"])
    );
    let place = "message show -t T --queue 1 --offset";
    assert_eq!(
        site.json(&format!("{place} 0 --broker-name broker-b")),
        shown
    );
    assert!(site.run("message show -t T U3").ends_with("\n\nm3\n"));

    site.launch(&format!("{place} 0"))
        .exits(2, "choose one with --broker-name");
    site.launch(&format!("{place} 1 --broker-name broker-b"))
        .exits(3, "no such message");
    for id in ["U3", &"0".repeat(32), &"F".repeat(32), &"é".repeat(16)] {
        site.launch(&format!("message show {id}"))
            .exits(3, "give --topic");
    }
}

#[test]
fn a_tail_lists_the_newest_and_then_what_comes() {
    let mut site = Site::start("");
    send_six(&mut site);
    assert_eq!(
        site.bodies("message tail -t T --count 3"),
        ["m3", "m4", "m5"]
    );
    assert_eq!(site.bodies("message tail -t T").len(), 6);
    let tail = site.launch("message tail -t T --count 1 --follow");
    let wait_for_last =
        |body: &str| wait_until(body, || tail.output().ends_with(&format!("{body}\n")));
    wait_for_last("m5");
    site.a.call(&send("T", 1, "live")).ok();
    wait_for_last("live");
    site.b.call(&put_topic("T", 3)).ok();
    site.b.call(&send("T", 2, "in-a-new-queue")).ok();
    wait_for_last("in-a-new-queue");
    assert_eq!(
        column(&tail.output(), "BODY"),
        ["m5", "live", "in-a-new-queue"]
    );
}

#[test]
fn a_body_is_given_as_it_was_sent_whatever_it_holds() {
    let mut site = Site::start("");
    let zlib = |plain: &[u8]| {
        let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    for (body, sys_flag) in [
        (vec![0xFF, 0], 0),
        (zlib(b"inflated"), 1),
        (b"lz4".into(), 0x101),
        (b"bad".into(), 1),
    ] {
        site.a.call(&send("T", 0, body).with("f", sys_flag)).ok();
    }
    let show = |offset| {
        site.json(&format!(
            "message show -t T --broker-name broker-a --queue 0 --offset {offset}"
        ))
    };
    assert_eq!(show(0)["body_base64"], "/wA=");
    assert_eq!(show(1)["body"], "inflated");
    assert_eq!(show(2)["compressed_base64"], "bHo0");
    assert_eq!(show(3)["compressed_base64"], "YmFk");
    let table = site.run("message tail -t T");
    assert_eq!(
        column(&table, "BODY"),
        [r"\xff\u{0}", "inflated", "(3", "(3"]
    );
}
