//! Between a gRPC message and the record that both protocols read.

use bytes::Bytes;
use md5::{Digest as _, Md5};

use super::api::{
    self, Code, DeadLetterQueue, Digest, DigestType, Encoding, Message, MessageType, Resource,
    SystemProperties,
};
use super::fault::Fault;
use crate::env::blocking;
use crate::protocol::clip;
use crate::protocol::message::properties::{self, *};
use crate::protocol::message::record::{Record, sys_flag};
use crate::protocol::message::{compression, names};

const BORN_HOST: &str = "__BORNHOST";
const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
const DELIVER_AT: &str = TIMER_REQUESTS[2];
/// They mean something to a broker or a remoting client. A user can neither set nor see them.
#[rustfmt::skip]
const RESERVED: &[&str] = &[
    TAGS, KEYS, UNIQ_KEY, SHARDING_KEY, BORN_HOST, TRACE_CONTEXT, CLUSTER, CRC, MSG_REGION, TRACE_ON,
    DELAY, TIMER_REQUESTS[0], TIMER_REQUESTS[1], DELIVER_AT, TIMER_OUT_MS, REAL_TOPIC, REAL_QID,
    TRAN_MSG, PGROUP, CHECK_TIMES, CHECK_IMMUNITY, RETRY_TOPIC, ORIGIN_MESSAGE_ID, REPLY_TO_CLIENT,
    LIGHT_OFFSETS, "WAIT", "POP_CK", "1ST_POP_TIME", "MIN_OFFSET", "MAX_OFFSET", "BORN_TIMESTAMP",
    "RECONSUME_TIME", "MAX_RECONSUME_TIMES", "CONSUME_START_TIME",
];
/// A larger body is hashed on another thread.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// The property list for a message that is sent to `topic`.
pub fn property_list(
    message: &Message,
    system: &SystemProperties,
    topic: &str,
) -> Result<String, Fault> {
    check_type(system)?;
    let mut list = String::new();
    let mut add = |name: &str, value: &str, code, banned: &[char]| {
        let bad = |it: &char| matches!(it, '\u{1}' | '\u{2}') || banned.contains(it);
        match name.chars().chain(value.chars()).find(bad) {
            Some(bad) => Err(Fault(code, format!("{:?} cannot hold {bad:?}", clip(name)))),
            None => {
                properties::push(&mut list, name, value);
                Ok(())
            }
        }
    };
    let blank = |what: &str, code| Fault(code, format!("{what} is blank"));
    let named = [
        (
            UNIQ_KEY,
            Some(&system.message_id),
            "the message id",
            Code::IllegalMessageId,
            &[' '][..],
        ),
        (
            TAGS,
            system.tag.as_ref().filter(|it| !it.is_empty()),
            "the tag",
            Code::IllegalMessageTag,
            &['|'],
        ),
        (
            SHARDING_KEY,
            message_group(system),
            "the message group",
            Code::IllegalMessageGroup,
            &[],
        ),
    ];
    for (name, value, what, code, banned) in named {
        match value {
            Some(value) if value.trim().is_empty() => return Err(blank(what, code)),
            Some(value) => add(name, value, code, banned)?,
            None => {}
        }
    }
    if system.keys.iter().any(|key| key.trim().is_empty()) {
        return Err(blank("a key", Code::IllegalMessageKey));
    }
    // The broker drops those that are empty.
    add(KEYS, &system.keys.join(" "), Code::IllegalMessageKey, &[])?;
    add(BORN_HOST, &system.born_host, Code::BadRequest, &[])?;
    add(TRACE_CONTEXT, system.trace_context(), Code::BadRequest, &[])?;
    for (name, value) in &message.user_properties {
        if name.is_empty() || RESERVED.contains(&name.as_str()) {
            let cause = format!("the property name {name:?} is reserved");
            return Err(Fault(Code::IllegalMessagePropertyKey, cause));
        }
        add(name, value, Code::IllegalMessagePropertyKey, &[])?;
    }
    if let Some(due) = system.delivery_timestamp {
        properties::push(&mut list, DELIVER_AT, &api::millis(due).to_string());
    }
    if system.message_type() == MessageType::Transaction {
        properties::push(&mut list, TRAN_MSG, "true");
        // These clients have no producer groups. Any producer of the topic may be asked.
        properties::push(&mut list, PGROUP, topic);
        if let Some(wait) = system.orphaned_transaction_recovery_duration {
            properties::push(&mut list, CHECK_IMMUNITY, &wait.seconds.to_string());
        }
    }
    Ok(list)
}

pub fn message_group(system: &SystemProperties) -> Option<&String> {
    system.message_group.as_ref().filter(|it| !it.is_empty())
}

