//! RocketMQ 5's users and rules.

use serde_json::{Value, json};

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::common::wire::{Peer, Request};
use crate::support::accounts::*;
use crate::support::certs::Authority;
use crate::support::group::Group;
use crate::support::requests::*;
use crate::support::single;

pub const USERS: &str = r#"authenticationEnabled=true authorizationEnabled=true
    initAuthenticationUser={"username":"root","password":"root-s3cret"}"#;

pub fn create_user(name: &str) -> Request {
    let user = json!({"password": format!("{name}-s3cret"), "userType": "Normal"});
    update_user(name, user).code(3001)
}

fn update_user(name: &str, user: Value) -> Request {
    Request::new(3002, json!({"username": name})).body(user.to_string())
}

fn rule(resource: &str, action: &str, decision: &str) -> Value {
    json!({"resource": resource, "actions": [action], "sourceIps": [], "decision": decision})
}

fn put_rules(name: &str, kind: &str, rules: &[Value]) -> Request {
    let acl = json!({"policies": [{"policyType": kind, "entries": rules}]});
    about(3006, name).body(acl.to_string())
}

pub fn allow(name: &str, resource: &str, action: &str) -> Request {
    put_rules(name, "Custom", &[rule(resource, action, "Allow")])
}

fn about(code: i32, name: &str) -> Request {
    let subject = format!("User:{name}");
    Request::new(code, json!({"username": name, "subject": subject}))
}

fn may_send(peer: &mut Peer, topic: &str) -> bool {
    match peer.insist(&send(topic, 0, "m")) {
        response if response.code() == 16 => false,
        response => response.ok().code() == 0,
    }
}

/// With the user `ann`, who has no rules.
fn start(settings: &str) -> (Daemon, Peer, Peer) {
    let (broker, _) = protected(&format!("{USERS} {settings}"));
    let (mut root, ann) = (as_user(&broker, "root"), as_user(&broker, "ann"));
    root.call(&create_user("ann")).ok();
    (broker, root, ann)
}

#[test]
fn a_user_is_created_changed_and_deleted() {
    let (broker, mut root, mut ann) = start("");
    ann.call(&send("T", 0, "m")).refused(16, "may not publish");
    root.call(&allow("ann", "*", "All")).ok();
    ann.call(&create_user("bob")).refused(16, "for admins");
    // As when mqadmin tells every node of a group.
    root.call(&create_user("ann")).ok();
    assert!(may_send(&mut ann, "T"));
    root.call(&update_user("ann", json!({"password": "x"})).code(3001))
        .refused(16, "exists");

    let change = |key: &str, value: &str| update_user("ann", json!({key: value}));
    root.call(&change("userStatus", "disable")).ok();
    ann.call(&send("T", 0, "m")).refused(16, "is disabled");
    root.call(&change("userStatus", "ENABLE")).ok();
    root.call(&change("userType", "Super")).ok();
    ann.call(&create_user("bob")).ok();
    let shown = |name, kind| json!({"username": name, "userType": kind, "userStatus": "enable"});
    assert_eq!(
        root.call(&about(3005, "")).json(),
        json!([
            shown("root", "Super"),
            shown("ann", "Super"),
            shown("bob", "Normal")
        ])
    );
    root.call(&change("password", "new")).ok();
    assert!(!may_send(&mut ann, "T"));
    assert!(may_send(
        &mut broker.connect().signing_as("ann", "new"),
        "T"
    ));

    root.call(&about(3003, "ann")).ok();
    assert_eq!(root.call(&about(3004, "ann")).ok().json(), Value::Null);
    root.call(&allow("ann", "*", "All")).refused(3001, "exist");
    root.call(&create_user("ann")).ok();
    ann.call(&send("T", 0, "m")).refused(16, "may not publish");
    for local in ["root", "writer"] {
        root.call(&about(3003, local))
            .refused(16, "change it there");
    }
}

#[test]
fn the_most_specific_rule_decides() {
    let (_broker, mut root, mut ann) = start("");
    let from = |resource, source| {
        let mut rule = rule(resource, "Pub", "Allow");
        rule["sourceIps"] = json!([source]);
        rule
    };
    let custom = [
        rule("Topic:a*", "Pub", "Allow"),
        rule("Topic:ab*", "All", "Deny"),
        rule("Topic:abc", "Pub", "Allow"),
        rule("Topic:abd", "Sub", "Allow"),
        rule("Group:b", "All", "Allow"),
        from("Topic:near", "127.0.0.0/8"),
        from("Topic:far", "127.0.0.2"),
    ];
    root.call(&put_rules("ann", "Custom", &custom)).ok();
    let fallbacks = ["Topic:abe", "Topic:c"].map(|topic| rule(topic, "Pub", "Allow"));
    root.call(&put_rules("ann", "Default", &fallbacks)).ok();
    let mut allowed = || {
        let topics = [
            "a", "ab", "abc", "abcd", "abd", "abe", "b", "c", "near", "far",
        ];
        Vec::from_iter(topics.into_iter().filter(|topic| may_send(&mut ann, topic)))
    };
    assert_eq!(allowed(), ["a", "abc", "c", "near"]);
    let acl = root.call(&about(3009, "ann")).json();
    assert_eq!(acl["policies"][0]["entries"], json!(custom));
    let listed = root.call(&about(3010, "").with("resourceFilter", ":c"));
    assert_eq!(
        listed.json(),
        json!([{
            "subject": "User:ann",
            "policies": [{"policyType": "Default", "entries": [fallbacks[1]]}],
        }])
    );

    root.call(&about(3008, "ann").with("resource", "Topic:ab*"))
        .ok();
    root.call(&put_rules("ann", "", &[rule("Topic:abc", "Pub", "Deny")]))
        .ok();
    assert_eq!(allowed(), ["a", "ab", "abcd", "abd", "abe", "c", "near"]);
    root.call(&about(3008, "ann")).ok();
    assert_eq!(allowed(), [""; 0]);
}

