//! Gets at a state: through the process that owns it, or else by opening it here.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tidepoll_base::error::{Class, Error, Result};

use super::exit::{DONE, FAILED, WRONG_USAGE};
use super::output;
use super::places::Places;
use crate::api::{Api, Client, Route, socket};
use crate::control::Control;
use crate::control::views::Mistake;
use crate::daemon::Roster;
use crate::job_file::{self, JobFiles, Selection};
use crate::state::{Location, Opened, State};

/// How long another command may hold the state before this one gives up.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Session {
    pub client: Client,
    /// Whether no daemon is running on this state.
    pub alone: bool,
}

pub enum Reached {
    Here(State),
    Elsewhere(tokio::net::UnixStream),
}

impl Session {
    pub async fn open(places: &Places) -> Result<Self> {
        if let Location::Folder(folder) = &places.state
            && let Some(stream) = socket::connect(folder).await?
        {
            return Ok(Self { client: Client::over(stream).await?, alone: false });
        }
        // A state can be exported or tidied without its jobs, but a slip in `-c` must not make a new one.
        let mut files = match JobFiles::read(&places.jobs).await {
            Err(error) if require_state(places).is_err() => return Err(error),
            files => files.inspect_err(|error| output::warn(error.message())).unwrap_or_default(),
        };
        // The state is not held while a server that is down is waited for.
        files.list(|_| true, None).await?;
        match reach(&places.state, false).await? {
            Reached::Elsewhere(stream) => Ok(Self { client: Client::over(stream).await?, alone: false }),
            Reached::Here(state) => {
                files.list_again(&state).await?;
                let mut loaded = files.jobs();
                if loaded.broken.iter().any(job_file::Broken::is_unlisted) {
                    loaded.add_unlisted(&state.catalog().await?.into_iter().map(|(name, _)| name).collect::<Vec<_>>());
                }
                let control = Control::for_command(state, loaded);
                let alone = !control.state().has_daemons().await?;
                Ok(Self { client: Client::in_process(Api::new(control).local()).await?, alone })
            }
        }
    }

    /// The names of the jobs that these names, families and globs mean.
    pub async fn select(&mut self, words: &[String]) -> Result<Vec<String>> {
        self.client.get(words.iter().fold(Route::new("/local/select"), |route, word| route.with("job", word))).await
    }
}

/// The name of the one job that `word` means.
pub async fn only_job(session: &mut Session, word: &str) -> Result<String> {
    match <[String; 1]>::try_from(session.select(&[word.to_owned()]).await?) {
        Ok([job]) => Ok(job),
        Err(jobs) => Err(Error::invalid(format!("\"{word}\" means {} jobs, and this takes one", jobs.len()))
            .with_help(format!("name one, such as \"{}\"", jobs.first().map_or("", String::as_str)))),
    }
}

/// Asks the same of each job that `word` means, and lets go of the state before the answers are printed.
pub async fn for_each<T>(
    places: &Places,
    word: &str,
    mut ask: impl AsyncFnMut(&mut Client, &str) -> Result<T>,
) -> Result<Answers<T>> {
    let (mut session, mut answers) = (Session::open(places).await?, Vec::new());
    for job in session.select(&[word.to_owned()]).await? {
        answers.push((ask(&mut session.client, &job).await, job));
    }
    session.client.close().await;
    Ok(Answers(answers))
}

pub struct Answers<T>(Vec<(Result<T>, String)>);

impl<T> Answers<T> {
    /// `show` is given each job's name, what to put before its lines to tell it from the others, and its answer. One
    /// job's failure stops no other.
    pub fn show(self, mut show: impl FnMut(&str, &str, T) -> Result<()>) -> Result<()> {
        let (is_only, mut failure) = (self.0.len() == 1, None);
        for (answer, job) in self.0 {
            let label = if is_only { String::new() } else { format!("{job}: ") };
            match answer {
                Ok(answer) => show(&job, &label, answer)?,
                Err(error) if is_only => return Err(error),
                Err(error) => failure.replace(error.at(format!("job \"{job}\""))).iter().for_each(output::complain),
            }
        }
        failure.map_or(Ok(()), Err)
    }
}

