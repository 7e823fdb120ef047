//! Deleting old messages. The leader decides, and the decision goes through the log, so every
//! replica keeps the same messages.

use std::sync::Arc;

use chrono::{DateTime, Local, Timelike};
use tokio::time::{sleep, timeout};

use super::Broker;
use crate::codec;
use crate::config::BrokerConfig;
use crate::replication::Census;
use crate::state::{AnchorMark, Operation};

/// Keeps anchors to about 2% of the log.
const LOG_BYTES_PER_ANCHOR_BYTE: u64 = 50;
const CHECK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(250);

#[derive(Debug, PartialEq, Eq)]
enum Trim {
    Expired(u64),
    Forced(u64),
}

/// Ages are taken at their lowest: an anchor has the time of the fastest clock, and is judged
/// by the slowest. So one wrong clock can delay a deletion but not hasten it.
fn choose_trim(
    config: &BrokerConfig,
    anchors: &[AnchorMark],
    census: &Census,
    asked: bool,
    hour_at: impl Fn(i64) -> u32,
) -> Option<Trim> {
    let now = census
        .heard
        .iter()
        .map(|health| health.clock_millis)
        .min()?;
    let used = census.fullest_percent();
    let reserved = config.retention.as_millis() as i64;
    let expired = anchors
        .iter()
        .take_while(|mark| now.saturating_sub(mark.millis) >= reserved)
        .last();
    let due =
        asked || config.delete_hours.contains(&hour_at(now)) || used > config.disk_clean_percent;
    // One node that something else has filled must not cost the others their messages.
    let forced = config.clean_forcibly && census.needed_percent() > config.disk_force_percent;
    match expired {
        Some(mark) if due || forced => Some(Trim::Expired(mark.end.index())),
        _ => anchors
            .first()
            .filter(|_| forced)
            .map(|mark| Trim::Forced(mark.end.index())),
    }
}

fn local_hour(millis: i64) -> u32 {
    DateTime::from_timestamp_millis(millis).map_or(0, |time| time.with_timezone(&Local).hour())
}

impl Broker {
    /// Marks an anchor soon after the log rolls to a new segment, which lets the older ones go.
    pub(super) async fn mark_anchors(self: Arc<Self>) {
        let mut spacing = 0;
        loop {
            sleep(CHECK_INTERVAL).await;
            let Some(census) = self.leaders_census() else {
                continue;
            };
            let (last, end) = {
                let image = self.machine.view();
                let last = image
                    .state
                    .anchors
                    .last()
                    .map_or(image.state.trimmed, |mark| mark.end);
                (last.position, image.end.position)
            };
            if self.machine.log().newest_segment() <= last || end - last < spacing {
                continue;
            }
            let state = self.machine.view().state.clone();
            let size = tokio::task::spawn_blocking(move || codec::encoded_len(&state)).await;
            spacing = LOG_BYTES_PER_ANCHOR_BYTE * size.unwrap_or(0) as u64;
            let millis = census.heard.iter().map(|health| health.clock_millis).max();
            if let Some(millis) = millis.filter(|_| end - last >= spacing) {
                // A failure is made good on the next round, here or on the next leader.
                let _ = self.change(Operation::Anchor { millis }).await;
            }
        }
    }

    pub(super) async fn trim_log(self: Arc<Self>) {
        loop {
            let asked = timeout(self.config.clean_interval, self.admin.expire_now.notified());
            let asked = asked.await.is_ok();
            let Some(census) = self.leaders_census() else {
                continue;
            };
            let (anchors, trimmed) = {
                let state = &self.machine.view().state;
                (state.anchors.clone(), state.trimmed)
            };
            let index = match choose_trim(&self.settings(), &anchors, &census, asked, local_hour) {
                Some(Trim::Expired(index)) => index,
                // The space of the last trim may not have come back yet.
                Some(Trim::Forced(_))
                    if self.machine.base() == trimmed && self.machine.log().start() != trimmed =>
                {
                    continue;
                }
                Some(Trim::Forced(index)) => {
                    if !self.trims_can_free_space().await {
                        continue;
                    }
                    let used = census.needed_percent();
                    tracing::warn!(
                        "deleting messages before fileReservedTime: a disk is {used}% full (cleanFileForciblyEnable)"
                    );
                    index
                }
                None => continue,
            };
            let forced = self.config.clean_forcibly
                && census.needed_percent() > self.config.disk_force_percent;
            self.trim_to(&anchors, index, forced).await;
        }
    }

