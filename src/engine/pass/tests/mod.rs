mod tracker;

use std::ops::Range;
use std::sync::Arc;

use tidepoll_record::{Batch, DocumentBuilder};
use tidepoll_store::Txn;
use tokio::sync::Semaphore;

use super::chain::Lineage;
use super::item::{Body, Item, Records};
use crate::connector::source::{Chunk, Naming, Positions};

/// Sets the watermark to the number of places that have succeeded.
struct Counted(u64);

impl Positions for Counted {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        txn.set_watermark(&(self.0 + records.end as u64).to_string());
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: 0, version: 0, ordinal: self.0 + index as u64 }
    }
}

/// An item with one record for each of `places`.
pub fn records_at(places: Range<u64>) -> (Arc<Item>, Arc<Records>) {
    let mut documents = DocumentBuilder::default();
    places.clone().for_each(|place| documents.push(&place.to_string()));
    let batch = Arc::new(documents.finish());
    let chunk = Chunk { batch: Arc::clone(&batch), origin: "test".into(), positions: Arc::new(Counted(places.start)) };
    let (kept, reasons, faults, kept_by_lanes, taken, steps, steps_of_lanes) = Default::default();
    let lineage = Lineage::default();
    let records = Arc::new(Records {
        masks: Default::default(),
        chunk,
        len: batch.len(),
        batch,
        lineage,
        kept,
        reasons,
        faults,
        kept_by_lanes,
        taken,
        replay: None,
        steps,
        steps_of_lanes,
        head_starts: Default::default(),
        next: Default::default(),
    });
    records.taken.lock().all = true;
    let (body, room) = (Body::Records(Arc::clone(&records)), Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap());
    (Arc::new(Item { start: places.start, end: places.end, body, trail: Default::default(), _room: room }), records)
}
