//! SQL92 filters in pulls. The grammar has its own tests.

use serde_json::json;

use crate::common::wire::Request;
use crate::support::record::bodies_in;
use crate::support::requests::*;
use crate::support::single;

fn selecting(pull: Request, expression: &str) -> Request {
    pull.with("expressionType", "SQL92")
        .with("subscription", expression)
}

#[test]
fn a_pull_gets_each_match_once_however_sparse_they_are() {
    let (_broker, mut peer) = single("enablePropertyFilter=true");
    let item = |n: u32| batch_item(0, &n.to_string(), &properties(&[("n", &n.to_string())]));
    peer.call(&send_batch(0, (0..6000).flat_map(item).collect()))
        .ok();
    let (mut offset, mut found) = (0, Vec::new());
    while offset < 6000 {
        let pull = selecting(pull("T", 0, offset), "n < 3 OR n = 5990 OR missing = 1");
        let pulled = peer.call(&pull.with("maxMsgNums", 2));
        assert!(
            [0, 20].contains(&pulled.code()) && bodies_in(&pulled).len() <= 2,
            "{pulled:?}"
        );
        found.extend(bodies_in(&pulled));
        offset = pulled.number("nextBeginOffset");
    }
    assert_eq!(found, ["0", "1", "2", "5990"]);
}

#[test]
fn a_bad_expression_is_refused_wherever_it_comes() {
    let (_broker, mut peer) = single("enablePropertyFilter=true");
    let check = |expression: &str| {
        let data = json!({"topic": "T", "expressionType": "SQL92", "subString": expression});
        Request::new(46, json!({})).body(json!({"subscriptionData": data}).to_string())
    };
    peer.call(&check("a IS NULL")).ok();
    for bad in [
        "a >",
        &format!("{}a = 1{}", "(".repeat(5000), ")".repeat(5000)),
    ] {
        peer.call(&check(bad)).has_code(23);
        peer.call(&selecting(pull("T", 0, 0), bad)).has_code(23);
    }
}

#[test]
fn large_selectors_do_not_use_up_the_limit_on_pulls() {
    let (_broker, mut peer) = single("enablePropertyFilter=true");
    let wide = (0..2000)
        .map(|n| format!("a={n}"))
        .collect::<Vec<_>>()
        .join(" OR ");
    let held: Vec<_> = (0..64)
        .map(|_| peer.post(&selecting(held_pull(0), &wide)))
        .collect();
    peer.call(&send_with("m", &[("a", "1999")])).ok();
    for opaque in held {
        assert_eq!(bodies_in(&peer.receive(opaque).ok()), ["m"]);
    }
}
