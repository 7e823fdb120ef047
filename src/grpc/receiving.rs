//! Consumers' calls: receiving, and what becomes of a message after that.

use std::iter::{from_fn, once};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Service;
use super::api::receive_message_response::Content;
use super::api::{
    self, AckMessageRequest, AckMessageResponse, AckMessageResultEntry,
    ChangeInvisibleDurationRequest, ChangeInvisibleDurationResponse, Code, FilterExpression,
    FilterType, ForwardMessageToDeadLetterQueueRequest, ForwardMessageToDeadLetterQueueResponse,
    ReceiveMessageRequest, ReceiveMessageResponse, Status,
};
use super::call::Call;
use super::fault::{Fault, status};
use super::forward::Client;
use super::handle::{group_of_node, parse_receipt, receipt_handle};
use super::messages::from_record;
use crate::broker::pop::{Delivery, MAX_BATCH, Pop, Popped, Source, attempt, stale};
use crate::broker::{Broker, Lane};
use crate::protocol::message::record::{Record, sys_flag};

pub const USUAL_POLL: Duration = Duration::from_secs(20);
/// A poll ends this long before the client would give up on it.
const POLL_MARGIN: Duration = Duration::from_secs(1);
/// What clients add to their poll to make the call's time limit.
const USUAL_REQUEST_TIME: Duration = Duration::from_secs(3);
/// Keeps a consumer from spinning on a node that is leaving.
const HOLD_WHILE_LEAVING: Duration = Duration::from_millis(200);

pub type Frames = BoxStream<'static, Result<ReceiveMessageResponse, tonic::Status>>;

/// What is left when a call is cut off goes back.
struct Unsent {
    broker: Arc<Broker>,
    source: Source,
    deliveries: std::vec::IntoIter<Delivery>,
}

impl Unsent {
    fn take_next(&mut self) -> Option<Delivery> {
        self.deliveries.next()
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        let receipts = self.deliveries.by_ref().map(|it| it.receipt).collect();
        self.broker.give_back(self.source.clone(), receipts);
    }
}

fn frame(content: Content) -> Result<ReceiveMessageResponse, tonic::Status> {
    Ok(ReceiveMessageResponse {
        content: Some(content),
    })
}

pub fn refused(fault: Fault) -> Frames {
    stream::iter(once(frame(Content::Status(fault.into())))).boxed()
}

/// The kind, as the broker names it, and the expression.
pub fn filter(given: &Option<FilterExpression>) -> (&'static str, &str) {
    match given {
        Some(it) if it.r#type() == FilterType::Sql => ("SQL92", &it.expression),
        Some(it) => ("TAG", &it.expression),
        None => ("TAG", "*"),
    }
}

fn invisible(given: Option<prost_types::Duration>) -> Result<Duration, Fault> {
    let missing = || {
        Fault::new(
            Code::IllegalInvisibleTime,
            "the invisible time is missing or negative",
        )
    };
    given.and_then(api::span).ok_or_else(missing)
}

fn poll_time(call: &Call, request: &ReceiveMessageRequest) -> Result<Duration, Fault> {
    let negative = || Fault::new(Code::IllegalPollingTime, "the polling time is negative");
    let asked = request
        .long_polling_timeout
        .map(|it| api::span(it).ok_or_else(negative));
    let before = |patience: Duration, margin| patience.saturating_sub(margin).max(patience / 2);
    Ok(match (asked.transpose()?, call.patience()) {
        (Some(asked), Some(patience)) => asked.min(before(patience, POLL_MARGIN)),
        // Go's simple consumer names no time.
        (None, Some(patience)) => before(patience, USUAL_REQUEST_TIME),
        (asked, None) => asked.unwrap_or(USUAL_POLL),
    })
}

impl Service {
    pub(super) async fn receive(
        &self,
        call: Call,
        request: ReceiveMessageRequest,
    ) -> Result<Frames, Fault> {
        let queue = request.message_queue.as_ref();
        let source = call.source(&request.group, &queue.and_then(|it| it.topic.clone()))?;
        let group = queue
            .and_then(|it| it.broker.as_ref())
            .map(|it| group_of_node(&it.name));
        if let Some(group) = group.filter(|it| !it.is_empty() && *it != self.own_name()) {
            let rpc = async |mut client: Client, it| client.receive_message(it).await;
            let frames = self.forward(&call, (group, &source.topic), request.clone(), rpc);
            return Ok(frames.await?.boxed());
        }
        let (filter_kind, expression) = filter(&request.filter_expression);
        let pop = Pop {
            source,
            // Node.js asks only for queue 0, and expects all.
            queue_id: None,
            max_count: (request.batch_size.max(0) as usize).min(MAX_BATCH),
            invisible: match request.auto_renew {
                true => self.broker.config().grpc.renewed_lease,
                false => invisible(request.invisible_duration)?,
            },
            wait: poll_time(&call, &request)?,
            filter_kind: filter_kind.into(),
            expression: expression.into(),
            from_start: false,
            ordered: false,
            attempt: attempt(request.attempt_id.as_deref()),
        };
        let left = match request.auto_renew {
            true => self.note_alive(&call)?,
            false => CancellationToken::new(),
        };
        let renews = request.auto_renew;
        drop(request);
        // Acks come back to the node that lent the messages, so one that is leaving lends no more.
        let popped = tokio::select! {
            biased;
            () = left.cancelled() => Popped::default(),
            () = self.closing.cancelled() => Popped::default(),
            () = self.broker.replaced() => {
                sleep(HOLD_WHILE_LEAVING.min(pop.wait)).await;
                Popped::default()
            }
            popped = self.broker.pop(&pop, &self.capacity.responses) => popped?,
        };
        if popped.deliveries.is_empty() {
            return Err(Fault::new(Code::MessageNotFound, "no new message"));
        }
        if renews {
            self.keep_renewing(&call, pop.source.clone(), &popped)?;
        }
        Ok(self.frames(&call, popped, pop))
    }

