//! A message as a line of a table, as a page, and as JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::reader::Pulled;
use crate::cli::output::{Format, align, cell, escape, escape_lines, json_line, or_blank, time};
use crate::protocol::message::compression::{inflate, inflate_start};
use crate::protocol::message::properties::{self, KEYS, RETRY_TOPIC, TAGS, UNIQ_KEY};
use crate::protocol::message::record::{self, Record};

const MAX_INFLATED_BYTES: usize = 64 << 20;
const PREVIEW_BYTES: usize = 60;
const LABEL_BYTES: usize = 32;
const TOPIC_BYTES: usize = 127;

pub fn body<'a>(record: &Record<'a>) -> anyhow::Result<Cow<'a, [u8]>> {
    Ok(inflate(record.body, record.sys_flag, MAX_INFLATED_BYTES)?)
}

pub fn offset_id(record: &Record) -> String {
    let mut id = String::new();
    record::push_offset_id(&mut id, record.store_host, record.physical_offset);
    id
}

fn shortened(bytes: &[u8], limit: usize) -> String {
    if bytes.len() <= limit {
        return escape(bytes);
    }
    let continues_a_character = |&end: &usize| bytes[end] & 0xC0 == 0x80;
    let end = (limit - 3..=limit).rfind(|end| !continues_a_character(end));
    escape(&bytes[..end.unwrap_or(limit)]) + "..."
}

/// The start of the body, on one line.
pub fn preview(record: &Record) -> String {
    match inflate_start(record.body, record.sys_flag, PREVIEW_BYTES) {
        Ok(body) => shortened(&body, PREVIEW_BYTES),
        Err(_) => format!("({} compressed bytes)", record.body.len()),
    }
}

#[derive(Serialize)]
pub struct Shown<'a> {
    id: String,
    unique_key: Option<&'a str>,
    topic: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    broker: Option<&'a str>,
    queue: u32,
    offset: Option<u64>,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    born_ms: i64,
    born_host: String,
    stored_ms: i64,
    retries: i32,
    properties: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "body_base64")]
    Binary(String),
    #[serde(rename = "compressed_base64")]
    Compressed(String),
}

impl<'a> Shown<'a> {
    pub fn new(record: &Record<'a>, broker: Option<&'a str>, offset: Option<u64>) -> Self {
        let property = |name| properties::get(record.properties, name);
        let others = properties::iter(record.properties);
        Self {
            id: offset_id(record),
            unique_key: property(UNIQ_KEY),
            topic: record.topic,
            broker,
            queue: record.queue_id,
            offset,
            tag: property(TAGS),
            keys: property(KEYS)
                .unwrap_or_default()
                .split_whitespace()
                .collect(),
            born_ms: record.born_timestamp,
            born_host: record.born_host.to_string(),
            stored_ms: record.store_timestamp,
            retries: record.reconsume_times,
            properties: others
                .filter(|(name, _)| ![UNIQ_KEY, TAGS, KEYS].contains(name))
                .collect(),
            body: match body(record).map(|body| String::from_utf8(body.into())) {
                Ok(Ok(text)) => Body::Text(text),
                Ok(Err(binary)) => Body::Binary(BASE64_STANDARD.encode(binary.as_bytes())),
                Err(_) => Body::Compressed(BASE64_STANDARD.encode(record.body)),
            },
        }
    }

    pub fn of(message: &'a Pulled) -> anyhow::Result<Self> {
        let (broker, offset) = (Some(message.broker()), Some(message.offset));
        Ok(Self::new(&message.record()?, broker, offset))
    }

    pub fn page(&self) -> String {
        let fields = [
            ("id", self.id.clone()),
            ("unique key", or_blank(self.unique_key)),
            ("topic", self.topic.into()),
            ("broker", or_blank(self.broker)),
            ("queue", self.queue.to_string()),
            ("offset", or_blank(self.offset)),
            ("tag", or_blank(self.tag)),
            ("keys", self.keys.join(" ")),
            (
                "born",
                format!("{} at {}", time::show(self.born_ms), self.born_host),
            ),
            ("stored", time::show(self.stored_ms)),
            ("retries", self.retries.to_string()),
        ];
        let properties = self.properties.iter();
        let properties = properties.map(|(name, value)| ("property", format!("{name}={value}")));
        let rows = fields.into_iter().chain(properties);
        let body = match &self.body {
            Body::Text(text) => escape_lines(text.as_bytes()),
            Body::Binary(encoded) => format!("base64: {encoded}"),
            Body::Compressed(encoded) => format!("compressed, base64: {encoded}"),
        };
        format!(
            "{}\n{body}\n",
            align(rows.map(|(name, value)| vec![name.into(), value]))
        )
    }
}

/// Prints messages as they come, so a column only widens from its first long cell on.
pub struct Printer {
    format: Format,
    limit: u64,
    widths: Vec<usize>,
    pub printed: u64,
}

impl Printer {
    const HEADINGS: [&str; 9] = [
        "STORED", "ID", "TOPIC", "BROKER", "QUEUE", "OFFSET", "TAG", "KEYS", "BODY",
    ];

    pub fn new(format: Format, limit: u64) -> Self {
        Self {
            format,
            limit,
            widths: Self::HEADINGS.map(str::len).into(),
            printed: 0,
        }
    }

    /// Returns whether it takes more.
    pub fn print(&mut self, message: &Pulled) -> anyhow::Result<bool> {
        let text = match self.format.json {
            true => json_line(&Shown::of(message)?),
            false => self.lines(message)?,
        };
        io::stdout().write_all(text.as_bytes())?;
        self.printed += 1;
        Ok(self.printed < self.limit)
    }

    fn lines(&mut self, message: &Pulled) -> anyhow::Result<String> {
        let record = message.record()?;
        let property = |name| properties::get(record.properties, name);
        let label = |name| shortened(property(name).unwrap_or_default().as_bytes(), LABEL_BYTES);
        let cells = [
            time::show(message.stored_millis),
            offset_id(&record),
            // Of a retry or a dead letter, the topic that it first came from says more.
            shortened(
                property(RETRY_TOPIC).unwrap_or(record.topic).as_bytes(),
                TOPIC_BYTES,
            ),
            message.broker().into(),
            record.queue_id.to_string(),
            message.offset.to_string(),
            label(TAGS),
            label(KEYS).replace(' ', ","),
            preview(&record),
        ];
        let cells = cells.map(|text| cell(&text));
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.chars().count().max(*width);
        }
        let line = |cells: [String; 9]| {
            let padded = cells.iter().zip(&self.widths);
            let padded: String = padded
                .map(|(cell, &width)| format!("{cell:width$}  "))
                .collect();
            padded.trim_end().to_owned() + "\n"
        };
        Ok(match self.printed {
            0 => line(Self::HEADINGS.map(String::from)) + &line(cells),
            _ => line(cells),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_ends_between_characters() {
        assert_eq!(shortened("ab日本".as_bytes(), 6), "ab日...");
        assert_eq!(shortened("ab日本".as_bytes(), 8), "ab日本");
        assert_eq!(shortened(&[0x80; 9], 4), r"\x80\x80\x80\x80...");
    }
}
