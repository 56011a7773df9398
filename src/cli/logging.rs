//! The log. Only this crate writes to it, whatever the filter: others log passwords and queries.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use chrono::Utc;
use indicatif::MultiProgress;
use serde_json::{Map, Value, json};
use tidepoll_base::error::{Error, Result};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::args::{Global, LogFormat};

/// Progress bars, which step aside for each line of the log.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// `has_summary`: the command ends by saying how each poll went, so the log need not.
pub fn start(global: &Global, has_summary: bool) -> Result<()> {
    let is_text = global.log_format == LogFormat::Text;
    let muted = if has_summary && is_text { ",tidepoll::engine::job::report=off" } else { "" };
    let directives = match (global.quiet, global.verbose, std::env::var("TIDEPOLL_LOG")) {
        (true, ..) => format!("warn{muted}"),
        (_, 1, _) => "debug".to_owned(),
        (_, 2.., _) => "trace".to_owned(),
        (_, _, Ok(filter)) if !filter.trim().is_empty() => filter,
        _ => format!("info{muted}"),
    };
    let filter = EnvFilter::try_new(&directives).map_err(|error| {
        Error::invalid(format!("TIDEPOLL_LOG is not a filter: {error}"))
            .with_help("write a level such as debug, or info,tidepoll::source=trace")
    })?;
    // The crates of `lib/` have names that start with that of the program.
    let ours = filter_fn(|about| about.target().starts_with(env!("CARGO_CRATE_NAME")));
    let layer = tracing_subscriber::fmt::layer().with_writer(|| Stderr).log_internal_errors(false).with_target(false);
    let layer = match global.log_format {
        LogFormat::Json => layer.fmt_fields(JsonFields::new()).event_format(JsonLine).boxed(),
        // The journal stamps each line itself.
        LogFormat::Text if in_journal() => layer.with_ansi(false).without_time().boxed(),
        LogFormat::Text => layer.with_ansi(wants_colour(&io::stderr())).boxed(),
    };
    // Unlike `init`, this does not bring in the `log` crate's records.
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer).with(filter).with(ours))
        .map_err(Error::fatal)?;
    if !is_text {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
    Ok(())
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A shell inherits `JOURNAL_STREAM` too, so it counts only if it names our own stderr.
fn in_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).ok().map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_some() && std::env::var("JOURNAL_STREAM").ok() == stream
}

/// One flat object a line. The job's name is always under `job`, whether the event or its span gave it.
struct JsonLine;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for JsonLine {
    fn format_event(&self, context: &FmtContext<S, JsonFields>, mut out: Writer, event: &Event) -> std::fmt::Result {
        let object = |text: &str| serde_json::from_str::<Map<String, Value>>(text).unwrap_or_default();
        let mut line = json!({ "timestamp": Utc::now(), "level": event.metadata().level().as_str() });
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            let fields = span.extensions().get::<FormattedFields<JsonFields>>().map(|fields| object(fields));
            for (key, value) in fields.unwrap_or_default() {
                line[if key == "name" { span.name() } else { &key }] = value;
            }
        }
        let mut fields = String::new();
        context.format_fields(Writer::new(&mut fields), event)?;
        object(&fields).into_iter().for_each(|(key, value)| line[key] = value);
        writeln!(out, "{line}")
    }
}

struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
