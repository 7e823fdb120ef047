//! What the accounts of `plain_acl.yml` may ask of a broker.

use std::fs;

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::{Peer, Request};
use crate::support::accounts::*;
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::{PATIENT, position};

const DENIED: i64 = 16;

fn by_id(position: u64) -> Request {
    Request::new(33, json!({"offset": position}))
}

fn stored(admin: &mut Peer, topic: &str) -> Vec<String> {
    bodies_in(&admin.call(&pull(topic, 0, 0)))
}

#[test]
fn a_request_needs_a_signature_over_all_that_it_says() {
    let (broker, mut admin) = protected("");
    let mut peer = broker.connect();
    let signed = send("T", 0, "signed").signed("writer", "writer-s3cret");
    peer.call(&send("T", 0, "bare"))
        .refused(DENIED, "no access key");
    peer.call(&send("T", 0, "empty").with("AccessKey", ""))
        .refused(DENIED, "no access key");
    for spoilt in [
        send("T", 0, "wrong").signed("writer", "reader-s3cret"),
        send("T", 0, "unknown").signed("nobody", "nobody-s3cret"),
        signed.clone().without("Signature"),
        signed.clone().with("AccessKey", "admin"),
        signed.clone().with("e", 1),
        signed.clone().body("changed"),
    ] {
        peer.call(&spoilt).refused(DENIED, "secret key is wrong");
    }
    peer.call(&signed).ok();
    peer.call(&signed.binary()).ok();
    // The connection has gained nothing by that.
    peer.call(&send("T", 0, "bare")).has_code(DENIED);
    assert_eq!(stored(&mut admin, "T"), ["signed", "signed"]);
    assert_eq!(broker.log().matches("refused").count(), 1);
}

#[test]
fn each_client_request_goes_by_its_topic_and_group() {
    let (broker, mut admin) = protected("recallMessageEnable=true");
    let at = position(&admin.call(&send_with("m", &[("KEYS", "k")])).ok());
    let timer = admin.call(&send_with("t", &[("TIMER_DELAY_SEC", "3600")]));
    let recall = json!({"topic": "T", "recallHandle": timer.text("recallHandle")});
    let by_key = json!({
        "topic": "T", "key": "k", "maxNum": 1, "beginTimestamp": 0, "endTimestamp": i64::MAX,
    });
    let long_names = Request::new(10, json!({"topic": "T", "b": "free", "queueId": 1}));
    let unregister = Request::new(35, json!({"clientID": "c", "consumerGroup": "G"}));
    let progress = Request::new(208, json!({"consumerGroup": "G"}));
    let cases: [(Request, &[&str]); 27] = [
        (send("T", 1, "m"), &["writer"]),
        (long_names.body("m"), &["writer"]),
        (send("T", 1, "m").with("topic", "free"), &["writer"]),
        (send_batch(1, batch_item(0, "m", "")), &["writer"]),
        (Request::new(370, recall), &["writer"]),
        (send("free", 0, "m"), &["other"]),
        (heartbeat("c", "G", "CLUSTERING", "*"), &["reader"]),
        (heartbeat("c", "H", "CLUSTERING", "*"), &[]),
        (pull("T", 0, 0), &["reader"]),
        (pull("T", 0, 0).code(361), &["reader"]),
        (pull("T", 0, 0).with("consumerGroup", "H"), &[]),
        (commit_offset("T", 1), &["reader"]),
        (group_offset("T"), &["reader"]),
        (max_offset("T", 0), &["writer", "reader"]),
        (topic_config("T"), &["writer", "reader"]),
        (Request::new(12, by_key), &["reader"]),
        (by_id(at), &["reader"]),
        (lock("c", &[0]), &["reader"]),
        (lock("c", &[0]).code(42), &["reader"]),
        (progress.clone().with("topic", "T"), &["reader"]),
        (progress.clone().with("topic", "free"), &[]),
        (progress.with("topicList", "T;free"), &[]),
        (consumer_list("G"), &["reader"]),
        (group_config("G"), &["reader"]),
        (send("%RETRY%G", 0, "m"), &["reader"]),
        (pull("%RETRY%G", 0, 0), &["reader"]),
        (unregister, &["reader"]),
    ];
    let mut peers = ["writer", "reader", "other"].map(|name| (name, as_user(&broker, name)));
    for (number, (request, allowed)) in cases.iter().enumerate() {
        for (name, peer) in &mut peers {
            let response = peer.call(request);
            let expected = if allowed.contains(name) { 0 } else { DENIED };
            assert_eq!(response.code(), expected, "{number}, {name}: {response:?}");
        }
    }
}

