//! The one way from a request to a node's data.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::listener::Arrival;
use super::{Fault, Node, Site};
use crate::access::{Caller, Need, Proof};
use crate::env::blocking;

/// Somebody who has been let in, and what they came to see.
pub struct Visitor<N> {
    pub node: Arc<N>,
    pub caller: Caller,
    /// Asked a loopback port by a name that is not this machine's. A web page can do that, by
    /// pointing its own name at 127.0.0.1.
    pub may_be_foreign: bool,
    large_responses: Arc<Semaphore>,
}

/// The right to make one large response.
pub struct Room(OwnedSemaphorePermit);

/// A body that gives its room back once it has been sent.
struct Roomed {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Roomed {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Room {
    /// Runs `write` off the async workers.
    pub async fn fill(
        self,
        content_type: &'static str,
        write: impl FnOnce() -> io::Result<Vec<u8>> + Send + 'static,
    ) -> Result<Response, Fault> {
        let Self(_room) = self;
        let body = blocking(move || write().map(|bytes| Roomed { bytes, _room })).await?;
        let headers = [(header::CONTENT_TYPE, content_type)];
        Ok((headers, Bytes::from_owner(body)).into_response())
    }
}

impl<N> Visitor<N> {
    pub async fn room(&self) -> Result<Room, Fault> {
        let permit = self.large_responses.clone().acquire_owned().await;
        Ok(Room(permit.map_err(io::Error::other)?))
    }

    pub fn sees_topic(&self, topic: &str) -> bool {
        self.caller.may(Need::SeeTopic(topic)).is_ok()
    }

    pub fn sees_group(&self, group: &str) -> bool {
        self.caller.may(Need::SeeGroup(group)).is_ok()
    }
}

/// `name:password`, from a header of the Basic scheme.
fn basic_credentials(header: &HeaderValue) -> Option<String> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    let decoded = STANDARD.decode(encoded.trim()).ok();
    String::from_utf8(decoded.filter(|_| scheme.eq_ignore_ascii_case("basic"))?).ok()
}

fn names_this_machine(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    })
}

impl<N: Node> FromRequestParts<Arc<Site<N>>> for Visitor<N> {
    type Rejection = Fault;

    async fn from_request_parts(request: &mut Parts, site: &Arc<Site<N>>) -> Result<Self, Fault> {
        let arrival = request.extensions.get::<Arrival>();
        // Before any challenge, so that no browser sends a password in the clear.
        let Some(arrival) = arrival.filter(|arrival| !arrival.lacks_tls) else {
            let cause = "use https: only the probes answer plain HTTP (tls.server.mode)";
            return Err(Fault(StatusCode::FORBIDDEN, cause.into()));
        };
        let (node, headers) = (site.node()?.clone(), &request.headers);
        let credentials = (headers.get(header::AUTHORIZATION)).and_then(basic_credentials);
        let proof = match credentials.as_deref().and_then(|it| it.split_once(':')) {
            Some((name, password)) => Proof::Password { name, password },
            None => Proof::None,
        };
        let caller = node.access().identify(proof, arrival.from);
        // A browser always tries without credentials first.
        if let (Err(denied), Some(_)) = (&caller, &credentials) {
            node.access().report(denied, arrival.from);
        }
        let is_own_name = headers.get(header::HOST).is_none_or(names_this_machine);
        Ok(Self {
            caller: caller.map_err(|denied| Fault(StatusCode::UNAUTHORIZED, denied.to_string()))?,
            node,
            may_be_foreign: site.is_on_loopback && !is_own_name,
            large_responses: site.large_responses.clone(),
        })
    }
}
