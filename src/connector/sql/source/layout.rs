//! Matches a job's settings with what the database has today, and writes the statements of a poll.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::schema::typed_schema;
use tidepoll_database::table::{Index, missing_column};
use tidepoll_database::transactions::Visibility;
use tidepoll_database::values::{parse_time, value};
use tidepoll_database::{Column, Database, Dialect, Rows, Type, Value};
use tidepoll_record::{Schema, SourceTable};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::catalog::{Catalog, is_usable};
use super::scale::Scale;
use super::settings::{PLACEHOLDER, Relation, Settings};
use super::stored::Edge;

const SCAN_PAGE_BYTES: usize = 1 << 20;
/// A walk has fewer pages under way than a scan, and a mirror's target rests between two of them.
const WALK_PAGE_BYTES: usize = 2 << 20;

/// The watermark, or a column of the key.
#[derive(Clone)]
pub struct Term {
    pub name: String,
    pub sort: String,
    read: String,
    pub kind: Type,
    /// Its place among the selected values.
    pub slot: usize,
    /// A row version has this many bytes.
    width_bytes: Option<usize>,
}

impl Term {
    fn of(columns: &[&Column], dialect: Dialect) -> Self {
        let first = |each: fn(&Column, Dialect) -> &str| match columns {
            [only] => each(only, dialect).to_owned(),
            _ => format!(
                "COALESCE({})",
                columns.iter().map(|column| each(column, dialect)).collect::<Vec<_>>().join(", ")
            ),
        };
        let finest =
            [Type::Zoned, Type::Timestamp].into_iter().find(|kind| columns.iter().any(|column| column.kind == *kind));
        Self {
            name: columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", "),
            sort: first(|column, _| &column.sort),
            read: first(
                |column, dialect| if column.sort == dialect.quote(&column.name) { &column.read } else { &column.sort },
            ),
            kind: finest
                .unwrap_or_else(|| if columns[0].kind == Type::Single { Type::Float } else { columns[0].kind.clone() }),
            slot: 0,
            width_bytes: None,
        }
    }

    /// A shorter row version is a number without its leading zeros. The server would add them on the right instead, and
    /// so put it after every row.
    pub fn padded(&self, value: Value) -> Value {
        match (value, self.width_bytes) {
            (Value::Bytes(bytes), Some(width)) => {
                Value::Bytes([vec![0; width.saturating_sub(bytes.len())], bytes].concat())
            }
            (value, _) => value,
        }
    }
}

#[derive(Clone)]
pub struct Layout {
    pub settings: Arc<Settings>,
    pub catalog: Arc<Catalog>,
    pub dialect: Dialect,
    pub origin: Arc<str>,
    /// What follows `FROM`.
    pub from: String,
    /// The columns that are delivered. They come first among the selected values.
    pub delivered: Arc<Schema>,
    /// How each selected value is decoded.
    pub kinds: Vec<Type>,
    pub list: String,
    pub watermark: Option<(Term, Scale)>,
    pub key: Vec<Term>,
    /// The watermark and then the key.
    pub order: Vec<Term>,
    /// The database itself sees to it that no two rows share a key, and that none lacks one.
    pub is_unique: bool,
    /// Untyped times as they are stored, in any spelling. `watermark` is their one sortable spelling.
    pub stored_time: Option<String>,
    /// How large a page should be.
    pub page_bytes: usize,
}

/// What the state knows of the watermark, for when the database cannot say.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    pub scale: Option<Scale>,
    /// What `:watermark` stands for, as stored or as a person typed it.
    pub bound: Option<&'a str>,
}

