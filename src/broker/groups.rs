//! Creating, changing, deleting and listing subscription groups.

use std::collections::BTreeMap;

use serde_json::json;

use super::catalog::{
    MAX_GROUPS, MAX_QUEUES_PER_TOPIC, bounded_list, check_room_for_groups, find_group, group_field,
    naming, topic_field,
};
use super::topics::change_attributes;
use super::{Broker, Handled, bad_name, forbidden, invalid};
use crate::protocol::body::SubscriptionGroupConfig;
use crate::protocol::message::names;
use crate::protocol::{self, Command, Refusal};
use crate::state::{GroupSettings, Operation, State};

const MAX_FORBIDDEN: usize = 100_000;

impl From<SubscriptionGroupConfig> for GroupSettings {
    fn from(config: SubscriptionGroupConfig) -> Self {
        Self {
            consume: config.consume_enable,
            consume_from_min: config.consume_from_min_enable,
            broadcast: config.consume_broadcast_enable,
            orderly: config.consume_message_orderly,
            notify_changes: config.notify_consumer_ids_changed_enable,
            retry_queues: config.retry_queue_nums.max(0) as u32,
            max_retries: config.retry_max_times,
            broker_id: config.broker_id,
            broker_id_when_slow: config.which_broker_when_consume_slowly,
            sys_flag: config.group_sys_flag,
            consume_timeout_minutes: config.consume_timeout_minute,
            attributes: config.attributes,
        }
    }
}

fn group_config(name: &str, settings: &GroupSettings) -> SubscriptionGroupConfig {
    SubscriptionGroupConfig {
        group_name: name.to_owned(),
        consume_enable: settings.consume,
        consume_from_min_enable: settings.consume_from_min,
        consume_broadcast_enable: settings.broadcast,
        consume_message_orderly: settings.orderly,
        notify_consumer_ids_changed_enable: settings.notify_changes,
        retry_queue_nums: settings.retry_queues as i32,
        retry_max_times: settings.max_retries,
        broker_id: settings.broker_id,
        which_broker_when_consume_slowly: settings.broker_id_when_slow,
        group_sys_flag: settings.sys_flag,
        consume_timeout_minute: settings.consume_timeout_minutes,
        attributes: settings.attributes.clone(),
    }
}

/// The attributes of `config` are changes.
fn requested_settings(
    state: &State,
    config: &SubscriptionGroupConfig,
) -> Result<GroupSettings, Refusal> {
    names::check_group(&config.group_name).map_err(bad_name)?;
    let old = state
        .groups
        .get(&config.group_name)
        .map(|it| it.attributes.clone());
    let settings = GroupSettings {
        attributes: change_attributes(old.unwrap_or_default(), &config.attributes)?,
        ..config.clone().into()
    };
    if settings.retry_queues > MAX_QUEUES_PER_TOPIC {
        return Err(invalid(format!(
            "retryQueueNums is over the limit of {MAX_QUEUES_PER_TOPIC}"
        )));
    }
    Ok(settings)
}

impl Broker {
    pub(super) async fn put_group(&self, request: &Command) -> Handled {
        self.put_groups(&[protocol::json::parse(&request.body)?])
            .await
    }

    pub(super) async fn put_group_list(&self, request: &Command) -> Handled {
        self.put_groups(&bounded_list(&request.body, MAX_GROUPS)?)
            .await
    }

    /// Changes none unless all are in order.
    async fn put_groups(&self, configs: &[SubscriptionGroupConfig]) -> Handled {
        let groups = self.look_up_latest(|image| {
            let mut groups = BTreeMap::new();
            for config in configs {
                let name = config.group_name.as_str();
                let settings = requested_settings(&image.state, config);
                groups.insert(name, settings.map_err(naming(name, configs.len()))?);
            }
            check_room_for_groups(&image.state, groups.keys().copied())?;
            Ok(groups)
        });
        let puts = groups.await?.into_iter().map(|(name, settings)| {
            let name = name.to_owned();
            Operation::PutGroup { name, settings }
        });
        self.change_all(puts.collect()).await?;
        Ok(Command::success())
    }

    pub(super) async fn delete_group(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        let name = group_field(fields, "groupName")?.to_owned();
        let drop_offsets = fields.flag("cleanOffset") || fields.flag("removeOffset");
        self.settle_offsets().await;
        self.change(Operation::DeleteGroup { name, drop_offsets })
            .await?;
        Ok(Command::success())
    }

    /// Says whether a group may read a topic, after setting that if the request does.
    pub(super) async fn forbid_group(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        let (group, topic) = (group_field(fields, "group")?, topic_field(fields)?);
        if fields.get("readable").is_some() {
            let readable = fields.flag("readable");
            if !readable && self.machine.view().state.forbidden.len() >= MAX_FORBIDDEN {
                return Err(forbidden(format!(
                    "the broker has reached its limit of {MAX_FORBIDDEN} forbidden topics"
                )));
            }
            self.change(Operation::Forbid {
                group: group.into(),
                topic: topic.into(),
                forbidden: !readable,
            })
            .await?;
        }
        let readable = self
            .look_up_latest(|image| Ok(image.state.may_read(group, topic)))
            .await?;
        Ok(Command::success()
            .with_json(&json!({"group": group, "topic": topic, "readable": readable})))
    }

    pub(super) async fn group_config(&self, request: &Command) -> Handled {
        let name = group_field(&request.fields, "group")?;
        let config =
            self.look_up_latest(|image| Ok(group_config(name, find_group(&image.state, name)?)));
        Ok(Command::success().with_json(&config.await?))
    }

    pub(super) async fn all_group_configs(&self) -> Handled {
        let listed = self.look_up_latest(|image| {
            let groups = image
                .state
                .groups
                .iter()
                .map(|(name, group)| (name.clone(), group_config(name, group)));
            Ok((
                groups.collect::<BTreeMap<_, _>>(),
                self.data_version(&image.state),
            ))
        });
        let (groups, version) = listed.await?;
        Ok(Command::success()
            .with_json(&json!({"subscriptionGroupTable": groups, "dataVersion": version})))
    }
}
