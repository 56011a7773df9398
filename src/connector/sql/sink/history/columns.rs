//! The two columns of a history table that say when each version was the present one.

use chrono::{NaiveDateTime, SubsecRound, TimeDelta, Utc};
use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;
use tidepoll_database::values::parse_time;
use tidepoll_database::write::destination::Destination;
use tidepoll_database::write::writer::Writer;
use tidepoll_record::DataType;
use tidepoll_store::{Durability, Scope, Txn, keys};

pub const VALID_FROM: &str = "_valid_from";
pub const VALID_TO: &str = "_valid_to";
/// In the sink's scope: the times at which all versions were closed for the load that is under way, in microseconds.
const CLOSED_FOR_LOAD: &[u8] = b"closed-for-load";

pub fn is_own(name: &str) -> bool {
    [VALID_FROM, VALID_TO].iter().any(|own| own.eq_ignore_ascii_case(name))
}

pub fn check_field(name: &str) -> Result<()> {
    if is_own(name) {
        return Err(Error::needs_person(format!("the records have a field \"{name}\", which a history sets itself"))
            .with_help("drop or rename it with a `fields` transform"));
    }
    Ok(())
}

/// The present, or else the first microsecond after `latest`.
pub fn time_after(latest: Option<NaiveDateTime>) -> NaiveDateTime {
    let next = latest.and_then(|latest| latest.checked_add_signed(TimeDelta::microseconds(1)));
    Utc::now().naive_utc().trunc_subsecs(6).max(next.unwrap_or_default())
}

pub fn read_time(text: &str) -> Result<NaiveDateTime> {
    let wrong = || Error::needs_person(format!("{VALID_FROM} or {VALID_TO} holds \"{text}\", which is no time"));
    parse_time(text).map(|(time, _)| time).ok_or_else(wrong)
}

/// Their places in a table.
#[derive(Clone, Copy)]
pub struct Period {
    pub from: usize,
    pub to: usize,
}

impl Period {
    /// `None` unless the table has both, and they keep microseconds.
    pub fn of(table: &Destination) -> Option<Self> {
        let is_fit = |at: &usize| {
            let data = &table.columns[*at].declared.column_type.data;
            matches!(data, DataType::Timestamp { digits: 6.. } | DataType::Zoned { digits: 6.. } | DataType::Any)
        };
        let [from, to] = [VALID_FROM, VALID_TO].map(|name| table.find(name).ok().filter(is_fit));
        Some(Self { from: from?, to: to? })
    }

    /// Of one width, since SQLite sorts it as text.
    pub fn literal(self, writer: &dyn Writer, table: &Destination, time: NaiveDateTime) -> String {
        let zone = if table.columns[self.from].habits.drops_offset { "" } else { "Z" };
        writer.dialect().text(&format!("{}{zone}", time.format("%Y-%m-%dT%H:%M:%S%.6f")))
    }

    /// The statement that closes every open version, before a load. The load opens those again that are still true, and so
    /// leaves closed only the rows that have gone. `state` is the sink's.
    pub async fn close_all(
        self,
        database: &mut Database,
        writer: &dyn Writer,
        table: &Destination,
        state: &Scope,
    ) -> Result<String> {
        let (name, from, to) = (&table.table.sql, &table.columns[self.from].quoted, &table.columns[self.to].quoted);
        let latest = database.text(&format!("SELECT max({from}) FROM {name}")).await?;
        let time = time_after(latest.as_deref().map(read_time).transpose()?);
        let (mut times, mut txn) = (closed_for_load(state).await?, Txn::default());
        times.push(time.and_utc().timestamp_micros());
        txn.save(CLOSED_FOR_LOAD, &times);
        state.commit(txn, Durability::Synced).await?;
        Ok(format!("UPDATE {name} SET {to} = {} WHERE {to} IS NULL", self.literal(writer, table, time)))
    }
}

/// The times of `Period::close_all`. They are forgotten once the load has ended.
pub async fn closed_for_load(state: &Scope) -> Result<Vec<i64>> {
    let times: Vec<i64> = state.load(CLOSED_FOR_LOAD).await?.unwrap_or_default();
    if times.is_empty() || state.get(keys::LOAD).await?.is_some() {
        return Ok(times);
    }
    let mut txn = Txn::default();
    txn.delete(CLOSED_FOR_LOAD);
    state.commit(txn, Durability::Logged).await.map(|()| Vec::new())
}
