//! The types of `messaging.proto`, and their times.

#![allow(clippy::large_enum_variant, clippy::enum_variant_names)]

use std::time::Duration;

tonic::include_proto!("apache.rocketmq.v2");

pub fn timestamp(millis: i64) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: millis.div_euclid(1000),
        nanos: millis.rem_euclid(1000) as i32 * 1_000_000,
    }
}

pub fn millis(time: prost_types::Timestamp) -> i64 {
    (time.seconds.saturating_mul(1000)).saturating_add(i64::from(time.nanos) / 1_000_000)
}

pub fn duration(span: Duration) -> prost_types::Duration {
    prost_types::Duration {
        seconds: span.as_secs() as i64,
        nanos: span.subsec_nanos() as i32,
    }
}

/// `None` if it is negative.
pub fn span(duration: prost_types::Duration) -> Option<Duration> {
    let nanos = Duration::from_nanos(duration.nanos.try_into().ok()?);
    Some(Duration::from_secs(duration.seconds.try_into().ok()?) + nanos)
}
