//! `keelmq store dump`: a stopped broker's log, a line for each message or other operation.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use indicatif::{ProgressBar, ProgressDrawTarget};
use serde::Serialize;

use super::{Place, unreadable};
use crate::cli::exit::Exit;
use crate::cli::messages::shown::{Shown, preview};
use crate::cli::notice;
use crate::cli::output::{Format, byte_bar, cell, json_line, or_blank, time};
use crate::codec::{self, invalid_data};
use crate::protocol::message::record::{self, Record};
use crate::server::inspect::{Inspector, Severity};
use crate::state::{Done, Entry, Members, Outcome};
use crate::store::log::{Frame, Kind};

#[derive(clap::Args)]
#[command(after_help = "\
Each line has a position, term:index, the leader's time and an operation; for a message also
topic/queue@offset and the start of its body. Damage is named and passed over, and queue offsets
are unknown from there on. Changes nothing.

Examples:
  keelmq store dump -c broker.conf | less
  keelmq store dump --dir /mnt/copy/store -t orders --json > orders.jsonl")]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// Only this topic's messages
    #[arg(short, long)]
    topic: Option<String>,
    /// Only from this position in the log on
    #[arg(
        long,
        value_name = "POSITION",
        default_value_t = 0,
        hide_default_value = true
    )]
    from: u64,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Line<'a> {
    position: u64,
    term: u64,
    index: u64,
    time_ms: Option<i64>,
    operation: &'a str,
    /// Why it had no effect.
    skipped: Option<String>,
    message: Option<Shown<'a>>,
}

struct Dumper<'a> {
    args: &'a Args,
    out: BufWriter<StdoutLock<'static>>,
    bar: ProgressBar,
    damaged: u64,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let store = args.place.open()?;
    let mut dumper = Dumper {
        args: &args,
        out: BufWriter::new(io::stdout().lock()),
        bar: byte_bar("dumping", store.log_bytes().map_err(unreadable)?),
        damaged: 0,
    };
    if io::stdout().is_terminal() {
        dumper.bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    store.read_log(&mut dumper)?;
    dumper.out.flush()?;
    match dumper.damaged {
        0 => Ok(()),
        count => Err(Exit::Damaged.because(format_args!("passed over {count} faults"))),
    }
}

impl Inspector for Dumper<'_> {
    fn entry(&mut self, frame: &Frame, outcomes: Option<&[Outcome]>) -> io::Result<()> {
        self.bar.inc(frame.len());
        let payload = frame.payload.bytes();
        match frame.payload.kind {
            _ if frame.end().position.0 <= self.args.from => Ok(()),
            Kind::Blank => self.write(line(frame, "Blank"), None),
            Kind::Membership => {
                let members: Members = codec::decode(payload)?;
                self.write(line(frame, &format!("{members:?}")), None)
            }
            Kind::Data => self.data(frame, outcomes.unwrap_or_default()),
        }
    }

    fn finding(&mut self, severity: Severity, fault: io::Error) -> io::Result<()> {
        self.damaged += u64::from(severity == Severity::Damaged);
        self.out.flush()?;
        self.bar
            .suspend(|| notice(format_args!("{}: {fault}", severity.name())));
        Ok(())
    }
}

fn line<'a>(frame: &Frame, operation: &'a str) -> Line<'a> {
    Line {
        position: frame.position.0,
        term: frame.id.term,
        index: frame.id.index,
        time_ms: None,
        operation,
        skipped: None,
        message: None,
    }
}

impl Dumper<'_> {
    fn data(&mut self, frame: &Frame, outcomes: &[Outcome]) -> io::Result<()> {
        let payload = frame.payload.bytes();
        let entry = Entry::parse(payload)?;
        for (at, (operation, range)) in entry.operations.into_iter().enumerate() {
            let operation = format!("{operation:?}");
            let (mut offset, skipped) = match outcomes.get(at) {
                Some(Ok(Done::Stored(place))) => (Some(place.queue_offset), None),
                Some(Ok(Done::Duplicate(_))) => (None, Some("a duplicate".to_owned())),
                Some(Err(refused)) => (None, Some(refused.to_string())),
                _ => (None, None),
            };
            let line = |position| Line {
                position,
                time_ms: Some(entry.millis),
                skipped: skipped.clone(),
                ..line(frame, &operation)
            };
            if range.is_empty() {
                self.write(line(frame.position.0), None)?;
            }
            let mut position = frame.payload_position().0 + range.start as u64;
            for record in record::split(&payload[range]) {
                let (mut record, bytes) = record.map_err(invalid_data)?;
                record.physical_offset = position;
                self.write(line(position), Some((&record, offset)))?;
                (position, offset) = (position + bytes.len() as u64, offset.map(|it| it + 1));
            }
        }
        Ok(())
    }

    fn write<'a>(
        &mut self,
        mut line: Line<'a>,
        message: Option<(&Record<'a>, Option<u64>)>,
    ) -> io::Result<()> {
        let (wanted, topic) = (self.args.topic.as_deref(), message.map(|(it, _)| it.topic));
        if line.position < self.args.from || (wanted.is_some() && wanted != topic) {
            return Ok(());
        }
        if self.args.format.json {
            line.message = message.map(|(record, offset)| Shown::new(record, None, offset));
            return self.out.write_all(json_line(&line).as_bytes());
        }
        let mut words = vec![
            line.position.to_string(),
            format!("{}:{}", line.term, line.index),
            or_blank(line.time_ms.map(time::show)),
            line.operation.into(),
        ];
        words.extend(line.skipped.map(|cause| format!("(skipped: {cause})")));
        if let Some((record, offset)) = message {
            let offset = offset.map_or("?".into(), |offset| offset.to_string());
            words.push(format!("{}/{}@{offset}", record.topic, record.queue_id));
            words.push(preview(record));
        }
        let words: Vec<_> = words.iter().map(|word| cell(word)).collect();
        writeln!(self.out, "{}", words.join("  "))
    }
}