impl Layout {
    pub async fn new(
        database: &mut Database,
        settings: &Arc<Settings>,
        catalog: Arc<Catalog>,
        hints: Hints<'_>,
    ) -> Result<Self> {
        let (dialect, origin) = (database.dialect().await?, settings.origin());
        let owner = if catalog.table.is_some() { format!("table {origin}") } else { "the query".into() };
        let find = |names: &[String]| -> Result<Vec<&Column>> {
            let missing = |name: &String| missing_column(&catalog.columns, name, &owner);
            names.iter().map(|name| catalog.column(name).ok_or_else(|| missing(name))).collect()
        };
        let mut delivered = settings.columns.as_deref().map_or_else(|| Ok(catalog.columns.iter().collect()), find)?;
        let key = find(&catalog.key)?;
        // A delete is a record of the key, so the rows must have it too.
        for column in key.iter().filter(|_| settings.compare.is_some()) {
            if !delivered.contains(column) {
                delivered.push(*column);
            }
        }
        let covers = |index: &Index| index.columns.iter().all(|name| key.iter().any(|column| column.name == *name));
        let is_unique = catalog
            .indexes
            .iter()
            .any(|index| is_usable(index) && index.is_total && covers(index) && index.columns.len() == key.len());
        if settings.deletes && key.is_empty() {
            return Err(Error::needs_person(format!("{owner} has no primary key to delete its rows by"))
                .with_help("set `key` to the columns that tell its rows apart"));
        }
        let mut key: Vec<Term> = key.iter().map(|column| Term::of(&[column], dialect)).collect();
        if dialect.untyped.is_some() {
            key.iter_mut().for_each(|term| term.kind = Type::Other);
        }

        let from = |bound: &str| match (&settings.relation, &catalog.table) {
            (Relation::Query(query), _) => format!("({}) tp_query", query.bind(PLACEHOLDER, bound, dialect)),
            (_, Some(table)) if settings.leaves_out_children => format!("ONLY {}", table.sql),
            (_, table) => table.as_ref().map(|table| table.sql.clone()).unwrap_or_default(),
        };
        let (mut watermark, mut stored_time, mut bound) = (None, None, String::new());
        if !catalog.watermark.is_empty() {
            let columns = find(&catalog.watermark)?;
            let mut term = Term::of(&columns, dialect);
            term.width_bytes = catalog.counter.as_ref().and_then(|counter| counter.width_bytes);
            let scale = if let Some(untyped) = &dialect.untyped {
                let scale = untyped_scale(database, &term, &from(untyped.lowest), hints).await?;
                term.kind = if scale == Scale::Time { Type::Timestamp } else { Type::Other };
                if scale == Scale::Time {
                    term.read = (untyped.sortable_time)(&term.sort);
                    stored_time = Some(std::mem::replace(&mut term.sort, term.read.clone()));
                }
                scale
            } else {
                let scale = Scale::of(&term.kind)
                    .filter(|scale| columns.iter().all(|column| Scale::of(&column.kind) == Some(*scale)));
                scale.ok_or_else(|| {
                    Error::needs_person(format!("{} cannot be the watermark of {owner}", term.name)).with_help(
                        "choose an ID, a time or another ordered column; those of a list must be of one kind",
                    )
                })?
            };
            bound = bound_literal(dialect, &term, scale, hints.bound, stored_time.is_some());
            watermark = Some((term, scale));
        }

        let mut selected: Vec<(String, Type)> =
            delivered.iter().map(|column| (column.read.clone(), column.kind.clone())).collect();
        for term in watermark.iter_mut().map(|(term, _)| term).chain(&mut key) {
            term.slot = selected.iter().position(|(read, _)| *read == term.read).unwrap_or_else(|| {
                selected.push((term.read.clone(), term.kind.clone()));
                selected.len() - 1
            });
        }
        let mut order: Vec<Term> = watermark.iter().map(|(term, _)| term.clone()).collect();
        order.extend(
            key.iter()
                .filter(|term| watermark.as_ref().is_none_or(|(watermark, _)| watermark.sort != term.sort))
                .cloned(),
        );
        let table = SourceTable {
            key: key.iter().map(|term| term.name.clone()).collect(),
            compared_key: key.iter().filter(|_| settings.compare.is_some()).map(|term| term.name.clone()).collect(),
            is_whole: watermark.is_none() && !settings.deletes && (key.is_empty() || settings.compare.is_none()),
            columns: catalog.columns.iter().map(|column| column.name.clone()).collect(),
            left_out: catalog.columns.iter().filter(|it| !delivered.contains(it)).map(|it| it.name.clone()).collect(),
            ..SourceTable::default()
        };
        let delivered = typed_schema(database, catalog.table.as_ref(), &delivered, table).await?;
        Ok(Self {
            page_bytes: SCAN_PAGE_BYTES,
            settings: Arc::clone(settings),
            dialect,
            origin: origin.into(),
            from: from(&bound),
            delivered,
            kinds: selected.iter().map(|(_, kind)| dialect.decoded_as(kind).clone()).collect(),
            list: aliased(selected.iter().map(|(read, _)| read)),
            catalog: Arc::clone(&catalog),
            watermark,
            key,
            order,
            is_unique,
            stored_time,
        })
    }

