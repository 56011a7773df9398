//! `POST /v1/query`. An answer that has begun cannot change its status, so a later error is its last line, and the
//! body is then broken off: half a result never passes for a whole one.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use serde_json::{Value, json};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use super::access::Api;
use super::problem::{Answer, Problem};
use crate::control::views::QueryRequest;
use crate::control::{QueryEvent, QueryResult};

const JSON_LINES: &str = "application/x-ndjson";
pub const EVENTS: &str = "text/event-stream";
/// The header that tells a client whether the answer will end by itself.
const KIND: &str = "tidepoll-query";

pub fn media_types() -> Value {
    json!({ JSON_LINES: {}, EVENTS: {} })
}

pub async fn run(State(api): State<Api>, headers: HeaderMap, body: Bytes) -> Answer<Response> {
    let request: QueryRequest = serde_json::from_slice(&body).map_err(|error| {
        Error::invalid(format!("the body is not a query: {error}"))
            .with_help(r#"send {"query": "SELECT STREAM * FROM job"}"#)
    })?;
    let mut result = api.control.query(request).await?;
    // Most errors of a finite query come before its first row, and can still be a status.
    let first = if result.is_stream { None } else { Some(result.next().await?) };
    let kind = [(KIND, if result.is_stream { "stream" } else { "finite" })];
    let events = until_the_end(first, result);
    if headers.get(header::ACCEPT).is_some_and(|accepted| accepted == EVENTS) {
        // The comment sends the headers on their way before the first row.
        let events = stream::iter([Event::default().comment("")]).chain(events.map(as_event));
        return Ok((kind, Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default())).into_response());
    }
    let lines = events.flat_map(|event| stream::iter(as_lines(event))).then(|lines| async {
        if lines.is_err() {
            // Lets the line before it leave.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        lines
    });
    Ok((kind, [(header::CONTENT_TYPE, JSON_LINES)], Body::from_stream(lines)).into_response())
}

fn until_the_end(first: Option<QueryEvent>, result: QueryResult) -> impl Stream<Item = Result<QueryEvent>> {
    stream::unfold(Some((first, result)), |rest| async {
        let (first, mut result) = rest?;
        let event = match first {
            Some(first) => Ok(first),
            None => result.next().await,
        };
        let is_last = matches!(event, Ok(QueryEvent::End) | Err(_));
        Some((event, (!is_last).then_some((None, result))))
    })
}

fn json_lines(rows: &Batch) -> Vec<u8> {
    let mut lines = Vec::with_capacity(rows.size_bytes());
    for row in rows.records() {
        row.write_json(&mut lines);
        lines.push(b'\n');
    }
    lines
}

fn as_lines(event: Result<QueryEvent>) -> Vec<Result<Vec<u8>>> {
    let line = |value: Value| Ok(format!("{value}\n").into_bytes());
    match event {
        Ok(QueryEvent::Rows(rows)) => vec![Ok(json_lines(&rows))],
        Ok(QueryEvent::Warning(text)) => vec![line(json!({ "$warning": text }))],
        Ok(QueryEvent::End) => Vec::new(),
        Err(error) => vec![line(json!({ "$error": Problem::from(error.clone()) })), Err(error)],
    }
}

fn as_event(event: Result<QueryEvent>) -> Event {
    let (name, data) = match event {
        Ok(QueryEvent::Rows(rows)) => {
            ("rows", String::from_utf8_lossy(json_lines(&rows).trim_ascii_end()).into_owned())
        }
        Ok(QueryEvent::Warning(text)) => ("warning", json!(text).to_string()),
        Ok(QueryEvent::End) => ("end", "null".to_owned()),
        Err(error) => ("error", json!(Problem::from(error)).to_string()),
    };
    Event::default().event(name).data(data)
}
