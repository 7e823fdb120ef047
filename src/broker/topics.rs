//! Creating, changing, deleting and listing topics.

use std::collections::BTreeMap;

use super::admin::Errand;
use super::catalog::{
    MAX_QUEUES_PER_TOPIC, MAX_TOPICS, bounded_list, check_room_for_topics, find_topic, naming,
    topic_field,
};
use super::{Broker, Handled, bad_name, forbidden, invalid};
use crate::protocol::body::{DataVersion, TopicConfig, TopicConfigTable, TopicList};
use crate::protocol::message::names::{self, AUTO_CREATE_TOPIC};
use crate::protocol::{Command, Fields, Refusal, clip, perm};
use crate::state::{DEDUPLICATE_ATTRIBUTE, Operation, State, TopicSettings};

const MAX_ATTRIBUTE_BYTES: usize = 1024;
const CLUSTER_TOPIC_QUEUES: u32 = 16;
/// RocketMQ has a fourth bit, for priority, that nothing reads.
const MAX_PERM: u32 = 15;

pub const MESSAGE_TYPE_ATTRIBUTE: &str = "message.type";
/// The attributes that say how a topic behaves, with the values that keelmq can honour.
const KNOWN_ATTRIBUTES: [(&str, &[&str]); 4] = [
    (DEDUPLICATE_ATTRIBUTE, &["true", "false"]),
    (
        MESSAGE_TYPE_ATTRIBUTE,
        &[
            "UNSPECIFIED",
            "NORMAL",
            "FIFO",
            "DELAY",
            "TRANSACTION",
            "MIXED",
        ],
    ),
    ("queue.type", &["SimpleCQ"]),
    ("cleanup.policy", &["DELETE"]),
];

fn topic_config(name: &str, settings: &TopicSettings) -> TopicConfig {
    TopicConfig {
        topic_name: name.to_owned(),
        read_queue_nums: settings.read_queues,
        write_queue_nums: settings.write_queues,
        perm: settings.perm,
        topic_filter_type: if settings.multi_tag {
            "MULTI_TAG"
        } else {
            "SINGLE_TAG"
        }
        .into(),
        topic_sys_flag: settings.sys_flag,
        order: settings.ordered,
        attributes: settings.attributes.clone(),
    }
}

