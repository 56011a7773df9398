//! What a job says of an API: how the first page is asked for, and how its records are told apart.

use std::sync::Arc;

use reqwest::Method;
use serde_json::Value;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_config::template::Template;
use tidepoll_format::settings::Format;
use tidepoll_net::http::{Address, link};
use tidepoll_query::jq::Jq;
use url::Url;

use super::account::secret_parameter;
use super::parent::{self, Parent};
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

#[derive(Clone)]
pub struct Rules {
    pub address: Arc<Address>,
    pub body: Option<Jq>,
    pub origin: Arc<str>,
    pub field: Option<String>,
    pub selector: Selector,
    pub key: Vec<String>,
    /// Whether a record that a poll misses would be taken as gone.
    pub needs_every_record: bool,
    /// Whether the watermark is the link at which the next poll starts.
    pub starts_at_link: bool,
    /// Whose records these are.
    pub parent: Option<Arc<Parent>>,
}

impl Rules {
    pub fn new(config: &HttpSource, context: &Context) -> Result<Self> {
        let address = address(config)?;
        refuse_contradictions(config, &address)?;
        Ok(Self {
            origin: address.path().into(),
            starts_at_link: starts_at_link(config, &address),
            address: Arc::new(address),
            needs_every_record: context.compares_sets,
            parent: None,
            body: config
                .body
                .as_deref()
                .map(|body| Jq::compile("body", body, &["watermark", "meta"]))
                .transpose()?
                .map(|jq| jq.in_zone(context.time_zone)),
            field: config.watermark.clone().filter(|field| field != "none"),
            selector: config.selector.unwrap_or_default(),
            key: config.key.clone().unwrap_or_default().0,
        })
    }

    /// The parent's fields that `url` names.
    pub fn parent_fields(&self) -> impl Iterator<Item = &str> {
        self.address.slots().filter_map(|slot| slot.strip_prefix(parent::SLOT))
    }

    /// Fails unless a poll can start from `watermark`, whatever its parent.
    pub fn check_watermark(&self, watermark: &str) -> Result<()> {
        let fill = |slot: &str| Ok(if slot == "watermark" { watermark } else { "_" }.to_owned());
        self.address.fill(fill)?;
        if self.starts_at_link && !watermark.starts_with(['/', '?']) && !watermark.contains("://") {
            return Err(Error::needs_person("the watermark is not a link")
                .with_help("put {watermark} in `url`, or have `update` give the URL at which the next poll starts"));
        }
        Ok(())
    }

    fn first_url(&self, watermark: Option<&str>) -> Result<Url> {
        let url = self.address.fill(|slot| match slot.strip_prefix(parent::SLOT).zip(self.parent.as_ref()) {
            None => Ok(watermark.unwrap_or("").to_owned()),
            Some((field, parent)) => {
                parent.field(field).ok_or_else(|| Error::needs_person(format!("it has no value for {{{slot}}}")))
            }
        });
        let help = match self.parent {
            Some(_) => "check the fields that `url` names, or leave this parent out of the list",
            None => "give the job another watermark with `tidepoll watermark reset`",
        };
        let url = url.map_err(|error| error.with_class(Class::NeedsPerson).with_help(help))?;
        match watermark.filter(|_| self.starts_at_link) {
            Some(target) => self.check_watermark(target).and_then(|()| link(&url, target)),
            None => Ok(url),
        }
    }

    pub async fn first_request(&self, watermark: Option<&str>) -> Result<PageRequest> {
        let url = self.first_url(watermark)?;
        let Some(jq) = self.body.clone() else { return Ok(PageRequest { url, body: None }) };
        let (watermark, meta) = (Value::from(watermark).to_string(), meta_of(self.parent.as_deref()));
        let outputs = tidepoll_base::blocking::run(move || jq.run("null", &[&watermark, &meta])).await;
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

/// `$meta` for the source's expressions, as JSON.
pub fn meta_of(parent: Option<&Parent>) -> String {
    parent.map_or_else(|| "{}".to_owned(), Parent::meta)
}

fn address(config: &HttpSource) -> Result<Address> {
    let template = Template::parse("url", config.url.expose())?;
    let is_of_parent = |slot: &&str| config.parent.is_some() && slot.starts_with(parent::SLOT);
    if let Some(slot) = template.slots().find(|slot| *slot != "watermark" && !is_of_parent(slot)) {
        return Err(Error::setting("url", format!("`url` cannot hold {{{slot}}}"))
            .with_help("it may hold {watermark}, and if there is a `parent`, its fields, such as {parent.id}"));
    }
    Address::new(template)
}

/// In `url`, and in `body`.
fn uses_watermark(config: &HttpSource, address: &Address) -> (bool, bool) {
    (
        address.slots().any(|slot| slot == "watermark"),
        config.body.as_ref().is_some_and(|body| body.contains("$watermark")),
    )
}

/// The name tells a link from a cursor that the job has forgotten to send.
fn starts_at_link(config: &HttpSource, address: &Address) -> bool {
    let update = config.update.as_deref().unwrap_or_default().to_lowercase();
    uses_watermark(config, address) == (false, false) && (update.contains("link") || update.contains("url"))
}

fn refuse_contradictions(config: &HttpSource, address: &Address) -> Result<()> {
    let has_field = config.watermark.as_ref().is_some_and(|field| field != "none");
    let has_watermark = has_field || config.update.is_some();
    let has_value = config.start_after.as_ref().is_some_and(|value| value.0 != "now");
    let (in_url, in_body) = uses_watermark(config, address);
    let starts_at_link = starts_at_link(config, address);
    let reads_json = config.format.is_none_or(|format| format == Format::Json);
    let lacks_json = |jq: &Option<String>| jq.as_ref().is_some_and(|text| !reads_json && !reads_headers(text));
    let faults = [
        (has_field && config.update.is_some(), "update", "`update` and `watermark` both say what the watermark is"),
        (config.selector.is_some() && !has_field, "selector", "`selector` needs the field that `watermark` names"),
        (in_url && !has_watermark, "url", "{watermark} needs `watermark` or `update` to give its value"),
        (in_body && !has_watermark, "body", "$watermark needs `watermark` or `update` to give its value"),
        (has_value && !has_watermark, "start_after", "`start_after` needs `watermark` or `update`"),
        (
            address.has_in_path("watermark") && !has_value,
            "url",
            "{watermark} in the path needs a value in `start_after`",
        ),
        (
            config.update.is_some() && !in_url && !in_body && !starts_at_link,
            "update",
            "`update` needs {watermark} in `url`, or $watermark in `body`, unless it reads a field named like `link` or `url`",
        ),
        (
            starts_at_link && secret_parameter(address.sample()).is_some(),
            "url",
            "the link that `update` gives is stored and shown, and may repeat the secret in `url`; move that to `auth` or `headers`",
        ),
        (lacks_json(&config.update) && config.export.is_none(), "update", "`update` is jq, and needs JSON replies"),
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