/// Lets go of the state before the answer is printed, which a pager may hold up.
pub async fn get<T: DeserializeOwned>(places: &Places, route: Route) -> Result<T> {
    let mut client = Session::open(places).await?.client;
    let answer = client.get(route).await;
    client.close().await;
    answer
}

pub async fn post<T: DeserializeOwned>(places: &Places, route: Route) -> Result<T> {
    Session::open(places).await?.client.post(route).await
}

pub fn require_state(places: &Places) -> Result<()> {
    match &places.state {
        Location::Folder(folder) if !folder.try_exists().unwrap_or(true) => {
            Err(Error::invalid(format!("there is no state at {}", folder.display()))
                .with_help("name the jobs with -c, or the state with --state"))
        }
        _ => Ok(()),
    }
}

/// Opens the state for this process. A command that holds it is waited for; a daemon is not.
pub async fn own(location: &Location, for_import: bool) -> Result<State> {
    match reach(location, for_import).await? {
        Reached::Here(state) => Ok(state),
        Reached::Elsewhere(_) => Err(Error::needs_person(format!(
            "another tidepoll is running on the state at {location}"
        ))
        .with_help(if for_import {
            "stop it first"
        } else {
            "use `tidepoll trigger JOB --wait` to have it poll now, or stop it, or choose another state with --state"
        })),
    }
}

pub async fn reach(location: &Location, for_import: bool) -> Result<Reached> {
    let (start, mut told) = (Instant::now(), false);
    loop {
        let opened = if for_import { State::open_for_import(location).await } else { State::open(location).await };
        if let Opened::Ready(state) = opened? {
            return Ok(Reached::Here(state));
        }
        if let Location::Folder(folder) = location
            && let Some(stream) = socket::connect(folder).await?
        {
            return Ok(Reached::Elsewhere(stream));
        }
        if start.elapsed() > LONGEST_WAIT {
            return Err(Error::new(Class::NeedsPerson, format!("another process holds the state at {location}"))
                .with_help("wait for that command to end, or stop it"));
        }
        if start.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut told, true) {
            output::tell(format!("waiting for another process to let go of the state at {location}"));
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(5..25))).await;
    }
}

/// Which servers are asked for the members of their families.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Chosen,
    None,
}

/// Reads and builds the jobs without a state, to check them.
pub async fn roster(places: &Places, chosen: &Selection, listing: Listing) -> Result<(JobFiles, Roster)> {
    let mut files = JobFiles::read(&places.jobs).await?;
    match listing {
        Listing::None => files.use_samples(),
        Listing::Chosen => drop(files.list(|family| chosen.may_reach(family), None).await?),
    }
    roster_of(places, &files, chosen).map(|roster| (files, roster))
}

/// Builds the jobs, and makes sure that each chosen one exists.
pub fn roster_of(places: &Places, files: &JobFiles, chosen: &Selection) -> Result<Roster> {
    let loaded = files.jobs();
    loaded.check(chosen)?;
    if loaded.names().is_empty() && !files.has_listed_families() {
        return Err(Error::invalid(format!("there is no job file (*.toml) with a job in {}", places.jobs.display()))
            .with_help("write one with `tidepoll init`, or name another place with -c"));
    }
    Ok(Roster::build(loaded, chosen))
}

/// Shows each mistake in the chosen jobs, and gives the exit status that they call for.
pub fn complain_of(roster: &Roster) -> u8 {
    let broken = || roster.broken.iter().filter(|job| roster.is_chosen(&job.name));
    show_mistakes(Mistake::list(broken()));
    broken().map(|job| if job.is_unlisted() { FAILED } else { WRONG_USAGE }).max().unwrap_or(DONE)
}

pub fn show_mistakes(mistakes: Vec<Mistake>) {
    for Mistake { jobs, error, help } in mistakes {
        let reach = match jobs.as_slice() {
            [only] if only.contains('.') && !error.contains(only) => format!(" (in job \"{only}\")"),
            [first, _, ..] => format!(" (in job \"{first}\" and {} more)", jobs.len() - 1),
            _ => String::new(),
        };
        output::complain(&help.into_iter().fold(Error::invalid(error + &reach), Error::with_help));
    }
}
