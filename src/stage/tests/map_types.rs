//! What a `map` knows of its results before it sees a record.

use tidepoll_record::{Batch, Cell, DataType, FieldType, Schema, TableBuilder};

use super::*;

const AT: DataType = DataType::Zoned { digits: 3 };
const TOTAL: DataType = DataType::Decimal(Some((8, 2)));

fn orders() -> Batch {
    let names = ["id", "At", "total", "note"].map(String::from).to_vec();
    let types = vec![Some(DataType::BIGINT.into()), Some(AT.into()), Some(TOTAL.into()), None];
    let mut rows = TableBuilder::new(Schema::typed(names, types, None));
    let at = || Cell::text("2026-03-01T10:00:00Z");
    for row in [
        [Cell::Number("1"), at(), Cell::Number("1.50"), Cell::text("7")],
        [Cell::Number("2"), at(), Cell::Null, Cell::text("")],
    ] {
        row.iter().for_each(|cell| rows.push(cell));
        rows.end_record();
    }
    rows.finish()
}

async fn map(expression: &str, batch: Batch) -> Transformed {
    let mut map = build_in(Path::new("/"), "map", &format!("expr = '''{expression}'''")).unwrap();
    map.apply(Arc::new(batch), Arc::new(Places)).await.unwrap()
}

#[tokio::test]
async fn a_value_keeps_its_type_however_it_is_passed_on() {
    for (expression, is_table) in [
        (".t = .At", true),
        ("{id, t: .At}", true),
        (". + {t: .At} | del(.At, .x.y)", true),
        (". as {At: $t} | {$t}", true),
        ("{t: (.At // \"2000-01-01T00:00:00Z\")}", true),
        ("if .id == 1 then {t: .At} elif .id == 2 then {t: null} else empty end", true),
        ("if $meta.deleted then {id} else {t: .At} end", true),
        ("def time(f): {t: f}; select(.id > 0) | time(.At)", true),
        ("with_entries(.key |= (ascii_downcase | ltrimstr(\"a\")))", true),
        ("{t: .At} | with_entries(select(.key | IN(\"t\", \"u\"))) | pick(.t)", true),
        ("{inner: {t: .At}} | .inner", true),
        (".t = .At | if .id == 1 then .first = true end", false),
        (".t = .At | with_entries(select(.value != null))", false),
    ] {
        let made = map(expression, orders().select(&[])).await.batch;
        let found = made.column_type("t").map(|own| &own.data);
        assert_eq!((found, made.schema().is_some()), (Some(&AT), is_table), "{expression}");
    }
}

#[tokio::test]
async fn a_value_that_is_changed_gets_a_type_that_holds_it() {
    for (value, wanted) in [
        (".total // 0", TOTAL.into()),
        (".total // 0.001", DataType::Decimal(None).into()),
        (".total * .id", DataType::Decimal(None).into()),
        (".total / 3", FieldType::Fraction),
        (".note * 2", FieldType::Fraction),
        (".note * 2 | floor", FieldType::Json),
        (".At[:10]", DataType::TEXT.into()),
        (".At // \"never\"", FieldType::Json),
        (".At // \"2000-01-01\"", FieldType::Time),
        (".note | trim", FieldType::Untyped),
        (".note | tostring", DataType::TEXT.into()),
    ] {
        let made = map(&format!("{{v: ({value})}}"), orders()).await.batch;
        assert_eq!(*made.record_type().field("v"), wanted, "{value}");
    }
}

fn random_expression(random: &mut fastrand::Rng, depth: u32) -> String {
    const LEAVES: &str =
        ". ; . ; .id ; .At ; .total ; .note ; .x ; 1 ; \"x\" ; null ; empty ; {id, At} ; del(.total) ; .[] ; .id == 1";
    const FORMS: &str = "(A | B) ; (A + B) ; (A * B) ; (A // B) ; (A, B) ; select(A) ; {id: A, x: B} ; {total, note: A} ; \
        (if A then B end) ; (.x = A) ; (.total |= A) ; (.x.y = A) ; (.total //= A) ; (. + {At: A}) ; (.x = A | B) ; (A)? ; \
        with_entries(.value |= A) ; with_entries(select(.value | A)) ; map_values(A) ; (A as $v | B | .x = $v) ; \
        (A | del(.x.y)) ; del(.id | select(A)) ; [A][0]";
    let choices: Vec<_> = if depth == 0 || random.u8(..4) == 0 { LEAVES } else { FORMS }.split(" ; ").collect();
    let mut pieces = String::new();
    for character in choices[random.usize(..choices.len())].replace("At", "@").chars() {
        match character {
            'A' | 'B' => pieces += &format!("({})", random_expression(random, depth - 1)),
            '@' => pieces += "At",
            other => pieces.push(other),
        }
    }
    pieces
}

#[tokio::test]
async fn a_table_holds_what_the_documents_would() {
    let (mut random, mut tables) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..600 {
        let expression = random_expression(&mut random, 3);
        // Nothing is known of what comes out of a `foreach`.
        let (made, plain) = (
            map(&expression, orders()).await,
            map(&format!("foreach ({expression}) as $it (0; 0; $it)"), orders()).await,
        );
        let texts = |made: &Transformed| made.batch.records().map(|record| record.to_json()).collect::<Vec<_>>();
        assert_eq!((texts(&made), made.faults.len()), (texts(&plain), plain.faults.len()), "{expression}");
        tables += usize::from(made.batch.schema().is_some());
        for (name, cell) in made.batch.records().filter_map(|record| record.fields()).flatten() {
            let fits = |data: &DataType| match &cell {
                Cell::Null => true,
                Cell::Text(text) => data.is_spelled_as_text() && (*data != AT || text.len() == 20),
                Cell::Number(digits) => data.holds_number(&tidepoll_value::Number::from_json(digits)),
                Cell::Bool(_) => *data == DataType::Bool,
                Cell::Json(_) => false,
            };
            assert!(made.batch.column_type(&name).is_none_or(|own| fits(&own.data)), "{name} of {expression}");
        }
    }
    assert!(tables > 50, "{tables}");
}
