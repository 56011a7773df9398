//! A source's checked settings, and its folder as those settings see it.

use std::sync::Arc;
use std::time::Duration;

use chrono_tz::Tz;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, OnError, Raw};
use tidepoll_format::settings::ReadFormat;
use tidepoll_format::{FilterCommand, ReadOptions};
use tidepoll_store::Scope;
use tidepoll_volume::settings::{Protocol, VolumeSettings};
use tidepoll_volume::{Found, Meta, SECOND_NS, Volume, path};

use super::backlog::{Backlog, Candidate};
use super::check::Check;
use super::move_target::MoveTarget;
use super::numbering::Numbering;
use super::position::{FilePosition, Floor};
use super::rules::Rules;
use crate::connector::files::settings::{After, Duplicates, FileSource, OnChange, Watermark};

pub struct Folder {
    pub volume: Arc<dyn Volume>,
    pub local: bool,
    /// Whether a file may go by being fetched.
    pub may_be_mailbox: bool,
    pub rules: Rules,
    pub mode: Watermark,
    pub start_after: Option<Floor>,
    pub settle: Duration,
    pub append: bool,
    /// Whether a file that was left unfinished is read from its start.
    pub never_resumes: bool,
    /// What is looked for in a file before any of it is delivered.
    pub check: Option<Check>,
    pub duplicates: Duplicates,
    pub numbering: Option<Numbering>,
    pub content: FileContent,
    /// In a mailbox, if the job leaves the encoding to each message: what `content` was made of.
    pub undeclared: Option<Box<(ReadFormat, Context)>>,
    /// `decode_command`, for `raw` files. The reader of any other file runs that itself.
    pub raw_command: Option<FilterCommand>,
    pub after: After,
    pub move_to: Option<MoveTarget>,
    pub failed_to: Option<MoveTarget>,
    /// How many files are deleted or moved side by side.
    pub cleanup_concurrency: usize,
    pub zone: Tz,
    /// For a backfill.
    pub range: Option<Box<dyn Narrowing>>,
}

