//! The error that request handlers return.

use std::borrow::Cow;

use super::codes::response;
use super::json::JsonError;
use super::{Command, FieldError};

const MAX_QUOTED_CHARS: usize = 160;

/// A request turned down: the response code, and a remark that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{remark} (code {code})")]
pub struct Refusal {
    pub code: i32,
    pub remark: String,
    pub flaw: Option<Flaw>,
}

/// What is wrong with a request, for a protocol whose codes tell these apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    BodySize,
    PropertiesSize,
    Type,
    DeliveryTime,
    InvisibleTime,
    Filter,
}

impl Refusal {
    pub fn new(code: i32, remark: impl Into<String>) -> Self {
        Self {
            code,
            remark: remark.into(),
            flaw: None,
        }
    }

    pub fn of(self, flaw: Flaw) -> Self {
        let flaw = Some(flaw);
        Self { flaw, ..self }
    }
}

impl From<FieldError> for Refusal {
    fn from(error: FieldError) -> Self {
        Self::new(response::INVALID_PARAMETER, error.to_string())
    }
}

impl From<JsonError> for Refusal {
    fn from(error: JsonError) -> Self {
        Self::new(response::INVALID_PARAMETER, error.to_string())
    }
}

impl From<Refusal> for Command {
    fn from(refusal: Refusal) -> Self {
        Self::error(refusal.code, refusal.remark)
    }
}

/// Shortens a peer's text to what a remark or a log line can quote.
pub fn clip(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}
