use super::*;
use crate::rows::Value;

#[test]
fn oracle_keeps_the_index_of_a_date_and_has_no_empty_text() {
    let literal = |text: &str, kind| ORACLE.literal(&Value::Text(text.into()), &kind);
    assert_eq!(
        literal("2026-03-01T09:00:00", Type::Timestamp),
        "TO_DATE('2026-03-01 09:00:00', 'YYYY-MM-DD HH24:MI:SS')"
    );
    assert_eq!(literal("2026-03-01T09:00:00.5", Type::Timestamp), "TIMESTAMP '2026-03-01 09:00:00.5'");
    assert_eq!(literal("2026-03-01T09:00:00Z", Type::Zoned), "TIMESTAMP '2026-03-01 09:00:00 +00:00'");
    assert_eq!(literal("", Type::Text), "CHR(0)");
}
