//! What RocketMQ's tools ask. `tests/interop` runs `mqadmin` itself; these are the cases that it
//! cannot set up.

use chrono::{Local, Timelike};
use serde_json::{Value, json};

use crate::common::wire::{Peer, Request};
use crate::common::{wait_for, wait_until};
use crate::support::group::{Group, others};
use crate::support::pair::{Pair, catch_up, figure};
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::{BRIEF_RETENTION, single};

fn topic_list(topics: Value) -> Request {
    Request::new(18, json!({})).body(json!({"topicConfigList": topics}).to_string())
}

fn put_rate() -> Request {
    Request::new(315, json!({"statsName": "TOPIC_PUT_NUMS", "statsKey": "T"}))
}

/// Waits until the list at `pointer` in the answer has exactly these clients, in this order.
#[track_caller]
fn await_clients(tool: &mut Peer, request: &Request, pointer: &str, expected: &[&str]) {
    wait_until("the clients to be listed", || {
        let answer = tool.call(request);
        let body = (answer.code() == 0).then(|| answer.json());
        let clients = body.as_ref().and_then(|it| it.pointer(pointer)?.as_array());
        let ids = clients.into_iter().flatten().map(|it| &it["clientId"]);
        ids.eq(expected)
    });
}

#[test]
fn any_node_lists_each_client_of_the_group_once() {
    let group = Group::start("");
    let joined = |node: usize, heartbeat: Request| {
        let mut client = group[node].connect();
        client.insist(&heartbeat).ok();
        client
    };
    let consumer = |id| heartbeat(id, "G", "CLUSTERING", "a || b");
    let staying = [
        joined(0, producer_heartbeat("moved", "P")),
        joined(1, producer_heartbeat("moved", "P")),
        joined(1, producer_heartbeat("other", "Q")),
        joined(0, consumer("everywhere")),
        joined(0, consumer("everywhere")),
        joined(1, consumer("everywhere")),
    ];
    let leaving = [
        joined(2, producer_heartbeat("far", "P")),
        joined(2, consumer("far")),
    ];
    let producers = Request::new(204, json!({"producerGroup": "P"}));
    let consumers = Request::new(203, json!({"consumerGroup": "G"}));
    for node in group.three() {
        let tool = &mut node.connect();
        await_clients(tool, &producers, "/connectionSet", &["far", "moved"]);
        await_clients(tool, &consumers, "/connectionSet", &["everywhere", "far"]);
        await_clients(tool, &Request::new(328, json!({})), "/data/Q", &["other"]);
    }
    let tool = &mut group[0].connect();
    let listed = tool.call(&consumers).ok().json();
    assert_eq!(
        listed["subscriptionTable"]["T"]["tagsSet"],
        json!(["a", "b"])
    );

    drop(leaving);
    await_clients(tool, &producers, "/connectionSet", &["moved"]);
    drop(staying);
    wait_until("the groups to be offline", || {
        (tool.call(&consumers).code(), tool.call(&producers).code()) == (206, 1)
    });
}

#[test]
fn rates_are_those_of_all_nodes_and_with_standby_routes_only_the_leader_gives_them() {
    for standby in [false, true] {
        let group = Group::start(&format!("standbyRoutes={standby}"));
        for node in group.three() {
            node.connect().insist(&send("T", 0, "m")).ok();
        }
        let sum = |node: usize| {
            let answer = group[node].connect().call(&put_rate());
            (answer.code() == 0).then(|| answer.json()["statsHour"]["sum"].clone())
        };
        wait_until("the sums to agree", || {
            let leader = group.leader();
            let of_followers = (!standby).then(|| json!(3));
            sum(leader) == Some(json!(3))
                && others(leader).map(sum) == [of_followers.clone(), of_followers]
        });
    }
}

