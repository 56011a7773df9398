//! An HTTP API as a source.
//!
//! Each poll asks from the watermark and walks every page. It skips only what is known to have succeeded,
//! and what `start_after` or a reset rules out.

mod account;
mod backfill;
mod children;
mod cursor;
mod envelope;
mod export;
mod expressions;
mod failures;
mod finished;
mod levels;
mod order;
mod page;
mod parent;
mod parent_list;
mod resource;
mod rules;
mod scan;
mod seen;
mod tally;
mod waiting;

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_net::http::{Endpoint, Settings};
use tidepoll_record::PartialCopy;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use self::account::{ACCOUNT, Account};
use self::children::{ChildPoll, Children};
use self::cursor::{ApiCursor, CURSOR, PARENTS};
use self::resource::Resource;
use self::rules::Rules;
use self::scan::Scan;
use super::settings::HttpSource;
use crate::connector::ranged::{Ranged, WatermarkRange, no_range};
use crate::connector::source::{Amount, Explanation, Operable, Read, ResetTo, Source, Verdict};

pub fn build(config: &HttpSource, context: &Context) -> Result<Box<dyn Operable>> {
    Ok(Box::new(api(config, context)?))
}

pub fn ranged(config: &HttpSource, context: &Context, range: WatermarkRange) -> Result<Box<dyn Ranged>> {
    let api = api(config, context)?;
    if !api.resource.is_ordered() {
        return Err(no_range("the API's records have no `watermark` field that rises"));
    } else if config.parent.is_some() {
        return Err(no_range("under `parent`, each parent has a watermark of its own"));
    } else if config.export.is_some() {
        return Err(no_range("an `export` cannot be read in turns with the job's own polls"));
    }
    let (fingerprint, Resource { rules, pager }) = (api.fingerprint(), api.resource);
    Ok(Box::new(backfill::ApiRange::new(rules, pager, fingerprint, &api.start, range)?))
}

fn api(config: &HttpSource, context: &Context) -> Result<Api> {
    let rules = Rules::new(config, context)?;
    let settings = Settings {
        address: &rules.address,
        password: config.password.as_ref(),
        headers: &config.headers,
        auth: config.auth.as_ref(),
        rate_limit: config.rate_limit.as_deref(),
        tls: &config.tls,
    };
    let mut endpoint = Endpoint::new(&settings, context)?;
    let lists = levels::lists(config, &rules, &mut endpoint, context)?;
    let (account, job) = (Account::of(rules.address.sample(), config.body.as_deref()), context.job.clone());
    let endpoint = Arc::new(endpoint);
    let (resource, levels) =
        (Resource::new(config, rules, &endpoint, context)?, levels::build(lists, &endpoint, context)?);
    let children = (!levels.is_empty())
        .then(|| Arc::new(Children { levels, resource: resource.clone(), finished: Default::default() }));
    let start = match config.start_after.as_ref().map(|value| value.0.as_str()) {
        None => ResetTo::Start,
        Some("now") if context.ignores_start_after => ResetTo::Start,
        Some("now") => ResetTo::Now,
        Some(value) => ResetTo::Value(value.to_owned()),
    };
    Ok(Api { resource, children, account, job, start, is_retry: false, poll: None })
}

struct Api {
    resource: Resource,
    /// If it has a `parent`.
    children: Option<Arc<Children>>,
    account: Account,
    job: String,
    /// What `start_after` says.
    start: ResetTo,
    /// Whether the next poll is only for the parents that have failed.
    is_retry: bool,
    poll: Option<(Poll, Scope)>,
}

enum Poll {
    Alone(Box<Scan>),
    /// With the day of the last complete poll before it.
    OfParents(ChildPoll, u32),
}

/// The job's watermark, or that of one of its parents.
async fn some_watermark(state: &Scope) -> Result<Option<String>> {
    let of_parents = state.scan(&KeyRange::prefix(PARENTS), 1).await?;
    let of_parent = of_parents.first().map(|(_, cursor)| decode::<ApiCursor>(cursor)).transpose()?;
    Ok(state.watermark().await?.or(of_parent.and_then(|cursor| cursor.watermark)))
}

