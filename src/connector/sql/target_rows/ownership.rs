//! Decides whether a repair may delete a table's extra rows. It may not if they could be someone else's.

use tidepoll_base::error::Result;
use tidepoll_database::Database;
use tidepoll_database::write::destination::Destination;

use crate::connector::audit::Company;
use crate::connector::channel::Channel;
use crate::connector::sql::settings::WriteMode;
use crate::connector::sql::sink::mirrored_by;
use crate::connector::sql::sink::plan::WritePlan;

pub enum Ownership {
    /// Every row is the job's.
    Sole,
    /// An upsert that makes its own table. Rows that the job would not copy may have come from elsewhere.
    UnlessPartial,
    /// A mirror that has not put its name on the table yet.
    Unclaimed,
    /// An upsert into a table that someone else has made.
    Guest,
    /// This other job writes to the table too.
    SharedWith(String),
    /// The table is the mirror of this other job.
    MirrorOf(String),
}

impl Ownership {
    pub async fn of(
        database: &mut Database,
        plan: &WritePlan,
        table: &Destination,
        company: &Company<'_>,
    ) -> Result<Self> {
        let holder = match &plan.checkpoint_table {
            Some(name) => mirrored_by(database, plan.writer, name, table).await?,
            None => None,
        };
        let ours = Channel::Table {
            database: format!("{}/{}", plan.target.place, plan.target.database_name().unwrap_or_default()),
            name: table.table.path.join("."),
        };
        let other = company.others.iter().find(|(_, theirs)| theirs.meets(&ours));
        Ok(match (holder, other, plan.mode) {
            (Some([by_file, by_state]), ..) if by_file != plan.job && by_state != company.job => {
                Self::MirrorOf(by_file)
            }
            (_, Some((job, _)), _) => Self::SharedWith(job.clone()),
            (None, _, WriteMode::Mirror | WriteMode::History) if plan.checkpoint_table.is_some() => Self::Unclaimed,
            (.., WriteMode::Mirror | WriteMode::History | WriteMode::Replace) => Self::Sole,
            _ if plan.creates => Self::UnlessPartial,
            _ => Self::Guest,
        })
    }

    /// As `AuditedSink::why_not_to_delete`.
    pub fn why_not_to_delete(&self, is_partial: bool) -> Option<String> {
        let as_mirror = "if the table is this job's alone, set mode = \"mirror\", let it poll, and repair again";
        let why = match self {
            Self::Sole => return None,
            Self::UnlessPartial if !is_partial => return None,
            Self::UnlessPartial => format!("the job copies only some rows, and others may write the rest; {as_mirror}"),
            Self::Guest => format!("others may write to the table of an upsert; {as_mirror}"),
            Self::Unclaimed => "the job has not written to the table yet; let it poll, and repair again".to_owned(),
            Self::SharedWith(job) => {
                format!("a sink of job \"{job}\" writes to the table too; delete stale rows by hand")
            }
            Self::MirrorOf(job) => format!("the table is the mirror of job \"{job}\"; audit that job"),
        };
        Some(format!("no row was deleted, since {why}"))
    }
}
