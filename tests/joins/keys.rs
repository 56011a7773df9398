//! Keys match as `=` compares them, by their types.

use super::*;

/// Joins orders that have these keys, spelled as JSON, with a CSV file's payments, whose amounts count from 1.
fn joined(keys: &[&str], cast: &str, paid: &[&str], on: &str) -> Site {
    let site = site_with("", "");
    let query = paid_or_not().replace("p.amount", "p.amount::INTEGER AS amount").replace("p.order_id = o.id", on);
    let fields = format!("[[transform]]\ntype = \"fields\"\ncast = {{ id = \"int\"{cast} }}");
    site.job(&[
        "on_error = \"dead-letter\"",
        FROM_FOLDER,
        &fields,
        &join(&query, "idle = \"0s\"", PAYMENTS),
        TO_FOLDER,
    ]);
    let order = |(id, key)| format!("{{\"id\":{id},\"k\":{key},\"at\":\"{}\"}}\n", at(0));
    site.put("in/a.jsonl", (1..).zip(keys).map(order).collect::<String>());
    let lines: String = (1..).zip(paid).map(|(amount, key)| format!("{key},{amount},{}\n", at(1))).collect();
    site.put("payments/a.csv", format!("k,amount,at\n{lines}"));
    site.try_run(&["run", "--once"]);
    site
}

#[test]
fn untyped_text_is_a_number_beside_a_number_and_text_beside_text() {
    let site = joined(&["7", "1.5", "null", "0"], "", &["007", "1.50", "", "7"], "o.k = p.k");
    assert_eq!(results(&site), [(1, Some(1)), (1, Some(4)), (2, Some(2)), (3, None), (4, None)]);
    assert!(site.dead_letters("job").is_empty());
    let site = joined(&["\"7\"", "\"a\"", "null"], "", &["007", "7", "A", "a ", "null"], "o.k = p.k");
    assert_eq!(results(&site), [(1, Some(2)), (2, None), (3, None)]);
}

#[test]
fn times_and_booleans_match_however_they_are_spelled() {
    let times = ["\"2026-03-01T00:00:00Z\"", "\"2026-03-02T00:00:00Z\""];
    let site =
        joined(&times, ", k = \"timestamp\"", &["2026-03-01T01:00:00+01:00", "2026-03", "2026-03-02"], "o.k = p.k");
    assert_eq!(results(&site), [(1, Some(1)), (1, Some(2)), (2, Some(3))]);
    assert_eq!(results(&joined(&["true", "false"], "", &["Yes", "0"], "o.k = p.k")), [(1, Some(1)), (2, Some(2))]);
}

#[test]
fn text_that_is_no_number_beside_numbers_is_a_bad_record_unless_it_is_cast() {
    let site = joined(&["7", "8"], "", &["7", "n/a"], "o.k = p.k");
    assert_eq!(results(&site), [(1, Some(1)), (2, None)]);
    site.try_run(&["run", "--once"]);
    let letters = site.dead_letters("job");
    assert!(letters.len() == 1 && letters[0]["error"].as_str().unwrap().contains("is not a number"), "{letters:?}");
    let site = joined(&["7", "8"], "", &["7", "n/a"], "o.k = TRY_CAST(p.k AS DECIMAL(38,0)) AND o.id = p.amount");
    assert_eq!((results(&site), site.dead_letters("job").len()), (vec![(1, Some(1)), (2, None)], 0));
}

#[test]
fn a_key_that_does_not_fit_a_tables_column_can_be_fixed_in_its_file() {
    let (site, database) = (site_with("", ""), Database::postgres());
    database.sql(
        "create table orders(id bigint primary key, at timestamptz not null);
         insert into orders values (1, '2023-11-15 00:00:00Z'), (2, '2023-11-15 00:01:00Z')",
    );
    let table = format!("[source]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"orders\"\nwatermark = \"at\"", database.url);
    let query = paid_or_not().replace("p.amount", "p.amount::INTEGER AS amount");
    site.job(&[ONE_TRY, &table, &join(&query, "", PAYMENTS), TO_FOLDER]);
    let file = |key| format!("order_id,amount,at\n1,5,{}\n{key},6,{}\n9,1,{}\n", at(5), at(6), at(300));
    site.put("payments/a.csv", file("#2"));
    site.try_run(&["run", "--once"]).exits(1).says("a.csv, line 3: its key cannot be compared");
    site.put("payments/a.csv", file("2"));
    site.once();
    assert_eq!(results(&site), [(1, Some(5)), (2, Some(6))]);
}
