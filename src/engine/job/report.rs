//! Keeps a job's report, and says in the log and to the `[[alert]]` sinks when its health changes.

use std::time::Duration;

use chrono::{DateTime, Utc};
use tidepoll_base::error::{Class, Error};
use tokio::time::Instant;

use super::alerts::Event;
use super::outcome::Outcome;
use crate::engine::pass::blockers::Noted;
use crate::state::blockers::MAX_BLOCKERS;
use crate::state::job::{Position, Report, SourceReport, Trouble};

const POSITIONS: usize = 20;

/// What a message says before its cause, such as the source, the sink, the file and the line.
fn place(message: &str) -> Vec<&str> {
    let names = message.split(": ").take_while(|part| part.starts_with("source \"") || part.starts_with("sink "));
    message.split(": ").take(names.count() + 1).collect()
}

fn note_position(positions: &mut Vec<Position>, watermark: Option<String>, at: DateTime<Utc>) {
    if let Some(watermark) = watermark.filter(|new| positions.last().is_none_or(|last| last.watermark != *new)) {
        positions.drain(..positions.len().saturating_sub(POSITIONS - 1));
        positions.push(Position { at, watermark });
    }
}

/// `before` is the trouble of the last poll.
fn trouble_of(error: &Error, before: Option<&Trouble>, now: DateTime<Utc>) -> Trouble {
    let blocked = error.class() != Class::Outage;
    let since = before.filter(|before| before.blocked == blocked).map_or(now, |before| before.since);
    let (message, help) = (error.message().to_owned(), error.help().map(str::to_owned));
    Trouble { blocked, message, public_message: Some(error.public_message()), help, since, announced: false }
}

/// How a poll went for one of a job's several sources.
pub struct SourceOutcome {
    pub name: String,
    pub watermark: Option<String>,
    pub error: Option<Error>,
}

pub struct Reporter {
    pub report: Report,
    /// When a poll that changed nothing else is next worth storing.
    pub store_at: Instant,
    pub store_every: Duration,
}

impl Reporter {
    /// Comes before `note`, which logs and alerts for all sources.
    pub fn note_sources(&mut self, outcomes: Vec<SourceOutcome>) {
        let (mut earlier, now) = (std::mem::take(&mut self.report.sources), Utc::now());
        for SourceOutcome { name, watermark, error } in outcomes {
            let before = earlier.remove(&name).unwrap_or_default();
            let trouble = error.map(|error| trouble_of(&error, before.trouble.as_ref(), now));
            let mut report = SourceReport { trouble, positions: before.positions.clone() };
            note_position(&mut report.positions, watermark, now);
            if report != before {
                self.store_at = Instant::now();
            }
            self.report.sources.insert(name, report);
        }
    }

    /// Comes before `note`, which says whether the report should be stored.
    pub fn note_blockers<'a>(&mut self, noted: impl Iterator<Item = &'a Noted>) {
        let blockers: Vec<_> = noted.take(MAX_BLOCKERS).map(|(_, blocker)| blocker.clone()).collect();
        if blockers != self.report.blockers {
            (self.report.blockers, self.store_at) = (blockers, Instant::now());
        }
    }

    /// Takes in a poll. `has_used_attempts`: an outage is worth an alert. Gives whether the report should
    /// be stored, and the alert to raise.
    pub fn note(
        &mut self,
        began: DateTime<Utc>,
        outcome: &Outcome,
        watermark: Option<String>,
        has_used_attempts: bool,
    ) -> (bool, Option<(Event, String)>) {
        let (report, now) = (&mut self.report, Utc::now());
        report.last_poll = Some(began);
        let did_work = outcome.delivered > 0 || outcome.filtered > 0 || outcome.dead_letters > 0;
        if outcome.delivered > 0 {
            report.last_delivery = Some(now);
        }
        if did_work {
            let (delivered, dead_letters) = (outcome.delivered, outcome.dead_letters);
            let seconds = format_args!("{:.3}", (now - began).as_seconds_f64()).to_string();
            let filtered = Some(outcome.filtered).filter(|&count| count > 0);
            if dead_letters > 0 {
                tracing::warn!(delivered, filtered, dead_letters, watermark, %seconds, "polled; `tidepoll dead-letters list` shows the bad records");
            } else {
                tracing::info!(delivered, filtered, watermark, %seconds, "polled");
            }
        }
        note_position(&mut report.positions, watermark, now);

        let before = report.trouble.take();
        let mut alert = None;
        if let Some(error) = &outcome.error {
            let blocked = error.class() != Class::Outage;
            let same = before.as_ref().filter(|before| before.blocked == blocked);
            if blocked && same.is_none_or(|before| before.message != error.message()) {
                tracing::error!("blocked: {error}");
            } else if same.is_none() {
                tracing::warn!("retrying: {error}");
            }
            // A server's words may differ from try to try, so a block is a new one only at another place, or after work.
            let is_new_block = |before: &Trouble| {
                blocked
                    && before.message != error.message()
                    && (did_work || place(&before.message) != place(error.message()))
            };
            let was_announced = same.is_some_and(|before| before.announced && !is_new_block(before));
            // A change of kind is told at once, so that the last alert is never out of date.
            let announced =
                was_announced || blocked || has_used_attempts || before.as_ref().is_some_and(|before| before.announced);
            if announced && !was_announced {
                alert = Some((if blocked { Event::Blocked } else { Event::Failing }, error.message().to_owned()));
            }
            report.trouble = Some(Trouble { announced, ..trouble_of(error, before.as_ref(), now) });
        } else if let Some(before) = &before {
            let lasted = Duration::from_secs((now - before.since).num_seconds().unsigned_abs());
            let message = format!("recovered after {}", humantime::format_duration(lasted));
            tracing::info!("{message}");
            alert = before.announced.then_some((Event::Recovered, message));
        }

        let is_due = did_work || report.trouble != before || self.store_at <= Instant::now();
        if is_due {
            self.store_at = Instant::now() + self.store_every;
        }
        (is_due, alert)
    }
}
