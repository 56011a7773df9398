//! What a standby can tell of its primary's transactions: those that have written, as far as it has replayed them.
//!
//! Its list has the columns of a primary's. In place of the process, a row says what it stands for.

use std::time::Duration;

use tidepoll_base::error::{Class, Result};

use crate::connection::{Connection, query};
use crate::transactions::{OpenTransaction, Visibility};

/// Transactions are asked for one by one only in the oldest group of this many IDs. Each later group is one row.
const GROUP: u64 = 10_000;

/// A standby that has replayed all that it was sent has no lag, however old its last commit is.
const LAG: &str = " UNION ALL SELECT 0, 'lag', '', '', \
     ceil(1e6 * abs(extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp())))::int8 \
     WHERE pg_is_in_recovery() AND (pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn() \
     OR NOT EXISTS (SELECT FROM pg_stat_wal_receiver))";

/// `None` on a primary. IDs are replayed in the order in which they were written, so they need not wait for the lag.
pub async fn visibility(connection: &mut impl Connection, is_id: bool) -> Result<Option<Visibility>> {
    if query(connection, "SELECT pg_is_in_recovery()").await?.first_text().as_deref() != Some("t") {
        return Ok(None);
    }
    // A standby's snapshot lists no transactions. It gives the oldest, whose `age` leads to the newest.
    let sql = format!(
        "WITH snapshot AS (SELECT txid_snapshot_xmin(txid_current_snapshot()) AS oldest), \
         span AS (SELECT oldest, oldest + age((oldest % 4294967296)::text::xid) - 1 AS newest FROM snapshot) \
         SELECT id, 'primary', '', '', NULL::int8 \
         FROM span, generate_series(oldest, least(newest, (oldest / {GROUP} + 1) * {GROUP} - 1)) id \
         WHERE txid_status(id) = 'in progress' \
         UNION ALL SELECT id, 'group', '', '', NULL FROM span, generate_series(oldest / {GROUP} + 1, newest / {GROUP}) id{}",
        if is_id { "" } else { LAG }
    );
    match query(connection, &sql).await {
        Ok(_) => Ok(Some(Visibility::Replayed(sql))),
        Err(error) if error.class() == Class::Outage => Err(error),
        // Not every reader of a cloud's database replays a log.
        Err(_) => Ok(Some(Visibility::Hidden("the server is a standby, which cannot see its primary's"))),
    }
}

/// `None` for a row of a primary's list.
pub fn transaction(kind: &str, number: &str, age: Option<Duration>) -> Option<OpenTransaction> {
    let (id, formerly, label) = match (kind, number.parse::<u64>().ok()?) {
        ("primary", id) => (format!("x{id}"), Some(id / GROUP), format!("transaction {} of the primary", id as u32)),
        ("group", group) => (format!("g{group}/"), None, "transactions of the primary".into()),
        ("lag", _) => ("lag".into(), None, "the standby's lag behind its primary".into()),
        _ => return None,
    };
    let formerly = formerly.map(|group| format!("g{group}/"));
    Some(OpenTransaction { id, shares_id: kind == "lag", age, formerly, label })
}
