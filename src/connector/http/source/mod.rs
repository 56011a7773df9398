//! An HTTP API as a source.
//!
//! Each poll asks from the watermark and walks every page. It skips only what is known to have succeeded,
//! and what `start_after` or a reset rules out.

mod order;
mod page;
mod scan;
mod seen;

use std::sync::Arc;

use async_trait::async_trait;
use url::Url;

use self::page::Pager;
use self::scan::{CURSOR, Cursor, Scan};
use super::settings::{HttpSource, Selector};
use crate::config::Context;
use crate::config::template::Template;
use crate::connector::body::BodyFormat;
use crate::connector::source::{Amount, Operable, Read, ResetTo, Source};
use crate::error::{Class, Error, Result};
use crate::format::settings::{Format, ReadFormat};
use crate::jq::Jq;
use crate::net::http::{Address, Endpoint, Settings};
use crate::record::PartialCopy;
use crate::state::{Durability, Scope, Txn};

pub fn build(config: &HttpSource, context: &Context) -> Result<Box<dyn Operable>> {
    let address = Address::new(Template::parse_with("url", config.url.expose(), &["watermark"])?)?;
    refuse_contradictions(config, &address)?;
    let settings = Settings {
        address: &address,
        password: config.password.as_ref(),
        headers: &config.headers,
        auth: config.auth.as_ref(),
        rate_limit: config.rate_limit.as_deref(),
        ca_file: config.ca_file.as_deref(),
    };
    let format = ReadFormat {
        format: config.format,
        encoding: config.encoding.clone(),
        records: config.records.clone(),
        allow_empty: config.allow_empty,
        csv: config.csv.clone(),
        xml: config.xml.clone(),
        ..ReadFormat::default()
    };
    let jq = |key, text: &Option<String>| text.as_ref().map(|text| Jq::compile(key, text, &["watermark"])).transpose();
    let pager = Pager {
        endpoint: Endpoint::new(&settings, context)?,
        format: BodyFormat::new(format, context)?,
        next_page: jq("next_page", &config.next_page)?,
        update: jq("update", &config.update)?,
        jq_bytes: context.max_record_bytes.max(16 * 1024 * 1024),
    };
    let rules = Rules {
        origin: address.path().into(),
        address,
        field: config.watermark.clone().filter(|field| field != "none"),
        selector: config.selector.unwrap_or_default(),
        key: config.key.clone().unwrap_or_default().0,
    };
    let start = match config.start_after.as_ref().map(|value| value.0.as_str()) {
        None => ResetTo::Start,
        Some("now") => ResetTo::Now,
        Some(value) => ResetTo::Value(value.to_owned()),
    };
    Ok(Box::new(Api { rules: Arc::new(rules), pager: Arc::new(pager), start, poll: None }))
}

fn refuse_contradictions(config: &HttpSource, address: &Address) -> Result<()> {
    let has_field = config.watermark.as_ref().is_some_and(|field| field != "none");
    let has_watermark = has_field || config.update.is_some();
    let has_value = config.start_after.as_ref().is_some_and(|value| value.0 != "now");
    let reads_json = config.format.is_none_or(|format| format == Format::Json);
    let faults = [
        (has_field && config.update.is_some(), "update", "`update` and `watermark` both say what the watermark is"),
        (config.selector.is_some() && !has_field, "selector", "`selector` needs the field that `watermark` names"),
        (address.has_slots() && !has_watermark, "url", "{watermark} needs `watermark` or `update` to give its value"),
        (has_value && !has_watermark, "start_after", "`start_after` needs `watermark` or `update`"),
        (address.has_slots_in_path() && !has_value, "url", "{watermark} in the path needs a value in `start_after`"),
        (config.update.is_some() && !address.has_slots(), "update", "`update` needs {watermark} in `url`"),
        (config.update.is_some() && !reads_json, "update", "`update` is jq, and needs JSON replies"),
        (config.next_page.is_some() && !reads_json, "next_page", "`next_page` is jq, and needs JSON replies"),
    ];
    faults.iter().find(|(is_so, ..)| *is_so).map_or(Ok(()), |(_, key, message)| Err(Error::setting(key, message)))
}

struct Rules {
    address: Address,
    origin: Arc<str>,
    field: Option<String>,
    selector: Selector,
    key: Vec<String>,
}

impl Rules {
    fn first_url(&self, watermark: Option<&str>) -> Result<Url> {
        self.address.fill(|_| Ok(watermark.unwrap_or("").to_owned())).map_err(|error| {
            error
                .with_class(Class::NeedsPerson)
                .with_help("give the job another watermark with `tidepoll watermark reset`")
        })
    }
}

struct Api {
    rules: Arc<Rules>,
    pager: Arc<Pager>,
    /// What `start_after` says.
    start: ResetTo,
    poll: Option<(Scan, Scope)>,
}

impl Api {
    fn has_watermark(&self) -> bool {
        self.rules.field.is_some() || self.pager.update.is_some()
    }

