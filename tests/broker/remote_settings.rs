//! Reading and changing settings by request, and the name server's admin requests.

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::{Peer, Request};
use crate::support::accounts::*;
use crate::support::certs::Authority;
use crate::support::requests::*;
use crate::support::{name_server, single};

fn change(lines: &str) -> Request {
    Request::new(25, json!({})).body(lines)
}

/// `code` is the broker's or the name server's.
fn settings(admin: &mut Peer, code: i32) -> String {
    String::from_utf8(admin.call(&Request::new(code, json!({}))).ok().body).unwrap()
}

#[test]
fn without_access_control_no_setting_can_be_changed() {
    let (_broker, mut peer) = single("");
    let lines = change("brokerPermission=4\n");
    for request in [lines.clone(), lines.signed("admin", "admin-s3cret")] {
        peer.call(&request).refused(16, "aclEnable");
    }
    assert!(settings(&mut peer, 26).contains("\nbrokerPermission=6\n"));
    let names = name_server();
    let mut peer = names.connect();
    peer.call(&change("orderMessageEnable=true").code(318))
        .refused(16, "aclEnable");
    assert!(settings(&mut peer, 319).contains("\norderMessageEnable=false\n"));
}

#[test]
fn of_all_the_brokers_keys_only_the_listed_ones_can_be_changed() {
    let (broker, mut admin) = protected("");
    as_user(&broker, "other")
        .call(&change("brokerPermission=4"))
        .refused(16, "for admins");
    let before = settings(&mut admin, 26);
    let taken = before
        .lines()
        .filter(|line| match admin.call(&change(line)) {
            response if response.code() == 0 => true,
            response => {
                response.refused(16, "cannot be changed by a request");
                false
            }
        });
    let mut taken: Vec<_> = taken.filter_map(|line| line.split('=').next()).collect();
    taken.sort_unstable();
    assert_eq!(
        taken.join(" "),
        "autoCreateSubscriptionGroup autoCreateTopicEnable brokerPermission deleteWhen \
         fileReservedTime rejectTransactionMessage"
    );
    for (lines, code) in [
        ("brokerPermission=4\nrocketmqHome=/tmp", 16),
        ("brokerPermission=4\nbrokerConfigPath=/tmp/x", 16),
        ("brokerPermission=4\nfileReservedTime=long", 29),
        ("brokerPermission=8", 29),
        ("", 29),
    ] {
        admin.call(&change(lines)).has_code(code);
    }
    assert_eq!(settings(&mut admin, 26), before);
}

#[test]
fn each_listed_key_takes_effect_until_the_broker_restarts() {
    let names = name_server();
    let (mut broker, mut admin) = protected(&format!(
        "namesrvAddr={} registerNameServerPeriod=100000 mappedFileSizeCommitLog=16384 \
         cleanResourceInterval=50 diskMaxUsedSpaceRatio=100",
        names.addr()
    ));
    admin.call(&change("fileReservedTime=0\ndeleteWhen=*")).ok();
    wait_until("old messages to go", || {
        admin.call(&send("T", 1, [b'.'; 8000])).ok();
        admin.call(&min_offset("T", 1)).number::<u64>("offset") > 0
    });

    admin.call(&change("autoCreateTopicEnable=false")).ok();
    admin.call(&send("U", 0, "m")).has_code(17);
    let mut router = names.connect();
    wait_until("no default topic", || {
        router.call(&route("TBW102")).code() == 17
    });
    admin
        .call(&change("autoCreateSubscriptionGroup=FALSE"))
        .ok();
    admin.call(&pull("T", 0, 0)).has_code(26);
    admin
        .call(&change("rejectTransactionMessage = true \r\n"))
        .ok();
    admin
        .call(&send_with("m", &[("TRAN_MSG", "true"), ("PGROUP", "P")]))
        .refused(16, "rejectTransactionMessage");
    admin.call(&change("brokerPermission=4")).ok();
    admin
        .call(&send("T", 0, "m"))
        .refused(16, "brokerPermission");
    wait_until("a read-only route", || {
        router.call(&route("T")).json()["queueDatas"][0]["perm"] == 4
    });
    assert!(settings(&mut admin, 26).contains("\nbrokerPermission=4\n"));
    assert!(
        broker
            .log()
            .contains("\"admin\" set {\"brokerPermission\": \"4\"}")
    );

    broker.stop();
    broker.start();
    as_user(&broker, "admin").call(&send("T", 0, "m")).ok();
}

#[test]
fn the_name_server_gives_routes_to_all_and_the_rest_to_admins() {
    let authority = Authority::new();
    let mut names = Daemon::name_server();
    protect(&mut names).set(&authority.peer_settings()).start();
    let (_broker, _) = single(&format!(
        "namesrvAddr={} {}",
        names.addr(),
        authority.peer_settings()
    ));
    let (mut admin, mut stranger) = (as_user(&names, "admin"), names.connect());
    wait_until("a route", || stranger.call(&route("T")).code() == 0);
    as_user(&names, "unknown").call(&route("T")).ok();
    stranger.call(&Request::new(106, json!({}))).ok();

    let fields = json!({
        "topic": "T", "brokerName": "broker-a", "brokerAddr": "127.0.0.1:1",
        "namespace": "ORDER_TOPIC_CONFIG", "key": "T", "value": "broker-a:1",
    });
    let before = stranger.call(&route("T")).json();
    let mut other = as_user(&names, "other");
    for code in (0..1000).filter(|code| ![105, 106].contains(code)) {
        let request = Request::new(code, fields.clone()).body("orderMessageEnable=true");
        stranger.call(&request).has_code(16);
        other.call(&request).has_code(16);
    }
    admin.call(&Request::new(100, fields.clone())).ok();
    assert_eq!(stranger.call(&route("T")).json(), before);

    for lines in [
        "kvConfigPath=/tmp/x",
        "configStorePath=/tmp/x",
        "aclEnable=false",
    ] {
        admin
            .call(&change(lines).code(318))
            .refused(16, "These can: orderMessageEnable");
    }
    admin
        .call(&change("orderMessageEnable=true").code(318))
        .ok();
    assert_eq!(
        stranger.call(&route("T")).json()["orderTopicConf"],
        "broker-a:1"
    );
    assert!(settings(&mut admin, 319).contains("\norderMessageEnable=true\n"));
    admin.call(&Request::new(216, fields)).ok();
}
