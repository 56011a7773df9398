//! One poll of an API: a walk on from each page that was not ready before, and then one from the watermark. The
//! watermark moves only at the end, because a later page may hold older records.

mod sift;

use std::collections::VecDeque;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_net::http::body::is_numbered_page;
use tidepoll_net::http::shown;
use tidepoll_net::redact::percent_encode;
use tidepoll_store::{Scope, Txn};
use url::Url;
use xxhash_rust::xxh3::xxh3_128;

use super::cursor::{ApiCursor, day_of};
use super::export::{self, Export};
use super::order;
use super::page::{Page, Pager, unreadable};
use super::rules::{PageRequest, Rules};
use super::seen::{self, Recent, Seen};
use super::tally::{READS_AGAIN, Tally};
use super::waiting::{self, WaitingPage};
use crate::connector::http::settings::Selector;
use crate::connector::source::Read;

const MOST_EMPTY_PAGES: u32 = 1000;
/// An API that ignores the offset or page number would be read for ever.
const MOST_SAME_PAGES: u32 = 10;

pub struct Scan {
    rules: Arc<Rules>,
    pager: Arc<Pager>,
    /// `None` takes every record for new.
    state: Option<Scope>,
    start: ApiCursor,
    /// When the poll began, or its export. No later time moves the watermark.
    now: DateTime<Utc>,
    watermark: Option<String>,
    /// The pages from earlier polls that are still to be asked for, and those for the next poll.
    unasked: VecDeque<WaitingPage>,
    waiting: Vec<WaitingPage>,
    /// The page at which this walk goes on. `None` in the walk from the watermark.
    resumed: Option<WaitingPage>,
    /// Whether this walk has left out its first pages, and can still go back to them.
    may_start_over: bool,
    first_request: PageRequest,
    request: PageRequest,
    /// Tells it from the walk's other requests, the same way in each poll.
    request_name: String,
    page: Page,
    /// How many records the page has given, and how many of them were new.
    page_records: u64,
    page_news: u64,
    page_is_revisit: bool,
    empty_pages: u32,
    same_pages: u32,
    /// By request: the number of the page that it first gave.
    visited: Recent<u64>,
    /// The files of the export that are still to be read. `None` until it is ready.
    downloads: Option<VecDeque<Url>>,
    /// How many pages the files before this one had.
    earlier_pages: u64,
    /// Whether its parent has gone.
    pub is_gone: bool,
    /// What this poll has read, which the state may not hold yet.
    recent: Recent<Seen>,
    /// How often this page has held the very same record.
    twins: Recent<u64>,
    /// By key and watermark value: how many other contents this poll has seen, and the latest.
    variants: Recent<(u64, u64)>,
    /// By key: the page and the content with which it last came.
    keys: Recent<(u64, u64)>,
    /// The number of the page in its walk.
    pages: u64,
    /// Whether a record changed or went during the walk, which may have pushed another onto a page already read.
    has_shifted: bool,
    /// Only if the job needs every record.
    tally: Tally,
    /// Whether `start` has learned that the total is exact, which is yet to be stored.
    has_new_total: bool,
    /// A field that the job names and for which some record has no usable value.
    pub lacking: Option<String>,
    /// For a backfill: the watermarks of the records that it gives. Each page then starts with an empty `Read::Progress`.
    pub range: Option<std::ops::Range<String>>,
    /// A record's watermark that is of another kind than those, and no stray text.
    pub unlike_range: Option<String>,
    ready: VecDeque<Read>,
    finished: bool,
}

impl Scan {
    pub async fn new(rules: &Arc<Rules>, pager: &Arc<Pager>, state: Option<Scope>, start: ApiCursor) -> Result<Self> {
        let request = rules.first_request(start.watermark.as_deref()).await?;
        let mut scan = Self {
            rules: Arc::clone(rules),
            pager: Arc::clone(pager),
            state,
            now: Utc::now(),
            watermark: start.watermark.clone(),
            unasked: start
                .waiting
                .iter()
                .filter(|page| !page.has_expired() && pager.exporter.is_none())
                .cloned()
                .collect(),
            waiting: Vec::new(),
            resumed: None,
            may_start_over: false,
            start,
            page: Page::default(),
            first_request: request.clone(),
            request_name: request.name(),
            request,
            page_records: 0,
            page_news: 0,
            page_is_revisit: false,
            empty_pages: 0,
            same_pages: 0,
            visited: Recent::default(),
            downloads: None,
            earlier_pages: 0,
            is_gone: false,
            recent: Recent::default(),
            twins: Recent::default(),
            variants: Recent::default(),
            keys: Recent::default(),
            pages: 0,
            has_shifted: false,
            tally: Tally::default(),
            has_new_total: false,
            lacking: None,
            range: None,
            unlike_range: None,
            ready: VecDeque::new(),
            finished: false,
        };
        scan.start_walk().await?;
        Ok(scan)
    }

