//! The row that says which commit landed last, and who may write the next.
//!
//! Every transaction of the sink begins by swapping that row against what this owner last held. So it
//! holds the row's lock until it ends, and an owner that has been replaced gets no further.

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::Database;
use tidepoll_database::table::TableName;
use tidepoll_database::write::destination::Destination;
use tidepoll_database::write::writer::Writer;
use tidepoll_record::SourceTable;
use tidepoll_store::{Durability, Txn, keys};
use xxhash_rust::xxh3::xxh3_128;

use super::plan::{DEFAULT_CHECKPOINT_TABLE, WritePlan};
use super::upkeep::has_rows;
use crate::connector::sink::{Owner, Recovery};
use crate::connector::table_context::UNKNOWN_ORIGIN;

/// The advice for a source table whose name the mirror cannot take.
pub const ANOTHER_TABLE: &str =
    "give this sink another `table`; under `tables`, `exclude` the table and mirror it by a job of its own";
const MIRROR: &str = "mirror";

pub struct Checkpoint {
    writer: &'static dyn Writer,
    table: String,
    id: u128,
    owner: Owner,
    /// The copies that are known to be this job's, what each is the mirror of, and the origin of its rows.
    copies: Vec<(String, String, Option<u64>)>,
}

fn replaced() -> Error {
    Error::new(Class::Superseded, "another node has taken over this sink")
}

fn condition(id: u128) -> String {
    format!("owner = '{id:032x}'")
}

/// The ids under which `copy` may have been claimed. The last is the same for every name that finds the table; earlier
/// releases went by the name as it was spelled.
async fn ids_of_copy(database: &mut Database, writer: &dyn Writer, copy: &Destination) -> Result<Vec<u128>> {
    let id = |name: &str| xxh3_128(["mirror", copy.schema.as_deref().unwrap_or(""), name].join("\0").as_bytes());
    let mut ids = vec![id(copy.table.name()), id(&writer.stored_name(database, copy.table.name()).await?)];
    ids.dedup();
    Ok(ids)
}

/// The row that says whose mirror a table is.
pub struct Holder {
    id: u128,
    /// Says which source table it copies, if that gave it its name.
    purpose: String,
    /// The job's name in its file, and in its state. The second is empty once someone has handed the table to the first.
    names: [String; 2],
    /// `TableContext::origin_of` all the table's rows, which stands in the column `epoch`.
    pub origin: u64,
}

impl Holder {
    pub fn is_handed_over(&self) -> bool {
        self.names[1].is_empty()
    }
}

fn purpose_of(plan: &WritePlan, source: Option<&SourceTable>) -> String {
    match source.filter(|_| plan.table.is_none()) {
        Some(SourceTable { schema: Some(schema), name, .. }) => format!("{MIRROR} of {schema}.{name}"),
        Some(SourceTable { name, .. }) => format!("{MIRROR} of {name}"),
        None => MIRROR.to_owned(),
    }
}

fn is_of_another_table(holder: &Holder, purpose: &str) -> bool {
    holder.purpose != purpose && holder.purpose != MIRROR && purpose != MIRROR
}

async fn holder(database: &mut Database, table: &str, ids: &[u128]) -> Result<Option<Holder>> {
    for &id in ids.iter().rev() {
        let sql = format!("SELECT state, job, sink, epoch FROM {table} WHERE {}", condition(id));
        if let Some([purpose, by_file, by_state, origin]) = database.rows(&sql).await?.texts().next() {
            return Ok(Some(Holder {
                id,
                purpose,
                names: [by_file, by_state],
                origin: origin.parse().unwrap_or(UNKNOWN_ORIGIN),
            }));
        }
    }
    Ok(None)
}

