//! Sinks that follow another, their leader. The commit that records the leader's success also adds the record to a
//! log in the state, and a pipeline of its own feeds the followers from there.

mod log;
pub mod source;
pub mod writer;

/// The name of the pipeline that feeds the followers of the sink called `leader`, and of its scope.
pub fn pipeline_name(leader: &str) -> String {
    format!("the followers of {leader}")
}
