//! Counts and rates of what this node has taken and served. They start from zero with it.

mod rates;
pub mod totals;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use tokio::time::{Instant, sleep};

use self::totals::{ByType, Detail, MessageType};
use super::Broker;

/// Of each kind. Further topics and groups are counted together.
const MAX_SERIES: usize = 10_000;
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);
/// How far back each row of samples reaches, and how far apart they are.
const ROWS: [(Duration, Duration); 3] = [
    (MINUTE, Duration::from_secs(10)),
    (HOUR, Duration::from_secs(600)),
    (DAY, HOUR),
];
/// RocketMQ's buckets, each with the milliseconds that it is below.
const LATENCIES: [(&str, u64); 13] = [
    ("[<=0ms]", 1),
    ("[0~10ms]", 10),
    ("[10~50ms]", 50),
    ("[50~100ms]", 100),
    ("[100~200ms]", 200),
    ("[200~500ms]", 500),
    ("[500ms~1s]", 1000),
    ("[1~2s]", 2000),
    ("[2~3s]", 3000),
    ("[3~4s]", 4000),
    ("[4~5s]", 5000),
    ("[5~10s]", 10_000),
    ("[10s~]", u64::MAX),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Tally {
    requests: u64,
    messages: u64,
    bytes: u64,
}

/// Totals as they were, oldest first.
type Row = VecDeque<(Instant, Tally)>;

pub struct Series(Mutex<(Tally, [Row; 3])>, ByType);

impl Default for Series {
    fn default() -> Self {
        let row = || VecDeque::from([(Instant::now(), Tally::default())]);
        let rows = [row(), row(), row()];
        Self(Mutex::new((Tally::default(), rows)), ByType::default())
    }
}

impl Series {
    fn add(&self, messages: usize, bytes: usize) {
        let total = &mut self.0.lock().0;
        total.requests += 1;
        total.messages += messages as u64;
        total.bytes += bytes as u64;
    }

    fn total(&self) -> Tally {
        self.0.lock().0
    }

    fn sample(&self) {
        let (total, rows) = &mut *self.0.lock();
        for (row, (reach, step)) in rows.iter_mut().zip(ROWS) {
            if row.back().is_none_or(|(at, _)| at.elapsed() >= step) {
                row.push_back((Instant::now(), *total));
            }
            while row.get(1).is_some_and(|(at, _)| at.elapsed() >= reach) {
                row.pop_front();
            }
        }
    }

    /// What was added since the last sample that is at least `span` old, and in how many seconds.
    fn recent(&self, span: Duration) -> (Tally, f64) {
        let (now, rows) = &*self.0.lock();
        let row = &rows[ROWS.iter().filter(|&&(reach, _)| reach < span).count()];
        let (at, then) = row
            .iter()
            .rfind(|(at, _)| at.elapsed() >= span)
            .unwrap_or(&row[0]);
        let added = Tally {
            requests: now.requests - then.requests,
            messages: now.messages - then.messages,
            bytes: now.bytes - then.bytes,
        };
        (added, at.elapsed().as_secs_f64().max(1.0))
    }

    /// Over 10 seconds, a minute and 10 minutes.
    fn rates(&self, count: fn(Tally) -> u64) -> String {
        let rate = |seconds| {
            let (added, seconds) = self.recent(Duration::from_secs(seconds));
            format!("{:.2}", count(added) as f64 / seconds)
        };
        [10, 60, 600].map(rate).join(" ")
    }
}

/// A total, and its parts by name.
#[derive(Default)]
struct Family {
    all: Series,
    /// Of the names for which there was no room.
    others: Series,
    named: RwLock<HashMap<String, Arc<Series>>>,
}

impl Family {
    fn series(&self, name: &str) -> Option<Arc<Series>> {
        if let Some(series) = self.named.read().get(name) {
            return Some(series.clone());
        }
        let mut named = self.named.write();
        (named.len() < MAX_SERIES).then(|| named.entry(name.into()).or_default().clone())
    }

    fn add(&self, series: Option<&Series>, messages: usize, bytes: usize) {
        series.unwrap_or(&self.others).add(messages, bytes);
        self.all.add(messages, bytes);
    }

    fn sample(&self) {
        self.all.sample();
        self.named.write().retain(|_, series| {
            series.sample();
            Arc::strong_count(series) > 1 || series.recent(DAY).0.requests > 0
        });
    }
}

#[derive(Default)]
pub struct Stats {
    /// By topic. The other three are by `topic@group`.
    puts: Family,
    gets: Family,
    send_backs: Family,
    dead_letters: Family,
    detail: Detail,
    misses: Series,
    failed_puts: AtomicU64,
    put_latencies: [AtomicU64; LATENCIES.len()],
    slowest_put_millis: AtomicU64,
}

/// A send that is on its way to the log.
pub struct Put(Option<Arc<Series>>, Instant, Option<MessageType>);

impl Stats {
    pub fn put(&self, put: Put, messages: usize, bytes: usize) {
        self.put_in_detail(&put, messages, bytes);
        let Put(series, began, _) = put;
        self.puts.add(series.as_deref(), messages, bytes);
        let millis = began.elapsed().as_millis() as u64;
        let bucket = LATENCIES
            .iter()
            .take_while(|&&(_, below)| millis >= below)
            .count();
        self.put_latencies[bucket].fetch_add(1, Ordering::Relaxed);
        self.slowest_put_millis.fetch_max(millis, Ordering::Relaxed);
    }

    pub fn put_failed(&self) {
        self.failed_puts.fetch_add(1, Ordering::Relaxed);
    }

    pub fn got(&self, topic: &str, group: &str, messages: usize, bytes: usize) {
        let series = self.gets.series(&format!("{topic}@{group}"));
        self.gets.add(series.as_deref(), messages, bytes);
    }

    /// Messages that consumers have got from this node since it started.
    pub fn delivered(&self) -> u64 {
        self.gets.all.total().messages
    }

    pub fn missed(&self) {
        self.misses.add(0, 0);
    }

    pub fn sent_back(&self, topic: &str, group: &str) {
        let series = self.send_backs.series(&format!("{topic}@{group}"));
        self.send_backs.add(series.as_deref(), 1, 0);
    }

    /// Rows of the runtime information, under RocketMQ's names.
    pub fn figures(&self) -> Vec<(&'static str, String)> {
        let (puts, gets) = (&self.puts.all, &self.gets.all);
        let load = |count: &AtomicU64| count.load(Ordering::Relaxed);
        let counts = self.put_latencies.each_ref().map(load);
        let slowest = load(&self.slowest_put_millis);
        let buckets = LATENCIES
            .iter()
            .zip(counts)
            // The exporter reads a Java int.
            .map(|((name, _), count)| format!("{name}:{}", count.min(i32::MAX as u64)));
        let percentile = |per_mille: u64| {
            let (rank, mut seen) = ((counts.iter().sum::<u64>() * per_mille).div_ceil(1000), 0);
            let reached = LATENCIES.iter().zip(counts).find(|(_, count)| {
                seen += count;
                seen >= rank
            });
            reached
                .map_or(0, |(&(_, below), _)| below.min(slowest))
                .to_string()
        };
        let (total, transferred) = (puts.total(), gets.rates(|it| it.messages));
        vec![
            ("putTps", puts.rates(|it| it.messages)),
            ("getFoundTps", gets.rates(|it| it.requests)),
            ("getMissTps", self.misses.rates(|it| it.requests)),
            ("getTotalTps", self.pull_rates()),
            // The first is 4.9's spelling.
            ("getTransferedTps", transferred.clone()),
            ("getTransferredTps", transferred),
            ("putMessageTimesTotal", total.messages.to_string()),
            ("putMessageSizeTotal", total.bytes.to_string()),
            (
                "putMessageAverageSize",
                (total.bytes / total.messages.max(1)).to_string(),
            ),
            ("putMessageFailedTimes", load(&self.failed_puts).to_string()),
            ("msgPutTotalTodayNow", total.messages.to_string()),
            ("msgGetTotalTodayNow", self.delivered().to_string()),
            (
                "putMessageDistributeTime",
                buckets.collect::<Vec<_>>().join(" "),
            ),
            ("putMessageEntireTimeMax", slowest.to_string()),
            ("putLatency99", percentile(990)),
            ("putLatency999", percentile(999)),
        ]
    }
}

impl Broker {
    pub(super) async fn sample_stats(self: Arc<Self>) {
        let stats = &self.stats;
        loop {
            sleep(ROWS[0].1).await;
            stats.misses.sample();
            for family in [
                &stats.puts,
                &stats.gets,
                &stats.send_backs,
                &stats.dead_letters,
            ] {
                family.sample();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_window_forgets_what_is_older_and_an_idle_name_goes() {
        let family = Family::default();
        let pass = async |span: Duration, messages| {
            for _ in 0..span.as_secs() / 10 {
                if messages > 0 {
                    family.add(family.series("T").as_deref(), messages, 0);
                }
                tokio::time::advance(ROWS[0].1).await;
                family.sample();
            }
        };
        pass(2 * HOUR, 50).await;
        assert_eq!(family.all.rates(|it| it.messages), "5.00 5.00 5.00");
        pass(10 * MINUTE, 0).await;
        let sums = [MINUTE, HOUR, DAY].map(|span| family.all.recent(span).0.messages);
        assert_eq!(sums, [0, 5 * 3000, 5 * 7200]);
        assert_eq!(family.named.read().len(), 1);
        pass(DAY + HOUR, 0).await;
        assert_eq!(family.named.read().len(), 0);
    }
}
