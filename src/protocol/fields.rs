//! A command's named header fields, `extFields` on the wire.
//!
//! Every send carries a dozen, so they share one string instead of taking two allocations each,
//! and a lookup is a scan. If a peer repeats a key, the last value counts.

use std::fmt::{self, Display, Write};
use std::str::FromStr;

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::clip;

/// Room for an ordinary send, so that filling the fields allocates once.
const USUAL_TEXT_BYTES: usize = 384;
const USUAL_FIELD_COUNT: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("the header field {key} is missing")]
    Missing { key: String },
    #[error("the header field {key} has the unusable value {value:?}: {cause}")]
    Invalid {
        key: String,
        value: String,
        cause: String,
    },
}

#[derive(Clone, Default)]
pub struct Fields {
    text: String,
    spans: Vec<Span>,
}

/// The key is `text[key..value]` and the value is `text[value..end]`.
#[derive(Clone, Copy)]
struct Span {
    key: usize,
    value: usize,
    end: usize,
}

impl Span {
    /// A send's keys are one letter each, which is not worth a call to `memcmp`.
    #[inline]
    fn has_key(&self, text: &str, key: &str) -> bool {
        let own = &text.as_bytes()[self.key..self.value];
        own.len() == key.len() && own.iter().zip(key.bytes()).all(|(&a, b)| a == b)
    }
}

impl Fields {
    pub fn get(&self, key: &str) -> Option<&str> {
        let span = self
            .spans
            .iter()
            .rfind(|span| span.has_key(&self.text, key))?;
        Some(&self.text[span.value..span.end])
    }

    pub fn require(&self, key: &str) -> Result<&str, FieldError> {
        self.get(key)
            .ok_or_else(|| FieldError::Missing { key: key.into() })
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T, FieldError> {
        let value = self.require(key)?;
        value.parse().map_err(|cause: T::Err| FieldError::Invalid {
            key: key.into(),
            value: clip(value).into(),
            cause: cause.to_string(),
        })
    }

    /// As [`Self::parse`], but a field that is absent or empty is `None`.
    pub fn optional<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, FieldError> {
        match self.get(key) {
            None | Some("") => Ok(None),
            Some(_) => self.parse(key).map(Some),
        }
    }

    /// As in Java, only `true`, in any letter case, is true.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn set(&mut self, key: &str, value: impl Display) {
        self.spans.retain(|span| !span.has_key(&self.text, key));
        self.add(key, |text| append(text, value));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let spans = self.spans.iter();
        spans.map(|span| {
            (
                &self.text[span.key..span.value],
                &self.text[span.value..span.end],
            )
        })
    }

    /// Adds a field without looking for an earlier one of that key.
    pub(super) fn push(&mut self, key: &str, value: &str) {
        self.add(key, |text| text.push_str(value));
    }

    fn add(&mut self, key: &str, write_value: impl FnOnce(&mut String)) {
        self.reserve_usual();
        let start = self.text.len();
        self.text.push_str(key);
        write_value(&mut self.text);
        self.spans.push(Span {
            key: start,
            value: start + key.len(),
            end: self.text.len(),
        });
    }

    fn reserve_usual(&mut self) {
        if self.spans.capacity() == 0 {
            self.text.reserve(USUAL_TEXT_BYTES);
            self.spans.reserve(USUAL_FIELD_COUNT);
        }
    }
}

fn append(text: &mut String, value: impl Display) {
    write!(text, "{value}").expect("a String accepts every write");
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Fields {}

impl fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldsVisitor)
    }
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("extFields as an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let mut fields = Fields::default();
        fields.reserve_usual();
        loop {
            let key = fields.text.len();
            if map.next_key_seed(AppendScalar(&mut fields.text))?.is_none() {
                return Ok(fields);
            }
            let value = fields.text.len();
            if map.next_value_seed(AppendScalar(&mut fields.text))? {
                fields.spans.push(Span {
                    key,
                    value,
                    end: fields.text.len(),
                });
            }
        }
    }
}

/// Appends a JSON scalar as text. Yields false for null, which counts as an absent field.
struct AppendScalar<'a>(&'a mut String);

impl AppendScalar<'_> {
    fn display<E>(self, value: impl Display) -> Result<bool, E> {
        append(self.0, value);
        Ok(true)
    }
}

impl<'de> DeserializeSeed<'de> for AppendScalar<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for AppendScalar<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string, number or boolean in extFields")
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<bool, E> {
        self.0.push_str(value);
        Ok(true)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<bool, E> {
        self.display(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<bool, E> {
        self.display(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<bool, E> {
        // `Display` would spell out all 300 zeros of 1e300.
        self.display(format_args!("{value:?}"))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<bool, E> {
        self.display(value)
    }

    fn visit_unit<E: de::Error>(self) -> Result<bool, E> {
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_json_scalar_reads_as_text() {
        let json = r#"{"s":"a\u0001b","n":-7,"t":true,"gone":null,"empty":"","s2":"x","s2":"y"}"#;
        let fields: Fields = serde_json::from_str(json).unwrap();
        assert_eq!(fields.get("s"), Some("a\u{1}b"));
        assert_eq!(fields.parse::<i32>("n"), Ok(-7));
        assert!(fields.flag("t") && !fields.flag("n") && !fields.flag("gone"));
        assert_eq!(fields.get("gone"), None);
        assert_eq!(fields.optional::<i32>("empty"), Ok(None));
        assert_eq!(fields.get("s2"), Some("y"));
    }

    #[test]
    fn setting_a_key_again_replaces_it() {
        let mut fields = Fields::default();
        fields.set("a", 1);
        fields.set("b", 2);
        fields.set("a", 3);
        assert_eq!(fields.iter().collect::<Vec<_>>(), [("b", "2"), ("a", "3")]);
    }

    #[test]
    fn errors_name_the_key_and_clip_the_value() {
        let mut fields = Fields::default();
        fields.set("queueId", "é".repeat(5000));
        let invalid = fields.parse::<i32>("queueId").unwrap_err().to_string();
        assert!(
            invalid.contains("queueId") && invalid.contains("éé..."),
            "{invalid}"
        );
        assert!(invalid.len() < 500);
        let missing = fields.require("topic").unwrap_err();
        assert_eq!(missing.to_string(), "the header field topic is missing");
    }
}
