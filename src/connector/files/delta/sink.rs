//! The sink as the engine sees it. Its work is done on a blocking thread.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_delta::{Draft, Table};
use tidepoll_record::Batch;
use tidepoll_store::Txn;
use tidepoll_volume::settings::VolumeSettings;
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_128;

use super::plan::DeltaPlan;
use super::upkeep::Upkeep;
use super::writer::TableWriter;
use crate::connector::files::settings::FileSink;
use crate::connector::sink::{
    Built, ExactlyOnceSink, Expected, Landing, Owner, Readiness, Recovery, RedeliveryEffect, Sink, TableTarget,
    Wholeness, Written,
};
use crate::connector::table_context::TableContext;

pub fn build(volume: &dyn VolumeSettings, keys: &FileSink, context: &Context) -> Result<Built> {
    let plan = Arc::new(DeltaPlan::new(volume, keys, context)?);
    let default_name = format!("{}:{}", volume.protocol().type_name(), plan.place);
    let sink = DeltaSink { plan, context: None, writer: None };
    Ok(Built { default_name, sink: Sink::ExactlyOnce(Box::new(sink)) })
}

struct DeltaSink {
    plan: Arc<DeltaPlan>,
    context: Option<TableContext>,
    /// From `recover` until `abandon`. Only one thread at a time has it.
    writer: Option<Arc<Mutex<TableWriter>>>,
}

impl DeltaSink {
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut TableWriter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let writer = self.writer.clone().ok_or_else(|| Error::outage("the sink has not recovered"))?;
        blocking::run(move || work(&mut writer.lock())).await
    }

    /// For `check --connect`, which writes nothing.
    async fn with_draft<T: Send + 'static>(&self, work: impl FnOnce(Draft) -> Result<T> + Send + 'static) -> Result<T> {
        let plan = Arc::clone(&self.plan);
        blocking::run(move || {
            let mut table = Table::new(Arc::clone(&plan.folder));
            table.refresh()?;
            work(Draft::new(&table, &plan.writing)?)
        })
        .await
    }
}

#[async_trait]
impl ExactlyOnceSink for DeltaSink {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        self.abandon().await;
        let Owner { state, job, sink, .. } = recovery.owner;
        let upkeep = Upkeep {
            state: recovery.state.clone(),
            context: self.context.clone(),
            writer: format!("tidepoll-{:032x}", xxh3_128(format!("{state}\0{job}\0{sink}").as_bytes())),
            has_landed: recovery.landed > 0,
            runtime: Handle::current(),
        };
        self.writer = Some(Arc::new(Mutex::new(TableWriter::new(Arc::clone(&self.plan), upkeep))));
        let Some(receipt) = recovery.intent.map(<[u8]>::to_vec) else { return Ok(false) };
        self.work(move |writer| writer.land(&receipt, true)).await
    }

    fn landing(&self, batch: &Batch) -> Landing {
        let wholeness = match self.plan.replaces(batch) {
            true => Wholeness::Replacing,
            false if self.plan.is_whole => Wholeness::Whole,
            false => Wholeness::Parts,
        };
        Landing { wholeness, key_fields: self.plan.key_for(batch).to_vec(), ..Landing::default() }
    }

    fn expect(&mut self, batch: Expected) {
        if let Some(writer) = &self.writer {
            writer.lock().is_fragment |= batch.is_fragment;
        }
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, _origin: &str) -> Result<Written> {
        let batch = Arc::clone(batch);
        self.work(move |writer| writer.write(&batch, records)).await
    }

    async fn write_none(&mut self, batch: &Batch, was_filtered: bool) -> Result<()> {
        let batch = Arc::new(batch.clone());
        self.work(move |writer| writer.write_none(batch, was_filtered)).await
    }

    async fn cut(&mut self) -> Result<()> {
        self.work(TableWriter::cut).await
    }

    fn readiness(&self) -> Readiness {
        self.writer.as_ref().map_or(Readiness::Ready, |writer| writer.lock().readiness())
    }

    fn commit_every(&self) -> Option<Duration> {
        Some(self.plan.commit_every)
    }

    async fn prepare(&mut self, _number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        let (receipt, own) = self.work(TableWriter::prepare).await?;
        txn.merge(own);
        Ok(receipt)
    }

    async fn publish(&mut self, receipt: &[u8]) -> Result<()> {
        let receipt = receipt.to_vec();
        self.work(move |writer| writer.publish(&receipt)).await
    }

    async fn abandon(&mut self) {
        if let Some(writer) = self.writer.take() {
            // Its draft removes files as it goes.
            let _ = tokio::task::spawn_blocking(move || drop(writer)).await;
        }
    }

    fn rest(&mut self) {
        if let Some(writer) = &self.writer {
            writer.lock().is_fragment = false;
        }
        self.plan.folder.volume.rest();
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        self.with_draft(|_| Ok(Vec::new())).await
    }

    fn redelivery(&self) -> RedeliveryEffect {
        if self.plan.is_mirror() { RedeliveryEffect::ReplacesRows } else { RedeliveryEffect::Adds }
    }

    fn as_table(&mut self) -> Option<&mut dyn TableTarget> {
        Some(self)
    }
}

#[async_trait]
impl TableTarget for DeltaSink {
    fn set_context(&mut self, context: TableContext) {
        if let Some(writer) = &self.writer {
            writer.lock().upkeep.context = Some(context.clone());
        }
        self.context = Some(context);
    }

    async fn watch(&mut self) -> Result<Option<Error>> {
        self.work(TableWriter::watch).await
    }

    fn is_mirror(&self) -> bool {
        self.plan.is_mirror()
    }

    async fn check_records(&mut self, sample: &Batch) -> Result<Vec<String>> {
        let (key, sample) = (self.plan.key_for(sample).to_vec(), Arc::new(sample.clone()));
        let refusal = self.with_draft(move |draft| draft.try_records(&sample, &key)).await?;
        Ok(refusal
            .map(|error| format!("one of the first records would be bad: {}", error.message()))
            .into_iter()
            .collect())
    }
}
