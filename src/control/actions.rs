//! Who changed what: records a change, and lists the record.

use std::collections::HashMap;
use std::ops::Range;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Result};

use super::{Control, Entry};
use crate::job_file::{JobConfig, Selection};
use crate::state::actions::{Ending, StoredAction};

/// The details that can hold no record's content. Of the others, apart from watermarks, a viewer gets only the names.
#[rustfmt::skip]
const PUBLIC_DETAILS: [&str; 15] = [
    "address", "allow_deletes", "allow_gap", "cancel", "count", "id", "name", OLD_NAME, "records", "repair", "role", "selection",
    "sink", "source", "wait",
];
const WATERMARK_DETAILS: [&str; 3] = ["from", "previous", "to"];
/// The detail of a rename that holds the job's former name.
pub const OLD_NAME: &str = "old";

/// Something that a person changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ActionLine {
    #[schemars(with = "String")]
    pub at: DateTime<Utc>,
    /// The token's name, or the system user.
    pub who: String,
    /// The command's last word, such as `reset`.
    pub action: String,
    /// Null if it concerns no one job.
    pub job: Option<String>,
    /// What was asked for and what came of it, as in `to=start previous=1042`.
    pub detail: String,
    #[serde(skip)]
    pub public_detail: String,
    #[serde(skip)]
    pub detail_without_watermarks: String,
}

impl From<StoredAction> for ActionLine {
    fn from(line: StoredAction) -> Self {
        let detail = describe(&line, |_| true);
        let public_detail = describe(&line, |name| PUBLIC_DETAILS.contains(&name) || WATERMARK_DETAILS.contains(&name));
        let detail_without_watermarks = describe(&line, |name| PUBLIC_DETAILS.contains(&name));
        let StoredAction { at, who, action, job, .. } = line;
        Self { at, who, action, job, detail, public_detail, detail_without_watermarks }
    }
}

fn describe(line: &StoredAction, is_shown: impl Fn(&str) -> bool) -> String {
    let needs_quotes = |letter: char| letter.is_whitespace() || letter.is_control() || "\"=(".contains(letter);
    let details = line.details.iter().map(|(name, value)| match value {
        _ if !is_shown(name) => format!("{name}=(withheld)"),
        value if value.contains(needs_quotes) => format!("{name}={value:?}"),
        value => format!("{name}={value}"),
    });
    let left_out = (line.left_out > 0).then(|| format!("(and {} more)", line.left_out));
    let ending = match line.ending {
        Ending::Done => None,
        Ending::Unknown => Some("(not known to have finished)".to_owned()),
        Ending::Failed => Some("(failed, perhaps after a part of it was done)".to_owned()),
    };
    details.chain(left_out).chain(ending).collect::<Vec<_>>().join(" ")
}

/// How a change can fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// An error that asks for other arguments, or for a person, comes before any effect. Such a try leaves no line.
    BeforeAnyEffect,
    /// Any error may come after a part of the work.
    AtAnyTime,
}

impl Refusal {
    /// An audit that fails has still noted that in the job's status, and may have raised an alert or repaired rows.
    pub fn of_audit(job: &Entry) -> Self {
        if job.config().is_ok_and(JobConfig::can_be_audited) { Self::AtAnyTime } else { Self::BeforeAnyEffect }
    }
}

impl Control {
    /// Stores `line`, and only then begins `change`.
    pub async fn recorded<T>(
        &self,
        line: StoredAction,
        refusal: Refusal,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let begun = self.state.begin_action(line).await?;
        let outcome = change.await;
        match outcome.as_ref().err().map(|error| error.class()) {
            None => begun.end(Ending::Done).await,
            Some(Class::Invalid | Class::NeedsPerson | Class::Superseded) if refusal == Refusal::BeforeAnyEffect => {
                begun.withdraw().await;
            }
            Some(_) => begun.end(Ending::Failed).await,
        }
        outcome
    }

    /// As `history`. The `words` may also mean jobs that are gone.
    pub async fn actions(
        &self,
        words: &[String],
        ids: Range<u64>,
        limit: usize,
        newest: bool,
    ) -> Result<Vec<ActionLine>> {
        let (selection, mut chosen) = (Selection(words.to_vec()), HashMap::<String, bool>::new());
        let is_chosen = |job: &str| !selection.of(&[(job, job.split_once('.').map(|(family, _)| family))]).is_empty();
        let is_wanted = |line: &StoredAction| {
            let former = line.details.iter().filter(|(name, _)| name == OLD_NAME).map(|(_, job)| job);
            words.is_empty()
                || line.job.iter().chain(former).any(|job| *chosen.entry(job.clone()).or_insert_with(|| is_chosen(job)))
        };
        let lines = self.state.actions(ids.clone(), limit, newest, is_wanted).await?;
        // A slip in a name must not look like a job that nobody has touched.
        if lines.is_empty() && ids == (0..u64::MAX) {
            self.select(words)?;
        }
        Ok(lines.into_iter().map(ActionLine::from).collect())
    }
}
