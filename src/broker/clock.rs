//! The time that delays go by.
//!
//! One wrong clock must not deliver messages early. So a wait starts at the later, and ends by
//! the earlier, of this node's clock and the group's median.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Broker;
use crate::replication::Census;

/// The peers' readings are up to a poll old when they come.
const READING_AGE_MILLIS: i64 = 2000;

/// The two middle clocks of the last majority that answered, and when that was.
#[derive(Default)]
pub struct GroupTime(Mutex<Option<([i64; 2], Instant)>>);

impl GroupTime {
    fn note(&self, census: &Census) {
        if census.has_majority() {
            let mut clocks: Vec<_> = census.heard.iter().map(|it| it.clock_millis).collect();
            clocks.sort_unstable();
            let middle = [clocks[(clocks.len() - 1) / 2], clocks[clocks.len() / 2]];
            *self.0.lock() = Some((middle, Instant::now()));
        }
    }

    fn middle(&self) -> Option<[i64; 2]> {
        let (middle, at) = (*self.0.lock())?;
        Some(middle.map(|clock| clock.saturating_add(at.elapsed().as_millis() as i64)))
    }

    fn latest(&self, own: i64) -> i64 {
        self.middle().map_or(own, |[_, median]| own.max(median))
    }

    fn earliest(&self, own: i64) -> i64 {
        let bound = |[median, _]: [i64; 2]| own.min(median.saturating_add(READING_AGE_MILLIS));
        self.middle().map_or(i64::MIN, bound)
    }
}

impl Broker {
    pub(super) async fn watch_clocks(self: Arc<Self>) {
        let mut census = self.census.clone();
        loop {
            self.group_time.note(&census.borrow_and_update());
            if census.changed().await.is_err() {
                return;
            }
        }
    }

    /// What waits are counted from: the end of the present millisecond.
    pub(super) fn latest_millis(&self) -> i64 {
        self.by_group_time(GroupTime::latest).saturating_add(1)
    }

    /// What is due by this has waited long enough.
    pub(super) fn earliest_millis(&self) -> i64 {
        self.by_group_time(GroupTime::earliest)
    }

    fn by_group_time(&self, correct: fn(&GroupTime, i64) -> i64) -> i64 {
        let own = self.clock.now_millis();
        match self.census.borrow().voters {
            1 => own,
            _ => correct(&self.group_time, own),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::replication::Health;

    #[tokio::test(start_paused = true)]
    async fn one_wrong_clock_shortens_no_wait_by_more_than_a_poll() {
        let time = GroupTime::default();
        let after_poll = |clocks: &[i64]| {
            let health = |&clock_millis: &i64| Health {
                clock_millis,
                ..Health::default()
            };
            time.note(&Census {
                heard: clocks.iter().map(health).collect(),
                voters: 3,
            });
            (time.latest(clocks[0]), time.earliest(clocks[0]))
        };
        assert_eq!(after_poll(&[50_000]), (50_000, i64::MIN));
        assert_eq!(after_poll(&[50_000, 49_900, 90_000]), (50_000, 50_000));
        assert_eq!(after_poll(&[90_000, 50_000]), (90_000, 52_000));
        assert_eq!(after_poll(&[90_000, 50_000, 50_000]), (90_000, 52_000));
        assert_eq!(after_poll(&[10_000, 50_000, 50_000]), (50_000, 10_000));

        // No peer answers.
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(after_poll(&[90_000]), (90_000, 53_000));
        assert_eq!(after_poll(&[10_000]), (51_000, 10_000));
    }
}
