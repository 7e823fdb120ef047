//! A client's heartbeat: its groups and their subscriptions.
//!
//! Java names enum values, C++ numbers them and quotes `subVersion`, and Go writes null for an
//! empty list. All of these are read.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HeartbeatData {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub producer_data_set: Vec<ProducerData>,
    #[serde(deserialize_with = "null_as_default")]
    pub consumer_data_set: Vec<ConsumerData>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerData {
    pub group_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerData {
    pub group_name: String,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub consume_from_where: ConsumeFromWhere,
    #[serde(deserialize_with = "null_as_default")]
    pub subscription_data_set: Vec<SubscriptionData>,
}

/// The sets of tags and tag hashes that clients add are left out: both follow from `sub_string`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionData {
    pub topic: String,
    /// `*` or nothing for every message, tags joined by `||`, or an SQL expression.
    #[serde(deserialize_with = "null_as_default")]
    pub sub_string: String,
    /// A time: milliseconds from Java, nanoseconds from Go.
    #[serde(deserialize_with = "integer_or_its_text")]
    pub sub_version: i64,
    /// `SQL92`, or `TAG` or nothing for tags.
    #[serde(deserialize_with = "null_as_default")]
    pub expression_type: String,
    #[serde(deserialize_with = "null_as_default")]
    pub class_filter_mode: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Scalar")]
pub enum ConsumeType {
    #[serde(rename = "CONSUME_ACTIVELY")]
    Pull,
    #[default]
    #[serde(rename = "CONSUME_PASSIVELY")]
    Push,
    #[serde(rename = "CONSUME_POP")]
    Pop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Scalar", rename_all = "UPPERCASE")]
pub enum MessageModel {
    Broadcasting,
    #[default]
    Clustering,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Scalar")]
pub enum ConsumeFromWhere {
    #[default]
    #[serde(rename = "CONSUME_FROM_LAST_OFFSET")]
    LastOffset,
    #[serde(rename = "CONSUME_FROM_FIRST_OFFSET")]
    FirstOffset,
    #[serde(rename = "CONSUME_FROM_TIMESTAMP")]
    Timestamp,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an integer or a string")]
enum Scalar {
    Integer(i64),
    Text(String),
}

impl Scalar {
    /// Whether this stands for the value of a Java enum with that position and name.
    fn is(&self, position: i64, name: &str) -> bool {
        match self {
            Self::Integer(integer) => *integer == position,
            Self::Text(text) => text.eq_ignore_ascii_case(name),
        }
    }
}

impl TryFrom<Scalar> for ConsumeType {
    type Error = &'static str;

    fn try_from(value: Scalar) -> Result<Self, Self::Error> {
        match value {
            _ if value.is(0, "CONSUME_ACTIVELY") => Ok(Self::Pull),
            _ if value.is(1, "CONSUME_PASSIVELY") => Ok(Self::Push),
            _ if value.is(2, "CONSUME_POP") => Ok(Self::Pop),
            _ => Err("unknown consumeType"),
        }
    }
}

impl TryFrom<Scalar> for MessageModel {
    type Error = &'static str;

    fn try_from(value: Scalar) -> Result<Self, Self::Error> {
        match value {
            _ if value.is(0, "BROADCASTING") => Ok(Self::Broadcasting),
            _ if value.is(1, "CLUSTERING") => Ok(Self::Clustering),
            _ => Err("unknown messageModel"),
        }
    }
}

impl From<Scalar> for ConsumeFromWhere {
    fn from(value: Scalar) -> Self {
        match value {
            _ if value.is(4, "CONSUME_FROM_FIRST_OFFSET") => Self::FirstOffset,
            _ if value.is(5, "CONSUME_FROM_TIMESTAMP") => Self::Timestamp,
            // Clients treat the three deprecated values as this one too.
            _ => Self::LastOffset,
        }
    }
}

fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn integer_or_its_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    match Scalar::deserialize(deserializer)? {
        Scalar::Integer(integer) => Ok(integer),
        Scalar::Text(text) => text.parse().map_err(D::Error::custom),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json;

    #[test]
    fn the_three_dialects_read_alike() {
        let java = r#"{"clientID":"c","heartbeatFingerprint":0,"withoutSub":false,"producerDataSet":[],
            "consumerDataSet":[{"groupName":"g","consumeType":"CONSUME_ACTIVELY","unitMode":false,
            "messageModel":"BROADCASTING","consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",
            "subscriptionDataSet":[{"topic":"t","subString":"a","tagsSet":["a"],"codeSet":[97],
            "subVersion":1700000000000000001}]}]}"#;
        let go = r#"{"clientID":"c","producerDataSet":null,
            "consumerDataSet":[{"groupName":"g","consumeType":"CONSUME_ACTIVELY",
            "messageModel":"BroadCasting","consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",
            "subscriptionDataSet":[{"topic":"t","subString":"a","codeSet":["97"],
            "subVersion":1700000000000000001,"expressionType":""}]}]}"#;
        let cpp = r#"{"clientID":"c","consumerDataSet":[{"groupName":"g","consumeType":0,
            "messageModel":0,"consumeFromWhere":4,"subscriptionDataSet":[{"topic":"t",
            "subString":"a","subVersion":"1700000000000000001"}]}]}
"#;
        let expected = HeartbeatData {
            client_id: "c".into(),
            producer_data_set: Vec::new(),
            consumer_data_set: vec![ConsumerData {
                group_name: "g".into(),
                consume_type: ConsumeType::Pull,
                message_model: MessageModel::Broadcasting,
                consume_from_where: ConsumeFromWhere::FirstOffset,
                subscription_data_set: vec![SubscriptionData {
                    class_filter_mode: false,
                    topic: "t".into(),
                    sub_string: "a".into(),
                    sub_version: 1_700_000_000_000_000_001,
                    expression_type: String::new(),
                }],
            }],
        };
        for body in [java, go, cpp] {
            assert_eq!(
                json::parse::<HeartbeatData>(body.as_bytes()).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn an_unknown_message_model_is_named() {
        let error = json::parse::<ConsumerData>(br#"{"messageModel":7}"#).unwrap_err();
        assert!(
            error.to_string().contains("unknown messageModel"),
            "{error}"
        );
    }
}
