//! Takes each call to its handler, and puts a fault where that call's response has its status.

use std::sync::Arc;

use tonic::{Request, Response, Streaming};

use super::api::messaging_service_server::MessagingService;
use super::api::*;
use super::fault::{Fault, status};
use super::{Service, receiving, telemetry};

type Answer<T> = Result<Response<T>, tonic::Status>;

/// Runs a handler whose response has a `status`.
macro_rules! answer {
    ($service:ident.$handler:ident($request:ident) as $response:ident) => {{
        $service.broker.note_grpc_work();
        let handled = async {
            let (call, message) = $service.admit($request)?;
            $service.$handler(call, message).await
        };
        #[allow(clippy::needless_update)]
        let refused = |fault: Fault| $response {
            status: Some(fault.into()),
            ..Default::default()
        };
        handled.await.unwrap_or_else(refused)
    }};
}

/// Splits a result into the two fields of a response.
fn with_status<T: Default>(result: Result<T, Fault>) -> (Option<Status>, T) {
    match result {
        Ok(value) => (status(Ok(())), value),
        Err(fault) => (status(Err(fault)), T::default()),
    }
}

#[tonic::async_trait]
impl MessagingService for Arc<Service> {
    type ReceiveMessageStream = receiving::Frames;
    type TelemetryStream = telemetry::Commands;

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Answer<QueryRouteResponse> {
        let (status, message_queues) = with_status(match self.admit(request) {
            Ok((call, message)) => self.route(call, message).await,
            Err(fault) => Err(fault),
        });
        Ok(QueryRouteResponse {
            status,
            message_queues,
        }
        .into())
    }

    async fn query_assignment(
        &self,
        request: Request<QueryAssignmentRequest>,
    ) -> Answer<QueryAssignmentResponse> {
        let (status, assignments) = with_status(match self.admit(request) {
            Ok((call, message)) => self.assignments(call, message).await,
            Err(fault) => Err(fault),
        });
        Ok(QueryAssignmentResponse {
            status,
            assignments,
        }
        .into())
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<TelemetryCommand>>,
    ) -> Answer<Self::TelemetryStream> {
        let admitted = self.admit(request);
        let commands = admitted.map(|(call, said)| self.clone().converse(call, said));
        Ok(commands.unwrap_or_else(telemetry::refused).into())
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Answer<HeartbeatResponse> {
        let admitted = self.admit(request);
        let status = status(admitted.and_then(|(call, it)| Service::heartbeat(self, &call, it)));
        Ok(HeartbeatResponse { status }.into())
    }

    async fn notify_client_termination(
        &self,
        request: Request<NotifyClientTerminationRequest>,
    ) -> Answer<NotifyClientTerminationResponse> {
        let status = status(
            self.admit(request)
                .and_then(|(call, _)| self.end_session(&call)),
        );
        Ok(NotifyClientTerminationResponse { status }.into())
    }

    async fn send_message(
        &self,
        request: Request<SendMessageRequest>,
    ) -> Answer<SendMessageResponse> {
        Ok(answer!(self.send(request) as SendMessageResponse).into())
    }

    async fn end_transaction(
        &self,
        request: Request<EndTransactionRequest>,
    ) -> Answer<EndTransactionResponse> {
        Ok(answer!(self.decide(request) as EndTransactionResponse).into())
    }

    async fn recall_message(
        &self,
        request: Request<RecallMessageRequest>,
    ) -> Answer<RecallMessageResponse> {
        Ok(answer!(self.recall(request) as RecallMessageResponse).into())
    }

    async fn receive_message(
        &self,
        request: Request<ReceiveMessageRequest>,
    ) -> Answer<Self::ReceiveMessageStream> {
        let frames = match self.admit(request) {
            Ok((call, message)) => self.receive(call, message).await,
            Err(fault) => Err(fault),
        };
        Ok(frames.unwrap_or_else(receiving::refused).into())
    }

    async fn ack_message(&self, request: Request<AckMessageRequest>) -> Answer<AckMessageResponse> {
        Ok(answer!(self.ack(request) as AckMessageResponse).into())
    }

    async fn change_invisible_duration(
        &self,
        request: Request<ChangeInvisibleDurationRequest>,
    ) -> Answer<ChangeInvisibleDurationResponse> {
        // Clients keep the handle in the response, even of a refusal.
        let receipt_handle = request.get_ref().receipt_handle.clone();
        let status =
            answer!(self.change_invisible(request) as ChangeInvisibleDurationResponse).status;
        Ok(ChangeInvisibleDurationResponse {
            status,
            receipt_handle,
        }
        .into())
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<ForwardMessageToDeadLetterQueueRequest>,
    ) -> Answer<ForwardMessageToDeadLetterQueueResponse> {
        Ok(answer!(self.dead_letter(request) as ForwardMessageToDeadLetterQueueResponse).into())
    }
}