    /// The cursor and the whole state from which all after `to` is delivered.
    async fn starting_at(&mut self, to: &ResetTo, state: &Scope) -> Result<(Cursor, Txn)> {
        let (mut cursor, mut txn) = (Cursor::default(), Txn::default());
        match if *to == ResetTo::Start { &self.start } else { to } {
            ResetTo::Start => {}
            ResetTo::Value(_) if !self.has_watermark() => {
                return Err(Error::invalid("this source has no watermark").with_help("reset it to `start` or `now`"));
            }
            ResetTo::Value(value) => {
                let current =
                    state.watermark().await?.filter(|current| self.is_ordered() && !order::is_plain_text(current));
                if let Some(current) = current.filter(|current| !order::alike(current, value)) {
                    return Err(Error::invalid(format!("\"{value}\" is not a watermark like {current}")));
                }
                self.rules.first_url(Some(value)).map_err(|error| Error::invalid(error.message()))?;
                (cursor.watermark, cursor.floor) = (Some(value.clone()), Some(value.clone()));
            }
            ResetTo::Now => return self.skip_all(state).await,
        }
        cursor.store(&mut txn);
        Ok((cursor, txn))
    }

    fn is_ordered(&self) -> bool {
        self.rules.field.is_some() && self.rules.selector == Selector::Max
    }

    /// Reads what the API has now, and takes it all as delivered.
    async fn skip_all(&mut self, state: &Scope) -> Result<(Cursor, Txn)> {
        let first = if let ResetTo::Value(value) = &self.start { Some(value.clone()) } else { None };
        let mut cursor = Cursor { watermark: state.watermark().await?.or(first), ..Cursor::default() };
        if self.is_ordered() {
            // A floor rules out most records at no cost in memory. Those at it are remembered, since more may tie.
            let mut scan = Scan::new(&self.rules, &self.pager, None, cursor)?;
            while !matches!(scan.read().await?, Read::End) {}
            let highest = scan.watermark().map(str::to_owned);
            cursor = Cursor { watermark: highest.clone(), floor: highest, ties_pass: true, ..Cursor::default() };
        }
        let (mut scan, mut txn) = (Scan::new(&self.rules, &self.pager, None, cursor.clone())?, Txn::default());
        loop {
            match scan.read().await? {
                Read::End => break,
                Read::Records(chunk) => chunk.positions.advance(&chunk.batch, 0..chunk.batch.len(), &mut txn),
                Read::Bad(bad) => txn.merge(bad.progress),
                Read::Progress(progress) | Read::Boundary { progress, .. } => txn.merge(progress),
            }
        }
        cursor.watermark = scan.watermark().map(str::to_owned);
        cursor.store(&mut txn);
        Ok((cursor, txn))
    }
}

#[async_trait]
impl Source for Api {
    fn fingerprint(&self) -> Option<String> {
        let by = self.rules.field.as_ref().map(|field| format!(" by {field}")).unwrap_or_default();
        (self.has_watermark() || !self.rules.key.is_empty()).then(|| format!("HTTP API {}{by}", self.rules.origin))
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        self.poll = None;
        let cursor = if let Some(cursor) = state.load(CURSOR).await? {
            cursor
        } else {
            let (cursor, txn) = self.starting_at(&ResetTo::Start, state).await?;
            // Only "now" could not be worked out again.
            if self.start == ResetTo::Now {
                state.commit(txn, Durability::Synced).await?;
            }
            cursor
        };
        self.poll = Some((Scan::new(&self.rules, &self.pager, Some(state.clone()), cursor)?, state.clone()));
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let Some((scan, state)) = &mut self.poll else { return Ok(Read::End) };
        let read = scan.read().await?;
        if matches!(read, Read::End) {
            let text = scan.lacking.as_ref().map(|field| {
                format!("some records have no usable \"{field}\"; they are delivered, but check `records`, `watermark` and `key`")
            });
            if state.set_notice("lacking", text.as_deref()).await? {
                text.inspect(|text| tracing::warn!("{text}"));
            }
        }
        Ok(read)
    }

    async fn release(&mut self) -> Result<()> {
        let Some((scan, state)) = self.poll.as_mut().filter(|(scan, _)| scan.starts_a_day()) else { return Ok(()) };
        let today = scan.today();
        if state.load::<Cursor>(CURSOR).await?.is_some_and(|cursor| cursor.day == today) {
            seen::prune(state, today).await?;
        }
        Ok(())
    }

    async fn close(&mut self, _failure: Option<&Error>) {
        self.poll = None;
    }
}

#[async_trait]
impl Operable for Api {
    async fn reset(&mut self, state: &Scope, to: &ResetTo) -> Result<Txn> {
        Ok(self.starting_at(to, state).await?.1)
    }

    async fn count_after(&mut self, _state: &Scope, to: &ResetTo) -> Result<Option<Amount>> {
        Ok((*to == ResetTo::Now).then_some(Amount { count: 0, unit: "rows" }))
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let first = if let ResetTo::Value(value) = &self.start { Some(value.as_str()) } else { None };
        self.pager.fetch(&self.rules.first_url(first)?, first, false).await?;
        Ok(self.pager.endpoint.warnings())
    }
}