    /// The same rows in the order of their key. With a watermark, each ends in whether it lies past `edge`.
    pub fn by_key(&self, edge: &Edge) -> Self {
        let flag =
            self.watermark.as_ref().map(|_| format!(", CASE WHEN {} THEN 1 ELSE 0 END AS tp_past", self.past(edge)));
        let list = format!("{}{}", self.list, flag.unwrap_or_default());
        let page_bytes = WALK_PAGE_BYTES;
        Self { list, watermark: None, order: self.key.clone(), stored_time: None, page_bytes, ..self.clone() }
    }

    /// The order of rows that share a watermark.
    pub fn within_tie(&self) -> Self {
        Self { watermark: None, order: self.order[1..].to_vec(), stored_time: None, ..self.clone() }
    }

    /// The indexes that start with the watermark. That on a list is an expression, which has no name.
    pub fn watermark_indexes(&self) -> impl Iterator<Item = &Index> {
        let name =
            self.watermark.as_ref().map(|(term, _)| if self.catalog.watermark.len() == 1 { &*term.name } else { "" });
        self.catalog.indexes.iter().filter(move |index| Some(&*index.columns[0]) == name)
    }

    /// Whether rows that share a watermark, if any can, are read from an index in order.
    pub fn ties_are_indexed(&self) -> bool {
        let Some(next) = self.order.get(1) else { return true };
        self.watermark_indexes()
            .any(|index| index.columns.get(1).map_or(index.is_unique, |second| *second == next.name))
    }

    /// Of a row of `by_key`: whether it lies past the edge.
    pub fn is_past(&self, rows: &Rows, row: usize) -> bool {
        rows.width() > self.kinds.len() && rows.text(row, self.kinds.len()).as_deref() == Some("1")
    }

    /// Changes when a column is added, dropped or renamed.
    pub fn columns_hash(&self) -> u64 {
        self.delivered.names().iter().fold(0, |hash, name| xxh3_64_with_seed(name.as_bytes(), hash))
    }

    /// Selects the values of the key alone.
    pub fn key_list(&self) -> String {
        aliased(self.key.iter().map(|term| &term.read))
    }

