//! Sends: check, lay out as records, propose, and reply once they are applied.

use std::net::SocketAddr;
use std::sync::Arc;

use super::catalog::{MAX_QUEUES_PER_TOPIC, find_topic};
use super::{Broker, Handled, answer, bad_name, forbidden, invalid};
use crate::protocol::codes::{request, response};
use crate::protocol::message::batch::{self, Item};
use crate::protocol::message::record::{self, Record, sys_flag};
use crate::protocol::message::{names, properties};
use crate::protocol::{Command, Refusal, perm};
use crate::remoting::Reply;
use crate::state::{Done, Image, Operation, Placement, TopicSettings, Write};

/// A batch grows when each of its messages gets a record header and the shared properties.
const MAX_RECORDS_BYTES: usize = 32 << 20;

/// Storing these as plain messages would deliver them early, or uncommitted.
const TIMER_PROPERTIES: [&str; 3] = ["TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"];

struct SendHeader<'a> {
    topic: &'a str,
    template: &'a str,
    template_queues: u32,
    /// `None` leaves the choice to the broker.
    queue_id: Option<u32>,
    sys_flag: i32,
    born_timestamp: i64,
    flag: i32,
    properties: &'a str,
    reconsume_times: i32,
    batch: bool,
}

/// What the reply needs besides the outcome.
struct Receipt {
    record_sizes: Vec<usize>,
    unique_key: Option<String>,
}

fn illegal(cause: impl ToString) -> Refusal {
    Refusal::new(response::MESSAGE_ILLEGAL, cause.to_string())
}

impl<'a> SendHeader<'a> {
    fn decode(request: &'a Command) -> Result<Self, Refusal> {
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
            batch: fields.flag(key("m", "batch")),
        };
        names::check_topic(header.topic).map_err(bad_name)?;
        if names::is_reserved_topic(header.topic) {
            return Err(forbidden(format!(
                "the topic {:?} is reserved for the broker",
                header.topic
            )));
        }
        if header.sys_flag & sys_flag::TRANSACTION != 0 {
            return Err(illegal("transactional messages are not supported"));
        }
        if header.sys_flag & sys_flag::INNER_BATCH != 0 {
            return Err(illegal("batches stored as one record are not supported"));
        }
        Ok(header)
    }
}

/// An item's own properties, then those of the header and the broker that it lacks.
fn stored_properties(own: &str, shared: &str, cluster: &str) -> Result<String, Refusal> {
    let too_long = |len: usize| {
        let limit = properties::MAX_BYTES;
        illegal(format!(
            "the properties take {len} bytes with the broker's own; the limit is {limit}"
        ))
    };
    if own.len() + shared.len() > properties::MAX_BYTES {
        return Err(too_long(own.len() + shared.len()));
    }
    properties::check(own)
        .and_then(|()| properties::check(shared))
        .map_err(illegal)?;
    let mut list = String::with_capacity(own.len() + shared.len() + cluster.len() + 16);
    let mut has_unique_key = false;
    // Clients let the last of a name win.
    for (name, value) in properties::iter(shared).chain(properties::iter(own)) {
        match name {
            properties::CLUSTER | "POP_CK" => continue,
            _ if value.is_empty() => continue,
            "DELAY" if value.parse::<i32>().is_ok_and(|level| level <= 0) => {}
            "TRAN_MSG" if value.eq_ignore_ascii_case("true") => {
                return Err(illegal("transactional messages are not supported"));
            }
            _ if name == "DELAY" || TIMER_PROPERTIES.contains(&name) => {
                return Err(illegal(format!(
                    "delayed messages ({name}) are not supported"
                )));
            }
            _ => has_unique_key |= name == properties::UNIQ_KEY,
        }
        properties::push(&mut list, name, value);
    }
    if !has_unique_key {
        properties::push(
            &mut list,
            properties::UNIQ_KEY,
            &format!("{:032X}", fastrand::u128(..)),
        );
    }
    properties::push(&mut list, properties::CLUSTER, cluster);
    if list.len() > properties::MAX_BYTES {
        return Err(too_long(list.len()));
    }
    Ok(list)
}

impl Broker {
    pub(super) async fn send(self: &Arc<Self>, request: &Command, reply: Reply) {
        let (write, receipt) = match self.prepare(request, reply.connection().peer_addr()).await {
            Ok(prepared) => prepared,
            Err(refusal) => return answer(reply, Err(refusal)),
        };
        let broker = self.clone();
        self.batcher
            .enqueue(write, move |result| {
                let done = result
                    .map_err(Refusal::from)
                    .and_then(|outcome| Ok(outcome?));
                answer(
                    reply,
                    done.and_then(|done| broker.acknowledge(receipt, done)),
                );
            })
            .await;
    }

