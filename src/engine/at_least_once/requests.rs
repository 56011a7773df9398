//! Makes the requests of an at-least-once lane, and their idempotency keys.
//!
//! The key of a request with several records covers them all, so its members are stored while it is in
//! open, and a later poll puts the same ones together again.

use std::collections::HashMap;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_store::codec::{pack, unpack};
use tidepoll_store::{Durability, KeyRange, Txn, keys};
use xxhash_rust::xxh3::xxh3_128;

use super::send_queue::Slot;
use crate::connector::sink::{Limits, Member, Request};
use crate::connector::source::hash_of_parts;
use crate::engine::pass::context::Pass;
use crate::engine::pass::mark_keys;
use crate::engine::pass::sink_batch::{SinkBatch, SinkRecord};
use crate::state::source::MAIN_SOURCE;

pub struct Requests {
    /// Covers the state, the job, the source, its generation and the sink. `None` if the sink takes no keys.
    seed: Option<u128>,
    /// Where requests in flight are stored, if they are.
    prefix: Option<Vec<u8>>,
    earlier: Vec<Earlier>,
    /// By a record's key: which of `earlier` held it.
    members: HashMap<u128, usize>,
}

/// A request that was in flight when an earlier poll ended.
struct Earlier {
    entry: Vec<u8>,
    /// How many of its records have not been read again.
    missing: usize,
}

fn seed(pass: &Pass<'_>, sink: &str, generation: u64) -> u128 {
    let owner = pass.claim.owner(sink);
    let named_source = pass.source.as_deref().filter(|name| *name != MAIN_SOURCE);
    let source = named_source.map(|name| format!("\0{name}")).unwrap_or_default();
    xxh3_128(format!("{}\0{}\0{generation}\0{sink}{source}", owner.state, owner.job).as_bytes())
}

/// The one in which the pipeline first sent something.
async fn held_generation(pass: &Pass<'_>) -> Result<u64> {
    let key = keys::named(keys::HELD_GENERATIONS, &pass.pipeline);
    if let Some(generation) = pass.scope.load(&key).await? {
        return Ok(generation);
    }
    let (mut txn, generation) = (Txn::default(), pass.claim.fence.generation);
    txn.save(key, &generation);
    // Were this lost with the power, a reset would change the keys of what has been sent.
    pass.commits.commit(txn, Durability::Synced).await.map(|()| generation)
}

impl Requests {
    pub fn new(pass: &Pass<'_>, sink: &str, limits: Limits) -> Self {
        let seed = limits.keyed.then(|| seed(pass, sink, pass.generation));
        let is_stored = limits.keyed && limits.whole_batches && limits.batch_size > 1;
        let prefix = is_stored.then(|| [&*pass.marks_prefix, &mark_keys::requests(sink)].concat());
        Self { seed, prefix, earlier: Vec::new(), members: HashMap::new() }
    }

    /// Comes before the first record.
    pub async fn load(&mut self, pass: &Pass<'_>, sink: &str) -> Result<()> {
        if self.seed.is_some() && pass.source.is_none() {
            self.seed = Some(seed(pass, sink, held_generation(pass).await?));
        }
        if let Some(prefix) = self.prefix.clone() {
            for (entry, value) in pass.scope.all(KeyRange::prefix(prefix)).await? {
                let keys: Vec<u128> = unpack(&value)?;
                self.members.extend(keys.iter().map(|&key| (key, self.earlier.len())));
                self.earlier.push(Earlier { entry, missing: keys.len() });
            }
        }
        Ok(())
    }

    /// The earlier request that a record, which has just been read, was in.
    pub fn earlier_request_of(&mut self, key: u128) -> Option<usize> {
        if self.members.is_empty() {
            return None;
        }
        let earlier = self.members.remove(&key)?;
        self.earlier[earlier].missing -= 1;
        Some(earlier)
    }

    pub fn lacks_members(&self, earlier: usize) -> bool {
        self.earlier[earlier].missing > 0
    }

    /// `txn` must be committed before the request is sent.
    pub fn make(&self, pass: &Pass<'_>, slots: &[&Slot], txn: &mut Txn) -> Request {
        let member = |slot: &&Slot| {
            let (batch, index) = (Arc::clone(&slot.work.batch), slot.sink_record().output.unwrap_or_default());
            Member { batch, index, key: slot.key }
        };
        let members: Vec<Member> = slots.iter().map(member).collect();
        let key = match members.as_slice() {
            [only] => only.key,
            _ if self.seed.is_none() => 0,
            _ => {
                let keys: Vec<[u8; 16]> = members.iter().map(|member| member.key.to_be_bytes()).collect();
                xxh3_128(keys.as_flattened())
            }
        };
        if let Some(earlier) = slots.first().and_then(|slot| slot.batching.earlier_request) {
            txn.delete(self.earlier[earlier].entry.as_slice());
        }
        if let Some(entry) = self.entry(key) {
            pass.note_marks_written();
            txn.put(entry, pack(&members.iter().map(|member| member.key).collect::<Vec<_>>()));
        }
        Request { members, key }
    }

    /// The request will not be sent again.
    pub fn forget(&self, request: &Request, txn: &mut Txn) {
        self.entry(request.key).into_iter().for_each(|entry| txn.delete(entry));
    }

    /// Has a record that blocks be tried alone from now on, so that no later one gets past it in the same request.
    pub fn set_apart(&self, member: &Member, txn: &mut Txn) {
        self.entry(member.key).into_iter().for_each(|entry| txn.put(entry, pack([member.key].as_slice())));
    }

    fn entry(&self, key: u128) -> Option<Vec<u8>> {
        Some([self.prefix.as_deref()?, &key.to_be_bytes()].concat())
    }

    /// A record's idempotency key.
    pub fn key_of(&self, work: &SinkBatch, sink_record: &SinkRecord) -> u128 {
        self.seed.map_or(0, |seed| {
            let id = work.records.chunk.record_id(sink_record.input);
            hash_of_parts(&[&seed.to_be_bytes(), &id.to_be_bytes(), &sink_record.part.to_be_bytes()])
        })
    }
}
