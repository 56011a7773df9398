//! Finds the errors that APIs report in the body of a reply whose status means success.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::{Map, Value};

use super::{boolean, plain_name};

type Fields = Map<String, Value>;

/// These and the lists below are spelled as `plain_name` gives them.
const ERRORS: &[&str] = &[
    "error",
    "errors",
    "haserrors",
    "errorcount",
    "errcode",
    "errorcode",
    "validationerrors",
    "failed",
    "fault",
    "failures",
    "failedcount",
    "failedputcount",
    "failedrecordcount",
    "inserterrors",
    "usererrors",
];
const SUCCESS_FLAGS: &[&str] = &["ok", "success", "successful", "issuccess", "succeeded"];
/// Lists that have an item for each record of a request.
const RESULT_LISTS: &[&str] = &["results", "result", "items", "data", "responses", "compositeresponse", "records"];
/// What a reply may have beside its error, without a sign that it took anything.
const ERROR_DETAILS: &[&str] = &[
    "code",
    "status",
    "statuscode",
    "message",
    "msg",
    "detail",
    "details",
    "description",
    "reason",
    "title",
    "type",
    "warning",
    "extensions",
    "requestid",
    "traceid",
    "timestamp",
    "responsemetadata",
];

/// A quick test that most replies fail, which spares parsing them.
pub fn may_complain(body: &[u8]) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)err|fail|fault|false|\x00|reject|skipped|partial|"(ok|success)"\s*:\s*0|status(_?code)?"\s*:\s*[45]\d\d"#)
            .expect("the pattern is valid")
    });
    WORDS.is_match(body)
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_true) => *is_true,
        Value::Number(code) => code.as_u64() != Some(0),
        Value::String(text) => {
            !matches!(plain_name(text).as_str(), "" | "0" | "false" | "null" | "none" | "ok" | "success" | "noerror")
        }
        Value::Array(items) => items.iter().any(|item| !item.is_null()),
        // Some APIs always have an `error`, whose code says that there is none.
        Value::Object(fields) => {
            fields.get("code").is_none_or(|code| code.is_null() || is_set(code)) && fields.values().any(is_set)
        }
    }
}

/// For OTLP's `partialSuccess`, which is only a warning unless it counts something as rejected.
fn rejects_some(partial: &Value) -> bool {
    let is_count = |(name, count): (&String, &Value)| name.starts_with("rejected") && is_set(count);
    partial.as_object().map_or(partial == true, |fields| fields.iter().any(is_count))
}

/// Whether this field of `holder` says that a request failed.
fn says_failed(name: &str, value: &Value, holder: &Fields) -> bool {
    let is_word =
        |word: &str| matches!(word.to_lowercase().as_str(), "error" | "fail" | "failed" | "failure" | "rejected");
    (ERRORS.contains(&name) && is_set(value))
        || (SUCCESS_FLAGS.contains(&name) && boolean(value) == Some(false))
        || (matches!(name, "ok" | "success") && value.as_u64() == Some(0))
        || (matches!(name, "status" | "statuscode" | "httpstatuscode") && value.as_u64().is_some_and(|code| (400..600).contains(&code)))
        || (name == "partialsuccess" && rejects_some(value))
        // Marketo's word for a record that it has not taken.
        || (name == "status" && value == "skipped" && holder.get("reasons").is_some_and(is_set))
        // Beside an ID it is the status of something that was stored, such as a payment.
        || (name == "status" && value.as_str().is_some_and(is_word) && !holder.contains_key("id"))
}

/// Whether all of the reply is the report of an error.
fn is_only_an_error(reply: &Fields) -> bool {
    let is_empty =
        |value: &Value| value.is_null() || value.as_object().is_some_and(|fields| fields.values().all(Value::is_null));
    reply.iter().all(|(name, value)| {
        let name = plain_name(name);
        is_empty(value)
            || name.starts_with("err")
            || [SUCCESS_FLAGS, ERROR_DETAILS].iter().any(|names| names.contains(&name.as_str()))
    })
}

