//! Runs a list of transforms, and traces each output and each fault back to its input.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::item::{key_in, record_id};
use crate::connector::source::Chunk;
use crate::error::{Error, Result};
use crate::record::Batch;
use crate::stage::{Meta, Transform};

/// For each output, the index of its input.
#[derive(Clone, Default)]
pub struct Lineage(Option<Arc<[usize]>>);

impl Lineage {
    #[inline]
    pub fn input(&self, output: usize) -> usize {
        self.0.as_ref().map_or(output, |inputs| inputs[output])
    }

    /// How many of `outputs` outputs come from inputs before `input`.
    pub fn outputs_before(&self, input: usize, outputs: usize) -> usize {
        self.0.as_ref().map_or(input.min(outputs), |inputs| inputs.partition_point(|&earlier| earlier < input))
    }

    /// Through `later` and then through this.
    pub fn then(&self, later: &Self) -> Self {
        match (&self.0, &later.0) {
            (Some(_), Some(inputs)) => Self(Some(inputs.iter().map(|&middle| self.input(middle)).collect())),
            (first, second) => Self(first.clone().or_else(|| second.clone())),
        }
    }
}

pub struct Shaped {
    pub batch: Arc<Batch>,
    pub lineage: Lineage,
    /// By record of the chunk. An input fails as a whole, so any outputs that it has are to be ignored.
    pub faults: BTreeMap<usize, Fault>,
}

#[derive(Clone)]
pub struct Fault {
    pub error: Error,
    /// The ordering key, if the record had it when it failed.
    pub key: Option<u64>,
}

/// `batch` is `chunk`'s, or was made from it as `from_chunk` says. The result's lineage leads to `batch`.
pub async fn apply(
    transforms: &mut [Box<dyn Transform>],
    job: &Arc<str>,
    ordering_key: Option<&str>,
    chunk: &Chunk,
    batch: &Arc<Batch>,
    from_chunk: &Lineage,
) -> Result<Shaped> {
    let mut shaped = Shaped { batch: Arc::clone(batch), lineage: Lineage::default(), faults: BTreeMap::new() };
    for transform in transforms {
        let lineage = from_chunk.then(&shaped.lineage);
        let meta = ChunkMeta { job: Arc::clone(job), chunk: chunk.clone(), lineage: lineage.clone() };
        let done = transform.apply(Arc::clone(&shaped.batch), Arc::new(meta)).await?;
        for (index, error) in done.faults {
            let key = ordering_key.and_then(|field| key_in(&shaped.batch, index, field));
            shaped.faults.entry(lineage.input(index)).or_insert(Fault { error, key });
        }
        shaped.batch = done.batch;
        shaped.lineage = shaped.lineage.then(&Lineage(done.inputs.map(Arc::from)));
    }
    Ok(shaped)
}

struct ChunkMeta {
    job: Arc<str>,
    chunk: Chunk,
    lineage: Lineage,
}

impl Meta for ChunkMeta {
    fn job(&self) -> &str {
        &self.job
    }

    fn origin(&self) -> &str {
        &self.chunk.origin
    }

    fn line(&self, index: usize) -> Option<u64> {
        self.chunk.batch.line(self.lineage.input(index))
    }

    fn id(&self, index: usize) -> String {
        format!("{:032x}", record_id(&self.chunk, self.lineage.input(index)))
    }
}
