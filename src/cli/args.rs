//! The command line. Its names, once released, keep working.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

use crate::api::Route;
use crate::catalog::{CATALOG, WHOLE_JOBS};
use crate::state::tokens::Role;

const EXIT_STATUS: &str = "A JOB is a job's name, a family's, or a glob such as 'partners.a*'.\n\
Exit status: 0 done, 1 a job failed or is blocked, 2 wrong usage or configuration.";

/// Polls folders, SFTP, FTP and databases, and delivers each record: never missing, never repeating
#[derive(Parser)]
#[command(name = "tidepoll", version, after_help = EXIT_STATUS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// A job file, or a folder of *.toml [default: ./jobs if it exists, else /etc/tidepoll/jobs]
    #[arg(short, long, global = true, env = "TIDEPOLL_CONFIG", value_name = "PATH")]
    pub config: Option<PathBuf>,
    /// A folder, or postgres://... for a cluster [default: $STATE_DIRECTORY; /var/lib/tidepoll for
    /// jobs under /etc/tidepoll; else .tidepoll beside the job files]
    #[arg(long, global = true, env = "TIDEPOLL_STATE", hide_env_values = true, value_name = "DIR|URL")]
    pub state: Option<String>,
    /// The form of the log, which goes to stderr
    #[arg(long, global = true, env = "TIDEPOLL_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
    /// Log more; twice for everything. TIDEPOLL_LOG takes a filter instead
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// Log only warnings and errors, and show no progress or summary
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon, or with --once deliver what is there now and exit
    Run(Run),
    /// Write a commented starter job
    Init {
        /// The kind of source, or a whole job
        #[arg(default_value = "file", value_parser = starters())]
        kind: String,
    },
    /// Validate every job, and print each cron's next runs
    Check {
        /// Only these jobs
        #[arg(value_name = "JOB")]
        jobs: Vec<String>,
        /// Also try each source and sink
        #[arg(long)]
        connect: bool,
    },
    /// Print a job's next records, transformed. Delivers nothing, moves nothing
    Preview {
        job: String,
        /// How many records
        #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        /// Run all of this file through the job instead. Needs no state, source or sink
        #[arg(long, value_name = "FILE", conflicts_with = "limit")]
        input: Option<PathBuf>,
        /// Apply this sink's own transforms too
        #[arg(long, value_name = "NAME")]
        sink: Option<String>,
    },
    /// Show a table of jobs
    Status {
        /// Only these jobs
        #[arg(value_name = "JOB")]
        jobs: Vec<String>,
        /// Print what GET /v1/jobs returns
        #[arg(long)]
        json: bool,
        /// Show it again every second
        #[arg(long)]
        watch: bool,
    },
    /// Show or move a job's watermark
    #[command(subcommand)]
    Watermark(Watermark),
    /// Poll now
    Trigger {
        job: String,
        /// Wait for the poll, and report its outcome
        #[arg(long)]
        wait: bool,
        /// Let this comparison delete more rows than max_deletes allows, or a blocked table go on as its message says
        #[arg(long)]
        allow_deletes: bool,
        /// Deliver one file that is not due in its sequence
        #[arg(long)]
        allow_gap: bool,
    },
    /// Compare each SQL sink that has a key, and each Delta mirror, with the job's source. Exits 1 if a row is missing, extra or different
    Audit {
        #[arg(value_name = "JOB", required = true)]
        jobs: Vec<String>,
        /// Print one JSON object a line, for each job and sink
        #[arg(long)]
        json: bool,
        /// Fix those rows
        #[arg(long)]
        repair: bool,
    },
    /// Stop polling, also across restarts
    Pause { job: String },
    /// Go on polling after a pause
    Resume { job: String },
    /// Print a live sample of the records being delivered
    Tail { job: String },
    /// Run SQL over what a job's source holds, or with SELECT STREAM over what the job delivers. Prints JSON Lines
    Query {
        /// Such as "SELECT STREAM * FROM orders WHERE total > 100"
        query: String,
        /// The field that ROWTIME stands for [default: the time of delivery]
        #[arg(long, value_name = "FIELD")]
        event_time: Option<String>,
        /// How far out of order event times may come [default: 0s]
        #[arg(long, value_name = "DURATION")]
        lateness: Option<String>,
    },
    /// Say why a file or row was or was not delivered
    Explain {
        job: String,
        /// A file's relative path, or a row's key
        #[arg(allow_negative_numbers = true)]
        item: String,
        #[command(flatten)]
        source: Source,
    },
    /// List the files and polls that did work
    History {
        /// Only these jobs
        #[arg(value_name = "JOB")]
        jobs: Vec<String>,
        /// From this time on: 2026-03-01, '2026-03-01 07:00', RFC 3339, or how long ago, such as 7d
        #[arg(long, value_name = "T")]
        since: Option<String>,
        /// Before this time
        #[arg(long, value_name = "T")]
        until: Option<String>,
        /// Print one object a line
        #[arg(long)]
        json: bool,
    },
    /// Say when a record was read, and what became of it
    Trace {
        /// The value of the field that the job names in `trace`
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Only these jobs
        #[arg(value_name = "JOB")]
        jobs: Vec<String>,
        /// Print one object a line
        #[arg(long)]
        json: bool,
    },
    /// Read files or rows afresh, and deliver them again. The watermark does not move
    Redeliver {
        job: String,
        /// A file's relative path, or a row's key
        #[arg(value_name = "ITEM", required = true, allow_negative_numbers = true)]
        items: Vec<String>,
        /// Only to this sink
        #[arg(long, value_name = "NAME")]
        sink: Option<String>,
        #[command(flatten)]
        source: Source,
    },
    /// Deliver a range of watermarks again, beside the live one, and wait for the end
    Backfill(Backfilling),
    /// List, replay or discard the records that a job has set aside
    #[command(subcommand)]
    DeadLetters(DeadLetters),
    /// Back up, move or tidy the state
    #[command(subcommand)]
    State(State),
    /// Have the daemon read the job files again, and say what changed
    Reload,
    /// Print the admin's API token, or add, list and revoke named tokens
    Token {
        #[command(subcommand)]
        command: Option<Token>,
    },
    /// List what people have changed, and who they were
    Actions {
        /// Only these jobs
        #[arg(value_name = "JOB")]
        jobs: Vec<String>,
        /// Print one object a line
        #[arg(long)]
        json: bool,
    },
    /// Print a link that signs in to the dashboard
    Dashboard,
    /// Print the job file's JSON Schema
    Schema,
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(hide = true)]
    Man,
}

