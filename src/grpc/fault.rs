//! Why a call failed. That travels in the response, under a gRPC status of OK.

use super::api::{Code, Resource, Status};
use crate::protocol::codes::response;
use crate::protocol::message::{Malformed, names};
use crate::protocol::{Flaw, Refusal};

/// A route repeats it for every queue.
const MAX_NAMESPACE_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub struct Fault(pub Code, pub String);

impl Fault {
    pub fn new(code: Code, cause: impl Into<String>) -> Self {
        Self(code, cause.into())
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let code = match (refusal.flaw, refusal.code) {
            (Some(Flaw::BodySize), _) => Code::MessageBodyTooLarge,
            (Some(Flaw::PropertiesSize), _) => Code::MessagePropertiesTooLarge,
            (Some(Flaw::Type), _) => Code::MessagePropertyConflictWithType,
            (Some(Flaw::DeliveryTime), _) => Code::IllegalDeliveryTime,
            (Some(Flaw::InvisibleTime), _) => Code::IllegalInvisibleTime,
            (Some(Flaw::Filter), _) | (_, response::SUBSCRIPTION_PARSE_FAILED) => {
                Code::IllegalFilterExpression
            }
            (
                _,
                response::MESSAGE_ILLEGAL
                | response::INVALID_PARAMETER
                | response::ILLEGAL_OPERATION,
            ) => Code::BadRequest,
            (_, response::NO_MESSAGE) => Code::InvalidReceiptHandle,
            (_, response::NO_PERMISSION) => Code::Forbidden,
            (_, response::TOPIC_NOT_EXIST) => Code::TopicNotFound,
            (_, response::SUBSCRIPTION_GROUP_NOT_EXIST) => Code::ConsumerGroupNotFound,
            (_, response::SYSTEM_BUSY | response::POLLING_FULL) => Code::TooManyRequests,
            (_, response::SERVICE_NOT_AVAILABLE | response::SLAVE_NOT_AVAILABLE) => {
                Code::HaNotAvailable
            }
            (_, response::FLUSH_DISK_TIMEOUT) => Code::MasterPersistenceTimeout,
            (_, response::FLUSH_SLAVE_TIMEOUT) => Code::SlavePersistenceTimeout,
            _ => Code::InternalServerError,
        };
        Self(code, refusal.remark)
    }
}

impl From<Fault> for Status {
    fn from(Fault(code, message): Fault) -> Self {
        let code = code.into();
        Self { code, message }
    }
}

pub fn status(outcome: Result<(), Fault>) -> Option<Status> {
    Some(
        outcome
            .err()
            .unwrap_or_else(|| Fault::new(Code::Ok, "OK"))
            .into(),
    )
}

pub fn topic_name(topic: &Option<Resource>) -> Result<&str, Fault> {
    checked_name(topic, names::check_topic, Code::IllegalTopic)
}

pub fn group_name(group: &Option<Resource>) -> Result<&str, Fault> {
    checked_name(group, names::check_group, Code::IllegalConsumerGroup)
}

fn checked_name(
    resource: &Option<Resource>,
    check: fn(&str) -> Result<(), Malformed>,
    code: Code,
) -> Result<&str, Fault> {
    if resource
        .as_ref()
        .is_some_and(|it| it.resource_namespace.len() > MAX_NAMESPACE_BYTES)
    {
        return Err(Fault(
            code,
            format!("the namespace is over {MAX_NAMESPACE_BYTES} bytes"),
        ));
    }
    let name = resource.as_ref().map_or("", |it| &it.name);
    check(name)
        .map(|()| name)
        .map_err(|cause| Fault(code, cause.0))
}
