//! What a program that embeds the broker can see of messages, and say about them.

use crate::protocol::message::record::Record;
use crate::protocol::message::{names, properties};

/// Is told of the messages that pass through one node. Pass one to `run_broker`.
///
/// The methods run on the broker's async workers, so they must be quick and must not block or
/// panic. They are not replicated: each call is made on the node that took the request, and a crash
/// can come between an event and its call.
#[allow(unused_variables)]
pub trait Hook: Send + Sync + 'static {
    /// An error refuses the send, or its whole batch, with that text as the remark.
    fn before_send(&self, message: &Message) -> Result<(), String> {
        Ok(())
    }

    /// The send is about to be acknowledged. A delayed or transactional message is stored by now,
    /// but not yet delivered.
    fn after_send(&self, message: &Message) {}

    /// A pull is about to give the message to a consumer of `group`.
    fn on_consume(&self, group: &str, message: &Message) {}

    /// A consumer of `group` has sent the message back, for a retry or as a dead letter.
    fn on_consume_failure(&self, group: &str, message: &Message) {}
}

/// A message, borrowed for one call of a [`Hook`].
#[derive(Debug)]
pub struct Message<'a> {
    topic: &'a str,
    queue_id: u32,
    body: &'a [u8],
    properties: &'a str,
}

impl<'a> Message<'a> {
    pub(crate) fn of(record: &Record<'a>) -> Self {
        let bound_for = names::is_waiting_room(record.topic)
            .then(|| properties::destination(record.properties).ok());
        let (topic, queue_id) = bound_for
            .flatten()
            .unwrap_or((record.topic, record.queue_id));
        Self {
            topic,
            queue_id,
            body: record.body,
            properties: record.properties,
        }
    }

    pub fn topic(&self) -> &str {
        self.topic
    }

    pub fn queue_id(&self) -> u32 {
        self.queue_id
    }

    /// As the producer sent it. Clients compress bodies of 4 KiB and more.
    pub fn body(&self) -> &[u8] {
        self.body
    }

    /// A user's property, or one of RocketMQ's, such as `TAGS`, `KEYS` or `UNIQ_KEY`.
    pub fn property(&self, name: &str) -> Option<&str> {
        properties::get(self.properties, name)
    }
}
