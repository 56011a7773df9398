//! Keeps a sink's state with the sink when it is given a `name`, or loses or changes one. Its progress, its `{seq}`,
//! its checkpoint row and its idempotency keys all go by the name that it first had.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::lane::Lane;
use super::pipeline::Pipeline;
use super::{loads, shared_sinks};
use crate::connector::sink::SEQ;
use crate::connector::table_context::TableContext;
use crate::engine::exactly_once::intent::Intent;
use crate::engine::followers;

/// Sinks that have gone are remembered too, since they may return. Beyond this many, the oldest are forgotten.
const MAX_GONE: usize = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct KnownSink {
    label: String,
    /// As `Lane::default_names`.
    default_names: Vec<String>,
    kept_as: String,
    /// As `Lane::series`.
    #[serde(default)]
    series: Option<String>,
    /// Whether the job had it when it last ran.
    is_present: bool,
}

impl KnownSink {
    fn has_target_of(&self, lane: &Lane) -> bool {
        match self.default_names.last() {
            Some(fullest) => lane.default_names.last() == Some(fullest),
            None => lane.default_names.contains(&self.label),
        }
    }
}

/// Gives each lane the name that its state is kept under.
pub async fn follow(scope: &Scope, pipelines: &mut [Pipeline]) -> Result<()> {
    let stored: Vec<KnownSink> = scope.load(keys::SINK_NAMES).await?.unwrap_or_default();
    let (mut txn, mut unclaimed) = (Txn::default(), stored.clone());
    let present: Vec<String> =
        unclaimed.iter().filter(|known| known.is_present).map(|known| known.kept_as.clone()).collect();
    let mut lanes = shared_sinks::first_lanes(pipelines.iter_mut());
    let rules: [fn(&KnownSink, &Lane) -> bool; 3] = [
        |known, lane| known.label == lane.label && known.has_target_of(lane),
        KnownSink::has_target_of,
        |known, lane| known.label == lane.label,
    ];
    let (mut taken, mut found): (Vec<_>, _) =
        (unclaimed.iter().map(|known| known.kept_as.clone()).collect(), vec![None; lanes.len()]);
    for (is_present, fits) in [true, false].into_iter().flat_map(|is_present| rules.map(|fits| (is_present, fits))) {
        for (lane, kept_as) in lanes.iter().zip(&mut found).filter(|(_, kept_as)| kept_as.is_none()) {
            *kept_as = unclaimed
                .iter()
                .position(|known| known.is_present == is_present && fits(known, lane))
                .map(|at| unclaimed.remove(at).kept_as);
        }
    }
    let mut known = Vec::new();
    for (lane, kept_as) in lanes.iter_mut().zip(found) {
        let has_moved = kept_as.as_ref().is_none_or(|name| !present.contains(name));
        lane.name = kept_as.unwrap_or_else(|| unused(&lane.label, |name| taken.iter().any(|taken| taken == name)));
        if has_moved {
            continue_series(scope, lane, &unclaimed, &mut txn).await?;
        }
        taken.push(lane.name.clone());
        if lane.sink.as_table().is_some() && !present.is_empty() && !present.contains(&lane.name) {
            loads::note_missed(scope, &lane.name, &mut txn).await?;
        }
        let (label, default_names, kept_as) = (lane.label.clone(), lane.default_names.clone(), lane.name.clone());
        known.push(KnownSink { label, default_names, kept_as, series: lane.series.clone(), is_present: true });
    }
    name_stages(pipelines, &known);
    for gone in unclaimed.iter().filter(|gone| gone.is_present) {
        txn.clear(
            KeyRange::prefix(keys::named(keys::NOTICES, &TableContext::topic_of(&gone.kept_as))).under(keys::SOURCE),
        );
    }
    known.extend(unclaimed.into_iter().take(MAX_GONE).map(|gone| KnownSink { is_present: false, ..gone }));
    if stored != known {
        txn.save(keys::SINK_NAMES, &known);
    }
    scope.commit(txn, Durability::Logged).await
}

/// A sink without a `name` is a new one once its folder changes. Whoever gets its files still expects the next number.
///
/// The numbers of a commit that a crash has cut short count too: its files may be out, or will be if its sink returns.
async fn continue_series(scope: &Scope, lane: &mut Lane, gone: &[KnownSink], txn: &mut Txn) -> Result<()> {
    let key = |name: &str| [&keys::sink(name), SEQ].concat();
    let of_series = gone.iter().filter(|sink| sink.is_present && sink.series.is_some() && sink.series == lane.series);
    let mut last: Option<u64> = None;
    for name in of_series.map(|sink| sink.kept_as.clone()).chain([lane.name.clone()]).collect::<Vec<_>>() {
        let intent: Option<Intent> = scope.load(&Intent::key(&name)).await?;
        let pending = intent.as_ref().and_then(|intent| intent.own.value(&key(&name))).map(decode).transpose()?;
        last = last.max(pending).max(scope.load(&key(&name)).await?);
    }
    let Some(last) = last else { return Ok(()) };
    txn.save(key(&lane.name), &last);
    // Its own intent would otherwise put the earlier number back.
    if let Some(mut intent) = scope.load::<Intent>(&Intent::key(&lane.name)).await? {
        intent.own.save(key(&lane.name), &last);
        txn.save(Intent::key(&lane.name), &intent);
    }
    Ok(())
}

/// A stateful stage or a followers' log whose name holds a sink's goes by the name that the sink's state is kept under.
fn name_stages(pipelines: &mut [Pipeline], sinks: &[KnownSink]) {
    for name in pipelines.iter_mut().flat_map(Pipeline::steps).map(|step| step.name()) {
        let Some((stem, label)) = &name.named_after else { continue };
        if let Some(sink) = sinks.iter().find(|sink| sink.label == *label) {
            name.name = format!("{stem}{}", sink.kept_as);
        }
    }
    for at in 0..pipelines.len() {
        let Some((stem, label)) = pipelines[at].named_after.clone() else { continue };
        let Some(sink) = sinks.iter().find(|sink| sink.label == label) else { continue };
        let (given, name) = (format!("{stem}{label}"), format!("{stem}{}", sink.kept_as));
        pipelines[at].rename(&name);
        for lane in pipelines.iter_mut().flat_map(|pipeline| &mut pipeline.lanes) {
            if !lane.delivers && lane.label == given {
                (lane.name, lane.point) = (name.clone(), name.clone());
            } else if lane.delivers && followers::pipeline_name(&lane.label) == given {
                lane.followers = Some(name.clone());
            }
        }
    }
}

/// `name`, with as many `+` after it as make it new.
pub fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut name = name.to_owned();
    while is_taken(&name) {
        name.push('+');
    }
    name
}
