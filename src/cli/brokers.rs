//! Asking the broker groups, each by its name and at whichever node leads it just then.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use memchr::memmem;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::exit::Exit;
use super::output::Format;
use super::session::{CALL_TIMEOUT, Failure, Session, SessionArgs};
use crate::protocol::body::{ClusterInfo, LEADER_ID, MessageQueue, STANDBY_INFIX};
use crate::protocol::codes::{request, response};
use crate::protocol::message::names;
use crate::protocol::{Command, json};

const CONCURRENT_CALLS: usize = 16;

/// The options of a command that works across broker groups.
#[derive(clap::Args)]
pub struct Scope {
    /// Only this broker group
    #[arg(long, value_name = "NAME")]
    broker_name: Option<String>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    session: SessionArgs,
}

impl Scope {
    pub async fn connect(&self) -> anyhow::Result<Brokers> {
        let session = Session::open(&self.session).await?;
        Ok(Brokers::new(session, self.broker_name.clone()))
    }
}

pub fn parse_topic(text: &str) -> anyhow::Result<String> {
    Ok(names::check_topic(text).map(|()| text.into())?)
}

pub fn parse_group(text: &str) -> anyhow::Result<String> {
    Ok(names::check_group(text).map(|()| text.into())?)
}

/// What a queue holds.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bounds {
    pub min_offset: u64,
    pub max_offset: u64,
    pub last_update_timestamp: i64,
}

impl Bounds {
    pub fn messages(&self) -> u64 {
        self.messages_from(0)
    }

    pub fn messages_from(&self, offset: u64) -> u64 {
        self.max_offset.saturating_sub(self.min_offset.max(offset))
    }
}

pub struct Brokers {
    pub session: Session,
    only: Option<String>,
    /// Dropped when a call fails.
    cluster: Mutex<Option<Arc<ClusterInfo>>>,
}

impl Brokers {
    pub fn new(session: Session, only: Option<String>) -> Self {
        let cluster = Mutex::default();
        Self {
            session,
            only,
            cluster,
        }
    }

    /// Of the groups in scope. Never empty.
    pub async fn names(&self) -> anyhow::Result<Vec<String>> {
        let list = async || {
            let names = self
                .session
                .cluster_info()
                .await?
                .broker_addr_table
                .into_keys();
            let names: Vec<_> = names.filter(|it| !it.contains(STANDBY_INFIX)).collect();
            match names.is_empty() {
                true => Err(Failure::Passing("no broker is registered".into())),
                false => Ok(names),
            }
        };
        let names = self.session.retrying(list).await?;
        match &self.only {
            None => Ok(names),
            Some(only) if names.contains(only) => Ok(vec![only.clone()]),
            Some(only) => Err(Exit::NotFound.because(format_args!(
                "no broker group {only:?} is registered, only {names:?}"
            ))),
        }
    }

    /// Returns a success, or a refusal that is `expected`. The broker may take `hold` to answer.
    pub async fn call(
        &self,
        broker: &str,
        request: Command,
        hold: Duration,
        expected: impl Fn(&Command) -> bool,
    ) -> anyhow::Result<Command> {
        let attempt = async || {
            let answer = async {
                let addr = self.leader(broker).await?;
                let patience = hold + CALL_TIMEOUT;
                let call = self
                    .session
                    .call_expecting(&addr, request.clone(), patience, &expected);
                call.await
            };
            answer.await.inspect_err(|_| *self.cluster.lock() = None)
        };
        let response = self.session.retrying(attempt).await;
        let checked = response.and_then(|response| match expected(&response) {
            true => Ok(response),
            false => Ok(response.into_success()?),
        });
        checked.with_context(|| broker.to_owned())
    }

    pub async fn ask(&self, broker: &str, request: Command) -> anyhow::Result<Command> {
        self.call(broker, request, Duration::ZERO, |_| false).await
    }

    pub async fn ask_json<T: DeserializeOwned>(
        &self,
        broker: &str,
        request: Command,
    ) -> anyhow::Result<T> {
        Ok(json::parse(&self.ask(broker, request).await?.body)?)
    }

    /// `None` if the answer has the code `absent`.
    pub async fn find(
        &self,
        broker: &str,
        request: Command,
        absent: i32,
    ) -> anyhow::Result<Option<Command>> {
        let is_absent = |response: &Command| response.code == absent;
        let response = self
            .call(broker, request, Duration::ZERO, is_absent)
            .await?;
        Ok(Some(response).filter(|response| !is_absent(response)))
    }

