//! Decides, before a poll's scan begins, which rows it reads and how far it settles.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use chrono::{NaiveDateTime, SubsecRound, TimeDelta, Utc};
use tidepoll_base::error::{Error, Result};
use tidepoll_database::{Database, Type, Value};
use tidepoll_store::codec::unpack;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::fetch::Stretch;
use super::layout::Layout;
use super::scale::{Scale, end_of_tie, time_value};
use super::settling::{Moment, Settling, micros};
use super::stored::{Edge, SEEN, SETTLING, SWEPT, Settled, UNCHANGED};

/// A backfill keeps this many of the newest rows unsettled. So does a reset to `now`.
pub const TAIL_ROWS: usize = 10_000;
/// Later polls are more patient, since a burst of rows may come at any time.
const LATER_TAIL_ROWS: usize = 100_000;
/// Of a backlog that settles in one poll, this many of the newest rows are watched for late ones: at first, and later.
pub const FIRST_WATCHED_ROWS: usize = 100_000;
const LATER_WATCHED_ROWS: usize = 1_000_000;
/// How long a large backlog waits for the transactions that could reach into it. If they last longer,
/// all of it goes through the seen map.
const BACKLOG_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ScanPlan {
    pub stretches: Vec<Stretch>,
    /// What holds once the stretch that settles has succeeded.
    pub goal: Option<Settled>,
    /// The highest watermark, and the highest that is not from the future.
    pub top: Option<Value>,
    pub present: Option<Value>,
    /// A watermark above this is from the future, and is not shown as the watermark.
    pub last_shown: Option<Value>,
    /// The rows up to this watermark are too far back in a backlog to be watched one by one.
    pub old_through: Option<Value>,
    /// What keeps the watermark from settling.
    pub holder: Option<String>,
}

impl ScanPlan {
    /// Whether no row past `edge` waits to settle, other than those that tie with it.
    pub fn has_settled(&self, edge: &Edge) -> bool {
        self.top.is_none() || (self.present == self.top && edge.first() == self.top.as_ref())
    }
}

pub struct Survey<'a> {
    pub database: &'a mut Database,
    pub layout: &'a Layout,
    pub state: &'a Scope,
}

/// The watermarks that are there at one moment.
pub struct Heights {
    pub top: Value,
    pub present: Option<Value>,
    /// The database's clock, for a time.
    pub clock: Option<NaiveDateTime>,
}

