//! The counts as Prometheus wants them: totals that only rise, by label.
//!
//! What only metrics need is counted once somebody watches, and then by atomics alone.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::{Family, Put, Series, Stats};
use crate::store::meters::{Distribution, Histogram};

/// RocketMQ's buckets.
const SIZE_BYTES: [u64; 6] = [1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20];

/// Stands for the names that came after a family was full. No topic or group can have it.
pub const OTHERS: &str = "(other)";

#[derive(Clone, Copy)]
pub enum MessageType {
    Normal,
    Fifo,
    Delay,
    Transaction,
}

const TYPE_NAMES: [&str; 4] = ["normal", "fifo", "delay", "transaction"];

/// Messages and bytes.
pub(super) type ByType = [[AtomicU64; 2]; TYPE_NAMES.len()];

#[derive(Default)]
pub(super) struct Detail {
    sends: OnceLock<Sends>,
    commits: AtomicU64,
    rollbacks: AtomicU64,
}

struct Sends {
    sizes: Histogram,
    times: Histogram,
}

#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub messages: u64,
    pub bytes: u64,
}

pub struct TopicFlow {
    pub topic: String,
    pub message_type: &'static str,
    pub flow: Flow,
}

pub struct GroupFlow {
    pub topic: String,
    pub group: String,
    pub flow: Flow,
}

pub struct Totals {
    pub received: Vec<TopicFlow>,
    pub delivered: Vec<GroupFlow>,
    pub sent_back: Vec<GroupFlow>,
    pub dead_lettered: Vec<GroupFlow>,
    pub failed_sends: u64,
    pub commits: u64,
    pub rollbacks: u64,
    pub message_sizes: Distribution,
    pub send_times: Distribution,
}

fn load(count: &AtomicU64) -> u64 {
    count.load(Ordering::Relaxed)
}

impl Series {
    fn flow(&self) -> Flow {
        let total = self.total();
        Flow {
            messages: total.messages,
            bytes: total.bytes,
        }
    }
}

impl Family {
    /// Holds no lock while it visits.
    fn each(&self, mut visit: impl FnMut(&str, &Series)) {
        let copy = |(name, series): (&String, &Arc<Series>)| (name.clone(), series.clone());
        let mut named: Vec<_> = self.named.read().iter().map(copy).collect();
        named.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        named.iter().for_each(|(name, series)| visit(name, series));
        visit(OTHERS, &self.others);
    }

    fn by_group(&self) -> Vec<GroupFlow> {
        let mut rows = Vec::new();
        self.each(|name, series| {
            // A light queue's name may hold an @, and a group's may not.
            let (topic, group) = name.rsplit_once('@').unwrap_or((OTHERS, OTHERS));
            let (topic, group, flow) = (topic.into(), group.into(), series.flow());
            rows.extend((flow.messages > 0).then_some(GroupFlow { topic, group, flow }));
        });
        rows
    }
}

impl Stats {
    /// Starts the counts that only metrics need.
    pub fn watch(&self) {
        self.sends();
    }

    fn sends(&self) -> &Sends {
        self.detail.sends.get_or_init(|| Sends {
            sizes: Histogram::new(&SIZE_BYTES),
            times: Histogram::of_times(),
        })
    }

    /// `message_type` is asked only if somebody watches.
    pub fn begin_put(&self, topic: &str, message_type: impl Fn() -> MessageType) -> Put {
        let message_type = self.detail.sends.get().map(|_| message_type());
        Put(self.puts.series(topic), Instant::now(), message_type)
    }

    pub(super) fn put_in_detail(&self, put: &Put, messages: usize, bytes: usize) {
        let Put(series, began, Some(message_type)) = put else {
            return;
        };
        let series = series.as_deref().unwrap_or(&self.puts.others);
        let [message_count, byte_count] = &series.1[*message_type as usize];
        message_count.fetch_add(messages as u64, Ordering::Relaxed);
        byte_count.fetch_add(bytes as u64, Ordering::Relaxed);
        let sends = self.sends();
        sends.sizes.record((bytes / messages.max(1)) as u64);
        sends.times.record_time(began.elapsed());
    }

    pub fn dead_lettered(&self, topic: &str, group: &str) {
        let series = self.dead_letters.series(&format!("{topic}@{group}"));
        self.dead_letters.add(series.as_deref(), 1, 0);
    }

    pub fn decided(&self, commits: bool) {
        let count = match commits {
            true => &self.detail.commits,
            false => &self.detail.rollbacks,
        };
        count.fetch_add(1, Ordering::Relaxed);
    }

    /// What this node has received and delivered in all.
    pub fn flows(&self) -> (Flow, Flow) {
        (self.puts.all.flow(), self.gets.all.flow())
    }

    pub fn totals(&self) -> Totals {
        let mut received = Vec::new();
        self.puts.each(|topic, series| {
            for (message_type, counts) in TYPE_NAMES.into_iter().zip(&series.1) {
                let [messages, bytes] = counts.each_ref().map(load);
                received.extend((messages > 0).then(|| TopicFlow {
                    topic: topic.into(),
                    message_type,
                    flow: Flow { messages, bytes },
                }));
            }
        });
        Totals {
            received,
            delivered: self.gets.by_group(),
            sent_back: self.send_backs.by_group(),
            dead_lettered: self.dead_letters.by_group(),
            failed_sends: load(&self.failed_puts),
            commits: load(&self.detail.commits),
            rollbacks: load(&self.detail.rollbacks),
            message_sizes: self.sends().sizes.read(),
            send_times: self.sends().times.read(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::MAX_SERIES;
    use super::*;

    #[tokio::test]
    async fn names_past_the_limit_share_one_series_and_the_sums_hold() {
        let stats = Stats::default();
        stats.watch();
        for number in 0..MAX_SERIES + 5 {
            let topic = format!("%LMQ%a@{number}");
            stats.put(stats.begin_put(&topic, || MessageType::Fifo), 2, 10);
            stats.got(&topic, "G", 1, 5);
        }
        let Totals {
            received,
            delivered,
            ..
        } = stats.totals();
        assert_eq!([received.len(), delivered.len()], [MAX_SERIES + 1; 2]);
        let last = &received[MAX_SERIES];
        assert_eq!(
            (&*last.topic, last.message_type, last.flow.messages),
            (OTHERS, "fifo", 10)
        );
        let names = |at: usize| (&*delivered[at].topic, &*delivered[at].group);
        assert_eq!(names(0), ("%LMQ%a@0", "G"));
        assert_eq!(names(MAX_SERIES), (OTHERS, OTHERS));
        assert_eq!(delivered[MAX_SERIES].flow.bytes, 25);
    }
}
