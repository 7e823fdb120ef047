//! The `keelmq` commands, as a user runs them.

use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;

use crate::common::process::{Process, keelmq};
use crate::common::{DEADLINE, scratch_dir, wait_for};

pub struct Running {
    pub process: Process,
    streams: TempDir,
}

impl Running {
    pub fn start<'a>(args: impl IntoIterator<Item = &'a str>) -> Self {
        Self::spawn(keelmq().args(args))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let streams = scratch_dir();
        let file = |name| File::create(streams.path().join(name)).unwrap();
        let process = Process::spawn(command.stdout(file("out")).stderr(file("err")));
        Self { process, streams }
    }

    /// A client command, patient enough for a busy machine.
    pub fn client(words: &str) -> Self {
        let timeout = format!("--timeout={}", DEADLINE.as_secs());
        Self::start(words.split(' ').chain([timeout.as_str()]))
    }

    pub fn output(&self) -> String {
        self.stream("out")
    }

    pub fn errors(&self) -> String {
        self.stream("err")
    }

    /// Returns its output.
    #[track_caller]
    pub fn succeeds(mut self) -> String {
        assert_eq!(self.exit_code(), Some(0), "{}", self.errors());
        self.output()
    }

    #[track_caller]
    pub fn fails(self, cause: &str) {
        self.exits(1, cause);
    }

    /// Returns its output.
    #[track_caller]
    pub fn exits(mut self, code: i32, cause: &str) -> String {
        assert_eq!(
            self.exit_code(),
            Some(code),
            "{}{}",
            self.output(),
            self.errors()
        );
        assert!(self.errors().contains(cause), "{}", self.errors());
        self.output()
    }

    #[track_caller]
    fn exit_code(&mut self) -> Option<i32> {
        wait_for("the command to end", || {
            self.process.child.try_wait().unwrap()
        })
        .code()
    }

    fn stream(&self, name: &str) -> String {
        fs::read_to_string(self.streams.path().join(name)).unwrap()
    }
}

/// The output of a client command, which must succeed.
#[track_caller]
pub fn run(words: &str) -> String {
    Running::client(words).succeeds()
}

/// The cells under one heading of a printed table.
#[track_caller]
pub fn column<'a>(table: &'a str, heading: &str) -> Vec<&'a str> {
    let mut rows = table.lines().map(str::split_whitespace);
    let index = rows.find_map(|mut cells| cells.position(|cell| cell == heading));
    let index = index.unwrap_or_else(|| panic!("no {heading} in {table}"));
    rows.map(|mut cells| cells.nth(index).unwrap_or_default())
        .collect()
}
