//! Changing a table of MySQL or MariaDB. One `ALTER TABLE` happens whole or not at all.

use async_trait::async_trait;
use tidepoll_base::error::Result;

use super::dialect::DIALECT;
use super::types::MySql;
use crate::session::Database;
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

    async fn stored_name(&self, database: &mut Database, name: &str) -> Result<String> {
        let keeps_case = database.text("SELECT @@lower_case_table_names").await?.as_deref() == Some("0");
        Ok(if keeps_case { name.to_owned() } else { name.to_lowercase() })
    }
}
