//! What comes before the transforms of a sink with `otherwise`: it passes the records that every other sink's filters
//! drop. A record that fails on its way through those is that sink's bad record, and does not pass.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::Batch;

use super::output;
use super::transform::{Meta, Transform, Transformed};
use crate::state::carried::Change;

pub struct Otherwise {
    pub routes: Vec<Route>,
}

/// The way to one other sink.
pub struct Route {
    /// A copy of its transforms up to its last filter.
    pub transforms: Vec<Box<dyn Transform>>,
    /// Whether a filter goes by `$meta.deleted` alone. Any other may pass the delete of a row that it dropped, which has
    /// come here, so the delete must come here too.
    pub routes_deletes: bool,
}

#[async_trait]
impl Transform for Otherwise {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        let mut is_taken = vec![false; batch.len()];
        for route in self.routes.iter_mut().filter(|route| route.routes_deletes || !batch.is_deletes()) {
            // How many transforms each batch has been through, and the input that each of its records comes from.
            let mut work = vec![(0, Arc::clone(&batch), (0..batch.len()).collect::<Arc<[usize]>>())];
            while let Some((step, records, inputs)) = work.pop() {
                let Some(transform) = route.transforms.get_mut(step) else {
                    inputs.iter().for_each(|&input| is_taken[input] = true);
                    continue;
                };
                let traced = TracedMeta { of_inputs: Arc::clone(&meta), inputs: Arc::clone(&inputs) };
                let made = transform.apply(Arc::clone(&records), Arc::new(traced)).await?;
                made.faults.iter().for_each(|(index, _)| is_taken[inputs[*index]] = true);
                if let Some(stop) = made.stopped_at {
                    let rest: Vec<usize> = (stop..records.len()).collect();
                    work.push((step, Arc::new(records.select(&rest)), inputs[stop..].into()));
                }
                let input_of = |output| inputs[made.inputs.as_ref().map_or(output, |indexes| indexes[output])];
                work.push((step + 1, Arc::clone(&made.batch), (0..made.batch.len()).map(input_of).collect()));
            }
        }
        let left: Vec<usize> = (0..batch.len()).filter(|&input| !is_taken[input]).collect();
        Ok(output::transformed(Arc::new(batch.select(&left)), batch.len(), left, Vec::new()))
    }
}

struct TracedMeta {
    of_inputs: Arc<dyn Meta>,
    inputs: Arc<[usize]>,
}

impl Meta for TracedMeta {
    fn job(&self) -> &str {
        self.of_inputs.job()
    }

    fn origin(&self) -> &str {
        self.of_inputs.origin()
    }

    fn line(&self, index: usize) -> Option<u64> {
        self.of_inputs.line(self.inputs[index])
    }

    fn id(&self, index: usize) -> String {
        self.of_inputs.id(self.inputs[index])
    }

    fn identity(&self, index: usize) -> u128 {
        self.of_inputs.identity(self.inputs[index])
    }

    fn mail(&self, index: usize) -> Option<&Arc<str>> {
        self.of_inputs.mail(self.inputs[index])
    }

    fn above(&self, index: usize) -> Option<&Arc<str>> {
        self.of_inputs.above(self.inputs[index])
    }

    fn header(&self) -> &[String] {
        self.of_inputs.header()
    }

    fn reply(&self, index: usize) -> Option<&str> {
        self.of_inputs.reply(self.inputs[index])
    }

    fn change(&self, index: usize) -> Option<Change> {
        self.of_inputs.change(self.inputs[index])
    }

    fn starts_record(&self, index: usize) -> bool {
        index > 0 && self.inputs[index] != self.inputs[index - 1]
    }
}
