//! Changing a table of PostgreSQL. The statements of one call are one transaction.

use async_trait::async_trait;
use tidepoll_base::error::Result;

use super::dialect::{DIALECT, regclass};
use super::types::Postgres;
use crate::session::Database;
use crate::table::Table;
use crate::write::alter::{Alter, NewType, Redefinition};
use crate::write::declared::Types;
use crate::write::destination::Destination;

#[async_trait]
impl Alter for Postgres {
    async fn redefine(
        &self,
        database: &mut Database,
        destination: &Destination,
        change: &Redefinition<'_>,
    ) -> Result<Option<String>> {
        let (table, mut steps) = (&destination.table, Vec::new());
        if change.new_key.is_some() {
            let sql =
                format!("SELECT conname FROM pg_constraint WHERE contype = 'p' AND conrelid = {}", regclass(table));
            steps.extend(database.text(&sql).await?.map(|name| format!("DROP CONSTRAINT {}", DIALECT.quote(&name))));
        }
        steps.extend(change.freed().map(|column| format!("ALTER {} DROP NOT NULL", DIALECT.quote(&column.name))));
        for NewType { column, spelling, clears } in &change.types {
            let name = DIALECT.quote(&column.name);
            let value = if *clears { "NULL" } else { &name };
            steps.push(format!("ALTER {name} TYPE {spelling} USING {value}::{spelling}"));
        }
        steps.extend(change.add_key(DIALECT));
        let statements: Vec<String> = steps.iter().map(|step| format!("ALTER TABLE {} {step}", table.sql)).collect();
        Ok(Some(statements.join("; ")))
    }

    async fn dependent_table(&self, database: &mut Database, table: &Table) -> Result<Option<String>> {
        let sql = format!(
            "SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = {0} AND conrelid <> confrelid \
             AND confdeltype IN ('c', 'n', 'd') UNION ALL SELECT inhrelid::regclass::text FROM pg_inherits \
             JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = {0} AND NOT relispartition LIMIT 1",
            regclass(table)
        );
        database.text(&sql).await
    }

    async fn stored_name(&self, _: &mut Database, name: &str) -> Result<String> {
        Ok(name[..name.floor_char_boundary(self.most_name_bytes())].to_owned())
    }
}
