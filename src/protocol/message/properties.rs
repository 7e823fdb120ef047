//! Message properties: name, `0x01`, value, `0x02`, with no escaping.

use memchr::{memchr, memchr_iter, memrchr_iter};

use super::Malformed;

/// Clients read the length as a signed 16-bit number.
pub const MAX_BYTES: usize = i16::MAX as usize;

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQ_KEY: &str = "UNIQ_KEY";
pub const CLUSTER: &str = "CLUSTER";
pub const CRC: &str = "__CRC32#";
/// Of that whole property.
pub const CRC_BYTES: usize = 20;
pub const MSG_REGION: &str = "MSG_REGION";
pub const TRACE_ON: &str = "TRACE_ON";
pub const DELAY: &str = "DELAY";
/// The ways to ask for a timer. The first that is present counts.
pub const TIMER_REQUESTS: [&str; 3] = ["TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"];
pub const TIMER_OUT_MS: &str = "TIMER_OUT_MS";
pub const REAL_TOPIC: &str = "REAL_TOPIC";
pub const REAL_QID: &str = "REAL_QID";
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
pub const TRAN_MSG: &str = "TRAN_MSG";
pub const PGROUP: &str = "PGROUP";
pub const CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
pub const CHECK_IMMUNITY: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
pub const LIGHT_QUEUES: &str = "INNER_MULTI_DISPATCH";
pub const LIGHT_OFFSETS: &str = "INNER_MULTI_QUEUE_OFFSET";

const NAME_END: char = '\u{1}';
const VALUE_END: char = '\u{2}';

// Every replica looks through every message's list, and `str::split` is several times slower
// than `memchr` over so few bytes.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    let (ends, mut start) = (memchr_iter(VALUE_END as u8, list.as_bytes()), 0);
    let entry = move |end: usize| &list[std::mem::replace(&mut start, end + 1)..end];
    ends.chain([list.len()])
        .map(entry)
        .filter(|entry| !entry.is_empty())
}

fn name_end(entry: &str) -> Option<usize> {
    entry.bytes().position(|byte| byte == NAME_END as u8)
}

pub fn iter(list: &str) -> impl Iterator<Item = (&str, &str)> {
    entries(list).filter_map(|entry| name_end(entry).map(|at| (&entry[..at], &entry[at + 1..])))
}

/// As in clients, the last of a repeated name wins and an empty value counts as absent.
#[inline]
pub fn get<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    // Fewer bytes are a name's first letter than end an entry.
    let bytes = list.as_bytes();
    memrchr_iter(*name.as_bytes().first()?, bytes)
        .filter(|&at| at == 0 || bytes[at - 1] == VALUE_END as u8)
        .filter_map(|at| list[at..].strip_prefix(name)?.strip_prefix(NAME_END))
        .map(|rest| &rest[..memchr(VALUE_END as u8, rest.as_bytes()).unwrap_or(rest.len())])
        .find(|value| !value.is_empty())
}

/// Refuses an entry with no name separator, which clients would drop without a word.
pub fn check(list: &str) -> Result<(), Malformed> {
    match entries(list).find(|entry| name_end(entry).is_none()) {
        None => Ok(()),
        Some(entry) => Err(Malformed(format!(
            "the properties are malformed: entry {:?} has no 0x01 between name and value",
            &entry[..entry.floor_char_boundary(40)]
        ))),
    }
}

pub fn push(list: &mut String, name: &str, value: &str) {
    list.push_str(name);
    list.push(NAME_END);
    list.push_str(value);
    list.push(VALUE_END);
}

/// `list` without the names in `removed`, and with `set` in place of any earlier values.
pub fn edited(list: &str, removed: &[&str], set: &[(&str, &str)]) -> String {
    let stays = |name| !removed.contains(&name) && set.iter().all(|&(other, _)| other != name);
    let mut edited = String::with_capacity(list.len());
    for (name, value) in iter(list)
        .filter(|&(name, _)| stays(name))
        .chain(set.iter().copied())
    {
        push(&mut edited, name, value);
    }
    edited
}

/// The topic and queue that a message in a system topic is bound for.
pub fn destination(list: &str) -> Result<(&str, u32), Malformed> {
    let queue_id = get(list, REAL_QID).and_then(|id| id.parse().ok());
    let missing = || Malformed(format!("{REAL_TOPIC} or {REAL_QID} is missing"));
    get(list, REAL_TOPIC).zip(queue_id).ok_or_else(missing)
}

pub fn light_queues(list: &str) -> impl Iterator<Item = &str> {
    get(list, LIGHT_QUEUES)
        .into_iter()
        .flat_map(|names| names.split(','))
}

/// Java's `String.hashCode`, which consumers send in place of the tags they want.
pub fn tag_hash(tag: &str) -> i32 {
    tag.encode_utf16().fold(0, |hash: i32, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    })
}
