//! SQL92 selectors: conditions on a message's properties, in RocketMQ's dialect.
//!
//! The dialect's oddities are kept, because subscriptions in use depend on them:
//!
//! - A property is text, read as the type of whatever it is compared with. If it is not of that
//!   type (`1.5` against the integer `1`), evaluation stops and the message does not match.
//! - An absent property is null, and logic has three values. But `=` is null only when its left
//!   side alone is null: it is false when its right side alone is, and true when both are.
//! - `NOT` binds tighter than `=`, so `NOT a = 1` is `(NOT a) = 1`.
//! - `CONTAINS`, `STARTSWITH`, `ENDSWITH` and their negations are all false for null or `''`.
//!
//! Unlike RocketMQ, text after a complete expression is refused, not ignored, and `0.0` is valid.
//!
//! Matching takes time in proportion to the expression plus the properties: whatever reads a whole
//! property value does so once, however often the expression names the property.

mod eval;
mod lexer;
mod needles;
mod number;
mod parser;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::HashMap;

use super::clip;
use needles::Needles;
use tree::Expr;

const MAX_BYTES: usize = 32 * 1024;
/// Bounds every recursion. A chain of `AND` or of `OR` is one level, however long.
const MAX_NESTING: usize = 128;
const WEIGHT_UNIT_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub struct Selector {
    condition: Expr,
    /// Each property that the condition names has a slot, counted from zero.
    slots: HashMap<Box<str>, usize>,
    /// By slot, what `CONTAINS` looks for in the property.
    needles: Box<[Needles]>,
    memory_bytes: usize,
}

impl Selector {
    pub fn parse(expression: &str) -> Result<Self, SelectorError> {
        if expression.len() > MAX_BYTES {
            return Err(SelectorError::TooLong(expression.len()));
        }
        parser::parse(expression).map_err(|fault| fault.placed_in(expression))
    }

    /// Whether the condition is true of a message with this raw property list.
    pub fn matches(&self, properties: &str) -> bool {
        eval::matches(self, properties)
    }

    /// An estimate of the memory held, in units of 256 bytes.
    pub fn weight(&self) -> usize {
        self.memory_bytes.div_ceil(WEIGHT_UNIT_BYTES)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("the SQL92 expression has {0} bytes, over the limit of {MAX_BYTES}")]
    TooLong(usize),
    #[error("bad SQL92 expression: {cause}, at character {character}: {rest:?}")]
    Invalid {
        cause: Cause,
        /// Counted from one.
        character: usize,
        rest: String,
    },
    #[error("bad SQL92 expression: {0}, at its end")]
    Unfinished(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("a character that has no meaning outside single quotes")]
    StrayCharacter,
    #[error("a string has no closing quote")]
    OpenString,
    #[error("a comment has no closing */")]
    OpenComment,
    #[error("a number is out of range")]
    NumberRange,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("parentheses or operators nest deeper than the limit of {MAX_NESTING}")]
    TooDeep,
    #[error("a value stands where a condition is needed")]
    NotACondition,
    #[error("<, <=, >, >= and BETWEEN take only numbers and properties")]
    Unordered,
    #[error("= and <> do not take NULL (use IS NULL or IS NOT NULL)")]
    EqualsNull,
    #[error("TRUE or FALSE is compared with a number or a string")]
    BooleanMismatch,
    #[error("the first bound of BETWEEN is above the second")]
    ReversedBounds,
    #[error("IN needs a property on its left")]
    InWithoutProperty,
}

/// A cause, and the byte of the expression that it points at.
struct Fault(Cause, usize);

impl Fault {
    fn placed_in(self, expression: &str) -> SelectorError {
        let Self(cause, at) = self;
        match expression.split_at(at) {
            (_, "") => SelectorError::Unfinished(cause),
            (before, rest) => SelectorError::Invalid {
                cause,
                character: before.chars().count() + 1,
                rest: clip(rest).into_owned(),
            },
        }
    }
}
