//! A mailbox as a source of files: the keys of a file source, less those that make no sense for attachments.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_config::document::{Document, Table};
use tidepoll_config::keys::{Keys, With};
use tidepoll_format::settings::FixedReading;
use tidepoll_mail::{MailKeys, MailboxSettings};
use tidepoll_volume::path;
use tidepoll_volume::settings::VolumeSettings;

use super::settings::{After, Duplicates, FileSource};
use super::source;
use crate::connector::capabilities::SourceCapabilities;
use crate::connector::ranged::{Ranged, WatermarkRange, no_range};
use crate::connector::settings::{BuiltSource, SourceSettings};

/// An attachment is whole when it comes, and never changes.
const FOLDER_KEYS: [&str; 6] = ["recursive", "watermark", "settle", "done_file", "on_change", "watch"];
const MEANINGS: [(&str, &str); 7] = [
    (
        "atomic",
        "Whether one unreadable record holds back its whole attachment. Default: true with `on_error = \"block\"`, \
         else as for a file.",
    ),
    ("include", "Globs of the attachments' names. They ignore case. Default: all."),
    ("min_size", "Smaller attachments are left out. Default: none."),
    (
        "start_after",
        "Only messages that arrived after this time are taken; `\"now\"` skips what the first poll finds. Default: none.",
    ),
    ("after", "What happens to a message once all the attachments that the job takes have succeeded. Default: `keep`."),
    ("move_to", "The mailbox for `after = \"move\"`, with `/` between its levels. May hold `{date}`. Default: none."),
    (
        "failed_to",
        "With `on_error = \"dead-letter\"`: the mailbox for a message with an unreadable attachment. Default: it stays.",
    ),
];

#[derive(Debug)]
pub struct MailSource(With<MailboxSettings, FileSource>);

impl Keys for MailSource {
    fn schema() -> serde_json::Value {
        let mut schema = With::<MailKeys, FileSource>::schema();
        schema["description"] = "Reads the attachments in an IMAP mailbox, each as a file. See [Mail](mail.md).".into();
        if let Some(keys) = schema["properties"].as_object_mut() {
            keys.retain(|key, _| !FOLDER_KEYS.contains(&key.as_str()));
        }
        for (key, meaning) in MEANINGS {
            schema["properties"][key]["description"] = meaning.into();
        }
        schema
    }

    fn read<'t>(document: &Document<'t>, table: Table<'t>, taken: &[&str]) -> Result<Self> {
        if let Some((key, _)) = table.entries.iter().find(|(key, _)| FOLDER_KEYS.contains(&&**key.get_ref())) {
            let error = Error::invalid(format!("`{}` has no meaning for a mailbox", key.get_ref()));
            return Err(document.mistake(&key.span(), &error.with_help("remove it")));
        }
        let With(mailbox, keys) = With::<MailKeys, FileSource>::read(document, table, taken)?;
        Ok(Self(With(MailboxSettings(mailbox), keys)))
    }
}

impl SourceSettings for MailSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        let With(mailbox, keys) = &self.0;
        let own = path::text(mailbox.open(context)?.root()).into_owned();
        for (key, target) in [("move_to", &keys.move_to), ("failed_to", &keys.failed_to)] {
            let Some(target) = target else { continue };
            if target.eq_ignore_ascii_case(&own) || !path::is_inside(target.as_bytes()) {
                return Err(Error::setting(key, format!("`{key}` must name another mailbox"))
                    .with_help("write its whole name, such as \"Done\" or \"INBOX/Done\""));
            }
        }
        source::build(mailbox, keys, context).map(BuiltSource::from)
    }

    fn ranged(&self, context: &Context, range: WatermarkRange) -> Result<Box<dyn Ranged>> {
        let With(_, keys) = &self.0;
        // These need the job's ledger to say which files it has had, and that knows no messages.
        if keys.after != After::Keep || keys.sequence.is_some() || keys.duplicates != Duplicates::Deliver {
            return Err(no_range("a mailbox has none under `after`, `sequence` or `duplicates`")
                .with_help("deliver single attachments with `tidepoll redeliver`"));
        }
        self.0.ranged(context, range)
    }

    fn fixed_width(&self) -> Option<&FixedReading> {
        self.0.fixed_width()
    }

    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { reads_mail: true, ..self.0.capabilities() }
    }
}
