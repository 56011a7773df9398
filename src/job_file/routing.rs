//! Refuses a `follows` or an `otherwise` that could not work.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::wording;

use super::job::{JobConfig, SinkConfig};

pub fn validate(job: &JobConfig) -> Result<()> {
    for (index, sink) in job.sinks.iter().enumerate() {
        let checked = check_follows(job, sink).and_then(|()| check_otherwise(job, sink));
        checked.map_err(|error| error.under(&format!("sink.{index}")))?;
    }
    if let Some(sink) = job.side_sinks().find(|sink| !sink.is_routed()) {
        let (key, path) = (if sink.otherwise { "otherwise" } else { "follows" }, &sink.kind.path);
        let table = path.split('.').next().unwrap_or(path);
        return Err(Error::setting(key, format!("`{key}` is for a [[sink]], not for [{table}]")).under(path));
    }
    Ok(())
}

fn check_follows(job: &JobConfig, sink: &SinkConfig) -> Result<()> {
    let Some(leader) = &sink.follows else { return Ok(()) };
    if job.leaders_of(sink).next().is_none() {
        let names: Vec<&str> = job.sinks.iter().filter_map(|sink| sink.name.as_deref()).collect();
        let help = match names.as_slice() {
            [] => format!("give the sink that it follows the key name = {leader:?}"),
            names => wording::choices(leader, names),
        };
        return Err(Error::setting("follows", format!("no sink has the name {leader:?}")).with_help(help));
    }
    if let Some(steps) = job.leaders_of(sink).position(|leader| std::ptr::eq(leader, sink)) {
        let circle = std::iter::once(sink).chain(job.leaders_of(sink).take(steps + 1));
        let circle: Vec<&str> = circle.filter_map(|sink| sink.name.as_deref()).collect();
        return Err(Error::setting(
            "follows",
            format!("sinks follow each other in a circle: {}", circle.join(" follows ")),
        )
        .with_help("remove `follows` from the one that is to get the records first"));
    }
    Ok(())
}

fn check_otherwise(job: &JobConfig, sink: &SinkConfig) -> Result<()> {
    if !sink.otherwise {
        return Ok(());
    }
    let refusal = |why: String, help: &str| Err(Error::setting("otherwise", why).with_help(help));
    let mut routed = job.sinks.iter().enumerate().filter(|(_, other)| other.is_routed()).peekable();
    if sink.follows.is_some() {
        refusal("a sink cannot have both `otherwise` and `follows`".into(), "remove one of them")
    } else if routed.peek().is_none() {
        refusal("`otherwise` needs another sink, whose filter drops some records".into(), "remove it, or add that sink")
    } else if let Some((index, other)) = routed.find(|(_, other)| other.route().is_empty()) {
        let name = other.name.as_ref().map_or_else(|| (index + 1).to_string(), |name| format!("{name:?}"));
        refusal(
            format!("this sink would never get a record: sink {name} has no filter, and so takes them all"),
            "give that sink a transform of type \"filter\", or remove `otherwise`",
        )
    } else {
        Ok(())
    }
}
