//! The commands that ask one thing of a state, and say what came of it.

use std::io;

use tidepoll_base::error::{Error, Result};

use super::args::{DEFAULT_LISTEN, DeadLetters, Letters, Source, State, Watermark};
use super::exit::{DONE, FAILED, WRONG_USAGE};
use super::output::{self, counted, local_time, or_dash, print, table, tame, tell};
use super::places::Places;
use super::session::{self, Listing, Session};
use crate::api::{Route, SignIn, system_user};
use crate::control::views::{self, Explained, History, LettersHandled, Paused, Reloaded, ResetOutcome, Triggered};
use crate::state::Location;
use crate::state::actions::{IMPORT, StoredAction};
use crate::state::letters::Shown;

pub async fn watermark(places: &Places, command: Watermark) -> Result<()> {
    match command {
        Watermark::Show { job, source } => {
            let answers =
                session::for_each(places, &job, async |client, job| client.get(source.route(job, "/watermark")).await);
            answers.await?.show(|_, label, shown: views::Watermark| {
                print(format!("{label}{}", shown.watermark.unwrap_or_default()))
            })
        }
        Watermark::Reset { job, to, dry_run, source } => {
            let route = |job: &str| source.route(job, "/watermark/reset").with("to", &to).with("dry_run", dry_run);
            let answers = session::for_each(places, &job, async |client, job| client.post(route(job)).await).await?;
            answers.show(|_, _, reset| show_reset(places, reset, &source, &to))
        }
        Watermark::History { job, json, source } => {
            let route = |job: &str| source.route(job, "/watermark/history");
            let answers = session::for_each(places, &job, async |client, job| client.get(route(job)).await).await?;
            answers.show(|_, label, history| show_positions(label, history, json))
        }
    }
}

fn show_reset(places: &Places, reset: ResetOutcome, source: &Source, asked: &str) -> Result<()> {
    let source = source.source.as_ref().map(|name| format!("source \"{name}\" of ")).unwrap_or_default();
    let job = reset.job;
    let [from, to] = [reset.previous, reset.watermark].map(|mark| tame(mark.as_deref().unwrap_or("(none)")));
    if !reset.dry_run {
        return changed(places, &format!("moved the watermark of {source}job \"{job}\" from {from} to {to}"));
    }
    if reset.would_deliver.as_ref().is_some_and(|amount| amount.count == 0)
        && from != to
        && !["start", "now"].contains(&asked)
    {
        output::warn("nothing follows that value now, and whatever arrives later up to it would be skipped");
    }
    let amount = reset.would_deliver.map(|amount| counted(amount.count, amount.unit.trim_end_matches('s')));
    let amount = amount.as_deref().unwrap_or("what follows it (this source cannot count that)");
    print(format!("the watermark of {source}job \"{job}\" would move from {from} to {to}"))?;
    print(format!("{amount} would be delivered; nothing was changed"))
}

fn show_positions(label: &str, history: History, json: bool) -> Result<()> {
    if json {
        return print(serde_json::to_string(&history).map_err(io::Error::from)?);
    }
    let resets = history.resets.into_iter().map(|reset| {
        (reset.at, format!("reset to {} by {}", reset.asked, reset.who), or_dash(reset.from), or_dash(reset.to))
    });
    let polls = history.positions.into_iter().map(|poll| (poll.at, "poll".into(), String::new(), poll.watermark));
    let mut events: Vec<_> = resets.chain(polls).collect();
    events.sort_by_key(|event| event.0);
    let rows = events.into_iter().map(|(at, what, from, to)| [local_time(at), what, from, to]);
    table(["WHEN", "WHAT", "FROM", "TO"], rows).iter().try_for_each(|line| print(format!("{label}{line}")))
}

/// A command that changes a state names it, since a wrong `-c` or `--state` is easy to miss.
pub fn changed(places: &Places, what: &str) -> Result<()> {
    tell(format!("{what}, in the state at {}", places.state));
    Ok(())
}

pub async fn set_paused(places: &Places, job: &str, paused: bool) -> Result<()> {
    let route = |job: &str| Route::job(job, if paused { "/pause" } else { "/resume" });
    let answers = session::for_each(places, job, async |client, job| client.post(route(job)).await).await?;
    answers.show(|job, _, _: Paused| {
        changed(places, &format!("{} job \"{job}\"", if paused { "paused" } else { "resumed" }))
    })
}

