//! Data directories that earlier releases wrote must open whole.
//!
//! `tests/stored` has one for each format, which is never changed. To add that of a new format, run
//! this file's tests with `KEEP_STORE_IN` set to the new directory.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Request;
use crate::popping::ack;
use crate::support::accounts::as_user;
use crate::support::certs::Authority;
use crate::support::files::files_under;
use crate::support::record::{Record, bodies_in};
use crate::support::requests::*;
use crate::support::{BRIEF_RETENTION, PATIENT, position};
use crate::users::{USERS, allow, create_user};

/// Nothing expires, falls due or lapses for decades.
const TIMELESS: &str = "fileReservedTime=500000 timerMaxDelaySec=2000000000 \
    rebalanceLockMaxLiveTime=3600000 transactionTimeOut=3600000 mappedFileSizeCommitLog=16384 \
    enableLmq=true enableMultiDispatch=true";

/// A Raft group of one, so that its store has a vote and members too.
fn node() -> Daemon {
    let mut node = Daemon::broker();
    let peers = format!("dLegerPeers=n0-{}", node.peer_addr());
    node.set("enableDLegerCommitLog=true dLegerSelfId=n0")
        .set(&peers)
        .set(PATIENT);
    node
}

/// Users can be changed only under access control, which a Raft node takes only with certificates.
fn start_timeless(node: &mut Daemon, authority: &Authority) {
    node.set(TIMELESS)
        .set(USERS)
        .set(&authority.peer_settings())
        .start();
}

fn forbid() -> Request {
    Request::new(353, json!({"group": "G", "topic": "U"}))
}

fn fill(node: &mut Daemon) {
    node.set(BRIEF_RETENTION).start();
    let mut peer = node.connect();
    peer.insist(&put_topic("T", 2)).ok();
    wait_until("the log to be trimmed", || {
        peer.insist(&send("T", 1, [b'.'; 1000])).ok();
        peer.insist(&min_offset("T", 1))
            .ok()
            .number::<u64>("offset")
            > 8
    });
    drop(peer);
    node.stop();

    let authority = Authority::new();
    start_timeless(node, &authority);
    let mut root = as_user(node, "root");
    let half = [("TRAN_MSG", "true"), ("PGROUP", "P")];
    let half = root
        .insist(&send_with("committed", &half).with("f", 4))
        .ok();
    let mode = json!({"topic": "T", "consumerGroup": "G", "mode": "POP"});
    for request in [
        put_topic("T", 2).with("attributes", "+deduplicate=true"),
        put_topic("U", 1),
        put_group(json!({"groupName": "G", "retryMaxTimes": 5})),
        send_with("acknowledged", &[("KEYS", "key")]),
        send_with("leased", &[("INNER_MULTI_DISPATCH", "%LMQ%a")]),
        send_with("timer", &[("TIMER_DELAY_SEC", "1900000000")]),
        send("U", 0, position(&half).to_string()),
        commit_offset("U", 1),
        commit_offset("U", 1).with("consumerGroup", "H"),
        Request::new(
            222,
            json!({"topic": "U", "group": "H", "timestamp": 0, "isForce": true}),
        ),
        forbid().with("readable", false),
        lock("holder", &[0]),
        Request::new(401, json!({})).body(mode.to_string()),
        create_user("ann"),
        allow("ann", "Topic:U", "Pub"),
    ] {
        root.insist(&request).ok();
    }
    let popped = root.insist(&pop().with("queueId", 0)).ok();
    root.insist(&ack(&popped, &Record::all_in(&popped)[0])).ok();
    let again = ack(&popped, &Record::all_in(&popped)[1]).code(200_053);
    root.insist(&again.with("invisibleTime", 0)).ok();
    node.stop();
}

