//! Results as tables or JSON.
//!
//! Invariant: text from a message or a peer reaches the output only through [`escape`], or as JSON
//! that is escaped as far, so it cannot drive a terminal.

pub mod time;

use std::fmt::{Display, Write};

use comfy_table::presets::NOTHING;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::print;
use crate::protocol::json;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        print(&match self.json {
            true => json_line(value),
            false => text(),
        })
    }

    pub fn print_rows<T: Row>(self, rows: &[T]) -> anyhow::Result<()> {
        self.print(&rows, || table(rows))
    }
}

/// An object of a JSON result, and a line of the table that stands for it.
pub trait Row: Serialize {
    const HEADINGS: &[&str];

    fn cells(&self) -> Vec<String>;
}

pub fn table<T: Row>(rows: &[T]) -> String {
    let headings = T::HEADINGS.iter().map(ToString::to_string).collect();
    align([headings].into_iter().chain(rows.iter().map(Row::cells)))
}

pub fn align(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|text| cell(text)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

/// Never empty, so that a line splits into as many words as there are columns.
pub fn cell(text: &str) -> String {
    match text {
        "" => "-".into(),
        text => escape(text.as_bytes()),
    }
}

pub fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Controls, line separators, and the marks that reorder text.
fn drives_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of harmless text.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match drives_terminal(c) {
                true => text.extend(c.escape_default()),
                false => text.push(c),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// The same, keeping its lines.
pub fn escape_lines(bytes: &[u8]) -> String {
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').map(escape).collect();
    lines.join("\n")
}

/// JSON by itself escapes only the controls of ASCII.
pub fn json_line(value: &impl Serialize) -> String {
    let mut line = String::new();
    for c in json::to_string(value).chars() {
        match drives_terminal(c) {
            true => drop(write!(line, "\\u{:04x}", u32::from(c))),
            false => line.push(c),
        }
    }
    line + "\n"
}

/// Like the next, it is drawn only if standard error is a terminal.
pub fn count_bar(task: impl Into<String>, total: u64) -> ProgressBar {
    bar(
        task.into(),
        total,
        "{prefix} {wide_bar} {human_pos}/{human_len}",
    )
}

pub fn byte_bar(task: impl Into<String>, total: u64) -> ProgressBar {
    let template = "{prefix} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
    bar(task.into(), total, template)
}

fn bar(task: String, total: u64, template: &str) -> ProgressBar {
    ProgressBar::new(total)
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_prefix(escape(task.as_bytes()))
        .with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_readable_and_loses_its_power() {
        let hostile = "\u{1b}[2J\u{7}\r\n\u{7f}\u{9b}\u{202e}\"日本é";
        assert_eq!(
            escape(&[hostile.as_bytes(), b"\xff"].concat()),
            r#"\u{1b}[2J\u{7}\r\n\u{7f}\u{9b}\u{202e}"日本é\xff"#
        );
        let line = json_line(&hostile);
        assert!(!line.trim_end().contains(drives_terminal), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), hostile);
    }
}
