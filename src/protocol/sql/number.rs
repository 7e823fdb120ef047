//! Numbers, with Java's types and Java's rules for reading them from text.

use std::cmp::Ordering;

/// The zero of each run of decimal digits that Java's integer parsers know.
const ZEROS: [u32; 37] = [
    0x0030, 0x0660, 0x06F0, 0x07C0, 0x0966, 0x09E6, 0x0A66, 0x0AE6, 0x0B66, 0x0BE6, 0x0C66, 0x0CE6,
    0x0D66, 0x0DE6, 0x0E50, 0x0ED0, 0x0F20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80,
    0x1A90, 0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0,
    0xFF10,
];

/// `Int` and `Long` differ in the range of the text that can be compared with them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i32),
    Long(i64),
    Double(f64),
}

impl Number {
    /// A literal's type follows from its size alone, whether or not it ends in `L`.
    pub fn integer(value: i64) -> Self {
        i32::try_from(value).map_or(Self::Long(value), Self::Int)
    }

    /// Cannot overflow, because literals have no sign and nothing else is negated.
    pub fn negated(self) -> Self {
        match self {
            Self::Int(value) => Self::Int(-value),
            Self::Long(value) => Self::Long(-value),
            Self::Double(value) => Self::Double(-value),
        }
    }

    /// As in Java's `compareTo`, -0.0 is below 0.0 and NaN is above everything.
    pub fn compare(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.double().total_cmp(&other.double()),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value.into()),
            Self::Long(value) => Some(value),
            Self::Double(_) => None,
        }
    }

    fn double(self) -> f64 {
        match self {
            Self::Int(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::Double(value) => value,
        }
    }
}

/// Reads what `Long.valueOf` reads: a sign and digits of any script, with no spaces.
pub fn read_long(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if digits.is_empty() {
        return None;
    }
    digits.chars().try_fold(0_i64, |sum, character| {
        let code = u32::from(character);
        let zero = ZEROS.iter().find(|&&zero| code.wrapping_sub(zero) < 10)?;
        sum.checked_mul(10)?
            .checked_add(sign * i64::from(code - zero))
    })
}

/// Reads what `Double.valueOf` reads, but for its hexadecimal form.
pub fn read_double(text: &str) -> Option<f64> {
    let text = text.trim_matches(|character| character <= ' ');
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" => Some(f64::NAN.abs()),
        "Infinity" => text.parse().ok(),
        // Rust would take "inf" and "nan" too.
        unsigned if unsigned.starts_with(char::is_alphabetic) => None,
        _ => {
            let bare = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
            bare.parse().ok()
        }
    }
}