#[test]
fn any_other_request_is_for_admins() {
    let (broker, mut admin) = protected("");
    let of_clients = [
        10, 11, 12, 14, 15, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 41, 42, 46, 202, 208, 310, 320,
        324, 325, 351, 352, 361, 370, 400,
    ];
    let (mut other, mut stranger) = (as_user(&broker, "other"), broker.connect());
    for code in (0..1000)
        .chain(2000..2020)
        .chain(3000..3020)
        .chain(9100..9110)
    {
        let request = put_topic("free", 1).code(code);
        stranger.call(&request).refused(DENIED, "no access key");
        if !of_clients.contains(&code) {
            other.call(&request).refused(DENIED, "for admins");
        }
    }
    admin.call(&topic_config("free")).has_code(17);
    admin.call(&put_topic("free", 1).code(9109)).has_code(3);
    admin
        .call(&Request::new(50, json!({})))
        .refused(3, "edit the file");
}

#[test]
fn a_message_cannot_be_read_by_a_roundabout_way() {
    let (broker, mut admin) = protected("");
    let (mut other, mut reader) = (as_user(&broker, "other"), as_user(&broker, "reader"));
    let at = position(&admin.call(&send("T", 0, "m")).ok());
    let waiting = position(&admin.call(&send_with("w", &[("DELAY", "18")])).ok());
    let as_h = |request: Request| request.with("consumerGroup", "H");

    other
        .call(&send_back(at, -1).with("group", "H"))
        .refused(DENIED, "topic of that message");
    admin.call(&topic_config("%DLQ%H")).has_code(17);
    other.call(&by_id(waiting)).has_code(DENIED);
    other.call(&by_id(1 << 40)).refused(1, "no message");
    other
        .call(&as_h(pull("SCHEDULE_TOPIC_XXXX", 17, 0)))
        .refused(DENIED, "for admins");

    reader.call(&send_back(at, 1)).ok();
    other
        .call(&as_h(pull("%RETRY%G", 0, 0)))
        .refused(DENIED, "the group \"G\"");
    reader.call(&send_back(at, -1)).ok();
    reader
        .call(&pull("%DLQ%G", 0, 0))
        .refused(DENIED, "read the topic \"%DLQ%G\"");
    assert_eq!(stored(&mut admin, "%DLQ%G"), ["m"]);
}

#[test]
fn a_light_queue_is_a_topic_of_its_own() {
    let (broker, mut admin) = protected("enableLmq=true enableMultiDispatch=true");
    let (mut writer, mut light) = (as_user(&broker, "writer"), as_user(&broker, "light"));
    let to = |names| properties(&[("INNER_MULTI_DISPATCH", names)]);
    let items = [to("%LMQ%mine"), to("%LMQ%theirs")].map(|list| batch_item(0, "no", &list));
    for request in [
        send("T", 0, "no").with("i", to("%LMQ%mine, %LMQ%theirs")),
        send_batch(0, items.concat()),
        send_batch(0, batch_item(0, "no", "")).with("i", to("%LMQ%theirs")),
    ] {
        writer.call(&request).refused(DENIED, "%LMQ%theirs");
    }
    let mine = writer.call(&send("T", 0, "mine").with("i", to("%LMQ%mine")));
    let plain = writer.call(&send("T", 0, "plain")).ok();
    assert_eq!(stored(&mut admin, "T"), ["mine", "plain"]);
    assert_eq!(stored(&mut light, "%LMQ%mine"), ["mine"]);
    light.call(&send_back(position(&mine), 1)).ok();
    light.call(&by_id(position(&plain))).has_code(DENIED);
    as_user(&broker, "reader")
        .call(&pull("%LMQ%mine", 0, 0))
        .has_code(DENIED);
}

