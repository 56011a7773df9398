//! `POST /hooks/{job}`, which takes the source's own token and answers 2xx only for what has succeeded.

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tidepoll_base::error::Class;

use super::problem::{Answer, Problem};
use super::request::{Job, bearer, read_body};
use crate::connector::hook::{HookAnswer, HookRequest};

pub fn media_types() -> Value {
    json!({ "application/json": {}, "application/x-ndjson": {}, "text/csv": {}, "application/xml": {} })
}

pub async fn receive(job: Answer<Job>, headers: HeaderMap, body: Body) -> Answer<Json<Value>> {
    // The caller is a stranger so far, and is given no hint of the names of jobs.
    let found = job.ok().and_then(|Job(job)| Some((job.live.as_ref()?.hook.clone()?, job)));
    let (hook, job) = found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such webhook"))?;
    if !bearer(&headers).is_some_and(|token| hook.accepts(token)) {
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "the webhook's token is missing or wrong"));
    }
    let limit_bytes = hook.limit_bytes();
    // A body that is declared too large is refused unread, so it needs no memory.
    let declared = body.size_hint().upper().and_then(|bytes| usize::try_from(bytes).ok());
    let memory = hook.admit(declared.map_or(limit_bytes, |bytes| if bytes > limit_bytes { 0 } else { bytes })).await;
    let (memory, body) = (memory.map_err(|_| unavailable())?, read_body(body, limit_bytes).await?);
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let request =
        HookRequest { content_type: text("content-type"), idempotency_key: text("idempotency-key"), body, memory };
    match hook.deliver(request).await {
        Ok(HookAnswer::Delivered(records)) => Ok(Json(json!({ "job": job.name(), "records": records }))),
        Ok(HookAnswer::TooLarge) => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("unpacked, the body is larger than {limit_bytes} bytes"),
        )),
        Err(error) if matches!(error.class(), Class::Invalid | Class::BadRecord) => Err(error.into()),
        Err(_) => Err(unavailable()),
    }
}

/// The cause may name hosts and paths, which are for the operator to see.
fn unavailable() -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the job cannot take records now; send them again")
}
