//! What topics and consumer groups may be called.

use super::Malformed;

/// The topic whose route producers borrow for a topic that does not exist yet.
pub const AUTO_CREATE_TOPIC: &str = "TBW102";

const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";
const MAX_TOPIC_BYTES: usize = 127;
const MAX_GROUP_BYTES: usize = 255;

/// Topics that RocketMQ keeps for the broker's own records.
const RESERVED_TOPICS: [&str; 7] = [
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
    "rmq_sys_wheel_timer",
];

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn is_reserved_topic(topic: &str) -> bool {
    RESERVED_TOPICS.contains(&topic)
}

pub fn check_topic(topic: &str) -> Result<(), Malformed> {
    let group_prefix = [RETRY_PREFIX, DEAD_LETTER_PREFIX]
        .into_iter()
        .find(|prefix| topic.starts_with(prefix));
    let limit = group_prefix.map_or(MAX_TOPIC_BYTES, |prefix| prefix.len() + MAX_GROUP_BYTES);
    check("topic", topic, limit)
}

pub fn check_group(group: &str) -> Result<(), Malformed> {
    check("group", group, MAX_GROUP_BYTES)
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
