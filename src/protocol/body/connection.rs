//! The clients that are connected to a broker group, as admin tools list them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{ConsumeFromWhere, ConsumeType, MessageModel, SubscriptionData};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientConnection {
    pub client_id: String,
    pub client_addr: String,
    pub language: String,
    /// A position in RocketMQ's list of versions.
    pub version: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerConnection {
    pub connection_set: Vec<ClientConnection>,
    pub subscription_table: BTreeMap<String, ListedSubscription>,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub consume_from_where: ConsumeFromWhere,
}

/// Tools read `tags_set` to tell whether a message was consumed or filtered out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedSubscription {
    #[serde(flatten)]
    pub data: SubscriptionData,
    pub tags_set: BTreeSet<String>,
}

impl From<SubscriptionData> for ListedSubscription {
    fn from(data: SubscriptionData) -> Self {
        let by_tags = data.expression_type != "SQL92" && data.sub_string.trim_ascii() != "*";
        let tags = data.sub_string.split("||").map(str::trim_ascii);
        let tags = tags.filter(|tag| by_tags && !tag.is_empty());
        Self {
            tags_set: tags.map(String::from).collect(),
            data,
        }
    }
}
