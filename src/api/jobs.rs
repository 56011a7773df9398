//! The handlers of the routes that show and steer jobs.

use std::convert::Infallible;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;
use tidepoll_base::error::Error;

use super::access::Api;
use super::problem::{Answer, Problem};
use super::request::{Job, Parameters};
use super::who::{Person, Who};
use crate::connector::audit::Audited;
use crate::control::letters::Chosen;
use crate::control::masked_watermark::HasWatermarks;
use crate::control::viewer::ForViewer;
use crate::control::views::{Explained, LettersCounted, LettersHandled, Paused, ResetOutcome, Triggered};
use crate::state::letters::Action;

const MAX_LETTERS: usize = 1000;

pub async fn list(State(api): State<Api>, person: Person) -> Answer<Response> {
    let mut jobs = api.control.statuses().await?;
    api.control.withhold_masked(person.role, jobs.as_mut_slice()).await?;
    Ok(person.show(jobs))
}

pub async fn show(State(api): State<Api>, Job(job): Job, person: Person) -> Answer<Response> {
    show_one(&api, &person, api.control.status(&job).await?).await
}

async fn show_one<T: HasWatermarks + ForViewer + Serialize>(
    api: &Api,
    person: &Person,
    mut answer: T,
) -> Answer<Response> {
    api.control.withhold_masked(person.role, std::slice::from_mut(&mut answer)).await?;
    Ok(person.show(answer))
}

pub async fn watermark(State(api): State<Api>, Job(job): Job, person: Person, given: Parameters) -> Answer<Response> {
    show_one(&api, &person, job.watermark(&given.source()?).await?).await
}

pub async fn reset(
    State(api): State<Api>,
    Job(job): Job,
    Who(who): Who,
    given: Parameters,
) -> Answer<Json<ResetOutcome>> {
    let (to, source): (String, _) = (given.required("to")?, given.source()?);
    if given.flag("dry_run")? {
        return Ok(Json(api.control.dry_run(&job, &source, &to).await?));
    }
    Ok(Json(to_the_end(async move { api.control.reset(&job, &source, &to, &who).await }).await?))
}

pub async fn history(State(api): State<Api>, Job(job): Job, person: Person, given: Parameters) -> Answer<Response> {
    show_one(&api, &person, api.control.positions(&job, &given.source()?).await?).await
}

pub async fn explain(State(api): State<Api>, Job(job): Job, given: Parameters) -> Answer<Json<Explained>> {
    Ok(Json(api.control.explain(&job, &given.source()?, &given.required::<String>("item")?).await?))
}

pub async fn trigger(
    State(api): State<Api>,
    Job(job): Job,
    given: Parameters,
) -> Answer<(StatusCode, Json<Triggered>)> {
    let (wait, allows_deletes) = (given.flag("wait")?, given.flag("allow_deletes")?);
    Ok((
        if wait { StatusCode::OK } else { StatusCode::ACCEPTED },
        Json(api.control.trigger(&job, wait, allows_deletes, given.flag("allow_gap")?).await?),
    ))
}

pub async fn audit(State(api): State<Api>, Job(job): Job, given: Parameters) -> Answer<Json<Vec<Audited>>> {
    Ok(Json(api.control.audit(&job, given.flag("repair")?, &|_, _| {}).await?))
}

pub async fn pause(State(api): State<Api>, Job(job): Job) -> Answer<Json<Paused>> {
    Ok(Json(to_the_end(async move { api.control.set_paused(&job, true).await }).await?))
}

pub async fn resume(State(api): State<Api>, Job(job): Job) -> Answer<Json<Paused>> {
    Ok(Json(to_the_end(async move { api.control.set_paused(&job, false).await }).await?))
}

pub async fn letters(Job(job): Job, given: Parameters) -> Answer<impl IntoResponse> {
    let limit = given.optional("limit")?.unwrap_or(MAX_LETTERS);
    if !(1..=MAX_LETTERS).contains(&limit) {
        return Err(Error::invalid(format!("`limit` must be from 1 to {MAX_LETTERS}")).into());
    }
    let search = given.optional::<String>("search")?.unwrap_or_default();
    let ((page, has_more), from) = if given.flag("newest")? {
        (job.newest_letters(given.optional("before")?, &search, limit).await?, "newest=true&before")
    } else if given.optional::<u64>("before")?.is_some() {
        return Err(Error::invalid("`before` needs `newest=true`").into());
    } else {
        (job.oldest_letters(given.optional("after")?.unwrap_or(0), &search, limit).await?, "after")
    };
    let encoded = percent_encoding::utf8_percent_encode(&search, percent_encoding::NON_ALPHANUMERIC);
    let search = if search.is_empty() { String::new() } else { format!("&search={encoded}") };
    let link = |id: u64| (header::LINK, format!("<?{from}={id}{search}&limit={limit}>; rel=\"next\""));
    let next = page.last().filter(|_| has_more).map(|last| link(last.id));
    Ok((AppendHeaders(next), Json(page.iter().map(|letter| letter.shown(job.name())).collect::<Vec<_>>())))
}

pub async fn count_letters(Job(job): Job, given: Parameters) -> Answer<Json<LettersCounted>> {
    Ok(Json(job.count_letters(&given.optional::<String>("search")?.unwrap_or_default()).await?))
}

fn chosen_letters(given: &Parameters) -> Result<Chosen, Error> {
    let ids: Vec<u64> = given.list("id")?;
    match (given.optional::<String>("search")?, given.optional::<String>("selection")?) {
        (None, None) => Ok(Chosen::Ids(ids)),
        (search, selection) if ids.is_empty() => Ok(Chosen::Found { search: search.unwrap_or_default(), selection }),
        _ => Err(Error::invalid("`id` cannot be given together with `search` or `selection`")),
    }
}

pub async fn replay(
    State(api): State<Api>,
    Job(job): Job,
    Who(who): Who,
    given: Parameters,
) -> Answer<Json<LettersHandled>> {
    let ids = chosen_letters(&given)?;
    Ok(Json(to_the_end(async move { api.control.handle_letters(&job, Action::Replay, &ids, &who).await }).await?))
}

pub async fn discard(
    State(api): State<Api>,
    Job(job): Job,
    Who(who): Who,
    given: Parameters,
) -> Answer<Json<LettersHandled>> {
    let ids = chosen_letters(&given)?;
    Ok(Json(to_the_end(async move { api.control.handle_letters(&job, Action::Discard, &ids, &who).await }).await?))
}

pub async fn tail(State(api): State<Api>, Job(job): Job) -> Answer<impl IntoResponse> {
    // The comment sends the headers on their way before the first record.
    let opening = futures_util::stream::once(async { Event::default().comment("") });
    let records = api.control.tail(&job)?.map(|record| Event::default().data(record.replace(['\r', '\n'], " ")));
    Ok(Sse::new(opening.chain(records).map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()))
}

/// It takes no token, so it does not pass on what the state's database has said.
pub async fn ready(State(api): State<Api>) -> Answer<&'static str> {
    let down = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the state does not answer");
    api.control.is_ready().await.then_some("ok\n").ok_or_else(down)
}

pub async fn reload(State(api): State<Api>) -> Answer<Json<crate::control::views::Reloaded>> {
    Ok(Json(api.control.reload().await?))
}

/// A handler is dropped when its client hangs up, which must not leave a change half made.
pub(super) async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(change).await.map_err(|_| Error::fatal("the change was interrupted; see the log"))?
}
