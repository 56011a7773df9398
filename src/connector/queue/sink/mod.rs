//! Queues as a sink: each record is one message, and messages keep their order.

mod built_in;
mod headers;
mod jetstream;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};
use tidepoll_net::nats::Broker;

use self::headers::Headers;
use super::settings::QueueSink;
use crate::connector::sink::{Built, Sink};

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
            let sink = built_in::Appender::new(&context.job, queue, headers);
            Built { default_name: format!("queue:{queue}"), sink: Sink::ExactlyOnce(Box::new(sink)) }
        }
    })
}
