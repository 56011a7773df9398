//! Compiles a query from its innermost `FROM` outwards.

use sqlparser::ast::{self, LimitClause, SetExpr, TableFactor};
use sqlparser::tokenizer::Location;
use tidepoll_base::error::{Error, Result};

use super::expression::Expressions;
use super::place::{self, NOWHERE, wrong};
use super::relation::{Relation, Setting};
use super::tokens::{self, Parsed, WINDOW_TABLES};
use super::{calls, clauses, join, slots, window_table};
use crate::sql::eval::expr::Expr;
use crate::sql::eval::row::is_same_name;
use crate::sql::join::Join;
use crate::sql::plan::Plan;

/// The parser, and dropping what it made, recurse once for each link of a chain such as `1 + 1 + …`.
const STACK_BYTES: usize = 128 << 20;
const MAX_SELECTS: usize = 64;

pub struct Compiled {
    /// Each takes the rows of the one before it. A stream has only one.
    pub plans: Vec<Plan>,
    /// What the innermost `FROM` names.
    pub input: Option<String>,
    pub is_stream: bool,
    /// The same for two texts that differ only in spacing, comments and case.
    pub normal_form: String,
}

pub fn compile(text: &str, setting: Setting<'_>) -> Result<Compiled> {
    on_large_stack(|| {
        let parsed = tokens::parse(text)?;
        let (mut compiler, relation) = Compiler::run(&parsed, setting, None)?;
        compiler.finish(relation.plan);
        let Compiler { plans, input, is_stream, .. } = compiler;
        Ok(Compiled { plans, input, is_stream, normal_form: parsed.normal_form })
    })
}