#[test]
fn only_a_topics_publishers_decide_its_transactions_or_are_asked() {
    let (broker, mut admin) =
        protected("transactionTimeOut=0 transactionCheckInterval=50 transactionCheckMax=1000000");
    let (mut other, mut writer) = (as_user(&broker, "other"), as_user(&broker, "writer"));
    other.call(&producer_heartbeat("impostor", "P")).ok();
    let half = send_with("m", &[("TRAN_MSG", "true"), ("PGROUP", "P")]).with("f", 4);
    let sent = writer.call(&half).ok();
    // Checks go to a group's producers in turn.
    for _ in 0..3 {
        writer.notice().has_code(39);
    }
    let commit = json!({
        "producerGroup": "P", "tranStateTableOffset": sent.text("queueOffset"), "topic": "free",
        "commitLogOffset": position(&sent), "commitOrRollback": 8,
    });
    let commit = Request::new(37, commit);
    for verdict in [8, 12] {
        other
            .call(&commit.clone().with("commitOrRollback", verdict))
            .refused(DENIED, "publish to the topic \"T\"");
    }
    assert!(other.unclaimed.is_empty(), "{:?}", other.unclaimed);
    writer.call(&commit).ok();
    assert_eq!(stored(&mut admin, "T"), ["m"]);
}

#[test]
fn traces_and_replies_are_open_unless_denied() {
    const REPLIES: &str = "DefaultCluster_REPLY_TOPIC";
    const TRACES: &str = "RMQ_SYS_TRACE_TOPIC";
    let (broker, mut admin) = protected("traceTopicEnable=true");
    wait_until("the shared topics", || {
        [REPLIES, TRACES].map(|topic| admin.call(&topic_config(topic)).code()) == [0, 0]
    });
    let (mut reader, mut writer) = (as_user(&broker, "reader"), as_user(&broker, "writer"));
    reader.call(&send(TRACES, 0, "trace")).ok();
    reader.call(&pull(TRACES, 0, 0)).has_code(DENIED);
    as_user(&broker, "other")
        .call(&send(TRACES, 0, "trace"))
        .has_code(DENIED);

    let to_me = [("REPLY_TO_CLIENT", "me")];
    writer.call(&send_with("ping", &to_me)).ok();
    let reply = send_with("pong", &to_me).code(325);
    reader.call(&reply).refused(DENIED, "the topic \"T\"");
    let replied = reader.post(&reply.with("b", REPLIES));
    let pushed = writer.notice().has_code(326);
    writer.accept(&pushed);
    reader.receive(replied).ok();
    writer.call(&pull(REPLIES, 0, 0)).has_code(DENIED);
}

#[test]
fn a_listed_address_stands_in_for_a_secret_but_cannot_reconfigure() {
    let (broker, mut admin) = protected("");
    let mut peer = broker.connect();
    let change = Request::new(25, json!({})).body("brokerPermission=6");
    let at_home = "    whiteRemoteAddress: 127.0.0.1-9\n    topicPerms: [T=PUB,";
    let accounts = ACCOUNTS
        .replace("    topicPerms: [T=PUB,", at_home)
        .replace(
            "admin: true",
            "admin: true\n    whiteRemoteAddress: 127.0.0.*",
        )
        .replace("reader-s3cret", "x\n    whiteRemoteAddress: 127.0.1.*");
    write_accounts(&broker, accounts);
    let claiming = |name, request: Request| request.with("AccessKey", name);
    wait_until("the address to count", || {
        peer.call(&claiming("writer", send("T", 0, "m"))).code() == 0
    });
    peer.call(&claiming("writer", send("free", 0, "m")))
        .has_code(DENIED);
    peer.call(&claiming("reader", pull("T", 0, 0)))
        .has_code(DENIED);
    peer.call(&claiming("admin", put_topic("U", 1))).ok();
    peer.call(&claiming("admin", change.clone()))
        .refused(DENIED, "signed by an admin");

    let global = format!("globalWhiteRemoteAddresses: [127.0.0.0/8]\n{ACCOUNTS}");
    write_accounts(&broker, global);
    wait_until("the global list to count", || {
        peer.call(&put_topic("V", 1)).code() == 0
    });
    peer.call(&change).refused(DENIED, "signed by an admin");
    admin.call(&change).ok();
    let backup = Request::new(9101, json!({"part": "bounds"}));
    peer.call(&backup).refused(DENIED, "signed by an admin");
    admin.call(&backup).ok();
}

