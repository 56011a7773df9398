//! An HTTP API as a source.
//!
//! Each poll asks from the watermark and walks every page. It skips only what is known to have succeeded,
//! and what `start_after` or a reset rules out.

mod account;
mod backfill;
mod cursor;
mod envelope;
mod expressions;
mod order;
mod page;
mod rules;
mod scan;
mod seen;
mod tally;
mod waiting;

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_config::template::Template;
use tidepoll_format::settings::{Format, ReadFormat};
use tidepoll_net::http::{Address, Endpoint, Settings};
use tidepoll_record::PartialCopy;
use tidepoll_store::{Durability, Scope, Txn};

use self::account::{ACCOUNT, Account};
use self::cursor::{ApiCursor, CURSOR};
use self::expressions::Expressions;
use self::page::Pager;
use self::rules::Rules;
use self::scan::Scan;
use super::settings::{HttpSource, Selector};
use crate::connector::body::BodyFormat;
use crate::connector::ranged::{Ranged, WatermarkRange, no_range};
use crate::connector::source::{Amount, Operable, Read, ResetTo, Source};

pub fn build(config: &HttpSource, context: &Context) -> Result<Box<dyn Operable>> {
    Ok(Box::new(api(config, context)?))
}

pub fn ranged(config: &HttpSource, context: &Context, range: WatermarkRange) -> Result<Box<dyn Ranged>> {
    let api = api(config, context)?;
    if !api.is_ordered() {
        return Err(no_range("the API's records have no `watermark` field that rises"));
    }
    let fingerprint = api.fingerprint();
    Ok(Box::new(backfill::ApiRange::new(api.rules, api.pager, fingerprint, &api.start, range)?))
}

fn api(config: &HttpSource, context: &Context) -> Result<Api> {
    let address = Address::new(Template::parse_with("url", config.url.expose(), &["watermark"])?)?;
    let rules = Rules::new(config, address, context.time_zone, context.compares_sets)?;
    let settings = Settings {
        address: &rules.address,
        password: config.password.as_ref(),
        headers: &config.headers,
        auth: config.auth.as_ref(),
        rate_limit: config.rate_limit.as_deref(),
        tls: &config.tls,
    };
    let format = ReadFormat {
        format: config.format,
        encoding: config.encoding.clone(),
        records: config.records.clone(),
        allow_empty: config.allow_empty,
        csv: config.csv.clone(),
        xml: config.xml.clone(),
        fixed: config.fixed.clone(),
        sheet: config.sheet.clone(),
        members: config.members.clone(),
        ..ReadFormat::default()
    };
    let content_type = config.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let steps = config.records.iter().flat_map(|path| path.split('.')).filter(|step| !step.is_empty());
    let pager = Pager {
        endpoint: Endpoint::new(&settings, context)?,
        method: rules::method(config)?,
        body_is_text: content_type.is_some_and(|(_, value)| !value.expose().to_lowercase().contains("json")),
        format: BodyFormat::new(format, context)?,
        expressions: Expressions::new(config, context.time_zone)?,
        records: steps.map(str::to_owned).collect(),
        record_fields: rules.key.iter().chain(&rules.field).cloned().collect(),
        goes_on_from_last: config.selector == Some(super::settings::Selector::Last),
        reads_html: matches!(config.format, Some(Format::Xml | Format::Lines)),
        jq_bytes: context.max_record_bytes.max(16 * 1024 * 1024),
    };
    let (account, job) = (Account::of(rules.address.sample(), config.body.as_deref()), context.job.clone());
    let start = match config.start_after.as_ref().map(|value| value.0.as_str()) {
        None => ResetTo::Start,
        Some("now") if context.ignores_start_after => ResetTo::Start,
        Some("now") => ResetTo::Now,
        Some(value) => ResetTo::Value(value.to_owned()),
    };
    Ok(Api { rules: Arc::new(rules), pager: Arc::new(pager), account, job, start, poll: None })
}

