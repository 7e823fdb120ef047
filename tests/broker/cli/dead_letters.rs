//! `keelmq dead-letter`.

use serde_json::json;

use super::{Site, next_millisecond, wait_for_route};
use crate::common::wire::Peer;
use crate::support::command::column;
use crate::support::record::Record;
use crate::support::requests::*;
use crate::support::{position, read_queue, wait_for_messages};

fn give_up_on(peer: &mut Peer, body: &str) {
    let sent = peer
        .call(&send_with(body, &[("TAGS", "t"), ("own", "kept")]))
        .ok();
    peer.call(&send_back(position(&sent), -1)).ok();
    next_millisecond();
}

#[test]
fn dead_letters_go_back_to_their_own_group_once() {
    let mut site = Site::start("messageDelayLevel=1ms autoCreateSubscriptionGroup=false");
    for peer in [&mut site.a, &mut site.b] {
        peer.call(&put_group(json!({"groupName": "G", "retryMaxTimes": 0})))
            .ok();
    }
    assert_eq!(site.run("dead-letter list G"), "");
    site.launch("dead-letter list H").exits(3, "consumer group");
    give_up_on(&mut site.a, "one");
    give_up_on(&mut site.b, "two");
    // A send to the retry topic of a group that holds a lock would be dead again at once.
    site.a.call(&lock("c", &[0])).ok();
    let table = site.run("dead-letter list G");
    assert_eq!(
        [column(&table, "BODY"), column(&table, "TOPIC")],
        [["one", "two"], ["T", "T"]]
    );

    assert_eq!(site.json("dead-letter redeliver G --all")["redelivered"], 2);
    for (broker, body) in site.brokers.iter().zip(["one", "two"]) {
        let retry = &wait_for_messages(broker, "%RETRY%G", 1)[0];
        let kept = ["RETRY_TOPIC", "TAGS", "own"].map(|name| retry.property(name).unwrap());
        assert_eq!((&*retry.text(), kept), (body, ["T", "t", "kept"]));
    }
    assert_eq!(site.json("topic show T")["queues"][0]["messages"], 1);
    assert_eq!(site.json("dead-letter redeliver G --all")["redelivered"], 0);

    give_up_on(&mut site.a, "three");
    assert_eq!(site.bodies("dead-letter list G"), ["three"]);
    assert_eq!(
        site.bodies("dead-letter list G --redelivered"),
        ["one", "two", "three"]
    );
    let [first, third] = [0, 1].map(|at| read_queue(&site.brokers[0], "%DLQ%G", 0)[at].id());
    let live = &site.run("message tail -t T --broker-name broker-a");
    let wrong = format!(
        "dead-letter redeliver G --id {first} --id {}",
        column(live, "ID")[0]
    );
    site.launch(&wrong).exits(3, "is not a dead letter of G");
    site.run(&format!("dead-letter redeliver G --id {third}"));
    let retries = wait_for_messages(&site.brokers[0], "%RETRY%G", 2);
    assert_eq!(
        Vec::from_iter(retries.iter().map(Record::text)),
        ["one", "three"]
    );

    site.a
        .call(&put_group(json!({"groupName": "G", "retryQueueNums": 0})))
        .ok();
    site.launch("dead-letter redeliver G --all")
        .fails("retryQueueNums=0");
    assert_eq!(site.bodies("dead-letter list G"), ["three"]);
}

#[test]
fn a_redelivery_that_is_refused_half_way_goes_on_from_there() {
    let mut site = Site::start("messageDelayLevel=1ms");
    give_up_on(&mut site.a, "one");
    give_up_on(&mut site.b, "two");
    give_up_on(&mut site.a, "three");
    let restart = |site: &mut Site, settings| {
        site.brokers[1].stop();
        site.brokers[1].set(settings).start();
        wait_for_route(&site.names, 2);
    };
    restart(&mut site, "brokerPermission=4");
    site.launch("dead-letter redeliver G --all")
        .exits(5, "stopped after 1 messages");
    assert_eq!(site.bodies("dead-letter list G"), ["two", "three"]);
    restart(&mut site, "brokerPermission=6");
    assert_eq!(site.json("dead-letter redeliver G --all")["redelivered"], 2);
}
