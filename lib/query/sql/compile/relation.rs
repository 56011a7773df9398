//! What a `FROM` gives: a plan so far, whose columns are expressions over the input.
//!
//! A subquery is not run by itself. Its columns are put in where they are named, so `ROWTIME AS t` is still the event time.

use sqlparser::ast::Ident;
use tidepoll_base::error::{Error, Result, nearest};

use crate::sql::eval::expr::{Expr, Op, Type};
use crate::sql::eval::row::is_same_name;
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
}

impl Relation {
    pub fn of_records(setting: Setting<'_>) -> Self {
        let plan = Plan { columns: vec![Column { name: None, value: Expr::Record }], ..Plan::default() };
        let mut relation = Self { plan, alias: None, window: None, is_time_chosen: setting.event_time.is_some() };
        if let Some(name) = setting.event_time {
            relation.plan.fields.event_time = Some(relation.field(name, false));
        }
        relation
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
        if path.len() > 1 && self.alias.as_ref().is_some_and(|alias| is_same_name(alias, &path[0].value)) {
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
        let is_quoted = path.iter().any(|ident| ident.quote_style.is_some());
        if name.eq_ignore_ascii_case("ROWTIME")
            && !is_quoted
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
