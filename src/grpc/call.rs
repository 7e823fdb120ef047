//! Who makes a call, as its metadata says, and what they may do.

use std::sync::Arc;
use std::time::Duration;

use ring::hmac;
use subtle::ConstantTimeEq;
use tonic::Request;
use tonic::metadata::MetadataMap;

use super::Service;
use super::api::{Code, Resource};
use super::connection::Arrival;
use super::fault::{Fault, group_name, topic_name};
use crate::access::{Access, Caller, Denied, Need, Proof};
use crate::broker::check_client_id;
use crate::broker::pop::Source;
use crate::config::Secret;
use crate::protocol::Language;

pub struct Call {
    pub caller: Caller,
    pub arrival: Arc<Arrival>,
    pub metadata: MetadataMap,
    access: Arc<Access>,
}

impl Service {
    /// Every call passes here first.
    pub(super) fn admit<T>(&self, request: Request<T>) -> Result<(Call, T), Fault> {
        let (metadata, mut extensions, message) = request.into_parts();
        let unknown = || Fault::new(Code::InternalServerError, "the call came on no connection");
        let arrival: Arc<Arrival> = extensions.remove().ok_or_else(unknown)?;
        let (access, from) = (self.broker.access().clone(), arrival.peer.ip());
        let header = |name| text(&metadata, name);
        let (name, signature) = credential(header("authorization"));
        let is_made_with = &|secret: &Secret| signs(signature, header("x-mq-date-time"), secret);
        let proof = match name {
            "" => Proof::None,
            _ => Proof::Signature { name, is_made_with },
        };
        let caller = access.identify(proof, from);
        let caller = caller
            .map_err(|denied| Fault(Code::Unauthorized, access.refusal(denied, from).remark))?;
        let call = Call {
            caller,
            arrival,
            metadata,
            access,
        };
        Ok((call, message))
    }
}

impl Call {
    pub fn client_id(&self) -> Result<&str, Fault> {
        let id = text(&self.metadata, "x-mq-client-id");
        let named =
            |cause: String| Fault(Code::ClientIdRequired, format!("x-mq-client-id: {cause}"));
        check_client_id(id)
            .map(|()| id)
            .map_err(|it| named(it.remark))
    }

    pub fn language(&self) -> Language {
        Language::from_name(match text(&self.metadata, "x-mq-language") {
            "HTTP" => "NODE_JS",
            "GOLANG" => "GO",
            other => other,
        })
    }

    /// How long the client waits for the response.
    pub fn patience(&self) -> Option<Duration> {
        let timeout = text(&self.metadata, "grpc-timeout");
        let (count, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_secs(3600),
            "M" => Duration::from_secs(60),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(count.parse().ok()?)
    }

    pub fn need(&self, need: Need) -> Result<(), Fault> {
        self.caller.may(need).map_err(|denied| self.denial(denied))
    }

    pub fn denial(&self, denied: Denied) -> Fault {
        self.access.refusal(denied, self.arrival.peer.ip()).into()
    }

    /// The group and the topic, if the caller may consume that as that.
    pub fn source(
        &self,
        group: &Option<Resource>,
        topic: &Option<Resource>,
    ) -> Result<Source, Fault> {
        let (group, topic) = (group_name(group)?, topic_name(topic)?);
        self.need(Need::Subscribe(topic))?;
        self.need(Need::Consume(group))?;
        let (group, topic) = (group.to_owned(), topic.to_owned());
        Ok(Source { group, topic })
    }
}

fn text<'a>(metadata: &'a MetadataMap, name: &'static str) -> &'a str {
    let bytes = metadata.get(name).map(|it| it.as_encoded_bytes());
    str::from_utf8(bytes.unwrap_or_default()).unwrap_or_default()
}

/// The access key and signature in `MQv2-HMAC-SHA1 Credential=key, SignedHeaders=…, Signature=hex`.
fn credential(header: &str) -> (&str, &str) {
    let part = |name| {
        header
            .split([' ', ','])
            .find_map(|it| it.strip_prefix(name))
    };
    // Go appends a region and a service.
    let key = part("Credential=").and_then(|it| it.split('/').next());
    (
        key.unwrap_or_default(),
        part("Signature=").unwrap_or_default(),
    )
}

/// The signature covers the time alone, and clients write that in their own zones. So it cannot be
/// checked for age, and only TLS keeps it from being used again.
fn signs(signature: &str, time: &str, secret: &Secret) -> bool {
    let key = hmac::Key::new(
        hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        secret.expose().as_bytes(),
    );
    let expected = hex::encode(hmac::sign(&key, time.as_bytes()));
    expected
        .as_bytes()
        .ct_eq(signature.to_ascii_lowercase().as_bytes())
        .into()
}
