//! A stage that gives the outputs of a record at once. Each output remembers its input.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use super::off_thread;
use super::step::Step;
use crate::connector::source::Arrival;
use crate::state::carried::Change;

#[async_trait]
pub trait Transform: Send {
    /// The same input must give the same outputs, as far as that lies with the transform. An `Err`
    /// is no record's fault, and ends the poll. A batch is never a `raw` file's.
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed>;

    /// `Some` if it only computes.
    fn as_pure(&self) -> Option<&Arc<dyn PureTransform>> {
        None
    }

    /// `Some` if it keeps state.
    fn as_step(&mut self) -> Option<&mut dyn Step> {
        None
    }

    /// For the preview of a stateful stage, once the input has ended: what it still holds.
    fn finish(&mut self) -> Result<Option<Batch>> {
        Ok(None)
    }

    /// For `check --connect`.
    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// A transform that neither waits nor keeps state, so that several workers may run it at once, on batches in any order.
pub trait PureTransform: Send + Sync + 'static {
    /// As `Transform::apply`.
    fn run(&self, batch: &Arc<Batch>, meta: &dyn Meta) -> Result<Transformed>;

    /// Whether `run` would do no work for each record, and so needs no other thread.
    fn is_instant(&self, _batch: &Batch) -> bool {
        false
    }

    /// `Some` if no dead letter or error behind it may show a record as it was before.
    fn as_mask(&self) -> Option<&Masking> {
        None
    }
}

/// What the engine knows of a mask.
#[derive(Clone)]
pub struct Masking {
    /// Changes with its fields, methods and key. Dead letters store it.
    pub id: u64,
    pub fields: Arc<[String]>,
}

#[async_trait]
impl Transform for Arc<dyn PureTransform> {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        if self.is_instant(&batch) {
            return self.run(&batch, meta.as_ref());
        }
        let transform = Arc::clone(self);
        off_thread::compute(batch.size_bytes(), move || transform.run(&batch, meta.as_ref())).await
    }

    fn as_pure(&self) -> Option<&Arc<dyn PureTransform>> {
        Some(self)
    }
}

/// `$meta`, by index in the batch that the transform was given. Each value is worked out when asked for.
pub trait Meta: Send + Sync {
    fn job(&self) -> &str;
    fn origin(&self) -> &str;
    /// The lines above the header of the file.
    fn header(&self) -> &[String] {
        &[]
    }
    /// In a file of several layouts: the latest line of each that is no record, as JSON.
    fn above(&self, _index: usize) -> Option<&Arc<str>> {
        None
    }
    /// For an attachment: its message's sender, subject and date, as JSON.
    fn mail(&self, _index: usize) -> Option<&Arc<str>> {
        None
    }
    fn line(&self, index: usize) -> Option<u64>;
    fn id(&self, index: usize) -> String;
    /// What `uuid` is made of. Unlike `id`, it differs between jobs, and between the records that one was split into.
    fn identity(&self, index: usize) -> u128 {
        xxhash_rust::xxh3::xxh3_128(self.id(index).as_bytes())
    }
    /// For a sink that follows another: what that one's target said of the record, as JSON.
    fn reply(&self, _index: usize) -> Option<&str> {
        None
    }
    /// For a record that comes from `changes`.
    fn change(&self, _index: usize) -> Option<Change> {
        None
    }
    /// As the step with this name is to take it.
    fn arrival(&self, _index: usize, _step: &str) -> Arrival {
        Arrival::New
    }
    /// As `Chunk::source_hash`.
    fn source_hash(&self, _index: usize) -> u64 {
        0
    }
    /// For a dead letter that has been through its transforms: the key under which this step had passed it.
    fn step_key(&self, _index: usize, _step: &str) -> Option<u128> {
        None
    }
    /// Whether it comes from another source record than the one before it. A transform may stop only there.
    fn starts_record(&self, index: usize) -> bool;
}

pub struct Transformed {
    pub batch: Arc<Batch>,
    /// For each output its input, never falling. `None` if output n comes from input n, for every input.
    pub inputs: Option<Vec<usize>>,
    /// The inputs that are bad records, in order. They have no output.
    pub faults: Vec<(usize, Error)>,
    /// The input before which it stopped, because its output had grown large. It is given the rest again.
    pub stopped_at: Option<usize>,
}