/// Both names of the job that has claimed `copy` as its mirror in the checkpoint table `name`, if any has.
pub async fn mirrored_by(
    database: &mut Database,
    writer: &dyn Writer,
    name: &TableName,
    copy: &Destination,
) -> Result<Option<[String; 2]>> {
    let Ok(table) = database.find_table(name).await? else { return Ok(None) };
    let ids = ids_of_copy(database, writer, copy).await?;
    Ok(holder(database, &table.sql, &ids).await?.map(|holder| holder.names))
}

impl Checkpoint {
    /// Takes the row for `owner`, and gives the number of the last commit that landed. A new row starts
    /// at `recovery.landed`.
    pub async fn claim(
        database: &mut Database,
        writer: &'static dyn Writer,
        name: &TableName,
        recovery: &Recovery<'_>,
    ) -> Result<(Self, u64)> {
        let (owner, landed) = (recovery.owner, recovery.landed);
        let names = [&*owner.state, &owner.job, &owner.sink];
        let (id, epoch) = (xxh3_128(names.join("\0").as_bytes()), owner.epoch);
        let table = find_or_make(database, writer, name).await?;
        let checkpoint = Self { writer, table, id, owner: owner.clone(), copies: Vec::new() };
        let before = checkpoint.read(database).await?;
        if before.is_some_and(|(stored, _)| stored > epoch && owner.clustered) {
            return Err(replaced());
        } else if before.is_none() && landed > 0 {
            tracing::warn!("{} has no row for this sink; it goes on from commit {landed}", checkpoint.table);
            // It may be another database, or one that was restored.
            let mut txn = Txn::default();
            txn.save(keys::MISSED, &u64::MAX);
            recovery.state.commit(txn, Durability::Synced).await?;
        }
        // A session that stalls in a transaction, because its node froze or lost power, keeps its locks through every
        // timeout of the server. It may have ended by itself, or be another user's. Then the upsert waits for it.
        if let Some(kill) = writer.kill_marked(database, id).await?
            && let Err(error) = database.execute(&kill).await
        {
            tracing::debug!("cannot end the sink's earlier session: {error}");
        }

        // An upsert waits for a COMMIT that is under way. Outside a cluster there is no other owner, and
        // a higher epoch is that of a cluster which the state has left.
        let raised = |stored: &str| match owner.clustered {
            true => format!("CASE WHEN {stored} > {epoch} THEN {stored} ELSE {epoch} END"),
            false => epoch.to_string(),
        };
        let upsert = writer.upsert_checkpoint(&checkpoint.table, &checkpoint.row(id, names, epoch, landed), &raised);
        writer.begin(database).await?;
        writer.mark_session(database, id).await?;
        database.execute(&upsert).await?;
        let after = checkpoint.read(database).await?;
        writer.end(database, true, Some(id)).await?;
        after.filter(|(stored, _)| *stored == epoch).map(|(_, number)| (checkpoint, number)).ok_or_else(replaced)
    }

    pub fn id(&self) -> u128 {
        self.id
    }

    /// In a new transaction: makes it commit `landed + 1`.
    pub async fn swap(&self, database: &mut Database, landed: u64) -> Result<()> {
        let (table, epoch, ours) = (&self.table, self.owner.epoch, condition(self.id));
        self.writer.mark_session(database, self.id).await?;
        let swap = format!(
            "UPDATE {table} SET commit_number = {} WHERE {ours} AND epoch = {epoch} AND commit_number = {landed}",
            landed + 1
        );
        if database.execute(&swap).await? == 1 {
            return Ok(());
        }
        Err(match self.read(database).await? {
            Some((stored, _)) if stored > epoch => replaced(),
            Some((_, number)) => self.unexplained(number, landed),
            None => Error::outage(format!("this sink's row in {table} is gone")),
        })
    }

