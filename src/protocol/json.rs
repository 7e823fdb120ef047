//! JSON bodies in fastjson's dialect, whose map keys may be bare numbers or whole objects.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::clip;

#[derive(Debug, thiserror::Error)]
#[error("the body is not the JSON expected: {}", clip(&.0.to_string()))]
pub struct JsonError(serde_json::Error);

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, JsonError> {
    serde_json::from_slice(&quote_integer_keys(body)).map_err(JsonError)
}

/// Compact JSON: the Go client splits some bodies on punctuation and cannot take spaces.
pub fn to_string<T: Serialize>(value: &T) -> String {
    serde_json::to_string(value).expect("body types have only strings and integers as map keys")
}

/// Writes a map whose keys are objects, `{{"queueId":0}:5}`, to be spliced into a body.
pub fn object_keyed_map<K: Serialize, V: Serialize>(
    entries: impl IntoIterator<Item = (K, V)>,
) -> String {
    let entries: Vec<String> = entries
        .into_iter()
        .map(|(key, value)| format!("{}:{}", to_string(&key), to_string(&value)))
        .collect();
    format!("{{{}}}", entries.join(","))
}

/// Turns `{0:"a"}` into `{"0":"a"}`.
fn quote_integer_keys(json: &[u8]) -> Cow<'_, [u8]> {
    let mut quoted = Vec::new();
    let mut copied = 0;
    let mut position = 0;
    while let Some(&byte) = json.get(position) {
        let start = position;
        position += 1;
        if byte == b'"' {
            while let Some(&byte) = json.get(position) {
                position += if byte == b'\\' { 2 } else { 1 };
                if byte == b'"' {
                    break;
                }
            }
        } else if byte == b'-' || byte.is_ascii_digit() {
            position += json[position..]
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
            if json[position..].trim_ascii_start().starts_with(b":") {
                for part in [&json[copied..start], b"\"", &json[start..position], b"\""] {
                    quoted.extend_from_slice(part);
                }
                copied = position;
            }
        }
    }
    if copied == 0 {
        return json.into();
    }
    quoted.extend_from_slice(&json[copied..]);
    quoted.into()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn object_keys_are_written_bare() {
        let entries = [(json!({"queueId": 0}), 5), (json!({"queueId": 1}), 6)];
        assert_eq!(
            object_keyed_map(entries),
            r#"{{"queueId":0}:5,{"queueId":1}:6}"#
        );
    }

    #[test]
    fn deep_nesting_is_refused() {
        let error = parse::<Value>(&[b'['; 100_000]).unwrap_err();
        assert!(error.to_string().contains("recursion limit"), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn bare_keys_are_read_and_strings_left_alone(
            map in btree_map(any::<i64>(), r#"[0-9:{,"\\ é-]{0,12}"#, 0..5),
        ) {
            let bare = object_keyed_map(&map) + "\n";
            prop_assert_eq!(&parse::<BTreeMap<i64, String>>(bare.as_bytes()).unwrap(), &map);
            prop_assert_eq!(parse::<BTreeMap<i64, String>>(to_string(&map).as_bytes()).unwrap(), map);
        }

        #[test]
        fn quoting_adds_nothing_but_quotes(text in r#"[0-9:{},"\\ -]{0,24}"#) {
            let quoted = String::from_utf8(quote_integer_keys(text.as_bytes()).into()).unwrap();
            prop_assert_eq!(quoted.replace('"', ""), text.replace('"', ""));
        }
    }
}