    async fn start_walk(&mut self) -> Result<()> {
        self.resumed = self.unasked.pop_front();
        self.watermark = self.resumed.as_ref().map_or(&self.start.watermark, |page| &page.from).clone();
        self.first_request = self.rules.first_request(self.watermark.as_deref()).await?;
        match self.resumed.as_ref().and_then(|page| Some((page.request(&self.first_request)?, page.number))) {
            Some((request, number)) => self.walk_from(request, number),
            None => self.walk_from(self.first_request.clone(), 1),
        }
        Ok(())
    }

    fn walk_from(&mut self, request: PageRequest, number: u64) {
        (self.page, self.may_start_over) = (Page { next: Some(request), ..Page::default() }, number > 1);
        (self.pages, self.page_records, self.empty_pages) = (number.saturating_sub(1), 0, 0);
        (self.page_is_revisit, self.has_shifted) = (false, false);
        (self.visited, self.keys, self.tally) = Default::default();
    }

    pub fn today(&self) -> u32 {
        day_of(self.now)
    }

    /// Whether this is the day's first complete poll.
    pub fn starts_a_day(&self) -> bool {
        self.finished && self.start.day != self.today()
    }

    pub fn watermark(&self) -> Option<&str> {
        self.watermark.as_deref()
    }

    pub fn has_shifted(&self) -> bool {
        self.has_shifted
    }

    pub fn page_at_hand(&self) -> WaitingPage {
        WaitingPage::new(&self.request, &self.first_request, self.pages, self.watermark.clone(), self.now.timestamp())
    }

    /// Leaves out the pages before one that `page_at_hand` gave. Says whether records may have moved onto those since.
    pub fn go_on_at(&mut self, page: &WaitingPage) -> bool {
        let Some(request) = page.request(&self.first_request).filter(|_| page.number > 1) else { return false };
        let is_numbered = is_numbered_page(request.url.as_str()) || request.body.is_some();
        self.watermark = page.from.clone();
        self.walk_from(request, page.number);
        is_numbered
    }

    pub async fn read(&mut self) -> Result<Read> {
        while self.ready.is_empty() && !self.finished {
            let Some(mut reader) = self.page.reader.take() else {
                self.fetch_next_page().await?;
                continue;
            };
            let read = blocking::run(move || Ok(reader.next_piece()?.map(|piece| (piece, reader)))).await;
            if let Some((piece, reader)) = read.map_err(|error| unreadable(error, &self.request.url))? {
                self.page.reader = Some(reader);
                self.sift(piece).await?;
            }
        }
        Ok(self.ready.pop_front().unwrap_or(Read::End))
    }

    async fn wait_for_export(&mut self) -> Result<()> {
        let Some(exporter) = self.pager.exporter.as_ref().filter(|_| self.downloads.is_none()) else { return Ok(()) };
        let export = Export {
            exporter,
            endpoint: &self.pager.endpoint,
            first: &self.first_request,
            call: self.pager.call(&self.first_request),
            watermark: self.start.watermark.as_deref(),
            parent: self.rules.parent.as_deref(),
            state: self.state.as_ref(),
        };
        let ready = export.wait().await?;
        (self.is_gone, self.page.next) = (ready.is_none(), None);
        self.now = ready.as_ref().map_or(self.now, |ready| ready.started);
        let (downloads, watermark) = ready.map(|ready| (ready.downloads, ready.watermark)).unwrap_or_default();
        (self.downloads, self.watermark) = (Some(downloads.into()), watermark.or(self.watermark.take()));
        Ok(())
    }

