//! Sums and rates by name, for RocketMQ's tools.
//!
//! A tool asks one node of a group, so that node adds up what all have counted. With standby
//! routes a tool asks the followers too and adds up their answers, so then only the leader gives any.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{DAY, HOUR, MINUTE, Series, Stats};
use crate::broker::admin::Errand;
use crate::broker::{Broker, Handled};
use crate::protocol::codes::response;
use crate::protocol::{Command, Refusal, clip};
use crate::replication::Standing;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Window {
    sum: u64,
    requests: u64,
    per_second: f64,
}

/// Over a minute, an hour and a day. `None` for a key that has counted nothing.
pub type Windows = Option<[Window; 3]>;

fn windows(series: &Series, in_bytes: bool) -> [Window; 3] {
    [MINUTE, HOUR, DAY].map(|span| {
        let (added, seconds) = series.recent(span);
        let sum = if in_bytes {
            added.bytes
        } else {
            added.messages
        };
        Window {
            sum,
            requests: added.requests,
            per_second: sum as f64 / seconds,
        }
    })
}

fn add(total: &mut Windows, part: Windows) {
    let Some(part) = part else { return };
    for (total, part) in total.get_or_insert_default().iter_mut().zip(part) {
        total.sum = total.sum.saturating_add(part.sum);
        total.requests = total.requests.saturating_add(part.requests);
        total.per_second += part.per_second;
    }
}

impl Stats {
    /// Taken, and served.
    pub fn message_totals(&self) -> [u64; 2] {
        [&self.puts, &self.gets].map(|family| family.all.total().messages)
    }

    /// Pulls a second, with or without messages, over 10 seconds, a minute and 10 minutes.
    pub(super) fn pull_rates(&self) -> String {
        let rate = |seconds| {
            let recent = [&self.gets.all, &self.misses].map(|series| {
                let (added, seconds) = series.recent(Duration::from_secs(seconds));
                added.requests as f64 / seconds
            });
            format!("{:.2}", recent[0] + recent[1])
        };
        [10, 60, 600].map(rate).join(" ")
    }
}

impl Broker {
    pub(in crate::broker) async fn stats_data(&self, request: &Command) -> Handled {
        let (name, key) = (
            request.fields.require("statsName")?,
            request.fields.require("statsKey")?,
        );
        let Some(Some(windows)) = self.group_rates(name, vec![key.into()]).await.pop() else {
            let (name, key) = (clip(name), clip(key));
            let remark = match self.gives_rates() {
                true => format!("there are no statistics {name:?} for {key:?}"),
                false => "with standbyRoutes, only the leader gives statistics".into(),
            };
            return Err(Refusal::new(response::SYSTEM_ERROR, remark));
        };
        let [minute, hour, day] = windows.map(|it| {
            let per_request = it.sum as f64 / it.requests.max(1) as f64;
            json!({"sum": it.sum, "tps": it.per_second, "avgpt": per_request})
        });
        Ok(Command::success()
            .with_json(&json!({"statsMinute": minute, "statsHour": hour, "statsDay": day})))
    }

    /// For each key, a second over the last minute.
    pub(in crate::broker) async fn minute_rates(&self, name: &str, keys: Vec<String>) -> Vec<f64> {
        let rate = |windows: Windows| windows.map_or(0.0, |[minute, ..]| minute.per_second);
        let windows = self.group_rates(name, keys).await;
        windows.into_iter().map(rate).collect()
    }

    fn gives_rates(&self) -> bool {
        !self.config.standby_routes || self.role.borrow().standing != Standing::Follower
    }

    async fn group_rates(&self, name: &str, keys: Vec<String>) -> Vec<Windows> {
        if keys.is_empty() || !self.gives_rates() {
            return vec![None; keys.len()];
        }
        let (mut totals, name) = (self.own_rates(name, &keys), name.to_owned());
        for parts in self.gather::<Vec<_>>(Errand::Rates { name, keys }).await {
            for (total, part) in totals.iter_mut().zip(parts) {
                add(total, part);
            }
        }
        totals
    }

    pub(in crate::broker) fn own_rates(&self, name: &str, keys: &[String]) -> Vec<Windows> {
        let family = match name {
            "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" | "BROKER_PUT_NUMS" => &self.stats.puts,
            "GROUP_GET_NUMS" | "GROUP_GET_SIZE" | "BROKER_GET_NUMS" => &self.stats.gets,
            "SNDBCK_PUT_NUMS" => &self.stats.send_backs,
            _ => return vec![None; keys.len()],
        };
        let in_bytes = name.ends_with("_SIZE");
        let of_key = |key: &String| match name.starts_with("BROKER_") {
            true => (*key == self.config.cluster_name).then(|| windows(&family.all, in_bytes)),
            false => Some(windows(family.named.read().get(key)?, in_bytes)),
        };
        keys.iter().map(of_key).collect()
    }
}
