//! How MySQL and MariaDB tell whether a table has changed. They show no versions of rows, so the values are hashed.

use super::dialect::in_catalog;
use crate::signs::{Question, Signs, Writes};
use crate::table::{Column, Table};

pub struct MySql;

fn of_table(table: &Table, value: &str, condition: &str) -> Question {
    let place = in_catalog(table);
    format!("(SELECT CAST({value} AS CHAR) FROM information_schema.tables WHERE {place} AND {condition})").into()
}

impl Signs for MySql {
    fn name(&self) -> &'static str {
        "mysql"
    }

    fn preamble(&self) -> &'static str {
        ""
    }

    /// Without further privileges there is only the second of the last write of any kind, and an estimate of the rows,
    /// by which MariaDB shows a `TRUNCATE`.
    fn counters(&self, table: Option<&Table>, _: &[String], _: Writes) -> Option<Question> {
        table.map(|table| of_table(table, "CONCAT_WS('/', create_time, update_time, table_rows)", "TRUE"))
    }

    /// Other tables may not keep the time of their last write.
    fn is_plain(&self, table: &Table) -> Question {
        of_table(table, "engine", "engine = 'InnoDB' AND create_options NOT LIKE '%partitioned%'")
    }

    /// A hash of values misses a change that is undone, though a poll may have read the table in between. So this has
    /// the second of the last write, and is NULL until that second is over.
    fn definition(&self, table: &Table) -> Question {
        let place = in_catalog(table);
        let parts = format!(
            "SHA2(CONCAT_WS('/', engine, create_time, update_time, \
             (SELECT GROUP_CONCAT(CONCAT_WS(',', HEX(column_name), HEX(column_type), is_nullable, HEX(collation_name), \
             HEX(extra)) ORDER BY ordinal_position) FROM information_schema.columns WHERE {place}), \
             (SELECT GROUP_CONCAT(CONCAT_WS(',', HEX(index_name), non_unique, HEX(column_name)) \
             ORDER BY index_name, seq_in_index) FROM information_schema.statistics WHERE {place})), 256)"
        );
        of_table(table, &parts, "(update_time IS NULL OR update_time < NOW() - INTERVAL 1 SECOND)")
    }

    /// A row that is larger than `max_allowed_packet` has no hash, and then the rows have none.
    fn digest(&self, columns: &[&Column], from: &str) -> Question {
        let value = |column: &&Column| format!("COALESCE(LENGTH({0}), -1), CAST({0} AS BINARY)", column.read);
        let values: Vec<String> = columns.iter().map(value).collect();
        Question::from(format!(
            "(SELECT CASE WHEN COUNT(*) = COUNT(tp_hash) THEN CONCAT(COUNT(*), '/', COALESCE(SUM(tp_hash), 0)) END FROM \
             (SELECT CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {}), 256), 16), 16, 10) AS UNSIGNED) AS tp_hash {from}) tp_rows)",
            values.join(", ")
        ))
    }
}
