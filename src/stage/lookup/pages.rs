//! Joins the pages of an API's reply into one row, so that no row is taken for whole when it is not.

use std::collections::HashSet;

use reqwest::header::HeaderMap;
use serde_json::Value;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_net::http::body::{More, Outline, list_path, more_pages, next_link, next_url};
use tidepoll_net::http::link;
use tidepoll_query::jq::Jq;
use url::Url;

use super::cache::Row;

const MOST_PAGES: usize = 1000;

#[derive(Default)]
pub struct Pages {
    /// The latest page, whose list starts with the items of all the earlier ones.
    row: Value,
    visited: HashSet<Url>,
}

/// The page itself if it is a list, or else the list of records in it.
fn list_of(page: &mut Value) -> Option<&mut Vec<Value>> {
    let path = if page.is_array() { Vec::new() } else { list_path(page.as_object()?)? };
    path.iter().try_fold(page, |holder, step| holder.get_mut(step))?.as_array_mut()
}

fn blocked(message: impl std::fmt::Display) -> Error {
    Error::needs_person(message).with_help(
        "set the lookup's `next_page` to jq that gives the next URL, or to \"null\" to take only the first page",
    )
}

impl Pages {
    pub fn is_empty(&self) -> bool {
        self.visited.is_empty()
    }

    /// Takes in the page that came from `url`, and gives the URL of the next. Blocks.
    pub fn add(
        &mut self,
        mut page: Value,
        url: &Url,
        headers: &HeaderMap,
        next_page: Option<&Jq>,
    ) -> Result<Option<Url>> {
        let items = list_of(&mut page).map(|list| list.len());
        let next = match next_page {
            Some(jq) => self.next_by(jq, &page, url)?,
            // The `Link` of a single record leads to another record.
            None if items.is_none() => None,
            None => self.find_next(&page, items.unwrap_or(0), headers)?,
        };
        if self.is_empty() {
            self.row = page;
        } else {
            let (Some(earlier), Some(list)) = (list_of(&mut self.row), list_of(&mut page)) else {
                return Err(blocked("it is one of several pages, which have no lists that could be joined"));
            };
            earlier.append(list);
            std::mem::swap(earlier, list);
            self.row = page;
        }
        self.visited.insert(url.clone());
        if next.is_some() && self.visited.len() >= MOST_PAGES {
            return Err(blocked(format!("it has more than {MOST_PAGES} pages")));
        }
        // Some APIs end with a page that names itself as the next.
        let next = next.map(|next| link(url, &next_url(url, &next))).transpose()?;
        Ok(next.filter(|next| !self.visited.contains(next)))
    }

    fn next_by(&self, jq: &Jq, page: &Value, url: &Url) -> Result<Option<String>> {
        let variables = [Value::from(url.as_str()).to_string(), (self.visited.len() + 1).to_string()];
        let outputs = jq.run(&page.to_string(), &[&variables[0], &variables[1]]);
        let last = outputs.map_err(|error| error.with_class(Class::NeedsPerson).at("`next_page`"))?.pop();
        match last.and_then(|json| serde_json::from_str::<Value>(&json).ok()).unwrap_or_default() {
            Value::Null | Value::Bool(false) => Ok(None),
            Value::String(next) => Ok(Some(next).filter(|next| !next.is_empty())),
            _ => Err(blocked("`next_page` gave neither text nor null")),
        }
    }

    fn find_next(&self, page: &Value, items: usize, headers: &HeaderMap) -> Result<Option<String>> {
        if let Some(next) = next_link(headers) {
            return Ok(Some(next));
        }
        let outline = Outline { fields: page.as_object().cloned().unwrap_or_default(), longest_list: items as u64 };
        match more_pages(&outline, &[], headers, self.is_empty()) {
            More::No => Ok(None),
            More::At(next) => Ok(Some(next)),
            More::Claimed(name) | More::Cursor(name) => Err(blocked(format!(
                "it has more pages (see its `{name}`), and the job does not say how to ask for them"
            ))),
        }
    }

    pub fn into_row(self) -> Row {
        self.row.to_string().into()
    }
}
