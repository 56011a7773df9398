//! What PostgreSQL says of its tables and types.

use tidepoll_base::error::Result;
use tidepoll_record::TextType;

use super::dialect::{DIALECT, regclass};
use crate::connection::{Connection, query};
use crate::table::{Column, Identity, Index, Listed, Table, gather_indexes};
use crate::values::Type;

pub async fn tables(connection: &mut impl Connection) -> Result<Vec<Listed>> {
    let sql = "SELECT nspname, relname, pg_table_is_visible(c.oid)::int, (relkind IN ('r', 'p') AND NOT relispartition)::int, \
         relispartition::int, c.oid::text, \
         (SELECT string_agg(inhparent::text, ' ') FROM pg_inherits WHERE inhrelid = c.oid AND NOT relispartition) \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f') \
         AND relpersistence <> 't' AND nspname NOT IN ('pg_catalog', 'information_schema')";
    let rows = query(connection, sql).await?;
    let complete = |(table, [.., is_partition, id, parents]): (Listed, [String; 7])| Listed {
        is_partition: is_partition == "1",
        id,
        parents: parents.split_whitespace().map(str::to_owned).collect(),
        ..table
    };
    Ok(Listed::all(&rows).into_iter().zip(rows.texts()).map(complete).collect())
}

/// A policy of `USING (true)` applies to this user's `SELECT`, and no restrictive one does.
pub async fn has_open_policy(connection: &mut impl Connection, table: &Table) -> Result<bool> {
    let sql = format!(
        "SELECT (bool_and(polpermissive) AND bool_or(polqual IS NOT NULL AND pg_get_expr(polqual, polrelid) = 'true'))::int \
         FROM pg_policy WHERE polrelid = {} AND polcmd IN ('r', '*') AND row_security_active(polrelid) AND EXISTS \
         (SELECT FROM unnest(polroles) r WHERE CASE WHEN r = 0 THEN true ELSE pg_has_role(r, 'USAGE') END)",
        regclass(table)
    );
    Ok(query(connection, &sql).await?.first_text().as_deref() == Some("1"))
}

/// Each column's name and the OID of its type. The catalog also answers a user who may only insert, or read only some.
pub async fn columns(connection: &mut impl Connection, path: &[String]) -> Result<Option<Vec<(String, u32)>>> {
    let sql = format!(
        "SELECT attname, atttypid FROM pg_class c LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 \
         AND NOT attisdropped WHERE c.oid = to_regclass({}) ORDER BY attnum",
        DIALECT.text(&DIALECT.quote_path(path))
    );
    let rows = query(connection, &sql).await?;
    Ok((!rows.is_empty()).then(|| rows.texts().filter_map(|[name, oid]| Some((name, oid.parse().ok()?))).collect()))
}

/// How the values of a type are read.
pub struct Reading {
    kind: Type,
    /// The text of `money` follows the server's locale, so it is read as a plain amount.
    is_money: bool,
    text_type: Option<TextType>,
}

impl Reading {
    pub fn column(&self, name: &str) -> Column {
        let mut column = Column::plain(DIALECT, name, self.kind.clone());
        column.text_type = self.text_type;
        if self.is_money {
            let brackets = if matches!(self.kind, Type::Array(..)) { "[]" } else { "" };
            column.read = format!("{}::numeric{brackets}", column.read);
            column.sort = column.read.clone();
        }
        column
    }
}

pub async fn type_of(connection: &mut impl Connection, oid: u32) -> Result<Reading> {
    // Follows domains to their base and arrays to their item, outermost first.
    let sql = format!(
        "WITH RECURSIVE chain AS (SELECT 0 AS depth, t.oid, t.typname, t.typtype, t.typinput, t.typbasetype, \
             t.typelem, t.typdelim FROM pg_catalog.pg_type t WHERE t.oid = {oid} \
             UNION ALL SELECT depth + 1, t.oid, t.typname, t.typtype, t.typinput, t.typbasetype, t.typelem, t.typdelim \
             FROM chain c JOIN pg_catalog.pg_type t ON t.oid = CASE WHEN c.typtype = 'd' THEN c.typbasetype \
             WHEN c.typinput = 'array_in'::regproc THEN c.typelem END) \
             SELECT typname, typdelim FROM chain WHERE typtype <> 'd' ORDER BY depth DESC"
    );
    let rows = query(connection, &sql).await?;
    let kind = rows.texts().fold(None, |item, [name, delimiter]| match item {
        None => Some(super::dialect::type_named(&name)),
        Some(item) => Some(Type::Array(Box::new(item), delimiter.bytes().next().unwrap_or(b','))),
    });
    let base = rows.first_text().unwrap_or_default();
    let text_type = match base.as_str() {
        "bpchar" => Some(TextType::Padded),
        "interval" => Some(TextType::Interval),
        _ => None,
    };
    Ok(Reading { kind: kind.unwrap_or(Type::Other), is_money: base == "money", text_type })
}

pub async fn indexes(connection: &mut impl Connection, table: &Table) -> Result<Vec<Index>> {
    // Rows of a child table are read too, and the parent's index does not hold them.
    let sql = format!(
        "SELECT indexrelid, attname, indisprimary::int, indisunique::int, \
         (attnotnull AND NOT (relkind = 'r' AND relhassubclass))::int \
         FROM pg_index JOIN pg_class c ON c.oid = indrelid CROSS JOIN unnest(indkey) WITH ORDINALITY k(number, place) \
         LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number \
         WHERE indrelid = {} AND indisvalid AND indpred IS NULL AND place <= indnkeyatts ORDER BY 1, place",
        regclass(table)
    );
    Ok(gather_indexes(query(connection, &sql).await?.texts()))
}

/// A partitioned table has no file of its own, and `RESTART` gives a sequence a new one.
pub async fn identity(connection: &mut impl Connection, table: &Table) -> Result<Identity> {
    let sql = format!(
        "SELECT CASE WHEN relkind IN ('r', 'p') THEN concat_ws('/', c.oid, relfilenode, \
         (SELECT sum(pg_relation_filenode(inhrelid)::int8) FROM pg_inherits WHERE inhparent = c.oid), \
         (SELECT sum(relfilenode::int8) FROM pg_depend JOIN pg_class s ON s.oid = objid AND s.relkind = 'S' \
         WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = c.oid)) END, \
         pg_postmaster_start_time() FROM pg_class c WHERE c.oid = {}",
        regclass(table)
    );
    let [storage, server] = query(connection, &sql).await?.texts().next().unwrap_or_default();
    Ok(Identity { storage: Some(storage).filter(|storage| !storage.is_empty()), server: Some(server) })
}
