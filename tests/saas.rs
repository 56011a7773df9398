//! APIs with rotating tokens, parents and exports, against mocks on loopback.

mod retry;
mod sign_in;

use std::collections::BTreeMap;

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1\n";

fn from(api: &Receiver, target: &str) -> String {
    format!("[source]\ntype = \"http\"\nurl = \"{}{target}\"\n", api.url)
}

fn form(text: &str) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}
