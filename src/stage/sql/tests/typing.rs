use tidepoll_record::{DataType, FieldType};

use crate::stage::sql::stream::Program;
use crate::stage::sql::windows::stored::Definition;

#[test]
fn a_result_has_the_type_that_follows_from_the_query() {
    let (double, money) = (DataType::Float { bits: 64 }, DataType::Decimal(Some((9, 2))));
    let columns = [("n", DataType::Integer { bits: 32, is_unsigned: false }), ("price", money), ("f", double.clone())];
    let input =
        FieldType::object(columns.map(|(name, data)| (name.into(), data.into())).into(), Some(FieldType::Untyped));
    let cases = [
        ("SUM(n)", Some(DataType::BIGINT)),
        ("ABS(SUM(n * 2))", Some(DataType::BIGINT)),
        ("SUM(price)", Some(DataType::Decimal(Some((38, 2))))),
        ("SUM(price * n)", Some(DataType::Decimal(None))),
        ("SUM(f)", Some(double.clone())),
        ("ROUND(AVG(n), 1)", Some(double.clone())),
        ("STDDEV(text)", Some(double.clone())),
        ("SUM(n) / COUNT(*)", Some(double.clone())),
        ("MAX(CAST(text AS DOUBLE))", Some(double.clone())),
        ("SQRT(SUM(text))", Some(double)),
        ("SUM(text)", None),
        ("(MAX(ROWTIME) - MIN(ROWTIME)) / 2", None),
    ];
    for (result, wanted) in cases {
        let query = format!("SELECT STREAM {result} AS x FROM input GROUP BY FLOOR(ROWTIME TO DAY)");
        let definition = Definition { query, event_time: Some("at".into()), source_watermark: None };
        let output = Program::new(&definition).unwrap().plan.output_type(&input);
        assert_eq!(output.field("x").data(), wanted.as_ref(), "{result}");
    }
}