    /// Two mirrors into one table would overwrite and delete each other's rows, so the first leaves its name in a row
    /// of its own. It is known by either name: the job file's, which outlasts the state, and the state's. `origin` is that of
    /// the rows to come, and `None` for a repair.
    pub async fn claim_copy(
        &mut self,
        database: &mut Database,
        copy: &Destination,
        plan: &WritePlan,
        source: Option<&SourceTable>,
        origin: Option<u64>,
    ) -> Result<()> {
        let known = (copy.table.sql.clone(), purpose_of(plan, source), origin);
        if self.copies.contains(&known) {
            return Ok(());
        }
        let (table, purpose, ids) = (&self.table, &known.1, ids_of_copy(database, self.writer, copy).await?);
        let mut found = holder(database, table, &ids).await?;
        let id = ids[ids.len() - 1];
        if found.as_ref().is_none_or(|holder| holder.id != id && self.is_own(holder, plan)) {
            let is_empty = !has_rows(database, &copy.table).await?;
            let first = origin.filter(|_| is_empty).unwrap_or(UNKNOWN_ORIGIN);
            let row = self.row(id, [purpose, &plan.job, &self.owner.job], first, 0);
            database.execute(&self.writer.upsert_checkpoint(table, &row, &str::to_owned)).await?;
            found = holder(database, table, &ids).await?;
        }
        match (found, origin) {
            (Some(holder), _) if !self.is_own(&holder, plan) || is_of_another_table(&holder, purpose) => {
                return Err(self.taken(&holder, copy, plan, purpose));
            }
            (Some(holder), Some(origin)) => self.renew(database, &holder, copy, plan, origin).await?,
            _ => {}
        }
        self.copies.push(known);
        Ok(())
    }

    /// For a sink that is no mirror. If `table` is one's, no load brings back the rows that this sink is about to write.
    pub async fn note_other_rows(&self, database: &mut Database, table: &Destination) -> Result<()> {
        let ids = ids_of_copy(database, self.writer, table).await?;
        if let Some(holder) = holder(database, &self.table, &ids).await?.filter(|it| it.origin != UNKNOWN_ORIGIN) {
            let sql = format!("UPDATE {} SET epoch = {UNKNOWN_ORIGIN} WHERE {}", self.table, condition(holder.id));
            database.execute(&sql).await?;
        }
        Ok(())
    }

    fn taken(&self, holder: &Holder, copy: &Destination, plan: &WritePlan, purpose: &str) -> Error {
        let whose = match self.is_own(holder, plan) {
            true => holder.purpose.clone(),
            false => format!("mirror of job \"{}\"", holder.names[0]),
        };
        let [purpose, job] = [purpose, plan.job.as_str()].map(|text| self.writer.dialect().text(text));
        Error::needs_person(format!("table {} is already the {whose}", copy.table.name())).with_help(format!(
            "two names may also become one by their case, their length or their schema; {ANOTHER_TABLE}\n  help: if the \
             other is gone, or this job is the other under a new name, run UPDATE {} SET state = {purpose}, job = {job}, \
             sink = '' WHERE {}",
            self.table,
            condition(holder.id)
        ))
    }

    /// Keeps a claim under the job's name true of the rows that the sink is about to write.
    async fn renew(
        &self,
        database: &mut Database,
        holder: &Holder,
        copy: &Destination,
        plan: &WritePlan,
        origin: u64,
    ) -> Result<()> {
        let is_ours = holder.names[1] == self.owner.job;
        let origin = match () {
            () if is_ours && origin == UNKNOWN_ORIGIN => holder.origin,
            () if holder.origin == origin || (is_ours && holder.origin != UNKNOWN_ORIGIN) => origin,
            () => UNKNOWN_ORIGIN,
        };
        let takes_it = is_ours || holder.is_handed_over() || !has_rows(database, &copy.table).await?;
        let names = [plan.job.as_str(), if takes_it { self.owner.job.as_str() } else { holder.names[1].as_str() }];
        if origin == holder.origin && holder.names == names {
            return Ok(());
        }
        self.rewrite(database, holder, names, origin).await
    }

