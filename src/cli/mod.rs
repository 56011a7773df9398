//! The command line: reads the arguments, runs one command, and gives its exit status.

mod args;
mod audit;
mod backfill;
mod check;
mod commands;
mod exit;
mod generate;
mod history;
mod logging;
mod logins;
mod once;
mod output;
mod places;
mod preview;
mod query;
mod serve;
mod session;
mod status;
mod team;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidepoll_base::error::{Class, Error, Result};

use self::args::{Cli, Command, LogFormat, Run};
use self::exit::{DONE, FAILED, WRONG_USAGE};
use self::output::Manner;
use self::places::Places;
use crate::control::views::QueryRequest;

pub fn main() -> ExitCode {
    tune_malloc();
    let cli = Cli::parse();
    ExitCode::from(match start(cli) {
        Ok(status) => status,
        Err(_) if output::is_closed() => DONE,
        Err(error) => {
            output::complain(&error);
            if error.class() == Class::Invalid { WRONG_USAGE } else { FAILED }
        }
    })
}

/// Batches pass through many threads, which suits glibc's defaults badly. With an arena for each thread, a
/// `group` took twice the memory, and a queue's grew with its input. With buffers given back to the kernel
/// as they are freed, page faults took a tenth of a download's time. Two cores are as fast with one arena, which
/// saves a million open groups 20 MiB.
fn tune_malloc() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, if tidepoll_base::workers::count() > 2 { 2 } else { 1 }),
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
    ] {
        // SAFETY: it only sets a number in the allocator, and no other thread has been started yet.
        unsafe { libc::mallopt(setting, value) };
    }
}

fn start(cli: Cli) -> Result<u8> {
    let polls_once = matches!(
        cli.command,
        Command::Run(Run { once: true, .. })
            | Command::Trigger { .. }
            | Command::Redeliver { .. }
            | Command::Backfill(_)
            | Command::Preview { input: Some(_), .. }
    );
    logging::start(&cli.global, polls_once)?;
    let _ = output::MANNER.set(Manner { quiet: cli.global.quiet, json: cli.global.log_format == LogFormat::Json });
    // Many jobs need more files than the usual soft limit of 1,024.
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(65_536);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.current.map(|current| current.max(wanted)), ..files });

    tidepoll_base::workers::asked_for()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().map_err(Error::fatal)?;
    let status = runtime.block_on(dispatch(cli));
    runtime.block_on(tidepoll_net::http::finish_renewals()).unwrap_or_else(|error| output::complain(&error));
    // A thread that hangs in a server's call, or on stdin, must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    status
}

async fn dispatch(Cli { command, global }: Cli) -> Result<u8> {
    let places = &Places::new(&global)?;
    tidepoll_net::http::keep_logins_in(logins::Logins(places.state.clone()));
    match command {
        Command::Run(run) if run.once => return once::run(places, &run.jobs, false).await,
        Command::Run(run) => return serve::run(places, run).await,
        Command::Check { jobs, connect } => return check::check(places, &jobs, connect).await,
        Command::Trigger { job, wait, allow_deletes, allow_gap } => {
            return commands::trigger(places, job, wait, allow_deletes, allow_gap).await;
        }
        Command::Audit { jobs, json, repair } => return audit::audit(places, &jobs, json, repair).await,
        Command::Preview { job, input: Some(file), sink, .. } => {
            return preview::sample(places, &job, &file, sink.as_deref()).await;
        }
        Command::Preview { job, limit, sink, .. } => return preview::next_records(places, &job, sink, limit).await,
        Command::Redeliver { job, items, sink, source } => {
            return history::redeliver(places, &job, &source, &items, sink).await;
        }
        Command::Backfill(asked) => return backfill::run(places, asked).await,
        Command::History { jobs, since, until, json } => history::lines(places, &jobs, [since, until], json).await,
        Command::Trace { value, jobs, json } => history::trace(places, &value, &jobs, json).await,
        Command::Reload => return commands::reload(places).await,
        Command::Init { kind } => generate::init(&kind, global.config.as_deref()),
        Command::Status { jobs, json, watch } => status::status(places, &jobs, json, watch).await,
        Command::Watermark(command) => commands::watermark(places, command).await,
        Command::Pause { job } => commands::set_paused(places, &job, true).await,
        Command::Resume { job } => commands::set_paused(places, &job, false).await,
        Command::Tail { job } => commands::tail(places, &job).await,
        Command::Query { query, event_time, lateness } => {
            query::query(places, &QueryRequest { query, event_time, lateness }).await
        }
        Command::Explain { job, item, source } => commands::explain(places, &job, &source, &item).await,
        Command::DeadLetters(command) => commands::dead_letters(places, command).await,
        Command::State(command) => commands::state(places, command).await,
        Command::Token { command: None } => commands::token(places).await,
        Command::Token { command: Some(command) } => team::token(places, command).await,
        Command::Actions { jobs, json } => team::actions(places, &jobs, json).await,
        Command::Dashboard => commands::dashboard(places).await,
        Command::Schema => output::print(format!("{:#}", crate::job_file::schema::job_file())),
        Command::Completions { shell } => generate::completions(shell),
        Command::Man => generate::man(),
    }
    .map(|()| DONE)
}
