//! Send-backs, retry topics and dead letters.

use std::io::{Read, Write};
use std::net::Shutdown;

use serde_json::json;

use crate::common::wire::frame;
use crate::support::requests::*;
use crate::support::{position, read_queue, single, status, wait_for_messages};

#[test]
fn a_message_is_retried_at_rising_levels_and_then_is_a_dead_letter() {
    let (broker, mut peer) = single("messageDelayLevel=1h,1h,10ms,20ms,1h");
    peer.call(&put_group(json!({"groupName": "G", "retryMaxTimes": 2})))
        .ok();
    let sent = peer
        .call(&send_with("m", &[("UNIQ_KEY", "K"), ("TAGS", "t")]))
        .ok();
    let mut failed = position(&sent);
    for round in 1..=2 {
        peer.call(&send_back(failed, 0)).ok();
        let retry = wait_for_messages(&broker, "%RETRY%G", round).pop().unwrap();
        assert_eq!(retry.reconsume_times, round as i32);
        assert_eq!(
            read_queue(&broker, "SCHEDULE_TOPIC_XXXX", round as u32 + 1).len(),
            1
        );
        failed = retry.physical_offset;
    }
    peer.call(&send_back(failed, 0)).ok();
    let dead = &read_queue(&broker, "%DLQ%G", 0)[0];
    let kept = ["RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "UNIQ_KEY", "TAGS"]
        .map(|name| dead.property(name).unwrap());
    assert_eq!(kept, ["T", sent.text("msgId"), "K", "t"]);
    assert_eq!((&*dead.text(), dead.reconsume_times), ("m", 3));
}

#[test]
fn a_client_may_set_its_own_limit_and_a_group_may_want_no_retries() {
    let (broker, mut peer) = single("");
    let at = position(&peer.call(&send("T", 0, "m")).ok());
    peer.call(&send_back(at, -1)).ok();
    peer.call(&send_back(at, 0).with("maxReconsumeTimes", 0))
        .ok();
    assert_eq!(read_queue(&broker, "%DLQ%G", 0).len(), 2);
    for wrong in [at + 1, u64::MAX] {
        peer.call(&send_back(wrong, 0))
            .refused(1, "no message at offset");
    }

    peer.call(&put_group(json!({"groupName": "G", "retryQueueNums": 0})))
        .ok();
    let before = status(&broker).log_end;
    peer.call(&send_back(at, 0)).ok();
    assert_eq!(status(&broker).log_end, before);
}

#[test]
fn a_send_to_the_retry_topic_is_a_dead_letter_past_the_limit_or_from_an_orderly_group() {
    let (broker, mut peer) = single("messageDelayLevel=1ms");
    let again = |body, times| {
        send_with(body, &[("DELAY", "3")])
            .with("b", "%RETRY%G")
            .with("j", times)
            .with("l", 2)
    };
    peer.call(&again("within", 2)).ok();
    peer.call(&again("past", 3)).ok();
    peer.call(&lock("c", &[0])).ok();
    peer.call(&again("orderly", 1)).ok();
    let texts = |topic, count| {
        wait_for_messages(&broker, topic, count)
            .iter()
            .map(|it| it.text())
            .collect::<Vec<_>>()
    };
    assert_eq!(texts("%DLQ%G", 2), ["past", "orderly"]);
    assert_eq!(texts("%RETRY%G", 1), ["within"]);
}

#[test]
fn a_go_client_is_not_told_of_a_failure_that_it_would_take_for_success() {
    let (_broker, mut peer) = single("");
    let header = json!({
        "code": 36, "language": "GO", "opaque": 777, "flag": 0,
        "extFields": {"group": "G", "offset": "1", "delayLevel": "0"},
    });
    peer.socket
        .write_all(&frame(0, header.to_string().as_bytes(), &[]))
        .unwrap();
    // The broker closes a half-closed connection once it owes nothing.
    peer.socket.shutdown(Shutdown::Write).unwrap();
    assert_eq!(peer.socket.read_to_end(&mut Vec::new()).unwrap(), 0);
}