    async fn rewrite(&self, database: &mut Database, holder: &Holder, names: [&str; 2], origin: u64) -> Result<()> {
        let [by_file, by_state] = names.map(|name| self.writer.dialect().text(name));
        let (table, its) = (&self.table, condition(holder.id));
        let sql = format!("UPDATE {table} SET job = {by_file}, sink = {by_state}, epoch = {origin} WHERE {its}");
        database.execute(&sql).await.map(drop)
    }

    /// The claim on `copy`, if a job of this one's name has made it under another state.
    pub async fn namesake(
        &self,
        database: &mut Database,
        copy: &Destination,
        plan: &WritePlan,
        source: &SourceTable,
    ) -> Result<Option<Holder>> {
        let (ids, purpose) = (ids_of_copy(database, self.writer, copy).await?, purpose_of(plan, Some(source)));
        Ok(holder(database, &self.table, &ids).await?.filter(|holder| {
            holder.names[0] == plan.job && holder.names[1] != self.owner.job && !is_of_another_table(holder, &purpose)
        }))
    }

    /// Makes the claim of a `namesake` this state's, once its table has been emptied.
    pub async fn inherit(&self, database: &mut Database, holder: &Holder, origin: u64) -> Result<()> {
        self.rewrite(database, holder, [holder.names[0].as_str(), self.owner.job.as_str()], origin).await
    }

    /// The statement that makes a claimed table one that was filled before any job came.
    pub fn release(&self, holder: &Holder) -> String {
        format!("DELETE FROM {} WHERE {}", self.table, condition(holder.id))
    }

    /// Whether `copy` has been this job's mirror before.
    pub async fn has_claimed(&self, database: &mut Database, copy: &Destination, plan: &WritePlan) -> Result<bool> {
        let ids = ids_of_copy(database, self.writer, copy).await?;
        Ok(holder(database, &self.table, &ids)
            .await?
            .is_some_and(|holder| holder.names[1] == self.owner.job && plan.is_mirror()))
    }

    fn is_own(&self, holder: &Holder, plan: &WritePlan) -> bool {
        holder.names[0] == plan.job || holder.names[1] == self.owner.job
    }

    pub fn unexplained(&self, stored: u64, landed: u64) -> Error {
        let (table, ours) = (&self.table, condition(self.id));
        let cause = if stored > landed {
            "The state may be an older copy, or in use twice, and going on may repeat rows"
        } else {
            "The database may have been restored. It then lacks rows, which a mirror or an upsert from a table is given \
             again, and any other sink only by a reset"
        };
        Error::needs_person(format!(
            "{table} says that this sink's last commit was {stored}, but the state says {landed}"
        ))
        .with_help(format!("{cause}. To go on all the same: DELETE FROM {table} WHERE {ours}"))
    }

    fn row(&self, id: u128, names: [&str; 3], epoch: u64, landed: u64) -> String {
        let names = names.map(|name| self.writer.dialect().text(name)).join(", ");
        format!("(owner, state, job, sink, epoch, commit_number) VALUES ('{id:032x}', {names}, {epoch}, {landed})")
    }

    /// The stored epoch and commit number.
    async fn read(&self, database: &mut Database) -> Result<Option<(u64, u64)>> {
        let sql = format!("SELECT epoch, commit_number FROM {} WHERE {}", self.table, condition(self.id));
        let row = database.rows(&sql).await?.texts().next();
        Ok(row.and_then(|[epoch, number]| epoch.parse().ok().zip(number.parse().ok())))
    }
}

async fn find_or_make(database: &mut Database, writer: &dyn Writer, name: &TableName) -> Result<String> {
    if let Ok(table) = database.find_table(name).await? {
        return Ok(table.sql);
    }
    let quoted = writer.dialect().quote_path(&name.folded(writer.dialect()));
    let made = database.execute(&writer.checkpoint_migration().replace(DEFAULT_CHECKPOINT_TABLE, &quoted)).await;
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