/// For a transform that has a source of its own. `other` is that source's name, and its event time.
pub fn compile_join(text: &str, event_time: &str, other: (&str, &str)) -> Result<Join> {
    on_large_stack(|| {
        let setting = Setting { is_transform: true, event_time: Some(event_time), default_event_time: None };
        let parsed = tokens::parse(text)?;
        let (_, Relation { plan, pair, .. }) = Compiler::run(&parsed, setting, Some(other))?;
        let pair = pair.ok_or_else(|| {
            Error::invalid(format!("the query does not join `input` with the source {}", other.0))
                .with_help(format!("write FROM input JOIN {} ON …, or remove that source", other.0))
        })?;
        Ok(join::finish(*pair, plan, parsed.normal_form))
    })
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(threads, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

struct Compiler<'a> {
    setting: Setting<'a>,
    /// The name and the event time of a transform's own source.
    other: Option<(&'a str, &'a str)>,
    is_stream: bool,
    plans: Vec<Plan>,
    input: Option<String>,
    selects: usize,
    /// Where the last `SELECT` that was looked at starts.
    at: Location,
}

impl<'a> Compiler<'a> {
    fn run(parsed: &Parsed, setting: Setting<'a>, other: Option<(&'a str, &'a str)>) -> Result<(Self, Relation)> {
        let is_stream = parsed.says_stream || setting.is_transform;
        let mut compiler = Self { setting, other, is_stream, plans: Vec::new(), input: None, selects: 0, at: NOWHERE };
        let relation = compiler.query(&parsed.query, &[])?;
        if relation.plan.limit.is_some() && setting.is_transform {
            return Err(wrong(compiler.at, "a job never ends, so its query takes no LIMIT"));
        }
        Ok((compiler, relation))
    }

    fn finish(&mut self, mut plan: Plan) {
        slots::keep_fields(&mut plan);
        self.plans.push(plan);
    }

    /// `named` are the queries of `WITH` that it can see.
    fn query(&mut self, query: &ast::Query, named: &[&ast::Cte]) -> Result<Relation> {
        self.selects += 1;
        if self.selects > MAX_SELECTS {
            return Err(wrong(self.at, format!("the query has more than {MAX_SELECTS} subqueries")));
        }
        if let Some(with) = query.with.as_ref().filter(|with| with.recursive) {
            return Err(wrong(with.with_token.0.span.start, "WITH RECURSIVE is not supported"));
        }
        let own = query.with.iter().flat_map(|with| &with.cte_tables);
        let named: Vec<&ast::Cte> = named.iter().copied().chain(own).collect();
        let has_ending = query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some();
        let select = match &*query.body {
            SetExpr::Select(select) => select,
            SetExpr::Query(inner) if !has_ending => return self.query(inner, &named),
            SetExpr::SetOperation { op, right, .. } => {
                let at = right.as_select().map_or(self.at, |select| select.select_token.0.span.start);
                return Err(wrong(at, format!("{op} is not supported"))
                    .with_help("give each SELECT a sink of its own, with its own `sql` transform"));
            }
            _ => return Err(wrong(self.at, "only SELECT is supported")),
        };
        let start = select.select_token.0.span.start;
        self.at = start;
        if let Some(clause) = unsupported_clause(query, select) {
            return Err(wrong(start, format!("{clause} is not supported")));
        }
        let mut relation = self.from(&select.from, &named)?;
        self.at = start;
        let mut scope = Expressions::new(&mut relation, self.setting, start, calls::compile);
        scope.named_windows = &select.named_window;
        let applied = clauses::apply(&mut scope, select, query.order_by.as_ref(), self.is_stream);
        applied.and_then(|()| limit(&mut scope, query, self.is_stream)).map_err(|error| scope.locate(error))?;
        Ok(relation)
    }

    fn from(&mut self, from: &[ast::TableWithJoins], named: &[&ast::Cte]) -> Result<Relation> {
        let Some((first, others)) = from.split_first() else {
            if self.is_stream {
                return Err(wrong(self.at, "the query has no FROM").with_help("write FROM input for a job's records"));
            }
            let mut relation = Relation::of_records(Setting { event_time: None, ..self.setting });
            relation.plan.columns.clear();
            return Ok(relation);
        };
        let mut joined = first.joins.iter().map(|join| &join.relation).chain(others.iter().map(|it| &it.relation));
        let Some(second) = joined.next() else { return self.factor(&first.relation, named) };
        let at = if let TableFactor::Table { name, .. } = second { place::of_name(name) } else { self.at };
        if self.other.is_none() {
            return Err(wrong(at, "a join needs a `sql` transform with a second source").with_help(
                "to add fields from a table or a file, put a `lookup` transform before this one; to join a second \
                 feed, describe it in [transform.sources.NAME]",
            ));
        }
        let ([only], []) = (first.joins.as_slice(), others) else {
            return Err(wrong(at, "a query joins two sources, with one JOIN … ON")
                .with_help("for a third source, feed its rows to a second `sql` transform"));
        };
        let located = |error: Error| place::locate(at, &error);
        let (condition, keeps_unmatched) = join::condition(&only.join_operator).map_err(located)?;
        let sides = [self.factor(&first.relation, named)?, self.factor(second, named)?];
        let mut relation = join::relation(sides, keeps_unmatched).map_err(located)?;
        let mut scope = Expressions::new(&mut relation, self.setting, at, calls::compile);
        let condition = scope.compile(condition).map_err(|error| scope.locate(error))?;
        if let Some(pair) = &mut relation.pair {
            join::restrict(pair, condition).map_err(located)?;
        }
        Ok(relation)
    }

    fn factor(&mut self, factor: &TableFactor, named: &[&ast::Cte]) -> Result<Relation> {
        let (mut relation, alias) = match factor {
            TableFactor::Table { name, alias, args: None, sample: None, .. } => {
                let path: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).cloned().collect();
                (self.table(&path, named)?, alias)
            }
            TableFactor::Table { name, alias, args: Some(args), .. } => {
                (self.window_table(name, calls::plain_arguments(&args.args)?, named)?, alias)
            }
            TableFactor::TableFunction { expr: ast::Expr::Function(function), alias } => {
                (self.window_table(&function.name, calls::arguments(function)?, named)?, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.subquery(subquery, named)?, alias)
            }
            _ => return Err(wrong(self.at, "FROM takes a name, a subquery, or TABLE(…) with TUMBLE, HOP or SESSION")),
        };
        if let Some(alias) = alias {
            relation.alias = Some(alias_name(alias)?);
        }
        Ok(relation)
    }

    fn table(&mut self, path: &[ast::Ident], named: &[&ast::Cte]) -> Result<Relation> {
        let name = path.iter().map(|ident| ident.value.as_str()).collect::<Vec<_>>().join(".");
        let mut relation = match named.iter().rposition(|query| is_same_name(&query.alias.name.value, &name)) {
            Some(place) => {
                alias_name(&named[place].alias)?;
                self.subquery(&named[place].query, &named[..place])?
            }
            None if let Some((_, time)) = self.other.filter(|(other, _)| is_same_name(other, &name)) => {
                Relation { is_input: false, ..Relation::of_records(Setting { event_time: Some(time), ..self.setting }) }
            }
            None if self.setting.is_transform && !name.eq_ignore_ascii_case("input") => {
                let at = path.first().map_or(self.at, |first| first.span.start);
                let names = named.iter().map(|query| query.alias.name.value.as_str());
                let names = names.chain(self.other.map(|(other, _)| other));
                let near =
                    tidepoll_base::error::nearest(&name, names).first().map(|near| format!("did you mean {near}?"));
                let help = near.unwrap_or_else(|| "write FROM input for the job's records".to_owned());
                return Err(wrong(at, format!("there is no table {name}")).with_help(help));
            }
            None => {
                self.input = Some(name.clone());
                Relation::of_records(self.setting)
            }
        };
        relation.alias = name.rsplit('.').next().map(str::to_owned);
        Ok(relation)
    }

    /// Over a finite input, a subquery that groups, slides or sorts becomes a plan of its own.
    fn subquery(&mut self, query: &ast::Query, named: &[&ast::Cte]) -> Result<Relation> {
        let inner = self.query(query, named)?;
        let is_cut = inner.plan.limit.is_some() || inner.plan.offset > 0;
        if self.is_stream && is_cut {
            return Err(wrong(self.at, "a subquery of a stream takes no LIMIT"));
        }
        if self.is_stream || (inner.plan.operator.is_none() && inner.plan.order.is_empty() && !is_cut) {
            return Ok(Relation { alias: None, ..inner });
        }
        let mut outer = Relation::of_records(Setting { event_time: None, ..self.setting });
        outer.plan.columns = inner.plan.columns.clone();
        for place in 0..outer.plan.columns.len() {
            let name = outer.plan.columns[place].name.clone();
            outer.plan.columns[place].value = name.map_or(Expr::Record, |name| Expr::Field(outer.field(&name, true)));
        }
        self.finish(inner.plan);
        Ok(outer)
    }

    fn window_table(&mut self, name: &ast::ObjectName, args: Vec<&ast::Expr>, named: &[&ast::Cte]) -> Result<Relation> {
        let (at, name) = (place::of_name(name), name.to_string().to_uppercase());
        if !WINDOW_TABLES.contains(&name.as_str()) {
            return Err(wrong(at, format!("there is no table function {name}")).with_help("use TUMBLE, HOP or SESSION"));
        }
        let mut relation = match args.first() {
            Some(ast::Expr::Identifier(table)) => self.table(std::slice::from_ref(table), named)?,
            Some(ast::Expr::Subquery(query)) => self.subquery(query, named)?,
            _ => return Err(place::locate(at, &window_table::misspelled(&name))),
        };
        if relation.plan.operator.is_some() {
            return Err(wrong(at, "a query has one window and no more")
                .with_help("feed its rows to a second `sql` transform, whose `event_time` is one of their columns"));
        }
        let mut scope = Expressions::new(&mut relation, self.setting, at, calls::compile);
        window_table::apply(&mut scope, &name, &args[1..]).map_err(|error| scope.locate(error))?;
        Ok(relation)
    }
}

