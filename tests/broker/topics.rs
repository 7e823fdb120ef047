//! Creating, changing, protecting and deleting topics.

use serde_json::{Value, json};

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::Request;
use crate::support::requests::*;
use crate::support::{bodies, name_server, single};

/// Waits for a topic's route to have these read queues, write queues and permission.
#[track_caller]
fn wait_for_queues(server: &Daemon, topic: &str, expected: Value) {
    wait_until("the route", || {
        let route = server.connect().call(&route(topic)).json();
        let queues = &route["queueDatas"][0];
        let seen = ["readQueueNums", "writeQueueNums", "perm"].map(|key| &queues[key]);
        expected
            == if route.is_null() {
                Value::Null
            } else {
                json!(seen)
            }
    });
}

#[test]
fn a_first_send_creates_its_topic_from_the_template() {
    let server = name_server();
    let (_broker, mut peer) = single(&format!("namesrvAddr={}", server.addr()));
    wait_for_queues(&server, "TBW102", json!([8, 8, 7]));
    peer.call(&send("Four", 3, "m")).ok();
    wait_for_queues(&server, "Four", json!([4, 4, 6]));
    peer.call(&send("Capped", 0, "m").with("d", 100)).ok();
    wait_for_queues(&server, "Capped", json!([8, 8, 6]));

    let from_plain_topic = send("U", 0, "m").with("c", "T");
    peer.call(&from_plain_topic).refused(17, "default topic");
    peer.call(&send("U", 4, "m")).refused(29, "queue id 4");
    peer.call(&topic_config("U")).refused(17, "\"U\"");
}

#[test]
fn concurrent_first_sends_share_one_new_topic() {
    let (broker, _) = single("flushDiskType=SYNC_FLUSH");
    let mut peers = [(); 8].map(|()| broker.connect());
    let posted = peers.each_mut().map(|it| (it.post(&send("U", 0, "m")), it));
    let mut offsets =
        posted.map(|(opaque, it)| it.receive(opaque).ok().number::<u8>("queueOffset"));
    offsets.sort();
    assert_eq!(offsets, [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn turning_auto_creation_off_withdraws_the_template() {
    let server = name_server();
    let (mut broker, _) = single(&format!("namesrvAddr={}", server.addr()));
    wait_for_queues(&server, "TBW102", json!([8, 8, 7]));
    broker.stop();
    wait_for_queues(&server, "T", Value::Null);
    broker.set("autoCreateTopicEnable=false").start();
    wait_for_queues(&server, "T", json!([2, 2, 6]));
    server.connect().call(&route("TBW102")).has_code(17);

    let mut peer = broker.connect();
    let unknown = peer.call(&send("U", 0, "m"));
    unknown.refused(17, "autoCreateTopicEnable");
    peer.call(&send("T", 0, "m")).ok();
}

#[test]
fn an_update_changes_the_route_and_keeps_the_messages() {
    let server = name_server();
    let (broker, mut peer) = single(&format!("namesrvAddr={}", server.addr()));
    peer.call(&send("T", 0, "kept")).ok();
    peer.call(&send("T", 2, "m")).refused(29, "queue id 2");
    let grown = put_topic("T", 4).with("writeQueueNums", 3);
    peer.call(&grown.with("attributes", "+a=1,+b=2")).ok();
    wait_for_queues(&server, "T", json!([4, 3, 6]));
    peer.call(&send("T", 2, "m")).ok();

    peer.call(&put_topic("T", 1).with("attributes", "-a")).ok();
    peer.call(&pull("T", 2, 0)).refused(29, "queue id 2");
    peer.call(&put_topic("T", 3)).ok();
    let next = peer.call(&send("T", 2, "m")).ok();
    assert_eq!(next.text("queueOffset"), "1");
    assert_eq!(bodies(&broker), ["kept"]);

    let config = peer.call(&topic_config("T")).ok().json();
    assert_eq!(config["attributes"], json!({"b": "2"}));
    let all = peer.call(&Request::new(21, json!({}))).ok().json();
    assert_eq!(all["topicConfigTable"]["T"], config);
}

#[test]
fn a_recreated_topic_starts_empty_even_after_a_replay() {
    let server = name_server();
    let (mut broker, mut peer) = single(&format!("namesrvAddr={}", server.addr()));
    peer.call(&send("T", 0, "old")).ok();
    peer.call(&commit_offset("T", 1)).ok();
    wait_for_queues(&server, "T", json!([2, 2, 6]));
    let waiting = peer.post(&held_pull(1));
    peer.call(&delete_topic("T")).ok();
    peer.receive(waiting).has_code(17);
    peer.call(&pull("T", 0, 0)).refused(17, "\"T\"");
    wait_for_queues(&server, "T", Value::Null);

    peer.call(&put_topic("T", 1)).ok();
    peer.call(&send("T", 0, "new")).ok();
    drop(peer);
    for end in [Daemon::kill, Daemon::stop, Daemon::kill] {
        assert_eq!(bodies(&broker), ["new"]);
        broker.connect().call(&group_offset("T")).has_code(22);
        end(&mut broker);
        broker.start();
    }
}

#[test]
fn a_topic_permits_reading_and_writing_separately() {
    let (broker, mut peer) = single("");
    peer.call(&put_topic("T", 2).with("perm", 2)).ok();
    peer.call(&send("T", 0, "taken")).ok();
    peer.call(&pull("T", 0, 0)).refused(16, "reading");
    peer.call(&put_topic("T", 2).with("perm", 4)).ok();
    peer.call(&send("T", 0, "refused")).refused(16, "writ");
    assert_eq!(bodies(&broker), ["taken"]);
}

#[test]
fn the_broker_permission_overrides_that_of_its_topics() {
    let server = name_server();
    let settings = format!("namesrvAddr={} brokerPermission=2", server.addr());
    let (mut broker, mut peer) = single(&settings);
    peer.call(&send("T", 0, "taken")).ok();
    peer.call(&pull("T", 0, 0)).refused(16, "brokerPermission");
    wait_for_queues(&server, "T", json!([2, 2, 2]));

    broker.kill();
    broker.set("brokerPermission=4").start();
    let refusal = broker.connect().call(&send("T", 0, "refused"));
    refusal.refused(16, "brokerPermission");
    wait_for_queues(&server, "T", json!([2, 2, 4]));
    assert_eq!(bodies(&broker), ["taken"]);
}