impl Survey<'_> {
    pub async fn plan(&mut self, settled: &Settled) -> Result<ScanPlan> {
        let (layout, edge) = (self.layout, &settled.edge);
        let Some((term, scale)) = &layout.watermark else {
            let settles = !layout.settings.deletes;
            return Ok(ScanPlan {
                stretches: vec![Stretch { from: edge.clone(), until: String::new(), settles }],
                ..ScanPlan::default()
            });
        };
        let Some(heights) = self.heights(edge).await? else { return Ok(ScanPlan::default()) };
        // A column without a zone may be kept in any of them.
        let slack = TimeDelta::hours(if term.kind == Type::Zoned { 0 } else { 26 });
        let last_shown = heights.clock.map(|clock| time_value(clock + slack, &term.kind)).or(heights.present.clone());
        let mut plan = ScanPlan {
            top: Some(heights.top.clone()),
            present: heights.present.clone(),
            last_shown,
            ..ScanPlan::default()
        };
        // An outbox never settles: whatever is in it has not been delivered.
        let target =
            if layout.settings.deletes { None } else { self.target(settled, &heights, &mut plan.holder).await? };
        if let Some(counter) = layout.catalog.counter.as_ref().filter(|_| layout.catalog.is_id)
            && plan.present != plan.top
            && !layout.settings.deletes
        {
            plan.holder = Some(format!("IDs up to {}, which are ahead of {}", heights.top, counter.name));
        }
        if let Some((target, watermark)) = target.as_ref().and_then(|target| Some((target, target.first()?))) {
            let until = layout.compare(if matches!(target, Edge::From(_)) { "<" } else { "<=" }, watermark);
            let mut goal = Settled { edge: target.clone(), ..settled.clone() };
            if layout.catalog.table.is_none() {
                goal.bound = layout.highest(self.database, &[&until], 0).await?.or(goal.bound);
            }
            if *scale != Scale::Opaque && layout.settings.compare.is_none() {
                let watched = if settled.is_backfill { FIRST_WATCHED_ROWS } else { LATER_WATCHED_ROWS };
                plan.old_through = layout.highest(self.database, &[&layout.past(edge), &until], watched).await?;
            }
            plan.stretches.push(Stretch { from: edge.clone(), until, settles: true });
            plan.goal = Some(goal);
        }
        // Rows that come during the scan are left to the next poll, so that this one ends.
        let until = layout.compare("<=", &heights.top);
        plan.stretches.push(Stretch { from: target.unwrap_or_else(|| edge.clone()), until, settles: false });
        if *scale == Scale::Opaque {
            self.sweep(edge).await?;
        }
        Ok(plan)
    }

    /// For windows: the time before which no row can appear once a scan that is planned after this has ended. It moves
    /// with the database's clock, rows or none. `None` unless the watermark is a time.
    pub async fn settled_micros(&mut self, settling: &mut Settling) -> Result<Option<i64>> {
        let Some((term, Scale::Time)) = &self.layout.watermark else { return Ok(None) };
        let clock = self.database.clock(&term.kind).await?;
        let sampled = settling.next_moment(Utc::now().timestamp_micros());
        self.list(settling, sampled).await?;
        let closed = self.closed_before(Some(clock), settling, sampled);
        // Rows with today's date may come all day.
        let closed = closed.map(|time| if term.kind == Type::Date { time.date().into() } else { time });
        Ok(Some(closed.map_or(i64::MIN, |time| time.and_utc().timestamp_micros())))
    }

    /// `None` if no row lies past `edge`.
    pub async fn heights(&mut self, edge: &Edge) -> Result<Option<Heights>> {
        let (layout, past) = (self.layout, self.layout.past(edge));
        let Some((term, scale)) = &layout.watermark else { return Ok(None) };
        let Some(top) = layout.highest(self.database, &[&past], 0).await? else { return Ok(None) };
        if *scale == Scale::Number && !matches!(top, Value::Number(_)) {
            return Err(Error::needs_person(format!("{} holds \"{top}\", which sorts after every number", term.name))
                .with_help("fix that row, or leave it out with `where`"));
        }
        let mut clock = None;
        let ceiling = if *scale == Scale::Time {
            let now = self.database.clock(&term.kind).await?;
            Some(("<=", time_value(*clock.insert(self.comparable(now)), &term.kind)))
        } else if let Some((sql, operator)) = layout.catalog.counter.as_ref().and_then(|it| it.ceiling.as_ref()) {
            // An ID that someone typed may be far ahead of its sequence.
            let rows = self.database.rows(sql).await?;
            Some((*operator, layout.value(&rows, 0, 0, term)?)).filter(|(_, ceiling)| *ceiling != Value::Null)
        } else {
            None
        };
        let present = match ceiling {
            Some((operator, ceiling)) if scale.order(&top) >= scale.order(&ceiling) => {
                layout.highest(self.database, &[&past, &layout.compare(operator, &ceiling)], 0).await?
            }
            _ => Some(top.clone()),
        };
        Ok(Some(Heights { top, present, clock }))
    }

    /// The edge that this scan can move to, if any.
    async fn target(
        &mut self,
        settled: &Settled,
        heights: &Heights,
        holder: &mut Option<String>,
    ) -> Result<Option<Edge>> {
        let (layout, edge) = (self.layout, &settled.edge);
        let Some(newest) = &heights.present else { return Ok(None) };
        if edge.first() == Some(newest) && (heights.clock.is_none() || !self.is_crowded(newest).await?) {
            return Ok(None);
        }
        let stored: Settling = self.state.load(SETTLING).await?.unwrap_or_default();
        let mut settling = stored.clone();
        let sampled = settling.next_moment(Utc::now().timestamp_micros());
        if let Some(present) = &heights.present {
            settling.sample(sampled, present);
        }
        *holder = self.list(&mut settling, sampled).await?;

        let above = |watermark: Option<&Value>| {
            watermark.map_or_else(|| layout.past(&Edge::Start), |watermark| layout.compare(">", watermark))
        };
        let mut target = None;
        if let Some(ripe) = settling.ripe(layout.lookback()) {
            target = layout.highest(self.database, &[&above(edge.first()), &layout.compare("<=", &ripe)], 0).await?;
        }
        let rest = above(target.as_ref().or(edge.first()));
        let tail_rows = if settled.is_backfill { TAIL_ROWS } else { LATER_TAIL_ROWS };
        let tail = layout.highest(self.database, &[&rest, &layout.compare("<=", newest)], tail_rows).await?;
        let waiting = Instant::now();
        while tail.is_some()
            && settling.reach() < sampled
            && waiting.elapsed() < BACKLOG_WAIT
            && !self.state.is_preview()
        {
            tokio::time::sleep(Duration::from_millis(20).max(waiting.elapsed() / 4)).await;
            let now = settling.next_moment(Utc::now().timestamp_micros());
            *holder = self.list(&mut settling, now).await?;
        }
        let closed = self.closed_before(heights.clock, &settling, sampled);
        match (tail, closed) {
            (Some(tail), Some(closed)) => {
                let (in_tail, closed) =
                    (layout.compare("<=", &tail), layout.compare("<=", &time_value(closed, &layout.order[0].kind)));
                target = layout.highest(self.database, &[&rest, &in_tail, &closed], 0).await?.or(target);
            }
            (Some(tail), None) if heights.clock.is_none() && settling.reach() >= sampled => target = Some(tail),
            _ => {}
        }
        if settling.differs_from(&stored) {
            let mut txn = Txn::default();
            txn.save(SETTLING, &settling);
            self.state.commit(txn, Durability::Logged).await?;
        }

        // Ties stay in the seen map, unless they are a crowd and the clock has left their time behind.
        if let Some(watermark) = target.as_ref().or(edge.first())
            && closed.zip(end_of_tie(watermark)).is_some_and(|(closed, end)| end <= closed)
            && (target.is_some() || *edge != Edge::After(vec![watermark.clone()]))
            && self.is_crowded(watermark).await?
        {
            return Ok(Some(Edge::After(vec![watermark.clone()])));
        }
        Ok(target.map(Edge::From))
    }

    /// Says what keeps the watermark from settling, if anything has for longer than a poll.
    async fn list(&mut self, settling: &mut Settling, now: Moment) -> Result<Option<String>> {
        Ok(match self.database.open_transactions(&self.layout.catalog.visibility).await? {
            Some(open) => settling.list(now, &open).map(|open| open.label.clone()),
            None => Some("another client, which reads innodb_trx so often that it is never refreshed".into()),
        })
    }

    /// For a time: the reading of the database's clock before which no row can appear any more.
    fn closed_before(
        &self,
        clock: Option<NaiveDateTime>,
        settling: &Settling,
        sampled: Moment,
    ) -> Option<NaiveDateTime> {
        let held = sampled.checked_sub(settling.reach())?.max(0);
        // A local clock may have jumped forward since an open transaction began.
        let is_local = self.layout.order[0].kind != Type::Zoned;
        let jump = TimeDelta::hours((held > 0 && is_local).into());
        let back = TimeDelta::microseconds(held.checked_add(micros(self.layout.lookback()))?);
        clock?.checked_sub_signed(back)?.checked_sub_signed(jump).map(|time| self.comparable(time))
    }

    /// Without the decimals that a column might refuse.
    fn comparable(&self, time: NaiveDateTime) -> NaiveDateTime {
        self.layout.dialect.clock.as_ref().map_or(time, |clock| time.trunc_subsecs(clock.digits))
    }

    async fn is_crowded(&mut self, watermark: &Value) -> Result<bool> {
        Ok(self.layout.highest(self.database, &[&self.layout.compare("=", watermark)], TAIL_ROWS).await?.is_some())
    }

    /// Trims the seen map of an opaque watermark, by asking which of its watermarks are still past `edge`.
    async fn sweep(&mut self, edge: &Edge) -> Result<()> {
        let (layout, term) = (self.layout, &self.layout.order[0]);
        let Some(lowest) = edge.first() else { return Ok(()) };
        if self.state.load::<Edge>(SWEPT).await?.as_ref() == Some(edge) {
            return Ok(());
        }
        let mut pages = self.state.pages(KeyRange::prefix(SEEN));
        while let Some(entries) = pages.next().await? {
            let order = |key: &[u8]| key.get(SEEN.len()..key.len().saturating_sub(16)).unwrap_or_default().to_vec();
            let mut orders: Vec<Vec<u8>> = entries.iter().map(|(key, _)| order(key)).collect();
            orders.dedup();
            let mut kept = HashSet::new();
            for orders in orders.chunks(500) {
                let literals = orders.iter().map(|order| Ok(layout.literal(term, &unpack(order)?)));
                let among = format!("{} IN ({})", term.sort, literals.collect::<Result<Vec<_>>>()?.join(", "));
                let rows = layout.rows_where(&[&layout.compare(">=", lowest), &among]);
                let rows = self.database.rows(&format!("SELECT {} {rows}", term.sort)).await?;
                for row in 0..rows.len() {
                    kept.insert(Scale::Opaque.order(&layout.value(&rows, row, 0, term)?));
                }
            }
            let mut txn = Txn::default();
            txn.delete(UNCHANGED);
            entries.into_iter().filter(|(key, _)| !kept.contains(&order(key))).for_each(|(key, _)| txn.delete(key));
            self.state.commit(txn, Durability::Logged).await?;
        }
        let mut txn = Txn::default();
        txn.save(SWEPT, edge);
        self.state.commit(txn, Durability::Logged).await
    }
}
