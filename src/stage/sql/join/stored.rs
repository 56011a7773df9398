//! What a join keeps in its scope, and how that is squared with a reset or a changed query.
//!
//! Each side has a scope of its own inside, laid out as that of windows: a `Head`, and its blocks by due time.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::eval::key::KeyKinds;
use tidepoll_query::sql::eval::value::Owned;
use tidepoll_query::sql::join::{LEFT, RIGHT};
use tidepoll_record::FieldType;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::program::Program;
use super::rows::{rows_in, unpack_block};
use crate::stage::sql::windows::stored::{HEAD, Head, WINDOWS};
use crate::state::JobState;

/// All of it but the outbox.
pub const ALL: &[u8] = b"join/";
pub const JOIN_HEAD: &[u8] = b"join/head";
/// In a side's scope: its `ValueTypes`.
pub const VALUE_TYPES: &[u8] = b"value-types";
/// In a side's scope: its `OpenFile`, if it has one.
pub const OPEN_FILE: &[u8] = b"open-file";

pub fn side_prefix(is_input: bool) -> &'static [u8] {
    if is_input { b"join/input/" } else { b"join/other/" }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JoinHead {
    /// What the rows were stored for.
    pub query: String,
    pub normal_form: String,
    pub is_input_left: bool,
    /// As `Program::hold_micros`, for each side.
    pub hold_micros: [i64; 2],
    /// The right rows that are due up to this frontier may be gone.
    pub expired: Option<i64>,
}

/// A file of which a side has taken rows, and not yet seen the end. The rest may be older, as in an export with the newest
/// row first. So until it ends, both lateness and closing go by the frontier that the side had before it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OpenFile {
    pub frontier: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ValueTypes {
    /// For each key.
    pub kinds: Vec<KeyKinds>,
    /// For each value, as the last records give it.
    pub types: Vec<FieldType>,
}

impl ValueTypes {
    /// For each key: its `strict_sample`, if a column's type says that later rows will have no other kind.
    pub fn declared_keys(&self) -> Vec<Option<Owned>> {
        let keys = self.kinds.iter().zip(&self.types);
        keys.map(|(kinds, own)| kinds.strict_sample().filter(|_| matches!(own, FieldType::Column(_)))).collect()
    }
}

impl JoinHead {
    pub fn prefix(&self, side: usize) -> &'static [u8] {
        side_prefix((side == LEFT) == self.is_input_left)
    }

    pub fn of(program: &Program) -> Self {
        Self {
            query: program.query.clone(),
            normal_form: program.normal_form.clone(),
            is_input_left: program.join.sides[LEFT].is_input,
            hold_micros: [LEFT, RIGHT].map(|side| program.hold_micros(side)),
            expired: None,
        }
    }

    /// How many rows of `side` wait, counted up to `most`.
    pub async fn count(&self, state: &Scope, side: usize, most: usize) -> Result<usize> {
        let (mut pages, mut count) = (state.nested(self.prefix(side)).pages(KeyRange::prefix(WINDOWS)), 0);
        let expired = self.expired.filter(|_| side == RIGHT);
        while let Some(page) = pages.next().await? {
            for (_, block) in page {
                let block = unpack_block(&block)?;
                count += rows_in(&block).filter(|row| Some(row.micros + self.hold_micros[side]) > expired).count();
                if count >= most {
                    return Ok(most);
                }
            }
        }
        Ok(count)
    }
}

/// How often the source of each side has been reset.
pub async fn generations(program: &Program, job: &JobState) -> Result<[u64; 2]> {
    let [left, right] = program.feeds.each_ref().map(|feed| job.source(&feed.source));
    Ok([left.generation().await?, right.generation().await?])
}

/// Drops the rows and the frontier of a side whose source has been reset, and takes over for a new query if no row waits.
/// Gives the refusal to go on if some do.
pub async fn adopt(program: &Program, state: &Scope, generations: [u64; 2]) -> Result<Option<Error>> {
    let (stored, wanted) = (state.load::<JoinHead>(JOIN_HEAD).await?, JoinHead::of(program));
    let (mut head, mut txn) = (stored.clone().unwrap_or_else(|| wanted.clone()), Txn::default());
    let mut waiting = Vec::new();
    for (side, generation) in generations.into_iter().enumerate() {
        let prefix = wanted.prefix(side);
        let stored_side = if head.prefix(LEFT) == prefix { LEFT } else { RIGHT };
        if state.nested(prefix).load::<Head>(HEAD).await?.is_none_or(|own| own.generation != generation) {
            txn.clear(KeyRange::prefix(prefix));
            txn.save([prefix, HEAD].concat(), &Head { generation, ..Head::default() });
            head.expired = head.expired.filter(|_| stored_side == LEFT);
        } else if head.normal_form != wanted.normal_form && head.count(state, stored_side, 1).await? > 0 {
            waiting.push(format!("`{}`", program.reset_command(side)));
        }
    }
    if waiting.is_empty() {
        for side in [LEFT, RIGHT].into_iter().filter(|_| head.normal_form != wanted.normal_form) {
            txn.clear(KeyRange::prefix(WINDOWS).under(head.prefix(side)));
            txn.delete([head.prefix(side), VALUE_TYPES].concat());
        }
        head = JoinHead { expired: head.expired, ..wanted };
    }
    if stored.as_ref() != Some(&head) {
        txn.save(JOIN_HEAD, &head);
    }
    state.commit(txn, Durability::Logged).await?;
    Ok((!waiting.is_empty()).then(|| {
        Error::needs_person("the query or an `event_time` of a join has changed while rows wait in it").with_help(
            format!(
                "to drop those rows, run {}; to keep them, restore the query: {}",
                waiting.join(" and "),
                head.query
            ),
        )
    }))
}

/// As `adopt`, for the stage's scope in a job that runs.
pub async fn adopt_in_job(program: &Program, state: &Scope) -> Result<Option<Error>> {
    let generations = generations(program, &JobState::new(state.shared(), &program.job)).await?;
    adopt(program, state, generations).await
}

pub async fn value_types(program: &Program, state: &Scope, side: usize) -> Result<ValueTypes> {
    let own = state.nested(side_prefix(program.join.sides[side].is_input));
    let mut stored: ValueTypes = own.load(VALUE_TYPES).await?.unwrap_or_default();
    stored.kinds.resize(program.join.keys, KeyKinds::default());
    stored.types.resize(program.join.sides[side].values.len(), FieldType::Json);
    Ok(stored)
}

/// Of the rows that come out.
pub async fn output_type(program: &Program, state: &Scope) -> Result<FieldType> {
    let (left, right) = (value_types(program, state, LEFT).await?, value_types(program, state, RIGHT).await?);
    Ok(program.join.output_type(left.types, right.types))
}
