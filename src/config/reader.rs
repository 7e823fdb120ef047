//! Hands the entries of a file and of the environment to the settings tables, and remembers
//! which were asked for. A variable takes the place of the file's line.

use std::collections::BTreeMap;
use std::path::Path;

use super::keys::{self, fold};
use super::kinds::Kind;
use super::report::{Faults, Place, Report};
use super::syntax::{self, Entry};
use super::variables;

pub struct Reader {
    /// The last entry for each key. It has every variable only after `settle_variables`.
    pub entries: BTreeMap<String, Entry>,
    /// By folded key, those variables whose key nobody has asked for yet.
    variables: BTreeMap<String, Entry>,
    /// The keys that this process acts on, whether or not the file sets them.
    pub claimed: Vec<&'static str>,
    pub report: Report,
}

impl Reader {
    pub fn open(path: Option<&Path>) -> Result<Self, Faults> {
        let mut report = Report::new(path);
        let text = match path.map(syntax::read_text).transpose() {
            Ok(text) => text.unwrap_or_default(),
            Err(message) => return Err(report.refuse_file(message)),
        };
        let mut entries = BTreeMap::<_, Entry>::new();
        for entry in syntax::entries(&text, &mut report) {
            // The last line wins, as in RocketMQ, so overrides can be appended to a file.
            if let Some(earlier) = entries.get(&entry.key) {
                let message = format!("set twice; {} replaces {}", entry.place, earlier.place);
                report.warn(entry.place.clone(), &entry.key, message);
                check_override(earlier, &entry, &mut report);
            }
            entries.insert(entry.key.clone(), entry);
        }
        let variables = variables::read(&mut report);
        if path.is_some() && entries.is_empty() && variables.is_empty() {
            report.warn_of_file("sets nothing, so every default applies");
        }
        Ok(Self {
            entries,
            variables,
            claimed: Vec::new(),
            report,
        })
    }

    /// Sets nothing, whatever the environment holds.
    pub fn empty() -> Self {
        Self {
            entries: BTreeMap::new(),
            variables: BTreeMap::new(),
            claimed: Vec::new(),
            report: Report::new(None),
        }
    }

    /// The value given to `key`. An unreadable one is reported and counts as absent, so that
    /// reading can go on to the other faults.
    pub fn get<T>(&mut self, key: &'static str, kind: &impl Kind<T>) -> Option<T> {
        self.claimed.push(key);
        self.take_variable(key);
        let parsed = self
            .entries
            .get(key)?
            .plain_value()
            .and_then(|text| kind.parse(text));
        parsed.map_err(|message| self.fault(key, message)).ok()
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.variables.get(&fold(key)).or(self.entries.get(key))
    }

    pub fn has(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// Whether any key that has been asked for is set.
    pub fn sets_anything(&self) -> bool {
        self.claimed.iter().any(|key| self.has(key))
    }

    /// Changes the default of `key` for every table that reads it.
    pub fn assume(&mut self, key: &str, value: &str) {
        if !self.has(key) {
            let entry = Entry::verbatim(Place::Nowhere, key, value);
            self.entries.insert(key.to_owned(), entry);
        }
    }

    /// Makes an entry of each variable that is left, under its real key if it has one.
    pub fn settle_variables(&mut self) {
        if self.variables.is_empty() {
            return;
        }
        for key in self.claimed.clone().into_iter().chain(keys::of_rocketmq()) {
            self.take_variable(key);
        }
        let unknown = std::mem::take(&mut self.variables).into_values();
        self.entries.extend(unknown.map(|it| (it.key.clone(), it)));
    }

    /// Leaves the variables that no table took to another process, which shares the environment.
    pub fn pass_over_variables(&mut self) {
        self.variables.clear();
    }

    /// Whether all of `keys` were read without fault, so that comparing their values means something.
    pub fn are_sound(&self, keys: &[&str]) -> bool {
        !keys.iter().any(|key| self.report.has_fault(key))
    }

    /// Reports a key's first fault only; later ones follow from it.
    pub fn fault(&mut self, key: &str, message: impl Into<String>) {
        if !self.report.has_fault(key) {
            self.report.fault(self.place_of(key), key, message);
        }
    }

    pub fn warn(&mut self, key: &str, message: impl Into<String>) {
        self.report.warn(self.place_of(key), key, message);
    }

    fn place_of(&self, key: &str) -> Place {
        self.entry(key)
            .map_or(Place::Nowhere, |it| it.place.clone())
    }

    fn take_variable(&mut self, key: &str) {
        let Some(mut entry) = self.variables.remove(&fold(key)) else {
            return;
        };
        key.clone_into(&mut entry.key);
        if let Some(earlier) = self.entries.get(key) {
            check_override(earlier, &entry, &mut self.report);
        }
        self.entries.insert(key.to_owned(), entry);
    }
}

/// Nothing may switch off a protection that an earlier line switches on.
fn check_override(earlier: &Entry, later: &Entry, report: &mut Report) {
    let is_on = |entry: &Entry| {
        ["true", "SYNC_FLUSH", "enforcing", "require"]
            .iter()
            .any(|on| entry.value.eq_ignore_ascii_case(on))
    };
    if is_on(earlier) && !is_on(later) && keys::is_critical(&later.key) {
        let (first, last) = (&earlier.place, &later.place);
        let message = format!("{last} switches off what {first} switches on; remove one of them");
        report.fault(last.clone(), &later.key, message);
    }
}