#[derive(Args)]
pub struct Run {
    /// Only these jobs
    #[arg(value_name = "JOB")]
    pub jobs: Vec<String>,
    /// Deliver all that is there now, whatever the schedule, and exit. Opens no port
    #[arg(long)]
    pub once: bool,
    /// The address of the API and the dashboard
    #[arg(long, env = "TIDEPOLL_LISTEN", default_value = DEFAULT_LISTEN, value_name = "ADDR")]
    pub listen: String,
    /// A further address that serves /hooks/{job} alone
    #[arg(long, env = "TIDEPOLL_HOOKS_LISTEN", value_name = "ADDR")]
    pub hooks_listen: Option<String>,
    /// An address at which psql and JDBC can query the jobs, with an operator's or an admin's token as the password
    #[arg(long, env = "TIDEPOLL_SQL_LISTEN", value_name = "ADDR")]
    pub sql_listen: Option<String>,
    /// Serve HTTPS, with the certificate chain in this PEM file
    #[arg(long, env = "TIDEPOLL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM file with the private key of --tls-cert
    #[arg(long, env = "TIDEPOLL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct Backfilling {
    pub job: String,
    /// The lowest watermark: an ID, a time or a file's name
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, required_unless_present = "cancel")]
    pub from: Option<String>,
    /// The first watermark that is left out
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, required_unless_present = "cancel")]
    pub to: Option<String>,
    /// Only to this sink, and those that follow it
    #[arg(long, value_name = "NAME")]
    pub sink: Option<String>,
    /// End the backfill that is under way
    #[arg(long, conflicts_with_all = ["from", "to", "sink"])]
    pub cancel: bool,
}

fn starters() -> PossibleValuesParser {
    let sources = CATALOG.sources.iter().map(|kind| PossibleValue::new(kind.name).aliases(kind.other_names));
    PossibleValuesParser::new(sources.chain(WHOLE_JOBS.map(|(name, _)| PossibleValue::new(name))))
}

pub const DEFAULT_LISTEN: &str = "127.0.0.1:8471";

#[derive(Args)]
pub struct Source {
    /// A source under [transform.sources], in place of the job's [source]
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
}

impl Source {
    pub fn route(&self, job: &str, rest: &str) -> Route {
        self.source.iter().fold(Route::job(job, rest), |route, name| route.with("source", name))
    }
}

#[derive(Subcommand)]
pub enum Watermark {
    /// Print the bare value, or an empty line if there is none
    Show {
        job: String,
        #[command(flatten)]
        source: Source,
    },
    /// Deliver everything after a value, again if need be
    Reset {
        job: String,
        /// A value; `start` for start_after or the beginning; `now` to skip all that exists
        #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
        to: String,
        /// Say how much would be delivered, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        source: Source,
    },
    /// List the resets and the recent positions
    History {
        job: String,
        /// Print what the API returns
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        source: Source,
    },
}

#[derive(Subcommand)]
pub enum DeadLetters {
    /// Print dead letters, oldest first
    List {
        #[command(flatten)]
        letters: Letters,
        /// Print one object a line
        #[arg(long)]
        json: bool,
    },
    /// Deliver dead letters again, at the job's next poll
    Replay(Letters),
    /// Throw dead letters away
    Discard(Letters),
}

#[derive(Args)]
pub struct Letters {
    pub job: String,
    /// Only these; all if none is given
    #[arg(value_name = "ID")]
    pub ids: Vec<u64>,
    /// Only those whose record, error, origin or sink holds this text, in any case
    #[arg(long, value_name = "TEXT", conflicts_with = "ids")]
    pub search: Option<String>,
}

#[derive(Subcommand)]
pub enum Token {
    /// Print a new token, once. Only its hash is kept
    Add {
        /// Who or what will use it
        name: String,
        /// What it may do
        #[arg(long, value_parser = PossibleValuesParser::new(Role::ALL.map(Role::name)))]
        role: String,
    },
    /// List the named tokens, with their roles
    List {
        /// Print one object a line
        #[arg(long)]
        json: bool,
    },
    /// Revoke a token at once, and end its open streams and sessions
    Revoke { name: String },
}

#[derive(Subcommand)]
pub enum State {
    /// Print all state as JSON Lines
    Export,
    /// Fill an empty state from an export on stdin
    Import,
    /// Open a state whose log has a damaged tail, at its last good commit
    Repair,
    /// Give the state of a job that is gone to a new one
    Rename { old: String, new: String },
    /// Throw away all of a job's state, its dead letters included
    Forget { job: String },
}
