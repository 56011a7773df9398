//! The keys of `fields`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::Names;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fields {
    /// The fields to keep, in this order. Default: all.
    pub select: Option<Names>,
    /// The fields to remove. Default: none.
    #[serde(default)]
    pub drop: Names,
    /// Field = type: `int`, `decimal`, `bool`, `text`, `date`, `timestamp`, or one of the last two with a
    /// pattern, such as `date:%d.%m.%Y`. An empty cell becomes null. Default: none.
    #[serde(default)]
    pub cast: BTreeMap<String, String>,
    /// `","` reads `1.234,50`. Default: a point, and a number that could be read both ways is a bad record.
    pub decimal_mark: Option<DecimalMark>,
    /// Old name = new name. Applied last. Default: none.
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}
