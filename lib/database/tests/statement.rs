use super::*;
use crate::odbc::dialects::SQL_SERVER;
use crate::postgres::dialect::DIALECT;

#[test]
fn a_placeholder_is_bound_only_where_it_is_one() {
    let sql = "select ':key', \":key\", $a$:key$a$, E'\\':key', x::key, :keys, :key::int; -- :key";
    let bound = Statement::new(sql).bind(":key", "7", DIALECT);
    assert_eq!(bound, "select ':key', \":key\", $a$:key$a$, E'\\':key', x::key, :keys, 7::int -- :key\n");
    assert!(Statement::new(sql).is_one(DIALECT));
    assert!(!Statement::new("select 1; select 2").is_one(DIALECT));
}

#[test]
fn the_first_table_is_that_of_the_outer_query() {
    let table = |sql| Statement::new(sql).first_table(DIALECT);
    assert_eq!(table("select extract(year from at) from Shop.\"Orders\" o where 1").unwrap(), "shop.orders");
    assert_eq!(table("select * from (select * from a) b").unwrap(), "a");
    assert_eq!(table("select 1"), None);
}

#[test]
fn only_a_column_that_is_just_the_time_is_a_clock() {
    let sql = "select now() at time zone 'utc' as \"Read\", coalesce(a, now()) b, now() - c as d, current_timestamp \
               from t where e in (f, now()) limit 1";
    assert_eq!(Statement::new(sql).clock_columns(DIALECT), ["read", "current_timestamp"]);
}

#[test]
fn an_ordered_query_can_be_a_subquery_on_sql_server() {
    let bound = |sql| Statement::new(sql).bind(":watermark", "1", &SQL_SERVER);
    assert!(bound("select * from t order by id").ends_with("OFFSET 0 ROWS"));
    assert!(!bound("select rank() over (order by id) from t").contains("OFFSET"));
}