fn check(store: &Path, without: &[&str]) {
    let (mut names, mut node, authority) = (Daemon::name_server(), node(), Authority::new());
    names.set(&authority.peer_settings()).start();
    copy(store, &node.path("store"), without);
    start_timeless(
        node.set(&format!("namesrvAddr={}", names.addr())),
        &authority,
    );
    let mut root = as_user(&node, "root");
    let mut ask = |request: Request| root.insist(&request).ok();

    assert_eq!(
        ask(topic_config("T")).json()["attributes"],
        json!({"deduplicate": "true"})
    );
    assert_eq!(ask(group_config("G")).json()["retryMaxTimes"], 5);
    assert_eq!(bodies_in(&ask(pull("T", 0, 0))), ["acknowledged", "leased"]);
    assert_eq!(bodies_in(&ask(pull("%LMQ%a", 0, 0))), ["leased"]);
    assert!(ask(min_offset("T", 1)).number::<u64>("offset") > 8);
    assert_eq!(ask(group_offset("U")).text("offset"), "1");
    assert_eq!(ask(forbid()).json()["readable"], false);
    assert_eq!(ask(lock("another", &[0])).json()["lockOKMQSet"], json!([]));
    assert_eq!(
        ask(Request::new(28, json!({}))).json()["table"]["timerCongestNum"],
        "1"
    );

    let leased = Record::all_in(&ask(pop().with("queueId", 0).with("pollTime", 60_000)));
    assert_eq!(
        Vec::from_iter(leased.iter().map(|it| (it.offset, it.reconsume_times))),
        [(1, 1)]
    );

    let half = bodies_in(&ask(pull("U", 0, 0).with("consumerGroup", "reader"))).remove(0);
    let commit = json!({"producerGroup": "P", "tranStateTableOffset": 0, "commitLogOffset": half, "commitOrRollback": 8});
    ask(Request::new(37, commit));
    assert_eq!(bodies_in(&ask(pull("T", 0, 2))), ["committed"]);

    root.insist(&pull("U", 0, 1).with("consumerGroup", "H"))
        .refused(21, "reset to 0");
    let key = json!({"topic": "T", "key": "key", "maxNum": 9, "beginTimestamp": 0, "endTimestamp": i64::MAX});
    wait_until("the key index", || {
        root.call(&Request::new(12, key.clone())).code() == 0
    });
    let asked = json!({"topic": "T", "consumerGroup": "G", "clientId": "c", "strategyName": "AVG"});
    let assignment = Request::new(400, json!({})).body(asked.to_string());
    wait_until("the topic's route", || root.call(&assignment).code() == 0);
    assert_eq!(
        root.call(&assignment).json()["messageQueueAssignments"][0]["mode"],
        "POP"
    );

    let mut ann = as_user(&node, "ann");
    ann.insist(&send("U", 0, "m")).ok();
    ann.call(&send("T", 0, "m")).refused(16, "may not publish");
}

/// Leaves out the files whose paths end in, or lie under, one of `without`.
fn copy(from: &Path, to: &Path, without: &[&str]) {
    for file in files_under(from) {
        let name = file.strip_prefix(from).unwrap().to_str().unwrap();
        if !without
            .iter()
            .any(|it| name.starts_with(it) || name.ends_with(it))
        {
            fs::create_dir_all(to.join(name).parent().unwrap()).unwrap();
            fs::copy(&file, to.join(name)).unwrap();
        }
    }
}

#[test]
fn each_stored_format_opens_whole_from_its_checkpoint_and_from_its_log() {
    let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored");
    let formats: Vec<_> = fs::read_dir(formats)
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    assert!(!formats.is_empty());
    for store in formats {
        check(&store, &[]);
        check(&store, &[".ckpt", ".idx", "queue/", "index/"]);
    }
}

#[test]
fn a_store_of_this_release_passes_the_same_checks() {
    let mut node = node();
    fill(&mut node);
    let (store, empty_files) = (node.path("store"), ["LOCK", "reserve", "spare"]);
    check(&store, &empty_files);
    if let Some(kept) = std::env::var_os("KEEP_STORE_IN") {
        copy(&store, kept.as_ref(), &empty_files);
    }
}