/// With no daemon to ask, the poll is run here.
pub async fn trigger(places: &Places, job: String, wait: bool, allow_deletes: bool, allow_gap: bool) -> Result<u8> {
    let mut session = Session::open(places).await?;
    let is_alone = session.alone;
    if is_alone {
        for job in session.select(std::slice::from_ref(&job)).await? {
            let route = Route::new("/local/trigger").with("job", job);
            session.client.post::<()>(route.with("allow_deletes", allow_deletes).with("allow_gap", allow_gap)).await?;
        }
    }
    session.client.close().await;
    if is_alone {
        return super::once::run(places, &[job], true).await;
    }
    let route = |job: &str| {
        let route = Route::job(job, "/trigger").with("wait", wait);
        // A daemon from before these parameters would refuse them.
        let route = if allow_gap { route.with("allow_gap", true) } else { route };
        if allow_deletes { route.with("allow_deletes", true) } else { route }
    };
    let answers = session::for_each(places, &job, async |client, job| client.post(route(job)).await).await?;
    let mut status = DONE;
    answers.show(|job, _, triggered: Triggered| {
        let Some(outcome) = triggered.outcome else { return changed(places, &format!("asked job \"{job}\" to poll")) };
        tell(super::once::summary(job, &outcome));
        if let Some(error) = super::once::failure(job, outcome) {
            output::complain(&error);
            status = FAILED;
        }
        Ok(())
    })?;
    Ok(status)
}

pub async fn explain(places: &Places, job: &str, source: &Source, item: &str) -> Result<()> {
    let route = |job: &str| source.route(job, "/explain").with("item", item);
    let answers = session::for_each(places, job, async |client, job| client.get(route(job)).await).await?;
    answers.show(|_, label, explained: Explained| {
        print(format!("{label}{}: {}", explained.verdict, tame(&explained.reason)))
    })
}

/// With no daemon, it only says whether the files would load.
pub async fn reload(places: &Places) -> Result<u8> {
    let session = if session::require_state(places).is_ok() { Some(Session::open(places).await?) } else { None };
    let Some(mut session) = session.filter(|session| !session.alone) else {
        tell(format!(
            "No daemon is running on the state at {}; the next reads the files when it starts.",
            places.state
        ));
        return Ok(session::complain_of(&session::roster(places, &Default::default(), Listing::None).await?.1));
    };
    let Reloaded { added, changed, removed, unchanged, broken } = session.client.post(Route::new("/v1/reload")).await?;
    for (what, jobs) in [("added", added), ("changed", changed), ("removed", removed)] {
        jobs.iter().try_for_each(|job| print(format!("{what}: {}", tame(job))))?;
    }
    print(format!("{} unchanged", counted(unchanged as u64, "job")))?;
    let status = if broken.is_empty() { DONE } else { WRONG_USAGE };
    session::show_mistakes(broken);
    Ok(status)
}

