//! The time that delays go by.
//!
//! One wrong clock must not deliver messages early. So a wait starts at the later, and ends by
//! the earlier, of this node's clock and the group's median.

use super::Broker;
use crate::replication::Census;

/// The peers' readings are up to a poll old.
const READING_AGE_MILLIS: i64 = 2000;

/// The two middle readings, if a peer has answered.
fn medians(census: &Census) -> Option<(i64, i64)> {
    let mut clocks: Vec<_> = census.heard.iter().map(|it| it.clock_millis).collect();
    clocks.sort_unstable();
    let count = clocks.len();
    (count > 1).then(|| (clocks[(count - 1) / 2], clocks[count / 2]))
}

fn latest(own: i64, census: &Census) -> i64 {
    // The millisecond that the reading names has begun already.
    medians(census)
        .map_or(own, |(_, median)| own.max(median))
        .saturating_add(1)
}

fn earliest(own: i64, census: &Census) -> i64 {
    let bound = |(median, _): (i64, _)| own.min(median.saturating_add(READING_AGE_MILLIS));
    medians(census).map_or(own, bound)
}

impl Broker {
    /// What waits are counted from.
    pub(super) fn latest_millis(&self) -> i64 {
        latest(self.clock.now_millis(), &self.census.borrow())
    }

    /// What is due by this has waited long enough.
    pub(super) fn earliest_millis(&self) -> i64 {
        earliest(self.clock.now_millis(), &self.census.borrow())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replication::Health;

    #[test]
    fn one_wrong_clock_shortens_no_wait_by_more_than_a_poll() {
        let both = |clocks: &[i64]| {
            let health = |&clock_millis: &i64| Health {
                clock_millis,
                ..Health::default()
            };
            let census = Census {
                heard: clocks.iter().map(health).collect(),
                voters: 3,
            };
            (latest(clocks[0], &census), earliest(clocks[0], &census))
        };
        assert_eq!(both(&[50_000]), (50_001, 50_000));
        assert_eq!(both(&[50_000, 49_900, 90_000]), (50_001, 50_000));
        assert_eq!(both(&[90_000, 50_000, 50_000]), (90_001, 52_000));
        assert_eq!(both(&[10_000, 50_000, 50_000]), (50_001, 10_000));
        assert_eq!(both(&[90_000, 50_000]), (90_001, 52_000));
    }
}
