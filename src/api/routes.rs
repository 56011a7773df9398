//! The one table of routes and their roles, from which both the router and the OpenAPI description are made.

use axum::Json;
use serde_json::Value;

use super::operation::ParameterKind::{Flag, Integer, Integers, OptionalText, Text};
use super::operation::{Operation, get, hook, json_of, open, post, text};
use super::who::Person;
use super::{backfill, history, hooks, jobs, metrics, openapi, query, team};
use crate::connector::audit::Audited;
use crate::control::actions::ActionLine;
use crate::control::tokens::{AddedToken, RevokedToken};
use crate::control::views::{
    Backfill, Explained, History, JobStatus, LettersCounted, LettersHandled, Paused, QueryRequest, Redelivered,
    Reloaded, ResetOutcome, Triggered, Watermark,
};
use crate::state::history::{HistoryLine, Traced};
use crate::state::tokens::NamedToken;
use crate::state::tokens::Role::{Admin, Operator, Viewer};

#[rustfmt::skip]
pub fn table() -> Vec<Operation> {
    let ids = "Only these dead letters; all if there is none.";
    let search = "Only the dead letters that hold this text, in any case.";
    let selection = "From a count with the same `search`: exactly the dead letters that it counted, or else 409.";
    let chosen = "A job, a family or a glob; all jobs if there is none. It may be repeated.";
    let source = "A source under `[transform.sources]`, in place of the job's `[source]`.";
    vec![
        get(Viewer, "/v1/jobs", "listJobs", jobs::list).gives(json_of::<Vec<JobStatus>>, "Every job's status"),
        get(Viewer, "/v1/jobs/{job}", "getJob", jobs::show).gives(json_of::<JobStatus>, "One job's status"),
        get(Viewer, "/v1/jobs/{job}/watermark", "getWatermark", jobs::watermark).gives(json_of::<Watermark>, "The watermark")
            .with("source", OptionalText, source),
        post(Admin, "/v1/jobs/{job}/watermark/reset", "resetWatermark", jobs::reset)
            .gives(json_of::<ResetOutcome>, "Move the watermark, durably")
            .with("to", Text, "Everything after this value is delivered. Also `start` and `now`.")
            .with("dry_run", Flag, "Say what would happen, and change nothing.")
            .with("source", OptionalText, source),
        get(Viewer, "/v1/jobs/{job}/watermark/history", "getHistory", jobs::history)
            .gives(json_of::<History>, "Resets and recent positions")
            .with("source", OptionalText, source),
        get(Operator, "/v1/jobs/{job}/explain", "explain", jobs::explain)
            .gives(json_of::<Explained>, "Why a file or row was or was not delivered")
            .with("item", Text, "A file's relative path, or a row's key.")
            .with("source", OptionalText, source),
        post(Operator, "/v1/jobs/{job}/trigger", "trigger", jobs::trigger)
            .gives(json_of::<Triggered>, "Poll now: 202, or 200 with `wait`")
            .with("wait", Flag, "Answer when the poll has ended, with its outcome.")
            .with_flag_for(Admin, "allow_deletes", "Let this comparison delete more than `max_deletes`.")
            .with("allow_gap", Flag, "Deliver one file that is not due in its `sequence`."),
        post(Operator, "/v1/jobs/{job}/audit", "audit", jobs::audit)
            .gives(json_of::<Vec<Audited>>, "Compare each copy with the source")
            .with_flag_for(Admin, "repair", "Also fix the rows that differ."),
        post(Operator, "/v1/jobs/{job}/pause", "pause", jobs::pause).gives(json_of::<Paused>, "Stop polling, also across restarts"),
        post(Operator, "/v1/jobs/{job}/resume", "resume", jobs::resume).gives(json_of::<Paused>, "Go on polling"),
        get(Operator, "/v1/jobs/{job}/dead-letters", "listDeadLetters", jobs::letters)
            .gives(json_of::<Vec<Value>>, "Dead letters; `Link` names the next page")
            .with("after", Integer, "Only those with a higher id.")
            .with("limit", Integer, "At most this many, from 1 to 1000.")
            .with("newest", Flag, "Newest first, and not oldest.")
            .with("before", Integer, "With `newest`: only those with a lower id.")
            .with("search", OptionalText, search),
        get(Operator, "/v1/jobs/{job}/dead-letters/count", "countDeadLetters", jobs::count_letters)
            .gives(json_of::<LettersCounted>, "How many dead letters there are, or hold a text")
            .with("search", OptionalText, search),
        post(Operator, "/v1/jobs/{job}/dead-letters/replay", "replayDeadLetters", jobs::replay)
            .gives(json_of::<LettersHandled>, "Deliver dead letters again")
            .with("id", Integers, ids)
            .with("search", OptionalText, search)
            .with("selection", OptionalText, selection),
        post(Admin, "/v1/jobs/{job}/dead-letters/discard", "discardDeadLetters", jobs::discard)
            .gives(json_of::<LettersHandled>, "Throw dead letters away")
            .with("id", Integers, ids)
            .with("search", OptionalText, search)
            .with("selection", OptionalText, selection),
        get(Operator, "/v1/jobs/{job}/tail", "tail", jobs::tail)
            .gives(|_| text("text/event-stream"), "A live sample; each event's data is one record"),
        get(Viewer, "/v1/history", "listHistory", history::lines)
            .gives(json_of::<Vec<HistoryLine>>, "The files and polls that did work, oldest first")
            .with("job", OptionalText, chosen)
            .with("since", OptionalText, "Only from this time on, in RFC 3339.")
            .with("until", OptionalText, "Only before this time.")
            .with("limit", Integer, "At most this many, from 1 to 10,000.")
            .with("newest", Flag, "The last lines, and not the first."),
        get(Operator, "/v1/trace", "trace", history::trace)
            .gives(json_of::<Vec<Traced>>, "Each time that a record was read, oldest first")
            .with("value", Text, "The value of the job's `trace` field.")
            .with("job", OptionalText, chosen)
            .with("limit", Integer, "At most this many, from 1 to 10,000."),
        post(Operator, "/v1/jobs/{job}/redeliver", "redeliver", history::redeliver)
            .gives(json_of::<Redelivered>, "Read files or rows afresh, and deliver them again: 202")
            .with("item", Text, "A file's relative path, or a row's key. It may be repeated.")
            .with("sink", OptionalText, "Only to this sink.")
            .with("source", OptionalText, source),
        post(Operator, "/v1/jobs/{job}/backfill", "backfill", backfill::start)
            .gives(json_of::<Backfill>, "Deliver a range of watermarks again: 202. The job's status shows how it goes")
            .with("from", Text, "The lowest watermark.")
            .with("to", Text, "The first watermark that is left out.")
            .with("sink", OptionalText, "Only to this sink."),
        post(Operator, "/v1/jobs/{job}/backfill/cancel", "cancelBackfill", backfill::cancel)
            .gives(json_of::<Backfill>, "End the backfill that is under way")
            .recorded_as("backfill", "cancel"),
        post(Operator, "/v1/reload", "reload", jobs::reload).gives(json_of::<Reloaded>, "Read the job files again"),
        post(Operator, "/v1/query", "query", query::run)
            .gives(|_| query::media_types(), "Query what a job's source holds, or with `STREAM` what the job delivers")
            .with_body(json_of::<QueryRequest>)
            .changes_nothing(),
        get(Viewer, "/v1/me", "getMe", team::me).gives(json_of::<Person>, "The name and the role of the request's token"),
        get(Viewer, "/v1/actions", "listActions", team::actions)
            .gives(json_of::<Vec<ActionLine>>, "What people have changed, oldest first")
            .with("job", OptionalText, chosen)
            .with("since", OptionalText, "Only from this time on, in RFC 3339.")
            .with("until", OptionalText, "Only before this time.")
            .with("limit", Integer, "At most this many, from 1 to 10,000.")
            .with("newest", Flag, "The last lines, and not the first."),
        get(Admin, "/v1/tokens", "listTokens", team::tokens).gives(json_of::<Vec<NamedToken>>, "The named tokens"),
        post(Admin, "/v1/tokens/add", "addToken", team::add_token)
            .gives(json_of::<AddedToken>, "Make a token, which only this answer holds")
            .with("name", Text, "Who or what will use it.")
            .with("role", Text, "`viewer`, `operator` or `admin`."),
        post(Admin, "/v1/tokens/revoke", "revokeToken", team::revoke_token)
            .gives(json_of::<RevokedToken>, "Revoke a token, and end its open streams and sessions")
            .with("name", Text, "The token's name."),
        hook("/hooks/{job}", "feedWebhook", hooks::receive)
            .gives(json_of::<Value>, "Feed a webhook source, with that source's own token")
            .with_body(|_| hooks::media_types()),
        open("/healthz", "health", async || "ok\n").gives(|_| text("text/plain"), "The process is alive"),
        open("/readyz", "readiness", jobs::ready)
            .gives(|_| text("text/plain"), "The jobs are loaded and the state answers"),
        open("/metrics", "metrics", metrics::scrape)
            .gives(|_| text("application/openmetrics-text"), "Prometheus metrics"),
        open("/openapi.json", "openapi", describe).gives(json_of::<Value>, "This description"),
    ]
}

async fn describe() -> Json<Value> {
    Json(openapi::document(&table()))
}
