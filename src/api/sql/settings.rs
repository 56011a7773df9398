//! A session's settings, as `SET` changes them and `SHOW` gives them.

use std::collections::BTreeMap;

use tidepoll_base::error::{Error, Result};

/// What a client is told at the start. `SET` does not change these, since the answers would not follow it.
pub const REPORTED: [(&str, &str); 9] = [
    ("server_version", "16.0"),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("is_superuser", "off"),
    ("in_hot_standby", "off"),
];

/// Of the others that clients ask for. Only the first two have an effect.
const DEFAULTS: [(&str, Option<&str>); 15] = [
    ("event_time", None),
    ("lateness", None),
    ("application_name", Some("")),
    ("server_version_num", Some("160000")),
    ("search_path", Some("\"$user\", public")),
    ("transaction_isolation", Some("read committed")),
    ("default_transaction_isolation", Some("read committed")),
    // A client that looks for a primary server would refuse one that says `on`.
    ("transaction_read_only", Some("off")),
    ("default_transaction_read_only", Some("off")),
    ("transaction_deferrable", Some("off")),
    ("intervalstyle", Some("iso_8601")),
    ("extra_float_digits", Some("1")),
    ("statement_timeout", Some("0")),
    ("max_identifier_length", Some("63")),
    ("max_index_keys", Some("32")),
];

const MAX_SETTINGS: usize = 128;

pub struct SessionSettings {
    /// As the client named them. Neither has an effect.
    pub user: String,
    pub database: String,
    /// Each by its name in lower case: those that the client started with, and those that it has set since.
    initial: BTreeMap<String, String>,
    changed: BTreeMap<String, String>,
}

impl SessionSettings {
    pub fn new(mut startup: BTreeMap<String, String>) -> Self {
        let user = startup.remove("user").unwrap_or_default();
        let database = startup.remove("database").unwrap_or_else(|| user.clone());
        let mut initial: BTreeMap<_, _> =
            startup.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        initial.insert("session_authorization".to_owned(), user.clone());
        Self { user, database, initial, changed: BTreeMap::new() }
    }

    /// `None` for one that is known, but has no value.
    pub fn get(&self, name: &str) -> Result<Option<&str>> {
        let name = name.to_lowercase();
        let fixed = REPORTED.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)).map(|(_, value)| *value);
        let own = self.changed.get(&name).or_else(|| self.initial.get(&name)).map(String::as_str);
        let default = DEFAULTS.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        fixed.or(own).map(Some).or(default).ok_or_else(|| Error::invalid(format!("there is no setting \"{name}\"")))
    }

    /// `None` is the default. The name `all` puts every setting back to that.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let name = name.to_lowercase();
        match value {
            None if name == "all" => self.changed.clear(),
            None => drop(self.changed.remove(&name)),
            Some(_) if self.changed.len() >= MAX_SETTINGS && !self.changed.contains_key(&name) => {
                return Err(Error::invalid(format!("a session may change {MAX_SETTINGS} settings")));
            }
            Some(value) => drop(self.changed.insert(name, value.to_owned())),
        }
        Ok(())
    }
}
