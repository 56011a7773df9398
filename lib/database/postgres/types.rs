//! PostgreSQL's types, read from its catalog and spelled for new columns.

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::{ColumnType, DataType, NativeType};

use super::dialect::{DIALECT, regclass, type_named};
use crate::session::Database;
use crate::table::Table;
use crate::write::declared::{Declaration, Declared, DeclaredColumn, Fill, Types, data_type_of, own_spelling};
use crate::write::guess::Guess;

pub struct Postgres;

/// `spelling` is what `format_type` gives, such as `numeric(12,2)` or `time(3) without time zone`.
fn data_type(name: &str, spelling: &str) -> DataType {
    let inner = spelling.split(['(', ')']).nth(1).unwrap_or_default();
    let (first, second) = inner.split_once(',').unwrap_or((inner, ""));
    let (digits, signed) = (first.parse().unwrap_or(6), |bits| DataType::Integer { bits, is_unsigned: false });
    match name {
        "int2" => signed(16),
        "int4" => signed(32),
        "int8" => signed(64),
        "numeric" => DataType::Decimal(first.parse().ok().zip(second.parse().ok())),
        "float4" => DataType::Float { bits: 32 },
        "varchar" | "bpchar" => DataType::Text { max_chars: first.parse().ok() },
        "time" => DataType::Time { digits },
        "timestamp" => DataType::Timestamp { digits },
        "timestamptz" => DataType::Zoned { digits },
        "uuid" => DataType::Uuid,
        _ => data_type_of(&type_named(name)),
    }
}

fn nearest(data: &DataType) -> Declaration {
    let same = |spelling: &str| Declaration::new(spelling, data.clone());
    let signed = |spelling: &str, bits| Declaration::new(spelling, DataType::Integer { bits, is_unsigned: false });
    match data {
        DataType::Bool => same("boolean"),
        DataType::Integer { bits, is_unsigned } => match bits + u8::from(*is_unsigned) {
            ..=16 => signed("smallint", 16),
            17..=32 => signed("integer", 32),
            33..=64 => signed("bigint", 64),
            _ => nearest(&DataType::Decimal(Some((20, 0)))),
        },
        DataType::Decimal(Some((precision, scale))) => same(&format!("numeric({precision},{scale})")),
        DataType::Decimal(None) => same("numeric"),
        DataType::Float { bits: 32 } => same("real"),
        DataType::Float { .. } => same("double precision"),
        DataType::Text { max_chars: Some(most @ 1..65_535) } => same(&format!("character varying({most})")),
        DataType::Text { .. } | DataType::Any | DataType::Other => Declaration::new("text", DataType::TEXT),
        DataType::Bytes { .. } => Declaration::new("bytea", DataType::BYTES),
        DataType::Date => same("date"),
        DataType::Time { .. } => Declaration::new("time", DataType::Time { digits: 6 }),
        DataType::Timestamp { .. } => Declaration::new("timestamp", DataType::Timestamp { digits: 6 }),
        DataType::Zoned { .. } => Declaration::new("timestamptz", DataType::Zoned { digits: 6 }),
        DataType::Uuid => same("uuid"),
        DataType::Json => same("jsonb"),
        DataType::Array(item) => {
            let item = nearest(item);
            Declaration::new(item.spelling + "[]", DataType::Array(item.data.into()))
        }
    }
}

