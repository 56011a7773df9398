//! Watches `expect`, and says once that a job is late and once that it has recovered.

use chrono::{DateTime, Utc};
use tidepoll_base::error::Result;
use tidepoll_config::Expect;

use crate::control::Entry;
use crate::control::expectation::{Expectation, Standing};
use crate::engine::{Event, Job};

pub struct Lateness {
    expect: Expect,
    known: Expectation,
    last_delivery: Option<DateTime<Utc>>,
    standing: Standing,
    /// Whether a delivery has come since the last review.
    has_delivered: bool,
}

impl Lateness {
    /// `None` if the job expects nothing.
    pub async fn load(entry: &Entry) -> Result<Option<Self>> {
        let Some(expect) = entry.config()?.expect.clone() else { return Ok(None) };
        let known = match Expectation::load(&entry.state).await? {
            Some(known) if known.is_strict == expect.is_strict() => known,
            earlier => {
                let is_announced = earlier.is_some_and(|earlier| earlier.is_announced);
                let first = Expectation { since: Utc::now(), is_announced, is_strict: expect.is_strict() };
                first.store(&entry.state).await.map(|()| first)?
            }
        };
        let last_delivery = entry.state.stored().await?.report.last_delivery;
        Ok(Some(Self {
            standing: known.standing(&entry.state, &expect, last_delivery).await?,
            expect,
            known,
            last_delivery,
            has_delivered: false,
        }))
    }

    /// After a poll that has read something.
    pub async fn note_poll(&mut self, entry: &Entry, has_delivered: bool) -> Result<()> {
        self.last_delivery = has_delivered.then(Utc::now).or(self.last_delivery);
        let standing = self.known.standing(&entry.state, &self.expect, self.last_delivery).await?;
        self.has_delivered |= std::mem::replace(&mut self.standing, standing).last != standing.last;
        Ok(())
    }

    /// When to review again.
    pub fn next_review(&self) -> Option<DateTime<Utc>> {
        self.standing.deadline.filter(|_| !self.known.is_announced)
    }

    pub async fn review(&mut self, entry: &Entry, job: &mut Job) {
        let has_delivered = std::mem::take(&mut self.has_delivered);
        let missed = self.standing.lateness();
        let (event, message) = match (self.known.is_announced, &missed) {
            (false, Some(message)) => (Event::Late, message.clone()),
            (true, _) if has_delivered || missed.is_none() => (Event::Recovered, "it is no longer late".to_owned()),
            _ => return,
        };
        self.known.is_announced = event == Event::Late;
        if self.known.is_announced {
            tracing::warn!(job = entry.name(), "late: {message}");
        } else {
            tracing::info!(job = entry.name(), "{message}");
        }
        if let Some(live) = &entry.live {
            job.alert(event, &message, &live.retired).await;
        }
        if let Err(error) = self.known.store(&entry.state).await {
            tracing::debug!(job = entry.name(), "this alert may be repeated after a restart: {error}");
        }
    }
}
