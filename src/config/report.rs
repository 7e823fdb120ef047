//! What loading has to say about a file: warnings, and the faults that stop start-up.

use std::fmt;
use std::path::{Path, PathBuf};

/// Settings that are fit to run with.
#[derive(Debug)]
pub struct Loaded<T> {
    pub config: T,
    pub warnings: Vec<Finding>,
}

/// One warning or fault, shown on one line as `file:line: key: message`.
#[derive(Debug)]
pub struct Finding {
    file: PathBuf,
    line: Option<usize>,
    key: Option<String>,
    message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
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
    file: PathBuf,
    warnings: Vec<Finding>,
    faults: Vec<Finding>,
}

impl Report {
    pub fn new(file: &Path) -> Self {
        Self {
            file: file.to_owned(),
            warnings: Vec::new(),
            faults: Vec::new(),
        }
    }

    pub fn warn(&mut self, line: Option<usize>, key: &str, message: impl Into<String>) {
        self.warnings
            .push(self.finding(line, Some(key), message.into()));
    }

    pub fn fault(&mut self, line: Option<usize>, key: &str, message: impl Into<String>) {
        self.faults
            .push(self.finding(line, Some(key), message.into()));
    }

    pub fn warn_of_file(&mut self, message: &str) {
        self.warnings
            .push(self.finding(None, None, message.to_owned()));
    }

    /// Refuses a file that could not be read as settings at all.
    pub fn refuse_file(self, message: String) -> Faults {
        Faults(vec![self.finding(None, None, message)])
    }

    pub fn has_fault(&self, key: &str) -> bool {
        self.faults
            .iter()
            .any(|fault| fault.key.as_deref() == Some(key))
    }

    pub fn finish<T>(mut self, config: T) -> Result<Loaded<T>, Faults> {
        let position = |finding: &Finding| finding.line.unwrap_or(usize::MAX);
        self.warnings.sort_by_key(position);
        self.faults.sort_by_key(position);
        if self.faults.is_empty() {
            Ok(Loaded {
                config,
                warnings: self.warnings,
            })
        } else {
            Err(Faults(self.faults))
        }
    }

    fn finding(&self, line: Option<usize>, key: Option<&str>, message: String) -> Finding {
        Finding {
            file: self.file.clone(),
            line,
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
