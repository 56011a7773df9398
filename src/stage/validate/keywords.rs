//! Refuses a schema that checks less than it seems to. The standard passes over a keyword that it does not know, so that
//! schemas can carry notes, and a slip would let every record through.

use std::collections::BTreeSet;

use serde_json::Value;
use tidepoll_base::error::{Error, Result};

/// Those of any draft that can make a record fail.
const CHECKS: &str = "$ref $dynamicRef $recursiveRef allOf anyOf oneOf not if then else type enum const format \
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern \
    items prefixItems additionalItems unevaluatedItems minItems maxItems uniqueItems contains minContains maxContains \
    required properties patternProperties additionalProperties unevaluatedProperties propertyNames minProperties \
    maxProperties dependencies dependentRequired dependentSchemas";

/// `unknown` are the keys of all subschemas that their drafts do not know.
pub fn check(root: &Value, unknown: &BTreeSet<String>) -> Result<()> {
    let is_check = |keyword: &str| CHECKS.split(' ').any(|check| check == keyword);
    for keyword in unknown {
        let help = match CHECKS.split(' ').find(|check| is_slip(keyword, check)) {
            _ if is_check(keyword) => "the draft in `$schema` does not have it yet: name a later one".to_owned(),
            Some(meant) => format!("did you mean \"{meant}\"? If it is only a note, put \"x-\" before it"),
            None => continue,
        };
        return Err(Error::invalid(format!("the keyword \"{keyword}\" would check nothing")).with_help(help));
    }
    if root.as_object().is_some_and(|root| !root.is_empty() && !root.keys().any(|keyword| is_check(keyword))) {
        return Err(Error::invalid(
            "this schema checks nothing, as its top level has no keyword of JSON Schema that would",
        )
        .with_help("list the fields under \"properties\", or name the part that applies with \"$ref\""));
    }
    Ok(())
}

/// Notes such as `dtype`, `@type` and `note` are none.
fn is_slip(keyword: &str, check: &str) -> bool {
    let (own, meant) = (keyword.to_lowercase(), check.trim_start_matches('$').to_lowercase());
    let most = usize::from(meant.len() > 3);
    own.chars().next() == meant.chars().next()
        && strsim::damerau_levenshtein(&own.replace(['_', '-'], ""), &meant) <= most
}

/// A format of another standard, such as OpenAPI's `int32`, is let through.
pub fn check_formats(formats: &[String], known: &[&str]) -> Result<()> {
    let letters = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "").replace("url", "uri");
    for format in formats.iter().filter(|format| !known.contains(&format.as_str())) {
        if let Some(meant) = known.iter().find(|name| letters(name) == letters(format)) {
            return Err(Error::invalid(format!("the format \"{format}\" would check nothing"))
                .with_help(format!("did you mean \"{meant}\"?")));
        }
    }
    Ok(())
}