fn alias_name(alias: &ast::TableAlias) -> Result<String> {
    match alias.columns.is_empty() {
        true => Ok(alias.name.value.clone()),
        false => Err(wrong(alias.name.span.start, "name a subquery's columns inside it, with AS")),
    }
}

fn limit(scope: &mut Expressions<'_>, query: &ast::Query, is_stream: bool) -> Result<()> {
    let (limit, offset) = match &query.limit_clause {
        Some(LimitClause::LimitOffset { limit, offset, .. }) => (limit.as_ref(), offset.as_ref().map(|it| &it.value)),
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
        None => (None, None),
    };
    let limit = limit.or(query.fetch.as_ref().and_then(|fetch| fetch.quantity.as_ref()));
    let limit = limit.map(|limit| scope.whole_number(limit)).transpose()?;
    scope.relation.plan.limit = limit.or(query.fetch.as_ref().map(|_| 1));
    scope.relation.plan.offset = offset.map_or(Ok(0), |offset| scope.whole_number(offset))?;
    if is_stream && offset.is_some() { Err(Error::invalid("a stream takes no OFFSET")) } else { Ok(()) }
}

fn unsupported_clause(query: &ast::Query, select: &ast::Select) -> Option<&'static str> {
    let is_by = matches!(&query.limit_clause, Some(LimitClause::LimitOffset { limit_by, .. }) if !limit_by.is_empty());
    let clauses = [
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "INTO"),
        (select.qualify.is_some(), "QUALIFY"),
        (select.prewhere.is_some(), "PREWHERE"),
        (select.exclude.is_some(), "EXCLUDE"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (select.projection.is_empty(), "a SELECT of nothing"),
        (!query.locks.is_empty() || query.for_clause.is_some(), "FOR"),
        (query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties || fetch.percent), "FETCH with TIES or PERCENT"),
        (is_by, "LIMIT BY"),
    ];
    clauses.into_iter().find_map(|(is_there, clause)| is_there.then_some(clause))
}