    pub fn scale(&self) -> Option<Scale> {
        self.watermark.as_ref().map(|(_, scale)| *scale)
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|term| term.name.clone()).collect()
    }

    pub fn lookback(&self) -> Duration {
        let is_hidden = matches!(self.catalog.visibility, Visibility::Hidden(_) | Visibility::Replayed(_));
        self.settings.lookback.unwrap_or(Duration::from_secs(if is_hidden { 300 } else { 10 }))
    }

    /// `FROM … WHERE …`, with the job's own condition among the others.
    pub fn rows_where(&self, conditions: &[&str]) -> String {
        let own = self.settings.condition.as_ref().map(|condition| format!("({condition})"));
        let all: Vec<&str> =
            own.as_deref().into_iter().chain(conditions.iter().copied()).filter(|text| !text.is_empty()).collect();
        if all.is_empty() {
            format!("FROM {}", self.from)
        } else {
            format!("FROM {} WHERE {}", self.from, all.join(" AND "))
        }
    }

    pub fn order_by(&self) -> String {
        let terms: Vec<&str> = self.order.iter().map(|term| term.sort.as_str()).collect();
        if terms.is_empty() { String::new() } else { format!("ORDER BY {}", terms.join(", ")) }
    }

    /// Selects the values of `order` alone.
    pub fn order_list(&self) -> String {
        aliased(self.order.iter().map(|term| &term.read))
    }

    pub fn literal(&self, term: &Term, value: &Value) -> String {
        self.dialect.literal(&term.padded(value.clone()), &term.kind)
    }

    /// Compares the first term of the order, which is the watermark if there is one, with `value`.
    pub fn compare(&self, operator: &str, value: &Value) -> String {
        let term = &self.order[0];
        let mut condition = format!("{} {operator} {}", term.sort, self.literal(term, value));
        // An index cannot find the sortable spelling, but any spelling starts with nearly the same date.
        if let Some(stored) = &self.stored_time {
            let limits = [(operator.starts_with(['>', '=']), ">=", -1), (operator.starts_with(['<', '=']), "<", 2)];
            for (_, operator, days) in limits.into_iter().filter(|(applies, ..)| *applies) {
                condition.extend(days_from(value, days).map(|date| format!(" AND {stored} {operator} '{date}'")));
            }
        }
        condition
    }

    /// The rows from `edge` on.
    pub fn past(&self, edge: &Edge) -> String {
        match edge {
            Edge::Start => {
                self.watermark.as_ref().map(|(term, _)| format!("{} IS NOT NULL", term.sort)).unwrap_or_default()
            }
            Edge::From(watermark) => self.compare(">=", watermark),
            Edge::After(values) => self.compare_all(">", ">", values),
        }
    }

    /// The rows up to and with those that start with `values`.
    pub fn through(&self, values: &[Value]) -> String {
        self.compare_all("<", "<=", values)
    }

    fn compare_all(&self, strict: &str, last: &str, values: &[Value]) -> String {
        let pairs: Vec<(&str, String)> = self
            .order
            .iter()
            .zip(values)
            .map(|(term, value)| (term.sort.as_str(), self.literal(term, value)))
            .collect();
        let whole = if let [only] = values {
            self.compare(last, only)
        } else if self.dialect.compares_rows {
            let (terms, literals): (Vec<&str>, Vec<&str>) =
                pairs.iter().map(|(term, literal)| (*term, &**literal)).unzip();
            format!("({}) {last} ({})", terms.join(", "), literals.join(", "))
        } else {
            pairs.iter().rev().fold(String::new(), |inner, (term, literal)| match inner.is_empty() {
                true => format!("{term} {last} {literal}"),
                false => format!("({term} {strict} {literal} OR ({term} = {literal} AND {inner}))"),
            })
        };
        // A comparison would drop a row whose key is NULL. It must be read, so that it can be reported.
        let keys = pairs.iter().skip(usize::from(self.watermark.is_some())).filter(|_| !self.is_unique);
        let nulls: String = keys.map(|(term, _)| format!(" OR {term} IS NULL")).collect();
        let is_indexable =
            values.len() == 1 || (nulls.is_empty() && self.dialect.compares_rows && self.stored_time.is_none());
        if self.watermark.is_none() || is_indexable {
            return format!("({whole}{nulls})");
        }
        format!("{} AND ({whole}{nulls})", self.compare(&format!("{strict}="), &values[0]))
    }

    /// For untyped times: a date that the first `count` rows from `edge` all come before, so that a
    /// page sorts a few days and not the rest of the table.
    pub fn page_horizon(&self, edge: &Edge, count: usize) -> String {
        let start = edge.first().and_then(|watermark| days_from(watermark, 2));
        let (Some(untyped), Some(stored), Some(start)) = (&self.dialect.untyped, &self.stored_time, start) else {
            return String::new();
        };
        let later = self.rows_where(&[&format!("{stored} >= '{start}'"), &self.past(&Edge::Start)]);
        let (date, limit) = ((untyped.days_later)(stored, 3), self.dialect.limit(count, 1));
        format!("{stored} < COALESCE((SELECT {date} {later} ORDER BY {stored} {limit}), '9999-99')")
    }

    /// The rows with any of these keys.
    pub fn with_keys<'a>(&self, keys: impl Iterator<Item = &'a [Value]>) -> String {
        if let [term] = &self.key[..] {
            let literals: Vec<String> = keys.flatten().map(|value| self.literal(term, value)).collect();
            return format!("{} IN ({})", term.sort, literals.join(", "));
        }
        let equal = |(term, value): (&Term, &Value)| format!("{} = {}", term.sort, self.literal(term, value));
        let each = keys.map(|key| self.key.iter().zip(key).map(equal).collect::<Vec<_>>().join(" AND "));
        format!("({})", each.collect::<Vec<_>>().join(" OR "))
    }

    /// The value of `term` at `slot` of a row, as it is bound again.
    pub fn value(&self, rows: &Rows, row: usize, slot: usize, term: &Term) -> Result<Value> {
        value(rows.get(row, slot), self.dialect.decoded_as(&term.kind)).ok_or_else(|| {
            Error::needs_person(format!("a value of {} in {} is not valid text", term.name, self.origin))
                .with_help("fix that row, or choose another column as the key or watermark")
        })
    }

    /// The highest watermark among the rows that meet `conditions`, once the `skip` highest rows are left out.
    pub async fn highest(&self, database: &mut Database, conditions: &[&str], skip: usize) -> Result<Option<Value>> {
        self.highest_in(database, &self.rows_where(conditions), skip).await
    }

    pub async fn highest_in(&self, database: &mut Database, rows: &str, skip: usize) -> Result<Option<Value>> {
        let (term, limit) = (&self.order[0], self.dialect.limit(skip, 1));
        let rows =
            database.rows(&format!("SELECT {} AS tp_0 {rows} ORDER BY {} DESC {limit}", term.read, term.sort)).await?;
        if rows.is_empty() { Ok(None) } else { self.value(&rows, 0, 0, term).map(Some) }
    }

    pub async fn count(&self, database: &mut Database, conditions: &[&str]) -> Result<u64> {
        let count = database.text(&format!("SELECT COUNT(*) {}", self.rows_where(conditions))).await?;
        Ok(count.and_then(|count| count.parse().ok()).unwrap_or(0))
    }
}

