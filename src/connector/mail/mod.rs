//! Mail as a sink: one for each record, or one with a report for each file or poll. The source is a kind of folder.

mod attachment;
mod records;
mod reports;
pub mod settings;
mod wording;

use tidepoll_base::error::Result;
use tidepoll_config::{Context, Raw};
use tidepoll_mail::{Addresses, Smtp};

use self::attachment::AttachmentName;
use self::records::RecordMails;
use self::reports::ReportMails;
use self::settings::MailSink;
use self::wording::Wording;
use super::capabilities::SinkCapabilities;
use super::settings::{SinkSettings, at_server};
use super::sink::{Built, Sink};

impl SinkSettings for MailSink {
    fn build(&self, context: &Context) -> Result<Built> {
        let addresses = Addresses::new(&self.from, &self.to.0)?;
        let smtp = Smtp::new((&self.url, self.password.as_ref()), &self.tls, addresses, context)?;
        let (wording, name) = (Wording::new(self, context)?, AttachmentName::new(self, context)?);
        let sink = match name {
            Some(name) if context.raw == Raw::No => {
                Sink::ExactlyOnce(Box::new(ReportMails::new(smtp, wording, name, self, context)?))
            }
            name => Sink::AtLeastOnce(Box::new(RecordMails::new(smtp, wording, name, context)?)),
        };
        // The name leaves out what one changes to fix a refusal, so that the state stays.
        Ok(Built { default_name: "mail".into(), sink })
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities { is_whole: self.attach.is_some(), ..Default::default() }
    }

    fn distinction(&self) -> String {
        let what = self.attach.as_deref().or(self.subject.as_deref()).unwrap_or_default();
        format!("{} to {} {what:?}", at_server(Some(&self.url)), self.to.0.join(","))
    }
}
