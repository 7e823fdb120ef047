//! Writing figures in Prometheus's text format.
//!
//! Nothing is registered: each scrape writes what the node counts anyway, so a series goes when
//! its topic or group does.

use std::borrow::Cow;
use std::fmt;
use std::io;

use axum::response::Response;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};

use super::Fault;
use super::visitor::Room;
use crate::store::meters::Distribution;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub type Labels<'a, const N: usize> = [(&'static str, &'a str); N];

pub struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    pub fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.gauges(name, help, [([], value)])
    }

    pub fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Labels<'a, N>, f64)>,
    ) -> fmt::Result {
        let mut metric = (self.0).encode_descriptor(name, help, None, MetricType::Gauge)?;
        (rows.into_iter())
            .try_for_each(|(labels, value)| metric.encode_family(&labels)?.encode_gauge(&value))
    }

    /// The encoder ends a counter's name with `_total`.
    pub fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.counters(name, help, [([], value)])
    }

    pub fn counters<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Labels<'a, N>, u64)>,
    ) -> fmt::Result {
        let mut metric = (self.0).encode_descriptor(name, help, None, MetricType::Counter)?;
        rows.into_iter().try_for_each(|(labels, value)| {
            (metric.encode_family(&labels)?).encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    pub fn histogram(&mut self, name: &str, help: &str, of: &Distribution) -> fmt::Result {
        let mut metric = (self.0).encode_descriptor(name, help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(of.sum, of.count, &of.buckets, None)
    }

    fn process(&mut self) -> fmt::Result {
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        self.gauges(
            "keelmq_build_info",
            "The release that runs.",
            [(version, 1.0)],
        )?;
        if let Some(bytes) = resident_bytes() {
            self.gauge("process_resident_memory_bytes", "Memory in use.", bytes)?;
        }
        let used = clock_gettime(ClockId::ProcessCPUTime);
        let seconds = used.tv_sec as f64 + used.tv_nsec as f64 / 1e9;
        let (name, help) = ("process_cpu_seconds", "Processor time used.");
        let mut metric = (self.0).encode_descriptor(name, help, None, MetricType::Counter)?;
        metric.encode_counter::<NoLabelSet, _, u64>(&seconds, None)
    }
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmRSS:"))?;
    let kib: f64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024.0)
}

struct Writer<F>(F);

impl<F> fmt::Debug for Writer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Writer")
    }
}

impl<F: Fn(&mut Page) -> fmt::Result + Send + Sync + 'static> Collector for Writer<F> {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        (self.0)(&mut page)?;
        page.process()
    }
}

/// Every series gets the `common` labels.
pub async fn respond(
    room: Room,
    common: Vec<(&'static str, String)>,
    write: impl Fn(&mut Page) -> fmt::Result + Send + Sync + 'static,
) -> Result<Response, Fault> {
    let encode = move || {
        let common = common.into_iter();
        let mut registry = Registry::with_labels(common.map(|(a, b)| (Cow::from(a), Cow::from(b))));
        registry.register_collector(Box::new(Writer(write)));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).map_err(io::Error::other)?;
        Ok(text.into_bytes())
    };
    room.fill(CONTENT_TYPE, encode).await
}
