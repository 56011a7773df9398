//! The one error type. Its class alone decides what happens next.

use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tidepoll_value::{Refusal, ValueError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// May pass by itself: back off and try for ever.
    Outage,
    /// The record itself is at fault: `on_error` applies.
    BadRecord,
    /// The job is blocked until someone acts on the help text.
    NeedsPerson,
    /// The state cannot be written: the process exits.
    Fatal,
    /// A wrong setting or argument: exit status 2, or HTTP 400.
    Invalid,
    /// A reset or a new owner moved the fence, so the poll under way must start again.
    Superseded,
}

/// Says what failed and where, and in `help` the way out. It must never hold a secret.
///
/// The message may quote a record. Beside it stands a *public* message for those who may see no record, which holds only
/// what has been declared to be free of values.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    class: Class,
    message: String,
    help: Option<String>,
    /// Where in `help` the usual way out starts.
    way_out_at: Option<usize>,
    fields: Vec<String>,
    key: Option<String>,
    retry_after: Option<Duration>,
    is_past_mending: bool,
    /// Each is followed by a colon.
    public_places: String,
    public_cause: Option<String>,
}

impl Error {
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            class,
            message: message.to_string(),
            help: None,
            way_out_at: None,
            fields: Vec::new(),
            key: None,
            retry_after: None,
            is_past_mending: false,
            public_places: String::new(),
            public_cause: None,
        }))
    }

    pub fn outage(message: impl fmt::Display) -> Self {
        Self::new(Class::Outage, message)
    }

    pub fn bad_record(message: impl fmt::Display) -> Self {
        Self::new(Class::BadRecord, message)
    }

    pub fn needs_person(message: impl fmt::Display) -> Self {
        Self::new(Class::NeedsPerson, message)
    }

    pub fn fatal(message: impl fmt::Display) -> Self {
        Self::new(Class::Fatal, message)
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Class::Invalid, message)
    }

    /// A wrong value of the job file's `key`, named within the table that is being built.
    pub fn setting(key: &str, message: impl fmt::Display) -> Self {
        Self::invalid(message).under(key)
    }

    /// Puts the setting at fault inside `table`, so that its path ends up as `sink.0.url`.
    #[must_use]
    pub fn under(mut self, table: &str) -> Self {
        self.0.key = Some(self.0.key.take().map_or_else(|| table.to_owned(), |key| format!("{table}.{key}")));
        self
    }

    #[must_use]
    pub fn with_help(mut self, help: impl fmt::Display) -> Self {
        (self.0.help, self.0.way_out_at) = (Some(help.to_string()), None);
        self
    }

    /// Adds a line to the help that it has.
    #[must_use]
    pub fn with_more_help(self, advice: impl fmt::Display) -> Self {
        let own = self.help().map(|own| format!("{own}\n  help: ")).unwrap_or_default();
        self.with_help(format!("{own}{advice}"))
    }

    /// Adds the usual way out as the last line of the help. A caller that knows better may then use `with_other_way_out`.
    #[must_use]
    pub fn with_way_out(self, advice: &str) -> Self {
        let mut error = self.with_more_help(advice);
        error.0.way_out_at = error.help().map(|help| help.len() - advice.len());
        error
    }

    /// Puts `advice` in the place of the usual way out, if the error still has that.
    #[must_use]
    pub fn with_other_way_out(mut self, advice: &str) -> Self {
        if let (Some(at), Some(help)) = (self.0.way_out_at.take(), &mut self.0.help) {
            help.replace_range(at.., advice);
        }
        self
    }

    /// For a bad record: the dotted paths of the fields whose values are at fault.
    #[must_use]
    pub fn with_fields(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.fields = fields.into_iter().map(Into::into).collect();
        self
    }

    /// As in `with_fields`. Empty if they are not known.
    pub fn fields(&self) -> &[String] {
        &self.0.fields
    }

    #[must_use]
    pub fn with_class(mut self, class: Class) -> Self {
        self.0.class = class;
        self
    }

    /// The least time that the server asked us to wait.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait);
        self
    }

    /// For a bad record that nobody can fix, such as a late row. It becomes a dead letter whatever `on_error` says.
    #[must_use]
    pub fn past_mending(mut self) -> Self {
        self.0.is_past_mending = true;
        self
    }

    pub fn is_past_mending(&self) -> bool {
        self.0.is_past_mending
    }

    /// Says where it happened: `place: message`.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// As `at`, for a place that can hold no value of a record, such as a source file and its line.
    #[must_use]
    pub fn at_public(self, place: impl fmt::Display) -> Self {
        self.at(&place).with_public_place(place)
    }

    /// Says where it happened in the public message alone.
    #[must_use]
    pub fn with_public_place(mut self, place: impl fmt::Display) -> Self {
        self.0.public_places.insert_str(0, &format!("{place}: "));
        self
    }

    /// Declares that the message, as it is now, can hold no value of a record.
    #[must_use]
    pub fn public(mut self) -> Self {
        (self.0.public_places, self.0.public_cause) = (String::new(), Some(self.0.message.clone()));
        self
    }

    /// Gives the public message a cause of its own, which can hold no value of a record.
    #[must_use]
    pub fn with_public_cause(mut self, cause: impl fmt::Display) -> Self {
        self.0.public_cause = Some(cause.to_string());
        self
    }

    pub fn public_message(&self) -> String {
        let withheld = match self.0.class {
            Class::Outage => "a source or a sink is failing; the cause is withheld, since it may quote a record",
            Class::BadRecord => "a record is bad; the cause is withheld, since it may quote the record",
            Class::Invalid => "a setting or an argument is wrong; the cause is withheld, since it may quote a record",
            _ => "the cause is withheld, since it may quote a record",
        };
        format!("{}{}", self.0.public_places, self.0.public_cause.as_deref().unwrap_or(withheld))
    }

    pub fn class(&self) -> Class {
        self.0.class
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The dotted path of the setting at fault.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.message())?;
        self.help().map_or(Ok(()), |help| write!(out, "\n  help: {help}"))
    }
}

impl std::error::Error for Error {}

/// An error that travelled through `Read` or `Write` keeps its class. A refusal needs a person, and
/// any other I/O error is an outage.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(ours) => ours,
            Err(error) => {
                let is_refusal = error.kind() == io::ErrorKind::PermissionDenied;
                let ours = Self::new(if is_refusal { Class::NeedsPerson } else { Class::Outage }, &error);
                // The operating system's words depend on its code alone.
                if error.raw_os_error().is_some() { ours.public() } else { ours }
            }
        }
    }
}

impl From<ValueError> for Error {
    fn from(error: ValueError) -> Self {
        error.help.into_iter().fold(Self::bad_record(error.message), Self::with_help)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        ValueError::from(refusal).into()
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Up to three of `known` that `wanted` may be a slip for, the closest first.
pub fn nearest<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&wanted, &name.to_lowercase());
    // A few slips of the hand apart, or one name within the other.
    let is_near = |name: &&str| {
        let (name, shorter) = (name.to_lowercase(), name.len().min(wanted.len()));
        strsim::damerau_levenshtein(&wanted, &name) <= shorter.div_ceil(4).max(1)
            || (shorter >= 3 && (name.contains(&wanted) || wanted.contains(&name)))
    };
    let mut scored: Vec<(f64, &str)> = known.into_iter().filter(is_near).map(|name| (likeness(name), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}
