//! Whether a reply says that more pages follow. Only what stands around the records is read, never a record's own fields.

use percent_encoding::{CONTROLS, percent_encode};
use reqwest::header::{HeaderMap, LINK};
use serde_json::{Map, Value};
use url::Url;

use super::outline::Outline;
use super::{boolean, plain_name};

type Fields = Map<String, Value>;

/// Objects that hold what a reply says about paging. These and the lists below are spelled as `plain_name` gives them.
const HOLDERS: &[&str] = &[
    "links",
    "paging",
    "pagination",
    "pager",
    "page",
    "pages",
    "pageinfo",
    "pagecontext",
    "cursor",
    "cursors",
    "info",
    "meta",
    "metadata",
    "responsemetadata",
    "resultinfo",
    "additionaldata",
];
const URLS: &[&str] = &[
    "odatanextlink",
    "nextlink",
    "nexturl",
    "nexturi",
    "nexthref",
    "nextpagelink",
    "nextpageurl",
    "nextpageuri",
    "nextrecordsurl",
];
const CURSORS: &[&str] = &[
    "nextcursor",
    "nextpagecursor",
    "nexttoken",
    "nextpagetoken",
    "nextpagekey",
    "nextmarker",
    "nextoffset",
    "nextstart",
    "continuationtoken",
    "nextcontinuationtoken",
    "mscontinuation",
    "resumptiontoken",
    "lastevaluatedkey",
    "sforcelocator",
];
const MORE_FLAGS: &[&str] = &[
    "hasmore",
    "hasmorepages",
    "hasmoreresults",
    "hasmoreitems",
    "hasmoredata",
    "hasnext",
    "hasnextpage",
    "more",
    "moreresult",
    "moreresults",
    "morerecords",
    "moreavailable",
    "moreitemsincollection",
    "istruncated",
    "exceededtransferlimit",
];
const LAST_FLAGS: &[&str] = &["islast", "islastpage", "lastpage", "last", "endofstream"];
const PAGE_COUNTS: &[&str] = &["totalpages", "wptotalpages", "pagecount", "lastpage", "pages", "numpages"];
const RECORD_COUNTS: &[&str] =
    &["totalcount", "totalresults", "totalitems", "totalrecords", "totalelements", "totalentries", "odatacount"];
const PAGE_SIZES: &[&str] = &["limit", "perpage", "pagesize", "maxresults"];
/// How many objects deep paging fields, and a list of records that no path names, are looked for.
const DEEPEST: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum More {
    No,
    /// The next page's URL, which may be relative.
    At(String),
    /// The name of a field which says that there are more pages.
    Claimed(String),
    /// The name of a field that holds a cursor. Some APIs give one on their last page too.
    Cursor(String),
}

/// The target of `<…>; rel="next"` in a `Link` header (RFC 8288). Bytes outside ASCII are sent back as they came.
pub fn next_link(headers: &HeaderMap) -> Option<String> {
    headers.get_all(LINK).iter().find_map(|header| {
        let header = percent_encode(header.as_bytes(), CONTROLS).to_string().replace("%09", " ");
        header.split('<').skip(1).find_map(|entry| {
            let (target, parameters) = entry.split_once('>')?;
            let mut parameters = parameters.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
            let (_, relations) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?;
            let is_next = relations.split([' ', '"', '\'']).any(|relation| relation.eq_ignore_ascii_case("next"));
            is_next.then(|| target.to_owned())
        })
    })
}

/// The URL of the next page, found at `base`. An API behind a proxy that ends TLS often writes its own links with `http`.
pub fn next_url(base: &Url, target: &str) -> String {
    let own = format!("http://{}/", base.authority());
    match target.strip_prefix(&own).filter(|_| base.scheme() == "https") {
        Some(rest) => format!("https://{}/{rest}", base.authority()),
        None => target.to_owned(),
    }
}

