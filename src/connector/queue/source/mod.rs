//! Queues as a source. A job's place in a queue is the number of the last message that has succeeded, and
//! it lives in the job's own state: the queue only hears of it afterwards.

mod built_in;
mod consumer;
mod cursor;
mod inbox;
mod jetstream;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_net::nats::Broker;

use self::inbox::Inbox;
use super::settings::QueueSource;
use crate::connector::source::Operable;

pub fn build(config: &QueueSource, context: &Context) -> Result<Box<dyn Operable>> {
    if config.ack_timeout.is_some_and(|timeout| timeout.0.is_zero()) {
        return Err(Error::setting("ack_timeout", "ack_timeout must be above zero"));
    }
    let inbox = Inbox::new(config);
    Ok(match config.server()? {
        Some(server) => {
            Box::new(jetstream::Reader::new(Broker::new(&config.queue, &server, context)?, inbox, config, context))
        }
        None => Box::new(built_in::Reader::new(inbox, context)),
    })
}
