//! How PostgreSQL tells whether a table has changed.
//!
//! Each write makes a new version of a row, or of the catalog's row, which has another place and transaction. A version
//! that has gone never comes back.

use super::dialect::regclass;
use super::transactions::{tables_named, with_used};
use crate::signs::{Question, Signs, Writes};
use crate::table::{Column, Table};
use crate::values::Type;

pub struct Postgres;

const THE_TABLE: &str = "SELECT tp_argument::oid";

fn about(table: &Table, expression: String) -> Question {
    Question { expression, argument: Some(regclass(table)) }
}

/// A value of another type may read differently without a write, as when an enum's label is renamed.
fn has_fixed_text(kind: &Type) -> bool {
    match kind {
        Type::Array(item, _) => has_fixed_text(item),
        kind => *kind != Type::Other,
    }
}

impl Signs for Postgres {
    fn name(&self) -> &'static str {
        "postgres"
    }

    /// The costs of many small queries add up to one that the server would compile, for seconds.
    fn preamble(&self) -> &'static str {
        "SET LOCAL jit = off; "
    }

    /// A partition that comes or goes changes the OIDs, and `TRUNCATE` and `REFRESH` change the files.
    fn counters(&self, table: Option<&Table>, words: &[String], writes: Writes) -> Option<Question> {
        let kinds = [(Writes::Deletes, "deleted"), (Writes::Updates, "updated"), (Writes::Inserts, "inserted")];
        let counted = kinds.iter().filter(|(kind, _)| *kind <= writes);
        let sums: Vec<String> = counted.map(|(_, verb)| format!("sum(pg_stat_get_tuples_{verb}(oid))")).collect();
        let expression = format!(
            "({} SELECT concat_ws('/', sum(oid::int8), sum(pg_relation_filenode(oid)::int8), {}) FROM used)",
            with_used(&table.map_or_else(|| tables_named(words), |_| THE_TABLE.into())),
            sums.join(", ")
        );
        Some(Question { expression, argument: table.map(regclass) })
    }

    /// Grants on single columns do not show a row's version.
    fn is_plain(&self, table: &Table) -> Question {
        let expression = format!(
            "({} SELECT CASE WHEN bool_and(relkind IN ('r', 'p')) AND has_table_privilege(tp_argument, 'SELECT') \
             AND NOT row_security_active(tp_argument) THEN 'plain' END FROM used JOIN pg_class USING (oid))",
            with_used(THE_TABLE)
        );
        about(table, expression)
    }

    fn definition(&self, table: &Table) -> Question {
        let expression = "(SELECT concat_ws('/', c.oid, c.xmin, relfilenode, pg_postmaster_start_time(), \
             (SELECT sum(hashtextextended(concat_ws('/', attnum, a.xmin, \
             (SELECT t.xmin FROM pg_type t WHERE t.oid = atttypid)), 0)) \
             FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0), \
             (SELECT sum(hashtextextended(concat_ws('/', indexrelid, i.xmin, indisvalid), 0)) \
             FROM pg_index i WHERE indrelid = c.oid)) \
             FROM pg_class c WHERE c.oid = tp_argument AND NOT row_security_active(c.oid))";
        about(table, expression.into())
    }

    fn digest(&self, columns: &[&Column], from: &str) -> Question {
        let others = columns.iter().filter(|column| !has_fixed_text(&column.kind));
        let others: String = others.map(|column| format!(", {}", column.read)).collect();
        Question::from(format!(
            "(SELECT count(*) || '/' || COALESCE(sum(hashtextextended(tp_row::text, 0)), 0) \
             FROM (SELECT ROW(tableoid, ctid, xmin{others}) AS tp_row {from}) tp_rows)"
        ))
    }
}
