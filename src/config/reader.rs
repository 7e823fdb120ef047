//! Hands a file's entries to the settings tables, and remembers which were asked for.

use std::collections::BTreeMap;
use std::path::Path;

use super::keys;
use super::kinds::Kind;
use super::report::{Faults, Report};
use super::syntax::{self, Entry};

pub struct Reader {
    /// The last entry for each key in the file.
    pub entries: BTreeMap<String, Entry>,
    /// The keys that this process acts on, whether or not the file sets them.
    pub claimed: Vec<&'static str>,
    pub report: Report,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Faults> {
        let mut report = Report::new(path);
        let text = match syntax::read_text(path) {
            Ok(text) => text,
            Err(message) => return Err(report.refuse_file(message)),
        };
        let mut entries = BTreeMap::new();
        for entry in syntax::entries(&text, &mut report) {
            if let Some(earlier) = entries.get(&entry.key) {
                report_duplicate(earlier, &entry, &mut report);
            }
            entries.insert(entry.key.clone(), entry);
        }
        if entries.is_empty() {
            report.warn_of_file("sets nothing, so every default applies");
        }
        Ok(Self {
            entries,
            claimed: Vec::new(),
            report,
        })
    }

    /// A file that sets nothing.
    pub fn empty() -> Self {
        Self {
            entries: BTreeMap::new(),
            claimed: Vec::new(),
            report: Report::new(Path::new("")),
        }
    }

    /// The value that the file gives `key`. An unreadable one is reported and counts as absent, so
    /// that reading can go on to the other faults.
    pub fn get<T>(&mut self, key: &'static str, kind: &impl Kind<T>) -> Option<T> {
        self.claimed.push(key);
        let parsed = self
            .entries
            .get(key)?
            .plain_value()
            .and_then(|text| kind.parse(text));
        parsed.map_err(|message| self.fault(key, message)).ok()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Whether all of `keys` were read without fault, so that comparing their values means something.
    pub fn are_sound(&self, keys: &[&str]) -> bool {
        !keys.iter().any(|key| self.report.has_fault(key))
    }

    /// Reports a key's first fault only; later ones follow from it.
    pub fn fault(&mut self, key: &str, message: impl Into<String>) {
        if !self.report.has_fault(key) {
            self.report.fault(self.line_of(key), key, message);
        }
    }

    pub fn warn(&mut self, key: &str, message: impl Into<String>) {
        self.report.warn(self.line_of(key), key, message);
    }

    fn line_of(&self, key: &str) -> Option<usize> {
        self.entries.get(key).map(|entry| entry.line)
    }
}

/// The last line wins, as in RocketMQ, so overrides can be appended to a file. The exception is a
/// line that would switch a protection off again.
fn report_duplicate(earlier: &Entry, later: &Entry, report: &mut Report) {
    let is_on = |entry: &Entry| {
        ["true", "SYNC_FLUSH", "enforcing", "require"]
            .iter()
            .any(|on| entry.value.eq_ignore_ascii_case(on))
    };
    let (key, first, last) = (&later.key, earlier.line, later.line);
    if is_on(earlier) && !is_on(later) && keys::is_critical(key) {
        let message =
            format!("line {last} switches off what line {first} switches on; remove one of them");
        report.fault(Some(last), key, message);
    } else {
        report.warn(
            Some(last),
            key,
            format!("set twice; line {last} replaces line {first}"),
        );
    }
}
