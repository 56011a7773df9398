//! A mail's subject and text.

use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tidepoll_config::Context;
use tidepoll_config::template::Template;
use tidepoll_query::jq::Jq;
use tidepoll_record::Batch;

use super::settings::MailSink;
use crate::connector::message;

pub struct Wording {
    job: String,
    subject: Option<Template>,
    body: Option<Jq>,
}

impl Wording {
    pub fn new(config: &MailSink, context: &Context) -> Result<Self> {
        let body = config.body.as_deref().map(|body| Jq::compile("body", body, &[])).transpose()?;
        Ok(Self {
            job: context.job.clone(),
            subject: config.subject.as_deref().map(|subject| Template::parse("subject", subject)).transpose()?,
            body: body.map(|jq| jq.in_zone(context.time_zone)),
        })
    }

    pub fn subject(&self, batch: &Batch, index: usize) -> Result<String> {
        let Some(subject) = &self.subject else { return Ok(self.job.clone()) };
        subject.fill(|name| message::field(batch, index, name))
    }

    /// What `body` makes of `json`, if the job has one. A string is written without its quotes.
    pub async fn text(&self, json: String) -> Result<Option<String>> {
        let Some(body) = self.body.clone() else { return Ok(None) };
        let results = blocking::run(move || body.run(&json, &[])).await.map_err(|error| error.at("`body`"))?;
        let line = |result: String| serde_json::from_str::<String>(&result).unwrap_or(result) + "\n";
        Ok(Some(results.into_iter().map(line).collect()))
    }
}
