//! Messages that a consumer failed on: to its group's retry topic after a delay, and in the end to
//! its dead letters.

use bytes::Bytes;

use super::catalog::group_field;
use super::parking::encoded;
use super::send::check_length;
use super::{Broker, Handled, illegal, unreadable};
use crate::hook::Message;
use crate::protocol::codes::{request, response};
use crate::protocol::message::names;
use crate::protocol::message::properties::{self, DELAY, ORIGIN_MESSAGE_ID, RETRY_TOPIC};
use crate::protocol::message::record::{self, Record};
use crate::protocol::{Command, Language, Refusal, perm};
use crate::state::{Operation, TopicSettings, Write};
use crate::store::log::Position;

/// The level of a first retry, unless the client names one. Each further retry takes the next.
const FIRST_RETRY_LEVEL: i32 = 3;

/// The Go client takes any response to a send-back for success, and commits past the message.
/// Only a time-out makes it keep the message and try again.
pub fn misreads_refusal(request: &Command) -> bool {
    request.code == request::CONSUMER_SEND_MSG_BACK && request.language == Language::GO
}

fn first_topic<'a>(record: &Record<'a>) -> &'a str {
    properties::get(record.properties, RETRY_TOPIC).unwrap_or(record.topic)
}

impl Broker {
    pub(super) async fn send_back(&self, request: &Command) -> Handled {
        self.check_takes_messages()?;
        let fields = &request.fields;
        let name = group_field(fields, "group")?;
        let position = Position(fields.parse("offset")?);
        let level: i32 = fields.optional("delayLevel")?.unwrap_or(0);
        let group = self.group(name).await?;
        let max_retries = fields
            .optional("maxReconsumeTimes")?
            .unwrap_or(group.max_retries);
        if group.retry_queues == 0 {
            return Ok(Command::success());
        }

        let _permit = self.copies.acquire().await;
        let bytes = self.consumed_message(position).await?;
        let (failed, _) = Record::parse(&bytes).map_err(illegal)?;
        let is_dead = level < 0 || failed.reconsume_times >= max_retries;
        let (topic, queues) = match is_dead {
            true => (names::dead_letter_topic(name), 1),
            false => (names::retry_topic(name), group.retry_queues),
        };
        let records = self.copy_for_group(&failed, &topic, queues).await?;
        let level = match level {
            0 => FIRST_RETRY_LEVEL.saturating_add(failed.reconsume_times.max(0)),
            named => named,
        };
        let write = match is_dead {
            true => Write {
                operation: Operation::Append,
                records,
            },
            false => {
                let (copy, _) = Record::parse(&records).map_err(illegal)?;
                self.park(&copy, self.stay_at_level(level.unsigned_abs())?)
                    .await?
            }
        };
        self.batcher.write(write).await??;
        self.note_failure(name, &failed, is_dead);
        Ok(Command::success())
    }

    /// The failed message for one of its group's topics, noting where it came from.
    pub(super) async fn copy_for_group(
        &self,
        failed: &Record<'_>,
        topic: &str,
        queues: u32,
    ) -> Result<Bytes, Refusal> {
        let mut id = String::new();
        record::push_offset_id(&mut id, failed.store_host, failed.physical_offset);
        let id = properties::get(failed.properties, ORIGIN_MESSAGE_ID).unwrap_or(&id);
        let origin = [(RETRY_TOPIC, first_topic(failed)), (ORIGIN_MESSAGE_ID, id)];
        let properties = &properties::edited(failed.properties, &[DELAY], &origin);
        check_length(properties.len())?;
        Ok(encoded(&Record {
            queue_id: self.any_queue_of(topic, queues).await?,
            topic,
            queue_offset: 0,
            physical_offset: 0,
            prepared_offset: 0,
            store_host: self.store_host,
            reconsume_times: failed.reconsume_times.saturating_add(1),
            properties,
            ..failed.clone()
        }))
    }

    pub(super) fn note_failure(&self, group: &str, failed: &Record, is_dead: bool) {
        self.stats.sent_back(first_topic(failed), group);
        if is_dead {
            self.stats.dead_lettered(first_topic(failed), group);
        }
        if let Some(hook) = &self.hook {
            hook.on_consume_failure(group, &Message::of(failed));
        }
    }

    async fn consumed_message(&self, position: Position) -> Result<Vec<u8>, Refusal> {
        // The consumer may have had it from a node that is ahead of this one.
        if position >= self.machine.view().end.position {
            self.replicator.read_barrier().await?;
        }
        let bytes = self
            .machine
            .message_at(position)
            .await
            .map_err(unreadable)?;
        // A message that waits must not get out this way.
        let is_delivered = |bytes: &Vec<u8>| {
            Record::parse(bytes).is_ok_and(|(record, _)| !names::is_waiting_room(record.topic))
        };
        let missing = || {
            Refusal::new(
                response::SYSTEM_ERROR,
                format!("there is no message at offset {position}"),
            )
        };
        bytes.filter(is_delivered).ok_or_else(missing)
    }

    /// Creates a group's topic if need be.
    async fn any_queue_of(&self, name: &str, queues: u32) -> Result<u32, Refusal> {
        self.ensure_topic(name, TopicSettings::plain(queues, perm::READ_WRITE))
            .await?;
        let image = self.machine.view();
        // This node may not have applied the creation yet.
        let topic = image.state.topics.get(name);
        Ok(fastrand::u32(
            ..topic.map_or(1, |topic| topic.settings.write_queues.max(1)),
        ))
    }

    /// A client sends a message to its retry topic itself if the send-back fails, and an orderly
    /// consumer does so once it gives up. If this send is one too many, names the topic to take it.
    pub(super) async fn dead_letter_topic_for(
        &self,
        topic: &str,
        reconsume_times: i32,
        max_retries: Option<i32>,
    ) -> Result<Option<String>, Refusal> {
        let Some(name) = names::group_of_retry_topic(topic).filter(|it| !it.is_empty()) else {
            return Ok(None);
        };
        let max_retries = max_retries.unwrap_or(self.group(name).await?.max_retries);
        let is_orderly = self.machine.view().state.locks.any_held_by(name);
        if reconsume_times <= max_retries && !is_orderly {
            return Ok(None);
        }
        let dead_letters = names::dead_letter_topic(name);
        self.any_queue_of(&dead_letters, 1).await?;
        self.stats.dead_lettered(topic, name);
        Ok(Some(dead_letters))
    }
}