    /// While messages wait, goes anchor by anchor, so that few lie in the log twice at a time.
    async fn trim_to(&self, anchors: &[AnchorMark], index: u64, forced: bool) {
        let any_waiting = self.machine.view().state.parked.all().next().is_some();
        let first = if any_waiting { 0 } else { index };
        for mark in anchors
            .iter()
            .filter(|mark| (first..=index).contains(&mark.end.index()))
        {
            let trim = Operation::Trim {
                index: mark.end.index(),
            };
            if !self.carry_past(mark.end.position, forced).await || self.change(trim).await.is_err()
            {
                return;
            }
        }
    }

    /// If most of the log is messages that wait, a trim would only copy them round.
    async fn trims_can_free_space(&self) -> bool {
        let (parked, kept) = {
            let image = self.machine.view();
            (
                image.state.parked.clone(),
                image.end.position - image.state.trimmed.position,
            )
        };
        let sum = move || parked.all().map(|(_, it)| u64::from(it.len)).sum::<u64>();
        tokio::task::spawn_blocking(sum)
            .await
            .is_ok_and(|waiting| waiting <= kept / 2)
    }

    fn leaders_census(&self) -> Option<Census> {
        let census = self.replicator.census().borrow().clone();
        (self.replicator.role().borrow().leads() && census.has_majority()).then_some(census)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replication::Health;
    use crate::store::log::{Boundary, EntryId, Position};

    const HOUR: i64 = 3_600_000;

    fn choose(settings: &str, nodes: &[(i64, u8)]) -> Option<Trim> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, settings).unwrap();
        let config = BrokerConfig::load(file.path()).unwrap().config;
        let mark = |index: u64| AnchorMark {
            end: Boundary {
                after: Some(EntryId { term: 1, index }),
                position: Position(index),
            },
            millis: index as i64 * HOUR,
        };
        let health = |&(hours, disk_used_percent): &(i64, u8)| Health {
            clock_millis: hours * HOUR,
            disk_used_percent,
            ..Health::default()
        };
        let census = Census {
            heard: nodes.iter().map(health).collect(),
            voters: nodes.len(),
        };
        choose_trim(
            &config,
            &[mark(1), mark(4), mark(30)],
            &census,
            false,
            |millis| (millis / HOUR % 24) as u32,
        )
    }

    #[test]
    fn expired_messages_go_at_the_hour_or_when_a_disk_fills() {
        assert_eq!(choose("", &[(76, 10)]), Some(Trim::Expired(4)));
        assert_eq!(choose("", &[(77, 75)]), None);
        assert_eq!(choose("", &[(77, 10), (77, 76)]), Some(Trim::Expired(4)));
        assert_eq!(
            choose("fileReservedTime=30m\ndeleteWhen=*", &[(2, 10)]),
            Some(Trim::Expired(1))
        );
    }

    #[test]
    fn unexpired_messages_go_only_by_force_and_oldest_first() {
        assert_eq!(choose("", &[(52, 85)]), None);
        assert_eq!(choose("", &[(52, 86)]), Some(Trim::Forced(1)));
        assert_eq!(choose("", &[(52, 10), (52, 100), (52, 10)]), None);
        assert_eq!(
            choose("", &[(52, 10), (52, 100), (52, 86)]),
            Some(Trim::Forced(1))
        );
        assert_eq!(choose("cleanFileForciblyEnable=false", &[(52, 99)]), None);
    }

    #[test]
    fn a_fast_clock_deletes_nothing() {
        assert_eq!(choose("deleteWhen=*", &[(1000, 10), (31, 10)]), None);
    }
}