#[test]
fn a_group_s_progress_shows_only_the_topics_that_the_caller_may_see() {
    let (broker, mut admin) = protected("");
    admin.call(&put_topic("Hidden", 1)).ok();
    for topic in ["T", "Hidden"] {
        let commit = json!({"consumerGroup": "G", "topic": topic, "queueId": 0, "commitOffset": 0});
        admin.call(&Request::new(15, commit)).ok();
    }
    let progress = Request::new(208, json!({"consumerGroup": "G"}));
    let shown = |peer: &mut Peer| String::from_utf8(peer.call(&progress).ok().body).unwrap();
    assert!(shown(&mut admin).contains("Hidden"));
    let to_reader = shown(&mut as_user(&broker, "reader"));
    assert!(
        to_reader.contains(r#""T""#) && !to_reader.contains("Hidden"),
        "{to_reader}"
    );
}

#[test]
fn an_admin_that_has_lists_is_bound_by_them() {
    let mut broker = Daemon::broker();
    protect(&mut broker);
    let lists = "admin: true\n    topicPerms: [T=DENY, U=PUB]";
    write_accounts(&broker, ACCOUNTS.replace("admin: true", lists));
    broker.set(PATIENT).start();
    let mut admin = as_user(&broker, "admin");
    for (topic, code) in [("T", DENIED), ("U", 0), ("V", DENIED)] {
        admin.insist(&put_topic(topic, 1)).ok();
        admin.call(&send(topic, 0, "m")).has_code(code);
    }
}

#[test]
fn a_changed_file_counts_on_open_connections_and_a_bad_one_does_not() {
    let (broker, _) = protected("");
    let mut writer = as_user(&broker, "writer");
    let mut code = || writer.call(&send("T", 0, "m")).code();
    assert_eq!(code(), 0);
    let denying = ACCOUNTS.replace("[T=PUB", "[T=DENY");

    write_accounts(
        &broker,
        denying.replace("secretKey: light", "secretKey:light"),
    );
    broker.wait_for_log("the earlier rules stay in force");
    assert!(broker.log().contains("plain_acl.yml (aclFile): line 1"));
    fs::remove_file(broker.path("conf/plain_acl.yml")).unwrap();
    broker.wait_for_log("cannot be read");
    assert_eq!(code(), 0);

    write_accounts(&broker, format!("\u{feff}{denying}").replace('\n', "\r\n"));
    wait_until("the denial", || code() == DENIED);
    fs::write(broker.path("next"), ACCOUNTS).unwrap();
    fs::rename(broker.path("next"), broker.path("conf/plain_acl.yml")).unwrap();
    wait_until("the permission", || code() == 0);
    write_accounts(&broker, "accounts: []");
    wait_until("the last account to go", || code() == DENIED);
    assert!(!broker.log().contains(SECRET_MARK));
}

#[test]
fn a_broker_starts_only_with_a_sound_file() {
    let sample = include_str!("../../config/plain_acl.yml");
    let mut broker = Daemon::broker();
    broker.set("aclEnable=true aclFile=conf/plain_acl.yml");
    broker.refuses_to_start("conf/plain_acl.yml (aclFile): cannot be read");
    write_accounts(&broker, sample);
    broker.refuses_to_start("account 1, secretKey");
    assert!(!broker.path("store").exists());

    write_accounts(&broker, sample.replace("\"\"", "operator-s3cret"));
    broker.start();
    as_user(&broker, "operator").call(&put_topic("T", 1)).ok();
}
