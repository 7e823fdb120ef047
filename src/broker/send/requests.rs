//! What a message's properties ask of the broker, and the properties that it is stored with.

use std::collections::BTreeSet;

use crate::broker::illegal;
use crate::broker::stats::totals::MessageType;
use crate::broker::timers::Timer;
use crate::config::BrokerConfig;
use crate::protocol::message::{names, properties};
use crate::protocol::{Flaw, Refusal, clip};

const USUAL_ADDED_BYTES: usize = 80;
/// Room for a light queue's offset, which is added when the message is read.
const LIGHT_OFFSET_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// From 1.
    Level(u32),
    Timer(Timer),
    Transactional,
}

impl Kind {
    /// As RocketMQ's metrics name it.
    pub fn message_type(self, list: &str) -> MessageType {
        match self {
            Self::Transactional => MessageType::Transaction,
            _ if properties::get(list, properties::SHARDING_KEY).is_some() => MessageType::Fifo,
            Self::Level(_) | Self::Timer(_) => MessageType::Delay,
            Self::Plain => MessageType::Normal,
        }
    }
}

/// The properties that the broker acts on.
#[derive(Default)]
pub struct Requests<'a> {
    level: Option<&'a str>,
    timers: [Option<&'a str>; 3],
    /// A timer has delivered this message before, and someone is passing it on.
    timed_before: bool,
    transactional: bool,
    pub light_queues: Option<&'a str>,
    pub reply_to: Option<&'a str>,
    pub keys: &'a str,
}

pub fn number(name: &str, value: &str) -> Result<i64, Refusal> {
    let bad = |_| illegal(format!("{name} is {:?}, not a whole number", clip(value)));
    value.trim().parse().map_err(bad)
}

impl Requests<'_> {
    pub fn kind(&self, reconsume_times: i32) -> Result<Kind, Refusal> {
        let level = self.level.map(|level| number(properties::DELAY, level));
        let level = level.transpose()?.unwrap_or(0).clamp(0, u32::MAX.into()) as u32;
        let timer =
            |at: usize| self.timers[at].map(|it| number(properties::TIMER_REQUESTS[at], it));
        let delay = match (timer(0), timer(1), timer(2)) {
            _ if level > 0 => Kind::Level(level),
            (Some(seconds), ..) if !self.timed_before => {
                Kind::Timer(Timer::AfterMillis(seconds?.saturating_mul(1000)))
            }
            (_, Some(millis), _) if !self.timed_before => Kind::Timer(Timer::AfterMillis(millis?)),
            (.., Some(millis)) => Kind::Timer(Timer::AtMillis(millis?)),
            _ => Kind::Plain,
        };
        match delay {
            _ if !self.transactional => Ok(delay),
            Kind::Plain => Ok(Kind::Transactional),
            // Clients before 4.6.1 leave the mark on a message that they send for a retry.
            Kind::Level(_) if reconsume_times > 0 => Ok(delay),
            _ => Err(illegal("a transactional message cannot be delayed")),
        }
    }
}

/// The header's properties, an item's own, and the broker's.
pub fn stored_properties<'a>(
    own: &'a str,
    shared: &'a str,
    config: &BrokerConfig,
) -> Result<(String, Requests<'a>), Refusal> {
    check_length(own.len() + shared.len())?;
    properties::check(own)
        .and_then(|()| properties::check(shared))
        .map_err(illegal)?;
    let mut list = String::with_capacity(own.len() + shared.len() + USUAL_ADDED_BYTES);
    let (mut requests, mut has_unique_key) = (Requests::default(), false);
    // Clients let the last of a name win.
    for (name, value) in properties::iter(shared).chain(properties::iter(own)) {
        match name {
            properties::CLUSTER | properties::MSG_REGION | properties::TRACE_ON => continue,
            properties::LIGHT_OFFSETS | properties::CRC | "POP_CK" => continue,
            _ if value.is_empty() => continue,
            properties::UNIQ_KEY => has_unique_key = true,
            properties::KEYS => requests.keys = value,
            properties::DELAY => requests.level = Some(value),
            properties::TIMER_OUT_MS => requests.timed_before = true,
            properties::TRAN_MSG => requests.transactional = value.eq_ignore_ascii_case("true"),
            properties::LIGHT_QUEUES => requests.light_queues = Some(value),
            properties::REPLY_TO_CLIENT => requests.reply_to = Some(value),
            _ => {
                if let Some(at) = properties::TIMER_REQUESTS.iter().position(|it| *it == name) {
                    requests.timers[at] = Some(value);
                }
            }
        }
        properties::push(&mut list, name, value);
    }
    if !has_unique_key {
        let key = format!("{:032X}", fastrand::u128(..));
        properties::push(&mut list, properties::UNIQ_KEY, &key);
    }
    properties::push(&mut list, properties::CLUSTER, &config.cluster_name);
    // Consumers that trace read these two from the message.
    properties::push(&mut list, properties::MSG_REGION, &config.region_id);
    properties::push(
        &mut list,
        properties::TRACE_ON,
        if config.trace_on { "true" } else { "false" },
    );
    check_length(list.len())?;
    Ok((list, requests))
}

pub fn check_length(len: usize) -> Result<(), Refusal> {
    let limit = properties::MAX_BYTES;
    // Room for the CRC, in case that is switched on later.
    let len = len + properties::CRC_BYTES;
    if len > limit {
        return Err(illegal(format!(
            "the properties take {len} bytes with the broker's own; the limit is {limit}"
        ))
        .of(Flaw::PropertiesSize));
    }
    Ok(())
}

/// Names each of the message's light queues once, without blanks around it.
pub fn tidy_light_queues(list: &str) -> Result<String, Refusal> {
    let mut seen = BTreeSet::new();
    let named = properties::light_queues(list).map(str::trim);
    let named: Vec<_> = named
        .filter(|name| !name.is_empty() && seen.insert(*name))
        .collect();
    for name in &named {
        if !names::is_light_queue(name) {
            let (name, property) = (clip(name), properties::LIGHT_QUEUES);
            return Err(illegal(format!(
                "{name:?} in {property} does not start with %LMQ%"
            )));
        }
        names::check_topic(name).map_err(illegal)?;
    }
    let list = properties::edited(list, &[], &[(properties::LIGHT_QUEUES, &named.join(","))]);
    check_length(
        list.len() + properties::LIGHT_OFFSETS.len() + 2 + LIGHT_OFFSET_BYTES * named.len(),
    )?;
    Ok(list)
}
