//! The routes under `/v1`.

use std::convert::Infallible;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{AppendHeaders, IntoResponse};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::StreamExt;

use super::Api;
use super::client::USER_HEADER;
use super::problem::Answer;
use super::request::{Job, Parameters};
use super::server::Caller;
use crate::control::views::{
    Explained, History, JobStatus, LettersHandled, Paused, ResetOutcome, Triggered, Watermark,
};
use crate::error::Error;
use crate::state::letters::Action;

const MAX_LETTERS: usize = 1000;

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/jobs", get(list))
        .route("/jobs/{job}", get(show))
        .route("/jobs/{job}/watermark", get(watermark))
        .route("/jobs/{job}/watermark/reset", post(reset))
        .route("/jobs/{job}/watermark/history", get(history))
        .route("/jobs/{job}/explain", get(explain))
        .route("/jobs/{job}/trigger", post(trigger))
        .route("/jobs/{job}/pause", post(async |api, job, given| set_paused(api, job, given, true).await))
        .route("/jobs/{job}/resume", post(async |api, job, given| set_paused(api, job, given, false).await))
        .route("/jobs/{job}/dead-letters", get(letters))
        .route(
            "/jobs/{job}/dead-letters/replay",
            post(async |api, job, given| handle(api, job, given, Action::Replay).await),
        )
        .route(
            "/jobs/{job}/dead-letters/discard",
            post(async |api, job, given| handle(api, job, given, Action::Discard).await),
        )
        .route("/jobs/{job}/tail", get(tail))
}

async fn list(State(api): State<Api>, given: Parameters) -> Answer<Json<Vec<JobStatus>>> {
    given.allow(&[])?;
    Ok(Json(api.control.statuses().await?))
}

async fn show(State(api): State<Api>, Job(job): Job, given: Parameters) -> Answer<Json<JobStatus>> {
    given.allow(&[])?;
    Ok(Json(api.control.status(&job).await?))
}

async fn watermark(Job(job): Job, given: Parameters) -> Answer<Json<Watermark>> {
    given.allow(&[])?;
    Ok(Json(Watermark { job: job.name().to_owned(), watermark: job.state.watermark().await? }))
}

async fn reset(
    State(api): State<Api>,
    Job(job): Job,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    given: Parameters,
) -> Answer<Json<ResetOutcome>> {
    given.allow(&["to", "dry_run"])?;
    let to: String = given.required("to")?;
    if given.flag("dry_run")? {
        return Ok(Json(api.control.dry_run(&job, &to).await?));
    }
    let who = match caller {
        Caller::Network(address) => format!("API, from {}", address.ip()),
        Caller::Local => headers.get(USER_HEADER).and_then(|user| user.to_str().ok()).unwrap_or("unknown").to_owned(),
    };
    Ok(Json(to_the_end(async move { api.control.reset(&job, &to, &who).await }).await?))
}

async fn history(State(api): State<Api>, Job(job): Job, given: Parameters) -> Answer<Json<History>> {
    given.allow(&[])?;
    Ok(Json(api.control.history(&job).await?))
}

async fn explain(State(api): State<Api>, Job(job): Job, given: Parameters) -> Answer<Json<Explained>> {
    given.allow(&["item"])?;
    Ok(Json(api.control.explain(&job, &given.required::<String>("item")?).await?))
}

async fn trigger(State(api): State<Api>, Job(job): Job, given: Parameters) -> Answer<(StatusCode, Json<Triggered>)> {
    given.allow(&["wait"])?;
    let wait = given.flag("wait")?;
    Ok((if wait { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(api.control.trigger(&job, wait).await?)))
}

async fn set_paused(State(api): State<Api>, Job(job): Job, given: Parameters, paused: bool) -> Answer<Json<Paused>> {
    given.allow(&[])?;
    Ok(Json(to_the_end(async move { api.control.set_paused(&job, paused).await }).await?))
}

async fn letters(Job(job): Job, given: Parameters) -> Answer<impl IntoResponse> {
    given.allow(&["after", "limit"])?;
    let limit = given.optional("limit")?.unwrap_or(MAX_LETTERS);
    if !(1..=MAX_LETTERS).contains(&limit) {
        return Err(Error::invalid(format!("`limit` must be from 1 to {MAX_LETTERS}")).into());
    }
    let page = job.state.letters(given.optional("after")?.unwrap_or(0), limit).await?;
    let next = match page.last() {
        Some(last) if !job.state.letters(last.id, 1).await?.is_empty() => {
            Some((header::LINK, format!("<?after={}&limit={limit}>; rel=\"next\"", last.id)))
        }
        _ => None,
    };
    Ok((AppendHeaders(next), Json(page.iter().map(|letter| letter.shown(job.name())).collect::<Vec<_>>())))
}

async fn handle(
    State(api): State<Api>,
    Job(job): Job,
    given: Parameters,
    action: Action,
) -> Answer<Json<LettersHandled>> {
    given.allow(&["id"])?;
    let ids = given.list("id")?;
    Ok(Json(to_the_end(async move { api.control.handle_letters(&job, action, &ids).await }).await?))
}

async fn tail(State(api): State<Api>, Job(job): Job, given: Parameters) -> Answer<impl IntoResponse> {
    given.allow(&[])?;
    // The comment sends the headers on their way before the first record.
    let opening = futures_util::stream::once(async { Event::default().comment("") });
    let records = api.control.tail(&job)?.map(|record| Event::default().data(record.replace(['\r', '\n'], " ")));
    Ok(Sse::new(opening.chain(records).map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()))
}

/// A handler is dropped when its client hangs up, which must not leave a change half made.
pub(super) async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(change).await.map_err(|_| Error::fatal("the change was interrupted; see the log"))?
}