/// Whether an object looks like one record, and not like a page of them.
fn has_identity(fields: &Fields) -> bool {
    fields.keys().any(|name| {
        let is_of_request = ["request", "trace", "correlation"].iter().any(|word| plain_name(name).contains(word));
        matches!(plain_name(name).as_str(), "id" | "uuid" | "key" | "sku" | "name")
            || ((name.ends_with("_id") || name.ends_with("Id")) && !is_of_request)
    })
}

/// Whether an object may be one record that has a list in its field `list`, and not a page of records.
fn may_be_record(fields: &Fields, list: &str) -> bool {
    const LISTS: &[&str] = &["items", "data", "results", "records", "rows", "value", "values", "entries", "hits"];
    const WORDS: &[&str] =
        &["next", "prev", "self", "url", "href", "cursor", "offset", "request", "status", "object", "kind", "odata"];
    let is_own_text = |(name, value): (&String, &Value)| {
        value.is_string() && !WORDS.iter().any(|word| plain_name(name).contains(word))
    };
    let first = fields.get(list).and_then(|list| list.as_array()?.first());
    let has_own_values = fields.iter().any(is_own_text) || first.is_some_and(|item| !item.is_object());
    has_identity(fields) || (has_own_values && !LISTS.contains(&&*plain_name(list)))
}

fn has_parameter(url: &str, words: &[&str]) -> bool {
    let query = url.split_once('?').unwrap_or_default().1;
    let mut names = url::form_urlencoded::parse(query.as_bytes()).map(|(name, _)| plain_name(&name));
    names.any(|name| words.iter().any(|word| name.ends_with(word)))
}

/// Whether `url` asks for a page by its position, so that a delete can move a record onto an earlier page.
pub fn is_numbered_page(url: &str) -> bool {
    has_parameter(url, &["page", "pagenumber", "offset", "skip", "startat", "startindex"])
}

fn has_paging_parameter(url: &str) -> bool {
    is_numbered_page(url) || has_parameter(url, &["cursor", "after", "token"])
}

/// Where a reply keeps its list of records, if it looks like a page of them. For a job that names no path.
pub fn list_path(fields: &Fields) -> Option<Vec<String>> {
    find_list(fields, DEEPEST)
}

fn find_list(fields: &Fields, depth: usize) -> Option<Vec<String>> {
    let may_be_records = |(name, _): &(&String, &Value)| {
        !matches!(plain_name(name).as_str(), "link" | "links" | "errors" | "warnings" | "schemas")
    };
    let lists = || fields.iter().filter(may_be_records).filter_map(|(name, value)| Some((name, value.as_array()?)));
    let found = lists().find(|(_, items)| items.first().is_some_and(Value::is_object)).or_else(|| lists().next());
    found.map(|(name, _)| vec![name.clone()]).or_else(|| {
        fields.iter().filter(may_be_records).filter(|_| depth > 1 && !has_identity(fields)).find_map(|(name, value)| {
            let inner = value.as_object().filter(|inner| !has_identity(inner))?;
            Some([vec![name.clone()], find_list(inner, depth - 1)?].concat())
        })
    })
}

/// The fields of each object on the way to the records, and of the `HOLDERS` in those.
fn envelope<'a>(top: &'a Fields, records: &[String]) -> Vec<(&'a str, &'a Value)> {
    fn add<'a>(name: &'a str, value: &'a Value, depth: usize, found: &mut Vec<(&'a str, &'a Value)>) {
        found.push((name, value));
        if let Some(inner) = value.as_object().filter(|_| depth > 1 && HOLDERS.contains(&&*plain_name(name))) {
            inner.iter().for_each(|(name, value)| add(name, value, depth - 1, found));
        }
    }
    let (mut found, mut holder) = (Vec::new(), Some(top));
    for step in records {
        let Some(fields) = holder else { break };
        fields.iter().filter(|(name, _)| *name != step).for_each(|(name, value)| add(name, value, DEEPEST, &mut found));
        holder = fields.get(step).and_then(Value::as_object);
    }
    found
}

