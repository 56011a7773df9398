//! Lists the open transactions that may yet commit a row.
//!
//! A list holds every such transaction that was open from before it was asked for until after it was
//! made. It may hold more, which only keeps a window open for longer.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::catalog::Table;
use super::postgres::READER;
use super::{Database, Dialect};
use crate::error::{Class, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    /// The same for as long as it is open.
    pub id: String,
    /// A later one may have the same `id`, and then only its age tells them apart.
    pub shares_id: bool,
    /// It began no longer ago than this.
    pub age: Option<Duration>,
    /// It may have been listed before under an `id` that starts like this.
    pub formerly: Option<String>,
    /// Names it to a person.
    pub label: String,
}

/// Where to look for open transactions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookout {
    /// They cannot be seen, for this reason.
    Blind(&'static str),
    /// None can commit below what is visible.
    Needless,
    /// A query of `pg_locks`.
    Postgres(String),
    MySql,
}

/// The sequence that fills a PostgreSQL column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub name: String,
    pub oid: String,
    /// How many IDs each session takes ahead.
    pub cache: u64,
    pub is_readable: bool,
}

impl Database {
    pub async fn sequence(&mut self, table: &Table, column: &str) -> Result<Option<Sequence>> {
        if self.target.dialect() != Some(Dialect::Postgres) {
            return Ok(None);
        }
        let sql = format!(
            "SELECT seqrelid::regclass, seqrelid, seqcache, has_sequence_privilege(seqrelid, 'SELECT, USAGE') \
             FROM pg_sequence, pg_attribute a WHERE attrelid = {} AND attname = {} AND seqrelid IN (\
             SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid \
             WHERE adrelid = a.attrelid AND adnum = a.attnum UNION SELECT objid FROM pg_depend \
             WHERE classid = 'pg_class'::regclass AND refobjid = a.attrelid AND refobjsubid = a.attnum)",
            table.regclass(),
            Dialect::Postgres.text(column)
        );
        Ok(self.rows(&sql).await?.texts().next().map(|[name, oid, cache, readable]| Sequence {
            name,
            oid,
            cache: cache.parse().unwrap_or(1),
            is_readable: readable == "t",
        }))
    }

    /// `ids_of` is the table, with its sequence, if the watermark is an ID that is handed out as a row
    /// is written. Any other value may have been taken as soon as the transaction began.
    pub async fn lookout(&mut self, table: Option<&Table>, ids_of: Option<Option<&Sequence>>) -> Result<Lookout> {
        match self.target.dialect() {
            Some(Dialect::Postgres) => self.postgres_lookout(table, ids_of).await,
            Some(Dialect::MySql) => {
                // Reading innodb_trx itself would keep it from being refreshed.
                match self.rows("SELECT 1 FROM information_schema.innodb_buffer_pool_stats LIMIT 1").await {
                    Err(error) if error.class() == Class::Outage => return Err(error),
                    Ok(rows) if !rows.is_empty() => {}
                    _ => return Ok(Lookout::Blind("the user lacks the PROCESS privilege")),
                }
                Ok(match self.text("SELECT @@global.read_only").await?.as_deref() {
                    Some("0" | "OFF") => Lookout::MySql,
                    _ => Lookout::Blind("the server is read-only, and a replica cannot see its primary's"),
                })
            }
            Some(_) => Ok(Lookout::Needless),
            None => Ok(Lookout::Blind("ODBC has no way to list them")),
        }
    }

    async fn postgres_lookout(&mut self, table: Option<&Table>, ids_of: Option<Option<&Sequence>>) -> Result<Lookout> {
        let oid = table.map_or_else(|| "0".into(), Table::regclass);
        let sql = format!("SELECT pg_is_in_recovery(), (SELECT relkind FROM pg_class WHERE oid = {oid})");
        let [standby, kind] = self.rows(&sql).await?.texts().next().unwrap_or_default();
        if standby == "t" {
            return Ok(Lookout::Blind("the server is a standby, which cannot see its primary's"));
        } else if kind == "f" {
            return Ok(Lookout::Blind("the table is on another server"));
        }
        let here = "(SELECT oid FROM pg_database WHERE datname = current_database())";
        let writing = format!("l.database = {here} AND l.mode = 'RowExclusiveLock'");
        let holders = match ids_of {
            Some(sequence) if kind == "r" || kind == "p" => format!(
                "{writing} AND l.relation IN (WITH RECURSIVE below(oid) AS (SELECT {oid}::oid UNION \
                 SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = oid), above(oid) AS (SELECT {oid}::oid UNION \
                 SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = oid) \
                 TABLE below UNION TABLE above UNION SELECT {}::oid)",
                sequence.map_or("0", |sequence| &sequence.oid)
            ),
            // A session that is missing from the statistics has only just begun. One without a user is
            // the server's own, such as autovacuum.
            _ => format!(
                "(l.pid IS NULL AND {writing}) OR (l.locktype = 'virtualxid' AND l.granted AND (a.pid IS NULL OR \
                 a.datid = {here} AND a.usesysid IS NOT NULL AND a.application_name <> '{READER}'))"
            ),
        };
        // Another user's start time is hidden, but no session is older than the server. Only a prepared
        // transaction, which has no process, can be.
        Ok(Lookout::Postgres(format!(
            "SELECT DISTINCT l.virtualtransaction, l.pid, a.usename, a.application_name, \
             ceil(1e6 * extract(epoch FROM clock_timestamp() - COALESCE(a.xact_start, pg_postmaster_start_time())))::int8 \
             FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid \
             WHERE l.pid IS DISTINCT FROM pg_backend_pid() AND ({holders})"
        )))
    }