    /// Each message is inflated only when the client has room for it.
    fn frames(&self, call: &Call, popped: Popped, pop: Pop) -> Frames {
        let (group, limit) = (
            self.own_name().to_owned(),
            self.broker.config().max_message_bytes,
        );
        let records = popped.deliveries.iter().map(|it| &it.record);
        let is_compressed =
            |it: &_| Record::parse(it).is_ok_and(|(it, _)| it.sys_flag & sys_flag::COMPRESSED != 0);
        let inflated = if records.clone().any(|it| is_compressed(it)) {
            limit
        } else {
            0
        };
        let mut share = self.capacity.responses.share(call.arrival.closed.clone());
        share.set(records.map(|it| it.len()).sum::<usize>() + inflated);

        let invisible = pop.invisible;
        let mut unsent = Unsent {
            broker: self.broker.clone(),
            source: pop.source,
            deliveries: popped.deliveries.into_iter(),
        };
        let messages = stream::iter(from_fn(move || unsent.take_next())).then(
            move |Delivery {
                      record,
                      receipt,
                      attempt,
                  }| {
                let handle = receipt_handle(&group, receipt);
                share.restart_clock();
                async move {
                    let mut message = from_record(record, limit).await?;
                    let system = message.system_properties.get_or_insert_default();
                    system.receipt_handle = Some(handle);
                    system.delivery_attempt = Some(attempt as i32);
                    system.invisible_duration = Some(api::duration(invisible));
                    Ok(ReceiveMessageResponse {
                        content: Some(Content::Message(message)),
                    })
                }
            },
        );
        let ok = Content::Status(Status {
            code: Code::Ok.into(),
            message: "OK".into(),
        });
        // Python's push consumer drops a batch that does not end with this.
        let end = Content::DeliveryTimestamp(api::timestamp(self.broker.now_millis()));
        let messages = messages.map_err(|Fault(_, cause)| tonic::Status::internal(cause));
        stream::iter(once(frame(ok)))
            .chain(messages)
            .chain(stream::iter(once(frame(end))))
            .boxed()
    }

    pub(super) async fn ack(
        &self,
        call: Call,
        request: AckMessageRequest,
    ) -> Result<AckMessageResponse, Fault> {
        let source = call.source(&request.group, &request.topic)?;
        let handles = request
            .entries
            .iter()
            .map(|it| parse_receipt(&it.receipt_handle));
        let (groups, receipts): (Vec<_>, Vec<_>) = handles.collect::<Result<_, _>>()?;
        let group = groups.first().copied().unwrap_or(self.own_name());
        if groups.iter().any(|it| *it != group) {
            return Err(Fault::new(
                Code::BadRequest,
                "the handles of one request must come from one broker",
            ));
        }
        let _room = self.broker.room_in(Lane::Clients).await?;
        if group != self.own_name() {
            let rpc = async |mut client: Client, it| client.ack_message(it).await;
            return self
                .forward(&call, (group, &source.topic), request.clone(), rpc)
                .await;
        }
        let held = self.broker.ack(&source, receipts).await?;
        let verdict = |held: bool| status(held.then_some(()).ok_or_else(|| stale().into()));
        let overall = match (held.contains(&true), held.contains(&false)) {
            (true, true) => status(Err(Fault::new(
                Code::MultipleResults,
                "some handles do not hold",
            ))),
            (all, _) => verdict(all),
        };
        let entries =
            request
                .entries
                .into_iter()
                .zip(held)
                .map(|(entry, held)| AckMessageResultEntry {
                    message_id: entry.message_id,
                    receipt_handle: entry.receipt_handle,
                    status: verdict(held),
                });
        Ok(AckMessageResponse {
            status: overall,
            entries: entries.collect(),
        })
    }

    pub(super) async fn change_invisible(
        &self,
        call: Call,
        request: ChangeInvisibleDurationRequest,
    ) -> Result<ChangeInvisibleDurationResponse, Fault> {
        let source = call.source(&request.group, &request.topic)?;
        let (group, receipt) = parse_receipt(&request.receipt_handle)?;
        let _room = self.broker.room_in(Lane::Clients).await?;
        if group != self.own_name() {
            let rpc = async |mut client: Client, it| client.change_invisible_duration(it).await;
            return self
                .forward(&call, (group, &source.topic), request.clone(), rpc)
                .await;
        }
        let time = invisible(request.invisible_duration)?;
        self.broker
            .change_invisible(&source, receipt, time, !request.suspend())
            .await?;
        Ok(ChangeInvisibleDurationResponse {
            status: status(Ok(())),
            receipt_handle: request.receipt_handle,
        })
    }

    pub(super) async fn dead_letter(
        &self,
        call: Call,
        request: ForwardMessageToDeadLetterQueueRequest,
    ) -> Result<ForwardMessageToDeadLetterQueueResponse, Fault> {
        let source = call.source(&request.group, &request.topic)?;
        let (group, receipt) = parse_receipt(&request.receipt_handle)?;
        let _room = self.broker.room_in(Lane::Clients).await?;
        if group != self.own_name() {
            let rpc = async |mut client: Client, it| {
                client.forward_message_to_dead_letter_queue(it).await
            };
            return self
                .forward(&call, (group, &source.topic), request.clone(), rpc)
                .await;
        }
        self.broker.dead_letter(&source, receipt).await?;
        Ok(ForwardMessageToDeadLetterQueueResponse {
            status: status(Ok(())),
        })
    }
}
