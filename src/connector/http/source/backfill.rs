//! The records of an API whose watermark lies in a range, for a backfill.
//!
//! It asks from just before the range, and walks every page, since a later one may hold older records. A pass that is cut short
//! goes on at the page that it had reached. The seen map keeps any record from coming twice.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{NaiveDate, NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::PartialCopy;
use tidepoll_store::codec::pack;
use tidepoll_store::{Scope, Txn};
use xxhash_rust::xxh3::xxh3_128;

use super::cursor::{ApiCursor, CURSOR};
use super::order;
use super::page::Pager;
use super::rules::Rules;
use super::scan::Scan;
use super::waiting::WaitingPage;
use crate::connector::ranged::{Ranged, STEPS, Versions, WatermarkRange};
use crate::connector::source::{Read, ResetTo, Source};

/// A `Walk`.
const WALK: &[u8] = b"walk";
/// The most records whose keys are compared before a backfill.
const MOST_KEYS: usize = 2_000_000;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Walk {
    /// The watermark of its first request.
    from: Option<String>,
    /// The page at hand. Its `from` is the watermark that the walk had reached there.
    page: Option<WaitingPage>,
    has_news: bool,
    /// A record may have moved onto a page that had been read.
    may_have_shifted: bool,
    is_last: bool,
}

pub struct ApiRange {
    rules: Arc<Rules>,
    pager: Arc<Pager>,
    fingerprint: Option<String>,
    range: WatermarkRange,
    /// The watermark that the first walk asks from.
    first: Option<String>,
    pass: Option<(Scan, Walk)>,
    /// What comes after the progress that was given last.
    next: Option<Read>,
    has_more: bool,
}

/// A watermark that lies a little before `value`, in its spelling, for an API that gives only what comes after one.
fn just_before(value: &str) -> Option<String> {
    let (whole, _) = value.split_once('.').unwrap_or((value, ""));
    if let Ok(number) = whole.parse::<i128>() {
        return number.checked_sub(1).filter(|before| *before >= 0 || number < 0).map(|before| before.to_string());
    }
    if let Ok(date) = NaiveDate::parse_from_str(value, "%Y-%m-%d") {
        return date.pred_opt().map(|date| date.to_string());
    }
    ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"].into_iter().find_map(|format| {
        let (time, rest) = NaiveDateTime::parse_and_remainder(value, format).ok()?;
        Some(format!("{}{rest}", time.checked_sub_signed(TimeDelta::seconds(1))?.format(format)))
    })
}

impl ApiRange {
    /// `start` is what `start_after` says.
    pub fn new(
        rules: Arc<Rules>,
        pager: Arc<Pager>,
        fingerprint: Option<String>,
        start: &ResetTo,
        range: WatermarkRange,
    ) -> Result<Self> {
        if !order::alike(&range.from, &range.to) {
            return Err(Error::invalid(format!("\"{}\" is not a watermark like {}", range.to, range.from)));
        } else if order::compare(&range.from, &range.to).is_ge() {
            return Err(range.is_backwards());
        }
        let first = just_before(&range.from).or_else(|| match start {
            ResetTo::Value(start) if order::compare(start, &range.from).is_le() => Some(start.clone()),
            _ => None,
        });
        Ok(Self { rules, pager, fingerprint, range, first, pass: None, next: None, has_more: false })
    }

    async fn scan(&mut self, from: Option<String>, state: Option<Scope>) -> Result<Scan> {
        let floor = Some(self.range.from.clone());
        let cursor = ApiCursor { watermark: from, floor, ties_pass: true, ..ApiCursor::default() };
        Scan::new(&self.rules, &self.pager, state, cursor).await
    }

    /// Where a walk from `from` goes on, if the API may give only so many records for one watermark.
    fn further(scan: &Scan, from: Option<&str>) -> Option<String> {
        scan.watermark().filter(|reached| from.is_none_or(|from| order::follows(reached, from))).map(str::to_owned)
    }

    /// What comes after `live`, the job's own watermark, is the job's to deliver.
    fn walk_after(&self, scan: &Scan, walk: &Walk, live: Option<String>) -> Walk {
        if (walk.may_have_shifted || scan.has_shifted()) && walk.has_news {
            return Walk { from: walk.from.clone(), ..Walk::default() };
        }
        let ends = [Some(self.range.to.clone()), live];
        let is_short = |reached: &String| ends.iter().flatten().all(|end| order::compare(reached, end).is_lt());
        let from = Self::further(scan, walk.from.as_deref()).filter(is_short);
        Walk { is_last: from.is_none(), from, ..Walk::default() }
    }
}