/// Applies `+key=value` and `-key` items.
pub fn change_attributes(
    mut attributes: BTreeMap<String, String>,
    changes: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, Refusal> {
    for (key, value) in changes {
        match key.split_at_checked(1) {
            Some(("+", name)) if !name.is_empty() => attributes.insert(name.into(), value.into()),
            Some(("-", name)) => attributes.remove(name),
            _ => {
                return Err(invalid(format!(
                    "the attribute {:?} must start with + or -",
                    clip(key)
                )));
            }
        };
    }
    if attributes
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum::<usize>()
        > MAX_ATTRIBUTE_BYTES
    {
        return Err(invalid(format!(
            "the attributes are over the limit of {MAX_ATTRIBUTE_BYTES} bytes"
        )));
    }
    Ok(attributes)
}

fn own_topic(name: &str) -> Result<&str, Refusal> {
    names::check_topic(name).map_err(bad_name)?;
    if name == AUTO_CREATE_TOPIC || names::is_reserved_topic(name) {
        return Err(forbidden(format!(
            "the topic {name:?} is reserved for the broker"
        )));
    }
    Ok(name)
}

/// Its attributes are changes, as in a list of topics.
fn requested_config(fields: &Fields) -> Result<TopicConfig, Refusal> {
    let changes = fields.get("attributes").unwrap_or_default().split(',');
    let changes = changes.filter(|item| !item.is_empty());
    let changes = changes.map(|item| item.split_once('=').unwrap_or((item, "")));
    Ok(TopicConfig {
        topic_name: fields.require("topic")?.into(),
        read_queue_nums: fields.parse("readQueueNums")?,
        write_queue_nums: fields.parse("writeQueueNums")?,
        perm: fields.optional("perm")?.unwrap_or(perm::READ_WRITE),
        topic_filter_type: fields.get("topicFilterType").unwrap_or_default().into(),
        topic_sys_flag: fields.optional("topicSysFlag")?.unwrap_or(0),
        order: fields.flag("order"),
        attributes: changes
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    })
}

fn requested_settings(state: &State, config: &TopicConfig) -> Result<TopicSettings, Refusal> {
    let name = own_topic(&config.topic_name)?;
    if names::is_light_queue(name) {
        return Err(invalid(
            "a light queue has no settings; its first message creates it",
        ));
    }
    let old = state
        .topics
        .get(name)
        .map(|it| it.settings.attributes.clone());
    let settings = TopicSettings {
        read_queues: config.read_queue_nums,
        write_queues: config.write_queue_nums,
        perm: config.perm,
        sys_flag: config.topic_sys_flag,
        multi_tag: config.topic_filter_type == "MULTI_TAG",
        ordered: config.order,
        attributes: change_attributes(old.unwrap_or_default(), &config.attributes)?,
    };
    if settings.queue_count() > MAX_QUEUES_PER_TOPIC {
        let queues = settings.queue_count();
        return Err(invalid(format!(
            "{queues} queues are over the limit of {MAX_QUEUES_PER_TOPIC} per topic"
        )));
    }
    for (name, choices) in KNOWN_ATTRIBUTES {
        if let Some(value) = settings.attributes.get(name)
            && !choices
                .iter()
                .any(|choice| choice.eq_ignore_ascii_case(value))
        {
            let (choices, value) = (choices.join(" or "), clip(value));
            return Err(invalid(format!(
                "the attribute {name} must be {choices}, not {value:?}"
            )));
        }
    }
    if settings.perm > MAX_PERM {
        return Err(invalid(format!(
            "perm {} is not a sum of 4 (read), 2 (write) and 1 (inherit)",
            settings.perm
        )));
    }
    Ok(settings)
}

impl Broker {
    pub(super) async fn put_topic(&self, request: &Command) -> Handled {
        self.put_topics(&[requested_config(&request.fields)?]).await
    }

    pub(super) async fn put_topic_list(&self, request: &Command) -> Handled {
        self.put_topics(&bounded_list(&request.body, MAX_TOPICS)?)
            .await
    }

    /// Changes none unless all are in order.
    async fn put_topics(&self, configs: &[TopicConfig]) -> Handled {
        let topics = self.look_up_latest(|image| {
            let mut topics = BTreeMap::new();
            for config in configs {
                let name = config.topic_name.as_str();
                let settings = requested_settings(&image.state, config);
                topics.insert(name, settings.map_err(naming(name, configs.len()))?);
            }
            check_room_for_topics(&image.state, topics.iter().map(|(&name, it)| (name, it)))?;
            Ok(topics)
        });
        let puts = topics.await?.into_iter().map(|(name, settings)| {
            let name = name.to_owned();
            Operation::PutTopic { name, settings }
        });
        self.change_all(puts.collect()).await?;
        self.wait_for_routes().await;
        Ok(Command::success())
    }

    pub(super) async fn delete_topic(&self, request: &Command) -> Handled {
        let name = own_topic(request.fields.require("topic")?)?.to_owned();
        // `mqadmin deleteSubGroup` asks the slaves too, in no fixed order.
        if self.is_slave() {
            return self.have_leader(Errand::DeleteTopic { name }).await;
        }
        self.change(Operation::DeleteTopic { name }).await?;
        self.wait_for_routes().await;
        Ok(Command::success())
    }

    /// Those that the broker makes by itself, which tools hide or leave out of an export.
    pub(super) fn system_topics(&self) -> Command {
        let config = &self.config;
        let reply_topic = names::reply_topic(&config.cluster_name);
        let named = [
            &config.cluster_name,
            &config.broker_name,
            &config.trace_topic_name,
            &reply_topic,
        ];
        let fixed = names::RESERVED_TOPICS
            .into_iter()
            .chain([AUTO_CREATE_TOPIC]);
        let topics = fixed.chain(named.map(String::as_str));
        Command::success().with_json(&TopicList {
            topic_list: topics.map(String::from).collect(),
            broker_addr: None,
        })
    }

    pub(super) async fn topic_config(&self, request: &Command) -> Handled {
        let name = topic_field(&request.fields)?;
        let config = self.look_up_latest(|image| {
            Ok(topic_config(
                name,
                &find_topic(&image.state, name)?.settings,
            ))
        });
        Ok(Command::success().with_json(&config.await?))
    }

    pub(super) async fn all_topic_configs(&self) -> Handled {
        let table = self
            .look_up_latest(|image| Ok(self.topic_table(&image.state)))
            .await?;
        Ok(Command::success().with_json(&table))
    }

    pub(super) fn topic_table(&self, state: &State) -> TopicConfigTable {
        let topics = state.topics.iter();
        TopicConfigTable {
            topic_config_table: topics
                .map(|(name, topic)| (name.clone(), topic_config(name, &topic.settings)))
                .collect(),
            data_version: self.data_version(state),
        }
    }

    pub(super) fn data_version(&self, state: &State) -> DataVersion {
        DataVersion {
            state_version: self.replicator.role().borrow().term,
            timestamp: 0,
            counter: state.metadata_version,
        }
    }

    /// The settings of `TBW102`, which exists only while topics are created on first use.
    pub(super) fn default_template(&self) -> Option<TopicSettings> {
        let all = perm::READ_WRITE | perm::INHERIT;
        let template = || TopicSettings::plain(self.config.default_queue_count, all);
        self.settings().auto_create_topics.then(template)
    }

    /// Brings the broker's own topics in line with the settings. They go through the log like
    /// any others, so replicas with other settings still agree.
    pub(super) async fn set_up_own_topics(&self) -> Result<(), Refusal> {
        let config = &self.config;
        let all = perm::READ_WRITE | perm::INHERIT;
        let wanted = self.default_template();
        let name = AUTO_CREATE_TOPIC.to_owned();
        let present = self
            .machine
            .view()
            .state
            .topics
            .get(&name)
            .map(|topic| topic.settings.clone());
        match wanted {
            _ if wanted == present => {}
            Some(settings) => self.change(Operation::PutTopic { name, settings }).await?,
            None => self.change(Operation::DeleteTopic { name }).await?,
        }
        let levels = config.delay_levels.len() as u32;
        for (name, queues) in [
            (names::SCHEDULE_TOPIC, levels),
            (names::HALF_TOPIC, 1),
            (names::ABANDONED_TOPIC, 1),
        ] {
            self.ensure_system_topic(name, queues).await?;
        }
        let named = [
            (
                true,
                &names::reply_topic(&config.cluster_name),
                1,
                perm::READ_WRITE,
            ),
            (
                config.trace_topic,
                &config.trace_topic_name,
                1,
                perm::READ_WRITE,
            ),
            (
                config.cluster_topic,
                &config.cluster_name,
                CLUSTER_TOPIC_QUEUES,
                all,
            ),
            (config.broker_topic, &config.broker_name, 1, all),
        ];
        for (enabled, name, queues, perm) in named {
            if enabled && names::check_topic(name).is_ok() {
                self.ensure_topic(name, TopicSettings::plain(queues, perm))
                    .await?;
            }
        }
        Ok(())
    }
}
