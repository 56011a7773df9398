//! Who changed what: records a change, and lists the record.

use std::collections::HashMap;
use std::ops::Range;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Result};

use super::Control;
use crate::job_file::Selection;
use crate::state::actions::{Ending, StoredAction};

/// The details that can hold no record's content, apart from watermarks. A viewer gets only the names of the others.
#[rustfmt::skip]
const PUBLIC_DETAILS: [&str; 17] = [
    "address", "allow_deletes", "allow_gap", "cancel", "count", "from", "id", "name", "old", "previous", "records", "repair",
    "role", "sink", "source", "to", "wait",
];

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
}

impl From<StoredAction> for ActionLine {
    fn from(line: StoredAction) -> Self {
        let detail = describe(&line, |_| true);
        let public_detail = describe(&line, |name| PUBLIC_DETAILS.contains(&name));
        Self { at: line.at, who: line.who, action: line.action, job: line.job, detail, public_detail }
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
        let (selection, mut chosen) = (Selection(words.to_vec()), HashMap::new());
        let is_chosen = |job: &str| !selection.of(&[(job, job.split_once('.').map(|(family, _)| family))]).is_empty();
        let is_wanted = |line: &StoredAction| match &line.job {
            Some(job) => *chosen.entry(job.clone()).or_insert_with(|| is_chosen(job)),
            None => words.is_empty(),
        };
        let lines = self.state.actions(ids.clone(), limit, newest, is_wanted).await?;
        // A slip in a name must not look like a job that nobody has touched.
        if lines.is_empty() && ids == (0..u64::MAX) {
            self.select(words)?;
        }
        Ok(lines.into_iter().map(ActionLine::from).collect())
    }
}
