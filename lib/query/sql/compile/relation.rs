//! What a `FROM` gives: a plan so far, whose columns are expressions over the input.
//!
//! A subquery is not run by itself. Its columns are put in where they are named, so `ROWTIME AS t` is still the event time.

use sqlparser::ast::Ident;
use tidepoll_base::error::{Error, Result, nearest};

use crate::sql::eval::expr::{Expr, Op, Type};
use crate::sql::eval::row::is_same_name;
use crate::sql::join::{Join, LEFT, RIGHT};
use crate::sql::plan::{Column, Operator, Plan, Window};

/// Where a query runs.
#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    /// In a job, the input is called `input`, never ends, and has no time but its event time.
    pub is_transform: bool,
    pub event_time: Option<&'a str>,
    /// The event time if neither `event_time` nor the query names one.
    pub default_event_time: Option<&'a str>,
}

pub struct Relation {
    pub plan: Plan,
    /// What may stand before a column's name.
    pub alias: Option<String>,
    /// From `TUMBLE`, `HOP` or `SESSION`, with the session's keys. It waits for its `GROUP BY`.
    pub window: Option<(Window, Vec<Expr>)>,
    /// Whether a field or `ROWTIME` has been chosen as the event time, so that the query cannot choose another.
    pub is_time_chosen: bool,
    /// False for the rows of a transform's own source.
    pub is_input: bool,
    /// If its rows are those of a join. Its expressions then read only slots.
    pub pair: Option<Box<Pair>>,
}

/// The two sides of a join.
pub struct Pair {
    pub sides: [Relation; 2],
    /// For each slot: its side, and what it holds of that side's record.
    pub kept: Vec<(usize, Expr)>,
    /// Whether its `SELECT` is compiled, so that only the columns of that can be named.
    pub is_selected: bool,
    /// As far as `ON` says. The values of its sides are only the keys.
    pub join: Join,
}

impl Pair {
    pub fn with_window() -> Error {
        Error::invalid("a query with a join has no GROUP BY, no OVER and no second join")
            .with_help("put those in another `sql` transform, before or after this one")
    }

    fn keep(&mut self, side: usize, value: Expr) -> Expr {
        let wanted = (side, value);
        let slot = self.kept.iter().position(|known| *known == wanted).unwrap_or(self.kept.len());
        self.kept.extend((slot == self.kept.len()).then_some(wanted));
        Expr::Slot(slot)
    }

    fn resolve_in(&mut self, side: usize, path: &[Ident], setting: Setting<'_>) -> Result<Expr> {
        let value = self.sides[side].resolve(path, setting)?;
        Ok(self.keep(side, value))
    }

    /// A source's fields are not known before it is read, so any name may be one of them.
    fn resolve(&mut self, path: &[Ident], setting: Setting<'_>) -> Result<Expr> {
        let (name, [left, right]) = (&path[0].value, &self.sides);
        let may_have =
            |side: &Relation| side.column(name).is_some() || side.plan.columns.iter().any(|it| it.name.is_none());
        let side = match self.sides.iter().position(|side| path.len() > 1 && side.is_called(name)) {
            Some(side) => side,
            None if may_have(left) != may_have(right) => usize::from(may_have(right)),
            None => {
                let rest = path.last().map_or("", |last| &last.value);
                return Err(Error::invalid(format!("in a join, {name} needs the name of its side"))
                    .with_help(format!("write {}.{rest} or {}.{rest}", left.name(), right.name())));
            }
        };
        self.resolve_in(side, path, setting)
    }
}

impl Relation {
    pub fn of_records(setting: Setting<'_>) -> Self {
        let plan = Plan { columns: vec![Column { name: None, value: Expr::Record }], ..Plan::default() };
        let is_time_chosen = setting.event_time.is_some();
        let mut relation = Self { plan, alias: None, window: None, is_time_chosen, is_input: true, pair: None };
        if let Some(name) = setting.event_time {
            relation.plan.fields.event_time = Some(relation.field(name, false));
        }
        relation
    }

    pub fn of_pair(pair: Pair) -> Self {
        let pair = Some(Box::new(pair));
        Self { plan: Plan::default(), alias: None, window: None, is_time_chosen: true, is_input: true, pair }
    }

    pub fn name(&self) -> &str {
        self.alias.as_deref().unwrap_or_default()
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.alias.as_ref().is_some_and(|alias| is_same_name(alias, name))
    }

