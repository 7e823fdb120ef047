//! How far groups have consumed, which topics they read, and copying one's offsets to another.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::access::{Caller, Need};
use crate::broker::catalog::{FoundQueue, QueueName, group_field, topic_field};
use crate::broker::{Broker, Handled, forbidden, invalid};
use crate::protocol::body::{MessageQueue, TopicList};
use crate::protocol::codes::response;
use crate::protocol::json::{self, object_keyed_map};
use crate::protocol::{Command, Refusal};
use crate::state::{Image, Operation, State};
use crate::store::queue::QueueKey;

/// With names of a usual length, not many more would fit a frame.
const MAX_ROWS: usize = 65_536;

/// A group's place in each queue of one topic.
struct Reading {
    group: String,
    topic: String,
    queues: Vec<(MessageQueue, FoundQueue, Option<u64>)>,
}

fn names_by_id(state: &State) -> BTreeMap<u64, &str> {
    let topics = state.topics.iter();
    topics.map(|(name, it)| (it.id, name.as_str())).collect()
}

/// Light queues are left out: the state keeps no names for them.
fn consumed<'a>(state: &State, group: &str, names: &BTreeMap<u64, &'a str>) -> Vec<&'a str> {
    let ids = state.topics_consumed_by(group).into_iter();
    ids.filter_map(|id| names.get(&id).copied()).collect()
}

