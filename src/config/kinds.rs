//! The kinds of value a key can take, each with its reading and its writing.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::report::quote;
use super::syntax::is_padding;

/// RocketMQ keeps most numbers in a Java `int`, and so does its wire protocol.
pub const INT_MAX: u32 = i32::MAX.unsigned_abs();

/// `parse` reads back whatever `show` writes.
pub trait Kind<T> {
    fn parse(&self, text: &str) -> Result<T, String>;
    fn show(&self, value: &T) -> String;
}

pub fn expected(what: impl Display, text: &str) -> String {
    format!("expected {what}, found {}", quote(text))
}

/// The items of a list, split at semicolons or commas of either width.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',', '；', '，'])
        .map(|item| item.trim_matches(is_padding))
        .filter(|item| !item.is_empty())
}

/// One of a few words, in any letter case.
pub struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

/// `yes`, `on` and `1` are refused: they look true, and RocketMQ reads them as false.
pub const FLAG: Choice<bool> = Choice(&[("true", true), ("false", false)]);

impl<T: Copy + PartialEq> Kind<T> for Choice<T> {
    fn parse(&self, text: &str) -> Result<T, String> {
        let found = self
            .0
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<&str> = self.0.iter().map(|&(word, _)| word).collect();
            expected(words.join(" or "), text)
        })
    }

    fn show(&self, value: &T) -> String {
        self.0
            .iter()
            .filter(|(_, choice)| choice == value)
            .map(|&(word, _)| word)
            .collect()
    }
}

/// A whole number between two inclusive bounds.
pub struct Number<T>(pub T, pub T);

impl<T: FromStr + Display + PartialOrd> Kind<T> for Number<T> {
    fn parse(&self, text: &str) -> Result<T, String> {
        let Self(min, max) = self;
        let number = text
            .parse()
            .ok()
            .filter(|number| min <= number && number <= max);
        number.ok_or_else(|| expected(format_args!("a whole number from {min} to {max}"), text))
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }
}

/// A time, written as a bare count of `unit`s.
pub struct Time {
    unit: Duration,
    min: u32,
}

pub const MILLIS: Time = Time {
    unit: Duration::from_millis(1),
    min: 1,
};
pub const MILLIS_OR_ZERO: Time = Time { min: 0, ..MILLIS };
pub const SECONDS: Time = Time {
    unit: Duration::from_secs(1),
    min: 1,
};

impl Kind<Duration> for Time {
    fn parse(&self, text: &str) -> Result<Duration, String> {
        Number(self.min, INT_MAX)
            .parse(text)
            .map(|count| self.unit * count)
    }

    fn show(&self, value: &Duration) -> String {
        (value.as_millis() / self.unit.as_millis()).to_string()
    }
}

/// The name of a cluster, group or region. Names travel inside lists, so they hold no separator.
pub struct Name;

impl Kind<String> for Name {
    fn parse(&self, text: &str) -> Result<String, String> {
        let is_separator = |c: &char| is_padding(*c) || ";,:=\"；，".contains(*c);
        if let Some(separator) = text.chars().find(is_separator) {
            return Err(format!(
                "a name cannot contain {separator:?}, as {} does",
                quote(text)
            ));
        }
        if !(1..=255).contains(&text.len()) {
            return Err(expected("a name of 1 to 255 bytes", text));
        }
        Ok(text.to_owned())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// Text that may be left empty, which means that it is not set.
pub struct OrEmpty<K>(pub K);

impl<K: Kind<String>> Kind<String> for OrEmpty<K> {
    fn parse(&self, text: &str) -> Result<String, String> {
        if text.is_empty() {
            Ok(String::new())
        } else {
            self.0.parse(text)
        }
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// A count of hours, as in RocketMQ, or of the unit that follows it.
pub struct Hours;

const TIME_UNITS: [(char, u64); 4] = [('h', 3600), ('m', 60), ('s', 1), ('d', 86_400)];

impl Kind<Duration> for Hours {
    fn parse(&self, text: &str) -> Result<Duration, String> {
        let lower = text.to_ascii_lowercase();
        let with_unit = TIME_UNITS
            .iter()
            .find_map(|&(unit, seconds)| Some((lower.strip_suffix(unit)?.trim_end(), seconds)));
        let (count, seconds) = with_unit.unwrap_or((text, 3600));
        let count = Number(0, INT_MAX).parse(count).map_err(|_| {
            expected(
                "a whole number of hours, or one that ends in s, m, h or d",
                text,
            )
        })?;
        Ok(Duration::from_secs(u64::from(count) * seconds))
    }

    fn show(&self, value: &Duration) -> String {
        match value.as_secs() {
            seconds if seconds % 3600 == 0 => (seconds / 3600).to_string(),
            seconds if seconds % 60 == 0 => format!("{}m", seconds / 60),
            seconds => format!("{seconds}s"),
        }
    }
}

/// A list of hours of the day, or `*` for all.
pub struct HoursOfDay;

impl Kind<Vec<u32>> for HoursOfDay {
    fn parse(&self, text: &str) -> Result<Vec<u32>, String> {
        if text == "*" {
            return Ok((0..24).collect());
        }
        let hours: Result<std::collections::BTreeSet<_>, _> =
            items(text).map(|hour| Number(0, 23).parse(hour)).collect();
        let hours = hours.ok().filter(|hours| !hours.is_empty());
        Ok(hours
            .ok_or_else(|| expected("hours from 0 to 23, such as 04;16, or *", text))?
            .into_iter()
            .collect())
    }

    fn show(&self, value: &Vec<u32>) -> String {
        if value.len() == 24 {
            return "*".into();
        }
        value
            .iter()
            .map(|hour| format!("{hour:02}"))
            .collect::<Vec<_>>()
            .join(";")
    }
}

/// Times with units, between blanks or list separators.
pub struct DelayLevels;

const MAX_DELAY_LEVELS: usize = 1024;
const DELAY_UNITS: [(&str, u64); 5] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];

impl DelayLevels {
    pub fn usual() -> Vec<Duration> {
        let minutes = (1..=10)
            .chain([20, 30, 60, 120])
            .map(|minutes| minutes * 60);
        let seconds = [1, 5, 10, 30].into_iter().chain(minutes);
        seconds.map(Duration::from_secs).collect()
    }
}

impl Kind<Vec<Duration>> for DelayLevels {
    fn parse(&self, text: &str) -> Result<Vec<Duration>, String> {
        let level = |word: &str| {
            let (count, unit) = word.split_at(word.find(|c: char| !c.is_ascii_digit())?);
            let (_, millis) = DELAY_UNITS
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
            Some(Duration::from_millis(
                u64::from(count.parse::<u32>().ok()?) * millis,
            ))
        };
        let words = items(text).flat_map(|item| item.split(is_padding));
        let levels: Option<Vec<_>> = words.filter(|word| !word.is_empty()).map(level).collect();
        levels
            .filter(|levels| (1..=MAX_DELAY_LEVELS).contains(&levels.len()))
            .ok_or_else(|| {
                let what =
                    format!("1 to {MAX_DELAY_LEVELS} times in ms, s, m, h or d, such as 1s 5s 1m");
                expected(what, text)
            })
    }

    fn show(&self, levels: &Vec<Duration>) -> String {
        let word = |level: &Duration| {
            let millis = level.as_millis() as u64;
            let (name, unit) = DELAY_UNITS
                .iter()
                .find(|(_, unit)| millis.is_multiple_of(*unit))?;
            Some(format!("{}{name}", millis / unit))
        };
        levels.iter().filter_map(word).collect::<Vec<_>>().join(" ")
    }
}