/// Under names of our own, so that `ORDER BY` always means the column and never a value made from it.
fn aliased<'a>(expressions: impl Iterator<Item = &'a String>) -> String {
    expressions.enumerate().map(|(at, read)| format!("{read} AS tp_{at}")).collect::<Vec<_>>().join(", ")
}

/// `None` near the ends of the calendar, where dates no longer sort as text.
fn days_from(time: &Value, days: i64) -> Option<String> {
    let date = parse_time(&time.to_string())?.0.checked_add_signed(TimeDelta::days(days))?.date().to_string();
    (date.len() == 10).then_some(date)
}

/// What the state was made with, or else what the column holds, or else what it is expected to.
async fn untyped_scale(database: &mut Database, term: &Term, from: &str, hints: Hints<'_>) -> Result<Scale> {
    if let Some(scale) = hints.scale {
        return Ok(scale);
    }
    let sql = format!("SELECT {0} FROM {from} WHERE {0} IS NOT NULL AND {0} <> '' LIMIT 1", term.sort);
    let rows = database.rows(&sql).await?;
    let sample = if rows.is_empty() { None } else { value(rows.get(0, 0), &Type::Text) };
    Ok(match (sample, hints.bound, &term.kind) {
        (Some(sample), ..) => Scale::like(&sample),
        (None, _, Type::Number | Type::Float) => Scale::Number,
        (None, Some(bound), Type::Text) => Scale::like(&Value::Text(bound.to_owned())),
        (None, Some(bound), _) if Scale::Number.parse(bound, &term.kind).is_ok() => Scale::Number,
        (None, _, kind) => Scale::of(kind).unwrap_or(Scale::Opaque),
    })
}

/// The literal for `:watermark`. Without a value, it is one that all rows come after.
fn bound_literal(dialect: Dialect, term: &Term, scale: Scale, bound: Option<&str>, is_text_time: bool) -> String {
    let lowest = || match scale {
        Scale::Number => Value::Number("-9223372036854775807".into()),
        Scale::Time => Value::Text("1753-01-01".into()),
        Scale::Bytes => Value::Bytes(vec![0]),
        Scale::Opaque => Value::Text(String::new()),
    };
    let value = bound.and_then(|bound| scale.parse(bound, &term.kind).ok()).unwrap_or_else(lowest);
    // The query compares the text as it is stored, in a spelling that we do not know.
    let earlier = days_from(&value, -1).filter(|_| is_text_time).map(Value::Text);
    dialect.literal(&term.padded(earlier.unwrap_or(value)), &term.kind)
}