pub async fn tail(places: &Places, job: &str) -> Result<()> {
    let mut session = Session::open(places).await?;
    let job = &session::only_job(&mut session, job).await?;
    let mut pending = Vec::new();
    let each = |piece: &[u8]| {
        pending.extend_from_slice(piece);
        let complete = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let lines: Vec<u8> = pending.drain(..complete).collect();
        let mut records = lines.split_inclusive(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data: "));
        records.try_for_each(output::write)
    };
    session.client.stream(Route::job(job, "/tail"), each).await?;
    tell(format!("job \"{job}\" has stopped"));
    Ok(())
}

pub async fn dead_letters(places: &Places, command: DeadLetters) -> Result<()> {
    let (Letters { job, ids, search }, action, done) = match command {
        DeadLetters::List { letters, json } => return list_letters(places, &letters, json).await,
        DeadLetters::Replay(letters) => (letters, "/dead-letters/replay", "queued for delivery"),
        DeadLetters::Discard(letters) => (letters, "/dead-letters/discard", "discarded"),
    };
    // An id means something in one job only.
    if !ids.is_empty() {
        let mut session = Session::open(places).await?;
        session::only_job(&mut session, &job).await?;
        session.client.close().await;
    }
    let route =
        |job: &str| ids.iter().fold(letters_route(job, action, search.as_deref()), |route, id| route.with("id", id));
    let answers = session::for_each(places, &job, async |client, job| client.post(route(job)).await).await?;
    answers.show(|job, label, handled: LettersHandled| {
        if handled.unreadable > 0 {
            let unreadable = counted(handled.unreadable, "dead letter");
            output::warn(format!(
                "{label}kept {unreadable} with only raw text, and no record to replay\n  \
                 help: deliver the fixed text as a new file, then discard the dead letter"
            ));
        }
        changed(places, &format!("{} of job \"{job}\" {done}", counted(handled.count, "dead letter")))
    })
}

fn letters_route(job: &str, path: &str, search: Option<&str>) -> Route {
    match search {
        Some(search) => Route::job(job, path).with("search", search),
        None => Route::job(job, path),
    }
}

async fn list_letters(places: &Places, Letters { job: word, ids, search }: &Letters, json: bool) -> Result<()> {
    let (mut session, mut shown) = (Session::open(places).await?, 0);
    let jobs = session.select(std::slice::from_ref(word)).await?;
    for job in &jobs {
        let (label, mut after) = (if jobs.len() > 1 { format!("{job}: ") } else { String::new() }, 0);
        loop {
            let route = letters_route(job, "/dead-letters", search.as_deref());
            let page: Vec<Shown> = session.client.get(route.with("after", after)).await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            for letter in page.iter().filter(|letter| ids.is_empty() || ids.contains(&letter.id)) {
                print(if json {
                    serde_json::to_string(letter).map_err(io::Error::from)?
                } else {
                    label.clone() + &describe(letter)
                })?;
                shown += 1;
            }
        }
    }
    if shown == 0 && !json {
        tell(format!(
            "job \"{word}\" has no {}dead letters",
            if ids.is_empty() && search.is_none() { "" } else { "such " }
        ));
    }
    Ok(())
}

fn describe(letter: &Shown) -> String {
    const SHOWN_CHARS: usize = 200;
    let line = letter.line.map(|line| format!(", line {line}")).unwrap_or_default();
    let content = letter.record.as_ref().map(|record| record.get()).or(letter.raw.as_deref()).unwrap_or_default();
    let cut = content.char_indices().nth(SHOWN_CHARS).map(|(end, _)| format!("{}...", &content[..end]));
    let [origin, error, content] = [&letter.origin, &letter.error, cut.as_deref().unwrap_or(content)].map(tame);
    let advice = letter.help.iter().flat_map(|help| help.split("\n  help: "));
    let help = advice.fold(String::new(), |lines, advice| lines + "\n    help: " + &tame(advice));
    let kind = if letter.deleted { "  (a delete)" } else { "" };
    format!("{}  {}  {origin}{line}{kind}\n    {error}{help}\n    {content}", letter.id, local_time(letter.at))
}

pub async fn state(places: &Places, command: State) -> Result<()> {
    match command {
        State::Export => {
            session::require_state(places)?;
            Session::open(places).await?.client.stream(Route::new("/local/export"), output::write).await
        }
        State::Import => {
            let state = session::own(&places.state, true).await?;
            let line = StoredAction::new(&system_user(), IMPORT, None).into_done()?;
            let entries = state.import(tokio::io::BufReader::new(tokio::io::stdin()), line).await?;
            warn_of_tokens(&state, "came with the export", "the export was made").await?;
            changed(places, &format!("imported {} entries", output::number(entries)))
        }
        State::Repair => repair(places).await,
        State::Rename { old, new } => {
            session::post::<()>(places, Route::new("/local/rename").with("old", &old).with("new", &new)).await?;
            changed(places, &format!("gave the state of job \"{old}\" to job \"{new}\""))
        }
        State::Forget { job } => {
            session::post::<()>(places, Route::new("/local/forget").with("job", &job)).await?;
            changed(places, &format!("forgot job \"{job}\""))
        }
    }
}

/// A state that has gone back in time has forgotten the revokes since then.
async fn warn_of_tokens(state: &crate::state::State, source: &str, since: &str) -> Result<()> {
    let names: Vec<String> = state.named_tokens().await?.into_iter().map(|token| token.name).collect();
    if !names.is_empty() {
        output::warn(format!(
            "these tokens {source}, and work: {}\n  help: revoke any that was revoked after {since}",
            names.join(", ")
        ));
    }
    Ok(())
}

async fn repair(places: &Places) -> Result<()> {
    session::require_state(places)?;
    let Location::Folder(folder) = &places.state else {
        return Err(Error::invalid("PostgreSQL recovers its own log, so only a state in a folder is repaired"));
    };
    let Some(kept) = crate::state::State::repair(folder.clone()).await? else {
        return changed(places, "found nothing to repair");
    };
    let state = session::own(&places.state, false).await?;
    // The state could not be opened before the repair, so this line has to follow its change.
    let line = StoredAction::new(&system_user(), "repair", None).into_done()?;
    state.root().commit(line, tidepoll_store::Durability::Synced).await?;
    for (job, _) in state.catalog().await? {
        let stored = state.job(&job).stored().await?;
        let polled =
            stored.report.last_poll.map(|at| format!(", from its poll at {}", local_time(at))).unwrap_or_default();
        print(format!("{job}: goes on after {}{polled}", tame(stored.watermark.as_deref().unwrap_or("its start"))))?;
    }
    output::warn(format!(
        "what a job delivered after that may be delivered again, and a SQL sink that is ahead blocks and says so. \
         What only the state held since then is lost: queued messages, open groups and windows, dead letters, resets and actions. \
         The damaged log is kept in {}",
        kept.display()
    ));
    warn_of_tokens(&state, "are in the last good commit", "that commit").await?;
    changed(places, "went back to the last good commit")
}

pub async fn token(places: &Places) -> Result<()> {
    print(session::get::<SignIn>(places, Route::new("/local/sign-in")).await?.token)
}

pub async fn dashboard(places: &Places) -> Result<()> {
    let mut session = Session::open(places).await?;
    let SignIn { url, token } = session.client.get(Route::new("/local/sign-in")).await?;
    if session.alone {
        output::warn("no daemon is running; the link will work once `tidepoll run` has started");
    }
    let url = url.unwrap_or_else(|| {
        let scheme = if std::env::var_os("TIDEPOLL_TLS_CERT").is_some() { "https" } else { "http" };
        format!("{scheme}://{}", std::env::var("TIDEPOLL_LISTEN").as_deref().unwrap_or(DEFAULT_LISTEN))
    });
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    print(format!("{url}/#token={}", percent_encoding::utf8_percent_encode(&token, RESERVED)))
}
