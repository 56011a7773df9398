//! Queues as a sink: each record is one message, and messages keep their order.

mod built_in;
mod jetstream;

use super::settings::QueueSink;
use crate::config::template::Template;
use crate::config::{Context, Raw, Secret};
use crate::connector::message;
use crate::connector::sink::{Built, Sink};
use crate::error::{Error, Result};
use crate::net::nats::Broker;
use crate::record::Batch;

pub fn build(config: &QueueSink, context: &Context) -> Result<Built> {
    let (queue, headers) = (&config.queue, Headers::new(config)?);
    Ok(match config.server()? {
        Some(server) => {
            let sink = jetstream::Publisher::new(Broker::new(queue, &server, context)?, headers, context);
            Built { default_name: format!("jetstream:{queue}"), sink: Sink::AtLeastOnce(Box::new(sink)) }
        }
        None if context.raw != Raw::No => {
            return Err(Error::setting("queue", "the built-in queue holds records, not raw files")
                .with_help("give the source a format, or use a file sink"));
        }
        None => {
            let sink = built_in::Appender::new(queue, headers);
            Built { default_name: format!("queue:{queue}"), sink: Sink::ExactlyOnce(Box::new(sink)) }
        }
    })
}

/// Each header's name and value, and the value as a template if it holds a field.
struct Headers(Vec<(String, Secret, Option<Template>)>);

impl Headers {
    fn new(config: &QueueSink) -> Result<Self> {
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

    fn of(&self, batch: &Batch, index: usize) -> Result<Vec<(&str, String)>> {
        let mut filled = Vec::with_capacity(self.0.len());
        for (name, value, template) in &self.0 {
            let from_record = template.as_ref().map(|template| message::fill_header(template, batch, index));
            filled.push((name.as_str(), from_record.transpose()?.unwrap_or_else(|| value.expose().to_owned())));
        }
        Ok(filled)
    }
}