    async fn fetch_next_page(&mut self) -> Result<()> {
        self.wait_for_export().await?;
        if std::mem::take(&mut self.page.has_more_after_watermark) {
            self.page.next = Some(self.rules.first_request(self.watermark.as_deref()).await?);
        }
        // Some APIs end with a page that names itself as the next; others give more at the same address.
        let in_a_loop = self.page_is_revisit && self.page_news == 0;
        let next = match self.page.next.take() {
            Some(next) if !in_a_loop => next,
            _ if let Some(url) = self.downloads.as_mut().and_then(VecDeque::pop_front) => {
                (self.earlier_pages, self.empty_pages) = (self.pages, 0);
                PageRequest { url, body: None }
            }
            next => return self.end_walk(next.filter(|_| self.page_records == 0 && self.downloads.is_none())).await,
        };
        self.empty_pages = if self.page_records == 0 { self.empty_pages + 1 } else { 0 };
        if self.empty_pages > MOST_EMPTY_PAGES {
            let message =
                format!("{} gave {MOST_EMPTY_PAGES} empty pages in a row, and names yet another", shown(&next.url));
            return Err(Error::needs_person(message).with_help("make `next_page` give null after the last page"));
        }
        let (number, parent) = (self.pages + 1 - self.earlier_pages, self.rules.parent.clone());
        let mut page = match self.pager.fetch(&next, self.watermark.as_deref(), number, parent.as_deref()).await {
            // The page may have expired. If the API is down, its first page fails too.
            Err(_) if self.may_start_over => {
                self.watermark = self.resumed.as_ref().map_or(&self.start.watermark, |page| &page.from).clone();
                self.walk_from(self.first_request.clone(), 1);
                return Ok(());
            }
            page => page?,
        };
        match page.gone.take() {
            Some(error) if self.downloads.is_some() => {
                export::forget(self.state.as_ref(), parent.as_deref()).await?;
                return Err(error.at("cannot download the export").with_help(export::STARTS_AGAIN));
            }
            gone => self.is_gone |= gone.is_some(),
        }
        if let Some(watermark) = page.watermark.as_ref().filter(|_| self.rules.starts_at_link) {
            self.rules.check_watermark(watermark)?;
        }
        let is_same =
            self.pager.expressions.has_next_page() && self.page_records > 0 && page.digest == self.page.digest;
        self.same_pages = if is_same { self.same_pages + 1 } else { 0 };
        if self.same_pages == MOST_SAME_PAGES {
            let message = format!("{} gave the same page {MOST_SAME_PAGES} times in a row", shown(&next.url));
            return Err(
                Error::needs_person(message).with_help("check that `next_page` uses the names that the API knows")
            );
        }
        let has_shrunk = page.total.zip(self.page.total).is_some_and(|(now, before)| now < before);
        self.has_shifted |= has_shrunk && is_numbered_page(next.url.as_str());
        self.tally.add_page(page.total);
        (self.page, self.request_name) = (page, next.name());
        self.pages += 1;
        self.watermark = self.page.watermark.take().or(self.watermark.take());
        let name = xxh3_128(self.request_name.as_bytes());
        // A page from an earlier poll has been asked for before, so one try is enough.
        let names_itself = self.page.next.as_ref().is_some_and(|next| next.name() == self.request_name);
        self.page_is_revisit = self.visited.get(name).is_some() || (self.resumed.is_some() && names_itself);
        let first_number = self.visited.get(name).unwrap_or(self.pages);
        self.visited.insert(name, first_number);
        (self.request, self.page_records, self.page_news) = (next, 0, 0);
        if self.downloads.is_some() {
            // A link may be signed anew each time that it is asked for.
            self.request_name = first_number.to_string();
        }
        // The files of an export do not overlap.
        if self.downloads.is_none() || self.page_is_revisit {
            self.twins = Recent::default();
        }
        self.ready.extend(self.range.is_some().then(|| Read::Progress(Txn::default())));
        Ok(())
    }