/// For a source or a lookup: whether the reply is an error, or says that it lacks records. `records` is their path. An
/// empty list beside an error is no proof that there are none.
pub fn reports_error(reply: &Fields, records: &[String]) -> bool {
    let holds_records =
        records.split_first().is_some_and(|(step, rest)| reply.get(step).is_some_and(|value| has_records(value, rest)));
    let names_records = !records.is_empty();
    // Without `records` the reply is the record, and `"success": false` may be one of its fields.
    let is_no_record = names_records || (reply.len() > 1 && is_only_an_error(reply));
    reply.iter().any(|(name, value)| match plain_name(name).as_str() {
        "errors" if holds_records => value.as_array().is_some_and(|all| all.iter().any(|one| spoils(one, records))),
        "error" | "errors" if names_records || name.starts_with('e') => !holds_records && is_set(value),
        "timedout" | "incompleteresults" => names_records && boolean(value) == Some(true),
        "success" if holds_records => boolean(value) == Some(false),
        name => is_no_record && !holds_records && says_failed(name, value, reply),
    })
}

fn has_records(value: &Value, path: &[String]) -> bool {
    match (value, path) {
        (Value::Array(records), []) => !records.is_empty(),
        (Value::Array(items), _) => items.iter().any(|item| has_records(item, path)),
        (_, [step, rest @ ..]) => has_records(&value[step.as_str()], rest),
        _ => false,
    }
}

/// Whether a GraphQL error lies among the records. The server has then put null in place of a record or a value.
fn spoils(error: &Value, records: &[String]) -> bool {
    let (Some(path), [data, records @ ..]) = (error["path"].as_array(), records) else { return false };
    data == "data" && !path.is_empty() && path.iter().filter_map(Value::as_str).zip(records).all(|(a, b)| a == b)
}

/// The fields of a request that would be errors in a reply. An API may answer with the record that it has stored.
#[derive(Default)]
pub struct SentFields(HashSet<(String, String)>);

impl SentFields {
    pub fn add(&mut self, sent: &Value) {
        match sent {
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    let name = plain_name(name);
                    if says_failed(&name, value, &Fields::new()) {
                        self.0.insert((name, Self::spelling(value)));
                    }
                    self.add(value);
                }
            }
            _ => {}
        }
    }

    /// The same for a value and its echo, though the server changed its type or the order of its fields.
    fn spelling(value: &Value) -> String {
        match value {
            Value::String(text) => text.trim().to_lowercase(),
            Value::Array(_) | Value::Object(_) => String::new(),
            other => other.to_string(),
        }
    }

    fn holds(&self, name: &str, value: &Value) -> bool {
        self.0.contains(&(name.to_owned(), Self::spelling(value)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Complaint {
    /// The reply holds an error and nothing else.
    OnlyAnError,
    /// It holds results too.
    WithResults,
}

/// For a sink: whether the reply says that some of the request failed.
pub fn complaint(reply: &Value, sent: &SentFields) -> Option<Complaint> {
    let is_failed = |value: &Value| {
        value.as_object().is_some_and(|fields| {
            fields.iter().any(|(name, value)| {
                let name = plain_name(name);
                says_failed(&name, value, fields) && !sent.holds(&name, value)
            })
        })
    };
    let has_failed_item = |list: &Value| list.as_array().is_some_and(|items| items.iter().any(is_failed));
    let Some(fields) = reply.as_object() else { return has_failed_item(reply).then_some(Complaint::WithResults) };
    if is_failed(reply) {
        return Some(if is_only_an_error(fields) { Complaint::OnlyAnError } else { Complaint::WithResults });
    }
    // Xero names its list after what was sent.
    let is_flagged =
        |list: &Value| list.as_array().is_some_and(|items| items.iter().any(|item| item["HasErrors"] == true));
    let in_results = |(name, list): (&String, &Value)| {
        (RESULT_LISTS.contains(&&*plain_name(name)) || is_flagged(list)) && has_failed_item(list)
    };
    // GraphQL mutations report what is wrong with their input beside their results.
    let in_mutation = |result: &Value| {
        ["userErrors", "errors"]
            .iter()
            .any(|name| is_set(&result[name]) && !sent.holds(&plain_name(name), &result[name]))
    };
    let mutations = reply["data"].as_object().filter(|data| !data.contains_key("id"));
    (fields.iter().any(in_results) || mutations.is_some_and(|results| results.values().any(in_mutation)))
        .then_some(Complaint::WithResults)
}
