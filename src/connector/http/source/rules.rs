//! What a job says of an API: how the first page is asked for, and how its records are told apart.

use std::sync::Arc;

use reqwest::Method;
use serde_json::Value;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_format::settings::Format;
use tidepoll_net::http::Address;
use tidepoll_query::jq::Jq;
use url::Url;

use crate::connector::http::settings::{HttpSource, Selector};

#[derive(Clone)]
pub struct PageRequest {
    pub url: Url,
    /// As JSON.
    pub body: Option<String>,
}

impl PageRequest {
    /// Tells it from the walk's other requests.
    pub fn name(&self) -> String {
        format!("{}{}", self.url, self.body.as_deref().unwrap_or(""))
    }
}

pub struct Rules {
    pub address: Address,
    body: Option<Jq>,
    pub origin: Arc<str>,
    pub field: Option<String>,
    pub selector: Selector,
    pub key: Vec<String>,
    /// Whether a record that a poll misses would be taken as gone.
    pub needs_every_record: bool,
}

impl Rules {
    pub fn new(config: &HttpSource, address: Address, zone: chrono_tz::Tz, needs_every_record: bool) -> Result<Self> {
        refuse_contradictions(config, &address)?;
        Ok(Self {
            origin: address.path().into(),
            address,
            needs_every_record,
            body: config
                .body
                .as_deref()
                .map(|body| Jq::compile("body", body, &["watermark"]))
                .transpose()?
                .map(|jq| jq.in_zone(zone)),
            field: config.watermark.clone().filter(|field| field != "none"),
            selector: config.selector.unwrap_or_default(),
            key: config.key.clone().unwrap_or_default().0,
        })
    }

    pub async fn first_request(&self, watermark: Option<&str>) -> Result<PageRequest> {
        let url = self.address.fill(|_| Ok(watermark.unwrap_or("").to_owned())).map_err(|error| {
            error
                .with_class(Class::NeedsPerson)
                .with_help("give the job another watermark with `tidepoll watermark reset`")
        })?;
        let Some(jq) = self.body.clone() else { return Ok(PageRequest { url, body: None }) };
        let watermark = Value::from(watermark).to_string();
        let outputs = tidepoll_base::blocking::run(move || jq.run("null", &[&watermark])).await;
        let body = outputs.and_then(|outputs| match <[String; 1]>::try_from(outputs) {
            Ok([body]) => Ok(body),
            Err(outputs) => Err(Error::invalid(format!("it gave {} values, and not one", outputs.len()))),
        });
        let help = "$watermark is text, and null until there is one unless `start_after` is set";
        let body = body.map_err(|error| error.with_class(Class::NeedsPerson).at("`body`").with_help(help))?;
        Ok(PageRequest { url, body: Some(body) })
    }
}

pub fn method(config: &HttpSource) -> Result<Method> {
    let name = config.method.as_deref().unwrap_or(if config.body.is_some() { "POST" } else { "GET" }).to_uppercase();
    let method = name.parse().ok().filter(|_| matches!(name.as_str(), "GET" | "POST" | "QUERY"));
    method.ok_or_else(|| Error::setting("method", format!("a source reads with GET, POST or QUERY, and not {name}")))
}

fn refuse_contradictions(config: &HttpSource, address: &Address) -> Result<()> {
    let has_field = config.watermark.as_ref().is_some_and(|field| field != "none");
    let has_watermark = has_field || config.update.is_some();
    let has_value = config.start_after.as_ref().is_some_and(|value| value.0 != "now");
    let in_body = config.body.as_ref().is_some_and(|body| body.contains("$watermark"));
    let reads_json = config.format.is_none_or(|format| format == Format::Json);
    let lacks_json = |jq: &Option<String>| jq.as_ref().is_some_and(|text| !reads_json && !reads_headers(text));
    let faults = [
        (has_field && config.update.is_some(), "update", "`update` and `watermark` both say what the watermark is"),
        (config.selector.is_some() && !has_field, "selector", "`selector` needs the field that `watermark` names"),
        (address.has_slots() && !has_watermark, "url", "{watermark} needs `watermark` or `update` to give its value"),
        (in_body && !has_watermark, "body", "$watermark needs `watermark` or `update` to give its value"),
        (has_value && !has_watermark, "start_after", "`start_after` needs `watermark` or `update`"),
        (address.has_slots_in_path() && !has_value, "url", "{watermark} in the path needs a value in `start_after`"),
        (
            config.update.is_some() && !address.has_slots() && !in_body,
            "update",
            "`update` needs {watermark} in `url`, or $watermark in `body`",
        ),
        (lacks_json(&config.update), "update", "`update` is jq, and needs JSON replies"),
        (
            lacks_json(&config.next_page) && !reads_one_page(config),
            "next_page",
            "`next_page` is jq, and needs JSON replies",
        ),
        (lacks_json(&config.ok), "ok", "`ok` is jq, and needs JSON replies"),
    ];
    faults.iter().find(|(is_so, ..)| *is_so).map_or(Ok(()), |(_, key, message)| Err(Error::setting(key, message)))
}

pub fn reads_one_page(config: &HttpSource) -> bool {
    config.next_page.as_ref().is_some_and(|expression| expression.trim() == "null")
}

/// Such an expression also runs, over null, for a reply that holds no JSON.
pub fn reads_headers(expression: &str) -> bool {
    expression.contains("$headers")
}
