//! Requests as the Java client makes them. Consumers are of the group `G`.

use bytes::BufMut;
use serde_json::{Value, json};

use crate::common::wire::Request;

pub const BORN_AT: i64 = 1_700_000_000_123;

pub fn properties(pairs: &[(&str, &str)]) -> String {
    let entries = pairs.iter();
    entries
        .map(|(name, value)| format!("{name}\u{1}{value}\u{2}"))
        .collect()
}

pub fn send(topic: &str, queue: i32, body: impl Into<Vec<u8>>) -> Request {
    let fields = json!({
        "a": "P", "b": topic, "c": "TBW102", "d": 4, "e": queue, "f": 0, "g": BORN_AT, "h": 0,
    });
    Request::new(310, fields).body(body)
}

/// To queue 0 of `T`.
pub fn send_with(body: &str, pairs: &[(&str, &str)]) -> Request {
    send("T", 0, body).with("i", properties(pairs))
}

pub fn send_tagged(tag: &str, body: &str) -> Request {
    send_with(body, &[("TAGS", tag)])
}

pub fn batch_item(flag: i32, body: &str, properties: &str) -> Vec<u8> {
    let mut item = Vec::new();
    item.put_u32((22 + body.len() + properties.len()) as u32);
    item.put_u64(0);
    item.put_i32(flag);
    item.put_u32(body.len() as u32);
    item.put_slice(body.as_bytes());
    item.put_u16(properties.len() as u16);
    item.put_slice(properties.as_bytes());
    item
}

/// To `T`.
pub fn send_batch(queue: i32, items: Vec<u8>) -> Request {
    send("T", queue, items).code(320).with("m", true)
}

/// Brings its own subscription, and is answered at once.
pub fn pull(topic: &str, queue: u32, offset: i64) -> Request {
    let fields = json!({
        "consumerGroup": "G", "topic": topic, "queueId": queue, "queueOffset": offset,
        "maxMsgNums": 32, "sysFlag": 4, "commitOffset": 0, "suspendTimeoutMillis": 0,
        "subVersion": 0, "subscription": "*", "expressionType": "TAG",
    });
    Request::new(11, fields)
}

/// From queue 0 of `T`. Left unwoken, it outlasts the test's deadline.
pub fn held_pull(offset: i64) -> Request {
    pull("T", 0, offset)
        .with("sysFlag", 6)
        .with("suspendTimeoutMillis", 120_000)
}

pub fn put_topic(topic: &str, queues: u32) -> Request {
    let fields = json!({
        "topic": topic, "defaultTopic": "TBW102", "readQueueNums": queues,
        "writeQueueNums": queues, "perm": 6, "topicFilterType": "SINGLE_TAG", "order": false,
    });
    Request::new(17, fields)
}

pub fn delete_topic(topic: &str) -> Request {
    Request::new(215, json!({"topic": topic}))
}

pub fn topic_config(topic: &str) -> Request {
    Request::new(351, json!({"topic": topic}))
}

pub fn route(topic: &str) -> Request {
    Request::new(105, json!({"topic": topic}))
}

pub fn put_group(config: Value) -> Request {
    Request::new(200, json!({})).body(config.to_string())
}

pub fn group_config(group: &str) -> Request {
    Request::new(352, json!({"group": group}))
}

pub fn max_offset(topic: &str, queue: u32) -> Request {
    Request::new(30, json!({"topic": topic, "queueId": queue}))
}

pub fn min_offset(topic: &str, queue: u32) -> Request {
    max_offset(topic, queue).code(31)
}

/// In queue 0. Not found unless one was committed.
pub fn group_offset(topic: &str) -> Request {
    let fields =
        json!({"consumerGroup": "G", "topic": topic, "queueId": 0, "setZeroIfNotFound": false});
    Request::new(14, fields)
}

/// In queue 0.
pub fn commit_offset(topic: &str, offset: i64) -> Request {
    let fields =
        json!({"consumerGroup": "G", "topic": topic, "queueId": 0, "commitOffset": offset});
    Request::new(15, fields)
}

/// Subscribes to `tags` of `T`, in version 100.
pub fn heartbeat(client: &str, group: &str, model: &str, tags: &str) -> Request {
    let body = json!({"clientID": client, "producerDataSet": [], "consumerDataSet": [{
        "groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": model,
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "subscriptionDataSet": [
            {"topic": "T", "subString": tags, "subVersion": 100, "expressionType": "TAG"},
        ],
    }]});
    Request::new(34, json!({})).body(body.to_string())
}

pub fn consumer_list(group: &str) -> Request {
    Request::new(38, json!({"consumerGroup": group}))
}

pub fn producer_heartbeat(client: &str, group: &str) -> Request {
    let body = json!({"clientID": client, "producerDataSet": [{"groupName": group}]});
    Request::new(34, json!({})).body(body.to_string())
}

pub fn send_back(position: u64, level: i32) -> Request {
    Request::new(
        36,
        json!({"group": "G", "offset": position, "delayLevel": level}),
    )
}

/// For queues of `T`.
pub fn lock(client: &str, queues: &[u32]) -> Request {
    let queue = |id| json!({"topic": "T", "brokerName": "broker-a", "queueId": id});
    let queues: Vec<_> = queues.iter().map(queue).collect();
    let body = json!({"consumerGroup": "G", "clientId": client, "mqSet": queues});
    Request::new(41, json!({})).body(body.to_string())
}

/// From all queues of `T`. It is answered at once, and its leases outlast the test.
pub fn pop() -> Request {
    let fields = json!({
        "consumerGroup": "G", "topic": "T", "queueId": -1, "maxMsgNums": 32,
        "invisibleTime": 3_600_000, "pollTime": 0, "bornTime": BORN_AT, "initMode": 0,
    });
    Request::new(200_050, fields)
}
