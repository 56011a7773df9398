//! Queues in the state. A job's place in one is the number of the last message that has succeeded.

mod sink;
mod source;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};

use super::broker::{Broker, PLAIN_NAME_RULE, is_plain_name};
use super::headers::Headers;
use super::inbox::Inbox;
use super::settings::{QueueSink, QueueSource};
use crate::connector::sink::{Built, Sink};
use crate::connector::source::Operable;

pub const BROKER: Broker = Broker {
    name: "the built-in queue",
    schemes: &[],
    default_ports: None,
    keys: &["ack_timeout"],
    is_name: is_plain_name,
    name_rule: PLAIN_NAME_RULE,
    takes_deletes: true,
    source: build_source,
    sink: build_sink,
};

fn build_source(config: &QueueSource, context: &Context) -> Result<Box<dyn Operable>> {
    Ok(Box::new(source::Reader::new(Inbox::new(config), context)))
}

fn build_sink(config: &QueueSink, context: &Context) -> Result<Built> {
    if context.raw != Raw::No {
        return Err(Error::setting("queue", "the built-in queue holds records, not raw files")
            .with_help("give the source a format, or use a file sink"));
    }
    let queue = config.required_queue()?;
    let sink = sink::Appender::new(&context.job, queue, Headers::new(config)?);
    Ok(Built { default_name: format!("queue:{queue}"), sink: Sink::ExactlyOnce(Box::new(sink)) })
}
