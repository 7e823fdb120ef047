//! How much each consumer group reads from disk, and how much it may.
//!
//! A read is cold if it misses the page cache. Read-ahead would hide most misses, so it is off
//! while they are limited.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{Broker, Handled, bad_name, invalid};
use crate::config::BrokerConfig;
use crate::protocol::message::names;
use crate::protocol::{Command, clip};

/// The thresholds are bytes per window, as in RocketMQ.
const WINDOW: Duration = Duration::from_secs(5);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

const MAX_THRESHOLDS: usize = 10_000;

#[derive(Default)]
pub struct ColdReads(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    window_end: Option<Instant>,
    in_window: u64,
    total: u64,
    /// Only groups that exist.
    groups: BTreeMap<String, Reader>,
    thresholds: BTreeMap<String, u64>,
}

struct Reader {
    in_window: u64,
    last_read: Instant,
    first_millis: i64,
    last_millis: i64,
}

impl Inner {
    fn current_window_end(&mut self) -> Instant {
        let now = Instant::now();
        if self.window_end.is_none_or(|end| end <= now) {
            (self.window_end, self.in_window) = (None, 0);
            self.groups.retain(|_, reader| {
                reader.in_window = 0;
                now - reader.last_read < FORGOTTEN_AFTER
            });
        }
        *self.window_end.get_or_insert(now + WINDOW)
    }
}

impl ColdReads {
    /// When the group may next read cold data, unless it may now.
    pub fn throttled_until(&self, config: &BrokerConfig, group: &str) -> Option<Instant> {
        if !config.cold_flow_control {
            return None;
        }
        let mut inner = self.0.lock();
        let end = inner.current_window_end();
        let own = inner.thresholds.get(group).copied();
        let read = inner.groups.get(group).map_or(0, |it| it.in_window);
        let may_borrow = config.cold_adaptive
            && own.is_none()
            && inner.in_window < config.cold_global_bytes / 5 * 4;
        let over = read >= own.unwrap_or(config.cold_group_bytes) && !may_borrow;
        // Each group gets one read a window, however much the others take.
        (read > 0 && (over || inner.in_window >= config.cold_global_bytes)).then_some(end)
    }

    pub fn count(&self, group: &str, bytes: u64, millis: i64) {
        let mut inner = self.0.lock();
        inner.current_window_end();
        inner.in_window += bytes;
        inner.total += bytes;
        let reader = inner.groups.entry(group.into()).or_insert_with(|| Reader {
            in_window: 0,
            last_read: Instant::now(),
            first_millis: millis,
            last_millis: millis,
        });
        reader.in_window += bytes;
        (reader.last_read, reader.last_millis) = (Instant::now(), millis);
    }

    pub fn total_bytes(&self) -> u64 {
        self.0.lock().total
    }
}

impl Broker {
    /// The body holds `group=bytes` lines. They last until this node stops, as in RocketMQ.
    pub(super) fn put_cold_thresholds(&self, request: &Command) -> Handled {
        let lines = java_properties::read(&request.body[..]);
        let mut thresholds = BTreeMap::new();
        for (group, bytes) in lines.map_err(|error| invalid(error.to_string()))? {
            names::check_group(&group).map_err(bad_name)?;
            let bad = |_| invalid(format!("{:?} is not a number of bytes", clip(&bytes)));
            thresholds.insert(group, bytes.trim().parse::<u64>().map_err(bad)?);
        }
        let known = &mut self.cold.0.lock().thresholds;
        let new = thresholds.keys().filter(|it| !known.contains_key(*it));
        if thresholds.is_empty() || known.len() + new.count() > MAX_THRESHOLDS {
            return Err(invalid(format!(
                "from 1 to {MAX_THRESHOLDS} groups may have thresholds"
            )));
        }
        known.extend(thresholds);
        Ok(Command::success())
    }

    pub(super) fn remove_cold_threshold(&self, request: &Command) -> Handled {
        let group = String::from_utf8_lossy(&request.body);
        names::check_group(&group).map_err(bad_name)?;
        self.cold.0.lock().thresholds.remove(&*group);
        Ok(Command::success())
    }

    pub(super) fn cold_report(&self) -> Command {
        let mut inner = self.cold.0.lock();
        inner.current_window_end();
        let row = |reader: &Reader| {
            json!({
                "coldAcc": reader.in_window,
                "createTimeMills": reader.first_millis,
                "lastColdReadTimeMills": reader.last_millis,
            })
        };
        let readers: BTreeMap<_, _> = inner
            .groups
            .iter()
            .map(|(name, it)| (name, row(it)))
            .collect();
        Command::success().with_json(&json!({
            "runtimeTable": readers,
            "configTable": inner.thresholds,
            "cgColdReadThreshold": self.config.cold_group_bytes,
            "globalColdReadThreshold": self.config.cold_global_bytes,
            "globalAcc": inner.in_window,
        }))
    }
}
