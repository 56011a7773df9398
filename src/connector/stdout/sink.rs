//! Standard output as a sink. A request is written in one piece, so the records of two jobs never mix.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};
use tidepoll_format::settings::{OutputFormat, WriteFormat};
use tidepoll_format::{Encoder, Stop, WriteOptions};
use tidepoll_record::Batch;

use super::settings::StdoutSink;
use crate::connector::sink::{Answer, AtLeastOnceSink, Built, Limits, Member, Request, Sink};

pub fn build(config: &StdoutSink, context: &Context) -> Result<Built> {
    let raw = context.raw != Raw::No;
    if config.format.is_some_and(|format| (format == OutputFormat::Raw) != raw) {
        return Err(Error::setting("format", "the source and the sink must both be raw, or neither")
            .with_help("remove the sink's format"));
    }
    let only_in_files = [
        ("format", config.format == Some(OutputFormat::Parquet), "Parquet cannot be streamed to stdout"),
        ("format", config.format == Some(OutputFormat::Xlsx), "a workbook cannot be streamed to stdout"),
        ("format", config.format == Some(OutputFormat::Fixed), "fixed width is written only to files"),
        ("csv.footer", config.csv.footer.is_some(), "stdout has no end at which a footer could stand"),
        ("csv.totals", !config.csv.totals.0.is_empty(), "stdout has no footer in which totals could stand"),
    ];
    if let Some((key, _, why)) = only_in_files.iter().find(|(_, is_set, _)| *is_set) {
        return Err(Error::setting(key, why).with_help("use a file sink"));
    }
    let format = config.format.filter(|_| !raw).unwrap_or(OutputFormat::Jsonl);
    let options = WriteOptions::new(&WriteFormat {
        format: Some(format),
        root: config.root.clone(),
        element: config.element.clone(),
        csv: config.csv.clone(),
        xml: config.xml.clone(),
        ..WriteFormat::default()
    })?;
    let sink = Stdout { format, raw, options, document: Arc::default() };
    Ok(Built { default_name: "stdout".into(), sink: Sink::AtLeastOnce(Box::new(sink)) })
}

struct Stdout {
    format: OutputFormat,
    raw: bool,
    options: Arc<WriteOptions>,
    /// The document being written: a poll's JSON array or XML, or the CSV rows under one header.
    document: Arc<Mutex<Option<Encoder>>>,
}

type Run = (Arc<Batch>, Range<usize>);

#[async_trait]
impl AtLeastOnceSink for Stdout {
    fn limits(&self) -> Limits {
        Limits { batch_size: if self.raw { 1 } else { 8192 }, whole_batches: false, keyed: false, concurrent: false }
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        let (runs, options, document) = (runs(&request.members), Arc::clone(&self.options), Arc::clone(&self.document));
        let may_reject = !matches!(self.format, OutputFormat::Json | OutputFormat::Jsonl);
        blocking::run(move || {
            // An encoder cannot take records back, so one that is thrown away meets a bad record first.
            if may_reject {
                encode(&mut None, &options, &runs)?;
            }
            let mut document = document.lock();
            encode(&mut document, &options, &runs).and_then(|bytes| print(&bytes)).inspect_err(|_| *document = None)
        })
        .await
        .map(|()| Answer::Accepted)
    }

    async fn rest(&self) -> Result<()> {
        if !matches!(self.format, OutputFormat::Json | OutputFormat::Xml) {
            return Ok(());
        }
        let Some(encoder) = self.document.lock().take() else { return Ok(()) };
        let mut end = Vec::new();
        encoder.finish(&mut end)?;
        blocking::run(move || print(&end)).await
    }

    async fn check(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

fn runs(members: &[Member]) -> Vec<Run> {
    let adjacent = |a: &Member, b: &Member| Arc::ptr_eq(&a.batch, &b.batch) && a.index + 1 == b.index;
    members.chunk_by(adjacent).map(|run| (Arc::clone(&run[0].batch), run[0].index..run[0].index + run.len())).collect()
}

fn encode(document: &mut Option<Encoder>, options: &Arc<WriteOptions>, runs: &[Run]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (batch, range) in runs {
        if let Some(part) = batch.as_file_part() {
            out.extend_from_slice(&part.data);
            continue;
        }
        let mut rest = range.clone();
        while !rest.is_empty() {
            let mut encoder = document.take().map_or_else(|| Encoder::new(options), Ok)?;
            let encoded = encoder.encode(batch, rest.clone(), None, &mut out)?;
            rest.start += encoded.taken;
            match encoded.stop {
                None => *document = Some(encoder),
                // Other fields need another header.
                Some(Stop::FileFull) => encoder.finish(&mut out)?,
                Some(Stop::Rejected(error)) => return Err(error),
            }
        }
    }
    Ok(out)
}

fn print(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::needs_person("nothing reads standard output any more")
            .with_help("start tidepoll again with a reader; to look at a few records, use `tidepoll preview`"),
        _ => Error::from(error).at("cannot write to standard output"),
    })
}
