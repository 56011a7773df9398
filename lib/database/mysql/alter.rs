//! Changing a table of MySQL or MariaDB. One `ALTER TABLE` happens whole or not at all.

use async_trait::async_trait;
use tidepoll_base::error::Result;

use super::dialect::{DIALECT, schema_of};
use super::types::MySql;
use crate::session::Database;
use crate::table::Table;
use crate::write::alter::{Alter, Redefinition};
use crate::write::destination::Destination;

#[async_trait]
impl Alter for MySql {
    async fn redefine(
        &self,
        _: &mut Database,
        destination: &Destination,
        change: &Redefinition<'_>,
    ) -> Result<Option<String>> {
        let (table, mut before, mut steps) = (&destination.table.sql, String::new(), Vec::new());
        if change.new_key.is_some() && !change.old_key.is_empty() {
            steps.push("DROP PRIMARY KEY".to_owned());
        }
        for column in change.freed().filter(|column| change.type_of(column).is_none()) {
            steps.push(format!("MODIFY {} {} NULL", DIALECT.quote(&column.name), column.spelling));
        }
        for new in &change.types {
            let name = DIALECT.quote(&new.column.name);
            if new.clears {
                before += &format!("UPDATE {table} SET {name} = NULL; ");
            }
            let required = if change.is_key(new.column) { " NOT NULL" } else { "" };
            steps.push(format!("MODIFY {name} {}{required}", new.spelling));
        }
        steps.extend(change.add_key(DIALECT));
        Ok(Some(format!("{before}ALTER TABLE {table} {}", steps.join(", "))))
    }

    async fn dependent_table(&self, database: &mut Database, table: &Table) -> Result<Option<String>> {
        // Without `constraint_schema`, MariaDB would open every table of the server.
        let sql = format!(
            "SELECT table_name FROM information_schema.referential_constraints WHERE constraint_schema = {0} \
             AND unique_constraint_schema = {0} AND referenced_table_name = {1} AND table_name <> {1} \
             AND delete_rule IN ('CASCADE', 'SET NULL') LIMIT 1",
            schema_of(table),
            DIALECT.text(table.name())
        );
        database.text(&sql).await
    }

    async fn stored_name(&self, database: &mut Database, name: &str) -> Result<String> {
        let keeps_case = database.text("SELECT @@lower_case_table_names").await?.as_deref() == Some("0");
        Ok(if keeps_case { name.to_owned() } else { name.to_lowercase() })
    }
}