    /// What `*`, or `qualifier.*`, stands for.
    pub fn all_columns(&mut self, qualifier: Option<&str>) -> Result<Vec<Column>> {
        let is_meant = |relation: &Self| qualifier.is_none_or(|name| relation.is_called(name));
        if let Some(pair) = self.pair.as_mut().filter(|pair| !pair.is_selected)
            && pair.sides.iter().any(is_meant)
        {
            let mut columns = Vec::new();
            for side in [LEFT, RIGHT] {
                let own = if is_meant(&pair.sides[side]) { pair.sides[side].plan.columns.clone() } else { Vec::new() };
                columns.extend(own.into_iter().map(|it| Column { name: it.name, value: pair.keep(side, it.value) }));
            }
            return Ok(columns);
        }
        if !is_meant(self) {
            let name = qualifier.unwrap_or_default();
            return Err(Error::invalid(format!("{name} is not what FROM names")).with_help("name each nested field"));
        }
        Ok(self.plan.columns.clone())
    }

    pub fn field(&mut self, name: &str, is_quoted: bool) -> usize {
        let names = &mut self.plan.fields.names;
        let exact = names.iter().position(|known| known == name);
        exact.or_else(|| names.iter().position(|known| !is_quoted && is_same_name(known, name))).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        })
    }

    pub fn column(&self, name: &str) -> Option<&Expr> {
        let named = || self.plan.columns.iter().filter_map(|column| Some((column.name.as_deref()?, &column.value)));
        let found =
            named().find(|(known, _)| *known == name).or_else(|| named().find(|(known, _)| is_same_name(known, name)));
        found.map(|(_, value)| value)
    }

    pub fn resolve(&mut self, mut path: &[Ident], setting: Setting<'_>) -> Result<Expr> {
        if let Some(pair) = self.pair.as_mut().filter(|pair| !pair.is_selected) {
            return pair.resolve(path, setting);
        }
        if path.len() > 1 && self.is_called(&path[0].value) {
            path = &path[1..];
        }
        let dotted = |path: &[Ident]| path.iter().map(|ident| ident.value.as_str()).collect::<Vec<_>>().join(".");
        let name = dotted(path);
        if let Some(value) = self.column(&name) {
            return Ok(value.clone());
        }
        if let Some(outer) = self.column(&path[0].value) {
            return Ok(Expr::Call(Op::Member(dotted(&path[1..])), vec![outer.clone()]));
        }
        let star = self.plan.columns.iter().find(|column| column.name.is_none());
        if let (Some(pair), Some(Column { value: Expr::Slot(slot), .. })) = (&mut self.pair, star) {
            return pair.resolve_in(pair.kept[*slot].0, path, setting);
        }
        let is_quoted = path.iter().any(|ident| ident.quote_style.is_some());
        if name.eq_ignore_ascii_case("ROWTIME")
            && !is_quoted
            && self.pair.is_none()
            && !matches!(self.plan.operator, Some(Operator::Grouping(_)))
        {
            return self.row_time(setting);
        }
        if self.plan.columns.iter().any(|column| column.name.is_none()) {
            return Ok(Expr::Field(self.field(&name, is_quoted)));
        }
        let known: Vec<&str> = self.plan.columns.iter().filter_map(|column| column.name.as_deref()).collect();
        Err(Error::invalid(format!("there is no column {name}")).with_help(
            match nearest(&name, known.iter().copied()).first() {
                Some(near) => format!("did you mean {near}?"),
                None if known.is_empty() => "name the records with FROM".to_owned(),
                None => format!("the columns are: {}", known.join(", ")),
            },
        ))
    }

    pub fn row_time(&mut self, setting: Setting<'_>) -> Result<Expr> {
        if !self.is_time_chosen {
            self.plan.fields.event_time = setting.default_event_time.map(|name| self.field(name, false));
            if setting.is_transform && self.plan.fields.event_time.is_none() {
                return Err(Error::invalid("ROWTIME and windows need to know each record's time")
                    .with_help("set `event_time` to the field that holds it"));
            }
            self.is_time_chosen = true;
        }
        Ok(Expr::RowTime)
    }

    /// Takes `time` as the time that a window goes by.
    pub fn order_by_time(&mut self, time: &Expr) -> Result<()> {
        let fields = &mut self.plan.fields;
        match time {
            _ if self.pair.is_some() => Err(Pair::with_window()),
            Expr::RowTime => Ok(()),
            Expr::Call(Op::Cast(Type::Timestamp), inner) => self.order_by_time(&inner[0]),
            Expr::Field(field) if !self.is_time_chosen || fields.event_time == Some(*field) => {
                (fields.event_time, self.is_time_chosen) = (Some(*field), true);
                Ok(())
            }
            _ => Err(Error::invalid("a window can go only by the event time")
                .with_help("write ROWTIME here, and set `event_time` to the field that holds the time")),
        }
    }

    /// Drops the rows for which `condition` does not hold.
    pub fn restrict(&mut self, condition: Expr) {
        let plan = &mut self.plan;
        if plan.operator.is_some() { &mut plan.having } else { &mut plan.filter }.push(condition);
    }
}
