//! Finding messages for a person to look at.
//!
//! Lookups by id and key go through the handlers that clients use, and so follow their rules.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::Observer;
use crate::access::{Caller, Need};
use crate::broker::catalog::FoundQueue;
use crate::broker::{bad_name, forbidden, invalid, unreadable};
use crate::codec::invalid_data;
use crate::protocol::codes::{request, response};
use crate::protocol::message::compression::inflate_start;
use crate::protocol::message::record::{self, Record};
use crate::protocol::message::{names, properties};
use crate::protocol::{Command, Refusal, clip};
use crate::state::{Fetch, Filter};
use crate::store::log::Reach;

const MAX_MESSAGES: usize = 20;
const MAX_BODY_BYTES: usize = 16 << 10;
/// Finding a topic's newest messages takes a read for each.
const MAX_QUEUES: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    topic: Option<String>,
    /// A key, or an id of either kind. Without it, the newest messages are found.
    find: Option<String>,
    queue: Option<u32>,
    /// The last message to show of `queue`.
    offset: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown {
    id: String,
    topic: String,
    queue: u32,
    offset: u64,
    position: u64,
    stored_millis: i64,
    born_millis: i64,
    born_host: String,
    retries: i32,
    properties: Vec<(String, String)>,
    /// As stored, which may be compressed.
    body_bytes: usize,
    body: Body,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    /// In hexadecimal, unless the body is UTF-8.
    text: String,
    is_hex: bool,
    is_cut: bool,
    is_compressed: bool,
}

impl Body {
    /// Inflates no more than it shows.
    fn of(stored: &[u8], flags: i32) -> Self {
        let inflated = inflate_start(stored, flags, MAX_BODY_BYTES);
        let is_compressed = inflated.is_err();
        let whole = inflated.unwrap_or(stored.into());
        let is_cut = whole.len() > MAX_BODY_BYTES;
        let bytes = &whole[..whole.len().min(MAX_BODY_BYTES)];
        let text = match str::from_utf8(bytes) {
            _ if is_compressed => None,
            Ok(text) => Some(text),
            // The cut fell inside a character.
            Err(error) if is_cut && error.error_len().is_none() => {
                str::from_utf8(&bytes[..error.valid_up_to()]).ok()
            }
            Err(_) => None,
        };
        let hex = |mut hex: String, byte| {
            let _ = write!(hex, "{byte:02x} ");
            hex
        };
        Self {
            is_hex: text.is_none(),
            text: text.map_or_else(|| bytes.iter().fold(String::new(), hex), Into::into),
            is_cut,
            is_compressed,
        }
    }
}

fn show(record: &Record) -> Shown {
    let mut id = String::new();
    record::push_offset_id(&mut id, record.store_host, record.physical_offset);
    let properties = properties::iter(record.properties);
    Shown {
        id,
        topic: record.topic.into(),
        queue: record.queue_id,
        offset: record.queue_offset,
        position: record.physical_offset,
        stored_millis: record.store_timestamp,
        born_millis: record.born_timestamp,
        born_host: record.born_host.to_string(),
        retries: record.reconsume_times,
        properties: properties.map(|(a, b)| (a.into(), b.into())).collect(),
        body_bytes: record.body.len(),
        body: Body::of(record.body, record.sys_flag),
    }
}

fn show_readable(records: &[u8], caller: &Caller) -> Result<Vec<Shown>, Refusal> {
    let mut shown = Vec::new();
    for next in record::split(records) {
        let (record, _) = next.map_err(|cause| unreadable(invalid_data(cause)))?;
        shown.extend(caller.may_read(&record).is_ok().then(|| show(&record)));
    }
    Ok(shown)
}

/// The position with which the id of a stored message ends, if `text` has that shape.
fn position_in(text: &str) -> Option<i64> {
    let has_shape = matches!(text.len(), 32 | 56) && text.bytes().all(|it| it.is_ascii_hexdigit());
    has_shape.then(|| i64::from_str_radix(&text[text.len() - 16..], 16).ok())?
}

impl Observer {
    /// Newest first.
    pub async fn messages(&self, search: Search, caller: &Caller) -> Result<Vec<Shown>, Refusal> {
        if !self.shows_messages() {
            return Err(forbidden(
                "this node shows no messages over HTTP (httpMessageLookup)",
            ));
        }
        self.broker.check_broker_readable()?;
        let (topic, find) = (search.topic.as_deref(), search.find.as_deref());
        if let Some(topic) = topic {
            names::check_topic(topic).map_err(bad_name)?;
            caller.may(Need::Subscribe(topic))?;
        }
        match (topic, find, search.queue, search.offset) {
            (_, Some(find), None, None) => self.matching(topic, find, caller).await,
            (_, Some(_), ..) => Err(invalid("give a key or a queue, not both")),
            (_, _, None, Some(_)) => Err(invalid("an offset needs a queue")),
            (Some(topic), None, queue, offset) => self.newest(topic, queue, offset, caller).await,
            (None, ..) => Err(invalid("give a topic, or a message's id")),
        }
    }

