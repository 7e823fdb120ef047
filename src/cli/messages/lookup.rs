//! Fetching messages by id or by key, from whichever broker groups have them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::reader::Pulled;
use super::shown::offset_id;
use crate::cli::brokers::Brokers;
use crate::protocol::Command;
use crate::protocol::codes::{request, response};

/// A broker gives no more than the newest so many.
pub const MAX_BY_KEY: usize = 64;

/// The node that an id names may be gone, so every group is asked for that position. Only the
/// right record has the id.
pub async fn by_offset_id(brokers: &Brokers, id: &str) -> anyhow::Result<Option<Pulled>> {
    let digits = [32, 56]
        .contains(&id.len())
        .then(|| id.get(id.len() - 16..));
    let Some(Ok(position)) = digits.flatten().map(|it| i64::from_str_radix(it, 16)) else {
        return Ok(None);
    };
    let view = Command::request(request::VIEW_MESSAGE_BY_ID).with("offset", position);
    // It has the code of any other error.
    let is_absent = |response: &Command| {
        (response.remark.as_deref()).is_some_and(|it| it.starts_with("no message is stored"))
    };
    let mut failure = None;
    for broker in brokers.names().await? {
        match brokers
            .call(&broker, view.clone(), Duration::ZERO, is_absent)
            .await
        {
            Ok(response) => {
                for message in Pulled::all_in(&response, &broker)? {
                    if offset_id(&message.record()?).eq_ignore_ascii_case(id) {
                        return Ok(Some(message));
                    }
                }
            }
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(None), Err)
}

pub enum Key<'a> {
    /// One of those that a producer gave a message.
    Word(&'a str),
    /// The id that a client library made for it.
    Unique(&'a str),
}

/// Oldest first. Also says whether a broker may have had more.
pub async fn by_key(
    brokers: &Brokers,
    topic: &str,
    key: Key<'_>,
    millis: RangeInclusive<i64>,
) -> anyhow::Result<(Vec<Pulled>, bool)> {
    let (Key::Word(text) | Key::Unique(text)) = key;
    let query = Command::request(request::QUERY_MESSAGE)
        .with("topic", topic)
        .with("key", text)
        .with("_UNIQUE_KEY_QUERY", matches!(key, Key::Unique(_)))
        .with("maxNum", MAX_BY_KEY)
        .with("beginTimestamp", millis.start())
        .with("endTimestamp", millis.end());
    let (mut messages, mut is_cut) = (Vec::new(), false);
    for (broker, response) in brokers
        .find_everywhere(query, response::QUERY_NOT_FOUND)
        .await?
    {
        let found = Pulled::all_in(&response, &broker)?;
        is_cut |= found.len() >= MAX_BY_KEY;
        messages.extend(found);
    }
    messages.sort_by_key(Pulled::order);
    Ok((messages, is_cut))
}
