//! Tables and queries.

#[cfg(test)]
#[path = "tests/fixture.rs"]
mod fixture;
mod same_value;
pub mod settings;
pub mod sink;
mod source;
mod tables;
mod target_rows;

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::{Context, Secret, Supply};
use tidepoll_database::Target;
use tidepoll_store::Scope;
use tidepoll_store::codec::pack;
use xxhash_rust::xxh3::xxh3_64;

use self::settings::{AfterRow, CheckpointTable, Compare, SqlSink, SqlSource, WriteMode};
use self::sink::plan::WritePlan;
use self::target_rows::TargetRows;
use super::audit::{AuditedSink, AuditedSource};
use super::capabilities::{SinkCapabilities, SourceCapabilities};
use super::channel::Channel;
use super::member::{FamilyPast, Member};
use super::ranged::{Ranged, WatermarkRange};
use super::settings::{BuiltSource, Family, SinkSettings, SourceSettings, at_server};
use super::sink::{Built, Sink};

pub const STARTER: &str = include_str!("starter.toml");

fn table(url: &Secret, name: &str, context: &Context) -> Option<Channel> {
    let target = Target::new(url, None, &Default::default(), context).ok()?;
    Some(Channel::Table { database: format!("{}/{}", target.place, target.database_name()?), name: name.to_owned() })
}

impl SourceSettings for SqlSource {
    fn would_read_again(&self, context: &Context, written: &Channel) -> bool {
        let read = self.table.as_ref().and_then(|name| table(&self.url, name, context));
        self.condition.is_none() && read.is_some_and(|read| read.meets(written))
    }

    fn build(&self, context: &Context) -> Result<BuiltSource> {
        self.family.as_deref().map_or(Ok(()), tables::check)?;
        source::build(self, context).map(BuiltSource::from)
    }

    fn ranged(&self, context: &Context, range: WatermarkRange) -> Result<Box<dyn Ranged>> {
        source::ranged(self, context, range)
    }

    fn watermark_fields(&self) -> Option<Vec<String>> {
        (!self.may_lack_watermark).then(|| self.watermark.as_ref().map(|names| names.0.clone()).unwrap_or_default())
    }

    fn watermark_field(&self) -> Option<&str> {
        self.watermark.as_ref()?.0.first().map(String::as_str).filter(|name| *name != "none")
    }

    fn family(&self) -> Option<&dyn Family> {
        self.tables.as_ref().map(|_| self as &dyn Family)
    }

    fn audited(&self, context: &Context, state: &Scope) -> Result<Option<Box<dyn AuditedSource>>> {
        source::audited(self, context, state).map(Some)
    }

    fn capabilities(&self) -> SourceCapabilities {
        let compares = self.compare.as_ref().is_some_and(|compare| !matches!(compare, Compare::Wanted(false)));
        let gives_whole_sets = self.watermark.as_ref().is_some_and(|names| names.0 == ["none"]) && !compares;
        SourceCapabilities {
            supply: if gives_whole_sets { Supply::WholePolls } else { Supply::Changes },
            gives_whole_sets,
            only_news_by: Some(match () {
                () if self.after == AfterRow::Delete => ("after", "remove it"),
                () if compares => ("compare", "it finds changes and deletes by itself, so remove `changes`"),
                () => ("watermark", "set watermark = \"none\", or have `compare` find the changes and deletes"),
            }),
            is_outbox: self.after == AfterRow::Delete,
            compares,
            // An outbox may use a key again, for an event that has nothing to do with the first.
            gives_versions: self.after == AfterRow::Keep,
            can_be_sampled: true,
            row_choice: self.row_choice(compares),
            can_be_audited: self.after == AfterRow::Keep,
            ..Default::default()
        }
    }
}

impl SqlSource {
    fn row_choice(&self, compares: bool) -> Option<u64> {
        // A file has the same path on many machines, while a server's place holds the moment of its start.
        let url =
            url::Url::parse(self.url.expose()).ok().filter(|url| url.scheme() != "sqlite" && !self.row_security)?;
        // A view may go by the user, or by a setting of the session. Without a user, the url means another on each machine.
        let user = Some(url.username()).filter(|user| !user.is_empty())?;
        let options: Vec<(String, String)> =
            url.query_pairs().into_owned().filter(|(name, _)| !name.contains("password")).collect();
        // The copy of a job that does not compare is meant to keep the rows that the source has lost.
        Some(xxh3_64(&pack(&(user, options, &self.condition, self.leaves_out_children, compares))))
    }
}

#[async_trait]
impl Family for SqlSource {
    fn variables(&self) -> &'static [&'static str] {
        &["table", "schema"]
    }

    async fn members(&self, context: &Context, past: Option<&FamilyPast>) -> Result<Vec<Member>> {
        tables::members(self, context, past).await
    }

    fn sample(&self) -> Member {
        tables::sample()
    }

    fn settings_of(&self, member: &Member) -> Arc<dyn SourceSettings> {
        Arc::new(tables::settings_of(self, member))
    }

    fn key_of(&self, member: &Member) -> Option<String> {
        tables::key_of(self, member)
    }
}

impl SinkSettings for SqlSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn distinction(&self) -> String {
        let database = url::Url::parse(self.url.expose()).map(|url| url.path().to_owned()).unwrap_or_default();
        at_server(Some(&self.url)) + &database
    }

    fn audited(&self, context: &Context, state: &Scope) -> Result<Option<Box<dyn AuditedSink>>> {
        let plan = WritePlan::new(self, context)?;
        if plan.mode == WriteMode::Insert {
            return Ok(None);
        }
        let unchecked =
            Self { checkpoint_table: Some(CheckpointTable::Wanted(false)), is_repair: true, ..self.clone() };
        let Sink::ExactlyOnce(writer) = sink::build(&unchecked, context)?.sink else { return Ok(None) };
        Ok(Some(Box::new(TargetRows::new(plan, writer, state.clone()))))
    }

    fn channel(&self, context: &Context) -> Option<Channel> {
        table(&self.url, self.table.as_ref()?, context)
    }

    fn capabilities(&self) -> SinkCapabilities {
        let (replaces, is_mirror) = (self.mode == WriteMode::Replace, self.mode == WriteMode::Mirror);
        SinkCapabilities {
            wants_large_batches: true,
            has_columns: true,
            takes_deletes: true,
            refuses_deletes: replaces || self.mode == WriteMode::Insert,
            is_whole: self.whole || replaces,
            replaces,
            may_replace: replaces || is_mirror,
            is_mirror: is_mirror || self.mode == WriteMode::History,
            can_be_audited: self.mode != WriteMode::Insert,
            row_key: self.key.clone().unwrap_or_default().0,
            version: self.version.clone(),
            ..Default::default()
        }
    }
}
