//! Says why a record does not fit, field by field. The text reaches logs and alerts, so it holds no value of the record.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use tidepoll_base::error::Error;

use super::convert::{Converted, Converter, Fault};

/// A record with a long list may have a fault in each item.
const MOST_FAULTS: usize = 500;
/// Of one fault, whose `enum` or `pattern` may be long.
const MOST_BYTES: usize = 1000;

pub fn describe<'a>(
    converter: &Converter<'_>,
    record: &Converted<'_>,
    errors: impl Iterator<Item = ValidationError<'a>>,
) -> Error {
    let own = converter.respelled.iter().chain(&record.faults);
    let mut faults: Vec<String> = own.clone().map(|Fault { path, what }| format!("{path} {what}")).collect();
    let mut fields: Vec<String> = own.map(|fault| fault.path.clone()).collect();
    for error in errors {
        add(&error, &mut faults, &mut fields);
    }
    let more = faults.len().saturating_sub(MOST_FAULTS);
    faults.truncate(MOST_FAULTS);
    for fault in faults.iter_mut().filter(|fault| fault.len() > MOST_BYTES) {
        fault.replace_range(fault.floor_char_boundary(MOST_BYTES).., "…");
    }
    faults.extend((more > 0).then(|| format!("and {more} more")));
    Error::bad_record(format!("the record does not fit its schema: {}", faults.join("; ")))
        .with_fields(fields)
        .with_help(
            "fix the record or the schema. Numbers such as 1.234,50 and dates such as 1.3.2026 need a `cast` first",
        )
}

fn add(error: &ValidationError<'_>, faults: &mut Vec<String>, fields: &mut Vec<String>) {
    let steps: Vec<String> = error.instance_path().segments().map(|step| step.to_string()).collect();
    let path = steps.join(".");
    let field = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let subject = if path.is_empty() { "the record" } else { &path };
    match error.kind() {
        Kind::Required { property } => fields.push(field(property.as_str().unwrap_or_default())),
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            fields.extend(unexpected.iter().map(|name| field(name)));
        }
        _ => fields.extend((!path.is_empty()).then(|| path.clone())),
    }
    match error.kind() {
        Kind::Required { property } => {
            faults.push(format!("{} is required, and has no value", field(property.as_str().unwrap_or_default())));
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            faults.extend(unexpected.iter().map(|name| format!("{} is not allowed", field(name))));
        }
        Kind::FalseSchema => faults.push(format!("{subject} is not allowed")),
        Kind::Constant { expected_value } => faults.push(format!("{subject} is not {expected_value}")),
        Kind::Enum { options } => faults.push(format!("{subject} is not one of {options}")),
        Kind::Format { format } => faults.push(format!("{subject} does not have the format {format}")),
        Kind::Not { schema } => faults.push(format!("{subject} must not fit {schema}")),
        Kind::PropertyNames { error } => faults.push(format!("a name in {subject} is wrong: {error}")),
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            let choices = context.iter().map(|errors| {
                let mut own = Vec::new();
                errors.iter().for_each(|error| add(error, &mut own, fields));
                own.join(", and ")
            });
            faults.push(format!("{subject} fits none of its choices ({})", choices.collect::<Vec<_>>().join(" | ")));
        }
        _ => {
            let message = error.masked_with(subject).to_string();
            faults.push(if message.contains(subject) { message } else { format!("{subject}: {message}") });
        }
    }
}
