use tidepoll_query::sql::eval::addend::Addend;
use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::eval::row::Rows;
use tidepoll_query::sql::plan::Operator;
use tidepoll_value::time::{Form, Time};

use super::batch;
use crate::stage::sql::stream::Program;
use crate::stage::sql::windows::stored::Definition;

#[test]
fn the_short_cuts_give_what_merging_gives() {
    let query = "SELECT STREAM COUNT(*), COUNT(NULL), COUNT(v), SUM(v), AVG(v), MIN(v), MAX(CAST(v AS DECIMAL(6,1))), \
        MIN(CAST(v AS INT)), SUM(CAST(v AS DECIMAL(9,3))), SUM(v) FILTER (WHERE v > 0), MAX(CAST(v AS DOUBLE)) \
        FROM input GROUP BY FLOOR(ROWTIME TO DAY)";
    let definition = Definition { query: query.into(), event_time: Some("at".into()), source_watermark: None };
    let plan = Program::new(&definition).unwrap().plan;
    let Some(Operator::Grouping(grouping)) = &plan.operator else { panic!("it has no window") };
    let values =
        ["1", "-0", "-0.0", "2.50", "2.5", "-7.25", "99999.95", "1e2", "null", "123456789012345678901", "0.049"];
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let record =
            |_| format!(r#"{{"v":{0}{1}{0}}}"#, ["", "\""][dice.usize(..2)], values[dice.usize(..values.len())]);
        let records = batch(&(0..6).map(record).collect::<Vec<_>>());
        let mut rows = Rows::new(&plan.fields, &records, Time::new(0, Form::Utc));
        for aggregate in &grouping.aggregates {
            let (mut short, mut merged) = (Partial::Empty, Partial::Empty);
            for index in 0..records.len() {
                let (row, mut addends) = (rows.row(index).unwrap(), Vec::new());
                let pushed = Addend::push(aggregate, &row, 0, &mut addends);
                assert_eq!(pushed.is_ok(), aggregate.of_row(&row, 0).map(|partial| merged.merge(&partial)).is_ok());
                addends.iter().for_each(|addend| _ = addend.add_to(&mut short));
                assert_eq!(format!("{short:?}"), format!("{merged:?}"), "{aggregate:?}");
            }
        }
    }
}
