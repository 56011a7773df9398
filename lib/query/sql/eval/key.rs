//! Hashes the keys of a join, so that any two values which `=` finds equal have the same hash.
//!
//! How a text is read depends on what it meets: `007` is 7 beside a number, and not beside the text `7`. So the hash goes by
//! the kinds of value that both sides have had. It only finds candidates, and `=` decides.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Error;
use tidepoll_value::{Decimal, Number, TextType, Time};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::value::Value;

// These are stored.
const TEXT: u8 = 1;
const NUMBER: u8 = 2;
const TRUTH: u8 = 4;
const TIME: u8 = 8;
const UUID: u8 = 16;
/// Intervals and times of day.
const DURATION: u8 = 32;

/// The kinds of value that a key has had.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct KeyKinds(u8);

impl KeyKinds {
    #[inline]
    pub fn of(value: &Value<'_>) -> Self {
        Self(match value {
            Value::Null => 0,
            Value::Bool(_) => TRUTH,
            Value::Number(_) | Value::Typed(_, TextType::Number) => NUMBER,
            Value::Time(_) | Value::Typed(_, TextType::Time) => TIME,
            Value::Typed(_, TextType::Uuid) => UUID,
            Value::Interval(_) | Value::Typed(_, TextType::Interval | TextType::TimeOfDay) => DURATION,
            Value::Text(_) | Value::Typed(..) | Value::Json(_) => TEXT,
        })
    }

    #[inline]
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Adds `value` to `seed`. `None` for NULL, which equals nothing.
    #[inline]
    pub fn hash(self, value: &Value<'_>, seed: u64) -> Option<u64> {
        let of_bytes = |bytes: &[u8]| xxh3_64_with_seed(bytes, seed);
        let as_text = || of_bytes(value.text().trim_end_matches(' ').as_bytes());
        if value.is_null() {
            return None;
        }
        Some(match self.0 & !TEXT {
            0 => as_text(),
            kinds if kinds & !(NUMBER | TRUTH) == 0 => {
                let truth = || (kinds & TRUTH != 0).then(|| value.truth().ok().flatten()).flatten();
                let number = match value {
                    Value::Number(number) => Some(number.clone()),
                    other => Number::parse(&other.text()).or_else(|| truth().map(|truth| Number::Int(truth.into()))),
                };
                number.map_or_else(as_text, |number| of_bytes(&plain_digits(&number).to_le_bytes()))
            }
            TIME => micros_of(value).map_or_else(as_text, |micros| of_bytes(&micros.to_le_bytes())),
            UUID => of_bytes(value.text().replace(['-', '{', '}', ' '], "").to_ascii_lowercase().as_bytes()),
            // No one spelling serves these, so all such keys are candidates for each other.
            _ => seed,
        })
    }

    /// A key of these kinds, if they are all of one kind that not every text can be compared with.
    pub fn strict_sample(self) -> Option<Value<'static>> {
        match self.0 {
            NUMBER => Some(Value::int(0)),
            TRUTH => Some(Value::Bool(true)),
            TIME => Some(Value::Typed("2000-01-01T00:00:00".into(), TextType::Time)),
            _ => None,
        }
    }

    pub fn has_text(self) -> bool {
        self.0 & TEXT != 0
    }
}

/// Why `key` cannot be compared with keys such as `sample`, if it is a text that cannot.
pub fn mismatch(key: &Value<'_>, sample: &Value<'_>) -> Option<Error> {
    KeyKinds::of(key).has_text().then(|| key.equals(sample).err()).flatten()
}

/// The same for 1.5 and 1.50.
#[inline]
fn plain_digits(number: &Number) -> i128 {
    let Some(Decimal { mut digits, mut scale }) = number.spelled_decimal() else {
        return number.as_f64().to_bits().into();
    };
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    digits ^ (i128::from(scale) << 120)
}

/// Beside a time, a text such as `2026-03` is the start of that span.
fn micros_of(value: &Value<'_>) -> Option<i64> {
    const START_OF_YEAR: &str = "0000-01-01T00:00:00";
    if let Value::Time(time) = value {
        return Some(time.micros);
    }
    let text = value.text();
    let rest = START_OF_YEAR.get(text.len()..).filter(|_| matches!(text.len(), 4 | 7 | 13));
    let completed = rest.and_then(|rest| Time::parse(&format!("{text}{rest}")).ok().flatten());
    completed.or_else(|| Time::parse(&text).ok().flatten()).map(|time| time.micros)
}