fn stored(walk: &Walk) -> Txn {
    let mut txn = Txn::default();
    txn.save(WALK, walk);
    txn
}

#[async_trait]
impl Source for ApiRange {
    fn fingerprint(&self) -> Option<String> {
        self.fingerprint.clone()
    }

    fn has_more(&self) -> bool {
        self.has_more
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        (self.pass, self.next, self.has_more) = (None, None, false);
        let mut walk = state.load(WALK).await?.unwrap_or_else(|| Walk { from: self.first.clone(), ..Walk::default() });
        if walk.is_last {
            return Ok(());
        }
        let mut scan = self.scan(walk.from.clone(), Some(state.clone())).await?;
        scan.range = Some(self.range.from.clone()..self.range.to.clone());
        walk.may_have_shifted |= walk.page.as_ref().is_some_and(|page| scan.go_on_at(page));
        self.pass = Some((scan, walk));
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        if let Some(read) = self.next.take() {
            return Ok(read);
        }
        let Some((mut scan, mut walk)) = self.pass.take() else { return Ok(Read::End) };
        let read = scan.read().await?;
        if let Some(other) = &scan.unlike_range {
            return Err(Error::invalid(format!("\"{}\" is not a watermark like {other}", self.range.from)));
        }
        let read = match read {
            Read::End => {
                let live = self.range.live.watermark().await?;
                let walk = self.walk_after(&scan, &walk, live);
                self.has_more = !walk.is_last;
                return Ok(Read::Progress(stored(&walk)));
            }
            // A new page. All of the earlier ones has been given.
            Read::Progress(txn) if txn.is_empty() => {
                let page = scan.page_at_hand();
                let is_further = walk.page.as_ref().is_none_or(|earlier| earlier.number < page.number);
                (walk.page, walk.may_have_shifted) = (Some(page), walk.may_have_shifted || scan.has_shifted());
                let mut txn = stored(&walk);
                txn.add(STEPS, is_further.into());
                Read::Progress(txn)
            }
            Read::Progress(txn) if txn.value(CURSOR).is_some() => Read::Progress(Txn::default()),
            read @ (Read::Records(_) | Read::Bad(_)) if !walk.has_news => {
                (walk.has_news, self.next) = (true, Some(read));
                Read::Progress(stored(&walk))
            }
            read => read,
        };
        self.pass = Some((scan, walk));
        Ok(read)
    }

    async fn close(&mut self, _failure: Option<&Error>) {
        (self.pass, self.next) = (None, None);
    }
}

#[async_trait]
impl Ranged for ApiRange {
    fn versions(&self) -> Versions {
        Versions::Present
    }

    async fn check_range(&mut self) -> Result<()> {
        let live = self.range.live.watermark().await?;
        if let Some(live) = live.filter(|live| !order::is_plain_text(live) && !order::alike(live, &self.range.from)) {
            return Err(Error::invalid(format!("\"{}\" is not a watermark like {live}", self.range.from)));
        }
        self.rules.first_request(self.first.as_deref()).await.map(drop).map_err(|error| Error::invalid(error.message()))
    }

    /// Only a walk to the end shows whether the API is a list of events, in which a key comes again.
    async fn is_unique_by(&mut self, fields: &[String]) -> Result<bool> {
        let (mut contents, mut from) = (HashMap::<u128, u64>::new(), self.first.clone());
        let end = self.range.live.watermark().await?;
        loop {
            let mut scan = self.scan(from.clone(), None).await?;
            loop {
                let batch = match scan.read().await? {
                    Read::End => break,
                    Read::Records(chunk) => Arc::clone(&chunk.batch),
                    _ => continue,
                };
                for record in batch.records() {
                    let text = |name: &String| Some(record.field(name)?.as_text()?.to_owned());
                    let Some(key) = fields.iter().map(text).collect::<Option<Vec<_>>>() else { continue };
                    let content = record.content_hash();
                    if contents.insert(xxh3_128(&pack(&key)), content).is_some_and(|earlier| earlier != content) {
                        return Ok(false);
                    }
                }
                if contents.len() > MOST_KEYS {
                    let many = format!("the API has more than {MOST_KEYS} records from {} on", self.range.from);
                    return Err(Error::invalid(format!("{many}, too many to tell whether a key comes twice")));
                }
            }
            let is_short = |reached: &String| end.iter().all(|end| order::compare(reached, end).is_lt());
            let Some(further) = Self::further(&scan, from.as_deref()).filter(is_short) else { return Ok(true) };
            from = Some(further);
        }
    }
}