    async fn matching(
        &self,
        topic: Option<&str>,
        find: &str,
        caller: &Caller,
    ) -> Result<Vec<Shown>, Refusal> {
        // The id that a client makes has the same shape as the broker's, and is a key.
        let position = position_in(find);
        if let Some(position) = position {
            let mut found = match self.broker.readable_message_at(position).await {
                Ok(message) => show_readable(&message, caller)?,
                Err(refusal) if refusal.remark.starts_with("no message is stored") => Vec::new(),
                // Most likely a key, which can be looked for without a leader.
                Err(_) if topic.is_some() => Vec::new(),
                Err(refusal) => return Err(refusal),
            };
            // Another group's id may name a position at which this one has a message too.
            found.retain(|it| it.id.eq_ignore_ascii_case(find));
            if !found.is_empty() || topic.is_none() {
                return Ok(found);
            }
        }
        let topic = topic.ok_or_else(|| {
            let find = clip(find);
            invalid(format!(
                "{find:?} is no message id, and a key needs a topic"
            ))
        })?;
        let request = Command::request(request::QUERY_MESSAGE)
            .with("topic", topic)
            .with("key", find)
            .with("maxNum", MAX_MESSAGES)
            .with("beginTimestamp", 0)
            .with("endTimestamp", i64::MAX);
        let reply = self.broker.messages_by_key(&request).await?;
        if reply.code == response::QUERY_NOT_FOUND {
            return Ok(Vec::new());
        }
        let mut found = show_readable(&reply.body, caller)?;
        found.reverse();
        Ok(found)
    }

    /// Merges the queues from their ends backwards.
    async fn newest(
        &self,
        topic: &str,
        only: Option<u32>,
        last: Option<u64>,
        caller: &Caller,
    ) -> Result<Vec<Shown>, Refusal> {
        self.broker.check_topic_readable(topic)?;
        let mut queues = self.broker.queues_of(&self.broker.machine.view(), topic)?;
        if let Some(only) = only {
            queues.retain(|(label, _)| label.queue_id == only);
            if queues.is_empty() {
                return Err(invalid(format!("{topic:?} has no queue {only}")));
            }
        }
        queues.retain(|(_, queue)| !queue.bounds.is_empty());
        if queues.len() > MAX_QUEUES {
            return Err(invalid(format!(
                "{topic:?} has messages in over {MAX_QUEUES} queues; name one"
            )));
        }
        let mut heads = Vec::new();
        for (_, mut queue) in queues {
            let end = last.map_or(u64::MAX, |last| last.saturating_add(1));
            queue.bounds.end = queue.bounds.end.min(end);
            heads.extend(self.take_last(queue, caller).await?);
        }
        let mut found = Vec::new();
        while found.len() < MAX_MESSAGES {
            heads.sort_unstable_by_key(|(shown, _)| shown.position);
            let Some((shown, rest)) = heads.pop() else {
                break;
            };
            found.push(shown);
            heads.extend(self.take_last(rest, caller).await?);
        }
        Ok(found)
    }

    /// The last message within the queue's bounds, and the queue without it.
    async fn take_last(
        &self,
        mut queue: FoundQueue,
        caller: &Caller,
    ) -> Result<Option<(Shown, FoundQueue)>, Refusal> {
        let Some(offset) = queue.bounds.next_back() else {
            return Ok(None);
        };
        let fetched = self.broker.machine.fetch(Fetch {
            queue: queue.key,
            offsets: offset..offset + 1,
            filter: &Filter::Everything,
            max_count: 1,
            max_bytes: 0,
            reach: Reach::Disk,
        });
        let records = fetched.await.map_err(unreadable)?.records;
        Ok(show_readable(&records, caller)?
            .pop()
            .map(|shown| (shown, queue)))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::ZlibEncoder;

    use super::*;

    #[test]
    fn a_body_is_shown_as_text_or_hex_and_never_past_the_limit() {
        let shape = |body: Body| {
            (
                body.text.len(),
                body.is_hex,
                body.is_cut,
                body.is_compressed,
            )
        };
        let long = "€".repeat(1 << 20);
        let mut packed = Vec::new();
        let mut encoder = ZlibEncoder::new(long.as_bytes(), Compression::fast());
        encoder.read_to_end(&mut packed).unwrap();
        let cut = (MAX_BODY_BYTES - 1, false, true, false);
        assert_eq!(shape(Body::of(long.as_bytes(), 0)), cut);
        assert_eq!(shape(Body::of(&packed, 0x301)), cut);
        assert_eq!(shape(Body::of(b"not zlib", 1)), (24, true, false, true));
        assert_eq!(shape(Body::of(b"lz4", 0x101)), (9, true, false, true));
        assert_eq!(Body::of(b"a\xe2\x82", 0).text, "61 e2 82 ");
    }
}