struct Api {
    rules: Arc<Rules>,
    pager: Arc<Pager>,
    account: Account,
    job: String,
    /// What `start_after` says.
    start: ResetTo,
    poll: Option<(Scan, Scope)>,
}

impl Api {
    fn has_watermark(&self) -> bool {
        self.rules.field.is_some() || self.pager.expressions.has_update()
    }

    /// The cursor and the whole state from which all after `to` is delivered.
    async fn starting_at(&mut self, to: &ResetTo, state: &Scope) -> Result<(ApiCursor, Txn)> {
        let (mut cursor, mut txn) = (ApiCursor::default(), Txn::default());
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
                self.rules.first_request(Some(value)).await.map_err(|error| Error::invalid(error.message()))?;
                (cursor.watermark, cursor.floor) = (Some(value.clone()), Some(value.clone()));
            }
            ResetTo::Now => return self.skip_all(state).await,
        }
        cursor.store(&mut txn);
        Ok((cursor, txn))
    }

    /// A state that names no account, or has nothing that could hide a record, becomes this request's.
    async fn check_account(&mut self, state: &Scope) -> Result<()> {
        if let Some(stored) = state.load::<Account>(ACCOUNT).await? {
            let Some(part) = stored.difference(&self.account) else { return Ok(()) };
            if state.watermark().await?.is_some() || !state.scan(&seen::everything(), 1).await?.is_empty() {
                let message =
                    format!("{part} has changed, so its state may belong to other records than it now asks for");
                return Err(Error::needs_person(message).with_help(format!(
                    "change it back, or say where it starts: `tidepoll watermark reset {} --to start` (or `now`, or the \
                     present watermark if the records are the same)",
                    self.job
                )));
            }
        }
        let mut txn = Txn::default();
        txn.save(ACCOUNT, &self.account);
        state.commit(txn, Durability::Logged).await
    }

    fn is_ordered(&self) -> bool {
        self.rules.field.is_some() && self.rules.selector == Selector::Max
    }

    /// Reads what the API has now, and takes it all as delivered.
    async fn skip_all(&mut self, state: &Scope) -> Result<(ApiCursor, Txn)> {
        let first = if let ResetTo::Value(value) = &self.start { Some(value.clone()) } else { None };
        let mut cursor = ApiCursor { watermark: state.watermark().await?.or(first), ..ApiCursor::default() };
        if self.is_ordered() {
            // A floor rules out most records at no cost in memory. Those at it are remembered, since more may tie.
            let mut scan = Scan::new(&self.rules, &self.pager, None, cursor).await?;
            while !matches!(scan.read().await?, Read::End) {}
            let highest = scan.watermark().map(str::to_owned);
            cursor = ApiCursor { watermark: highest.clone(), floor: highest, ties_pass: true, ..ApiCursor::default() };
        }
        let (mut scan, mut txn) = (Scan::new(&self.rules, &self.pager, None, cursor.clone()).await?, Txn::default());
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
        if self.fingerprint().is_some() {
            self.check_account(state).await?;
        }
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
        self.poll = Some((Scan::new(&self.rules, &self.pager, Some(state.clone()), cursor).await?, state.clone()));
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
        if state.load::<ApiCursor>(CURSOR).await?.is_some_and(|cursor| cursor.day == today) {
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
        let (_, mut txn) = self.starting_at(to, state).await?;
        txn.save(ACCOUNT, &self.account);
        Ok(txn)
    }

    async fn count_after(&mut self, _state: &Scope, to: &ResetTo) -> Result<Option<Amount>> {
        Ok((*to == ResetTo::Now).then_some(Amount { count: 0, unit: "rows" }))
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let first = if let ResetTo::Value(value) = &self.start { Some(value.as_str()) } else { None };
        self.pager.fetch(&self.rules.first_request(first).await?, first, 1).await?;
        Ok(self.pager.endpoint.warnings())
    }
}
