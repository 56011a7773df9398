//! The names that sinks and stateful stages keep their state under. Their spelling never changes.

use crate::job_file::{JobConfig, SinkConfig, StageConfig};

/// The default names that more than one sink of the job, or more than one of its alerts, would have.
pub(super) fn shared_by_sinks(job: &JobConfig) -> Vec<String> {
    let shared = |sinks: Vec<&SinkConfig>, purpose: &str| -> Vec<String> {
        let unnamed = sinks.iter().filter(|config| config.name.is_none() && sinks.len() > 1);
        let built = unnamed.filter_map(|config| config.kind.settings.build(&job.context(None)).ok());
        let names: Vec<String> = built.map(|built| format!("{purpose}{}", built.default_name)).collect();
        names.iter().filter(|name| names.iter().filter(|other| other == name).count() > 1).cloned().collect()
    };
    [shared(job.sinks.iter().collect(), ""), shared(job.alerts.iter().map(|alert| &alert.sink).collect(), "alert ")]
        .concat()
}

/// The name under which a stateful stage keeps its state. It is numbered among its own `kind` alone, so that
/// adding another transform strands nothing. Where no other sink has that kind, it does not depend on its sink's
/// name, and so follows a fixed target.
pub(super) fn of_stage(job: &JobConfig, before: &[StageConfig], kind: &str, sink: Option<&str>) -> String {
    let is_same = |config: &StageConfig| config.name == kind;
    let is_shared = is_in_several_sinks(job, kind);
    let owner = sink.map(|sink| format!(" of {}", if is_shared { sink } else { "a sink" })).unwrap_or_default();
    format!("{kind} {}{owner}", 1 + before.iter().filter(|config| is_same(config)).count())
}

pub(super) fn is_in_several_sinks(job: &JobConfig, kind: &str) -> bool {
    job.sinks.iter().filter(|sink| sink.transforms.iter().any(|config| config.name == kind)).count() > 1
}
