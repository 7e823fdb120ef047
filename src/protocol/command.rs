//! A request or a response.

use std::fmt::{self, Display};

use bytes::Bytes;
use serde::Serialize;

use super::codes::response;
use super::{Fields, Refusal, json};

/// The release that we claim to be, 5.3.3, as a position in RocketMQ's list of versions.
const VERSION: i32 = 479;

/// How a frame's header is written. A response uses the encoding of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Binary,
}

/// The language of the peer's client library, by its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language(pub(super) u8);

impl Language {
    const NAMES: [&str; 14] = [
        "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO",
        "PHP", "OMS", "RUST", "NODE_JS",
    ];
    /// What we claim: older clients do not know `RUST`.
    const JAVA: Self = Self(0);
    pub(super) const OTHER: Self = Self(7);
    pub const GO: Self = Self(9);

    pub fn from_name(name: &str) -> Self {
        let position = Self::NAMES.iter().position(|known| *known == name);
        position.map_or(Self::OTHER, |position| Self(position as u8))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.get(usize::from(self.0)).unwrap_or(&"OTHER")
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Command {
    pub code: i32,
    pub version: i32,
    /// Chosen by the requester and echoed in the response.
    pub opaque: i32,
    pub flag: i32,
    pub language: Language,
    pub encoding: Encoding,
    pub remark: Option<String>,
    pub fields: Fields,
    /// In a decoded command, a slice of the read buffer: copy what is to be kept for long.
    pub body: Bytes,
}

/// Leaves out the body, which may hold a password, and what would let the request be repeated.
impl fmt::Debug for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_shown = |(key, _): &(&str, &str)| !["Signature", "SecurityToken"].contains(key);
        formatter
            .debug_struct("Command")
            .field("code", &self.code)
            .field("opaque", &self.opaque)
            .field("remark", &self.remark)
            .field(
                "fields",
                &Vec::from_iter(self.fields.iter().filter(is_shown)),
            )
            .field("body_bytes", &self.body.len())
            .finish_non_exhaustive()
    }
}

impl Command {
    pub const RESPONSE_FLAG: i32 = 1;
    pub const ONEWAY_FLAG: i32 = 2;

    pub fn request(code: i32) -> Self {
        Self {
            code,
            version: VERSION,
            opaque: 0,
            flag: 0,
            language: Language::JAVA,
            encoding: Encoding::Json,
            remark: None,
            fields: Fields::default(),
            body: Bytes::new(),
        }
    }

    pub fn response(code: i32) -> Self {
        Self {
            flag: Self::RESPONSE_FLAG,
            ..Self::request(code)
        }
    }

    pub fn success() -> Self {
        Self::response(response::SUCCESS)
    }

    pub fn error(code: i32, remark: impl Into<String>) -> Self {
        Self {
            remark: Some(remark.into()),
            ..Self::response(code)
        }
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.fields.set(key, value);
        self
    }

    pub fn with_body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    pub fn with_json<T: Serialize>(self, body: &T) -> Self {
        self.with_body(json::to_string(body))
    }

    pub fn is_response(&self) -> bool {
        self.flag & Self::RESPONSE_FLAG != 0
    }

    pub fn is_oneway(&self) -> bool {
        self.flag & Self::ONEWAY_FLAG != 0
    }

    /// Turns a response with any code but SUCCESS into an error.
    pub fn into_success(self) -> Result<Self, Refusal> {
        match self.code {
            response::SUCCESS => Ok(self),
            code => Err(Refusal::new(code, self.remark.unwrap_or_default())),
        }
    }
}
