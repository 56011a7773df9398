//! Holds the tallies' own arithmetic to that of partials.

use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::eval::row::Rows;
use tidepoll_query::sql::eval::short::Shorts;
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::plan::Operator;
use tidepoll_record::FieldType;
use tidepoll_store::codec::pack;
use tidepoll_value::time::{Form, Time};

use super::batch;
use crate::stage::sql::stream::Program;
use crate::stage::sql::windows::stored::Definition;

const USUAL: [&str; 10] = ["1", "0", "0.00", "2.50", "2.5", "-7.25", "-7.250", "3", "99999.95", "0.049"];
const ODD: [&str; 9] = [
    "-0",
    "-0.0",
    "1e2",
    "null",
    "true",
    "123456789012345678901",
    "999999999999999999",
    "9007199254740993",
    "0.0000000000000007",
];

#[test]
fn a_tally_is_stored_as_the_partial_of_its_rows_and_has_its_result() {
    let query = "SELECT STREAM COUNT(*), COUNT(NULL), COUNT(v), SUM(v), AVG(v), MIN(v), MAX(v), FIRST_VALUE(v), \
        LAST_VALUE(v), MAX(CAST(v AS DECIMAL(6,1))), MIN(CAST(v AS INT)), SUM(CAST(v AS DECIMAL(9,3))), \
        SUM(v) FILTER (WHERE v > 0), MAX(CAST(v AS DOUBLE)), SUM(v * w), AVG(v * w * 9 - 0.5), MIN(v + w), MAX(v / 2), \
        LAST_VALUE(CAST(v - w AS DECIMAL(30,2))), STDDEV_POP(v), COUNT(DISTINCT v) FROM input GROUP BY FLOOR(ROWTIME TO DAY)";
    let definition = Definition { query: query.into(), event_time: Some("at".into()), source_watermark: None };
    let plan = Program::new(&definition).unwrap().plan;
    let Some(Operator::Grouping(grouping)) = &plan.operator else { panic!("it has no window") };
    for seed in 0..400 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (quotes, odd) = ([0, 5, 10][dice.usize(..3)], [0, 2, 8][dice.usize(..3)]);
        let mut value = || {
            let text = if dice.u8(..10) < odd { dice.choice(ODD) } else { dice.choice(USUAL) };
            format!("{0}{1}{0}", if dice.u8(..10) < quotes { "\"" } else { "" }, text.unwrap())
        };
        let records: Vec<_> = (0..12).map(|_| format!(r#"{{"v":{},"w":{}}}"#, value(), value())).collect();
        let records = batch(&records).with_record_type(if seed % 3 > 0 { FieldType::Untyped } else { FieldType::Json });
        let mut rows = Rows::new(&plan.fields, &records, Time::new(0, Form::Utc));
        for aggregate in &grouping.aggregates {
            let (mut tally, mut partial) = (Tally::Empty, Partial::Empty);
            for index in 0..records.len() {
                let (row, micros) = (rows.row(index).unwrap(), dice.i64(0..3));
                let mut added = Tally::Count(9);
                let own = added.set(aggregate, &row, &mut Shorts::new(row.cells), micros).map(|()| tally.merge(&added));
                assert_eq!(own.is_ok(), aggregate.of_row(&row, micros).map(|it| partial.merge(&it)).is_ok());
                assert_eq!(pack(&tally), pack(&partial), "seed {seed}: {aggregate:?}");
                assert_eq!(pack(&Tally::from(partial.clone())), pack(&partial), "seed {seed}: {aggregate:?}");
                let results = [tally.result(aggregate), aggregate.result(&partial)].map(|it| pack(&it.unwrap()));
                assert_eq!(results[0], results[1], "seed {seed}: {aggregate:?}");
            }
        }
    }
}
