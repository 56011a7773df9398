//! What a viewer gets of each answer: no record's content, apart from watermarks and the names of source files.
//!
//! Each answer is built anew from the fields that are named here. A field that is added to an answer therefore stays
//! empty for a viewer, until someone has decided that it can hold no value.

use super::actions::ActionLine;
use super::last_audit;
use super::tokens::RevokedToken;
use super::views::{Backfill, History, JobStatus, SourceStatus, Watermark};
use crate::connector::audit::Audited;
use crate::state::history::HistoryLine;
use crate::state::job::{Notice, Position};
use crate::state::source::Reset;

const HELP: &str = "an operator or an admin sees the whole error, and its fix";
/// For an error that was stored without a public message.
const WITHHELD: &str = "the cause is withheld from viewers";

/// The notices that name only files, tables, columns and queues: of pending deletes or an empty file, of a dropped column, of an
/// attachment that is gone, and of a stream that was made anew.
const PUBLIC_TOPICS: [&str; 4] = ["empty", "dropped", "lost", "removed"];

pub(super) fn is_public(notice: &Notice) -> bool {
    PUBLIC_TOPICS.contains(&notice.topic.as_str())
}

pub trait ForViewer {
    fn for_viewer(self) -> Self;
}

impl<T: ForViewer> ForViewer for Vec<T> {
    fn for_viewer(self) -> Self {
        self.into_iter().map(T::for_viewer).collect()
    }
}

/// `public` in the place of `whole`, if there is an error.
fn error(whole: Option<&String>, public: Option<String>) -> Option<String> {
    whole.map(|_| public.unwrap_or_else(|| WITHHELD.to_owned()))
}

impl ForViewer for JobStatus {
    fn for_viewer(self) -> Self {
        let last_audit = self.last_audit.map(Vec::for_viewer);
        let mut notices = self.public_notices;
        notices.extend(last_audit::notices(last_audit.as_deref().unwrap_or_default()));
        let withheld = self.notices.len().saturating_sub(notices.len());
        notices.extend(vec!["a notice is withheld from viewers, since it may quote a record".to_owned(); withheld]);
        Self {
            name: self.name,
            state: self.state,
            watermark: self.watermark,
            delivered: self.delivered,
            filtered: self.filtered,
            sent: self.sent,
            dead_letters: self.dead_letters,
            dead_letter_changes: self.dead_letter_changes,
            last_error: error(self.last_error.as_ref(), self.public_error),
            help: self.last_error.map(|_| HELP.to_owned()),
            last_poll: self.last_poll,
            last_delivery: self.last_delivery,
            next_poll: self.next_poll,
            lag_seconds: self.lag_seconds,
            late: self.late,
            blocked: self.blocked,
            notices,
            method: self.method,
            queue_depth: self.queue_depth,
            frontier: self.frontier,
            open_windows: self.open_windows,
            polls: self.polls,
            failed_polls: self.failed_polls,
            schedule: self.schedule,
            source: self.source,
            sources: self.sources.for_viewer(),
            sinks: self.sinks,
            node: self.node,
            last_comparison: self.last_comparison,
            last_audit,
            family: self.family,
            parked: self.parked,
            replaying: self.replaying,
            backfill: self.backfill.map(Backfill::for_viewer),
            trace: self.trace,
            can_be_audited: self.can_be_audited,
            ..Self::default()
        }
    }
}

impl ForViewer for SourceStatus {
    fn for_viewer(self) -> Self {
        let Self { name, kind, watermark, frontier, input_frontier, .. } = self;
        let last_error = error(self.last_error.as_ref(), self.public_error);
        Self { name, kind, watermark, frontier, input_frontier, last_error, ..Self::default() }
    }
}

impl ForViewer for Backfill {
    fn for_viewer(self) -> Self {
        Self {
            job: self.job,
            number: self.number,
            state: self.state,
            from: self.from,
            to: self.to,
            sink: self.sink,
            who: self.who,
            at: self.at,
            ended: self.ended,
            reached: self.reached,
            delivered: self.delivered,
            dead_letters: self.dead_letters,
            turns: self.turns,
            error: error(self.error.as_ref(), self.public_error),
            help: self.error.map(|_| HELP.to_owned()),
            ..Self::default()
        }
    }
}

impl ForViewer for Audited {
    fn for_viewer(self) -> Self {
        Self {
            job: self.job,
            sink: self.sink,
            at: self.at,
            ok: self.ok,
            error: error(self.error.as_ref(), None),
            source_rows: self.source_rows,
            target_rows: self.target_rows,
            missing: self.missing,
            extra: self.extra,
            different: self.different,
            pending: self.pending,
            repaired: self.repaired,
            ..Self::default()
        }
    }
}

impl ForViewer for HistoryLine {
    /// A file that a sink has written may be named after a record's fields, so only the sink's target is given.
    fn for_viewer(self) -> Self {
        let Self { job, at, origin, stage, records, deletes, dead_letters, targets, item, source, .. } = self;
        Self {
            job,
            at,
            origin,
            stage,
            records,
            deletes,
            dead_letters,
            outputs: targets,
            item,
            source,
            ..Self::default()
        }
    }
}

impl ForViewer for ActionLine {
    fn for_viewer(self) -> Self {
        let Self { at, who, action, job, public_detail, .. } = self;
        Self {
            at,
            who,
            action,
            job,
            detail: public_detail,
            public_detail: String::new(),
            detail_without_watermarks: String::new(),
        }
    }
}

impl ForViewer for Watermark {
    fn for_viewer(self) -> Self {
        Self { job: self.job, watermark: self.watermark }
    }
}

impl ForViewer for History {
    fn for_viewer(self) -> Self {
        let reset = |Reset { at, who, asked, from, to }| Reset { at, who, asked, from, to };
        let position = |Position { at, watermark }| Position { at, watermark };
        Self {
            job: self.job,
            resets: self.resets.into_iter().map(reset).collect(),
            positions: self.positions.into_iter().map(position).collect(),
        }
    }
}

impl ForViewer for RevokedToken {
    fn for_viewer(self) -> Self {
        Self { name: self.name }
    }
}
