//! What the database says of a source's table or query. Only its columns are asked for at every poll.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::settings::{PLACEHOLDER, Relation, Settings};
use crate::database::catalog::{Index, Table, find_column};
use crate::database::transactions::{Lookout, Sequence};
use crate::database::{Column, Database, Dialect, Type};
use crate::error::{Error, Result};

pub struct Catalog {
    pub table: Option<Table>,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    pub sequence: Option<Sequence>,
    pub lookout: Lookout,
    /// SQL Server's `rowversion`, which says by itself how far it is final.
    pub is_rowversion: bool,
    asked: Instant,
}

impl Catalog {
    /// Gives `known` back if it is recent and the columns are the same.
    pub async fn read(database: &mut Database, settings: &Settings, known: Option<Arc<Self>>) -> Result<Arc<Self>> {
        let dialect = database.dialect().await?;
        let known = known.filter(|known| known.asked.elapsed() < Duration::from_secs(60));
        let (table, columns) = match &settings.relation {
            Relation::Table(name) => {
                let table = database.find_table(name).await??;
                (Some(table.clone()), table.columns)
            }
            Relation::Query(query) => {
                let relation = format!("({}) tp_query", query.bind(PLACEHOLDER, "NULL", dialect));
                (None, database.columns(&relation).await.map_err(|error| error.at("the query"))?)
            }
        };
        if let Some(known) = known.filter(|known| known.columns == columns && known.table == table) {
            return Ok(known);
        }
        if let Some((_, twice)) =
            columns.iter().enumerate().find(|(at, a)| columns[..*at].iter().any(|b| a.name == b.name))
        {
            return Err(Error::needs_person(format!("the query has two columns named \"{}\"", twice.name))
                .with_help("give each a name of its own with AS"));
        }
        let mark = match &settings.watermark[..] {
            [name] => find_column(&columns, name).map(|at| &columns[at]),
            _ => None,
        };
        let (mut indexes, mut sequence, mut is_id, mut is_rowversion) = (Vec::new(), None, false, false);
        if let Some(table) = &table {
            indexes = database.indexes(table).await?;
        }
        if let (Some(table), Some(mark)) = (&table, mark) {
            sequence = database.sequence(table, &mark.name).await?;
            // Any other number may be a time in disguise.
            let is_key = indexes.iter().any(|index| index.is_unique && index.columns == [mark.name.as_str()]);
            is_id = mark.kind == Type::Number && (sequence.is_some() || is_key);
            if dialect == Dialect::SqlServer {
                let (table, name) = (dialect.text(&table.sql), dialect.text(&mark.name));
                let sql = format!(
                    "SELECT 1 FROM sys.columns WHERE object_id = OBJECT_ID({table}) AND name = {name} AND system_type_id = 189"
                );
                is_rowversion = database.text(&sql).await?.is_some();
            }
        }
        let lookout = match is_rowversion {
            true => Lookout::Needless,
            false => database.lookout(table.as_ref(), is_id.then_some(sequence.as_ref())).await?,
        };
        Ok(Arc::new(Self { table, columns, indexes, sequence, lookout, is_rowversion, asked: Instant::now() }))
    }
}
