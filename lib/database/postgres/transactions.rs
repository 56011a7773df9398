//! Finds in `pg_locks` those who may yet commit a row.

mod standby;

use std::time::Duration;

use tidepoll_base::error::Result;

use super::dialect::{DIALECT, regclass};
use crate::connection::{Connection, query};
use crate::transactions::{Counter, OpenTransaction, Polled, Visibility};
use crate::values::Type;

/// The application name of sessions that only read.
pub const READER: &str = "tidepoll reader";

pub async fn sequence(connection: &mut impl Connection, polled: &Polled<'_>) -> Result<Option<Counter>> {
    let (Some(table), Some(column)) = (polled.table, polled.column.filter(|column| column.kind == Type::Number)) else {
        return Ok(None);
    };
    let sql = format!(
        "SELECT seqrelid::regclass, seqrelid, seqcache, has_sequence_privilege(seqrelid, 'SELECT, USAGE') \
         FROM pg_sequence, pg_attribute a WHERE attrelid = {} AND attname = {} AND seqrelid IN (\
         SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid \
         WHERE adrelid = a.attrelid AND adnum = a.attnum UNION SELECT objid FROM pg_depend \
         WHERE classid = 'pg_class'::regclass AND refobjid = a.attrelid AND refobjsubid = a.attnum)",
        regclass(table),
        DIALECT.text(&column.name)
    );
    Ok(query(connection, &sql).await?.texts().next().map(|[name, oid, cache, readable]| Counter {
        ceiling: (readable == "t").then(|| (format!("SELECT pg_sequence_last_value({oid})"), "<=")),
        cache: cache
            .parse()
            .ok()
            .filter(|cache| *cache > 1)
            .map(|cache| (cache, format!("ALTER SEQUENCE {name} CACHE 1"))),
        name: format!("the sequence {name}"),
        id: oid,
        width_bytes: None,
    }))
}

/// Selects the OIDs of the tables that a query with these words may read.
pub fn tables_named(words: &[String]) -> String {
    let words: String = words.iter().map(|word| format!(", {}", DIALECT.text(word))).collect();
    format!("SELECT oid FROM pg_class WHERE relname IN (''{words})")
}

/// Defines `used`: the OIDs that `roots` selects, with their partitions, and all that a view among them is made from.
pub fn with_used(roots: &str) -> String {
    format!(
        "WITH RECURSIVE used(oid) AS ({roots} UNION SELECT next FROM used, LATERAL (\
         SELECT inhrelid FROM pg_inherits WHERE inhparent = used.oid UNION ALL \
         SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid \
         WHERE ev_class = used.oid AND ev_type = '1') n(next))"
    )
}

/// Why the rows are written where this server cannot see it, looking through views and partitions.
async fn written_elsewhere(connection: &mut impl Connection, polled: &Polled<'_>) -> Result<Option<&'static str>> {
    let roots =
        polled.table.map_or_else(|| tables_named(polled.words), |table| format!("SELECT {}::oid", regclass(table)));
    let used = with_used(&roots);
    let sql = format!(
        "{used} \
         SELECT EXISTS (SELECT FROM used JOIN pg_class USING (oid) WHERE relkind = 'f') \
         OR EXISTS (SELECT FROM used JOIN pg_proc USING (oid) WHERE proname = 'dblink'), \
         EXISTS (SELECT FROM used, pg_subscription_rel WHERE srrelid = used.oid \
         OR srrelid IN (SELECT inhparent FROM pg_inherits WHERE inhrelid = used.oid)), \
         EXISTS (SELECT FROM used JOIN pg_class USING (oid) WHERE relkind = 'm')"
    );
    let [foreign, subscribed, materialized] = query(connection, &sql).await?.texts().next().unwrap_or_default();
    let reasons = [
        (foreign == "t" || polled.words.iter().any(|word| word == "dblink"), "the rows are on another server"),
        (subscribed == "t", "the rows come by logical replication, and a subscriber cannot see its publisher's"),
        (materialized == "t", "a materialized view shows rows only when it is refreshed"),
    ];
    Ok(reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason)))
}

/// An ID is handed out as its row is written, under a lock on the table. Any other value may have been taken as soon as
/// the transaction began.
pub async fn visibility(
    connection: &mut impl Connection,
    polled: &Polled<'_>,
    sequence: Option<&Counter>,
) -> Result<Visibility> {
    if let Some(reason) = written_elsewhere(connection, polled).await? {
        return Ok(Visibility::Hidden(reason));
    }
    let is_id = polled.is_key || sequence.is_some();
    if let Some(visibility) = standby::visibility(connection, is_id).await? {
        return Ok(visibility);
    }
    let oid = polled.table.map_or_else(|| "0".into(), regclass);
    let kind = query(connection, &format!("SELECT relkind FROM pg_class WHERE oid = {oid}")).await?.first_text();
    let here = "(SELECT oid FROM pg_database WHERE datname = current_database())";
    let writing = format!("l.database = {here} AND l.mode = 'RowExclusiveLock'");
    let holders = match is_id && matches!(kind.as_deref(), Some("r" | "p")) {
        true => format!(
            "{writing} AND l.relation IN (WITH RECURSIVE below(oid) AS (SELECT {oid}::oid UNION \
             SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = oid), above(oid) AS (SELECT {oid}::oid UNION \
             SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = oid) \
             TABLE below UNION TABLE above UNION SELECT {}::oid)",
            sequence.map_or("0", |sequence| &sequence.id)
        ),
        // A session that is missing from the statistics has only just begun. One without a user is
        // the server's own, such as autovacuum.
        false => format!(
            "(l.pid IS NULL AND {writing}) OR (l.locktype = 'virtualxid' AND l.granted AND (a.pid IS NULL OR \
             a.datid = {here} AND a.usesysid IS NOT NULL AND a.application_name <> '{READER}'))"
        ),
    };
    // Another user's start time is hidden, but no session is older than the server. Only a prepared
    // transaction, which has no process, can be.
    Ok(Visibility::Listed(format!(
        "SELECT DISTINCT l.virtualtransaction, l.pid, a.usename, a.application_name, \
         ceil(1e6 * extract(epoch FROM clock_timestamp() - COALESCE(a.xact_start, pg_postmaster_start_time())))::int8 \
         FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid \
         WHERE l.pid IS DISTINCT FROM pg_backend_pid() AND ({holders})"
    )))
}

pub async fn list(connection: &mut impl Connection, sql: &str) -> Result<Vec<OpenTransaction>> {
    let mut open: Vec<OpenTransaction> = query(connection, sql).await?.texts().map(transaction).collect();
    open.sort_by(|a, b| (&a.id, b.age).cmp(&(&b.id, a.age)));
    open.dedup_by(|a, b| a.id == b.id);
    Ok(open)
}

fn transaction([transaction, process, user, application, age_us]: [String; 5]) -> OpenTransaction {
    let age = age_us.parse().ok().map(Duration::from_micros);
    if let Some(replayed) = standby::transaction(&process, &transaction, age) {
        return replayed;
    } else if process.is_empty() {
        let label = "a prepared transaction (see pg_prepared_xacts)".into();
        return OpenTransaction {
            id: format!("p{transaction}"),
            shares_id: false,
            age: None,
            formerly: Some("v".into()),
            label,
        };
    }
    let application = if application.is_empty() { application } else { format!(", application {application}") };
    OpenTransaction {
        id: format!("v{transaction}/{process}"),
        shares_id: false,
        age,
        formerly: None,
        label: format!("the transaction of process {process} (user {user}{application})"),
    }
}