/// Which files a backfill takes.
pub trait Narrowing: Send + Sync {
    /// In place of the volume's listing.
    fn list(&self, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()>;

    /// What the job itself does with the files that it has delivered.
    fn after(&self) -> After;

    fn is_moved(&self, file: &[u8]) -> Result<bool>;
}

/// What a listing left out.
#[derive(Default)]
pub struct Omissions {
    /// Why it may lack files.
    pub gap: Option<Error>,
    /// A line about the first link to a folder, which is left out on purpose.
    pub link: Option<String>,
}

pub enum FileContent {
    Records(Arc<ReadOptions>),
    /// Bytes, in parts.
    Raw,
    /// Bytes, in one part of at most this size.
    RawWhole(u64),
}

impl Folder {
    pub fn new(place: &dyn VolumeSettings, config: &FileSource, context: &Context) -> Result<Self> {
        let (protocol, volume) = (place.protocol(), place.open(context)?);
        let (local, append) = (protocol == Protocol::Local, config.on_change == OnChange::Append);
        refuse_senseless(config, context, local)?;

        let move_target = |key: &'static str, text: &Option<String>| {
            text.as_ref().map(|text| MoveTarget::new(key, text, &*volume)).transpose()
        };
        let (move_to, failed_to) =
            (move_target("move_to", &config.move_to)?, move_target("failed_to", &config.failed_to)?);
        let move_targets: Vec<String> =
            move_to.iter().chain(&failed_to).filter_map(|move_target| move_target.glob.clone()).collect();
        let start_after =
            config.start_after.as_ref().filter(|_| !context.ignores_start_after).map(|value| match value.0.as_str() {
                "now" => Ok(Floor::Existing),
                value => FilePosition::parse(value, config.watermark, context.time_zone).map(Floor::After),
            });
        let settle = match config.settle {
            Some(period) => period.0,
            // A busy log would never settle, and only its complete records are taken anyway.
            None if append || protocol.has_objects() || protocol == Protocol::Mail => Duration::ZERO,
            None => Duration::from_secs(if local { 5 } else { 30 }),
        };
        let content = match (config.is_raw(), context.raw) {
            (false, _) => FileContent::Records(ReadOptions::new(&config.read_format(), context)?),
            (true, Raw::Whole) => FileContent::RawWhole(context.max_record_bytes as u64),
            (true, _) => FileContent::Raw,
        };
        let raw_command = config.decode_command.as_deref().filter(|_| config.is_raw());
        let raw_command = raw_command.map(|words| FilterCommand::new("decode_command", words, context)).transpose()?;
        // Two threads would both move a shared marker, and on FTP they could both take one free name.
        let deletes_only = move_to.is_none() && failed_to.is_none();
        let may_overlap = !local && (deletes_only || (protocol != Protocol::Ftp && config.done_file.is_none()));
        let numbering = config.sequence.as_deref().map(|pattern| Numbering::new(pattern, &context.job)).transpose()?;
        // A query reads what is there, in any order, and nobody could allow it past a gap or a duplicate.
        let is_query = context.ignores_start_after;
        // The file that fills the place of an unreadable one may have another name, and so could not go on where that stopped.
        let needs_check = config.sequence.is_some() || context.has_max_bad || config.read_format().needs_check(context);
        let mut rules = Rules::new(config, &move_targets)?;
        rules.judges_attachments = protocol == Protocol::Mail;
        let is_undeclared = protocol == Protocol::Mail && config.encoding.is_none() && config.decode_command.is_none();
        // A fixed attachment comes in a new message, and would repeat the records before the bad one.
        let is_fixed_anew = protocol == Protocol::Mail && context.on_error == OnError::Block && !config.is_raw();
        Ok(Self {
            undeclared: is_undeclared.then(|| Box::new((config.read_format(), context.clone()))),
            duplicates: match config.duplicates {
                Duplicates::Block if is_query => Duplicates::Skip,
                duplicates => duplicates,
            },
            numbering: numbering.filter(|_| !is_query),
            cleanup_concurrency: if may_overlap { volume.concurrency() } else { 1 },
            rules,
            start_after: start_after.transpose().map_err(|error| error.under("start_after"))?,
            mode: config.watermark,
            never_resumes: context.compares_sets,
            check: match config.atomic {
                Some(is_atomic) => is_atomic.then_some(Check::EveryRecord),
                None if is_fixed_anew => Some(Check::EveryRecord),
                None => needs_check.then_some(Check::End),
            },
            raw_command: raw_command.map(|command| command.with_pass_env(&config.pass_env)),
            after: config.after,
            zone: context.time_zone,
            range: None,
            may_be_mailbox: matches!(protocol, Protocol::Sftp | Protocol::Ftp) && !append,
            volume,
            local,
            settle,
            append,
            content,
            move_to,
            failed_to,
        })
    }

    /// Comes before the volume is used. A mailbox keeps what it learns in `state`.
    pub fn begin(&self, state: Option<&Scope>) {
        if let Some(messages) = self.volume.as_messages() {
            messages.begin(state);
        }
    }

    /// Gives each file that the rules admit, or each message of a mailbox.
    pub fn list(&self, mut each: impl FnMut(&[u8], Meta) -> Result<()>) -> Result<Omissions> {
        self.list_with_rotated(|file, meta| if self.rules.is_rotated_log(file) { Ok(()) } else { each(file, meta) })
    }

    /// As `list`, for an `each` that uses the volume.
    pub fn list_first(&self, mut each: impl FnMut(&[u8], Meta) -> Result<()>) -> Result<Omissions> {
        let mut files = Backlog::default();
        let omissions = self.list(|file, meta| files.push(Candidate { order_ns: 0, path: file.to_vec(), meta }))?;
        while let Some(file) = files.pop()? {
            each(&file.path, file.meta)?;
        }
        Ok(omissions)
    }

