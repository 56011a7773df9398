//! Lets several pipelines write to one sink or stored stage. Each has a lane of its own for it, under the same label.
//!
//! Those lanes keep their state under one name, and take turns: each recovers before its pass, as after a restart, and lets go
//! after it. Failures, marks and dead letters stay with the lane, so a record of one source never holds up another source.

use std::collections::{HashMap, HashSet};

use super::lane::Lane;
use super::pipeline::Pipeline;

/// The first lane to each of the sinks of `pipelines`. Stages are left out.
pub fn first_lanes<'a>(pipelines: impl Iterator<Item = &'a mut Pipeline>) -> Vec<&'a mut Lane> {
    let (lanes, mut labels) = (pipelines.flat_map(|pipeline| &mut pipeline.lanes), HashSet::new());
    lanes.filter(|lane| lane.delivers && labels.insert(lane.label.clone())).collect()
}

/// Notes which lanes share their sink or stage, and gives them the names that the first of them has got.
pub fn link(pipelines: &mut [Pipeline]) {
    let mut firsts = HashMap::<_, &mut Lane>::new();
    for lane in pipelines.iter_mut().flat_map(|pipeline| &mut pipeline.lanes) {
        let sink = (lane.delivers, lane.label.clone());
        if let Some(first) = firsts.get_mut(&sink) {
            (lane.name, lane.point) = (first.name.clone(), first.point.clone());
            (lane.is_shared, first.is_shared) = (true, true);
        } else {
            firsts.insert(sink, lane);
        }
    }
}
