//! The console's data.

use serde_json::{Value, json};

use super::client::*;
use crate::common::daemon::Daemon;
use crate::support::requests::*;

#[track_caller]
fn found(broker: &Daemon, query: &str) -> Vec<String> {
    let messages = get(broker, &format!("/api/messages?{query}")).json();
    let text = |it: &Value| it["body"]["text"].as_str().unwrap().to_owned();
    messages.as_array().unwrap().iter().map(text).collect()
}

#[test]
fn messages_are_hidden_unless_the_settings_show_them() {
    let (broker, mut peer) = single("");
    let sent = peer.call(&send("T", 0, "secret")).ok();
    for query in ["topic=T".to_owned(), format!("find={}", sent.text("msgId"))] {
        get(&broker, &format!("/api/messages?{query}")).refused(403, "httpMessageLookup");
    }
}

#[test]
fn messages_are_found_by_id_key_or_place() {
    let (broker, mut peer) = single("httpMessageLookup=true");
    let unique = "7F000001000100000000000000000001";
    let sent = send_with("first", &[("KEYS", "k a&b"), ("UNIQ_KEY", unique)]);
    let id = peer.call(&sent).ok().text("msgId").to_owned();
    peer.call(&send_with("second", &[("KEYS", "k")])).ok();
    for number in 0..30 {
        peer.call(&send("T", number % 2, number.to_string())).ok();
    }
    let other_host = format!("0A{}", &id[2..]);
    for (query, expected) in [
        (format!("find={}", id.to_lowercase()), &["first"][..]),
        (format!("find={other_host}"), &[]),
        (format!("topic=T&find={unique}"), &["first"]),
        ("topic=T&find=a%26b".into(), &["first"]),
        ("topic=T&find=k".into(), &["second", "first"]),
        ("topic=T&find=absent".into(), &[]),
        ("topic=T&queue=1&offset=1".into(), &["3", "1"]),
    ] {
        assert_eq!(found(&broker, &query), expected, "{query}");
    }
    let newest: Vec<_> = (10..30).rev().map(|it| it.to_string()).collect();
    assert_eq!(found(&broker, "topic=T"), newest);

    for (query, status, cause) in [
        ("", 400, "give a topic"),
        ("find=k", 400, "a key needs a topic"),
        ("topic=a.b", 400, "illegal character"),
        ("topic=T&queue=2", 400, "no queue 2"),
        ("topic=T&queue=-1", 400, "queue"),
        ("topic=T&offset=1", 400, "needs a queue"),
        ("topic=T&key=k", 400, "unknown field"),
        ("topic=absent", 404, "does not exist"),
    ] {
        get(&broker, &format!("/api/messages?{query}")).refused(status, cause);
    }
    let renamed = "GET /api/messages?topic=T HTTP/1.1\r\nHost: rebound.example:80\r\n\r\n";
    ask(&broker, renamed).refused(403, "localhost");

    peer.call(&put_topic("T", 2).with("perm", 2)).ok();
    for query in ["topic=T", "topic=T&find=k", &format!("find={id}")] {
        get(&broker, &format!("/api/messages?{query}")).refused(403, "does not permit reading");
    }
}

#[test]
fn the_console_only_reads_and_every_answer_forbids_foreign_content() {
    let (broker, mut peer) = single("");
    peer.call(&send("T", 1, "a")).ok();
    let topics = get(&broker, "/api/topics").json();
    let expected = json!({
        "name": "T", "isSystem": false, "queues": 2, "permission": 6,
        "heldMessages": 1, "storedMessages": 1,
    });
    assert!(topics.as_array().unwrap().contains(&expected), "{topics}");
    for path in ["/", "/main.js", "/api/node", "/absent"] {
        let head = get(&broker, path).head;
        assert!(head.contains("content-security-policy: default-src 'none';"));
        assert!(head.contains("nosniff") && head.contains("no-store"));
    }
    for method in ["POST", "PUT", "DELETE"] {
        let request = request("/api/topics", "").replace("GET", method);
        assert_eq!(ask(&broker, &request).status, 405);
    }
}
