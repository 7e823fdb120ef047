//! Requests for a message by key or by id.
//!
//! Any node answers from its own log. It says "not found" only after a read barrier, but gives
//! what it has even if it cannot reach a majority.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::catalog::topic_field;
use super::{Broker, Handled, forbidden, invalid, unreadable};
use crate::protocol::codes::response;
use crate::protocol::frame::MAX_FRAME_BYTES;
use crate::protocol::message::record::Record;
use crate::protocol::{Command, Refusal, clip, perm};
use crate::state::{KeyError, KeyIndex, KeyKind, KeyQuery};
use crate::store::log::Position;

/// RocketMQ's `maxMsgsNumBatch`.
const MAX_MESSAGES: usize = 64;
/// RocketMQ's `defaultQueryMaxNum`, which it uses for a unique key whatever was asked.
const UNIQUE_KEY_MESSAGES: usize = 32;
/// Leaves room for the response's header.
const MAX_REPLY_BYTES: usize = MAX_FRAME_BYTES - 4096;
/// These bound the memory of responses that are being built. A lookup by id never waits
/// behind one that is waiting for the index.
const MAX_CONCURRENT_BY_KEY: usize = 4;
const MAX_CONCURRENT_BY_ID: usize = 4;

pub struct Lookups {
    /// `None` if `messageIndexEnable` is off.
    keys: Option<Arc<KeyIndex>>,
    by_key: Semaphore,
    by_id: Semaphore,
}

impl Lookups {
    pub fn new(keys: Option<Arc<KeyIndex>>) -> Self {
        Self {
            keys,
            by_key: Semaphore::new(MAX_CONCURRENT_BY_KEY),
            by_id: Semaphore::new(MAX_CONCURRENT_BY_ID),
        }
    }
}

impl From<KeyError> for Refusal {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::CatchingUp { .. } => {
                Self::new(response::SERVICE_NOT_AVAILABLE, error.to_string())
            }
            KeyError::TooManyMisses => invalid(error.to_string()),
            KeyError::Unreadable(cause) => unreadable(cause),
        }
    }
}

impl Broker {
    pub(super) async fn messages_by_key(&self, request: &Command) -> Handled {
        let Some(keys) = &self.lookups.keys else {
            return Err(forbidden(
                "this broker keeps no key index (messageIndexEnable)",
            ));
        };
        let fields = &request.fields;
        if fields.get("indexType") == Some("T") {
            return Err(invalid("tags are not indexed; look up by key"));
        }
        if fields.get("lastKey").is_some_and(|key| !key.is_empty()) {
            return Err(invalid(
                "lookups have no pages (lastKey); narrow the time range",
            ));
        }
        let (kind, max_count) = match fields.flag("_UNIQUE_KEY_QUERY") {
            true => (KeyKind::Unique, UNIQUE_KEY_MESSAGES),
            false => (KeyKind::Word, fields.parse("maxNum")?),
        };
        if max_count == 0 {
            return Err(invalid("maxNum must be at least 1"));
        }
        let mut query = KeyQuery {
            topic: topic_field(fields)?,
            kind,
            key: fields.require("key")?,
            millis: fields.parse("beginTimestamp")?..=fields.parse("endTimestamp")?,
            max_count: max_count.min(MAX_MESSAGES),
            max_bytes: MAX_REPLY_BYTES,
        };
        self.check_broker_readable()?;
        let barrier = self.replicator.read_barrier().await;
        self.check_topic_readable(query.topic)?;

        // Outside the permit, so that the wait has the same bound however many are waiting.
        keys.wait_until_current().await?;
        let _permit = self.lookups.by_key.acquire().await;
        let mut messages = keys.find(&query).await?;
        // RocketMQ has one index for both kinds, so there a plain query finds unique keys too.
        if messages.is_empty() && kind == KeyKind::Word {
            query.kind = KeyKind::Unique;
            messages = keys.find(&query).await?;
        }
        let reply = if messages.is_empty() {
            barrier?;
            let (topic, key) = (query.topic, clip(query.key));
            let remark = format!("no message of {topic:?} in this time range has the key {key:?}");
            Command::error(response::QUERY_NOT_FOUND, remark)
        } else {
            // Clients take the first message with a unique key for the original.
            messages.reverse();
            Command::success().with_body(self.served(messages.concat()))
        };
        let (millis, position) = keys.latest();
        Ok(reply
            .with("indexLastUpdateTimestamp", millis)
            .with("indexLastUpdatePhyoffset", position))
    }

    pub(super) async fn message_by_id(&self, request: &Command) -> Handled {
        let message = self.readable_message_at(request.fields.parse("offset")?);
        Ok(Command::success().with_body(self.served(message.await?)))
    }

    pub(super) async fn readable_message_at(&self, offset: i64) -> Result<Vec<u8>, Refusal> {
        self.check_broker_readable()?;
        let missing = || {
            let remark = format!("no message is stored at the offset {offset}");
            Refusal::new(response::SYSTEM_ERROR, remark)
        };
        let position = Position(offset.try_into().map_err(|_| missing())?);
        // What is applied here will not turn into a message later.
        if position >= self.machine.view().end.position {
            self.replicator.read_barrier().await?;
        }
        let _permit = self.lookups.by_id.acquire().await;
        let message = self.machine.message_at(position).await;
        let message = message.map_err(unreadable)?.ok_or_else(missing)?;
        let (record, _) = Record::parse(&message).map_err(|_| missing())?;
        self.check_topic_readable(record.topic)?;
        Ok(message)
    }

    pub(super) fn check_broker_readable(&self) -> Result<(), Refusal> {
        match self.permission() & perm::READ {
            0 => Err(forbidden(
                "this broker serves no messages (brokerPermission)",
            )),
            _ => Ok(()),
        }
    }

    /// A topic that does not exist has no messages to protect.
    pub(super) fn check_topic_readable(&self, name: &str) -> Result<(), Refusal> {
        match self.machine.view().state.topics.get(name) {
            Some(topic) if topic.settings.perm & perm::READ == 0 => Err(forbidden(format!(
                "the topic {name:?} does not permit reading"
            ))),
            _ => Ok(()),
        }
    }
}
