use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::needles::Needles;
use super::{Cause, MAX_BYTES, MAX_NESTING, Selector, SelectorError};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    True,
    False,
    Null,
    /// Evaluation stopped, so no enclosing expression can match.
    Stops,
}
use Outcome::{False, Null, Stops, True};

/// `properties` is written as `a=1;b=2`.
fn matches(expression: &str, properties: &str) -> bool {
    let selector = Selector::parse(expression).unwrap_or_else(|error| panic!("{error}"));
    selector.matches(&properties.replace('=', "\u{1}").replace(';', "\u{2}"))
}

fn outcome(expression: &str, properties: &str) -> Outcome {
    if matches(expression, properties) {
        True
    } else if matches(&format!("NOT ({expression})"), properties) {
        False
    } else if matches(&format!("({expression}) OR TRUE"), properties) {
        Null
    } else {
        Stops
    }
}

#[track_caller]
fn check(cases: &[(&str, &str, Outcome)]) {
    for &(expression, properties, expected) in cases {
        let found = outcome(expression, properties);
        assert_eq!(found, expected, "{expression} with {properties:?}");
    }
}

fn cause(expression: &str) -> Cause {
    match Selector::parse(expression) {
        Err(SelectorError::Invalid { cause, .. } | SelectorError::Unfinished(cause)) => cause,
        other => panic!("{expression}: {other:?}"),
    }
}

#[test]
fn text_is_read_as_the_type_that_it_meets() {
    check(&[
        ("a = 7", "a=+007", True),
        ("a = 12", "a=１٢", True),
        ("a = '7'", "a=07", False),
        ("a > 1", "a=1.5", Stops),
        ("a > 1", "a= 2", Stops),
        ("a > 1", "a=-", Stops),
        ("a > 1.0", "a= 1.5f ", True),
        ("a > 1L", "a=2147483648", Stops),
        ("a > 2147483648", "a=2147483649", True),
        ("a < -2147483648", "a=-9223372036854775808", True),
        ("a > 2147483648", "a=9223372036854775808", Stops),
        ("a > 1e308", "a=Infinity", True),
        ("a > 1e308", "a=-NaN", True),
        ("a > 1e308", "a=inf", Stops),
        ("a < 0.0", "a=-0", True),
        ("a < b", "a=9;b=10.5", True),
        ("a < b", "a=x;b=y", Stops),
        ("a = b", "a=1;b=1.0", False),
        ("a = b AND b <> c", "a=x;b=x;c=y", True),
        ("a = TRUE", "a=tRue", True),
        ("a = FALSE", "a=anything", True),
        ("TRUE = a", "a=true", Stops),
        ("a", "a=true", False),
        ("1 = 1.0 AND '2' = 2 AND 1 <> TRUE", "", True),
    ]);
}

#[test]
fn an_absent_property_is_null() {
    check(&[
        ("a = 1", "", Null),
        ("a <> 1", "", Null),
        ("1 = a", "", False),
        ("1 <> a", "", True),
        ("a = b", "", True),
        ("1 < a", "", Null),
        ("a", "", Null),
        ("a IS NULL", "a=", True),
        ("a IS NOT NULL", "A=1", False),
        ("a = 2", "a=1;a=2;a=", True),
        ("a NOT IN ('x')", "", Null),
        ("a NOT BETWEEN 1 AND 2", "", Null),
        ("a BETWEEN b AND 2", "a=3", False),
        ("a CONTAINS 'x'", "", False),
        ("a NOT CONTAINS 'x'", "", False),
        ("-a < 0", "a=1", Null),
        ("NULL AND FALSE", "", False),
        ("NULL AND TRUE", "", Null),
        ("NULL OR FALSE", "", Null),
    ]);
}

#[test]
fn a_mismatch_counts_only_if_it_is_reached() {
    check(&[
        ("a = 'x' OR a > 1", "a=x", True),
        ("a > 1 OR a = 'x'", "a=x", Stops),
        ("b = 1 AND a > 1", "a=x", Stops),
        ("a BETWEEN 2.0 AND 3", "a=1.5", False),
        ("a BETWEEN 1.0 AND 3", "a=1.5", Stops),
    ]);
}

#[test]
fn operators_have_rocketmqs_meaning_and_precedence() {
    check(&[
        ("TRUE OR TRUE AND FALSE", "", True),
        ("NOT a = 1", "a=2", False),
        ("NOT (a = 1)", "a=2", True),
        ("a > 1 = TRUE", "a=2", True),
        ("a >= 2 AND a <= 2 AND a BETWEEN 2 AND 2", "a=2", True),
        ("a > 2 OR a < 2 OR a NOT BETWEEN 2 AND 2", "a=2", False),
        ("a NOT BETWEEN 3 AND 1", "a=2", True),
        ("a BETWEEN -1 AND -3", "a=-2", False),
        ("(a) IN ('z', 'x', 'y')", "a=z", True),
        ("a IN ('1')", "a=01", False),
        ("a STARTSWITH 'ab' AND a ENDSWITH 'bc'", "a=abc", True),
        ("a NOT STARTSWITH 'b' AND a NOT ENDSWITH 'b'", "a=abc", True),
        ("a CONTAINS 'b' AND a NOT CONTAINS 'B'", "a=abc", True),
        ("a CONTAINS '' OR a NOT CONTAINS ''", "a=abc", False),
        ("'abc' CONTAINS 'b'", "", True),
        ("12 CONTAINS '1' OR 12 NOT CONTAINS '1'", "", False),
    ]);
}