fn consume_stats(rate: f64, rows: Vec<(MessageQueue, serde_json::Value)>) -> String {
    let table = object_keyed_map(rows);
    format!(r#"{{"consumeTps":{rate:.2},"offsetTable":{table}}}"#)
}

impl Broker {
    pub(in crate::broker) async fn group_progress(
        &self,
        caller: &Caller,
        request: &Command,
    ) -> Handled {
        let group = group_field(&request.fields, "consumerGroup")?;
        let named = ["topicList", "topic"].map(|key| request.fields.get(key));
        let named = named.into_iter().flatten().find(|it| !it.is_empty());
        self.settle_offsets().await;
        let _turn = self.begin_report().await?;
        let mut readings = self.readings_of(group, named)?;
        readings.retain(|reading| caller.may(Need::SeeTopic(&reading.topic)).is_ok());
        let mut rows = Vec::new();
        for reading in &readings {
            rows.extend(self.progress_rows(reading).await?);
        }
        let rates = self.consume_rates(&readings).await;
        let rate = rates.into_iter().fold(0.0, |sum, rate| sum + rate);
        Ok(Command::success().with_body(consume_stats(rate, rows)))
    }

    pub(super) async fn all_progress(&self, request: &Command) -> Handled {
        let ordered_only = request.fields.flag("isOrder");
        self.settle_offsets().await;
        let _turn = self.begin_report().await?;
        let readings = {
            let image = &self.machine.view();
            let (state, mut names) = (&image.state, names_by_id(&image.state));
            names.retain(|_, name| !ordered_only || state.topics[*name].settings.ordered);
            let pairs = state.groups.keys().flat_map(|group| {
                let topics = consumed(state, group, &names).into_iter();
                topics.map(move |topic| (group.as_str(), topic))
            });
            self.readings(image, pairs)?
        };

        let (mut groups, mut waiting) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for (reading, rate) in readings.iter().zip(self.consume_rates(&readings).await) {
            let stats = consume_stats(rate, self.progress_rows(reading).await?);
            groups.entry(&reading.group).or_default().push(stats);
            for (_, queue, offset) in &reading.queues {
                waiting += queue.bounds.end.saturating_sub(offset.unwrap_or(0));
            }
        }
        let entry = |(group, stats): (_, Vec<String>)| {
            format!("{{{}:[{}]}}", json::to_string(&group), stats.join(","))
        };
        let list = groups.into_iter().map(entry).collect::<Vec<_>>().join(",");
        let addr = json::to_string(&self.config.advertised_addr());
        Ok(Command::success().with_body(format!(
            r#"{{"brokerAddr":{addr},"consumeStatsList":[{list}],"totalDiff":{waiting}}}"#
        )))
    }

    /// The groups that have an offset in the topic, or a consumer that subscribes to it.
    pub(super) async fn groups_of_topic(&self, request: &Command) -> Handled {
        let topic = topic_field(&request.fields)?;
        self.settle_offsets().await;
        let stored = self.look_up_latest(|image| {
            let first = QueueName {
                topic: topic.into(),
                id: 0,
            };
            let state = &image.state;
            let first: QueueKey = match state.topics.get(topic) {
                Some(topic) => topic.key(0),
                None => first.find(image)?.key,
            };
            let reads = |group: &&String| {
                let next = state.offsets.get_next(&((*group).clone(), first));
                next.is_some_and(|((name, at), _)| name == *group && at.topic_id == first.topic_id)
            };
            Ok(state.groups.keys().filter(reads).cloned().collect())
        });
        let mut groups: BTreeSet<String> = stored.await?;
        groups.extend(self.consumers.groups_of(topic));
        Ok(Command::success().with_json(&json!({"groupList": groups})))
    }

    pub(super) async fn topics_of_group(&self, request: &Command) -> Handled {
        let group = group_field(&request.fields, "group")?;
        self.settle_offsets().await;
        let topics = self.look_up_latest(|Image { state, .. }| {
            let topics = consumed(state, group, &names_by_id(state));
            Ok(topics.into_iter().map(String::from).collect())
        });
        Ok(Command::success().with_json(&TopicList {
            topic_list: topics.await?,
            broker_addr: Some(self.config.advertised_addr()),
        }))
    }

    /// A reset of the other group, so that its running consumers follow.
    pub(super) async fn clone_offsets(&self, request: &Command) -> Handled {
        let fields = &request.fields;
        let (from, to) = (
            group_field(fields, "srcGroup")?,
            group_field(fields, "destGroup")?,
        );
        if from == to {
            return Err(invalid("srcGroup and destGroup are the same"));
        }
        let named = fields.get("topic").filter(|topic| !topic.is_empty());
        self.settle_offsets().await;
        let turn = self.begin_report().await?;
        let mut resets = Vec::new();
        for Reading { topic, queues, .. } in self.readings_of(from, named)? {
            let stored = queues
                .iter()
                .filter_map(|(_, it, at)| Some((it.key, (*at)?)));
            let (group, offsets): (_, Vec<_>) = (to.to_owned(), stored.collect());
            resets.extend((!offsets.is_empty()).then_some(Operation::ResetOffsets {
                group,
                topic,
                offsets,
            }));
        }
        drop(turn);
        if resets.is_empty() {
            let remark = format!("the group {from:?} has no such offsets");
            return Err(Refusal::new(response::QUERY_NOT_FOUND, remark));
        }
        self.group(to).await?;
        for reset in resets {
            self.change(reset).await?;
        }
        Ok(Command::success())
    }

    /// In the `named` topics, joined by `;`, or else wherever the group has offsets.
    fn readings_of(&self, group: &str, named: Option<&str>) -> Result<Vec<Reading>, Refusal> {
        let image = &self.machine.view();
        let topics: BTreeSet<_> = match named {
            Some(named) => named.split(';').collect(),
            None => BTreeSet::from_iter(consumed(&image.state, group, &names_by_id(&image.state))),
        };
        self.readings(image, topics.into_iter().map(|topic| (group, topic)))
    }

    /// Tools ask every group in a route, so a topic that is not here is passed over.
    fn readings<'a>(
        &self,
        image: &Image,
        groups_and_topics: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<Reading>, Refusal> {
        let (mut readings, mut rows) = (Vec::new(), 0);
        for (group, topic) in groups_and_topics {
            let Ok(queues) = self.queues_of(image, topic) else {
                continue;
            };
            rows += queues.len();
            if rows > MAX_ROWS {
                return Err(forbidden(format!(
                    "over {MAX_ROWS} queues are too many to list; ask for one group and topic"
                )));
            }
            let with_offset = |(label, queue): (_, FoundQueue)| {
                let offset = image.state.offset(group, queue.key);
                (label, queue, offset)
            };
            readings.push(Reading {
                group: group.into(),
                topic: topic.into(),
                queues: queues.into_iter().map(with_offset).collect(),
            });
        }
        Ok(readings)
    }

    async fn progress_rows(
        &self,
        reading: &Reading,
    ) -> Result<Vec<(MessageQueue, serde_json::Value)>, Refusal> {
        let mut rows = Vec::new();
        for (label, queue, offset) in &reading.queues {
            let offset = offset.unwrap_or(0);
            let last = self.store_time(queue, offset.checked_sub(1)).await?;
            let next = Some(offset.max(queue.bounds.start));
            let next = self.store_time(queue, next).await?;
            let now = self.clock.now_millis();
            let row = json!({
                "brokerOffset": queue.bounds.end,
                "consumerOffset": offset,
                "pullOffset": offset,
                "lastTimestamp": last.unwrap_or(0),
                // keelmq's own, which RocketMQ's tools ignore.
                "minOffset": queue.bounds.start,
                "lagMillis": next.map_or(0, |stored| now.saturating_sub(stored).max(0)),
            });
            rows.push((label.clone(), row));
        }
        Ok(rows)
    }

    async fn consume_rates(&self, readings: &[Reading]) -> Vec<f64> {
        let key = |it: &Reading| format!("{}@{}", it.topic, it.group);
        let keys = readings.iter().map(key).collect();
        self.minute_rates("GROUP_GET_NUMS", keys).await
    }
}
