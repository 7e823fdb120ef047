//! The header of a send, under its long names or its short ones.

use crate::broker::{bad_name, forbidden, illegal};
use crate::protocol::codes::request;
use crate::protocol::message::names;
use crate::protocol::message::record::sys_flag;
use crate::protocol::{Command, Refusal};

#[derive(Default)]
pub struct SendHeader<'a> {
    pub topic: &'a str,
    pub template: &'a str,
    pub template_queues: u32,
    /// `None` leaves the choice to the broker.
    pub queue_id: Option<u32>,
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub flag: i32,
    pub properties: &'a str,
    pub reconsume_times: i32,
    pub max_reconsume_times: Option<i32>,
    pub batch: bool,
    /// `None` if the protocol does not say.
    pub ordered: Option<bool>,
}

impl<'a> SendHeader<'a> {
    pub fn decode(request: &'a Command) -> Result<Self, Refusal> {
        let fields = &request.fields;
        // Some clients send a batch's code with the long names.
        let long_names = request.code == request::SEND_MESSAGE || fields.get("b").is_none();
        let key = |short, long| if long_names { long } else { short };
        let header = Self {
            topic: fields.require(key("b", "topic"))?,
            template: fields.get(key("c", "defaultTopic")).unwrap_or_default(),
            template_queues: fields
                .optional(key("d", "defaultTopicQueueNums"))?
                .unwrap_or(4),
            queue_id: fields.parse::<i32>(key("e", "queueId"))?.try_into().ok(),
            sys_flag: fields.optional(key("f", "sysFlag"))?.unwrap_or(0),
            born_timestamp: fields.optional(key("g", "bornTimestamp"))?.unwrap_or(0),
            flag: fields.optional(key("h", "flag"))?.unwrap_or(0),
            properties: fields.get(key("i", "properties")).unwrap_or_default(),
            reconsume_times: fields.optional(key("j", "reconsumeTimes"))?.unwrap_or(0),
            max_reconsume_times: fields.optional(key("l", "maxReconsumeTimes"))?,
            batch: fields.flag(key("m", "batch")),
            ordered: None,
        };
        header.check()?;
        Ok(header)
    }

    pub fn check(&self) -> Result<(), Refusal> {
        names::check_topic(self.topic).map_err(bad_name)?;
        if names::is_reserved_topic(self.topic) {
            return Err(forbidden(format!(
                "the topic {:?} is reserved for the broker",
                self.topic
            )));
        }
        if names::is_light_queue(self.topic) {
            return Err(illegal(
                "a light queue takes no sends; name it in the property INNER_MULTI_DISPATCH of a message to an ordinary topic",
            ));
        }
        if self.sys_flag & sys_flag::INNER_BATCH != 0 {
            return Err(illegal("batches stored as one record are not supported"));
        }
        Ok(())
    }
}
