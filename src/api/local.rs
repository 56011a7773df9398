//! The routes that only the command line reaches. They are no part of the public API.

use std::path::PathBuf;

use axum::body::Body;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio_util::io::ReaderStream;

use super::access::Api;
use super::jobs::to_the_end;
use super::problem::Answer;
use super::request::Parameters;
use super::who::Who;
use crate::control::actions::{OLD_NAME, Refusal};
use crate::control::views::{AuditStep, Preview};
use crate::state::actions::StoredAction;

#[derive(Serialize, Deserialize)]
pub struct SignIn {
    /// `None` unless a daemon has answered.
    pub url: Option<String>,
    pub token: String,
}

/// The arguments of `State::swap_login`.
#[derive(Serialize, Deserialize)]
pub struct LoginSwap {
    pub name: String,
    pub old: Option<String>,
    pub new: String,
}

pub fn routes() -> Router<Api> {
    Router::new()
        .route("/local/sign-in", get(sign_in))
        .route("/local/login", get(login).post(swap_login))
        .route("/local/preview", get(preview))
        .route("/local/select", get(select))
        .route("/local/audit", get(audit))
        .route("/local/trigger", post(trigger))
        .route("/local/export", get(export))
        .route("/local/rename", post(rename))
        .route("/local/forget", post(forget))
}

async fn sign_in(State(api): State<Api>) -> Answer<Json<SignIn>> {
    let (url, token) = match api.listening.as_deref() {
        Some((url, token)) => (Some(url.clone()), token.clone()),
        None => (None, api.control.token().await?),
    };
    Ok(Json(SignIn { url, token: token.expose().to_owned() }))
}

async fn login(State(api): State<Api>, given: Parameters) -> Answer<Json<Option<String>>> {
    let name: String = given.required("name")?;
    Ok(Json(api.control.state().login(&name).await?))
}

async fn swap_login(State(api): State<Api>, Json(swap): Json<LoginSwap>) -> Answer<Json<bool>> {
    Ok(Json(api.control.state().swap_login(&swap.name, swap.old.as_deref(), &swap.new).await?))
}

async fn preview(State(api): State<Api>, given: Parameters) -> Answer<Json<Preview>> {
    let (path, job): (PathBuf, String) = (given.required("config")?, given.required("job")?);
    Ok(Json(
        api.control.preview(path, &job, given.optional::<String>("sink")?.as_deref(), given.required("limit")?).await?,
    ))
}

async fn select(State(api): State<Api>, given: Parameters) -> Answer<Json<Vec<String>>> {
    Ok(Json(api.control.select(&given.list("job")?)?.iter().map(|job| job.name().to_owned()).collect()))
}

/// Gives `AuditStep`s, one on each line. The audit ends if the client hangs up.
async fn audit(State(api): State<Api>, Who(who): Who, given: Parameters) -> Answer<Body> {
    let (job, repairs) = (api.control.job(&given.required::<String>("job")?)?, given.flag("repair")?);
    let (steps, mut receiver) = tokio::sync::mpsc::channel(16);
    tokio::spawn(async move {
        let progress = |rows, of| drop(steps.try_send(AuditStep::Read { rows, of }));
        let line = StoredAction::new(&who, "audit", Some(job.name())).with_flag("repair", repairs);
        let refusal = Refusal::of_audit(&job);
        let last = tokio::select! {
            () = steps.closed() => return,
            result = api.control.recorded(line, refusal, api.control.audit(&job, repairs, &progress)) => result.map_or_else(
                |error| AuditStep::Failed { error: error.message().to_owned(), help: error.help().map(str::to_owned) },
                AuditStep::Done,
            ),
        };
        // A command's state is let go before its last answer.
        drop((api, job));
        let _ = steps.send(last).await;
    });
    let steps = stream::poll_fn(move |context| receiver.poll_recv(context));
    Ok(Body::from_stream(steps.map(|step| serde_json::to_string(&step).map(|line| line + "\n"))))
}

/// What a `trigger` stores when there is no daemon. The command then runs the poll itself.
async fn trigger(State(api): State<Api>, Who(who): Who, given: Parameters) -> Answer<Json<()>> {
    let job = api.control.job(&given.required::<String>("job")?)?;
    let (allows_deletes, allows_gap) = (given.flag("allow_deletes")?, given.flag("allow_gap")?);
    // The poll will not take place, and the command says why.
    if job.config().is_err() || job.state.is_paused().await? {
        return Ok(Json(()));
    }
    api.control.refuse_while_once_runs(&job).await?;
    let line = StoredAction::new(&who, "trigger", Some(job.name()));
    let line = line.with_flag("allow_deletes", allows_deletes).with_flag("allow_gap", allows_gap);
    let allow = async {
        if allows_gap {
            api.control.allow_gap(&job).await?;
        }
        if allows_deletes { api.control.ask_to_compare(&job, true).await } else { Ok(()) }
    };
    Ok(Json(api.control.recorded(line, Refusal::BeforeAnyEffect, allow).await?))
}

async fn export(State(api): State<Api>) -> Body {
    let (reader, writer) = tokio::io::duplex(256 << 10);
    let export = tokio::spawn(async move { api.control.state().export(writer).await });
    // A failure breaks the body off, so that half an export is never taken for a whole one.
    let verdict = stream::once(async { Ok(export.await??).map(|_| bytes::Bytes::new()) });
    Body::from_stream(ReaderStream::with_capacity(reader, 64 << 10).chain(verdict))
}

async fn rename(State(api): State<Api>, Who(who): Who, given: Parameters) -> Answer<Json<()>> {
    let (old, new): (String, String) = (given.required("old")?, given.required("new")?);
    let line = StoredAction::new(&who, "rename", Some(&new)).with(OLD_NAME, &old);
    let change =
        async move { api.control.recorded(line, Refusal::BeforeAnyEffect, api.control.rename(&old, &new)).await };
    Ok(Json(to_the_end(change).await?))
}

async fn forget(State(api): State<Api>, Who(who): Who, given: Parameters) -> Answer<Json<()>> {
    let job: String = given.required("job")?;
    let line = StoredAction::new(&who, "forget", Some(&job));
    let change = async move { api.control.recorded(line, Refusal::BeforeAnyEffect, api.control.forget(&job)).await };
    Ok(Json(to_the_end(change).await?))
}
