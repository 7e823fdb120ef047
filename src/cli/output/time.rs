//! Times as people write and read them. Inside, and in JSON, they are milliseconds since 1970.

use chrono::{DateTime, Local, NaiveDateTime, SecondsFormat};

const UNITS: [(char, i64); 4] = [
    ('s', 1000),
    ('m', 60_000),
    ('h', 3_600_000),
    ('d', 86_400_000),
];

/// With the local offset.
pub fn show(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).map_or(millis.to_string(), |time| {
        let local = time.with_timezone(&Local);
        local.to_rfc3339_opts(SecondsFormat::Millis, true)
    })
}

pub fn parse(text: &str) -> Result<i64, String> {
    let text = text.trim();
    let age = UNITS.iter().find_map(|&(unit, millis)| {
        let count: u32 = text.strip_suffix(unit)?.parse().ok()?;
        Some(i64::from(count) * millis)
    });
    let millis = if let Some(age) = age {
        Local::now().timestamp_millis() - age
    } else if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        time.timestamp_millis()
    } else if let Ok(time) = text.replace(' ', "T").parse::<NaiveDateTime>() {
        let time = time.and_local_timezone(Local).single();
        time.ok_or("the clocks changed then; add an offset, such as +02:00")?
            .timestamp_millis()
    } else {
        return Err(
            "expected an age (90s, 15m, 2h, 3d) or a time (2026-03-01T14:30:00, \
                    local unless it ends in Z or an offset)"
                .into(),
        );
    };
    // To a broker, a negative time means the end of a queue.
    Ok(millis.max(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_it_is_shown_or_as_an_age() {
        assert_eq!(parse(&show(1_700_000_000_123)), Ok(1_700_000_000_123));
        assert_eq!(parse("1970-01-01 02:00:01+02:00"), Ok(1000));
        assert_eq!(parse("2026-01-15 12:00:00"), parse("2026-01-15T12:00:00"));
        let before = Local::now().timestamp_millis();
        let now = parse("2h").unwrap() + 7_200_000;
        assert!((before..=Local::now().timestamp_millis()).contains(&now));
        assert_eq!(parse("4000000000d"), Ok(0));
        for wrong in ["", "17", "-1h", "yesterday", "2026-13-01T00:00:00"] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
