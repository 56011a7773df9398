//! Queries that are damaged at random must be refused or run, and never panic. `TIDEPOLL_SEEDS` sets how many are tried.

use super::rows;

const QUERIES: [&str; 7] = [
    "SELECT STREAM k , STEP ( ROWTIME BY INTERVAL '1' MINUTE ) AS m , COUNT ( DISTINCT v ) , AVG ( v ) FILTER ( WHERE v > 1 ) \
     FROM t GROUP BY k , STEP ( ROWTIME BY INTERVAL '1' MINUTE ) HAVING COUNT ( * ) > 0",
    "SELECT window_start , STDDEV_SAMP ( v ) FROM TABLE ( HOP ( TABLE t , DESCRIPTOR ( at ) , INTERVAL '1' DAY , \
     INTERVAL '2' DAY ) ) GROUP BY window_start , window_end",
    "SELECT k , LAST_VALUE ( v ) FROM TABLE ( SESSION ( TABLE t PARTITION BY k , DESCRIPTOR ( at ) , INTERVAL '9' SECOND ) ) \
     GROUP BY k , window_end ORDER BY 2 DESC LIMIT 3",
    "SELECT STREAM * FROM ( SELECT * , LAG ( v , 2 , 0 ) OVER w AS l , MIN ( v ) OVER ( ROWS 3 PRECEDING ) AS m FROM t \
     WINDOW w AS ( PARTITION BY k ORDER BY at RANGE INTERVAL '5' MINUTE PRECEDING ) ) AS s WHERE s . l <> v",
    "WITH a AS ( SELECT DISTINCT k , v FROM t ) SELECT CASE WHEN v BETWEEN 1 AND 2 THEN k || 'x' ELSE NULL END FROM a",
    "SELECT CAST ( v AS DECIMAL ( 38 , 2 ) ) * 1e30 / 7 % 3 , ROUND ( v , - 2 ) , POWER ( v , 2 ) , LPAD ( k , 3 , 'é' ) , \
     SUBSTRING ( k FROM 0 FOR 2 ) FROM t WHERE k LIKE '%a_' OR v IN ( 1 , 2 ) IS NOT TRUE",
    "SELECT EXTRACT ( EPOCH FROM at + INTERVAL '1' YEAR * v - at ) , FLOOR ( at TO MONTH ) , SPLIT_PART ( k , '' , 1 ) FROM t",
];
const ODD: [&str; 12] = [
    "'",
    "\"",
    "''",
    "0",
    "'0'",
    "'-1'",
    "'9999'",
    "1e999",
    "99999999999999999999999999999999999999",
    "/*",
    ";",
    "é\0",
];
const RECORDS: [&str; 3] = [
    r#"{"at":"2026-03-01T10:00:00Z","k":"a","v":1}"#,
    r#"{"at":"1969-12-31T23:59:59.5","k":null,"v":"2.50"}"#,
    r#"{"at":"2026-03-01T10:00:00Z","k":"é","v":-3}"#,
];

#[test]
fn a_damaged_query_is_refused_or_runs() {
    for query in QUERIES {
        rows(query, &RECORDS[..1]).unwrap_or_else(|error| panic!("{query}: {error}"));
    }
    let words: Vec<&str> = QUERIES.iter().flat_map(|query| query.split(' ')).chain(ODD).chain(ODD).collect();
    let (seeds, mut ran) = (std::env::var("TIDEPOLL_SEEDS").map_or(5000, |seeds| seeds.parse().unwrap()), 0);
    for seed in 0..seeds {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut query: Vec<&str> = QUERIES[dice.usize(..QUERIES.len())].split(' ').collect();
        for _ in 0..dice.usize(1..4) {
            let (at, word) = (dice.usize(..query.len()), words[dice.usize(..words.len())]);
            match dice.u8(..5) {
                0 => drop(query.remove(at)),
                1 => query.insert(at, word),
                2 => {
                    let copied = query[at..query.len().min(at + dice.usize(1..6))].repeat(dice.usize(1..40));
                    query.splice(at..at, copied);
                }
                _ => query[at] = word,
            }
        }
        let query = query.join(" ");
        let outcome = std::panic::catch_unwind(|| rows(&query, &RECORDS).map(drop).map_err(drop));
        ran += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed}: {query}")).is_ok());
    }
    assert!(ran > seeds / 100, "only {ran} of the queries ran");
}
