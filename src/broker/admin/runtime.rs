//! The rows of the runtime information that RocketMQ's tools parse.
//!
//! That request must be answered while a disk hangs, so what needs the disk is sampled beforehand.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Local, NaiveDate};
use tokio::time::sleep;

use crate::broker::Broker;
use crate::env::{Space, blocking};
use crate::protocol::Command;
use crate::store::Directory;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);

/// They describe thread pools and buffers that keelmq lacks, but the exporter fails without them.
const ALWAYS_ZERO: [&str; 10] = [
    "dispatchMaxBuffer",
    "getMessageEntireTimeMax",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "remainTransientStoreBufferNumbs",
    "startAcceptSendRequestTimeStamp",
    "timerOffsetBehind",
];

#[derive(Clone, Copy, Default)]
pub struct Gauges {
    /// Of the log's directories together, and of the store's root.
    space: Option<(Space, Space)>,
    oldest_millis: Option<i64>,
    mornings: Mornings,
}

/// The messages taken and served by the last two local midnights.
#[derive(Clone, Copy, Default)]
struct Mornings {
    day: Option<NaiveDate>,
    today: [u64; 2],
    yesterday: [u64; 2],
}

impl Mornings {
    fn note(&mut self, day: NaiveDate, totals: [u64; 2]) {
        if self.day.is_some_and(|known| known < day) {
            (self.yesterday, self.today) = (self.today, totals);
        }
        self.day = Some(day);
    }
}

fn measure(dir: &Directory) -> io::Result<(Space, Space)> {
    let mut log = Space {
        used: 0,
        available: 0,
    };
    for path in &dir.layout.log_dirs {
        let space = dir.disk.space(path)?;
        log.used += space.used;
        log.available += space.available;
    }
    Ok((log, dir.disk.space(&dir.layout.root)?))
}

fn used_ratio(space: Space) -> String {
    (f64::from(space.used_percent()) / 100.0).to_string()
}

/// The exporter splits these at spaces, and needs a unit.
fn capacity(space: Space) -> String {
    let gib = |bytes: u64| bytes as f64 / f64::from(1 << 30);
    let (total, free) = (gib(space.used + space.available), gib(space.available));
    format!("Total : {total:.1} GiB, Free : {free:.1} GiB.")
}

fn uptime(millis: i64) -> String {
    let seconds = millis.max(0) / 1000;
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    let seconds = seconds % 60;
    format!("[ {days} days, {hours} hours, {minutes} minutes, {seconds} seconds ]")
}

impl Broker {
    pub(in crate::broker) async fn sample_gauges(self: Arc<Self>) {
        let (gauges, mut aged_base) = (&self.admin.gauges, None);
        loop {
            if let Some(now) = DateTime::from_timestamp_millis(self.clock.now_millis()) {
                let (day, totals) = (now.with_timezone(&Local), self.stats.message_totals());
                gauges.lock().mornings.note(day.date_naive(), totals);
            }
            let dir = self.machine.dir().clone();
            if let Ok(space) = blocking(move || measure(&dir)).await {
                gauges.lock().space = Some(space);
            }
            let base = Some(self.machine.base());
            if aged_base != base
                && let Ok(Some(millis)) = self.machine.oldest_entry_millis().await
            {
                gauges.lock().oldest_millis = Some(millis);
                aged_base = base;
            }
            sleep(SAMPLE_INTERVAL).await;
        }
    }

    pub(in crate::broker) fn figures_for_tools(&self) -> Vec<(&'static str, String)> {
        let (now, started) = (self.clock.now_millis(), self.admin.started_millis);
        let (gauges, log) = (*self.admin.gauges.lock(), self.machine.log());
        let (applied, timers, next_due) = {
            let image = self.machine.view();
            let parked = &image.state.parked;
            (image.end, parked.timers.len(), parked.next_due_millis())
        };
        let overdue = next_due.map_or(0, |due| now.saturating_sub(due).max(0));
        let (sends, longest_wait) = self.batcher.waiting_sends();
        let Mornings {
            today, yesterday, ..
        } = gauges.mornings;
        let numbers = [
            ("brokerVersion", Command::success().version.into()),
            ("bootTimestamp", started),
            (
                "earliestMessageTimeStamp",
                gauges.oldest_millis.unwrap_or(started),
            ),
            ("timerReadBehind", overdue / 1000),
        ];
        let counts = [
            ("msgPutTotalTodayMorning", today[0]),
            ("msgGetTotalTodayMorning", today[1]),
            ("msgPutTotalYesterdayMorning", yesterday[0]),
            ("msgGetTotalYesterdayMorning", yesterday[1]),
            ("timerCongestNum", timers as u64),
            ("pageCacheLockTimeMills", log.busy_for().as_millis() as u64),
            (
                "dispatchBehindBytes",
                log.committed().0.saturating_sub(applied.position.0),
            ),
            ("sendThreadPoolQueueSize", sends as u64),
            (
                "sendThreadPoolQueueHeadWaitTimeMills",
                longest_wait.as_millis() as u64,
            ),
            (
                "sendThreadPoolQueueCapacity",
                self.config.max_queued_sends as u64,
            ),
            (
                "pullThreadPoolQueueCapacity",
                self.config.max_open_pulls as u64,
            ),
        ];
        let unsynced = log.end().position.0.saturating_sub(log.synced().0);
        let mut rows = vec![
            ("brokerActive", self.role.borrow().leads().to_string()),
            ("runtime", uptime(now - started)),
            ("remainHowManyDataToFlush", format!("{unsynced} B")),
        ];
        rows.extend(numbers.map(|(key, value)| (key, value.to_string())));
        rows.extend(counts.map(|(key, value)| (key, value.to_string())));
        rows.extend(ALWAYS_ZERO.map(|key| (key, "0".into())));
        if let Some((log, root)) = gauges.space {
            rows.extend([
                ("commitLogDirCapacity", capacity(log)),
                ("commitLogDiskRatio", used_ratio(log)),
                ("consumeQueueDiskRatio", used_ratio(root)),
            ]);
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_are_noted_once_at_each_new_day() {
        let mut mornings = Mornings::default();
        for (day, total) in [(1, 5), (1, 7), (2, 10), (2, 15), (3, 20), (3, 25)] {
            let day = NaiveDate::from_ymd_opt(2025, 1, day).unwrap();
            mornings.note(day, [total, 2 * total]);
        }
        assert_eq!((mornings.yesterday, mornings.today), ([10, 20], [20, 40]));
    }
}
