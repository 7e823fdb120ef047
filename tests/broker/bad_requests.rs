//! Well-framed requests that must be refused by cause, and leave no trace.

use serde_json::json;

use crate::common::wire::Request;
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::{read_queue, single, status};

/// Each case is a request, its response code, and a part of its remark.
fn check_refused(cases: impl IntoIterator<Item = (Request, i64, &'static str)>) {
    let (broker, mut peer) = single("");
    let mut bystander = broker.connect();
    bystander.call(&pull("T", 0, 0)).has_code(19);
    let waiting = bystander.post(&held_pull(0));
    let before = status(&broker).log_end;
    for (request, code, cause) in cases {
        let response = peer.call(&request);
        assert!(response.header.to_string().len() < 1000, "{response:?}");
        response.refused(code, cause);
    }
    assert_eq!(status(&broker).log_end, before);
    peer.call(&send("T", 0, "sound")).ok();
    assert_eq!(bodies_in(&bystander.receive(waiting).ok()), ["sound"]);
}

/// To a topic that a sound send would create.
fn first_send() -> Request {
    send("New", 0, "m")
}

fn with_property(name: &str, value: &str) -> Request {
    first_send().with("i", properties(&[(name, value)]))
}

#[test]
fn bad_sends() {
    check_refused([
        (send("", 0, "m"), 29, "topic"),
        (send("a b", 0, "m"), 29, "illegal character ' '"),
        (send("../up", 0, "m"), 29, "illegal character '.'"),
        (send("主题", 0, "m"), 29, "illegal character '主'"),
        (send(&"t".repeat(128), 0, "m"), 29, "the limit is 127"),
        (send(&"t".repeat(100_000), 0, "m"), 29, "the limit is 127"),
        (send("SCHEDULE_TOPIC_XXXX", 0, "m"), 16, "reserved"),
        (send("T", 2, "m"), 29, "queue id 2"),
        (first_send().without("b"), 29, "topic is missing"),
        (first_send().without("e"), 29, "is missing"),
        (first_send().with("e", "first"), 29, "\"first\""),
        (first_send().with("g", "9".repeat(5000)), 29, "unusable"),
        (
            first_send().body(vec![0; (4 << 20) + 1]),
            13,
            "maxMessageSize",
        ),
        (first_send().with("i", "no separator"), 13, "properties"),
        (with_property("k", &"v".repeat(40_000)), 13, "32767"),
        // These fit only until the broker adds its own.
        (with_property("k", &"v".repeat(32_760)), 13, "32767"),
    ]);
}

#[test]
fn bad_batches() {
    let sound = batch_item(0, "sound", "");
    let after_sound = |item: &[u8]| send_batch(0, [&sound, item].concat());
    let changed = |at: usize, byte| {
        let mut item = batch_item(0, "m", "k\u{1}v");
        item[at] = byte;
        after_sound(&item)
    };
    let wide_header = properties(&[("k", &"v".repeat(30_000))]);
    check_refused([
        (send_batch(0, Vec::new()), 13, "empty"),
        (after_sound(&sound[..10]), 13, "message 2"),
        (changed(3, 99), 13, "states a size of 99"),
        (changed(16, 0x7F), 13, "the body needs"),
        (changed(16, 0xFF), 13, "the body needs"),
        (changed(23, 0xFF), 13, "UTF-8"),
        (changed(24, b'='), 13, "properties"),
        (
            after_sound(&batch_item(0, "m", "DELAY\u{1}3")),
            13,
            "a batch cannot hold delayed",
        ),
        (
            send_batch(0, sound.repeat(17)).with("i", properties(&[("KEYS", &"k ".repeat(8000))])),
            13,
            "131072 keys",
        ),
        (send_batch(0, sound.repeat(16_385)), 13, "16384"),
        (
            send_batch(0, sound.repeat(2000)).with("i", wide_header),
            13,
            "as records",
        ),
    ]);
}

#[test]
fn bad_kinds_of_message() {
    let half = |more| {
        first_send().with(
            "i",
            properties(&[("TRAN_MSG", "true"), ("PGROUP", "P"), more]),
        )
    };
    check_refused([
        (first_send().with("f", 4), 13, "transactional"),
        (with_property("TRAN_MSG", "true"), 13, "PGROUP"),
        (half(("DELAY", "3")), 13, "cannot be delayed"),
        (
            half(("CHECK_IMMUNITY_TIME_IN_SECONDS", "soon")),
            13,
            "CHECK_IMMUNITY",
        ),
        (
            half(("CHECK_IMMUNITY_TIME_IN_SECONDS", "259201")),
            13,
            "over the limit",
        ),
        (with_property("DELAY", "soon"), 13, "DELAY is \"soon\""),
        (
            with_property("TIMER_DELAY_SEC", "259201"),
            13,
            "timerMaxDelaySec",
        ),
        (
            with_property("TIMER_DELAY_SEC", &i64::MAX.to_string()),
            13,
            "timerMaxDelaySec",
        ),
        (with_property("TIMER_DELAY_MS", "1.5"), 13, "TIMER_DELAY_MS"),
        (
            with_property("TIMER_DELIVER_MS", &i64::MAX.to_string()),
            13,
            "timerMaxDelaySec",
        ),
        (
            with_property("INNER_MULTI_DISPATCH", "%LMQ%a"),
            13,
            "enableLmq",
        ),
        (send("%LMQ%a", 0, "m"), 13, "INNER_MULTI_DISPATCH"),
        (pull("%LMQ%a", 0, 0), 17, "enableLmq"),
        (
            Request::new(370, json!({"topic": "T", "recallHandle": "h"})),
            16,
            "recallMessageEnable",
        ),
        (Request::new(302, json!({})), 3, "filter class"),
        (pull("T", 0, 0).with("sysFlag", 12), 3, "filter class"),
        (first_send().with("f", 0x80), 13, "not supported"),
    ]);
}

#[test]
fn unsupported_requests() {
    let codes = [-1, 0, 39, 105, 326, 9999, 200_052];
    check_refused(codes.map(|code| (Request::new(code, json!({})), 3, "not supported")));
}

#[test]
fn bad_pulls_and_offsets() {
    let sound = || pull("T", 0, 0);
    let by_time = max_offset("T", 0).code(29).with("timestamp", 0);
    let sql = json!({"subscriptionData": {"topic": "T", "expressionType": "SQL92"}});
    check_refused([
        (pull("U", 0, 0), 17, "\"U\""),
        (pull("T", 2, 0), 29, "queue id 2"),
        (sound().with("queueId", -1), 29, "queueId"),
        (sound().with("maxMsgNums", -1), 29, "maxMsgNums"),
        (sound().without("queueOffset"), 29, "queueOffset"),
        (sound().with("consumerGroup", "a b"), 29, "group name"),
        (
            sound().with("subscription", "t".repeat(40_000)),
            23,
            "limit",
        ),
        (sound().with("expressionType", "SQL92"), 1, "SQL92"),
        (
            Request::new(46, json!({})).body(sql.to_string()),
            1,
            "SQL92",
        ),
        (commit_offset("T", -1), 29, "commitOffset"),
        (commit_offset("U", 1), 17, "\"U\""),
        (commit_offset("T", 1).with("queueId", 2), 29, "queue id 2"),
        (by_time.with("boundaryType", "middle"), 29, "boundaryType"),
    ]);
}

#[test]
fn bad_topics_groups_and_heartbeats() {
    let beat = |client: &str, group| heartbeat(client, group, "CLUSTERING", "*");
    let nested = format!("{{\"consumerDataSet\":{}", "[".repeat(100_000));
    check_refused([
        (put_topic("a/b", 1), 29, "illegal character '/'"),
        (put_topic("TBW102", 1), 16, "reserved"),
        (delete_topic("TBW102"), 16, "reserved"),
        (put_topic("U", u32::MAX), 29, "limit"),
        (
            put_topic("U", 1).with("readQueueNums", -1),
            29,
            "readQueueNums",
        ),
        (put_topic("U", 1).with("perm", 99), 29, "perm"),
        (put_topic("U", 1).with("attributes", "k=v"), 29, "+ or -"),
        (put_group(json!({"groupName": "a b"})), 29, "group name"),
        (put_group(json!({})).body("{"), 29, "JSON"),
        (beat("", "H"), 29, "clientID"),
        (beat(&"c".repeat(513), "H"), 29, "clientID"),
        (beat("c1", "a b"), 29, "group name"),
        (heartbeat("c1", "H", "SIDEWAYS", "*"), 29, "JSON"),
        (beat("c1", "H").body(nested), 29, "JSON"),
        (beat("c1", "H").body(vec![b' '; 5 << 20]), 29, "limit"),
        (consumer_list("H"), 1, "no consumer"),
    ]);
}

#[test]
fn input_right_at_each_limit_is_taken() {
    let (broker, mut peer) = single("");
    let (topic, body) = ("t".repeat(127), vec![7; 4 << 20]);
    let value = "v".repeat(32_000);
    let largest = send(&topic, 0, body.clone()).with("i", properties(&[("k", &value)]));
    peer.call(&largest).ok();
    let record = read_queue(&broker, &topic, 0).remove(0);
    assert!(record.body == body && record.property("k") == Some(&value));

    let longest = send_batch(0, batch_item(0, "m", "").repeat(16_384));
    let sent = peer.call(&longest).ok();
    assert_eq!(sent.text("msgId").split(',').count(), 16_384);
    assert_eq!(peer.call(&max_offset("T", 0)).ok().text("offset"), "16384");
}
