//! Output for people. Data goes to stdout and all else to stderr; text from outside cannot steer a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::{DateTime, Local, Utc};
use tidepoll_base::error::{Error, Result};

use super::logging::{BARS, wants_colour};

/// Set once the arguments are read.
pub static MANNER: OnceLock<Manner> = OnceLock::new();

#[derive(Clone, Copy, Default)]
pub struct Manner {
    pub quiet: bool,
    /// Every line of stderr is a JSON log line.
    pub json: bool,
}

fn manner() -> Manner {
    MANNER.get().copied().unwrap_or_default()
}

/// Whether progress may be shown.
pub fn is_chatty() -> bool {
    !manner().quiet && !manner().json
}

/// A line of data.
pub fn print(line: impl Display) -> Result<()> {
    write(format!("{line}\n").as_bytes())
}

/// A reader that has had enough, such as `head`, gives an error that ends the command without a word.
pub fn write(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Ordering::Relaxed);
            Error::outage("stdout is closed")
        }
        _ => Error::needs_person(format!("cannot write to stdout: {error}")),
    })
}

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Whether the reader of stdout has gone.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// What was done.
pub fn tell(text: impl Display) {
    match manner() {
        Manner { quiet: true, .. } => {}
        Manner { json: true, .. } => tracing::info!("{text}"),
        _ => to_stderr("", "", text),
    }
}

pub fn warn(text: impl Display) {
    if manner().json { tracing::warn!("{text}") } else { to_stderr("warning: ", "1;33", text) }
}

pub fn complain(error: &Error) {
    if manner().json {
        tracing::error!(help = error.help(), "{}", error.message());
    } else {
        to_stderr("error: ", "1;31", error);
    }
}

fn to_stderr(label: &str, colour: &str, text: impl Display) {
    let label = painted(label, colour, wants_colour(&io::stderr()));
    let lines: Vec<String> = text.to_string().lines().map(tame).collect();
    let _ = BARS.suspend(|| writeln!(io::stderr(), "{label}{}", lines.join("\n")));
}

pub fn painted(text: &str, colour: &str, wanted: bool) -> String {
    if wanted && !colour.is_empty() { format!("\x1b[{colour}m{text}\x1b[0m") } else { text.to_owned() }
}

/// Spells out control characters.
pub fn tame(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

/// `1,234`
pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 record`, `1,234 records`
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn local_time(time: DateTime<Utc>) -> String {
    time.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S %:z").to_string()
}

/// In its largest unit, such as `3m`.
pub fn span(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

pub fn or_dash(text: Option<impl Into<String>>) -> String {
    text.map_or_else(|| "-".to_owned(), Into::into)
}

/// Lines with their columns aligned, the header first.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows = std::iter::once(header.map(str::to_owned)).chain(rows);
    let rows: Vec<[String; N]> = rows.map(|row| row.map(|cell| tame(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|n| rows.iter().map(|row| row[n].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
#[path = "tests/output.rs"]
mod tests;
