use super::*;

#[test]
fn spellings_are_one_value_and_other_values_are_not() {
    let same = |a: Cell<'_>, b: Cell<'_>, kind: Type| canonical(&a, &kind) == canonical(&b, &kind);
    assert!(same(Cell::Number("1.50"), Cell::text("15e-1"), Type::Number));
    assert!(same(Cell::Bool(true), Cell::Number("1"), Type::Number));
    assert!(same(Cell::text("2026-03-01T10:00:00.50+01:00"), Cell::text("2026-03-01 09:00:00.5"), Type::Timestamp));
    assert!(same(Cell::Json(r#"{"a":1.0,"b":["x"]}"#), Cell::Json(r#"{"b":["x"],"a":1}"#), Type::Json));
    assert!(!same(Cell::Number("9007199254740993"), Cell::Number("9007199254740992"), Type::Number));
    assert!(!same(Cell::text("1.50"), Cell::text("1.5"), Type::Text));
    assert!(!same(Cell::text(""), Cell::Null, Type::Text));
    assert!(!same(Cell::text("1"), Cell::Number("1"), Type::Json));
}
