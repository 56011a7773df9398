//! The keys of `fields`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Secret};

/// Selects, drops, casts, masks and renames fields. See [Transforms](transforms.md#fields).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fields {
    /// The fields to keep, in this order. Default: all.
    pub select: Option<Names>,
    /// The fields to remove. Default: none.
    #[serde(default)]
    pub drop: Names,
    /// A type for each field, as in `{ amount = "decimal" }`: `int`, `decimal`, `bool`, `text`, `date`, `timestamp`, or
    /// one of the last two with a pattern, such as `date:%d.%m.%Y`. An empty cell becomes null. Default: none.
    #[serde(default)]
    pub cast: BTreeMap<String, String>,
    /// The decimal separator for `cast`: `.`, or `,` to read `1.234,50`. Default: a point, and a number that could be
    /// read both ways is a bad record.
    pub decimal_mark: Option<DecimalMark>,
    /// A method for each field, as in `{ email = "hash" }`: `hash` (hex HMAC-SHA256 under `mask_key`), `null`, or
    /// `last4` (`*` for all but the last four characters). A record that lacks the field blocks the job, unless the
    /// name ends in `?`. Default: none.
    #[serde(default)]
    pub mask: BTreeMap<String, MaskMethod>,
    /// The secret for `hash`. The same key gives the same hashes, in any table or job.
    pub mask_key: Option<Secret>,
    /// New names, as in `{ old = "new" }`. They are applied last. Default: none.
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
    /// It is the `drop` before a mask, and leaves a record without fields to that.
    #[serde(skip)]
    pub is_before_mask: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MaskMethod {
    Hash,
    Null,
    Last4,
}
