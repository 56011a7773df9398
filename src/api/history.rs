//! The handlers of history, `trace` and `redeliver`.

use std::ops::Range;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use tidepoll_base::error::{Error, Result};

use super::access::Api;
use super::jobs::to_the_end;
use super::problem::Answer;
use super::request::{Job, Parameters};
use super::who::Person;
use crate::control::views::Redelivered;
use crate::state::history::{Traced, id_at};

pub const MAX_LINES: usize = 10_000;

pub async fn lines(State(api): State<Api>, person: Person, given: Parameters) -> Answer<Response> {
    let (jobs, newest) = (given.texts("job")?, given.flag("newest")?);
    Ok(person.show(api.control.history(&jobs, span(&given)?, limit(&given)?, newest).await?))
}

/// The ids of the lines from `since` up to `until`.
pub(super) fn span(given: &Parameters) -> Result<Range<u64>> {
    let id = |name| {
        given
            .optional::<DateTime<Utc>>(name)
            .map_err(|error| error.with_help("write a time such as 2026-03-01T07:00:00Z"))
    };
    Ok(id("since")?.map_or(0, id_at)..id("until")?.map_or(u64::MAX, id_at))
}

pub async fn trace(State(api): State<Api>, given: Parameters) -> Answer<Json<Vec<Traced>>> {
    Ok(Json(api.control.trace(&given.texts("job")?, &given.required::<String>("value")?, limit(&given)?).await?))
}

pub async fn redeliver(
    State(api): State<Api>,
    Job(job): Job,
    given: Parameters,
) -> Answer<(StatusCode, Json<Redelivered>)> {
    let (items, sink, source) = (given.texts("item")?, given.optional("sink")?, given.source()?);
    Ok((
        StatusCode::ACCEPTED,
        Json(to_the_end(async move { api.control.redeliver(&job, &source, items, sink).await }).await?),
    ))
}

pub(super) fn limit(given: &Parameters) -> Result<usize> {
    let limit = given.optional("limit")?.unwrap_or(MAX_LINES);
    (1..=MAX_LINES)
        .contains(&limit)
        .then_some(limit)
        .ok_or_else(|| Error::invalid(format!("`limit` must be from 1 to {MAX_LINES}")).public())
}
