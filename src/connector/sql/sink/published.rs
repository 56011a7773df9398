//! Has a mirror behind the built-in queue follow its source. Each message tells its table's columns and key, so the first that
//! tells of others stands for an announcement.
//!
//! A table that takes the rows of several publishers or tables follows none, since each could undo what another needs.

use tidepoll_base::error::Result;
use tidepoll_record::Batch;
use tidepoll_store::codec::decode;
use tidepoll_store::{KeyRange, keys};

use super::layout::Layout;
use super::plan::WritePlan;
use super::upkeep::{Followed, Upkeep};

/// Followed by a publisher and its table: a `Followed`.
const PUBLISHED: &[u8] = b"followed/";

/// A change in what a publisher delivers.
pub struct News {
    /// It remembers what the table follows under that publisher's name.
    pub upkeep: Upkeep,
    /// All the source's rows come again, starting with this batch.
    pub gets_all_rows: bool,
}

impl Upkeep {
    /// What the sink's tables have followed of each publisher.
    pub async fn all_published(&self) -> Result<Vec<(Vec<u8>, Followed)>> {
        let entries = self.context.state.all(KeyRange::prefix(PUBLISHED)).await?;
        entries.into_iter().map(|(key, value)| Ok((key, decode(&value)?))).collect()
    }

    /// `None` unless `batch` has come through a queue, and the table has something to follow.
    pub async fn news_in(&self, plan: &WritePlan, batch: &Batch, drops_or_reorders: bool) -> Result<Option<News>> {
        let Some(source) = batch.source_table() else { return Ok(None) };
        let Some(publisher) = &source.publisher else { return Ok(None) };
        let (now, table) = (Layout::of(plan, batch, source), plan.table_for(Some(source))?.to_string());
        let own_key = keys::named(PUBLISHED, &format!("{} {}", publisher.job, now.source.join(".")));
        let upkeep = Self { followed_key: own_key, ..self.clone() };
        let before = upkeep.followed().await?.filter(|followed| followed.table == table);
        if before.as_ref().is_some_and(|before| before.layout.as_ref() == Some(&now)) {
            return Ok(None);
        }
        let is_other = |(key, other): &(Vec<u8>, Followed)| *key != upkeep.followed_key && other.table == table;
        if self.all_published().await?.iter().any(is_other) {
            return upkeep.remember(&Followed { table, layout: Some(now), ..Followed::default() }).await.map(|()| None);
        }
        // A publisher that has been silent ever since may have rows in it, which would not come again.
        let may_be_shared = before.as_ref().is_some_and(|before| before.may_be_shared);
        // If the former key's columns are gone, they may only have been renamed.
        let has_new_key = before.and_then(|before| before.layout).is_some_and(|before| {
            let (old, new) = (&before.compared_key, &now.compared_key);
            !old.is_empty() && !new.is_empty() && old != new && old.iter().all(|name| now.source_has(name))
        });
        // A sink that lands whole polls may have had some of those rows before it can follow.
        let may_lack_rows = publisher.drops_or_reorders || drops_or_reorders || plan.is_whole;
        Ok(Some(News { upkeep, gets_all_rows: has_new_key && !may_lack_rows && !may_be_shared }))
    }
}
