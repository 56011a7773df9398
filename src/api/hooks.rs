//! `POST /hooks/{job}`, which takes the source's own token and answers 2xx only for what has succeeded.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};

use super::problem::{Answer, Problem};
use super::request::{Job, bearer, read_body};
use crate::error::Class;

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
    let body = read_body(body, hook.limit_bytes()).await?;
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let delivery = hook.deliver(text(header::CONTENT_TYPE.as_str()), text("idempotency-key"), body);
    match delivery.await {
        Ok(records) => Ok(Json(json!({ "job": job.name(), "records": records }))),
        Err(error) if matches!(error.class(), Class::Invalid | Class::BadRecord) => Err(error.into()),
        // The cause may name hosts and paths, which are for the operator to see.
        Err(_) => {
            Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the job cannot take records now; send them again"))
        }
    }
}