#[test]
fn a_consumer_is_asked_without_the_tools_credentials_and_only_for_this_brokers_message() {
    let (broker, mut tool) = single("");
    let id = tool
        .call(&send("T", 0, "again"))
        .ok()
        .text("msgId")
        .to_owned();
    let mut consumer = broker.connect();
    consumer.call(&heartbeat("c", "G", "CLUSTERING", "*")).ok();
    let fields = json!({"consumerGroup": "G", "clientId": "c", "msgId": id, "AccessKey": "admin", "Signature": "x"});
    let directly = || Request::new(309, fields.clone());
    let next_question = |consumer: &mut Peer| loop {
        let notice = consumer.notice();
        if notice.code() != 40 {
            break notice;
        }
    };

    let asked = tool.post(&directly());
    let question = next_question(&mut consumer).has_code(309);
    assert_eq!(Record::all_in(&question)[0].text(), "again");
    let passed_on = question.header["extFields"].to_string();
    assert!(
        !passed_on.contains("AccessKey") && !passed_on.contains("Signature"),
        "{passed_on}"
    );
    consumer.accept(&question);
    tool.receive(asked).ok();

    let elsewhere = format!("0A000001{}", &id[8..]);
    for id in [elsewhere.as_str(), "", "é000000000000000", &"F".repeat(32)] {
        tool.call(&directly().with("msgId", id))
            .refused(29, "is not an offset id");
    }
    tool.call(&directly().with("clientId", "d"))
        .refused(1, "\"d\" of \"G\" is not connected");

    let asked = tool.post(&directly().code(307));
    next_question(&mut consumer).has_code(307);
    drop(consumer);
    tool.receive(asked).refused(1, "left before it answered");
}

#[test]
fn a_list_is_refused_whole_for_one_bad_item_or_for_passing_a_limit() {
    let (_broker, mut peer) = single("");
    let topics = |count, queues| -> Vec<_> {
        let topic = |n| json!({"topicName": format!("t{n}"), "readQueueNums": queues, "writeQueueNums": queues});
        (0..count).map(topic).collect()
    };
    let groups = |count, prefix: &str| {
        let groups: Vec<_> = (0..count)
            .map(|n| json!({"groupName": format!("{prefix}{n}")}))
            .collect();
        Request::new(225, json!({})).body(json!({"groupConfigList": groups}).to_string())
    };
    for (topics, code, cause) in [
        (
            json!([{"topicName": "t0"}, {"topicName": "t1", "perm": 99}]),
            29,
            "\"t1\": perm 99",
        ),
        (
            json!([{"topicName": "t0"}, {"topicName": "TBW102"}]),
            16,
            "reserved",
        ),
        (json!([]), 29, "0 items"),
        (json!(vec![json!({}); 20_001]), 29, "20001 items"),
        (json!(topics(20_000, 1)), 16, "limit of 20000 topics"),
        (json!(topics(16, 65_536)), 16, "limit of 1000000 queues"),
    ] {
        peer.call(&topic_list(topics)).refused(code, cause);
        peer.call(&topic_config("t0")).has_code(17);
    }
    peer.call(&groups(2, "bad name"))
        .refused(29, "illegal character");
    peer.call(&groups(20_000, "g")).ok();
    peer.call(&groups(1, "g")).ok();
    peer.call(&groups(1, "h"))
        .refused(16, "limit of 20000 groups");
    peer.call(&pull("T", 0, 0))
        .refused(16, "limit of 20000 groups");
    peer.call(&pull("T", 0, 0).with("consumerGroup", "TOOLS_CONSUMER"))
        .has_code(19);
}

#[test]
fn a_topics_groups_are_those_with_offsets_or_subscribers_and_offsets_can_be_cloned() {
    let (broker, mut peer) = single("");
    peer.call(&put_topic("U", 1)).ok();
    peer.call(&send("T", 0, "m")).ok();
    peer.call(&commit_offset("T", 1)).ok();
    peer.call(&commit_offset("U", 0).with("consumerGroup", "F"))
        .ok();
    let mut consumer = broker.connect();
    consumer.call(&heartbeat("c", "H", "CLUSTERING", "*")).ok();
    let clone = |from| Request::new(314, json!({"srcGroup": from, "destGroup": "copy"}));
    peer.call(&clone("G")).ok();
    peer.call(&clone("H")).refused(22, "has no such offsets");

    let groups = peer.call(&Request::new(300, json!({"topic": "T"}))).ok();
    assert_eq!(groups.json()["groupList"], json!(["G", "H", "copy"]));
    let topics = peer.call(&Request::new(343, json!({"group": "copy"}))).ok();
    assert_eq!(topics.json()["topicList"], json!(["T"]));
    let copied = peer
        .call(&group_offset("T").with("consumerGroup", "copy"))
        .ok();
    assert_eq!(copied.text("offset"), "1");
}

