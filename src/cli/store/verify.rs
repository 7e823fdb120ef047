//! `keelmq store verify`: names all that is wrong in a stopped broker's files.

use std::io;

use indicatif::{HumanBytes, ProgressBar};
use serde::Serialize;
use serde_json::json;

use super::{Place, unreadable};
use crate::cli::exit::Exit;
use crate::cli::output::{Format, Row, byte_bar, escape, table};
use crate::server::inspect::{Inspector, Severity};
use crate::state::Outcome;
use crate::store::log::Frame;

/// Later ones are only counted.
const MAX_LISTED: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "\
Checks every checksum, and replays the log. Changes nothing. Exits with 6 if anything is damaged.

Examples:
  keelmq store verify -c broker.conf
  keelmq store verify --dir /mnt/copy/store --json")]
pub struct Args {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Finding {
    kind: &'static str,
    detail: String,
}

impl Row for Finding {
    const HEADINGS: &[&str] = &["KIND", "DETAIL"];

    fn cells(&self) -> Vec<String> {
        vec![self.kind.into(), self.detail.clone()]
    }
}

struct Tally {
    bar: ProgressBar,
    entries: u64,
    findings: Vec<Finding>,
    damaged: u64,
    rebuildable: u64,
}

impl Inspector for Tally {
    fn entry(&mut self, frame: &Frame, _: Option<&[Outcome]>) -> io::Result<()> {
        self.entries += 1;
        self.bar.inc(frame.len());
        Ok(())
    }

    fn finding(&mut self, severity: Severity, fault: io::Error) -> io::Result<()> {
        self.damaged += u64::from(severity == Severity::Damaged);
        self.rebuildable += u64::from(severity == Severity::Rebuildable);
        if self.findings.len() < MAX_LISTED {
            let (kind, detail) = (severity.name(), fault.to_string());
            self.findings.push(Finding { kind, detail });
        }
        Ok(())
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let store = args.place.open()?;
    let mut tally = Tally {
        bar: byte_bar("verifying", store.log_bytes().map_err(unreadable)?),
        entries: 0,
        findings: Vec::new(),
        damaged: 0,
        rebuildable: 0,
    };
    let digest = store.verify(&mut tally).map_err(unreadable)?;
    let (bytes, identity) = (tally.bar.position(), store.identity.to_string());
    tally.bar.finish_and_clear();
    let digest = digest
        .filter(|_| tally.damaged == 0)
        .map(|it| format!("{it:016x}"));
    let whole = json!({
        "identity": identity,
        "entries": tally.entries,
        "log_bytes": bytes,
        "digest": digest,
        "damaged": tally.damaged,
        "rebuildable": tally.rebuildable,
        "findings": tally.findings,
    });
    args.format.print(&whole, || {
        let findings = (!tally.findings.is_empty()).then(|| table(&tally.findings) + "\n");
        let digest = digest.map(|digest| format!(", digest {digest}"));
        format!(
            "{}the store of {}: {} sound entries, {}{}\n",
            findings.unwrap_or_default(),
            escape(identity.as_bytes()),
            tally.entries,
            HumanBytes(bytes),
            digest.unwrap_or_default(),
        )
    })?;
    match (tally.damaged, tally.rebuildable) {
        (0, 0) => Ok(()),
        (0, count) => Err(Exit::Damaged.because(format_args!(
            "found {count} faults, all in files that a broker makes again; no message is lost"
        ))),
        (count, _) => Err(Exit::Damaged.because(format_args!(
            "found {count} faults that only a peer or a backup can mend"
        ))),
    }
}
