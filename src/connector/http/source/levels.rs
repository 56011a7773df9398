//! Builds a source's `parent` tables. Each list is read like a source that has no watermark.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_net::http::Endpoint;

use super::parent_list::Level;
use super::resource::Resource;
use super::rules::Rules;
use crate::connector::http::settings::{HttpSource, ParentSettings};

const DEFAULT_CONCURRENCY: usize = 8;
const MAX_CONCURRENCY: usize = 256;

/// A `Level` that has no endpoint yet.
pub struct List {
    config: HttpSource,
    rules: Rules,
    key: Vec<String>,
    concurrency: usize,
}

/// Those above `config`, from the innermost up. `endpoint` is told of their hosts.
pub fn lists(config: &HttpSource, rules: &Rules, endpoint: &mut Endpoint, context: &Context) -> Result<Vec<List>> {
    let uses_parent = |jq: &Option<String>| jq.as_ref().is_some_and(|text| text.contains("$meta"));
    let Some(parent) = &config.parent else {
        let needs_one = || Error::setting("body", "`$meta` needs a `parent` here");
        return if uses_parent(&config.body) { Err(needs_one()) } else { Ok(Vec::new()) };
    };
    if rules.parent_fields().next().is_none() && !uses_parent(&config.body) {
        return Err(Error::setting("url", "every parent would get the same request")
            .with_help("put a field such as {parent.id} in `url`, or $meta.parent.id in `body`"));
    }
    let mut own_and_above = || -> Result<Vec<List>> {
        let own = list(config, parent, rules, context)?;
        endpoint.add_home(&own.rules.address)?;
        let above = lists(&own.config, &own.rules, endpoint, context)?;
        Ok(std::iter::once(own).chain(above).collect())
    };
    own_and_above().map_err(|error| error.under("parent"))
}

/// From the outermost down.
pub fn build(lists: Vec<List>, endpoint: &Arc<Endpoint>, context: &Context) -> Result<Vec<Level>> {
    let level = |(depth, List { config, rules, key, concurrency }): (usize, List)| -> Result<Level> {
        let list = Resource::new(&config, rules, endpoint, context);
        let list = list.map_err(|error| error.under(&vec!["parent"; depth + 1].join(".")))?;
        Ok(Level { list, key, concurrency })
    };
    lists.into_iter().enumerate().rev().map(level).collect()
}

/// `below` and `rules` are what is asked for under each of its items.
fn list(below: &HttpSource, parent: &ParentSettings, rules: &Rules, context: &Context) -> Result<List> {
    let mut key: Vec<String> = match &parent.key {
        Some(key) => key.distinct("key")?,
        // Those of the parents above it are part of its key anyway.
        None => {
            let is_own = |field: &&str| parent.parent.is_none() || !field.starts_with("parent.");
            rules.parent_fields().filter(is_own).map(str::to_owned).collect()
        }
    };
    key.dedup();
    if key.is_empty() || (parent.key.is_none() && below.body.as_ref().is_some_and(|body| body.contains("$meta"))) {
        return Err(Error::invalid("`parent` needs `key`, the field that tells its items apart"));
    }
    let concurrency = parent.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
    if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
        return Err(Error::setting("concurrency", format!("concurrency must be from 1 to {MAX_CONCURRENCY}")));
    }
    if parent.url.expose().contains("{watermark}") || parent.body.as_ref().is_some_and(|it| it.contains("$watermark")) {
        return Err(Error::invalid("a list of parents is read whole at each poll, and has no watermark"));
    }
    let config = HttpSource {
        url: parent.url.clone(),
        body: parent.body.clone(),
        records: parent.records.clone(),
        next_page: parent.next_page.clone(),
        key: Some(tidepoll_config::Names(key.clone())),
        parent: parent.parent.as_deref().cloned(),
        method: None,
        format: None,
        encoding: None,
        allow_empty: below.allow_empty.filter(|_| parent.records.is_some()),
        csv: Default::default(),
        xml: Default::default(),
        fixed: None,
        sheet: None,
        members: Default::default(),
        watermark: None,
        selector: None,
        update: None,
        start_after: None,
        ok: None,
        export: None,
        ..below.clone()
    };
    Ok(List { rules: Rules::new(&config, context)?, config, key, concurrency })
}
