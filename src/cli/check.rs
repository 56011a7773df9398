//! The `check` command. It needs the state only to store a refresh token, so it can run beside a daemon or before the first start.

use chrono::Utc;
use futures_util::{StreamExt, stream};
use tidepoll_base::error::{Class, Result};
use tidepoll_config::Schedule;

use super::exit::{FAILED, WRONG_USAGE};
use super::output::{self, print};
use super::places::Places;
use super::session::{self, Listing};
use crate::build::Finding;
use crate::job_file::{JobConfig, Selection};

const RUNS_SHOWN: usize = 3;
const JOBS_AT_ONCE: usize = 8;

pub async fn check(places: &Places, names: &[String], connect: bool) -> Result<u8> {
    let chosen = Selection(names.to_vec());
    let (_, mut roster) =
        session::roster(places, &chosen, if connect { Listing::Chosen } else { Listing::None }).await?;
    let mut status = session::complain_of(&roster);
    let plans = std::mem::take(&mut roster.plans).into_iter().filter(|(job, _)| roster.is_chosen(&job.name));
    let tried = |(job, plan): (JobConfig, crate::build::JobPlan)| async move {
        let findings = if connect { plan.check(&job).await } else { Vec::new() };
        (job, findings)
    };
    let mut checked = stream::iter(plans).map(tried).buffered(JOBS_AT_ONCE);
    while let Some((job, findings)) = checked.next().await {
        let is_sound = findings.iter().all(|finding| finding.result.is_ok());
        print(describe(&job, is_sound))?;
        crate::build::warnings(&job)
            .iter()
            .for_each(|warning| output::warn(format!("job \"{}\": {warning}", job.name)));
        for Finding { part, result } in findings {
            let place = format!("job \"{}\", {part}", job.name);
            match result {
                Ok(warnings) => {
                    print(format!("  {part}: reached"))?;
                    warnings.iter().for_each(|warning| output::warn(format!("{place}: {warning}")));
                }
                Err(error) => {
                    status = status.max(if error.class() == Class::Invalid { WRONG_USAGE } else { FAILED });
                    output::complain(&error.at(place));
                }
            }
        }
    }
    Ok(status)
}

fn describe(job: &JobConfig, is_sound: bool) -> String {
    let sinks: Vec<&str> = job.sinks.iter().map(|sink| sink.kind.name).collect();
    let verdict = if is_sound { "ok" } else { "failed" };
    let joined: String = job.joined_sources().map(|(_, own)| format!(" and {} \"{}\"", own.kind, own.name)).collect();
    let mut text =
        format!("{}: {verdict} ({}{joined} to {}; {})", job.name, job.source.kind.name, sinks.join(", "), job.schedule);
    if matches!(job.schedule, Schedule::Every(_))
        && job.sinks.iter().any(|sink| sink.kind.settings.capabilities().writes_empty)
    {
        let advice = "a cron `schedule` writes one at the times that a partner expects";
        output::warn(format!("job \"{}\": `write_empty` writes a file at every poll and start; {advice}", job.name));
    }
    if let Schedule::Cron(cron) = &job.schedule {
        let runs = std::iter::successors(cron.after(Utc::now()), |last| cron.after(*last)).take(RUNS_SHOWN);
        let runs: Vec<_> =
            runs.map(|run| run.with_timezone(&job.time_zone).format("%a %Y-%m-%d %H:%M:%S %Z").to_string()).collect();
        if runs.is_empty() {
            output::warn(format!("job \"{}\": all the times of its schedule have passed", job.name));
        }
        text.extend(runs.iter().map(|run| format!("\n  next: {run}")));
    }
    text
}