    /// What each group in scope answers, by its name, unless that has the code `absent`.
    pub async fn find_everywhere(
        &self,
        request: Command,
        absent: i32,
    ) -> anyhow::Result<Vec<(String, Command)>> {
        let find = async |broker: String| {
            let found = self.find(&broker, request.clone(), absent).await?;
            Ok(found.map(|response| (broker, response)))
        };
        let found = for_all(self.names().await?, find).await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// A topic's queues on every group in scope, in order. `None` if none has the topic.
    pub async fn queues_if_any(
        &self,
        topic: &str,
    ) -> anyhow::Result<Option<Vec<(MessageQueue, Bounds)>>> {
        let found = self.find_everywhere(topic_stats(topic), response::TOPIC_NOT_EXIST);
        let (found, mut queues) = (found.await?, Vec::new());
        for (_, response) in &found {
            queues.extend(offset_table(response)?);
        }
        Ok((!found.is_empty()).then_some(queues))
    }

    pub async fn queues(&self, topic: &str) -> anyhow::Result<Vec<(MessageQueue, Bounds)>> {
        let queues = self.queues_if_any(topic).await?;
        queues.ok_or_else(|| no_such("topic", topic))
    }

    /// The first offset that was stored at or after a time, or else the end.
    pub async fn offset_at(&self, queue: &MessageQueue, millis: i64) -> anyhow::Result<u64> {
        let search = about(queue, request::SEARCH_OFFSET_BY_TIMESTAMP).with("timestamp", millis);
        Ok(self
            .ask(&queue.broker_name, search)
            .await?
            .fields
            .parse("offset")?)
    }

    /// `None` if the group has stored none.
    pub async fn group_offset(
        &self,
        group: &str,
        queue: &MessageQueue,
    ) -> anyhow::Result<Option<u64>> {
        let query = about(queue, request::QUERY_CONSUMER_OFFSET)
            .with("consumerGroup", group)
            .with("setZeroIfNotFound", false);
        let found = self.find(&queue.broker_name, query, response::QUERY_NOT_FOUND);
        Ok(found
            .await?
            .map(|it| it.fields.parse("offset"))
            .transpose()?)
    }

    async fn leader(&self, broker: &str) -> Result<String, Failure> {
        let known = self.cluster.lock().clone();
        let cluster = match known {
            Some(cluster) => cluster,
            None => Arc::new(self.session.cluster_info().await?),
        };
        *self.cluster.lock() = Some(cluster.clone());
        let members = cluster.broker_addr_table.get(broker);
        let addr = members.and_then(|members| members.broker_addrs.get(&LEADER_ID));
        addr.cloned()
            .ok_or_else(|| Failure::Passing(format!("{broker} has no leader")))
    }
}

pub fn no_such(kind: &str, name: &str) -> anyhow::Error {
    Exit::NotFound.because(format_args!("no live broker has the {kind} {name:?}"))
}

pub fn topic_stats(topic: &str) -> Command {
    Command::request(request::GET_TOPIC_STATS_INFO).with("topic", topic)
}

/// A request that names a queue.
pub fn about(queue: &MessageQueue, code: i32) -> Command {
    Command::request(code)
        .with("topic", &queue.topic)
        .with("queueId", queue.queue_id)
}

/// Runs several jobs at a time, and keeps their order.
pub async fn for_all<T, U>(
    items: impl IntoIterator<Item = T>,
    job: impl AsyncFn(T) -> anyhow::Result<U>,
) -> anyhow::Result<Vec<U>> {
    let jobs = stream::iter(items).map(|item| job(item));
    jobs.buffered(CONCURRENT_CALLS).try_collect().await
}

/// Reads a body's `offsetTable`, whose keys are objects and so not JSON.
pub fn offset_table<T: DeserializeOwned>(
    response: &Command,
) -> anyhow::Result<Vec<(MessageQueue, T)>> {
    const OPENING: &[u8] = br#""offsetTable":{"#;
    let read = || {
        let mut rest = &response.body[memmem::find(&response.body, OPENING)? + OPENING.len()..];
        let mut rows: Vec<(MessageQueue, T)> = Vec::new();
        while !rest.starts_with(b"}") {
            rows.push((take_value(&mut rest, b":")?, take_value(&mut rest, b",")?));
        }
        rows.sort_by(|(a, _), (b, _)| a.cmp(b));
        Some(rows)
    };
    read().context("unreadable response: its offsetTable is not as expected")
}

fn take_value<T: DeserializeOwned>(rest: &mut &[u8], separator: &[u8]) -> Option<T> {
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
    let value = values.next()?.ok()?;
    let after = &rest[values.byte_offset()..];
    *rest = after.strip_prefix(separator).unwrap_or(after);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_table_is_read_whole_or_not_at_all() {
        let queue = |queue_id| MessageQueue {
            topic: "%LMQ%}:\"".into(),
            broker_name: "a".into(),
            queue_id,
        };
        let read = |body: &str| offset_table::<u64>(&Command::success().with_body(body.to_owned()));
        let table = json::object_keyed_map([(queue(1), 7), (queue(0), 50)]);
        let body = format!(r#"{{"consumeTps":0.5,"offsetTable":{table}}}"#);
        assert_eq!(read(&body).unwrap(), [(queue(0), 50), (queue(1), 7)]);
        assert_eq!(read(r#"{"offsetTable":{}}"#).unwrap(), []);
        assert!((0..body.len() - 1).all(|len| read(&body[..len]).is_err()));
    }
}
