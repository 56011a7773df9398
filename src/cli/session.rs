//! Gets at a state: through the process that owns it, or else by opening it here.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::output;
use super::places::Places;
use crate::api::{Api, Client, Route, socket};
use crate::control::{Control, unknown_job};
use crate::daemon::{Roster, Selection};
use crate::error::{Class, Error, Result};
use crate::job_file;
use crate::state::{Location, Opened, State};

/// How long another command may hold the state before this one gives up.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Session {
    pub client: Client,
    /// Whether no daemon is running on this state.
    pub alone: bool,
}

enum Reached {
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
        let loaded = match job_file::load(&places.jobs) {
            Err(error) if require_state(places).is_err() => return Err(error),
            loaded => loaded.inspect_err(|error| output::warn(error.message())).unwrap_or_default(),
        };
        match reach(&places.state, false).await? {
            Reached::Elsewhere(stream) => Ok(Self { client: Client::over(stream).await?, alone: false }),
            Reached::Here(state) => {
                let control = Control::for_command(state, loaded);
                let alone = !control.has_nodes().await?;
                Ok(Self { client: Client::in_process(Api::new(control).local()).await?, alone })
            }
        }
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

async fn reach(location: &Location, for_import: bool) -> Result<Reached> {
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

/// Reads and builds the jobs, and makes sure that each chosen one exists.
pub fn roster(places: &Places, chosen: &Selection) -> Result<Roster> {
    let loaded = job_file::load(&places.jobs)?;
    if let Some(name) = chosen.0.iter().find(|name| !loaded.names().any(|known| known == *name)) {
        return Err(unknown_job(name, loaded.names()));
    }
    if loaded.names().next().is_none() {
        return Err(Error::invalid(format!("there is no job file (*.toml) in {}", places.jobs.display()))
            .with_help("write one with `tidepoll init`, or name another place with -c"));
    }
    Ok(Roster::build(loaded))
}

/// As `roster`, but `None` once it has shown a mistake in a chosen job.
pub fn sound_roster(places: &Places, chosen: &Selection) -> Result<Option<Roster>> {
    roster(places, chosen).map(|roster| (!complain_of(&roster, chosen)).then_some(roster))
}

/// Shows each mistake in the chosen jobs, and says whether there was one.
pub fn complain_of(roster: &Roster, chosen: &Selection) -> bool {
    let mistakes: Vec<_> = roster.broken.iter().filter(|file| chosen.has(&file.name)).collect();
    mistakes.iter().for_each(|file| output::complain(&file.error));
    !mistakes.is_empty()
}
