//! One mail for each record, or for each `raw` file. Its `Message-ID` is made of the record's idempotency key.

use async_trait::async_trait;
use serde_json::json;
use tidepoll_base::error::Result;
use tidepoll_config::Context;
use tidepoll_mail::{Attached, Outgoing, Smtp};

use super::attachment::AttachmentName;
use super::wording::Wording;
use crate::connector::message;
use crate::connector::sink::{Answer, AtLeastOnceSink, Limits, Request};

pub struct RecordMails {
    smtp: Smtp,
    wording: Wording,
    /// Takes the place of a `raw` file's own.
    name: Option<AttachmentName>,
    limits: Limits,
}

impl RecordMails {
    pub fn new(smtp: Smtp, wording: Wording, name: Option<AttachmentName>, context: &Context) -> Result<Self> {
        Ok(Self { smtp, wording, name, limits: message::limits(None, context)? })
    }
}

#[async_trait]
impl AtLeastOnceSink for RecordMails {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        let member = &request.members[0];
        let (batch, index) = (&*member.batch, member.index);
        let subject = self.wording.subject(batch, index)?;
        let (text, files) = match batch.as_file_part() {
            Some(file) => {
                let name = self.name.as_ref().map_or_else(|| message::field(batch, index, "name"), |it| it.today())?;
                let about = json!({ "name": name, "path": message::field(batch, index, "path")? });
                let text = self.wording.text(about.to_string()).await?;
                let text = text.unwrap_or_else(|| format!("{name} is attached.\n"));
                (text, vec![Attached { name, content: file.data.clone() }])
            }
            None => {
                let json = member.record().to_json();
                let text = self.wording.text(json.clone()).await?;
                (text.unwrap_or_else(|| indented(json)), Vec::new())
            }
        };
        let mail = Outgoing { id: request.key, subject, text, files };
        self.smtp.send(mail, || message::values(&request.members)).await.map(|()| Answer::Accepted)
    }

    async fn rest(&self) -> Result<()> {
        self.smtp.rest().await;
        Ok(())
    }

    async fn check(&self) -> Result<Vec<String>> {
        self.smtp.check().await.map(|()| Vec::new())
    }
}

/// A record that is nested too deeply for that stays on one line.
fn indented(json: String) -> String {
    serde_json::from_str(&json).map_or_else(|_| json.clone(), |value: serde_json::Value| format!("{value:#}\n"))
}
