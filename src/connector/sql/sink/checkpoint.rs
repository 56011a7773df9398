//! The row that says which commit landed last, and who may write the next.
//!
//! Every transaction of the sink begins by swapping that row against what this owner last held. So it
//! holds the row's lock until it ends, and an owner that has been replaced gets no further.

use xxhash_rust::xxh3::xxh3_128;

use crate::connector::sink::Owner;
use crate::database::table::TableName;
use crate::database::{Database, Dialect};
use crate::error::{Class, Error, Result};

pub const DEFAULT_TABLE: &str = "tidepoll_checkpoints";

fn migration(dialect: Dialect) -> &'static str {
    match dialect.name {
        "PostgreSQL" => include_str!("../../../../migrations/postgres/0001_checkpoints.sql"),
        "MySQL" => include_str!("../../../../migrations/mysql/0001_checkpoints.sql"),
        _ => include_str!("../../../../migrations/sqlite/0001_checkpoints.sql"),
    }
}

pub struct Checkpoint {
    dialect: Dialect,
    table: String,
    id: u128,
    epoch: u64,
}

fn replaced() -> Error {
    Error::new(Class::Superseded, "another node has taken over this sink")
}

impl Checkpoint {
    /// Takes the row for `owner`, and gives the number of the last commit that landed. A new row starts
    /// at `landed`.
    pub async fn claim(database: &mut Database, name: &TableName, owner: &Owner, landed: u64) -> Result<(Self, u64)> {
        let dialect = database.dialect().await?;
        let names = [&owner.state, &owner.job, &owner.sink];
        let id = xxh3_128(names.map(String::as_str).join("\0").as_bytes());
        let checkpoint = Self { dialect, table: find_or_make(database, name).await?, id, epoch: owner.epoch };
        let (table, epoch, ours) = (&checkpoint.table, owner.epoch, checkpoint.condition());
        let read = format!("SELECT epoch, commit_number FROM {table} WHERE {ours}");
        let before = numbers(database, &read).await?;
        if before.is_some_and(|(stored, _)| stored > epoch && owner.clustered) {
            return Err(replaced());
        } else if before.is_none() && landed > 0 {
            tracing::warn!("{table} has no row for this sink; it goes on from commit {landed}");
        }
        checkpoint.end_earlier_session(database).await?;

        // An upsert waits for a COMMIT that is under way. Outside a cluster there is no other owner, and
        // a higher epoch is that of a cluster which the state has left.
        let values = format!("'{id:032x}', {}, {epoch}, {landed}", names.map(|name| dialect.text(name)).join(", "));
        let raised = |stored: &str| match owner.clustered {
            true => format!("epoch = CASE WHEN {stored} > {epoch} THEN {stored} ELSE {epoch} END"),
            false => format!("epoch = {epoch}"),
        };
        let (alias, conflict) = match dialect.name {
            "MySQL" => ("", format!("ON DUPLICATE KEY UPDATE {}", raised("epoch"))),
            _ => ("AS stored", format!("ON CONFLICT (owner) DO UPDATE SET {}", raised("stored.epoch"))),
        };
        super::begin(database).await?;
        checkpoint.mark_session(database).await?;
        let columns = "owner, state, job, sink, epoch, commit_number";
        database.execute(&format!("INSERT INTO {table} {alias} ({columns}) VALUES ({values}) {conflict}")).await?;
        let after = numbers(database, &read).await?;
        database.commit().await?;
        after.filter(|(stored, _)| *stored == epoch).map(|(_, number)| (checkpoint, number)).ok_or_else(replaced)
    }

    /// In a new transaction: makes it commit `landed + 1`.
    pub async fn swap(&self, database: &mut Database, landed: u64) -> Result<()> {
        let (table, epoch, ours) = (&self.table, self.epoch, self.condition());
        self.mark_session(database).await?;
        let swap = format!(
            "UPDATE {table} SET commit_number = {} WHERE {ours} AND epoch = {epoch} AND commit_number = {landed}",
            landed + 1
        );
        if database.execute(&swap).await? == 1 {
            return Ok(());
        }
        Err(match numbers(database, &format!("SELECT epoch, commit_number FROM {table} WHERE {ours}")).await? {
            Some((stored, _)) if stored > epoch => replaced(),
            Some((_, number)) => self.unexplained(number, landed),
            None => Error::outage(format!("this sink's row in {table} is gone")),
        })
    }