#[async_trait]
impl Types for Postgres {
    fn name(&self) -> &'static str {
        "postgres"
    }

    async fn declared(&self, database: &mut Database, table: &Table) -> Result<Declared> {
        // The chain follows a domain to its base, and an array to its item.
        let sql = format!(
            "WITH RECURSIVE chain AS (SELECT attnum, atttypid AS id, atttypmod AS modifier, false AS is_array, 0 AS depth \
             FROM pg_attribute WHERE attrelid = {0} AND attnum > 0 AND NOT attisdropped \
             UNION ALL SELECT attnum, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, \
             CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, is_array OR typtype <> 'd', depth + 1 \
             FROM chain JOIN pg_type t ON t.oid = id WHERE typtype = 'd' OR typinput = 'array_in'::regproc) \
             SELECT DISTINCT ON (chain.attnum) attname, typname, format_type(id, modifier), is_array, \
             typnamespace = 'pg_catalog'::regnamespace, format_type(atttypid, atttypmod), attnotnull, \
             CASE WHEN attgenerated <> '' THEN 'c' WHEN attidentity = 'a' THEN 'i' WHEN atthasdef OR attidentity <> '' THEN 'd' END, \
             (SELECT NULLIF(nspname, current_schema()) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = {0}), \
             concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database(), {0}::oid), \
             CASE WHEN typname = 'citext' THEN 'citext' ELSE (SELECT min(collname::text) FROM pg_collation l \
             WHERE NOT collisdeterministic AND (l.oid = attcollation OR l.oid IN (SELECT used FROM pg_index, \
             unnest(indkey::int2[], indcollation::oid[]) k(number, used) WHERE indrelid = {0} AND number = a.attnum))) END \
             FROM chain JOIN pg_type t ON t.oid = id JOIN pg_attribute a ON attrelid = {0} AND a.attnum = chain.attnum \
             ORDER BY chain.attnum, depth DESC",
            regclass(table)
        );
        let mut found = Declared { columns: Vec::new(), schema: None, place: String::new() };
        for [name, base, base_spelling, is_array, is_built_in, spelling, is_required, fill, schema, place, loose] in
            database.rows(&sql).await?.texts()
        {
            let (data, is_array) = (data_type(&base, &base_spelling), is_array == "t");
            let portable = (is_built_in == "t").then(|| base_spelling + if is_array { "[]" } else { "" });
            let loose_collation = Some(loose).filter(|loose| !loose.is_empty() && !is_array);
            let column_type = ColumnType {
                data: if is_array { DataType::Array(data.into()) } else { data },
                is_required: is_required == "t",
                native: Some(NativeType {
                    database: self.name().into(),
                    spelling: portable,
                    loose_collation,
                    text_type: None,
                }),
            };
            let fill = match fill.as_str() {
                "c" => Fill::Computed,
                "i" => Fill::Identity,
                "d" => Fill::Default,
                _ => Fill::Nothing,
            };
            let known = table.columns.iter().find(|column| column.name == name);
            let kind = known.map_or_else(|| type_named(&base), |column| column.kind.clone());
            found.columns.push(DeclaredColumn { name, kind, column_type, spelling, fill });
            (found.schema, found.place) = (Some(schema).filter(|schema| !schema.is_empty()), place);
        }
        Ok(found)
    }

    fn declare(&self, source: &ColumnType, _is_key: bool) -> Declaration {
        own_spelling(source, self.name())
            .map_or_else(|| nearest(&source.data), |own| Declaration::new(own, source.data.clone()))
    }

    fn declare_guess(&self, guess: Guess, is_key: bool) -> &'static str {
        match guess {
            Guess::Bool => "BOOLEAN",
            Guess::Integer if is_key => "BIGINT",
            Guess::Integer | Guess::Decimal | Guess::Long => "NUMERIC",
            Guess::Json => "JSONB",
            Guess::Nothing | Guess::Text => "TEXT",
        }
    }

    fn extends(&self, wider: &str, narrower: &str) -> bool {
        let most_bits = |spelling: &str| {
            spelling.strip_prefix("bit varying").map(|rest| rest.trim_matches(['(', ')']).parse().unwrap_or(u32::MAX))
        };
        wider == narrower || most_bits(wider).zip(most_bits(narrower)).is_some_and(|(more, fewer)| more >= fewer)
    }

    fn table_options(&self) -> &'static str {
        ""
    }

    fn most_name_bytes(&self) -> usize {
        63
    }

    fn has_schemas(&self) -> bool {
        true
    }

    fn change_type(&self, table: &Table, column: &DeclaredColumn, spelling: &str) -> Option<String> {
        let name = DIALECT.quote(&column.name);
        Some(format!("ALTER TABLE {} ALTER {name} TYPE {spelling} USING {name}::{spelling}", table.sql))
    }

    fn allow_null(&self, table: &Table, column: &DeclaredColumn) -> Option<String> {
        Some(format!("ALTER TABLE {} ALTER {} DROP NOT NULL", table.sql, DIALECT.quote(&column.name)))
    }
}