    /// `not_ready` is the empty page that the walk has come back to, if that is what ends it.
    async fn end_walk(&mut self, not_ready: Option<PageRequest>) -> Result<()> {
        if self.has_shifted && self.rules.needs_every_record {
            let message = format!(
                "{} lost a record while its pages were read, so another may have been missed",
                self.rules.origin
            );
            return Err(Error::outage(message).with_help(READS_AGAIN));
        }
        if self.rules.needs_every_record {
            let is_exact = self.tally.verdict(self.start.has_exact_total, &self.rules.origin)?;
            self.has_new_total |= std::mem::replace(&mut self.start.has_exact_total, is_exact) != is_exact;
        }
        let now = self.now.timestamp();
        let (from, since) = self.resumed.as_ref().map_or((&self.start.watermark, now), |page| (&page.from, page.since));
        // While the watermark stands still, each walk covers the one before, so one page of them is enough to keep.
        let is_covered =
            self.watermark == *from && self.resumed.is_none() && self.waiting.iter().any(|page| page.from == *from);
        let page = not_ready.filter(|request| !is_covered && self.may_be_passed(request));
        let page = page.map(|request| WaitingPage::new(&request, &self.first_request, self.pages, from.clone(), since));
        let is_kept = page.is_none_or(|page| waiting::keep(&mut self.waiting, page, now));
        if self.resumed.is_some() {
            return self.start_walk().await;
        }
        if !is_kept {
            self.watermark = self.start.watermark.clone();
        }
        self.finish();
        Ok(())
    }

    /// Whether the next walk from the watermark may miss what this page will give.
    fn may_be_passed(&self, request: &PageRequest) -> bool {
        let name = request.name();
        if self.pages <= 1 || name == self.first_request.name() {
            return false;
        }
        if self.rules.field.is_some() || !self.rules.key.is_empty() {
            return true;
        }
        // Only their place tells these records apart, so they must not be asked for in two ways.
        let is_asked_for = |mark: &String| name.contains(mark.as_str()) || name.contains(&percent_encode(mark));
        self.pager.expressions.has_update() && !self.watermark.as_ref().is_some_and(is_asked_for)
    }

    /// Whether a row may have changed while the export was made, and be missing below the watermark that it has reached. Only a
    /// time with a zone can be held against the export's start.
    fn may_lack_changes(&self) -> bool {
        let is_of_records = self.rules.field.is_some() && !self.pager.expressions.has_update();
        self.downloads.is_some() && is_of_records && !self.watermark.as_deref().is_some_and(order::is_zoned_time)
    }

    fn finish(&mut self) {
        let (reached, waiting) = (self.watermark.clone(), std::mem::take(&mut self.waiting));
        // What all the parents share is stored at the end of their poll.
        let parent = self.rules.parent.as_deref();
        let day = if parent.is_some() { self.start.day } else { self.today() };
        let mut cursor = ApiCursor { watermark: reached.clone(), withheld: None, day, waiting, ..self.start.clone() };
        // The next walk reads it all again. Going as far as two walks have reached keeps a busy API moving.
        if self.has_shifted && self.pages > 1 && self.rules.field.is_some() {
            cursor.watermark = self.start.withheld.clone().or_else(|| self.start.watermark.clone());
            cursor.withheld = reached;
        } else if self.may_lack_changes() {
            // What the export before this one had reached was there before this one began, so this one lacks nothing up to that.
            cursor.watermark = self.start.withheld.clone().or_else(|| self.start.watermark.clone());
            let is_further = |reached: &String| match cursor.watermark.as_deref() {
                Some(held) if self.rules.selector == Selector::Max => order::follows(reached, held),
                held => held != Some(reached.as_str()),
            };
            cursor.withheld = reached.filter(is_further);
        }
        let mut txn = Txn::default();
        let has_update = self.pager.expressions.has_update();
        let moved_on = if has_update { cursor.watermark != self.start.watermark } else { parent.is_none() };
        if self.rules.key.is_empty() && self.rules.field.is_none() && moved_on {
            cursor.round += 1;
            if parent.is_none() {
                txn.clear(seen::everything());
            }
        }
        if cursor != self.start || self.has_new_total {
            cursor.store_for(parent, &mut txn);
        }
        if self.downloads.is_some() {
            txn.delete(export::key(parent));
        }
        if !txn.is_empty() {
            self.ready.push_back(Read::Progress(txn));
        }
        self.finished = true;
    }
}
