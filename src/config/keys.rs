//! What can be told from a key's name: whether it is real, what it resembles, and what rides on it.
//!
//! `rocketmq_keys.txt` lists the keys of RocketMQ 4.9 and 5.x, for broker, name server and
//! controller, and four store paths that RocketMQ ignores but widely copied files still set. A key
//! stays listed when keelmq comes to act on it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::LazyLock;

static ROCKETMQ_KEYS: LazyLock<BTreeSet<&str>> =
    LazyLock::new(|| include_str!("rocketmq_keys.txt").lines().collect());

/// Longer than any real key; bounds the cost of comparing.
const MAX_COMPARED_CHARS: usize = 64;

/// A key with one of these words in it bears on replication or security.
const CRITICAL_WORDS: &[&str] = &[
    "acl",
    "auth",
    "authentication",
    "authorization",
    "controller",
    "raft",
    "replica",
    "replicas",
    "replication",
    "ssl",
    "tls",
];

/// So does one that holds any of these, or it decides where and how durably data is kept.
const CRITICAL_STEMS: &[&str] = &[
    "allackinsync",
    "bindaddress",
    "brokerid",
    "brokername",
    "brokerpermission",
    "brokerrole",
    "dledger",
    "dleger",
    "flushdisk",
    "hamaster",
    "storepath",
];

pub fn is_rocketmq_key(key: &str) -> bool {
    ROCKETMQ_KEYS.contains(key)
}

pub fn of_rocketmq() -> impl Iterator<Item = &'static str> {
    ROCKETMQ_KEYS.iter().copied()
}

/// Whether passing over `key` could cost replication, durability or security.
pub fn is_critical(key: &str) -> bool {
    let folded = fold(key);
    CRITICAL_STEMS.iter().any(|stem| folded.contains(stem))
        || words(key)
            .split(' ')
            .any(|word| CRITICAL_WORDS.contains(&word))
}

pub struct Nearest {
    pub key: &'static str,
    /// Whether it is so near that it must be the key that was meant.
    pub is_misspelling: bool,
}

/// The key most like `unknown`, among `own` and RocketMQ's.
pub fn nearest(unknown: &str, own: &[&'static str]) -> Nearest {
    let typed = fold(unknown);
    let candidates = || {
        own.iter()
            .chain(ROCKETMQ_KEYS.iter())
            .map(|&key| (key, fold(key)))
    };
    let misspelt = candidates()
        .map(|(key, real)| {
            let shared_prefix = typed
                .chars()
                .zip(real.chars())
                .take_while(|(a, b)| a == b)
                .count();
            (
                strsim::osa_distance(&typed, &real),
                Reverse(shared_prefix),
                key,
            )
        })
        .filter(|&(edits, _, key)| edits <= key.len() / 4)
        .min();
    if let Some((.., key)) = misspelt {
        return Nearest {
            key,
            is_misspelling: true,
        };
    }
    // Shared letter pairs see through swapped or added words, which edit distance does not.
    let (_, key) = candidates()
        .map(|(key, real)| (strsim::sorensen_dice(&typed, &real), key))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .expect("the list of keys is not empty");
    Nearest {
        key,
        is_misspelling: false,
    }
}

/// Drops letter case and punctuation, so that `ACL_ENABLE` equals `aclEnable`.
pub fn fold(key: &str) -> String {
    key.chars()
        .filter(char::is_ascii_alphanumeric)
        .take(MAX_COMPARED_CHARS)
        .map(|c| c.to_ascii_lowercase())
        .collect()
}

/// A key's words, in lower case and between spaces. Words keep `oracle` from counting as `acl`.
fn words(key: &str) -> String {
    let mut words = String::new();
    let mut previous = ' ';
    for c in key.chars() {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            words.push(' ');
        }
        words.push(if c.is_ascii_alphabetic() {
            c.to_ascii_lowercase()
        } else {
            ' '
        });
        previous = c;
    }
    words
}
