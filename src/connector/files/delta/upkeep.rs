//! Notices that a table is not as the sink left it, and asks for a load, or blocks where there is none. Its methods block.
//!
//! Each commit has a number, in the table and in the state. The request for a load is stored before the table is made or emptied.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_delta::{Snapshot, Table, Trail, is_same_name};
use tidepoll_record::DataType;
use tidepoll_store::{Durability, Scope, Txn, keys};
use tidepoll_volume::KnownFolder;
use tokio::runtime::Handle;

use super::plan::DeltaPlan;
use crate::connector::table_context::{Refill, TableContext};

/// In the sink's scope: a `Kept`.
pub const KEPT: &[u8] = b"delta";
const FOLDER: &[u8] = b"delta-folder";

/// What the sink knows of its table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    /// As in `DeltaPlan`.
    place: String,
    pub table_id: Option<String>,
    /// The number of the sink's last commit to that table.
    pub sequence: i64,
    pub trail: Option<Trail>,
    pub has_rows: bool,
    /// As in `TableContext`, when the table was last as it should be. A person raises one of them to go on without rows.
    generation: u64,
    allowances: u64,
    transforms: Option<u64>,
    masks: Vec<(String, u64)>,
    is_mirror: bool,
    /// Whatever the table holds is out of date, and a load is on its way. It ends with the first commit that has rows.
    pub starts_afresh: bool,
    /// The table had rows of a job of this name when the state first met it, and `outlived` has yet to see to them.
    pub is_inherited: bool,
    pub key: Vec<String>,
    /// The source table of the rows that have come through a queue.
    pub published_table: Option<String>,
    pub announced: Option<Announced>,
}

impl Kept {
    /// A field that had no mask `before`, and that the table may have a column for.
    fn newly_masked(&self, before: &Self) -> Option<&str> {
        let columns = before.announced.as_ref().map(|it| it.columns.as_slice()).unwrap_or_default();
        let is_column = |name: &str| columns.is_empty() || columns.iter().any(|(own, _)| is_same_name(own, name));
        self.masks.iter().map(|(field, _)| field.as_str()).find(|field| {
            let is_new = !before.masks.iter().any(|(earlier, _)| is_same_name(earlier, field));
            is_new && (is_column(field) || field.split_once('.').is_some_and(|(outer, _)| is_column(outer)))
        })
    }

    fn key_masks(&self) -> impl Iterator<Item = u64> {
        let is_key = |field: &str| self.key.iter().any(|name| is_same_name(name, field));
        self.masks.iter().filter(move |(field, _)| is_key(field)).map(|(_, id)| *id)
    }
}

/// What the source last said of its table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Announced {
    /// As the sink gets them. Empty behind a transform whose fields only its records show.
    pub columns: Vec<(String, Option<DataType>)>,
    /// As in `SourceTable`.
    pub source_columns: Vec<String>,
    pub left_out: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Moved,
    Gone,
    Emptied,
    /// The table lacks commits that the state knows of.
    Behind,
    Restored,
    Ahead,
}

impl Trouble {
    fn text(self) -> &'static str {
        match self {
            Self::Moved => "is new, and lacks the rows that the job has delivered",
            Self::Gone => "is gone, and with it the rows that the job has delivered",
            Self::Emptied => "has been emptied, and lacks the rows that the job has delivered",
            Self::Behind => "lacks the job's last commits, as after a restore from a backup",
            Self::Restored => "has been restored to a version that lacks the job's last commits",
            Self::Ahead => "has commits of this job that its state does not know, as after a restore of the state",
        }
    }
}

pub struct Upkeep {
    pub state: Scope,
    /// `None` for a sink that takes no records of a job's own, such as one for dead letters.
    pub context: Option<TableContext>,
    /// The name under which the table's log has this sink's commits.
    pub writer: String,
    /// Whether the sink has ever committed, in whatever format.
    pub has_landed: bool,
    pub runtime: Handle,
}

impl Upkeep {
    pub fn refill(&self) -> Refill {
        self.context.as_ref().map_or(Refill::Never, |context| context.refill)
    }

    pub fn can_load(&self) -> bool {
        matches!(self.refill(), Refill::OnRequest { .. })
    }

