//! The headers that a queue sink gives each message.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tidepoll_config::template::Template;
use tidepoll_record::Batch;

use crate::connector::message;
use crate::connector::queue::settings::QueueSink;

/// Each header's name and value, and the value as a template if it holds a field.
pub struct Headers(Vec<(String, Secret, Option<Template>)>);

impl Headers {
    pub fn new(config: &QueueSink) -> Result<Self> {
        let header = |(name, value): (&String, &Secret)| {
            let fault = if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':') {
                "cannot be the name of a header"
            } else if name.to_lowercase().starts_with("nats-") {
                "is reserved: names that start with Nats- steer the server"
            } else if value.expose().contains(char::is_control) {
                "cannot hold a line break or another control character"
            } else {
                return Ok((name.clone(), value.clone(), message::header_template(value.expose())));
            };
            Err(Error::setting("headers", format!("{name:?} {fault}")))
        };
        config.headers.iter().map(header).collect::<Result<_>>().map(Self)
    }

    /// Whether one record's may differ from another's.
    pub fn vary(&self) -> bool {
        self.0.iter().any(|(.., template)| template.is_some())
    }

    pub fn of(&self, batch: &Batch, index: usize) -> Result<Vec<(&str, String)>> {
        let mut filled = Vec::with_capacity(self.0.len());
        for (name, value, template) in &self.0 {
            let from_record = template.as_ref().map(|template| message::fill_header(template, batch, index));
            filled.push((name.as_str(), from_record.transpose()?.unwrap_or_else(|| value.expose().to_owned())));
        }
        Ok(filled)
    }
}
