//! What `ok`, `next_page` and `update` make of a reply. A reply that reports an error gives nothing else.

use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_query::jq::Jq;

use super::envelope::Envelope;
use super::rules::{reads_headers, reads_one_page};
use crate::connector::http::settings::HttpSource;

const VARIABLES: [&str; 5] = ["watermark", "page", "url", "body", "headers"];

/// The JSON of each of `VARIABLES`.
pub type Variables = [String; 5];

struct Expression {
    key: &'static str,
    jq: Jq,
    reads_headers: bool,
}

impl Expression {
    /// Its last value. `None` if the reply has no JSON, and nothing else that it reads.
    fn evaluate(&self, json: Option<&str>, variables: &Variables) -> Result<Option<Value>> {
        let Some(json) = json.or(self.reads_headers.then_some("null")) else { return Ok(None) };
        let outputs = self.jq.run(json, &variables.each_ref().map(String::as_str));
        let last = outputs.map_err(|error| error.at(format!("`{}`", self.key)))?.pop();
        last.map_or(Ok(Value::Null), |json| serde_json::from_str(&json)).map(Some).map_err(|error| self.gave(error))
    }

    /// `None` for null, false and empty text.
    fn as_text(&self, value: Value) -> Result<Option<String>> {
        match value {
            Value::Null | Value::Bool(false) => Ok(None),
            Value::String(text) => Ok(Some(text).filter(|text| !text.is_empty())),
            Value::Number(number) => Ok(Some(number.to_string())),
            _ => Err(self.gave("neither text, a number nor null")),
        }
    }

    fn gave(&self, what: impl std::fmt::Display) -> Error {
        Error::needs_person(format!("`{}`: it gave {what}", self.key))
    }
}

pub struct Expressions {
    ok: Option<Expression>,
    next_page: Option<Expression>,
    update: Option<Expression>,
    /// Whether the job sets `next_page`, even if only to `null`.
    decides_next_page: bool,
    /// Whether `next_page` may mean to end a walk before its last page: where the records are known, or are asked for later.
    may_stop_early: bool,
}

/// What changes from one request to the next. With neither part, the walk ends.
#[derive(Default)]
pub struct NextPage {
    pub url: Option<String>,
    /// As JSON.
    pub body: Option<String>,
}

/// Each takes the reply's JSON, or `None` if it is empty or in another format.
impl Expressions {
    pub fn new(config: &HttpSource, zone: chrono_tz::Tz) -> Result<Self> {
        let compile = |key: &'static str, text: &Option<String>| {
            let compile = |text: &str| -> Result<Expression> {
                Ok(Expression {
                    key,
                    jq: Jq::compile(key, text, &VARIABLES)?.in_zone(zone),
                    reads_headers: reads_headers(text),
                })
            };
            text.as_deref().map(compile).transpose()
        };
        Ok(Self {
            ok: compile("ok", &config.ok)?,
            next_page: compile("next_page", &config.next_page)?.filter(|_| !reads_one_page(config)),
            update: compile("update", &config.update)?,
            decides_next_page: config.next_page.is_some(),
            may_stop_early: reads_one_page(config)
                || config.update.is_some()
                || config.next_page.as_ref().is_some_and(|text| text.contains("$watermark")),
        })
    }

    pub fn has_update(&self) -> bool {
        self.update.is_some()
    }

    pub fn has_next_page(&self) -> bool {
        self.decides_next_page
    }

    pub fn may_stop_early(&self) -> bool {
        self.may_stop_early
    }

    fn all(&self) -> impl Iterator<Item = &Expression> {
        [&self.ok, &self.next_page, &self.update].into_iter().flatten()
    }

    /// Whether to read a reply as JSON. Some servers label their JSON as something else.
    pub fn need_json(&self, is_labelled_otherwise: bool) -> bool {
        self.all().any(|expression| !(is_labelled_otherwise && expression.reads_headers))
    }

    /// Why the reply is not `ok`, and the help for that.
    pub fn objection(
        &self,
        json: Option<&str>,
        envelope: &Envelope,
        variables: &Variables,
    ) -> Result<Option<(&'static str, &'static str)>> {
        Ok(match &self.ok {
            Some(ok) => (ok.evaluate(json, variables)?.is_some_and(|verdict| verdict != true))
                .then_some(("`ok` is not true of it", "it is asked for again; if the reply is sound, correct `ok`")),
            None => envelope
                .reports_error()
                .then_some(("it reports an error", "it is asked for again; if such a reply is sound, set `ok`")),
        })
    }

    pub fn next_page(&self, json: Option<&str>, variables: &Variables) -> Result<NextPage> {
        let Some(next_page) = &self.next_page else { return Ok(NextPage::default()) };
        match next_page.evaluate(json, variables)?.unwrap_or_default() {
            Value::Object(mut parts) => {
                let url = next_page.as_text(parts.remove("url").unwrap_or_default())?;
                let body = parts.remove("body").filter(|body| !body.is_null()).map(|body| body.to_string());
                match parts.keys().next() {
                    Some(_) => Err(next_page
                        .gave("an object with other fields than `url` and `body`")
                        .with_help("to change a field of the body, write {body: ($body + {cursor: .next})}")),
                    None => Ok(NextPage { url, body }),
                }
            }
            url => Ok(NextPage { url: next_page.as_text(url)?, body: None }),
        }
    }

    pub fn update(&self, json: Option<&str>, variables: &Variables) -> Result<Option<String>> {
        let Some(update) = &self.update else { return Ok(None) };
        update.as_text(update.evaluate(json, variables)?.unwrap_or_default())
    }
}
