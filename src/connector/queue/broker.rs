//! What a kind of queue says of itself. Its source and its sink implement the traits of any connector.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;

use super::address::Ports;
use super::settings::{QueueSink, QueueSource};
use crate::connector::sink::Built;
use crate::connector::source::Operable;

pub struct Broker {
    /// As in "Kafka has no `exchange`".
    pub name: &'static str,
    /// How its URLs start.
    pub schemes: &'static [&'static str],
    /// Set if its URL is an `Address`.
    pub default_ports: Option<Ports>,
    /// The keys that it takes, beyond those that every queue does.
    pub keys: &'static [&'static str],
    pub is_name: fn(&str) -> bool,
    /// What `is_name` wants.
    pub name_rule: &'static str,
    /// Whether a message can be a delete to all its readers. Otherwise a delete gets the field `_deleted`.
    pub takes_deletes: bool,
    pub source: fn(&QueueSource, &Context) -> Result<Box<dyn Operable>>,
    pub sink: fn(&QueueSink, &Context) -> Result<Built>,
}

impl Broker {
    /// Refuses a name that it cannot have, and a key that is another broker's.
    pub fn check(&self, queue: Option<&str>, given_keys: Vec<&'static str>) -> Result<()> {
        if queue.is_some_and(|name| !(self.is_name)(name)) {
            return Err(Error::setting("queue", self.name_rule));
        }
        match given_keys.into_iter().find(|key| !self.keys.contains(key)) {
            Some(key) => Err(Error::setting(key, format!("{} has no `{key}`", self.name))
                .with_help("remove it, or set `url` to a broker that has it")),
            None => Ok(()),
        }
    }
}

pub const PLAIN_NAME_RULE: &str = "a queue's name is up to 200 letters, digits, `_` and `-`, with `.` between words";

pub fn is_plain_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    name.len() <= 200 && name.split('.').all(is_word)
}
