//! What one `url` of a job names: the source's records, or a list of parents.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_format::settings::{Format, ReadFormat};
use tidepoll_net::http::Endpoint;
use tidepoll_store::Txn;

use super::cursor::ApiCursor;
use super::export::Exporter;
use super::expressions::Expressions;
use super::page::Pager;
use super::parent::Parent;
use super::rules::{self, Rules};
use super::scan::Scan;
use crate::connector::body::BodyFormat;
use crate::connector::http::settings::{HttpSource, Selector};
use crate::connector::source::Read;

/// What a start at `now` has to remember is stored in one commit, and is in memory until then.
const MOST_SKIPPED_MIB: usize = 128;

/// Fails once the state for a start at `now` has passed its limit.
pub fn check_skipped(txn: &Txn) -> Result<()> {
    if txn.size_bytes() <= MOST_SKIPPED_MIB << 20 {
        return Ok(());
    }
    Err(Error::needs_person(format!(
        "a start at `now` would have to remember more than {MOST_SKIPPED_MIB} MiB of parents and records, so nothing was changed"
    )).public()
    .with_help("start at a value of `watermark` instead, or divide the records among several jobs with a filter in the URL"))
}

#[derive(Clone)]
pub struct Resource {
    pub rules: Arc<Rules>,
    pub pager: Arc<Pager>,
}

impl Resource {
    pub fn new(config: &HttpSource, rules: Rules, endpoint: &Arc<Endpoint>, context: &Context) -> Result<Self> {
        // There it also speaks for a reply without a body.
        let has_parts = config.export.is_some() || config.parent.is_some();
        let format = ReadFormat {
            format: config.format,
            encoding: config.encoding.clone(),
            records: config.records.clone(),
            allow_empty: config.allow_empty.filter(|_| config.records.is_some() || !has_parts),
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
            endpoint: Arc::clone(endpoint),
            method: rules::method(config)?,
            body_is_text: content_type.is_some_and(|(_, value)| !value.expose().to_lowercase().contains("json")),
            format: BodyFormat::new(format, context)?,
            expressions: Expressions::new(config, context.time_zone)?,
            exporter: Exporter::new(config, context)?,
            records: steps.map(str::to_owned).collect(),
            record_fields: rules.key.iter().chain(&rules.field).cloned().collect(),
            goes_on_from_last: config.selector == Some(Selector::Last),
            reads_html: matches!(config.format, Some(Format::Xml | Format::Lines)),
            is_part: config.export.is_some() || (config.parent.is_some() && rules.needs_every_record),
            allows_empty: config.allow_empty == Some(true),
            jq_bytes: context.max_record_bytes.max(16 * 1024 * 1024),
        };
        Ok(Self { rules: Arc::new(rules), pager: Arc::new(pager) })
    }

    pub fn under(&self, parent: Option<&Arc<Parent>>) -> Self {
        let rules = Rules { parent: parent.cloned(), ..Rules::clone(&self.rules) };
        Self { rules: Arc::new(rules), pager: Arc::clone(&self.pager) }
    }

    pub fn has_watermark(&self) -> bool {
        self.rules.field.is_some() || self.pager.expressions.has_update()
    }

    pub fn is_ordered(&self) -> bool {
        self.rules.field.is_some() && self.rules.selector == Selector::Max
    }

    /// Fetches the first page. An export is not started, since that changes something. Gives `Page::gone`.
    pub async fn check(&self, watermark: Option<&str>) -> Result<Option<Error>> {
        let request = self.rules.first_request(watermark).await?;
        if self.pager.exporter.is_some() {
            return self.pager.endpoint.probe().await.map(|()| None);
        }
        self.pager.fetch(&request, watermark, 1, self.rules.parent.as_deref()).await.map(|page| page.gone)
    }

    /// Reads what the API has from `watermark` on. Gives the cursor and the rest of the state that take it all as delivered.
    pub async fn skip_all(&self, watermark: Option<String>) -> Result<(ApiCursor, Txn)> {
        let mut cursor = ApiCursor { watermark, ..ApiCursor::default() };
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
            check_skipped(&txn)?;
        }
        cursor.watermark = scan.watermark().map(str::to_owned);
        cursor.store_for(self.rules.parent.as_deref(), &mut txn);
        Ok((cursor, txn))
    }
}
