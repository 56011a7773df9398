//! The kinds of value that job files share: durations, sizes, secrets, lists and the like.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::{ExposeSecret, SecretString};
use serde::de::{Deserialize, Deserializer, Error as _};

/// Gives a type that is read by hand its schema.
macro_rules! schema {
    ($type:ty, $($json:tt)+) => {
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($($json)+)
            }
        }
    };
}

/// A length of time, such as `250ms`, `5s` or `2h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

schema!(Period, { "type": "string" });

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Scalar(text) = Scalar::deserialize(input)?;
        parse_period(&text).map(Self).ok_or_else(|| {
            D::Error::custom(format!("\"{text}\" is not a duration; write it as \"250ms\", \"5s\" or \"2h\""))
        })
    }
}

pub(super) fn parse_period(text: &str) -> Option<Duration> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
    humantime::parse_duration(text).ok().filter(|period| *period <= LONGEST)
}

/// A number of bytes, such as `64KiB` or `1GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

schema!(Size, { "type": ["string", "integer"] });

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Scalar(text) = Scalar::deserialize(input)?;
        parse_size(&text)
            .map(Self)
            .ok_or_else(|| D::Error::custom(format!("\"{text}\" is not a size; write it as \"64KiB\" or \"1GB\"")))
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_bytes: u64 = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        "tib" => 1 << 40,
        _ => return None,
    };
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    u64::try_from(digits.checked_mul(unit_bytes.into())? / scale).ok()
}

/// A share of a whole, such as `10%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

schema!(Percent, { "type": "string" });

impl Percent {
    pub fn parse(text: &str) -> Option<Self> {
        let share = text.trim().strip_suffix('%')?.trim().parse().ok()?;
        (0.0..=100.0).contains(&share).then_some(Self(share))
    }

    /// Whether `count` is more than this share of `whole`. Exact to a millionth of a percent.
    pub fn is_exceeded(self, count: u64, whole: u64) -> bool {
        u128::from(count) * 100_000_000 > u128::from(whole) * (self.0 * 1e6).round() as u128
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}%", self.0)
    }
}

impl<'de> Deserialize<'de> for Percent {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Scalar(text) = Scalar::deserialize(input)?;
        Self::parse(&text)
            .ok_or_else(|| D::Error::custom(format!("\"{text}\" is not a share; write it as \"10%\", from 0% to 100%")))
    }
}

/// Text that must not be shown: a password, a token, a header, or a URL that may hold one.
#[derive(Clone)]
pub struct Secret(SecretString);

schema!(Secret, { "type": "string" });

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<secret>")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // serde's own message for a wrong type would quote the value.
        String::deserialize(input).map(Self::new).map_err(|_| D::Error::custom("expected text in quotes"))
    }
}

/// Text, a number or a TOML date, as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scalar(pub String);

schema!(Scalar, { "type": ["string", "number"] });

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input)? {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Integer(number) => Ok(Self(number.to_string())),
            toml::Value::Float(number) => Ok(Self(number.to_string())),
            toml::Value::Datetime(time) => Ok(Self(time.to_string())),
            other => Err(D::Error::custom(format!("expected text, a number or a date, not a {}", other.type_str()))),
        }
    }
}

/// One piece of text, or a list of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names(pub Vec<String>);

impl Names {
    /// The columns that `key` lists: at least one, and none twice.
    pub fn distinct(&self, key: &str) -> tidepoll_base::error::Result<Vec<String>> {
        let wrong = |message: String| Err(tidepoll_base::error::Error::setting(key, message));
        if self.0.is_empty() || self.0.iter().any(String::is_empty) {
            return wrong(format!("{key} must name a column"));
        }
        match self.0.iter().enumerate().find(|(at, name)| self.0[..*at].contains(name)) {
            Some((_, name)) => wrong(format!("{key} names \"{name}\" twice")),
            None => Ok(self.0.clone()),
        }
    }
}

schema!(Names, { "type": ["string", "array"], "items": { "type": "string" } });

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let items = match toml::Value::deserialize(input)? {
            toml::Value::Array(items) => items,
            one => vec![one],
        };
        let names: Option<_> = items.iter().map(|item| item.as_str().map(str::to_owned)).collect();
        names.map(Self).ok_or_else(|| D::Error::custom("expected text in quotes, or a list of such texts"))
    }
}