impl Api {
    fn first_watermark(&self) -> Option<&String> {
        if let ResetTo::Value(value) = &self.start { Some(value) } else { None }
    }

    /// The cursor and the whole state from which all after `to` is delivered.
    async fn starting_at(&mut self, to: &ResetTo, state: &Scope) -> Result<(ApiCursor, Txn)> {
        let (mut cursor, mut txn) = (ApiCursor::default(), Txn::default());
        match if *to == ResetTo::Start { &self.start } else { to } {
            ResetTo::Start => {}
            ResetTo::Value(_) if !self.resource.has_watermark() => {
                return Err(Error::invalid("this source has no watermark").with_help("reset it to `start` or `now`"));
            }
            ResetTo::Value(value) => {
                let current = some_watermark(state).await?;
                let current = current.filter(|current| self.resource.is_ordered() && !order::is_plain_text(current));
                if let Some(current) = current.filter(|current| !order::alike(current, value)) {
                    return Err(Error::invalid(format!("\"{value}\" is not a watermark like {current}")));
                }
                let invalid = |error: Error| Error::invalid(error.message());
                self.resource.rules.check_watermark(value).map_err(invalid)?;
                if self.children.is_none() {
                    self.resource.rules.first_request(Some(value)).await.map_err(invalid)?;
                }
                (cursor.watermark, cursor.floor) = (Some(value.clone()), Some(value.clone()));
            }
            ResetTo::Now => return self.skip_all(state).await,
        }
        match to {
            // Parents go by `start_after` as it is when each is first seen.
            ResetTo::Start if self.children.is_some() => {}
            _ => cursor.store(&mut txn),
        }
        Ok((cursor, txn))
    }

