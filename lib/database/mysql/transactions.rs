//! Finds in InnoDB's list and the list of processes those who may yet commit a row.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tidepoll_base::error::{Error, Result};

use super::catalog::if_allowed;
use super::dialect::in_catalog;
use crate::connection::{Connection, query};
use crate::transactions::{OpenTransaction, Polled, Visibility};

/// A statement takes its time and its IDs before InnoDB lists its transaction.
const STATEMENTS: &str = "SELECT id, user, time FROM information_schema.processlist WHERE id <> CONNECTION_ID() \
     AND command IN ('Query', 'Execute', 'Bulk_execute') AND COALESCE(info, '') NOT LIKE 'select%'";

pub async fn visibility(connection: &mut impl Connection, polled: &Polled<'_>) -> Result<Visibility> {
    // Reading innodb_trx itself would keep it from being refreshed.
    if if_allowed(connection, "SELECT 1 FROM information_schema.innodb_buffer_pool_stats LIMIT 1").await?.is_empty() {
        return Ok(Visibility::Hidden("the user lacks the PROCESS privilege"));
    }
    // Replication and clusters apply others' commits as `system user`. Unlike the table of that name, `SHOW PROCESSLIST`
    // does not fail on the text of someone's statement.
    let processes = query(connection, "SHOW PROCESSLIST").await?;
    let replicates = processes.texts().any(|[_, user, _, _, command]| user == "system user" && command != "Daemon");
    // An Aurora reader has only innodb_read_only.
    let sql = format!(
        "SELECT @@global.read_only, @@global.innodb_read_only, {}, EXISTS (SELECT 1 FROM information_schema.tables \
         WHERE {} AND engine IN ('FEDERATED', 'CONNECT', 'SPIDER'))",
        u8::from(replicates),
        polled.table.map_or_else(|| "1 = 0".into(), in_catalog)
    );
    let flags: [String; 4] = query(connection, &sql).await?.texts().next().unwrap_or_default();
    Ok(match flags.map(|flag| flag != "0" && flag != "OFF") {
        [true, ..] | [_, true, ..] => {
            Visibility::Hidden("the server is read-only, and a replica cannot see its primary's")
        }
        [.., true, _] => Visibility::Hidden("the server replicates another, whose transactions it cannot see"),
        [.., true] => Visibility::Hidden("the rows are on another server"),
        [false, false, false, false] => Visibility::Listed(STATEMENTS.into()),
    })
}

/// InnoDB refreshes its list only after 100 ms without a reader, so the jobs of one `server` read it one at a time, and
/// share a list that was begun after they asked.
pub async fn shared_list(
    connection: &mut impl Connection,
    server: String,
    statements: &str,
) -> Result<Option<Vec<OpenTransaction>>> {
    #[derive(Default)]
    struct Sampler {
        last_read: Option<Instant>,
        latest: Option<(Instant, Option<Vec<OpenTransaction>>)>,
    }
    type Samplers = HashMap<String, Arc<tokio::sync::Mutex<Sampler>>>;
    static SAMPLERS: LazyLock<parking_lot::Mutex<Samplers>> = LazyLock::new(Default::default);

    let asked = Instant::now();
    let sampler = Arc::clone(SAMPLERS.lock().entry(server).or_default());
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
        let (begun, list) = (Instant::now(), list(connection, statements).await);
        sampler.last_read = Some(Instant::now());
        let list = match list {
            Err(error) if is_unconvertible(&error) => connection.rollback().await.map(|()| None)?,
            list => list?,
        };
        sampler.latest = Some((begun, list.clone()));
        if list.is_some() {
            return Ok(list);
        }
    }
    Ok(None)
}

/// MySQL keeps both lists in three-byte UTF-8, and refuses to give them while anyone's running statement holds an emoji or
/// binary data. The message names that character set in every language.
fn is_unconvertible(error: &Error) -> bool {
    error.message().contains(" utf8")
}

async fn list(connection: &mut impl Connection, statements: &str) -> Result<Option<Vec<OpenTransaction>>> {
    // A statement moves from the first list to the second, so they are read in that order.
    let statements = query(connection, statements).await?;
    let statements = statements.texts().map(|[session, user, seconds]| OpenTransaction {
        id: format!("s{session}/"),
        shares_id: true,
        age: seconds.parse().ok().map(|seconds: u64| Duration::from_secs(seconds + 2)),
        formerly: None,
        label: format!("a statement of connection {session} (user {user})"),
    });
    let nonce = format!("tidepoll-{:016x}", fastrand::u64(..));
    let sql = format!(
        "START TRANSACTION WITH CONSISTENT SNAPSHOT; SELECT /* {nonce} */ trx_mysql_thread_id, trx_started, \
         TIMESTAMPDIFF(SECOND, trx_started, NOW()), trx_mysql_thread_id = CONNECTION_ID(), \
         COALESCE(trx_query, '') LIKE '%{nonce}%' FROM information_schema.innodb_trx \
         WHERE trx_autocommit_non_locking = 0; COMMIT"
    );
    let rows: Vec<[String; 5]> = query(connection, &sql).await?.texts().collect();
    if !rows.iter().any(|[.., ours, fresh]| ours == "1" && fresh == "1") {
        return Ok(None);
    }
    // The start is shown in a zone that the server does not name, and the first statement may have
    // waited for a lock before it: two days cover both.
    let transactions =
        rows.iter().filter(|[.., ours, _]| ours != "1").map(|[session, started, seconds, ..]| OpenTransaction {
            id: format!("t{session}/{started}"),
            shares_id: false,
            age: seconds.parse().ok().map(|seconds: i64| Duration::from_secs(seconds.unsigned_abs() + 2 * 86_400)),
            // A prepared XA transaction outlives its connection.
            formerly: Some(if session == "0" { String::new() } else { format!("s{session}/") }),
            label: format!("the transaction of connection {session}, begun at {started}"),
        });
    Ok(Some(statements.chain(transactions).collect()))
}