    pub fn list_with_rotated(&self, mut each: impl FnMut(&[u8], Meta) -> Result<()>) -> Result<Omissions> {
        let (mut first_gap, mut more_gaps, mut link) = (None, 0_u64, None);
        let mut take = |found: Found<'_>| -> Result<()> {
            match found {
                Found::File(path, meta) if self.rules.refuse_size(meta.stamp.size).is_none() => each(path, meta)?,
                Found::File(..) => {}
                Found::Gap(gap) if first_gap.is_none() => first_gap = Some(gap),
                Found::Gap(_) => more_gaps += 1,
                Found::LinkedFolder(path) => {
                    link.get_or_insert_with(|| {
                        format!("{:?} is a link to a folder, which is not followed", path::text(path))
                    });
                }
            }
            Ok(())
        };
        match &self.range {
            Some(range) => range.list(&mut take)?,
            None => self.volume.list(&self.rules, &mut take)?,
        }
        let more = if more_gaps > 0 { format!(" (and {more_gaps} more)") } else { String::new() };
        let gap = first_gap.map(|gap| {
            Error::needs_person(format!("the listing of {} may lack files: {gap}{more}", self.volume.location()))
                .with_help(
                    "the other files are delivered. Let this user read it, rename it, or leave it out with `exclude`; \
                 if the folder has too many files, move some away, as `after` does",
                )
        });
        Ok(Omissions { gap, link })
    }

    /// Whether every poll delivers the same files again. Files that are removed need no rounds.
    pub fn has_rounds(&self) -> bool {
        self.mode == Watermark::None && self.after == After::Keep
    }

    /// How much longer a file must stay as it was at `seen_ns`, by our own clock, to be ready.
    pub fn time_to_settle(&self, meta: &Meta, seen_ns: i64) -> Duration {
        const DAY: Duration = Duration::from_secs(86_400);
        if self.settle.is_zero() {
            return Duration::ZERO;
        }
        let age = |time_ns: i64| Duration::from_nanos(seen_ns.saturating_sub(time_ns).max(0) as u64);
        // A rewrite within the precision of the file's time would not show, so the wait outlasts it.
        match (meta.touched_ns, meta.stamp.modified_ns) {
            (Some(touched), _) => {
                let precision = Duration::from_millis(if touched % SECOND_NS == 0 { 2_000 } else { 10 });
                self.settle.max(precision).saturating_sub(age(touched))
            }
            // No time zone or skew explains a whole day.
            (None, Some(modified)) if age(modified) > DAY + self.settle => Duration::ZERO,
            (None, _) => self.settle.max(Duration::from_secs(1)),
        }
    }
}

fn refuse_senseless(config: &FileSource, context: &Context, local: bool) -> Result<()> {
    let (append, raw, moves) = (config.on_change == OnChange::Append, config.is_raw(), config.after == After::Move);
    let blocks = context.on_error == OnError::Block;
    let (has_duplicates, has_sequence) = (config.duplicates != Duplicates::Deliver, config.sequence.is_some());
    let repeats = append || (config.watermark == Watermark::None && config.after == After::Keep);
    let once = "each file must be delivered once and whole, which \"append\" and watermark = \"none\" do not do";
    let takes_snapshots = context.may_be_replaced || context.has_overwriting_sink || context.compares_sets;
    let may_return = "the job takes each file as a snapshot, and \"skip\" would lose one that returns to what an earlier one \
                      held; remove `duplicates`";
    let conflicts = [
        ("duplicates", has_duplicates && repeats, once),
        ("duplicates", config.duplicates == Duplicates::Skip && takes_snapshots, may_return),
        ("sequence", has_sequence && repeats, once),
        ("on_change", append && context.has_max_bad, "`max_bad` needs whole files, and a log has no end"),
        ("format", raw && context.has_max_bad, "a `raw` file is one record, so `max_bad` has nothing to count"),
        ("atomic", config.atomic == Some(false) && context.has_max_bad, "`max_bad` must read the whole file first"),
        ("watch", config.watch && !local, "only a local folder can be watched"),
        ("watermark", config.watermark == Watermark::Created && !local, "servers do not tell when a file was created"),
        ("after", moves && config.move_to.is_none(), "after = \"move\" needs a folder in `move_to`"),
        ("move_to", !moves && config.move_to.is_some(), "`move_to` needs after = \"move\""),
        ("failed_to", blocks && config.failed_to.is_some(), "`failed_to` needs on_error = \"dead-letter\""),
        ("on_change", append && config.watermark != Watermark::Modified, "\"append\" needs watermark = \"modified\""),
        ("on_change", append && raw, "a `raw` file is one record, so nothing can be appended to it"),
        ("after", append && config.after != After::Keep, "a file that may still grow cannot be deleted or moved"),
        ("encoding", raw && config.encoding.is_some(), "a `raw` file is copied as it is, so it has no `encoding`"),
        ("records", raw && config.records.is_some(), "a `raw` file is copied as it is, so it has no `records`"),
    ];
    conflicts.iter().find(|(_, applies, _)| *applies).map_or(Ok(()), |(key, _, why)| Err(Error::setting(key, why)))
}
