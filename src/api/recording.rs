//! Gives each request that may change something its line in `actions`, before its handler begins.

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use serde_json::Value;
use tidepoll_base::error::Error;

use super::access::Api;
use super::operation::Change;
use super::problem::Answer;
use super::request::{Job, Parameters};
use super::server::Caller;
use super::who::Person;
use crate::control::actions::Refusal;
use crate::control::tokens::{self, PLAIN_NAME};
use crate::state::actions::{BegunAction, Ending, StoredAction};

/// The fields of an answer that its line keeps. Nothing else is taken from it, and so no new token.
const NOTED_FIELDS: [&str; 3] = ["previous", "count", "records"];
const MAX_NOTED_BYTES: usize = 1 << 20;

/// `flags` are those among the route's parameters.
pub async fn record(
    State((api, change, flags)): State<(Api, Change, Vec<&'static str>)>,
    person: Person,
    given: Parameters,
    request: Request,
    next: Next,
) -> Answer<Response> {
    if given.flag("dry_run")? {
        return Ok(next.run(request).await);
    }
    let (mut parts, body) = request.into_parts();
    let job = if change.has_job { Some(Job::from_request_parts(&mut parts, &api).await?.0) } else { None };
    // Before it is stored: it may be a token that was pasted in place of its name.
    if change.names_token {
        tokens::check_name(&given.required::<String>("name")?)?;
    }
    let mut line = StoredAction::new(&person.name, change.action, job.as_deref().map(|job| job.name()));
    line = change.flag.into_iter().fold(line, |line, flag| line.with(flag, true));
    for (name, value) in given.pairs() {
        line = if flags.contains(&name.as_str()) {
            line.with_flag(name, given.flag(name)?)
        } else {
            line.with(name, value)
        };
    }
    // Several people may share the plain token, so its name says little.
    if let Some(Caller::Network(address)) = parts.extensions.get::<Caller>().filter(|_| person.name == PLAIN_NAME) {
        line = line.with_reserved("address", address.ip());
    }
    let audited = job.as_deref().filter(|_| change.action == "audit");
    let may_fail_midway = audited.is_some_and(|job| Refusal::of_audit(job) == Refusal::AtAnyTime);

    let begun = api.control.state().begin_action(line).await?;
    let response = next.run(Request::from_parts(parts, body)).await;
    match response.status() {
        status if status.is_success() => return end(begun, response).await,
        StatusCode::BAD_REQUEST | StatusCode::CONFLICT if !may_fail_midway => begun.withdraw().await,
        _ => begun.end(Ending::Failed).await,
    }
    Ok(response)
}

async fn end(mut begun: BegunAction, response: Response) -> Answer<Response> {
    let (parts, mut body) = response.into_parts();
    if body.size_hint().exact().is_some_and(|bytes| bytes <= MAX_NOTED_BYTES as u64) {
        let bytes = axum::body::to_bytes(body, MAX_NOTED_BYTES).await.map_err(Error::outage)?;
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        for name in NOTED_FIELDS {
            match answer.get(name) {
                Some(Value::String(text)) => begun = begun.with(name, text),
                Some(Value::Number(number)) => begun = begun.with(name, number),
                _ => {}
            }
        }
        body = Body::from(bytes);
    }
    begun.end(Ending::Done).await;
    Ok(Response::from_parts(parts, body))
}
