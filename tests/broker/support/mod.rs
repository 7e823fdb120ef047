//! Brokers to test, and what to say to them.

pub mod accounts;
pub mod certs;
pub mod command;
pub mod files;
pub mod group;
pub mod grpc;
pub mod load;
pub mod old_store;
pub mod pair;
pub mod record;
pub mod requests;
pub mod slow_disk;

use serde_json::json;

use self::record::Record;
use self::requests::{max_offset, min_offset, pull, put_topic, send, topic_config};
use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::{Peer, Request, Response};

/// Keeps messages for as short a time as can be.
pub const BRIEF_RETENTION: &str =
    "mappedFileSizeCommitLog=16384 cleanResourceInterval=50 fileReservedTime=0 deleteWhen=*";

/// Gives a write more time than a busy machine could need.
pub const PATIENT: &str = "leaderWaitMillis=50000 syncFlushTimeout=50000 \
    waitTimeMillsInSendQueue=50000 osPageCacheBusyTimeOutMills=50000";

/// A running single node that has the topic `T` with two queues, and a connection to it.
pub fn single(settings: &str) -> (Daemon, Peer) {
    let mut broker = Daemon::broker();
    broker.set(PATIENT).set(settings).start();
    wait_for_own_topics(&broker);
    let mut peer = broker.connect();
    peer.call(&put_topic("T", 2)).ok();
    (broker, peer)
}

/// After that, only requests grow its log.
fn wait_for_own_topics(broker: &Daemon) {
    let (mut peer, last) = (broker.connect(), topic_config(broker.setting("brokerName")));
    wait_until("the broker's own topics", || peer.call(&last).code() == 0);
}

pub fn name_server() -> Daemon {
    let mut server = Daemon::name_server();
    server.start();
    server
}

/// Every message of a queue as this node serves it. Checks that the offsets are dense.
#[track_caller]
pub fn read_queue(node: &Daemon, topic: &str, queue: u32) -> Vec<Record> {
    read_queue_from(node, topic, queue, 0)
}

#[track_caller]
pub fn read_queue_from(node: &Daemon, topic: &str, queue: u32, start: u64) -> Vec<Record> {
    let mut peer = node.connect();
    let end: u64 = peer.insist(&max_offset(topic, queue)).ok().number("offset");
    let (mut records, mut next) = (Vec::new(), start);
    while next < end {
        let pulled = peer.insist(&pull(topic, queue, next as i64)).ok();
        for record in Record::all_in(&pulled) {
            assert_eq!(
                (record.topic.as_str(), record.queue, record.offset),
                (topic, queue, next)
            );
            records.push(record);
            next += 1;
        }
        assert_eq!(pulled.number::<u64>("nextBeginOffset"), next);
    }
    records
}

/// Waits until queue 0 of `topic` has at least `count` messages, and returns all.
#[track_caller]
pub fn wait_for_messages(node: &Daemon, topic: &str, count: u64) -> Vec<Record> {
    let mut peer = node.connect();
    wait_until("the messages to arrive", || {
        let end = peer.insist(&max_offset(topic, 0));
        end.code() == 0 && end.number::<u64>("offset") >= count
    });
    read_queue(node, topic, 0)
}

/// The position in the log with which the message id of a send ends.
pub fn position(acknowledgement: &Response) -> u64 {
    u64::from_str_radix(&acknowledgement.text("msgId")[16..], 16).unwrap()
}

/// Sends to queue 1 of `T` until retention has taken everything that came before.
pub fn outlast_retention(node: &Daemon) {
    let mut peer = node.connect();
    let first: u64 = peer
        .insist(&send("T", 1, "first"))
        .ok()
        .number("queueOffset");
    wait_until("the log to be trimmed", || {
        peer.insist(&send("T", 1, [b'.'; 8000])).ok();
        peer.insist(&min_offset("T", 1))
            .ok()
            .number::<u64>("offset")
            > first + 8
    });
}

/// The bodies in queue 0 of `T`.
#[track_caller]
pub fn bodies(node: &Daemon) -> Vec<String> {
    read_queue(node, "T", 0).iter().map(Record::text).collect()
}

#[derive(Debug)]
pub struct Status {
    pub role: String,
    pub term: u64,
    pub last_index: i64,
    pub applied_index: i64,
    pub log_end: u64,
    pub digest: String,
}

pub fn status(node: &Daemon) -> Status {
    let report = node.connect().call(&Request::new(28, json!({}))).ok();
    let table = &report.json()["table"];
    let text = |key| table[key].as_str().unwrap();
    Status {
        role: text("role").into(),
        term: text("term").parse().unwrap(),
        last_index: text("lastLogIndex").parse().unwrap(),
        applied_index: text("appliedIndex").parse().unwrap(),
        log_end: text("commitLogMaxOffset").parse().unwrap(),
        digest: text("stateDigest").into(),
    }
}