#[test]
fn literals_names_and_comments_are_read() {
    for expression in [
        "a = 5. aNd a = .5E1 and a = 50e-1 AND a = 05.0 AND a = 5l",
        "a=5AND(a=+5)",
        "a = --5",
        "a = /* 4 * / **/ 5",
        "a = -- 4\r\n\t5",
        "a = 5 -- isn't 4",
        "$b_1 = 'it''s 好'",
        "android IS NULL",
    ] {
        assert!(matches(expression, "a=5;$b_1=it's 好"), "{expression}");
    }
}

#[test]
fn a_bad_expression_is_refused_with_its_cause() {
    let trailing = Cause::Expected("AND, OR, a comparison or the end");
    for (expression, expected) in [
        ("", Cause::Expected("a property or a value")),
        ("a == 1", Cause::Expected("a property or a value")),
        ("(a = 1", Cause::Expected("a closing parenthesis")),
        ("a IN (1)", Cause::Expected("a string in single quotes")),
        ("a IS 1", Cause::Expected("NULL")),
        ("a != 1", Cause::StrayCharacter),
        ("a = \"x\"", Cause::StrayCharacter),
        ("a.b = 1", Cause::StrayCharacter),
        ("a = 'x''", Cause::OpenString),
        ("a = 1 /*/", Cause::OpenComment),
        ("a = 9223372036854775808", Cause::NumberRange),
        ("a = 1e309", Cause::NumberRange),
        ("a = 1e-999", Cause::NumberRange),
        ("1", Cause::NotACondition),
        ("a OR 'x'", Cause::NotACondition),
        ("NOT -a", Cause::NotACondition),
        ("a > '1'", Cause::Unordered),
        ("1 < a < 3", Cause::Unordered),
        ("a BETWEEN NULL AND 1", Cause::Unordered),
        ("a <> NULL", Cause::EqualsNull),
        ("TRUE = 1", Cause::BooleanMismatch),
        ("a BETWEEN 2 AND 1.5", Cause::ReversedBounds),
        ("'a' IN ('a')", Cause::InWithoutProperty),
        // RocketMQ takes each of these to mean the part before the surprise.
        ("a = 1 b = 2", trailing),
        ("a = 1)", trailing),
        ("a LIKE 'x%'", trailing),
        ("a = 1 + 1", trailing),
        ("a = 010", trailing),
        ("a = 0x10", trailing),
    ] {
        assert_eq!(cause(expression), expected, "{expression}");
    }
}

#[test]
fn an_error_gives_the_place_and_quotes_little() {
    let message = |expression: &str| Selector::parse(expression).unwrap_err().to_string();
    assert_eq!(
        message("a = '好' OR b = NULL\n"),
        "bad SQL92 expression: = and <> do not take NULL (use IS NULL or IS NOT NULL), \
         at character 16: \"NULL\\n\""
    );
    assert_eq!(
        message("a = 1 AND"),
        "bad SQL92 expression: expected a property or a value, at its end"
    );
    assert!(message(&"#".repeat(MAX_BYTES)).len() < 300);
    assert_eq!(
        message(&" ".repeat(MAX_BYTES + 1)),
        "the SQL92 expression has 32769 bytes, over the limit of 32768"
    );
}

#[test]
fn every_way_to_nest_stops_at_the_limit() {
    for (before, core, after) in [
        ("(", "TRUE", ")"),
        ("+", "TRUE", ""),
        ("NOT ", "TRUE", ""),
        ("", "TRUE", " = TRUE"),
        ("", "a", " IS NOT NULL"),
        ("TRUE <> (", "TRUE", ")"),
        ("a OR (", "TRUE", ")"),
    ] {
        let nested = |levels| format!("{}{core}{}", before.repeat(levels), after.repeat(levels));
        assert!(matches(&nested(MAX_NESTING), ""), "{}", nested(1));
        assert_eq!(cause(&nested(MAX_NESTING + 1)), Cause::TooDeep);
        assert_eq!(cause(&nested(2000)), Cause::TooDeep);
    }
    let chain = " = a".repeat(MAX_NESTING / 2);
    assert_eq!(cause(&format!("((a{chain}){chain}) = a")), Cause::TooDeep);
}

