//! tidepoll polls folders, servers and databases for what is new, and delivers each record.
//!
//! The product is the command; the library exposes only its entry point. Modules are listed from the
//! top layer down, and each imports only from those below it (see `docs/architecture.md`).

mod cli;

mod api;

mod daemon;

mod control;

mod build;

mod job_file;

mod catalog;

mod engine;

mod stage;

mod connector;

mod state;

mod failpoint;

/// Runs the command line of this process, and gives its exit status.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