/// Whether `value` is what the reply gives as the place from which to go on.
pub fn is_cursor(outline: &Outline, records: &[String], value: &str) -> bool {
    let found = if records.is_empty() { list_path(&outline.fields) } else { None };
    envelope(&outline.fields, found.as_deref().unwrap_or(records)).into_iter().any(|(name, held)| {
        let name = plain_name(name);
        ["cursor", "token", "next", "marker", "after", "offset", "last"].iter().any(|word| name.contains(word))
            && held.as_str().map_or_else(|| held.to_string(), str::to_owned) == value
    })
}

/// How many records all the pages hold together, if the reply says.
pub fn total(outline: &Outline, records: &[String]) -> Option<u64> {
    envelope(&outline.fields, records).into_iter().find_map(|(name, value)| {
        let name = plain_name(name);
        number(value).filter(|_| name == "total" || RECORD_COUNTS.contains(&name.as_str()))
    })
}

/// The header that says how many records all the pages hold together, and that number.
pub fn total_in(headers: &HeaderMap) -> Option<(&str, u64)> {
    headers.iter().find_map(|(name, value)| {
        let (name, value) = (name.as_str(), value.to_str().ok()?);
        let bare = plain_name(name.trim_start_matches("x-").trim_start_matches("pagination-"));
        let total = match bare.as_str() {
            // As in `items 0-24/319`.
            "contentrange" if !value.starts_with("bytes") => value.rsplit_once('/')?.1,
            "total" | "wptotal" => value,
            _ => RECORD_COUNTS.contains(&bare.as_str()).then_some(value)?,
        };
        Some((name, total.trim().parse().ok()?))
    })
}

/// What a reply without a `Link` to a next page says. `records` is the path to its records, or empty if the job names none.
/// Totals are compared only on the first page.
pub fn more_pages(outline: &Outline, records: &[String], headers: &HeaderMap, is_first: bool) -> More {
    let mut signs = Signs::default();
    let found = if records.is_empty() { list_path(&outline.fields) } else { None };
    // A record with a list in it may well have a field such as `next`, so only names that mean nothing else count there.
    let may_be_record = found.as_ref().is_some_and(|path| may_be_record(&outline.fields, &path[0]));
    for (name, value) in envelope(&outline.fields, found.as_deref().unwrap_or(records)) {
        signs.note_certain(name, value);
        if !may_be_record || plain_url(value).is_some_and(has_paging_parameter) {
            signs.note_likely(name, value, outline.longest_list);
        }
    }
    // Reddit. Elsewhere an `after` may repeat the request's filter, or be on the last page too.
    if outline.fields.get("kind").is_some_and(|kind| kind == "Listing")
        && outline.fields.get("data").is_some_and(|data| !is_empty(&data["after"]))
    {
        signs.note_next("after", None);
    }
    if let Some((name, _)) = total_in(headers).filter(|(_, total)| (1..*total).contains(&outline.longest_list)) {
        signs.high_count = Some(name.to_owned());
    }
    for (name, value) in headers {
        let (name, value) = (name.as_str(), Value::from(String::from_utf8_lossy(value.as_bytes())));
        let bare = name.trim_start_matches("x-").trim_start_matches("pagination-");
        signs.note_certain(bare, &value);
        if matches!(plain_name(bare).as_str(), "nextpage" | "totalpages" | "wptotalpages" | "pagecount") {
            signs.note_likely(bare, &value, 0);
        }
    }
    signs.verdict(is_first)
}

#[derive(Default)]
struct Signs {
    url: Option<String>,
    /// These four hold the name of a field.
    more: Option<String>,
    cursor: Option<String>,
    high_count: Option<String>,
    high_total: Option<String>,
    /// A flag says that this is the last page.
    is_last: bool,
    /// A field for the next page is there, and empty.
    has_empty_next: bool,
    is_page_full: bool,
}

fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => matches!(text.as_str(), "" | "0" | "-1" | "null" | "false"),
        Value::Number(number) => number.as_i64().is_some_and(|number| number <= 0),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Bool(true) => false,
    }
}

fn plain_url(value: &Value) -> Option<&str> {
    let is_url = |text: &&str| ["http://", "https://", "/", "?"].iter().any(|start| text.starts_with(start));
    let inside = || ["href", "url", "uri", "link"].iter().find_map(|name| value[name].as_str());
    value.as_str().filter(is_url).or_else(inside).filter(|url| !url.is_empty())
}

impl Signs {
    fn note_certain(&mut self, name: &str, value: &Value) {
        let plain = plain_name(name);
        let is_in = |names: &[&str]| names.contains(&plain.as_str());
        if (is_in(URLS) || is_in(CURSORS)) && is_empty(value) {
            self.has_empty_next = true;
        } else if is_in(URLS) {
            self.note_next(name, value.as_str().or_else(|| plain_url(value)));
        } else if is_in(CURSORS) {
            self.cursor = Some(name.to_owned());
        } else if is_in(MORE_FLAGS) {
            self.note_flag(name, boolean(value).or_else(|| Some(number(value)? > 0)));
        }
    }

    fn note_likely(&mut self, name: &str, value: &Value, records: u64) {
        let plain = plain_name(name);
        let is_in = |names: &[&str]| names.contains(&plain.as_str());
        let passes = |limit: u64| number(value).is_some_and(|number| number > limit);
        match plain.as_str() {
            "next" | "nextpage" if is_empty(value) => self.has_empty_next = true,
            "next" | "nextpage" => self.note_next(name, plain_url(value)),
            "link" | "links" => {
                let is_next = |link: &&Value| link["rel"] == "next" || link["relation"] == "next";
                let next = value.as_array().and_then(|links| links.iter().find(is_next));
                if let Some(url) = next.and_then(plain_url) {
                    self.note_next(name, Some(url));
                }
            }
            // The cursors of Airtable, Square and Kubernetes.
            "offset" | "cursor" | "continue" if value.is_string() && number(value).is_none() && !is_empty(value) => {
                self.cursor = Some(name.to_owned());
            }
            "done" if boolean(value) == Some(false) => self.note_flag(name, Some(true)),
            _ if is_in(LAST_FLAGS) && boolean(value).is_some() => self.note_flag(name, boolean(value).map(|is| !is)),
            _ if is_in(PAGE_COUNTS) && passes(1) => self.high_count = Some(name.to_owned()),
            _ if records == 0 => {}
            _ if is_in(RECORD_COUNTS) && passes(records) => self.high_count = Some(name.to_owned()),
            _ if is_in(PAGE_SIZES) => self.is_page_full |= number(value) == Some(records),
            // This may be a sum of money, so it counts only beside a full page.
            "total" if passes(records) => self.high_total = Some(name.to_owned()),
            _ => {}
        }
    }

    fn note_next(&mut self, name: &str, url: Option<&str>) {
        match url {
            Some(url) => self.url = Some(url.to_owned()),
            None => self.cursor = Some(name.to_owned()),
        }
    }

    fn note_flag(&mut self, name: &str, has_more: Option<bool>) {
        match has_more {
            Some(true) => self.more = Some(name.to_owned()),
            Some(false) => self.is_last = true,
            None => {}
        }
    }

    fn verdict(self, is_first: bool) -> More {
        let count = self.high_count.or(self.high_total.filter(|_| self.is_page_full));
        match (self.url, self.more, self.cursor) {
            (_, None, _) if self.is_last => More::No,
            (Some(url), ..) => More::At(url),
            (_, Some(name), _) => More::Claimed(name),
            (.., Some(name)) => More::Cursor(name),
            _ => count.filter(|_| is_first && !self.has_empty_next).map_or(More::No, More::Claimed),
        }
    }
}