    /// Takes a lock by which a later owner can find this session. It comes before any other lock.
    async fn mark_session(&self, database: &mut Database) -> Result<()> {
        let lock = self.lock();
        match self.dialect.name {
            "PostgreSQL" => database.execute(&format!("SELECT pg_advisory_xact_lock_shared({lock})")).await?,
            "MySQL" => {
                database
                    .execute(&format!("DO IF(IS_USED_LOCK({lock}) = CONNECTION_ID(), 1, GET_LOCK({lock}, 5))"))
                    .await?
            }
            _ => 0,
        };
        Ok(())
    }

    pub fn unexplained(&self, stored: u64, landed: u64) -> Error {
        let (table, ours) = (&self.table, self.condition());
        let cause = if stored > landed {
            "The state may be an older copy, or in use twice, and going on may repeat rows"
        } else {
            "The database may have been restored, and then lacks rows that only a reset brings back"
        };
        Error::needs_person(format!(
            "{table} says that this sink's last commit was {stored}, but the state says {landed}"
        ))
        .with_help(format!("{cause}. To go on all the same: DELETE FROM {table} WHERE {ours}"))
    }

    /// A session that stalls in a transaction, because its node froze or lost power, keeps its locks
    /// through every time-out of the server.
    async fn end_earlier_session(&self, database: &mut Database) -> Result<()> {
        let lock = self.lock();
        let end = match self.dialect.name {
            "PostgreSQL" => format!(
                "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 \
                 AND (classid::int8 << 32 | objid::int8) = {lock} AND pid <> pg_backend_pid() \
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
            ),
            "MySQL" => {
                let holder = database.text(&format!("SELECT NULLIF(IS_USED_LOCK({lock}), CONNECTION_ID())")).await?;
                let Some(session) = holder.and_then(|session| session.parse::<u64>().ok()) else { return Ok(()) };
                format!("KILL CONNECTION {session}")
            }
            _ => return Ok(()),
        };
        // It may have ended by itself, or be another user's. Then the upsert waits for it.
        if let Err(error) = database.execute(&end).await {
            tracing::debug!("cannot end the sink's earlier session: {error}");
        }
        Ok(())
    }

    fn condition(&self) -> String {
        format!("owner = '{:032x}'", self.id)
    }

    fn lock(&self) -> String {
        match self.dialect.name {
            "PostgreSQL" => (self.id >> 65).to_string(),
            // Such a name is one for the whole server.
            _ => format!("CONCAT('tidepoll {:032x} ', CRC32(COALESCE(DATABASE(), '')))", self.id),
        }
    }
}

async fn numbers(database: &mut Database, sql: &str) -> Result<Option<(u64, u64)>> {
    let row = database.rows(sql).await?.texts().next();
    Ok(row.and_then(|[epoch, number]| epoch.parse().ok().zip(number.parse().ok())))
}

async fn find_or_make(database: &mut Database, name: &TableName) -> Result<String> {
    if let Ok(table) = database.find_table(name).await? {
        return Ok(table.sql);
    }
    let dialect = database.dialect().await?;
    let made =
        database.execute(&migration(dialect).replace(DEFAULT_TABLE, &dialect.quote_path(&name.folded(dialect)))).await;
    // Another job may have made it at the same moment.
    match (database.find_table(name).await?, made) {
        (Ok(table), _) => Ok(table.sql),
        (Err(_), Err(error)) if error.class() == Class::Outage => Err(error),
        (Err(missing), made) => Err(made.err().unwrap_or(missing).with_class(Class::NeedsPerson).at(format!("cannot make {name}")).with_help(
            "have it made from the file in migrations/, name one in a schema of yours with `checkpoint_table`, or set \
             checkpoint_table = false for at-least-once delivery",
        )),
    }
}
