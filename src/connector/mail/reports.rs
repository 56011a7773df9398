//! One mail for each file or poll, with its records attached.
//!
//! It takes the way of an exactly-once commit, with the whole mail as the receipt. No server can be asked whether it has
//! a mail, so recovery sends that one again, under the same `Message-ID`.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use chrono_tz::Tz;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Result};
use tidepoll_config::Context;
use tidepoll_format::WriteOptions;
use tidepoll_mail::{Attached, Outgoing, Smtp};
use tidepoll_record::Batch;
use tidepoll_store::Txn;
use tidepoll_store::codec::{decode, encode};
use tidepoll_volume::path;

use super::attachment::{AttachmentName, ReportFiles, format_of};
use super::settings::MailSink;
use super::wording::Wording;
use crate::connector::sink::{ExactlyOnceSink, Landing, Readiness, Recovery, Wholeness, Written};

pub struct ReportMails {
    smtp: Smtp,
    wording: Wording,
    name: AttachmentName,
    format: Arc<WriteOptions>,
    zone: Tz,
    /// There once it has a record.
    report: Option<Report>,
}

struct Report {
    subject: String,
    origin: String,
    /// Dead letters and a transform's results may come from several files.
    has_other_origins: bool,
    count: usize,
    files: ReportFiles,
}

impl ReportMails {
    pub fn new(
        smtp: Smtp,
        wording: Wording,
        name: AttachmentName,
        config: &MailSink,
        context: &Context,
    ) -> Result<Self> {
        let format = format_of(&name.today()?, &config.csv, context.time_zone)?;
        Ok(Self { smtp, wording, name, format, zone: context.time_zone, report: None })
    }

    async fn send(&mut self, receipt: &[u8]) -> Result<()> {
        let mail: Outgoing = decode(receipt)?;
        // The subject may hold a record's values, and a refusal may quote it.
        let subject = mail.subject.clone();
        let sent = self.smtp.send(mail, || vec![subject]).await;
        self.smtp.rest().await;
        sent
    }
}

#[async_trait]
impl ExactlyOnceSink for ReportMails {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        self.report = None;
        let Some(receipt) = recovery.intent else { return Ok(false) };
        match self.send(receipt).await {
            // The report is made anew, so that a change to the job or its input can help.
            Err(error) if error.class() == Class::BadRecord => Ok(false),
            sent => sent.map(|()| true),
        }
    }

    fn landing(&self, _batch: &Batch) -> Landing {
        Landing { wholeness: Wholeness::Whole, ..Landing::default() }
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        let mut report = match self.report.take() {
            Some(report) => report,
            None if records.is_empty() => return Ok(Written { taken: 0, rejected: None }),
            None => match self.wording.subject(batch, records.start) {
                Ok(subject) => Report {
                    subject,
                    origin: origin.into(),
                    has_other_origins: false,
                    count: 0,
                    files: ReportFiles::new(&self.format, self.zone),
                },
                Err(error) => return Ok(Written { taken: 0, rejected: Some(error) }),
            },
        };
        let batch = Arc::clone(batch);
        let (written, mut report) = blocking::run(move || Ok((report.files.write(&batch, records)?, report))).await?;
        report.count += written.taken;
        report.has_other_origins |= written.taken > 0 && report.origin != origin;
        self.report = (report.count > 0).then_some(report);
        Ok(written)
    }

    fn readiness(&self) -> Readiness {
        Readiness::Ready
    }

    async fn prepare(&mut self, _number: u64, _txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        let Some(Report { subject, origin, has_other_origins, count, files }) = self.report.take() else {
            return Ok(None);
        };
        let name = self.name.today()?;
        let about = serde_json::json!({ "name": name, "origin": origin, "count": count });
        let text = self.wording.text(about.to_string()).await.map_err(|error| error.with_class(Class::NeedsPerson))?;
        let plural = if count == 1 { "" } else { "s" };
        let others = if has_other_origins { " and others" } else { "" };
        let text = text.unwrap_or_else(|| format!("Attached: {count} record{plural} from {origin}{others}.\n"));
        let attached = |(number, content): (u64, Vec<u8>)| Attached {
            name: path::text(&path::numbered(name.as_bytes(), number)).into_owned(),
            content: content.into(),
        };
        let files = (0..).zip(blocking::run(move || files.finish()).await?).map(attached).collect();
        Ok(Some(encode(&Outgoing { id: fastrand::u128(..), subject, text, files })))
    }

    async fn publish(&mut self, receipt: &[u8]) -> Result<()> {
        self.send(receipt).await.map_err(|error| match error.class() {
            Class::BadRecord => error
                .with_class(Class::NeedsPerson)
                .with_help("no one record is at fault. If the report is too large, let `attach` end in .csv.gz"),
            _ => error,
        })
    }

    async fn abandon(&mut self) {
        self.report = None;
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        self.smtp.check().await.map(|()| Vec::new())
    }
}
