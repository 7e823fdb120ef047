//! RocketMQ's request signature: HMAC-SHA1 of the header's values, in the order of their keys, and
//! then the body.
//!
//! It covers neither the request code nor a time, so whoever sees a request can repeat it. Only TLS
//! prevents that.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use subtle::ConstantTimeEq;

use super::Command;
use crate::config::Secret;

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Go adds the first after signing, and Java up to 4.9.3 the second. Neither grants anything.
const SOMETIMES_UNSIGNED: [&str; 2] = ["SecurityToken", "_UNIQUE_KEY_QUERY"];

#[derive(Clone, Debug)]
pub struct Credentials {
    pub access_key: String,
    pub secret_key: Secret,
}

impl Credentials {
    /// Call it last: the signature covers every field and the body.
    pub fn sign(&self, request: Command) -> Command {
        let request = request.with(ACCESS_KEY, &self.access_key);
        let signature = signature(&request, &self.secret_key, &[]);
        request.with(SIGNATURE, signature)
    }
}

/// The name that the request claims. C++ sends an empty one when it has none.
pub fn access_key(request: &Command) -> Option<&str> {
    request.fields.get(ACCESS_KEY).filter(|key| !key.is_empty())
}

pub fn is_signed_with(request: &Command, secret: &Secret) -> bool {
    let Some(given) = request.fields.get(SIGNATURE) else {
        return false;
    };
    let fits = |left_out: &[&str]| {
        let expected = signature(request, secret, left_out);
        bool::from(expected.as_bytes().ct_eq(given.as_bytes()))
    };
    let is_present = |key: &&str| request.fields.get(key).is_some();
    fits(&[]) || (SOMETIMES_UNSIGNED.iter().any(is_present) && fits(&SOMETIMES_UNSIGNED))
}

fn signature(request: &Command, secret: &Secret, left_out: &[&str]) -> String {
    // Of a repeated key this keeps the last value, which is the one that handlers read.
    let mut fields = BTreeMap::new();
    fields.extend(request.fields.iter());
    let key = hmac::Key::new(
        hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        secret.expose().as_bytes(),
    );
    let mut signed = hmac::Context::with_key(&key);
    for (key, value) in fields {
        if key != SIGNATURE && !left_out.contains(&key) {
            signed.update(value.as_bytes());
        }
    }
    signed.update(&request.body);
    STANDARD.encode(signed.sign())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second case of RFC 2202, with its text spread over a request.
    fn signed() -> (Command, Secret) {
        let credentials = Credentials {
            access_key: "what ".into(),
            secret_key: "Jefe".parse().unwrap(),
        };
        let request = Command::request(10)
            .with("b", "want ")
            .with("a", "do ya ")
            .with_body("for nothing?");
        assert!(!format!("{credentials:?}").contains("Jefe"));
        (credentials.sign(request), credentials.secret_key)
    }

    #[test]
    fn values_are_signed_in_the_order_of_their_keys_and_before_the_body() {
        let (request, secret) = signed();
        assert_eq!(
            request.fields.get(SIGNATURE),
            Some("7/zfauXrL6LSdBbV8YTfnCWafHk=")
        );
        assert!(is_signed_with(&request, &secret));
        assert!(is_signed_with(&request.with("SecurityToken", "t"), &secret));
    }

    #[test]
    fn debug_output_has_neither_the_signature_nor_the_body() {
        let shown = format!("{:?}", signed().0);
        assert!(
            shown.contains("want") && !shown.contains("7/zf") && !shown.contains("nothing"),
            "{shown}"
        );
    }

    #[test]
    fn any_change_spoils_the_signature() {
        let (request, secret) = signed();
        assert!(!is_signed_with(&request, &"jefe".parse().unwrap()));
        let mut repeated = request.clone();
        repeated.fields.push("b", "another");
        for changed in [
            repeated,
            request.clone().with("b", "another"),
            request.clone().with("c", "more"),
            request.clone().with_body("for something?"),
            request.with(SIGNATURE, ""),
        ] {
            assert!(!is_signed_with(&changed, &secret), "{changed:?}");
        }
    }
}
