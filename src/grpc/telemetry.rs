//! What clients say of themselves, the settings that they get in return, and transaction checks.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::mpsc;
use tonic::Streaming;

use super::Service;
use super::api::retry_policy::Strategy;
use super::api::settings::PubSub;
use super::api::telemetry_command::Command;
use super::api::{
    self, ClientType, Code, CustomizedBackoff, ExponentialBackoff, HeartbeatRequest, Metric,
    RecoverOrphanedTransactionCommand, RetryPolicy, Subscription, TelemetryCommand,
};
use super::call::Call;
use super::fault::{Fault, group_name, status, topic_name};
use super::handle::transaction_id;
use super::messages::from_record;
use super::receiving::{USUAL_POLL, filter};
use super::sessions::MAX_TOPICS_PER_CLIENT;
use crate::access::Need;
use crate::broker::pop::MAX_BATCH;
use crate::protocol::Language;
use crate::protocol::body::{ConsumeType, ConsumerData, SubscriptionData, SubscriptionGroupConfig};
use crate::protocol::message::record::Record;
use crate::state::GroupSettings;

const MAX_UNREAD_CHECKS: usize = 4;
const SEND_ATTEMPTS: i32 = 3;

pub type Commands = BoxStream<'static, Result<TelemetryCommand, tonic::Status>>;

fn reply(command: Option<Command>, outcome: Result<(), Fault>) -> TelemetryCommand {
    let status = status(outcome);
    TelemetryCommand { status, command }
}

pub fn refused(fault: Fault) -> Commands {
    stream::iter([Ok(reply(None, Err(fault)))]).boxed()
}

fn exponential(initial: Duration, max: Duration) -> Strategy {
    Strategy::ExponentialBackoff(ExponentialBackoff {
        initial: Some(api::duration(initial)),
        max: Some(api::duration(max)),
        multiplier: 2.0,
    })
}

fn check_topic_count(count: usize) -> Result<(), Fault> {
    match count <= MAX_TOPICS_PER_CLIENT {
        true => Ok(()),
        false => Err(Fault(
            Code::BadRequest,
            format!("a client may name {MAX_TOPICS_PER_CLIENT} topics"),
        )),
    }
}

fn member_of(group: &str) -> ConsumerData {
    ConsumerData {
        group_name: group.into(),
        consume_type: ConsumeType::Pop,
        ..ConsumerData::default()
    }
}

impl Service {
    pub(super) fn heartbeat(&self, call: &Call, request: HeartbeatRequest) -> Result<(), Fault> {
        let is_consumer = request.group.as_ref().is_some_and(|it| !it.name.is_empty());
        let group = is_consumer
            .then(|| group_name(&request.group))
            .transpose()?;
        group.map_or(Ok(()), |group| call.need(Need::Consume(group)))?;
        self.attend(call, |session| {
            session.consumes = session.consumes.take().or(group.map(member_of));
        })
    }

    pub(super) fn converse(
        self: Arc<Self>,
        call: Call,
        said: Streaming<TelemetryCommand>,
    ) -> Commands {
        let (to_client, checks) = mpsc::channel(MAX_UNREAD_CHECKS);
        let state = (self, call, said, to_client, checks);
        let next = stream::unfold(state, |mut state| async move {
            let (service, call, said, to_client, checks) = &mut state;
            let next = tokio::select! {
                () = service.closing.cancelled() => return None,
                Some(half) = checks.recv() => Ok(service.question(half).await),
                said = said.next() => match said? {
                    Ok(said) => Ok(service.agree(call, said, to_client).await),
                    Err(broken) => Err(broken),
                },
            };
            Some((next, state))
        });
        next.boxed()
    }

    async fn question(&self, half: Bytes) -> TelemetryCommand {
        let position = Record::parse(&half).map_or(0, |(it, _)| it.physical_offset);
        let message = match from_record(half, self.broker.config().max_message_bytes).await {
            Ok(message) => Some(message),
            Err(fault) => return reply(None, Err(fault)),
        };
        let question = RecoverOrphanedTransactionCommand {
            message,
            transaction_id: transaction_id(self.own_name(), position),
        };
        reply(
            Some(Command::RecoverOrphanedTransactionCommand(question)),
            Ok(()),
        )
    }

