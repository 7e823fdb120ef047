//! Subscriptions: SQL92 selectors and tag lists.

use super::{Target, texts};
use crate::protocol::message::properties::tag_hash;
use crate::protocol::sql::Selector;
use crate::state::Filter;

/// The input is an expression, a NUL, and the properties to try it on.
pub const FILTERS: Target = Target {
    name: "filters",
    run: |input| {
        let text = String::from_utf8_lossy(input);
        let (expression, properties) = text.split_once('\0').unwrap_or((&text, ""));
        check_tags(expression);
        let Ok(selector) = Selector::parse(expression) else {
            return false;
        };
        let matches = selector.matches(properties);
        // These can pass the limit on nesting. The line end closes a comment.
        if let Ok(twice) = Selector::parse(&format!("({expression}\n) AND ({expression}\n)")) {
            assert_eq!(twice.matches(properties), matches);
        }
        if let Ok(opposite) = Selector::parse(&format!("NOT ({expression}\n)")) {
            assert!(!(matches && opposite.matches(properties)));
        }
        true
    },
    seeds: || {
        texts(&[
            "a BETWEEN -1 AND 2.5e3 AND (b IN ('x', 'it''s') OR c IS NOT NULL)\0a\u{1}2\u{2}b\u{1}x\u{2}",
            "NOT (a <> 7) /* || */ OR b = TRUE OR a >= 0.5 -- end\0a\u{1}7\u{2}b\u{1}true\u{2}",
            "a CONTAINS 'é' AND a NOT STARTSWITH 'x' AND a ENDSWITH 'z'\0a\u{1}aéz\u{2}",
        ])
    },
};

fn check_tags(expression: &str) {
    if let Filter::Tags(hashes) = Filter::tags(&format!("{expression} || wanted")) {
        assert!(hashes.binary_search(&tag_hash("wanted")).is_ok());
    } else {
        panic!("a list of tags matches everything");
    }
}