#[test]
fn a_slave_has_its_master_delete_a_topic_or_expired_messages() {
    let far_hour = (Local::now().hour() + 12) % 24;
    let settings = format!("{BRIEF_RETENTION} deleteWhen={far_hour} diskMaxUsedSpaceRatio=100");
    let pair = Pair::start("ASYNC_MASTER", &settings);
    let (mut master, mut slave) = (pair.master.connect(), pair.slave.connect());
    let oldest = |peer: &mut Peer| peer.call(&min_offset("T", 0)).ok().number::<u64>("offset");
    for _ in 0..20 {
        master.call(&send("T", 0, [b'.'; 8000])).ok();
    }
    catch_up(&pair.slave, &pair.master);
    assert_eq!(oldest(&mut master), 0);
    wait_until("expired messages to go", || {
        slave.call(&Request::new(329, json!({}))).ok();
        oldest(&mut master) > 0
    });

    slave.call(&delete_topic("T")).ok();
    master.call(&topic_config("T")).has_code(17);
}

#[test]
fn the_runtime_information_has_all_that_the_exporter_parses() {
    let (broker, _) = single("");
    let capacity = wait_for("the disk to be measured", || {
        Some(figure(&broker, "commitLogDirCapacity")).filter(|it| !it.is_empty())
    });
    let words: Vec<_> = capacity.split(' ').collect();
    assert!(
        words[2].parse::<f64>().unwrap() > words[6].parse().unwrap(),
        "{capacity}"
    );
    assert_eq!([words[3], words[7]], ["GiB,", "GiB."]);

    let integers = "bootTimestamp brokerVersion commitLogMaxOffset commitLogMinOffset dispatchBehindBytes \
        dispatchMaxBuffer earliestMessageTimeStamp getMessageEntireTimeMax msgGetTotalTodayMorning \
        msgGetTotalTodayNow msgGetTotalYesterdayMorning msgPutTotalTodayMorning msgPutTotalTodayNow \
        msgPutTotalYesterdayMorning pageCacheLockTimeMills pullThreadPoolQueueCapacity \
        pullThreadPoolQueueHeadWaitTimeMills pullThreadPoolQueueSize putMessageEntireTimeMax \
        putMessageSizeTotal putMessageTimesTotal queryThreadPoolQueueCapacity \
        queryThreadPoolQueueHeadWaitTimeMills queryThreadPoolQueueSize remainTransientStoreBufferNumbs \
        sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills sendThreadPoolQueueSize \
        startAcceptSendRequestTimeStamp";
    for key in integers.split_whitespace() {
        assert!(figure(&broker, key).parse::<i64>().is_ok(), "{key}");
    }
    let fractions = "commitLogDiskRatio consumeQueueDiskRatio getFoundTps getMissTps getTotalTps \
        getTransferredTps putMessageAverageSize putTps remainHowManyDataToFlush";
    for key in fractions.split_whitespace() {
        let value = figure(&broker, key);
        assert!(
            value.split(' ').next().unwrap().parse::<f64>().is_ok(),
            "{key}"
        );
    }
}

#[test]
fn what_tools_ask_in_vain_is_refused_with_the_reason() {
    let (_broker, mut peer) = single("");
    peer.call(&send_with("m", &[("KEYS", "k")])).ok();
    let fields = json!({"topic": "T", "key": "k", "maxNum": 1, "beginTimestamp": 0, "endTimestamp": i64::MAX});
    let lookup = |key, value| Request::new(12, fields.clone()).with(key, value);
    peer.call(&lookup("indexType", "K")).ok();
    peer.call(&lookup("indexType", "T"))
        .refused(29, "tags are not indexed");
    peer.call(&lookup("lastKey", "0@T@K@k"))
        .refused(29, "no pages");
    for code in 200_074..=200_079 {
        peer.call(&Request::new(code, json!({})))
            .refused(3, "there are no lite topics");
    }
}

#[test]
fn progress_is_listed_for_the_largest_topic_and_refused_for_more() {
    let (_broker, mut peer) = single("");
    peer.call(&put_topic("wide", 65_536)).ok();
    let progress = |topics| Request::new(208, json!({"consumerGroup": "G", "topicList": topics}));
    let listed = String::from_utf8(peer.call(&progress("wide;")).ok().body).unwrap();
    assert_eq!(listed.matches("lagMillis").count(), 65_536);
    peer.call(&progress("wide;T;"))
        .refused(16, "over 65536 queues");
}