    /// A state that names no account, or has nothing that could hide a record, becomes this request's.
    async fn check_account(&mut self, state: &Scope) -> Result<()> {
        if let Some(stored) = state.load::<Account>(ACCOUNT).await? {
            let Some(part) = stored.difference(&self.account) else { return Ok(()) };
            if some_watermark(state).await?.is_some() || !state.scan(&seen::everything(), 1).await?.is_empty() {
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

    /// Reads what the API has now, and takes it all as delivered.
    async fn skip_all(&mut self, state: &Scope) -> Result<(ApiCursor, Txn)> {
        let first = self.first_watermark();
        let Some(children) = &self.children else {
            return self.resource.skip_all(state.watermark().await?.or(first.cloned())).await;
        };
        let mut txn = children.skip_all(state, first).await?;
        txn.save(CURSOR, &ApiCursor::default());
        Ok((ApiCursor::default(), txn))
    }
}

#[async_trait]
impl Source for Api {
    fn fingerprint(&self) -> Option<String> {
        let rules = &self.resource.rules;
        let by = rules.field.as_ref().map(|field| format!(" by {field}")).unwrap_or_default();
        let under = self.children.as_ref().map(|it| format!(" for each parent's {}", it.keys())).unwrap_or_default();
        (self.resource.has_watermark() || !rules.key.is_empty())
            .then(|| format!("HTTP API {}{by}{under}", rules.origin))
    }

    fn has_failed_in_part(&self) -> bool {
        self.children.as_ref().is_some_and(|children| children.finished.has_any())
    }

    fn set_retry(&mut self, is_retry: bool) {
        self.is_retry = is_retry;
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        self.poll = None;
        if let Some(children) = &self.children {
            children.finished.begin_poll(self.is_retry, state).await?;
        }
        if self.fingerprint().is_some() {
            self.check_account(state).await?;
        }
        let mut cursor: ApiCursor = if let Some(cursor) = state.load(CURSOR).await? {
            cursor
        } else {
            let (cursor, txn) = self.starting_at(&ResetTo::Start, state).await?;
            // Only "now" could not be worked out again.
            if self.start == ResetTo::Now {
                state.commit(txn, Durability::Synced).await?;
            }
            cursor
        };
        if self.children.is_some() && state.watermark().await?.is_none() {
            (cursor.watermark, cursor.floor) = (self.first_watermark().cloned(), self.first_watermark().cloned());
        }
        let (Resource { rules, pager }, day) = (&self.resource, cursor.day);
        let poll = match &self.children {
            Some(children) => Poll::OfParents(children.poll(state.clone(), cursor), day),
            None => Poll::Alone(Box::new(Scan::new(rules, pager, Some(state.clone()), cursor).await?)),
        };
        self.poll = Some((poll, state.clone()));
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let Some((poll, state)) = &mut self.poll else { return Ok(Read::End) };
        let read = match poll {
            Poll::Alone(scan) => scan.read().await?,
            Poll::OfParents(poll, _) => poll.read().await?,
        };
        if matches!(read, Read::End) {
            let (lacking, gone) = match poll {
                Poll::Alone(scan) => (scan.lacking.clone(), 0),
                Poll::OfParents(poll, _) => {
                    poll.notes.as_ref().map(|it| (it.lacking.clone(), it.answers.gone)).unwrap_or_default()
                }
            };
            let text = lacking.map(|field| {
                format!("some records have no usable \"{field}\"; they are delivered, but check `records`, `watermark` and `key`")
            });
            if state.set_notice("lacking", text.as_deref()).await? {
                text.inspect(|text| tracing::warn!("{text}"));
            }
            if self.children.is_some() {
                let text = (gone > 0).then(|| format!("`url` was not found for {gone} of the listed parents"));
                state.set_notice("gone", text.as_deref()).await?;
            }
        }
        Ok(read)
    }

    async fn release(&mut self) -> Result<()> {
        let Some((poll, state)) = &mut self.poll else { return Ok(()) };
        let today = cursor::day_of(chrono::Utc::now());
        let starts_a_day = match poll {
            Poll::Alone(scan) => scan.starts_a_day(),
            Poll::OfParents(poll, day) => poll.notes.is_some() && *day != today,
        };
        if starts_a_day && state.load::<ApiCursor>(CURSOR).await?.is_some_and(|cursor| cursor.day == today) {
            seen::prune(state, today).await?;
        }
        Ok(())
    }

    async fn close(&mut self, failure: Option<&Error>) {
        let Some((poll, state)) = self.poll.take() else { return };
        if let Poll::OfParents(poll, _) = poll {
            poll.stop().await;
        }
        let needs_fix = failure.is_some_and(|error| matches!(error.class(), Class::BadRecord | Class::NeedsPerson));
        if needs_fix && self.resource.pager.exporter.is_some() {
            // If this fails, the export is given up within the hour.
            let _ = export::forget_ready(&state).await;
        }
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

    /// With a `parent`, `item` is its key.
    async fn explain(&mut self, state: &Scope, item: &str) -> Result<Explanation> {
        if self.children.is_none() || !self.resource.has_watermark() {
            return Err(Error::invalid("only a file, by its relative path, or a row, by its key, can be explained")
                .with_help("of an HTTP source, so can a parent that has a watermark"));
        }
        let keys: [Vec<String>; 2] = [vec![item.to_owned()], item.split('/').map(str::to_owned).collect()];
        let stored = state.get_many(keys.map(|key| cursor::of_parent(parent::id_of(&key)))).await?;
        let cursor = stored.iter().flatten().next().map(|bytes| decode::<ApiCursor>(bytes)).transpose()?;
        let (verdict, reason) = match cursor.and_then(|cursor| cursor.watermark) {
            Some(watermark) => (Verdict::Delivered, format!("this parent's watermark is {watermark}")),
            None => (Verdict::Unknown, "no parent with this key has a watermark of its own yet".to_owned()),
        };
        Ok(Explanation { verdict, reason })
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let first = self.first_watermark().map(String::as_str);
        let mut warnings = self.resource.pager.endpoint.warnings();
        match &self.children {
            Some(children) => warnings.extend(children.check(first).await?),
            None => drop(self.resource.check(first).await?),
        }
        Ok(warnings)
    }
}
