//! A query as a plain transform: one without windows, and the preview of one with them.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::expr::{Expr, all_hold};
use tidepoll_query::sql::eval::row::{Row, Rows};
use tidepoll_query::sql::plan::Plan;
use tidepoll_record::{Batch, DocumentBuilder, FieldType, Schema};
use tidepoll_value::time::{Form, Time};

use super::run::Run;
use crate::stage::output::{self, Documents};
use crate::stage::transform::{Meta, PureTransform, Transform, Transformed};

pub struct RowByRow {
    pub plan: Arc<Plan>,
    pub max_record_bytes: usize,
}

impl PureTransform for RowByRow {
    fn run(&self, batch: &Arc<Batch>, meta: &dyn Meta) -> Result<Transformed> {
        let (plan, max_record_bytes) = (&*self.plan, self.max_record_bytes);
        // A job's `ROWTIME` is always a field.
        let mut rows = Rows::new(&plan.fields, batch, Time::new(0, Form::Utc));
        // A delete has only its key, so a test of any other field would drop it.
        let passes = |row: &Row<'_>| if batch.is_deletes() { Ok(true) } else { all_hold(&plan.filter, row) };
        if plan.columns.iter().any(|column| column.name.is_some()) {
            if let Some((schema, columns)) = batch.schema().and_then(|schema| as_table(plan, schema, &rows)) {
                return Ok(output::rows_from_each(batch, meta, schema, |index, table| {
                    let row = rows.row(index)?;
                    if !passes(&row)? {
                        return Ok(());
                    }
                    output::push_row(table, max_record_bytes, |table| {
                        for column in &columns {
                            match column {
                                Column::Copy(source) => table.push_from(batch.record(index), *source),
                                Column::Computed(value) => value.eval(&row)?.push_cell(table),
                            }
                        }
                        Ok(())
                    })
                }));
            }
            let record_type = plan.output_type(&batch.record_type());
            return Documents::from_each(batch, meta, record_type, max_record_bytes, |index, documents| {
                let row = rows.row(index)?;
                if passes(&row)? { documents.push(|out| plan.write_json(&row, out)) } else { Ok(()) }
            });
        }
        let (mut kept, mut faults) = (Vec::new(), Vec::new());
        for index in 0..batch.len() {
            match rows.row(index).and_then(|row| passes(&row)) {
                Ok(passes) => kept.extend(passes.then_some(index)),
                Err(error) => faults.push((index, error)),
            }
        }
        Ok(output::transformed(Arc::new(batch.select(&kept)), batch.len(), kept, faults))
    }
}

enum Column<'p> {
    /// Of this column of the input.
    Copy(usize),
    Computed(&'p Expr),
}

/// The table that `plan` makes of one with the columns `input`. `None` if a name would be in it twice.
fn as_table<'p>(plan: &'p Plan, input: &Schema, rows: &Rows<'_>) -> Option<(Arc<Schema>, Vec<Column<'p>>)> {
    let fields = plan.output_fields(&FieldType::object(input.fields().collect(), None)).fields;
    let mut names = HashSet::new();
    fields.iter().all(|(name, _)| names.insert(name)).then_some(())?;
    let column = |(name, _): &(String, FieldType)| match plan.columns.iter().find(|it| it.name.as_ref() == Some(name)) {
        Some(named) => match named.value {
            Expr::Field(field) if let Some(source) = rows.column_of(field) => Some(Column::Copy(source)),
            _ => Some(Column::Computed(&named.value)),
        },
        None => input.position(name).map(Column::Copy),
    };
    let columns: Vec<_> = fields.iter().map(column).collect::<Option<_>>()?;
    let source = |column: &Column<'_>| if let Column::Copy(source) = column { Some(*source) } else { None };
    let fields = fields.into_iter().zip(&columns).map(|((name, own), column)| (name, own, source(column)));
    Some((input.reshape(fields.collect()), columns))
}

/// Starts with no open window, and closes all at the end of what is read.
pub struct WindowPreview(pub Run);

impl WindowPreview {
    fn closed_rows(&mut self) -> Result<Batch> {
        let (mut rows, mut record_type) = (DocumentBuilder::default(), FieldType::Json);
        while let Some(batch) = self.0.take()? {
            record_type = batch.record_type();
            batch.records().filter_map(|record| record.document()).for_each(|json| rows.push(json));
        }
        Ok(rows.finish().with_record_type(record_type))
    }
}

#[async_trait]
impl Transform for WindowPreview {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let faults = self.0.push(&batch, Utc::now())?;
        // The rows count as outputs of the last good record. Only a good one moves the frontier.
        let is_good = |index: &usize| faults.binary_search_by_key(index, |(bad, _)| *bad).is_err();
        let (last, rows) = ((0..batch.len()).rfind(is_good).unwrap_or(0), self.closed_rows()?);
        let inputs = Some(vec![last; rows.len()]);
        Ok(Transformed { batch: Arc::new(rows), inputs, faults, stopped_at: None })
    }

    fn finish(&mut self) -> Result<Option<Batch>> {
        self.0.finish()?;
        self.closed_rows().map(Some)
    }
}