    pub fn source_compares(&self) -> bool {
        self.refill() == Refill::OnRequest { compares: true }
    }

    pub fn load<T: serde::de::DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.runtime.block_on(self.state.load(key))
    }

    pub fn has_written(&self, snapshot: Option<&Snapshot>) -> bool {
        snapshot.is_some_and(|snapshot| snapshot.sequence_of(&self.writer).is_some())
    }

    /// Whether someone has said `trigger --allow-deletes` since the sink last replaced its rows, or was added.
    pub fn has_allowance(&self) -> Result<bool> {
        let used: u64 = self.load(keys::ALLOWANCES_USED)?.unwrap_or(0);
        Ok(self.context.as_ref().is_some_and(|context| context.allowances != used))
    }

    /// Stores `kept`, and with `why` a request for a load, where the source has one to give.
    pub fn remember(&self, plan: &DeltaPlan, kept: &Kept, why: Option<&str>) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(KEPT, kept);
        if let Some(why) = why.filter(|_| self.can_load()) {
            tracing::info!("table {} is loaded with all rows, because {why}", plan.location());
            txn.save(keys::LOAD, &fastrand::u64(..));
            txn.delete(keys::MISSED);
        }
        self.runtime.block_on(self.state.commit(txn, Durability::Synced))
    }

    /// Refreshes the table, and sees to whatever has happened to it. The inner error blocks the sink.
    pub fn review(&self, plan: &DeltaPlan, table: &mut Table) -> Result<Result<Kept>> {
        self.require_mount(plan)?;
        table.refresh()?;
        let (stored, snapshot): (Option<Kept>, _) = (self.load(KEPT)?, table.snapshot());
        let before = stored.clone().unwrap_or_default();
        let (generation, allowances) = self.context.as_ref().map_or((0, 0), |it| (it.generation, it.allowances));
        let mut kept = Kept {
            place: plan.place.clone(),
            table_id: snapshot.map(|snapshot| snapshot.id().to_owned()),
            sequence: snapshot.and_then(|snapshot| snapshot.sequence_of(&self.writer)).unwrap_or(0),
            has_rows: snapshot.is_some_and(Snapshot::has_rows),
            transforms: self.context.as_ref().map(|context| context.transforms),
            masks: self.context.as_ref().map(|context| context.masks.clone()).unwrap_or_default(),
            is_mirror: plan.is_mirror(),
            generation,
            allowances,
            ..before.clone()
        };
        if kept.table_id != before.table_id {
            (kept.announced, kept.published_table, kept.starts_afresh, kept.trail) = (None, None, false, None);
            kept.is_inherited = plan.is_claimed(snapshot) && !self.has_written(snapshot);
        }
        kept.is_inherited &= kept.has_rows;
        let is_restored = kept.trail.as_mut().map_or(Ok(false), |trail| trail.follow(table, &self.writer))?;
        let trouble = trouble(plan, &before, &kept, snapshot).or(is_restored.then_some(Trouble::Restored));
        let has_old_rows = kept.has_rows && kept.table_id == before.table_id;
        if has_old_rows && plan.is_mirror() && !self.source_compares() && before.key_masks().ne(kept.key_masks()) {
            let message = format!(
                "the mask of the key has changed, so each row of the Delta table {} would come twice",
                plan.location()
            );
            return Ok(Err(Error::needs_person(message)
                .with_help("put the mask back, or move the table's folder away to have it made anew")));
        }
        // Without a key, each poll takes the place of all rows.
        let outlasts_loads = has_old_rows && plan.is_mirror() && !self.source_compares() && !kept.key.is_empty();
        if let Some(field) = kept.newly_masked(&before).filter(|_| outlasts_loads && allowances == before.allowances) {
            return Ok(Err(unmasked(plan, field)));
        }
        let mut why = None;
        if plan.is_mirror() && self.can_load() {
            let has_missed = self.load::<u64>(keys::MISSED)?.is_some() || (stored.is_none() && self.has_landed);
            let is_own_copy = self.has_written(snapshot) || (plan.is_claimed(snapshot) && !kept.is_inherited);
            why = match trouble {
                Some(trouble) => Some(format!("it {}", trouble.text())),
                None if has_old_rows && !before.is_mirror => Some("it has become a mirror".into()),
                None if has_missed => Some("it lacks what the job has delivered so far".into()),
                None if stored.is_none() && is_own_copy && kept.has_rows && self.source_compares() => {
                    Some("the job's state does not know its rows".into())
                }
                None if before.transforms.is_some() && before.transforms != kept.transforms => {
                    Some("its transforms have changed".into())
                }
                None => None,
            };
            // It has missed deletes too, or may have keys that the transforms no longer give.
            kept.starts_afresh |= why.is_some() && self.source_compares() && is_own_copy;
        } else if let Some(trouble) = trouble.filter(|_| self.context.is_some()) {
            let is_accepted = stored.is_some() && (generation, allowances) != (before.generation, before.allowances)
                || (stored.is_none() && self.has_allowance()?);
            let gets_all_rows = plan.is_mirror() && self.refill() == Refill::EveryPoll;
            if !is_accepted && !gets_all_rows {
                return Ok(Err(blocked(plan, trouble)));
            }
        }
        if why.is_some() || stored.as_ref() != Some(&kept) {
            self.remember(plan, &kept, why.as_deref())?;
        }
        Ok(Ok(kept))
    }

    /// For a copy that can get no load: fails if it is new in a job that has delivered rows.
    pub fn check_not_late(&self, plan: &DeltaPlan, kept: &Kept) -> Result<()> {
        let Some(context) = self.context.as_ref().filter(|it| it.refill == Refill::Never && !kept.has_rows) else {
            return Ok(());
        };
        let is_late = self.load(keys::MISSED)? == Some(context.generation) && !self.has_allowance()?;
        if is_late { Err(blocked(plan, Trouble::Moved)) } else { Ok(()) }
    }

    /// A folder that was removed is made again, but not in the place of a share that is not mounted.
    fn require_mount(&self, plan: &DeltaPlan) -> Result<()> {
        let volume = &*plan.folder.volume;
        volume.make_folder(b"")?;
        KnownFolder { volume, folder: b"", state: &self.state, key: FOLDER, runtime: &self.runtime }.require()
    }
}