    /// A client that is refused gets settings too. Go and Node.js would wait for them for ever, and
    /// never make the call whose refusal they report.
    async fn agree(
        &self,
        call: &Call,
        said: TelemetryCommand,
        checks: &mpsc::Sender<Bytes>,
    ) -> TelemetryCommand {
        let unsupported = |cause| reply(None, Err(Fault::new(Code::Unsupported, cause)));
        let Some(Command::Settings(mut settings)) = said.command else {
            return unsupported("keelmq takes only settings on this stream");
        };
        let is_known = settings
            .client_type
            .is_none_or(|it| ClientType::try_from(it).is_ok());
        let (policy, outcome) = match settings.pub_sub.as_mut().filter(|_| is_known) {
            Some(PubSub::Publishing(publishing)) => {
                publishing.max_body_size = self.broker.config().max_message_bytes as i32;
                publishing.validate_message_type = false;
                let policy = RetryPolicy {
                    max_attempts: SEND_ATTEMPTS,
                    strategy: Some(exponential(
                        Duration::from_millis(10),
                        Duration::from_secs(1),
                    )),
                };
                (
                    policy,
                    self.list_producer(call, take(&mut publishing.topics), checks),
                )
            }
            Some(PubSub::Subscription(subscription)) => {
                let mut group = SubscriptionGroupConfig::default().into();
                let outcome = self.list_consumer(call, subscription, &mut group).await;
                subscription.subscriptions.clear();
                subscription.fifo = Some(group.orderly);
                // Go goes on with a batch while an earlier message of it waits for its retry.
                let is_hasty = group.orderly && call.language() == Language::GO;
                subscription.receive_batch_size = Some(if is_hasty { 1 } else { MAX_BATCH as i32 });
                subscription.long_polling_timeout = Some(api::duration(USUAL_POLL));
                (self.retry_policy(call, &group), outcome)
            }
            None => return unsupported("keelmq serves producers, and simple and push consumers"),
        };
        settings.backoff_policy = Some(policy);
        settings.metric = Some(Metric { on: false });
        reply(Some(Command::Settings(settings)), outcome)
    }

    /// Rights are checked at each send, and before each check.
    fn list_producer(
        &self,
        call: &Call,
        topics: Vec<api::Resource>,
        checks: &mpsc::Sender<Bytes>,
    ) -> Result<(), Fault> {
        check_topic_count(topics.len())?;
        let name = |it| topic_name(&Some(it)).map(String::from);
        let mut topics: Vec<_> = topics.into_iter().map(name).collect::<Result<_, _>>()?;
        self.attend(call, |session| {
            topics.retain(|it| !session.publishes.contains(it));
            topics.truncate(MAX_TOPICS_PER_CLIENT.saturating_sub(session.publishes.len()));
            session.publishes.extend(topics);
            session.checks = Some(checks.clone());
        })
    }

    /// Fills in `group` as soon as the caller may know it.
    async fn list_consumer(
        &self,
        call: &Call,
        subscription: &Subscription,
        group: &mut GroupSettings,
    ) -> Result<(), Fault> {
        let name = group_name(&subscription.group)?;
        call.need(Need::Consume(name))?;
        *group = self.broker.group(name).await?;
        check_topic_count(subscription.subscriptions.len())?;
        let mut member = member_of(name);
        for entry in &subscription.subscriptions {
            let (topic, (kind, expression)) =
                (topic_name(&entry.topic)?, filter(&entry.expression));
            call.need(Need::Subscribe(topic))?;
            member.subscription_data_set.push(SubscriptionData {
                topic: topic.into(),
                sub_string: expression.into(),
                expression_type: kind.into(),
                ..SubscriptionData::default()
            });
        }
        self.attend(call, |session| session.consumes = Some(member))
    }

    fn retry_policy(&self, call: &Call, group: &GroupSettings) -> RetryPolicy {
        let levels = &self.broker.config().delay_levels;
        let strategy = match (call.language().name(), levels.first().zip(levels.last())) {
            // It knows no list of delays, and takes these seconds for milliseconds.
            ("NODE_JS", Some((&first, &last))) => exponential(first * 1000, last * 1000),
            _ => Strategy::CustomizedBackoff(CustomizedBackoff {
                next: levels.iter().copied().map(api::duration).collect(),
            }),
        };
        RetryPolicy {
            max_attempts: group.max_attempts().try_into().unwrap_or(i32::MAX),
            strategy: Some(strategy),
        }
    }
}
