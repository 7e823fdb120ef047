//! What topics and consumer groups may be called.

use super::Malformed;

/// The topic whose route producers borrow for a topic that does not exist yet.
pub const AUTO_CREATE_TOPIC: &str = "TBW102";

/// Where messages wait: one queue for each delay level, timers, and open transactions.
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
pub const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// Takes the transactions that nobody decided.
pub const ABANDONED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// Apache RocketMQ keeps as this group's offset how many half messages it has dealt with.
pub const CHECKER_GROUP: &str = "CID_RMQ_SYS_TRANS";

const LIGHT_PREFIX: &str = "%LMQ%";
const MAX_LIGHT_QUEUE_BYTES: usize = 255;
const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";
const MAX_TOPIC_BYTES: usize = 127;
const MAX_GROUP_BYTES: usize = 255;

/// Topics that RocketMQ keeps for the broker's own records.
pub const RESERVED_TOPICS: [&str; 7] = [
    SCHEDULE_TOPIC,
    TIMER_TOPIC,
    HALF_TOPIC,
    ABANDONED_TOPIC,
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

pub fn group_of_retry_topic(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX)
}

/// Whether the topic holds one group's retries or dead letters.
pub fn is_group_topic(topic: &str) -> bool {
    topic.starts_with(RETRY_PREFIX) || topic.starts_with(DEAD_LETTER_PREFIX)
}

pub fn is_waiting_room(topic: &str) -> bool {
    [SCHEDULE_TOPIC, TIMER_TOPIC, HALF_TOPIC].contains(&topic)
}

pub fn is_light_queue(topic: &str) -> bool {
    topic.starts_with(LIGHT_PREFIX)
}

pub fn is_reserved_topic(topic: &str) -> bool {
    RESERVED_TOPICS.contains(&topic)
}

pub fn check_topic(topic: &str) -> Result<(), Malformed> {
    if is_light_queue(topic) {
        return check_light_queue(topic);
    }
    let group_prefix = [RETRY_PREFIX, DEAD_LETTER_PREFIX]
        .into_iter()
        .find(|prefix| topic.starts_with(prefix));
    let limit = group_prefix.map_or(MAX_TOPIC_BYTES, |prefix| prefix.len() + MAX_GROUP_BYTES);
    check("topic", topic, limit)
}

pub fn check_group(group: &str) -> Result<(), Malformed> {
    check("group", group, MAX_GROUP_BYTES)
}

/// Gateways make these names from MQTT topics, so nearly any character may occur.
fn check_light_queue(name: &str) -> Result<(), Malformed> {
    if name.len() > MAX_LIGHT_QUEUE_BYTES || name.contains(|c: char| c.is_control() || c == ',') {
        return Err(Malformed(format!(
            "a light queue's name has up to {MAX_LIGHT_QUEUE_BYTES} bytes, and no comma or control character"
        )));
    }
    Ok(())
}

fn check(kind: &str, name: &str, limit: usize) -> Result<(), Malformed> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '%' | '|');
    let fault = if name.is_empty() {
        "is empty".to_owned()
    } else if name.len() > limit {
        format!(
            "is too long: {} bytes, and the limit is {limit}",
            name.len()
        )
    } else if let Some(bad) = name.chars().find(|&c| !allowed(c)) {
        format!("{name:?} has the illegal character {bad:?}; use letters, digits, _, -, % and |")
    } else {
        return Ok(());
    };
    Err(Malformed(format!("the {kind} name {fault}")))
}