fn trouble(plan: &DeltaPlan, before: &Kept, now: &Kept, snapshot: Option<&Snapshot>) -> Option<Trouble> {
    let forgets = snapshot.is_some_and(|it| it.property("delta.setTransactionRetentionDuration").is_some());
    if now.table_id != before.table_id {
        let has_moved = now.place != before.place && before.table_id.is_some();
        return match () {
            () if has_moved => {
                Some(Trouble::Moved).filter(|_| plan.is_mirror() && (before.has_rows || now.sequence > 0))
            }
            () if before.has_rows => Some(Trouble::Gone),
            () => Some(Trouble::Ahead).filter(|_| now.sequence > 0),
        };
    }
    match () {
        () if now.sequence > before.sequence => Some(Trouble::Ahead),
        () if now.sequence < before.sequence && !(forgets && now.sequence == 0) => Some(Trouble::Behind),
        () => Some(Trouble::Emptied).filter(|_| plan.is_mirror() && before.has_rows && !now.has_rows),
    }
}

fn blocked(plan: &DeltaPlan, trouble: Trouble) -> Error {
    let job = &plan.job;
    let go_on = format!("run `tidepoll trigger {job} --allow-deletes`");
    Error::needs_person(format!("the Delta table {} {}", plan.location(), trouble.text())).with_help(match trouble {
        Trouble::Ahead => format!("restore the newer state; to go on although some records may land twice, {go_on}"),
        _ => format!(
            "restore it, or have every sink get all that the source still has again with `tidepoll watermark reset {job} --to \
             start`\n  help: to go on without those rows, {go_on}"
        ),
    })
}

fn unmasked(plan: &DeltaPlan, field: &str) -> Error {
    let (location, job) = (plan.location(), &plan.job);
    Error::needs_person(format!(
        "the Delta table {location} has values of \"{field}\" from before its mask, and its old rows would keep them"
    )).public()
    .with_help(format!(
        "remove the table's folder to have it made anew\n  help: to go on although they stay, run `tidepoll trigger {job} \
         --allow-deletes`"
    ))
}
