//! From a file's bytes to its `key=value` entries.
//!
//! `java-properties` parses the syntax. It is given tidied lines, because it takes only ASCII
//! blanks for padding and rejects a comment such as `# C:\users`. Each entry keeps its source text,
//! since only that shows whether a `#` was escaped or a backslash was swallowed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::keys;
use super::report::{Place, Report};

/// Over ten times the size of a file that sets every key RocketMQ has.
const MAX_FILE_BYTES: u64 = 256 * 1024;

pub struct Entry {
    pub place: Place,
    pub key: String,
    pub value: String,
    /// The entry as written, continuation lines included.
    source: String,
}

impl Entry {
    /// A value that has no escapes. It is held to the rules of a file, since an env file passes
    /// its comments and quotes on, but only a `#` that starts a word is taken for a comment.
    pub fn verbatim(place: Place, key: &str, value: &str) -> Self {
        let value = value.trim_matches(is_padding);
        let has_comment = value
            .split(is_padding)
            .skip(1)
            .any(|it| it.starts_with('#'));
        let source = value.replace('\\', "\\\\");
        Self {
            place,
            key: key.to_owned(),
            value: value.to_owned(),
            source: if has_comment { source } else { escape(&source) },
        }
    }

    /// The value, unless Java's reading of it is likely to differ from its author's.
    pub fn plain_value(&self) -> Result<&str, String> {
        const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
        let value = self.value.as_str();
        let trailing_comment = self.source.replace("\\#", "").contains(['#', '＃'])
            || value
                .split(is_padding)
                .skip(1)
                .any(|word| word.starts_with("//") || word.starts_with('!'));
        let problem = if trailing_comment {
            "a comment cannot follow a value; move it to a line of its own (a literal # is \\#)"
        } else if value.starts_with(QUOTES) || value.ends_with(QUOTES) {
            "quotes would become part of the value; remove them"
        } else if value.starts_with('=') {
            "the separator is doubled; remove one"
        } else if self.has_stray_backslash() {
            BACKSLASH_ADVICE
        } else if value.contains(|c: char| c.is_control() && c != '\t') {
            "the value holds a control character; retype it"
        } else if has_variable(value) {
            "variables are not expanded; write the value out"
        } else {
            return Ok(value);
        };
        Err(problem.to_owned())
    }

    /// No setting holds a backslash, tab or newline, so any other escape is a mangled path.
    fn has_stray_backslash(&self) -> bool {
        let mut escapes = self.source.split('\\').skip(1);
        escapes.any(|rest| !rest.starts_with(['u', ':', '=', ' ', '#', '!', '\n']))
    }
}

const BACKSLASH_ADVICE: &str =
    "a backslash starts an escape such as \\u00e9; write a path with forward slashes";

/// Writes `value` so that it reads back unchanged.
pub fn escape(value: &str) -> String {
    value.replace('#', "\\#")
}

/// Blanks of any script, and the invisible marks that pasting and concatenating leave behind.
pub fn is_padding(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
}

/// Bytes that are not UTF-8 become U+FFFD, which matters only outside comments.
pub fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!(
            "is over the {} KiB limit for settings",
            MAX_FILE_BYTES / 1024
        ));
    }
    let (text, ..) = UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(
            "holds NUL bytes, like UTF-16 without a byte order mark; save it as UTF-8".into(),
        );
    }
    Ok(text.into_owned())
}

pub fn entries(text: &str, report: &mut Report) -> Vec<Entry> {
    let text = text.replace("\r\n", "\n");
    // The added blank line ends a continuation that the file leaves open.
    let lines: Vec<String> = text.split(['\n', '\r']).chain([""]).map(tidy).collect();
    let tidied = lines.concat();
    let mut entries = Vec::new();
    for parsed in PropertiesIter::new_with_encoding(tidied.as_bytes(), UTF_8) {
        let (line, key, value) =
            match parsed.map(|line| (line.line_number(), line.consume_content())) {
                Ok((line, LineContent::KVPair(key, value))) => (line, key, value),
                Ok((_, LineContent::Comment(_))) => continue,
                Err(error) => {
                    let line = error.line_number().unwrap_or(1);
                    report.fault(
                        Place::Line(line),
                        first_word(&lines[line - 1]),
                        BACKSLASH_ADVICE,
                    );
                    continue;
                }
            };
        let rest = &lines[line - 1..];
        let written = &rest[..rest.iter().take_while(|line| continues(line)).count() + 1];
        let source = written.concat();
        if written[1..].iter().any(|line| looks_like_setting(line)) {
            let message =
                "the final backslash makes the next setting part of this value; remove it";
            report.fault(Place::Line(line), &key, message);
        } else if source.contains(char::REPLACEMENT_CHARACTER) {
            report.fault(
                Place::Line(line),
                &key,
                "holds bytes that are not UTF-8; save the file as UTF-8",
            );
        }
        let value = value.trim_matches(is_padding).to_owned();
        entries.push(Entry {
            place: Place::Line(line),
            key,
            value,
            source,
        });
    }
    entries
}

/// Empties a comment; elsewhere drops the padding at both ends and makes that after the key plain.
fn tidy(line: &str) -> String {
    let line = line.trim_matches(is_padding);
    if line.starts_with(['#', '!']) {
        return "#\n".to_owned();
    }
    let (key, rest) = line.split_at(first_word(line).len());
    let gap = if rest.starts_with(is_padding) {
        " "
    } else {
        ""
    };
    format!("{key}{gap}{}\n", rest.trim_start_matches(is_padding))
}

/// The text before the first separator.
pub fn first_word(line: &str) -> &str {
    let end = line.find(|c| is_padding(c) || c == '=' || c == ':');
    &line[..end.unwrap_or(line.len())]
}

fn looks_like_setting(line: &str) -> bool {
    let word = first_word(line);
    keys::is_rocketmq_key(word) || line[word.len()..].trim_start().starts_with('=')
}

fn continues(line: &str) -> bool {
    line.trim_end()
        .chars()
        .rev()
        .take_while(|&c| c == '\\')
        .count()
        % 2
        == 1
}

/// Finds what a shell, cmd.exe or a template engine should have replaced.
fn has_variable(value: &str) -> bool {
    let starts_name =
        |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || "{(_".contains(c));
    let between_percents = value
        .split('%')
        .nth(1)
        .filter(|_| value.matches('%').count() > 1);
    value.split('$').skip(1).any(starts_name)
        || between_percents.is_some_and(starts_name)
        || value.contains("{{")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_setting_keeps_its_value_and_line_after_any_text(
            before in "[au0=:#! \t\\\\\r\n\u{c}\u{a0}\u{85}\u{feff}界]{0,40}",
            after in "[au0=:#! \t\\\\\r\n\u{c}\u{a0}\u{85}\u{feff}界]{0,40}",
        ) {
            let before = format!("{before}\n\n");
            let text = format!("{before}key=value\n{after}");
            let entries = entries(&text, &mut Report::new(None));
            let found = entries.iter().find(|entry| entry.key == "key");
            let line = before.replace("\r\n", "\n").split(['\r', '\n']).count();
            prop_assert_eq!(found.map(|entry| (&entry.place, entry.plain_value())), Some((&Place::Line(line), Ok("value"))));
        }
    }
}
