//! The `run` command: starts the daemon and the API, and stops them again.

use std::sync::Arc;

use futures_util::FutureExt;
use sd_notify::NotifyState;
use tidepoll_base::error::{Class, Result};

use super::args::Run;
use super::exit::{DONE, WRONG_USAGE};
use super::output::counted;
use super::places::Places;
use super::session;
use crate::api::{Api, Port, Server, Tls};
use crate::control::actions::Refusal;
use crate::control::{Control, Mode};
use crate::daemon::{Daemon, signals, systemd};
use crate::job_file::{JobFiles, Selection};
use crate::state::actions::StoredAction;
use crate::state::{Location, State};

const SHORT_TOKEN_BYTES: usize = 16;
const FIND_MEMBERS_EVERY: std::time::Duration = std::time::Duration::from_secs(10);

pub async fn run(places: &Places, options: Run) -> Result<u8> {
    let (stop, mut hangups) = (signals::stop_token()?, signals::hangups()?);
    let chosen = Selection(options.jobs);
    let read = async {
        let (mut files, mut state) = (JobFiles::read(&places.jobs).await?, None);
        if files.has_listed_families() {
            files.list_promptly(state.insert(wait_for_state(&places.state).await?)).await?;
        }
        session::roster_of(places, &files, &chosen).map(|roster| (files, roster, state))
    };
    let Some((files, roster, state)) = stop.run_until_cancelled(read).await.transpose()? else { return Ok(DONE) };
    if session::complain_of(&roster) == WRONG_USAGE {
        return Ok(WRONG_USAGE);
    }
    let jobs = counted(roster.plans.iter().filter(|(job, _)| roster.is_chosen(&job.name)).count() as u64, "job");
    let tls =
        options.tls_cert.zip(options.tls_key).map(|(chain, key)| Tls::read(chain, key).map(Arc::new)).transpose()?;

    let state = match state {
        None => stop.run_until_cancelled(wait_for_state(&places.state)).await.transpose()?,
        opened => opened,
    };
    let Some(state) = state else { return Ok(DONE) };
    let control = Control::new(state, Mode::Daemon);
    let token = control.token().await?;
    if token.expose().len() < SHORT_TOKEN_BYTES {
        tracing::warn!(
            "TIDEPOLL_TOKEN is short enough to be guessed; use {SHORT_TOKEN_BYTES} random characters or more"
        );
    }
    let port = Port::bind("--listen", &options.listen, tls.clone()).await?;
    let hooks_port = match &options.hooks_listen {
        Some(address) => Some(Port::bind("--hooks-listen", address, tls.clone()).await?),
        None => None,
    };
    let sql_port = match &options.sql_listen {
        Some(address) => Some(Port::bind("--sql-listen", address, tls.clone()).await?),
        None => None,
    };
    let (url, server) = (port.url(), Server::default());
    let api = Api::new(Arc::clone(&control)).listening(url.clone(), token);

    tracing::info!(
        "running {jobs} from {}, with the state at {} and the API at {url}",
        places.jobs.display(),
        places.state
    );
    let mut daemon =
        Daemon::start(Arc::clone(&control), places.jobs.clone(), (files, roster), chosen, stop.clone()).await?;
    let mut reloads = control.take_reloads();
    let serving = async {
        if let Location::Folder(folder) = &places.state {
            server.serve_socket(folder, api.local())?;
        }
        hooks_port.map_or(Ok(()), |port| server.serve(port, api.hooks()))?;
        sql_port.map_or(Ok(()), |port| server.serve_sql(port, api.clone()))?;
        server.serve(port, api.public())?;
        systemd::notify(&[NotifyState::Ready]);
        tokio::spawn(systemd::feed_watchdog());
        tokio::spawn(systemd::report_status(Arc::clone(&control)));
        loop {
            let request = tokio::select! {
                () = stop.cancelled() => break,
                _ = hangups.recv() => None,
                request = reloads.recv() => request,
                found = tokio::time::sleep(FIND_MEMBERS_EVERY).then(|()| daemon.find_members()) => {
                    let adopted = match found {
                        Ok(Some(files)) => daemon.adopt(files).await,
                        found => found.map(drop),
                    };
                    adopted.unwrap_or_else(|error| tracing::error!("no new job was started: {error}"));
                    continue;
                }
            };
            systemd::reloading();
            if let Some(Err(error)) = tls.as_ref().map(|tls| tls.reload()) {
                tracing::error!("the last good certificate is still served: {error}");
            }
            // A request has its line already. A signal does not say who sent it.
            let outcome = if request.is_some() {
                daemon.reload().await
            } else {
                let line = StoredAction::new("SIGHUP", "reload", None);
                control.recorded(line, Refusal::BeforeAnyEffect, daemon.reload()).await
            };
            let outcome = outcome.inspect_err(|error| tracing::error!("no job was reloaded: {error}"));
            request.map(|request| request.send(outcome));
            systemd::notify(&[NotifyState::Ready]);
        }
        Ok(DONE)
    };
    let served: Result<u8> = serving.await;
    drop(reloads);
    systemd::notify(&[NotifyState::Stopping]);
    // The API goes last: commands must reach the state for as long as it is held, and webhooks get their answers.
    let stopped = daemon.stop().await;
    server.close().await;
    stopped.and(served)
}

/// A cluster's database may come up later than its nodes.
async fn wait_for_state(location: &Location) -> Result<State> {
    let mut has_told = false;
    loop {
        match session::own(location, false).await {
            Err(error) if error.class() == Class::Outage && matches!(location, Location::Postgres(_)) => {
                if !std::mem::replace(&mut has_told, true) {
                    tracing::warn!("waiting for {error}");
                }
                systemd::notify(&[
                    NotifyState::Status("waiting for the state"),
                    NotifyState::ExtendTimeoutUsec(90_000_000),
                ]);
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
            opened => return opened,
        }
    }
}
