//! The folders, queues and tables through which jobs feed each other, or themselves.

use crate::connector::channel::Channel;
use crate::job_file::{JobConfig, SinkConfig};

/// Where a job may be fed by others, and where it may feed them.
#[derive(Default)]
pub struct Channels {
    pub read: Vec<Channel>,
    pub written: Vec<Channel>,
}

pub fn channels(job: &JobConfig) -> Channels {
    let (context, sinks) = (job.context(None), job.sinks.iter().chain(job.side_sinks()));
    let written = sinks.filter_map(|sink| sink.kind.settings.channel(&context)).collect();
    let sources = std::iter::once(&job.source.kind.settings).chain(job.joined_sources().map(|(_, own)| &own.settings));
    Channels { read: sources.filter_map(|source| source.channel(&context)).collect(), written }
}

/// For `check`: what is allowed, but is probably not meant.
pub fn warnings(job: &JobConfig) -> Vec<String> {
    let context = job.context(None);
    let warning = |sink: &SinkConfig| {
        let (leader, written) = (sink.follows.as_ref()?, sink.kind.settings.channel(&context)?);
        job.source.kind.settings.would_read_again(&context, &written).then(|| {
            format!(
                "the sink that follows {leader:?} writes to the source's own table. If that raises a row's watermark, the \
                 row is delivered again, without end. Give the source a `where` that leaves such rows out, such as \
                 \"remote_id is null\""
            )
        })
    };
    let mut warnings: Vec<String> = job.sinks.iter().filter_map(warning).collect();
    if let Some(holidays) = &job.holidays {
        warnings.extend(holidays.notice());
    }
    warnings
}
