//! APIs with rotating tokens, parents and exports, against mocks on loopback.

mod examples;
mod exports;
mod parents;
mod retry;
mod sign_in;

use std::collections::BTreeMap;

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1\n";

fn from(api: &Receiver, target: &str) -> String {
    format!("[source]\ntype = \"http\"\nurl = \"{}{target}\"\n", api.url)
}

/// A request's path, and the parameters of its query.
fn target(request: &Request) -> (&str, BTreeMap<String, String>) {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    (path, form(query))
}

/// How many requests there have been for `path`.
fn asked(api: &Receiver, path: &str) -> usize {
    api.requests().iter().filter(|request| target(request).0 == path).count()
}

fn csv_reply(text: impl ToString) -> Reply {
    Reply::ok(text).with_header("content-type", "text/csv")
}

fn form(text: &str) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}
