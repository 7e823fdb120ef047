//! What loading has to say about a file: warnings, and the faults that stop start-up.

use std::fmt;
use std::path::{Path, PathBuf};

/// Settings that are fit to run with.
#[derive(Debug)]
pub struct Loaded<T> {
    pub config: T,
    pub warnings: Vec<Finding>,
}

/// Where a setting was given. The order is that in which findings are listed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Line(usize),
    Variable(String),
    Nowhere,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Variable(name) => write!(f, "{}", clip(name).escape_debug()),
            Self::Nowhere => write!(f, "the default"),
        }
    }
}

/// One warning or fault, shown on one line as `file:line: key: message`, or as
/// `environment: VARIABLE: message`.
#[derive(Debug, PartialEq)]
pub struct Finding {
    file: Option<PathBuf>,
    place: Place,
    key: Option<String>,
    message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, &self.place) {
            (_, Place::Variable(_)) => {
                return write!(f, "environment: {}: {}", self.place, self.message);
            }
            (Some(file), Place::Line(line)) => write!(f, "{}:{line}", file.display())?,
            (Some(file), Place::Nowhere) => write!(f, "{}", file.display())?,
            (None, _) => write!(f, "environment")?,
        }
        if let Some(key) = &self.key {
            write!(f, ": {}", key.escape_debug())?;
        }
        write!(f, ": {}", self.message)
    }
}

/// Every reason why a file was refused, one per line, in the file's order.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Faults(Vec<Finding>);

/// Collects findings, so that one run reports them all.
pub struct Report {
    file: Option<PathBuf>,
    warnings: Vec<Finding>,
    faults: Vec<Finding>,
}

impl Report {
    pub fn new(file: Option<&Path>) -> Self {
        Self {
            file: file.map(Path::to_owned),
            warnings: Vec::new(),
            faults: Vec::new(),
        }
    }

    pub fn warn(&mut self, place: Place, key: &str, message: impl Into<String>) {
        self.warnings
            .push(self.finding(place, Some(key), message.into()));
    }

    pub fn fault(&mut self, place: Place, key: &str, message: impl Into<String>) {
        self.faults
            .push(self.finding(place, Some(key), message.into()));
    }

    pub fn warn_of_file(&mut self, message: &str) {
        self.warnings
            .push(self.finding(Place::Nowhere, None, message.to_owned()));
    }

    /// Refuses a file that could not be read as settings at all.
    pub fn refuse_file(self, message: String) -> Faults {
        Faults(vec![self.finding(Place::Nowhere, None, message)])
    }

    pub fn has_fault(&self, key: &str) -> bool {
        self.faults
            .iter()
            .any(|fault| fault.key.as_deref() == Some(key))
    }

    pub fn finish<T>(mut self, config: T) -> Result<Loaded<T>, Faults> {
        self.warnings.sort_by(|a, b| a.place.cmp(&b.place));
        self.faults.sort_by(|a, b| a.place.cmp(&b.place));
        // A broker and its embedded name server read some keys alike.
        self.warnings.dedup();
        if self.faults.is_empty() {
            Ok(Loaded {
                config,
                warnings: self.warnings,
            })
        } else {
            Err(Faults(self.faults))
        }
    }

    fn finding(&self, place: Place, key: Option<&str>, message: String) -> Finding {
        Finding {
            file: self.file.clone(),
            place,
            key: key.map(clip),
            message,
        }
    }
}

/// A user's text as a message may show it: short, quoted and on one line.
pub fn quote(text: &str) -> String {
    format!("{:?}", clip(text))
}

fn clip(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
