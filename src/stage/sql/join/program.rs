//! A job's join with its settings, and the arithmetic of its bound.
//!
//! A row's *due time* is the frontier at which the join is done with it. A left row then comes out, and a right row has met
//! every left row that it could.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Period, Supply};
use tidepoll_query::sql::compile::compile_join;
use tidepoll_query::sql::eval::row::is_same_name;
use tidepoll_query::sql::join::{Join, LEFT, RIGHT};

use crate::stage::settings::JoinedSource;
use crate::stage::sql::settings::Sql;
use crate::stage::sql::windows::pace::Pace;
use crate::state::source::MAIN_SOURCE;

pub struct Program {
    pub job: String,
    pub query: String,
    /// The same for two programs of which one can go on with the other's rows.
    pub normal_form: String,
    pub join: Join,
    /// As `Join::sides`.
    pub feeds: [Feed; 2],
    pub idle_micros: Option<i64>,
    pub is_traced: bool,
}

pub struct Feed {
    /// The name of its source.
    pub source: String,
    pub pace: Pace,
    pub lateness_micros: i64,
    /// Whether the event time is the source's watermark, so that the source says how far it is complete.
    pub follows_source: bool,
    /// Whether its source gives files that have an end. Their rows may be in any order.
    pub has_files: bool,
}

fn micros(period: Period) -> i64 {
    i64::try_from(period.0.as_micros()).unwrap_or(i64::MAX).min(i64::MAX / 8)
}

impl Feed {
    fn new(
        source: &str,
        lateness: Option<Period>,
        max_jump: Option<Period>,
        follows_source: bool,
        supply: Supply,
    ) -> Self {
        let lateness_micros = lateness.map_or(0, micros);
        let pace = Pace::new(lateness_micros, max_jump.map(micros)).only_if(!follows_source);
        Self {
            source: source.to_owned(),
            pace,
            lateness_micros,
            follows_source,
            has_files: supply == Supply::WholeFiles,
        }
    }
}

/// The field that holds a side's time, and whether that is its source's watermark.
fn event_time<'a>(given: Option<&'a str>, watermark: Option<&'a str>) -> Result<(&'a str, bool)> {
    let field = given.or(watermark).filter(|field| !field.is_empty()).ok_or_else(|| {
        Error::setting("event_time", "a join needs to know the time of each record, on both sides")
            .with_help("set `event_time` to the field that holds it, in [[transform]] and in its source's table")
    })?;
    Ok((field, watermark.is_some_and(|watermark| is_same_name(watermark, field))))
}

impl Program {
    pub fn new(sql: &Sql, source: &JoinedSource, context: &Context) -> Result<Self> {
        let input = event_time(sql.event_time.as_deref(), context.watermark_field.as_deref())?;
        let other = event_time(source.event_time.as_deref(), source.settings.watermark_field())
            .map_err(|error| error.under(&format!("sources.{}", source.name)))?;
        let join = compile_join(&sql.query, input.0, (&source.name, other.0)).map_err(|error| error.under("query"))?;
        let feeds = join.sides.each_ref().map(|side| match side.is_input {
            true => Feed::new(MAIN_SOURCE, sql.lateness, sql.max_jump, input.1, context.supply),
            false => Feed::new(
                &source.name,
                source.lateness,
                source.max_jump,
                other.1,
                source.settings.capabilities().supply,
            ),
        });
        Ok(Self {
            job: context.job.clone(),
            query: sql.query.split_whitespace().collect::<Vec<_>>().join(" "),
            normal_form: format!("{} by {} and {}", join.normal_form, input.0.to_lowercase(), other.0.to_lowercase()),
            join,
            feeds,
            idle_micros: sql.idle.map(micros),
            is_traced: context.is_traced,
        })
    }

    pub fn side(&self, is_input: bool) -> usize {
        if self.join.sides[LEFT].is_input == is_input { LEFT } else { RIGHT }
    }

    /// How long after its own time a row is due.
    #[inline]
    pub fn hold_micros(&self, side: usize) -> i64 {
        let of_left = (*self.join.bound.end()).max(0) + 1;
        if side == LEFT { of_left } else { of_left - self.join.bound.start() }
    }

    /// How long after a row's time the first result is due that it could have a part in. From then on it is late.
    #[inline]
    pub fn grace_micros(&self, side: usize) -> i64 {
        self.hold_micros(LEFT) - if side == LEFT { 0 } else { *self.join.bound.end() }
    }

    /// The command that resets the source of `side`, without its `--to`.
    pub fn reset_command(&self, side: usize) -> String {
        match self.feeds[side].source.as_str() {
            MAIN_SOURCE => format!("tidepoll watermark reset {}", self.job),
            source => format!("tidepoll watermark reset {} --source {source}", self.job),
        }
    }
}