fn check_type(system: &SystemProperties) -> Result<(), Fault> {
    let lacks = match MessageType::try_from(system.message_type) {
        Ok(MessageType::Fifo) if message_group(system).is_none() => {
            "a FIFO message needs a message group"
        }
        Ok(MessageType::Delay) if system.delivery_timestamp.is_none() => {
            "a delayed message needs a delivery time"
        }
        Ok(_) => return Ok(()),
        Err(_) => {
            let cause = format!(
                "keelmq has no message type {}, nor lite or priority topics",
                system.message_type
            );
            return Err(Fault(Code::Unsupported, cause));
        }
    };
    Err(Fault::new(Code::MessagePropertyConflictWithType, lacks))
}

/// The body to store. Remoting clients cannot read gzip, so it is stored plain.
pub async fn plain_body(
    body: Bytes,
    system: &SystemProperties,
    limit: usize,
) -> Result<Bytes, Fault> {
    if body.is_empty() {
        return Err(Fault::new(Code::MessageBodyEmpty, "the body is empty"));
    }
    match Encoding::try_from(system.body_encoding) {
        Ok(Encoding::Unspecified | Encoding::Identity) => Ok(body),
        Ok(Encoding::Gzip) => {
            // One byte too many is left for the broker to refuse.
            let inflate = move || {
                Ok(compression::inflate_start(&body, sys_flag::COMPRESSED, limit).map(Vec::from))
            };
            let inflated = blocking(inflate).await.map_err(internal)?;
            Ok(inflated
                .map_err(|cause| Fault(Code::MessageCorrupted, cause.0))?
                .into())
        }
        Err(unknown) => Err(Fault(
            Code::BadRequest,
            format!("the body encoding: {unknown}"),
        )),
    }
}

fn internal(cause: impl ToString) -> Fault {
    Fault(Code::InternalServerError, cause.to_string())
}

/// Clients differ in what they can inflate, so they get every body plain. `limit` bounds that.
pub async fn from_record(bytes: Bytes, limit: usize) -> Result<Message, Fault> {
    let (record, _) = Record::parse(&bytes).map_err(internal)?;
    if record.sys_flag & sys_flag::COMPRESSED == 0 && record.body.len() <= SMALL_BODY_BYTES {
        return Ok(convert(&bytes, &record, limit));
    }
    let work = move || Ok(Record::parse(&bytes).map(|(record, _)| convert(&bytes, &record, limit)));
    blocking(work).await.map_err(internal)?.map_err(internal)
}

fn convert(bytes: &Bytes, record: &Record, limit: usize) -> Message {
    let own = |name| properties::get(record.properties, name).map(String::from);
    let (body, encoding) = match compression::inflate(record.body, record.sys_flag, limit) {
        Ok(std::borrow::Cow::Owned(body)) => (body.into(), Encoding::Identity),
        Ok(_) => (bytes.slice_ref(record.body), Encoding::Identity),
        // The client fails on it too, and so it reaches the dead letters as it is.
        Err(_) => (bytes.slice_ref(record.body), Encoding::Gzip),
    };
    let due = own(DELIVER_AT).or_else(|| own(TIMER_OUT_MS));
    let due = due
        .and_then(|millis| millis.parse().ok())
        .map(api::timestamp);
    let message_group = own(SHARDING_KEY);
    let message_type = match () {
        () if record.sys_flag & sys_flag::TRANSACTION != 0 || own(TRAN_MSG).is_some() => {
            MessageType::Transaction
        }
        () if due.is_some() => MessageType::Delay,
        () if message_group.is_some() => MessageType::Fifo,
        () => MessageType::Normal,
    };
    let message_id = own(UNIQ_KEY).unwrap_or_default();
    let origin = own(RETRY_TOPIC).filter(|_| names::is_group_topic(record.topic));
    let keys = own(KEYS).unwrap_or_default();
    let system = SystemProperties {
        tag: own(TAGS),
        keys: keys
            .split(' ')
            .filter(|key| !key.is_empty())
            .map(String::from)
            .collect(),
        dead_letter_queue: origin.map(|topic| DeadLetterQueue {
            topic,
            message_id: message_id.clone(),
        }),
        message_id,
        // The one digest that all clients write alike.
        body_digest: Some(Digest {
            r#type: DigestType::Md5.into(),
            checksum: hex::encode_upper(Md5::digest(&body)),
        }),
        body_encoding: encoding.into(),
        message_type: message_type.into(),
        born_timestamp: Some(api::timestamp(record.born_timestamp)),
        born_host: own(BORN_HOST).unwrap_or_else(|| record.born_host.ip().to_string()),
        store_timestamp: Some(api::timestamp(record.store_timestamp)),
        store_host: record.store_host.to_string(),
        delivery_timestamp: due,
        queue_id: record.queue_id as i32,
        queue_offset: Some(record.queue_offset as i64),
        message_group,
        trace_context: own(TRACE_CONTEXT),
        ..SystemProperties::default()
    };
    let users = properties::iter(record.properties).filter(|(name, _)| !RESERVED.contains(name));
    Message {
        topic: Some(Resource {
            resource_namespace: String::new(),
            name: record.topic.into(),
        }),
        user_properties: users
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        system_properties: Some(system),
        body,
    }
}
