//! Whether a `changes` transform fits its job: it must be given whole sets, and all that follows it must take deletes.

use tidepoll_base::error::{Error, Result};

use super::parts::stage;
use crate::job_file::{JobConfig, SinkConfig, StageConfig};
use crate::stage::Stage;

pub(super) fn check(job: &JobConfig) -> Result<()> {
    for (index, sink) in job.sinks.iter().enumerate() {
        let of_job = job.transforms.iter().enumerate().map(|(n, config)| (format!("transform.{n}"), config));
        let own = sink.transforms.iter().enumerate().map(|(n, config)| (format!("sink.{index}.transform.{n}"), config));
        let way: Vec<(String, &StageConfig)> = of_job.chain(own).collect();
        let Some(at) = way.iter().position(|(_, config)| config.settings.capabilities().compares_sets) else {
            continue;
        };
        check_source(job)?;
        if sink.follows.is_some() && at >= job.transforms.len() {
            let why = "`changes` needs all the records of each file or poll, but a sink that follows another gets them as that \
                       one succeeds";
            return Err(Error::setting(&way[at].0, why).with_help("put `changes` among the job's transforms"));
        }
        check_before(job, &way[..at])?;
        check_contracts(way.get(at + 1..job.transforms.len()).unwrap_or_default())?;
        check_after(sink, index, &way[at + 1..])?;
    }
    Ok(())
}

fn check_source(job: &JobConfig) -> Result<()> {
    let source = job.source.kind.settings.capabilities();
    if source.gives_whole_sets && !source.is_outbox {
        return Ok(());
    }
    let needs = "`changes` needs all the records in each file or poll";
    Err(match source.only_news_by {
        Some((key, way_out)) => {
            let why = format!("{needs}, but because of `{key}` this source gives only what is new");
            Error::setting(&format!("source.{key}"), why).with_help(way_out)
        }
        None => {
            let why = format!("{needs}, but a source of `type` {} gives only what is new", job.source.kind.name);
            Error::setting("source.type", why).with_help("read whole files, or a table or an API without a watermark")
        }
    })
}

fn check_before(job: &JobConfig, before: &[(String, &StageConfig)]) -> Result<()> {
    let keeps_state =
        |config: &StageConfig| matches!(stage(config, &job.context(None)), Ok(Stage::Step(_) | Stage::Stateful(_)));
    let Some((place, config)) = before.iter().find(|(_, config)| keeps_state(config)) else { return Ok(()) };
    let why = format!(
        "`changes` needs all the records of each file or poll, but the `{}` before it keeps state, and passes on only some at a time",
        config.name
    );
    Err(Error::setting(place, why)
        .with_help("remove it, or have one job write its results to files, and a second compare those"))
}

/// `after` are the job's own transforms behind `changes`.
fn check_contracts(after: &[(String, &StageConfig)]) -> Result<()> {
    let Some((place, config)) = after.iter().find(|(_, config)| config.settings.capabilities().only_rejects) else {
        return Ok(());
    };
    let why = format!(
        "behind `changes`, `{}` comes too late: a record whose key is damaged would be rejected, and its row deleted",
        config.name
    );
    Err(Error::setting(place, why)
        .with_help("put it before `changes`; to check only what a sink gets, put it among that sink's own transforms"))
}

fn check_after(sink: &SinkConfig, index: usize, after: &[(String, &StageConfig)]) -> Result<()> {
    const DROP_THEM: &str = "drop them first, with a `filter` on `$meta.deleted | not`";
    let (own, mut may_have_deletes) = (sink.kind.settings.capabilities(), true);
    for (place, config) in after {
        let capabilities = config.settings.capabilities();
        if capabilities.compares_sets {
            let why =
                "`changes` needs all the records of each file or poll, but an earlier `changes` passes on only some";
            return Err(Error::setting(place, why).with_help("remove one of them"));
        } else if capabilities.refuses_deletes && may_have_deletes {
            let why = format!("`changes` delivers deletes, which a `{}` transform cannot take", config.name);
            return Err(Error::setting(place, why).with_help(DROP_THEM));
        } else if capabilities.is_filter && !capabilities.routes_deletes && own.is_mirror {
            let why = "a mirror must delete the rows that a filter drops, and `changes` gives no delete for those that are \
                       dropped after it";
            return Err(Error::setting(place, why).with_help("put the filter before `changes`"));
        }
        may_have_deletes &= !capabilities.judges_deletes;
    }
    if own.refuses_deletes && !own.replaces && may_have_deletes {
        let why = "`changes` delivers deletes, which a sink that only inserts rows cannot take";
        return Err(Error::setting(&format!("sink.{index}.mode"), why).with_help(format!(
            "give the sink the mode mirror (for SQL, also history, upsert or update), or {DROP_THEM}"
        )));
    }
    Ok(())
}
