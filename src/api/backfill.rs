//! The handlers of `backfill`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::access::Api;
use super::jobs::to_the_end;
use super::problem::Answer;
use super::request::{Job, Parameters};
use super::who::Who;
use crate::control::views::Backfill;

pub async fn start(
    State(api): State<Api>,
    Job(job): Job,
    Who(who): Who,
    given: Parameters,
) -> Answer<(StatusCode, Json<Backfill>)> {
    let (range, sink) = ([given.required("from")?, given.required("to")?], given.optional("sink")?);
    let asked = to_the_end(async move { api.control.backfill(&job, range, sink, &who).await }).await?;
    Ok((StatusCode::ACCEPTED, Json(asked)))
}

pub async fn cancel(State(api): State<Api>, Job(job): Job, Who(who): Who) -> Answer<Json<Backfill>> {
    Ok(Json(to_the_end(async move { api.control.cancel_backfill(&job, &who).await }).await?))
}
