//! A run's figures. The fields are the JSON output.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use indicatif::HumanCount;
use serde::Serialize;

use super::tally::{Clock, Nanos, Tally};
use crate::cli::output::align;

#[derive(Serialize)]
pub struct Report {
    pub window: Window,
    pub send: Option<Flow>,
    pub consume: Option<Flow>,
    /// Parked when the window ended.
    pub held_pulls: usize,
    pub reconnects: u64,
    pub leader_changes: u64,
    pub cpu: Cpu,
    pub verify: Option<Verification>,
}

#[derive(Serialize)]
pub struct Window {
    start_unix: f64,
    end_unix: f64,
    seconds: f64,
}

#[derive(Serialize)]
pub struct Flow {
    messages: u64,
    bytes: u64,
    messages_per_second: f64,
    bytes_per_second: f64,
    latency_ms: Option<Latency>,
    failed: u64,
    failures: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
    samples: u64,
}

/// This process's own, within the window.
#[derive(Serialize)]
pub struct Cpu {
    seconds: f64,
    micros_per_message: Option<f64>,
}

#[derive(Serialize)]
pub struct Verification {
    pub acknowledged: u64,
    pub missing: u64,
}

impl Window {
    pub fn new(clock: &Clock, span: Range<Nanos>) -> Self {
        Self {
            start_unix: clock.unix(span.start).as_secs_f64(),
            end_unix: clock.unix(span.end).as_secs_f64(),
            seconds: Duration::from_nanos(span.end - span.start).as_secs_f64(),
        }
    }
}

impl Flow {
    pub fn new(tally: &Tally, window: &Window) -> Self {
        let millis = |quantile| tally.latencies.value_at_quantile(quantile) as f64 / 1e6;
        let failures = tally.faults.iter();
        Self {
            messages: tally.messages,
            bytes: tally.bytes,
            messages_per_second: tally.messages as f64 / window.seconds,
            bytes_per_second: tally.bytes as f64 / window.seconds,
            latency_ms: (!tally.latencies.is_empty()).then(|| Latency {
                p50: millis(0.5),
                p90: millis(0.9),
                p99: millis(0.99),
                p999: millis(0.999),
                max: millis(1.0),
                samples: tally.latencies.len(),
            }),
            failed: tally.faults.values().sum(),
            failures: failures
                .map(|(fault, &count)| (fault.to_string(), count))
                .collect(),
        }
    }

    fn row(&self, name: &str) -> Vec<String> {
        let mut row = vec![
            name.into(),
            HumanCount(self.messages).to_string(),
            HumanCount(self.messages_per_second.round() as u64).to_string(),
            format!("{:.1}", self.bytes_per_second / f64::from(1 << 20)),
        ];
        row.extend(match &self.latency_ms {
            Some(it) => [it.p50, it.p90, it.p99, it.p999, it.max].map(|ms| format!("{ms:.2}")),
            None => ["-"; 5].map(String::from),
        });
        row.push(HumanCount(self.failed).to_string());
        row
    }
}

impl Cpu {
    pub fn new(spent: Duration, messages: u64) -> Self {
        let seconds = spent.as_secs_f64();
        Self {
            seconds,
            micros_per_message: (messages > 0).then(|| seconds * 1e6 / messages as f64),
        }
    }
}

impl Report {
    pub fn table(&self) -> String {
        let headings = "FLOW MESSAGES MSG/S MIB/S P50 P90 P99 P99.9 MAX FAILED";
        let mut rows = vec![headings.split(' ').map(String::from).collect()];
        let mut notes = vec![format!(
            "Measured for {:.2} s; latencies are in milliseconds.",
            self.window.seconds
        )];
        for (name, flow) in [("send", &self.send), ("consume", &self.consume)] {
            let Some(flow) = flow else { continue };
            rows.push(flow.row(name));
            for (cause, &count) in &flow.failures {
                notes.push(format!("Failed to {name}, {cause}: {}.", HumanCount(count)));
            }
        }
        if self.held_pulls > 0 {
            notes.push(format!("Held pulls: {}.", self.held_pulls));
        }
        if self.reconnects + self.leader_changes > 0 {
            notes.push(format!(
                "Reconnections: {}. Leader changes: {}.",
                self.reconnects, self.leader_changes
            ));
        }
        if let Some(micros) = self.cpu.micros_per_message {
            notes.push(format!(
                "This command used {micros:.2} µs of CPU per message."
            ));
        }
        if let Some(verify) = &self.verify {
            notes.push(format!(
                "Read back: {} acknowledged, {} missing.",
                HumanCount(verify.acknowledged),
                HumanCount(verify.missing)
            ));
        }
        format!("{}\n{}\n", align(rows), notes.join("\n"))
    }
}