    /// `None` if no list that can be trusted was to be had this time.
    pub async fn open_transactions(&mut self, lookout: &Lookout) -> Result<Option<Vec<Open>>> {
        let mut open: Vec<Open> = match lookout {
            Lookout::Blind(_) | Lookout::Needless => Vec::new(),
            Lookout::Postgres(sql) => self.rows(sql).await?.texts().map(postgres_open).collect(),
            Lookout::MySql => return self.shared_mysql_list().await,
        };
        open.sort_by(|a, b| (&a.id, b.age).cmp(&(&b.id, a.age)));
        open.dedup_by(|a, b| a.id == b.id);
        Ok(Some(open))
    }

    /// InnoDB refreshes its list only after 100 ms without a reader, so all jobs of a server take turns,
    /// and share a list that was begun after they asked.
    async fn shared_mysql_list(&mut self) -> Result<Option<Vec<Open>>> {
        #[derive(Default)]
        struct Sampler {
            last_read: Option<Instant>,
            latest: Option<(Instant, Option<Vec<Open>>)>,
        }
        type Samplers = HashMap<String, Arc<tokio::sync::Mutex<Sampler>>>;
        static SAMPLERS: LazyLock<parking_lot::Mutex<Samplers>> = LazyLock::new(Default::default);

        let asked = Instant::now();
        let sampler = Arc::clone(SAMPLERS.lock().entry(self.target.server()).or_default());
        let mut sampler = sampler.lock().await;
        if let Some((_, list)) = sampler.latest.as_ref().filter(|(begun, _)| *begun >= asked) {
            return Ok(list.clone());
        }
        for attempt in 0..3 {
            // The random part gets us out of step with another process that does the same.
            let quiet = Duration::from_millis(105 + fastrand::u64(0..=attempt * 60));
            if let Some(last_read) = sampler.last_read {
                tokio::time::sleep(quiet.saturating_sub(last_read.elapsed())).await;
            }
            let (begun, list) = (Instant::now(), self.mysql_list().await);
            sampler.last_read = Some(Instant::now());
            let list = list?;
            sampler.latest = Some((begun, list.clone()));
            if list.is_some() {
                return Ok(list);
            }
        }
        Ok(None)
    }

    async fn mysql_list(&mut self) -> Result<Option<Vec<Open>>> {
        // A statement takes its time and its IDs before InnoDB lists its transaction. It moves from the
        // first list to the second, so they are read in that order.
        let statements = "SELECT id, user, time FROM information_schema.processlist WHERE id <> CONNECTION_ID() \
             AND command IN ('Query', 'Execute', 'Bulk_execute') AND COALESCE(info, '') NOT LIKE 'select%'";
        let statements = self.rows(statements).await?;
        let statements = statements.texts().map(|[session, user, seconds]| Open {
            id: format!("s{session}/"),
            shares_id: true,
            age: seconds.parse().ok().map(|seconds: u64| Duration::from_secs(seconds + 2)),
            formerly: None,
            label: format!("a statement of connection {session} (user {user})"),
        });
        let nonce = format!("tidepoll-{:016x}", fastrand::u64(..));
        self.in_transaction = true;
        let sql = format!(
            "START TRANSACTION WITH CONSISTENT SNAPSHOT; SELECT /* {nonce} */ trx_mysql_thread_id, trx_started, \
             TIMESTAMPDIFF(SECOND, trx_started, NOW()), trx_mysql_thread_id = CONNECTION_ID(), \
             COALESCE(trx_query, '') LIKE '%{nonce}%' FROM information_schema.innodb_trx \
             WHERE trx_autocommit_non_locking = 0; COMMIT"
        );
        // The flag is cleared only by an answer, so a session that may hold the snapshot is not reused.
        let rows: Vec<[String; 5]> = self.rows(&sql).await?.texts().collect();
        self.in_transaction = false;
        if !rows.iter().any(|[.., ours, fresh]| ours == "1" && fresh == "1") {
            return Ok(None);
        }
        // The start is shown in a zone that the server does not name, and the first statement may have
        // waited for a lock before it: two days cover both.
        let transactions =
            rows.iter().filter(|[.., ours, _]| ours != "1").map(|[session, started, seconds, ..]| Open {
                id: format!("t{session}/{started}"),
                shares_id: false,
                age: seconds.parse().ok().map(|seconds: i64| Duration::from_secs(seconds.unsigned_abs() + 2 * 86_400)),
                // A prepared XA transaction outlives its connection.
                formerly: Some(if session == "0" { String::new() } else { format!("s{session}/") }),
                label: format!("the transaction of connection {session}, begun at {started}"),
            });
        Ok(Some(statements.chain(transactions).collect()))
    }
}

fn postgres_open([transaction, process, user, application, age_us]: [String; 5]) -> Open {
    if process.is_empty() {
        let label = "a prepared transaction (see pg_prepared_xacts)".into();
        return Open { id: format!("p{transaction}"), shares_id: false, age: None, formerly: Some("v".into()), label };
    }
    let application = if application.is_empty() { application } else { format!(", application {application}") };
    Open {
        id: format!("v{transaction}/{process}"),
        shares_id: false,
        age: age_us.parse().ok().map(Duration::from_micros),
        formerly: None,
        label: format!("the transaction of process {process} (user {user}{application})"),
    }
}
