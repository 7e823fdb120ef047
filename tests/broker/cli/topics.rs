//! `keelmq topic`, and what all commands share: several broker groups, and a leader that dies.

use serde_json::{Value, json};

use super::{Site, each, json_lines, via, wait_for_route};
use crate::common::wait_until;
use crate::support::command::{Running, column};
use crate::support::group::Group;
use crate::support::name_server;
use crate::support::requests::*;

#[test]
fn a_topic_is_created_changed_and_deleted_on_every_broker_group() {
    let mut site = Site::start("");
    site.run("topic create U --queues 3 --attribute a=1 --broker-name broker-b");
    site.a.call(&topic_config("U")).has_code(17);
    for _ in 0..2 {
        let table = site.run("topic create U --queues 3 --attribute a=1");
        assert_eq!(column(&table, "BROKER"), ["broker-a", "broker-b"]);
    }
    site.launch("topic create U --queues 4")
        .fails("with other settings");
    site.a.call(&send("U", 0, "m")).ok();
    site.b.call(&send("U", 2, "m")).ok();

    let brokers = ["broker-a", "broker-b"];
    let listed = json!([
        {"topic": "T", "queues": 4, "messages": 0, "brokers": brokers},
        {"topic": "U", "queues": 6, "messages": 2, "brokers": brokers},
    ]);
    assert_eq!(site.json("topic list"), listed);
    assert!(column(&site.run("topic list --all"), "TOPIC").contains(&"TBW102"));
    let shown = site.json("topic show U");
    assert_eq!(each(&shown["queues"], "end"), json!([1, 0, 0, 0, 0, 1]));

    site.run("topic update U --write-queues 2 --attribute b=2");
    site.run("topic update U --permission read --attribute a=");
    let config = site.b.call(&topic_config("U")).ok().json();
    let kept = ["readQueueNums", "writeQueueNums", "perm", "attributes"].map(|key| &config[key]);
    assert_eq!(json!(kept), json!([3, 2, 4, {"b": "2"}]));
    site.launch("topic update U --queues 2")
        .exits(2, "hold 1 messages");
    assert_eq!(
        each(&site.json("topic update U --queues 2 --yes"), "queues"),
        json!([2, 2])
    );

    site.launch("topic delete U").exits(2, "add --yes");
    site.a.call(&topic_config("U")).ok();
    site.run("topic delete U --yes");
    site.b.call(&topic_config("U")).has_code(17);
    wait_until("the route to go", || {
        site.names.connect().call(&route("U")).code() == 17
    });
    for verb in ["show", "update", "delete"] {
        site.launch(&format!("topic {verb} U"))
            .exits(3, "no live broker has the topic");
    }
}

#[test]
fn each_kind_of_failure_has_its_exit_code() {
    let mut site = Site::start("");
    for (words, code, cause) in [
        (
            "topic create U --attribute queue.type=x",
            1,
            "must be SimpleCQ",
        ),
        ("topic show a.b", 2, "illegal character"),
        ("topic create U --write-queues 9", 2, "raise --queues"),
        ("member remove n1", 2, "with --broker-name"),
        ("topic list --broker-name c", 3, "no broker group \"c\""),
        ("group show G", 3, "no live broker has the consumer group"),
        ("topic delete TBW102", 5, "reserved"),
    ] {
        assert_eq!(site.launch(words).exits(code, cause), "", "{words}");
    }
    site.names.kill();
    let addr = site.names.addr().to_string();
    Running::start(["topic", "list", "--timeout", "0", "-n", &addr])
        .exits(4, "no name server answers");
}

#[test]
fn commands_ride_out_the_death_of_a_leader() {
    let names = name_server();
    let mut group = Group::start(&format!("namesrvAddr={}", names.addr()));
    wait_for_route(&names, 1);
    group[0].connect().insist(&send("T", 0, "before")).ok();
    group[0].connect().insist(&commit_offset("T", 1)).ok();
    let tail = via(&names, "message tail -t T --follow --json");
    wait_until("the first message", || tail.output().contains("before"));

    let leader = group.leader();
    group[leader].kill();
    let backups = group[leader].path("backups");
    let commands = [
        "topic create U".to_owned(),
        "group reset G -t T --to earliest --yes".into(),
        "produce -t T after".into(),
        format!("backup create {}", backups.display()),
    ];
    for command in commands.map(|words| via(&names, &words)) {
        command.succeeds();
    }
    wait_until("the second message", || {
        tail.output().contains("after\"}\n")
    });
    let places: Vec<_> = (json_lines(&tail.output()).iter())
        .map(|it| (it["queue"].clone(), it["offset"].clone()))
        .collect();
    assert!(
        (1..places.len()).all(|at| !places[..at].contains(&places[at])),
        "{places:?}"
    );
    let mut survivor = group[group.leader()].connect();
    survivor.insist(&topic_config("U")).ok();
    assert_eq!(survivor.insist(&group_offset("T")).ok().text("offset"), "0");

    let members: Value =
        serde_json::from_str(&via(&names, "member list --json").succeeds()).unwrap();
    assert_eq!(each(&members, "node"), json!(["n0", "n1", "n2"]));
    assert_eq!(members[leader]["condition"], "unreachable");
    assert_eq!(members[leader]["broker"], "broker-a");
}
