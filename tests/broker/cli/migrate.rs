//! `keelmq migrate` between two keelmq groups. tests/migration has Apache RocketMQ on one side.

use serde_json::{Value, json};

use super::{Site, each};
use crate::common::wait_until;
use crate::support::requests::*;

const THERE: &str = "--from broker-a --to broker-b";

#[test]
fn a_topic_is_copied_closed_and_opens_before_its_old_home_closes() {
    let mut site = Site::start("");
    site.run("topic create U --queues 3 --attribute message.type=FIFO --broker-name broker-a");
    site.a
        .call(&put_group(json!({"groupName": "G", "retryMaxTimes": 2})))
        .ok();
    site.a.call(&send("U", 0, "m")).ok();
    site.a.call(&commit_offset("U", 1)).ok();
    let shift = format!("migrate shift {THERE} --overlap 0 -t U");
    site.launch(&shift)
        .exits(3, "run `keelmq migrate copy` first");
    site.launch("migrate copy --from broker-a --to broker-a")
        .exits(2, "the same group");
    site.launch("migrate copy --from broker-a --to broker-c")
        .exits(3, "broker-c");

    let copy = format!("migrate copy {THERE}");
    assert_eq!(each(&site.json(&copy), "created"), json!([1, 1, 3]));
    assert_eq!(each(&site.json(&copy), "created"), json!([0, 0, 0]));
    assert_eq!(
        site.b.call(&group_config("G")).ok().json()["retryMaxTimes"],
        2
    );
    let start = group_offset("U").with("setZeroIfNotFound", false);
    assert_eq!(site.b.call(&start).ok().text("offset"), "0");
    site.b.call(&send("U", 0, "early")).has_code(16);

    let waiting = site.launch(&format!("migrate shift {THERE} --overlap 3600 -t U"));
    wait_until("the overlap", || waiting.errors().contains("both groups"));
    drop(waiting);
    site.a.call(&send("U", 0, "still")).ok();
    site.b.call(&send("U", 0, "already")).ok();

    assert_eq!(each(&site.json(&shift), "topic"), json!(["U"]));
    site.a.call(&send("U", 0, "late")).has_code(16);
    site.a.call(&send("T", 0, "not shifted")).ok();
    let config = site.b.call(&topic_config("U")).ok().json();
    assert_eq!(config["attributes"], json!({"message.type": "FIFO"}));
}

#[test]
fn a_group_is_drained_only_once_it_takes_and_owes_nothing() {
    let mut site = Site::start("");
    let remaining = |site: &Site| {
        let status = site.launch("migrate status --from broker-a --json");
        each(
            &serde_json::from_str::<Value>(&status.exits(1, "not drained")).unwrap(),
            "kind",
        )
    };
    site.a.call(&send("T", 0, "m")).ok();
    site.a.call(&commit_offset("T", 0)).ok();
    site.a.call(&send_with("delayed", &[("DELAY", "18")])).ok();
    let half = send_with("half", &[("TRAN_MSG", "true"), ("PGROUP", "P")]);
    site.a.call(&half.with("f", 4)).ok();
    let all = ["open-to-producers", "unconsumed", "delayed", "undecided"];
    assert_eq!(remaining(&site), json!(all));

    site.run(&format!("migrate shift {THERE} --overlap 0"));
    site.a.call(&commit_offset("T", 1)).ok();
    assert_eq!(remaining(&site), json!(all[2..]));

    site.run("migrate shift --from broker-b --to broker-a --overlap 0");
    assert_eq!(site.json("migrate status --from broker-b"), json!([]));
}