    /// Refuses before proposing what it can: a bad record would cost every replica a write.
    async fn prepare(
        &self,
        request: &Command,
        born_host: SocketAddr,
    ) -> Result<(Write, Receipt), Refusal> {
        if self.config.permission & perm::WRITE == 0 {
            return Err(forbidden(
                "this broker takes no messages (brokerPermission)",
            ));
        }
        if self.census.borrow().lacks_room() {
            let (used, limit) = (
                self.census.borrow().fullest_percent(),
                self.config.disk_full_percent,
            );
            let remark = format!(
                "the disk is full: {used}% is used, and the limit is {limit}% (diskSpaceWarningLevelRatio); free some space, or lower fileReservedTime"
            );
            return Err(Refusal::new(response::SERVICE_NOT_AVAILABLE, remark));
        }
        let header = SendHeader::decode(request)?;
        let (size, limit) = (request.body.len(), self.config.max_message_bytes);
        if size > limit {
            return Err(illegal(format!(
                "the body has {size} bytes; the limit is {limit} (maxMessageSize)"
            )));
        }
        let (items, shared) = if header.batch {
            (
                batch::parse(&request.body).map_err(illegal)?,
                header.properties,
            )
        } else {
            let (flag, body, properties) = (header.flag, &request.body[..], header.properties);
            (
                vec![Item {
                    flag,
                    body,
                    properties,
                }],
                "",
            )
        };
        let mut lists = Vec::with_capacity(items.len());
        let mut records_bytes = 0;
        for item in &items {
            let list = stored_properties(item.properties, shared, &self.config.cluster_name)?;
            records_bytes +=
                record::MAX_FIXED_BYTES + header.topic.len() + item.body.len() + list.len();
            if records_bytes > MAX_RECORDS_BYTES {
                return Err(illegal(format!(
                    "the batch takes over {MAX_RECORDS_BYTES} bytes as records"
                )));
            }
            lists.push(list);
        }

        let (queue_id, multi_tag) = self.writable_queue(&header).await?;
        let mut records = Vec::with_capacity(records_bytes);
        let mut record_sizes = Vec::with_capacity(items.len());
        for (item, list) in items.iter().zip(&lists) {
            let record = Record {
                queue_id,
                flag: item.flag,
                queue_offset: 0,
                physical_offset: 0,
                sys_flag: header.sys_flag | if multi_tag { sys_flag::MULTI_TAG } else { 0 },
                born_timestamp: header.born_timestamp,
                born_host,
                // The leader sets it.
                store_timestamp: 0,
                store_host: self.store_host,
                reconsume_times: header.reconsume_times,
                prepared_offset: 0,
                body: item.body,
                topic: header.topic,
                properties: list,
            };
            record.encode(&mut records);
            record_sizes.push(record.encoded_len());
        }
        let unique_key =
            properties::get(header.properties, properties::UNIQ_KEY).map(str::to_owned);
        let write = Write {
            operation: Operation::Append,
            records: records.into(),
        };
        Ok((
            write,
            Receipt {
                record_sizes,
                unique_key,
            },
        ))
    }

    /// The queue to write to, and whether its topic is multi-tag. Creates the topic if it may.
    async fn writable_queue(&self, header: &SendHeader<'_>) -> Result<(u32, bool), Refusal> {
        let find = |image: &Image| {
            let topic = find_topic(&image.state, header.topic)?;
            let any_queue = || fastrand::u32(..topic.settings.write_queues.max(1));
            let queue_id = header.queue_id.unwrap_or_else(any_queue);
            topic.check_writable(queue_id)?;
            Ok((queue_id, topic.settings.multi_tag))
        };
        match self.look_up(find).await {
            Err(missing) if missing.code == response::TOPIC_NOT_EXIST => {
                let settings = self.inherited_settings(header, missing)?;
                self.ensure_topic(header.topic, settings).await?;
                self.look_up(find).await
            }
            found => found,
        }
    }

    fn inherited_settings(
        &self,
        header: &SendHeader,
        missing: Refusal,
    ) -> Result<TopicSettings, Refusal> {
        let because =
            |cause| Refusal::new(missing.code, format!("{}, and {cause}", missing.remark));
        if !self.config.auto_create_topics {
            return Err(because("autoCreateTopicEnable is off"));
        }
        let image = self.machine.view();
        let template = match image.state.topics.get(header.template) {
            Some(topic) => Some(topic.settings.clone()),
            // A new group's first leader takes sends before it has stored its own topics.
            None if header.template == names::AUTO_CREATE_TOPIC => self.default_template(),
            None => None,
        };
        let template = template.filter(|template| template.perm & perm::INHERIT != 0);
        let template =
            template.ok_or_else(|| because("the send names no default topic to create it from"))?;
        let queues = header
            .template_queues
            .min(template.write_queues)
            .clamp(1, MAX_QUEUES_PER_TOPIC);
        if let Some(queue_id) = header.queue_id.filter(|&id| id >= queues) {
            return Err(invalid(format!(
                "queue id {queue_id} is out of range: the new topic would have {queues} queues"
            )));
        }
        Ok(TopicSettings::plain(queues, template.perm & !perm::INHERIT))
    }

    fn acknowledge(&self, receipt: Receipt, done: Done) -> Handled {
        let (Done::Stored(place) | Done::Duplicate(place)) = done else {
            return Err(Refusal::new(
                response::SYSTEM_ERROR,
                "the leader gave no offset",
            ));
        };
        let Placement {
            queue_id,
            queue_offset,
            mut position,
        } = place;
        let mut ids = String::with_capacity(57 * receipt.record_sizes.len());
        for size in receipt.record_sizes {
            if !ids.is_empty() {
                ids.push(',');
            }
            record::push_offset_id(&mut ids, self.store_host, position.0);
            position = position + size as u64;
        }
        let response = Command::success()
            .with("msgId", ids)
            .with("queueId", queue_id)
            .with("queueOffset", queue_offset)
            .with("MSG_REGION", &self.config.region_id)
            .with("TRACE_ON", true);
        Ok(match receipt.unique_key {
            Some(key) => response.with("transactionId", key),
            None => response,
        })
    }
}