#[test]
fn nested_between_evaluates_its_value_once() {
    let levels = MAX_NESTING / 2;
    let nested = format!(
        "{}a{}",
        "-(".repeat(levels),
        ") BETWEEN 1 AND 2".repeat(levels)
    );
    assert!(!matches(&nested, "a=1"));
}

#[test]
fn the_longest_chains_and_lists_need_little_stack() {
    let run = || {
        let any = format!("{}b=1", "a OR ".repeat(MAX_BYTES / 5 - 1));
        assert!(matches(&any, "b=1") && !matches(&any, "b=2"));
        let all = format!("{}b=1", "a=1AND ".repeat(MAX_BYTES / 7 - 1));
        assert!(matches(&all, "a=1;b=1") && !matches(&all, "a=1;b=2"));
        let members: Vec<String> = (0..4500).map(|n| format!("'{n}'")).collect();
        let list = format!("a IN ({})", members.join(","));
        assert!(matches(&list, "a=4499") && !matches(&list, "a=4500"));
    };
    let thread = std::thread::Builder::new().stack_size(128 * 1024);
    thread.spawn(run).unwrap().join().unwrap();
}

#[test]
fn weight_follows_memory() {
    let weight = |expression: &str| Selector::parse(expression).unwrap().weight();
    assert_eq!(weight("TRUE"), 1);
    let text = "x".repeat(25_600);
    assert!((100..110).contains(&weight(&format!("a = '{text}'"))));
    assert!(weight(&format!("a CONTAINS '{text}'")) > 1600);
    assert!(weight(&format!("{}a", "a OR ".repeat(2560))) > 320);
}

fn condition() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "[abc] (=|<>|<|<=|>|>=) ([abc]|-?[12]|1\\.5)",
        "[abc] (NOT )?(CONTAINS|STARTSWITH|ENDSWITH) '[12x]{0,2}'",
        "[abc] (IS NULL|IN \\('1', 'x'\\)|BETWEEN 1 AND [bc2])",
    ];
    leaf.prop_recursive(3, 12, 2, |inner| {
        ("(NOT )?", inner.clone(), "AND|OR", inner).prop_map(|(not, left, connective, right)| {
            format!("{not}({left} {connective} {right})")
        })
    })
}

const PROPERTIES: &str = "([abc]=(1|2|12|1\\.5|x);){0,4}";
const TOKENS: &str = "(a|b|0|1|\\.|e|L|'|'x'|好|=|<|>|-|\\+|\\(|\\)|,|/\\*|\\*/|\n| \
    | NOT | AND | OR | IS | NULL | IN | BETWEEN | CONTAINS | TRUE ){0,12}";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(92),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn connectives_follow_their_truth_tables(
        left in condition(), right in condition(), properties in PROPERTIES,
    ) {
        let sides = (outcome(&left, &properties), outcome(&right, &properties));
        for (connective, decisive) in [("AND", False), ("OR", True)] {
            let expected = match sides {
                (first, _) if first == decisive || first == Stops => first,
                (_, second) if second == decisive || second == Stops => second,
                (Null, _) => Null,
                (_, second) => second,
            };
            let whole = format!("{left} {connective} {right}");
            prop_assert_eq!(outcome(&whole, &properties), expected);
        }
    }

    #[test]
    fn integers_compare_as_integers(value: i32, low: i32, high: i32) {
        let expression = format!("a NOT BETWEEN {low} AND {high}");
        let outside = !(low..=high).contains(&value);
        prop_assert_eq!(matches(&expression, &format!("a={value}")), outside);
    }

    #[test]
    fn any_text_can_be_quoted(text in "['a\\\\\n好/*-]{1,8}") {
        let expression = format!("a = '{}'", text.replace('\'', "''"));
        let (same, longer) = (format!("a={text}"), format!("a={text}'"));
        prop_assert!(matches(&expression, &same) && !matches(&expression, &longer));
    }

    #[test]
    fn needles_agree_with_a_search_for_each(
        needles in prop::collection::vec("[abé]{1,5}", 1..12), text in "[abé]{0,24}",
    ) {
        let expected: Vec<bool> = needles.iter().map(|needle| text.contains(needle)).collect();
        let needles: Vec<Box<str>> = needles.into_iter().map(Into::into).collect();
        prop_assert_eq!(Needles::new(&needles).found_in(&text), expected);
    }

    #[test]
    fn any_input_is_evaluated_or_refused_at_a_place_in_it(
        expression in TOKENS, properties in "[ab1好\u{1}\u{2}]{0,12}",
    ) {
        match Selector::parse(&expression) {
            Ok(selector) => _ = selector.matches(&properties),
            Err(SelectorError::Invalid { character, rest, .. }) => {
                prop_assert_eq!(expression.chars().skip(character - 1).collect::<String>(), rest);
            }
            Err(error) => prop_assert!(matches!(error, SelectorError::Unfinished(_))),
        }
    }
}
