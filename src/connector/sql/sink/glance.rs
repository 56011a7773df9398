//! Asks whether an idle mirror's table has rows, in a statement that it shares with other tables.

use tidepoll_database::Target;
use tidepoll_database::kinds::signs_of;
use tidepoll_database::questions::Asker;
use tidepoll_database::signs::Question;
use tidepoll_database::table::{Table, TableName};

#[derive(Default)]
pub struct Glance {
    /// The table that was last found: its name as written, and as in a statement.
    found: Option<(String, String)>,
    asker: Asker,
}

impl Glance {
    pub fn note(&mut self, name: &TableName, table: Option<&Table>) {
        self.found = table.map(|table| (name.to_string(), table.sql.clone()));
    }

    /// `None` if the table must be looked for in the usual way, which also reports whatever is wrong.
    pub async fn has_rows(&mut self, target: &Target, name: &TableName) -> Option<bool> {
        let (_, table) = self.found.as_ref().filter(|(found, _)| *found == name.to_string())?;
        signs_of(target)?;
        let question = Question::from(format!("(SELECT 'rows' FROM {table} LIMIT 1)"));
        let answer = self.asker.ask(target, &[question], 1).await.ok();
        if answer.is_none() {
            self.found = None;
        }
        Some(answer?.pop()?.is_some())
    }
}