#[test]
fn without_authorization_a_user_has_every_topic_and_no_admin_request() {
    let (_broker, _, mut ann) = start("authorizationEnabled=false");
    assert!(may_send(&mut ann, "T"));
    ann.call(&put_topic("U", 1)).refused(16, "for admins");
}

#[test]
fn no_user_can_be_planted_before_authentication_is_on() {
    let (_broker, mut peer) = single("");
    peer.call(&create_user("ann"))
        .refused(16, "signed by an admin");
    let (_broker, mut admin) = protected("");
    admin
        .call(&create_user("ann"))
        .refused(16, "authenticationEnabled");
}

#[test]
fn a_rule_that_would_not_do_what_it_says_is_refused() {
    let (_broker, mut root, _) = start("");
    let mut bad_source = rule("*", "Pub", "Deny");
    bad_source["sourceIps"] = json!(["10.0.0.*"]);
    for (bad, cause) in [
        (rule("Topic:T", "Create", "Allow"), "Super users"),
        (
            rule("Cluster:DefaultCluster", "Get", "Allow"),
            "Super users",
        ),
        (rule("Topic:a*b", "Pub", "Deny"), "illegal character"),
        (rule("Topic:", "Pub", "Deny"), "empty"),
        (rule("Topic:%RETRY%G", "Sub", "Deny"), "Group:"),
        (rule("*", "Pub", "Maybe"), "Allow, Deny"),
        (bad_source, "10.0.0.0/8"),
    ] {
        let rules = [rule("*", "Sub", "Allow"), bad];
        root.call(&put_rules("ann", "Custom", &rules))
            .refused(29, cause);
    }
    assert_eq!(root.call(&about(3009, "ann")).ok().json(), Value::Null);
    root.call(&create_user("a:b")).refused(29, "colon");
    root.call(&update_user("bob", json!({})).code(3001))
        .refused(29, "password");
}

#[test]
fn users_and_rules_are_limited_in_number() {
    let (_broker, mut root, _) = start("");
    for number in 1..1000 {
        root.call(&create_user(&format!("u{number}"))).ok();
    }
    root.call(&create_user("more")).refused(16, "1000 users");
    let rules: Vec<_> = (0..256)
        .map(|number| rule(&format!("Topic:t{number}"), "Pub", "Allow"))
        .collect();
    for number in 1..40 {
        root.call(&put_rules(&format!("u{number}"), "", &rules))
            .ok();
    }
    root.call(&allow("u1", "Topic:t0", "Sub")).ok();
    root.call(&allow("u1", "Topic:more", "Pub"))
        .refused(16, "256 rules for one user");
    root.call(&put_rules("ann", "", &rules))
        .refused(16, "10000 rules");
    root.call(&about(3003, "u1")).ok();
    root.call(&put_rules("ann", "", &rules)).ok();
}

#[test]
fn users_are_replicated_and_every_node_enforces_them() {
    let authority = Authority::new();
    let mut group = Group::configure(&format!("{USERS} {}", authority.peer_settings()));
    group[2].run_under(&["env", "RUST_LOG=trace"]);
    group.start_stopped();
    let mut roots = group.three().map(|node| as_user(node, "root"));
    roots[0].insist(&put_topic("warm", 1)).ok();
    roots[0].insist(&create_user("ann")).ok();
    // Changes that meet at the leader must all be kept.
    std::thread::scope(|threads| {
        for (node, root) in roots.iter_mut().enumerate() {
            threads.spawn(move || {
                for turn in 0..5 {
                    root.insist(&allow("ann", &format!("Topic:t{node}-{turn}"), "Sub"))
                        .ok();
                }
            });
        }
    });
    roots[1].insist(&allow("ann", "Topic:warm", "Pub")).ok();

    group[0].stop();
    group[1].kill();
    group.start_stopped();
    for node in group.three() {
        let acl = as_user(node, "root").insist(&about(3009, "ann")).json();
        assert_eq!(acl["policies"][0]["entries"].as_array().unwrap().len(), 16);
        let mut ann = as_user(node, "ann");
        assert!(may_send(&mut ann, "warm") && !may_send(&mut ann, "t0-0"));
        assert!(!may_send(&mut node.connect(), "warm"));
    }
    as_user(&group[2], "root").insist(&about(3003, "ann")).ok();
    for node in group.three() {
        let mut ann = as_user(node, "ann");
        wait_until("the deletion", || !may_send(&mut ann, "warm"));
    }
    assert!(!group[2].log().contains(SECRET_MARK));
}
