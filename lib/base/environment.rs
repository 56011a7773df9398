//! The environment of the programs that jobs run: tidepoll's own, without its secrets.

use std::collections::BTreeSet;
use std::process::Command;

use parking_lot::Mutex;

/// A program can hardly work without these, and they are no secrets.
const ALWAYS_PASSED: [&str; 5] = ["PATH", "HOME", "LANG", "TZ", "TMPDIR"];
/// The API token, and the way to speak to systemd in tidepoll's name.
const OWN: [&str; 2] = ["TIDEPOLL_TOKEN", "NOTIFY_SOCKET"];
const STATE: &str = "TIDEPOLL_STATE";

/// The variables that any job file has named since the process began. The environment is the process's, so one job's
/// command must not see another job's password, even once that job is gone.
static NAMED_BY_JOBS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A job file reads this variable, so it may hold a secret.
pub fn note_named(name: &str) {
    if !ALWAYS_PASSED.contains(&name) {
        NAMED_BY_JOBS.lock().insert(name.to_owned());
    }
}

fn secret_names() -> Vec<String> {
    let state_has_password = std::env::var(STATE).is_ok_and(|state| {
        url::Url::parse(&state).is_ok_and(|url| url.password().is_some()) || state.contains("password=")
    });
    let own = OWN.into_iter().chain(state_has_password.then_some(STATE)).map(str::to_owned);
    own.chain(NAMED_BY_JOBS.lock().iter().cloned()).collect()
}

/// Keeps every secret from `command`, except those that `pass_env` names.
pub fn withhold_secrets(command: &mut Command, pass_env: &[String]) {
    for name in secret_names().iter().filter(|name| !pass_env.contains(name)) {
        command.env_remove(name);
    }
}

/// The values that `pass_env` hands on, which a program may repeat in its errors.
pub fn passed_values(pass_env: &[String]) -> impl Iterator<Item = String> {
    pass_env.iter().filter(|name| !ALWAYS_PASSED.contains(&name.as_str())).filter_map(|name| std::env::var(name).ok())
}
