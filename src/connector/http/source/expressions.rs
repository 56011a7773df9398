//! What `ok`, `next_page` and `update` make of a reply. A reply that reports an error gives nothing else.

use reqwest::header::HeaderMap;
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_query::jq::Jq;

use super::envelope::Envelope;
use super::parent::Parent;
use super::rules::{PageRequest, meta_of, reads_headers, reads_one_page};
use crate::connector::http::settings::HttpSource;

const VARIABLES: [&str; 6] = ["watermark", "page", "url", "body", "headers", "meta"];

/// The JSON of each of `VARIABLES`.
pub type Variables = [String; 6];

pub fn variables(
    request: &PageRequest,
    watermark: Option<&str>,
    page: u64,
    headers: &HeaderMap,
    parent: Option<&Parent>,
) -> Variables {
    [
        Value::from(watermark).to_string(),
        page.to_string(),
        Value::from(request.url.as_str()).to_string(),
        request.body.as_deref().unwrap_or("null").to_owned(),
        headers_as_json(headers),
        meta_of(parent),
    ]
}

/// By name, in lower case. A header that comes twice has its values joined.
fn headers_as_json(headers: &HeaderMap) -> String {
    let joined = headers.keys().map(|name| {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        (name.as_str(), values.join(", "))
    });
    joined.collect::<Value>().to_string()
}

pub struct Expression {
    key: &'static str,
    jq: Jq,
    reads_headers: bool,
}

impl Expression {
    pub fn new(key: &'static str, text: &str, zone: chrono_tz::Tz) -> Result<Self> {
        Ok(Self { key, jq: Jq::compile(key, text, &VARIABLES)?.in_zone(zone), reads_headers: reads_headers(text) })
    }

    pub fn values(&self, json: &str, variables: &Variables) -> Result<Vec<Value>> {
        let outputs = self.jq.run(json, &variables.each_ref().map(String::as_str));
        let outputs = outputs.map_err(|error| error.at(format!("`{}`", self.key)))?;
        outputs.iter().map(|json| serde_json::from_str(json).map_err(|error| self.gave(error))).collect()
    }

    /// Its last value. `None` if the reply has no JSON, and nothing else that it reads.
    fn evaluate(&self, json: Option<&str>, variables: &Variables) -> Result<Option<Value>> {
        let Some(json) = json.or(self.reads_headers.then_some("null")) else { return Ok(None) };
        Ok(Some(self.values(json, variables)?.pop().unwrap_or_default()))
    }

    /// `None` for null, false and empty text.
    pub fn as_text(&self, value: Value) -> Result<Option<String>> {
        match value {
            Value::Null | Value::Bool(false) => Ok(None),
            Value::String(text) => Ok(Some(text).filter(|text| !text.is_empty())),
            Value::Number(number) => Ok(Some(number.to_string())),
            _ => Err(self.gave("neither text, a number nor null")),
        }
    }

    pub fn gave(&self, what: impl std::fmt::Display) -> Error {
        Error::needs_person(format!("`{}`: it gave {what}", self.key))
    }
}

pub struct Expressions {
    ok: Option<Expression>,
    next_page: Option<Expression>,
    /// `None` too where it is for the answer that an export is ready.
    update: Option<Expression>,
    has_update: bool,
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
            text.as_deref().map(|text| Expression::new(key, text, zone)).transpose()
        };
        Ok(Self {
            ok: compile("ok", &config.ok)?,
            next_page: compile("next_page", &config.next_page)?.filter(|_| !reads_one_page(config)),
            update: compile("update", &config.update)?.filter(|_| config.export.is_none()),
            has_update: config.update.is_some(),
            decides_next_page: config.next_page.is_some(),
            may_stop_early: reads_one_page(config)
                || (config.update.is_some() && config.export.is_none())
                || config.next_page.as_ref().is_some_and(|text| text.contains("$watermark")),
        })
    }

    pub fn has_update(&self) -> bool {
        self.has_update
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
