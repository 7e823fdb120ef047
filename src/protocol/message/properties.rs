//! Message properties: name, `0x01`, value, `0x02`, with no escaping.

use super::Malformed;

/// Clients read the length as a signed 16-bit number.
pub const MAX_BYTES: usize = i16::MAX as usize;

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQ_KEY: &str = "UNIQ_KEY";
pub const CLUSTER: &str = "CLUSTER";

const NAME_END: char = '\u{1}';
const VALUE_END: char = '\u{2}';

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(VALUE_END).filter(|entry| !entry.is_empty())
}

pub fn iter(list: &str) -> impl Iterator<Item = (&str, &str)> {
    entries(list).filter_map(|entry| entry.split_once(NAME_END))
}

/// As in clients, the last of a repeated name wins and an empty value counts as absent.
pub fn get<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.rsplit(VALUE_END).find_map(|entry| {
        let value = entry.strip_prefix(name)?.strip_prefix(NAME_END)?;
        (!value.is_empty()).then_some(value)
    })
}

/// Refuses an entry with no name separator, which clients would drop without a word.
pub fn check(list: &str) -> Result<(), Malformed> {
    match entries(list).find(|entry| !entry.contains(NAME_END)) {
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

/// Java's `String.hashCode`, which consumers send in place of the tags they want.
pub fn tag_hash(tag: &str) -> i32 {
    tag.encode_utf16().fold(0, |hash: i32, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    })
}
