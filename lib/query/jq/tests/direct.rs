//! Holds direct evaluation to jaq. To try more expressions than usual, set `TIDEPOLL_SEEDS`.

use std::sync::Arc;

use fastrand::Rng;
use tidepoll_record::{Batch, DataType, DocumentBuilder, FieldType, Schema, TableBuilder, json};
use tidepoll_value::Text;

use crate::jq::{Jq, Prepared, Value};

const NAMES: [&str; 5] = ["a", "b", "c", "n", "t"];
const TEXTS: [&str; 16] = [
    "",
    " ",
    "12",
    " 12 ",
    "007",
    "-0",
    "2.50",
    "-0.0",
    "1e3",
    "x",
    "yes",
    "Zürich, \"x\"\n",
    "a,b,a text that is longer than most",
    "2026-03-01T10:00:00Z",
    "2026-03-01 11:00:00+01:00",
    "999999999999999999",
];
const NUMBERS: [&str; 11] =
    ["0", "-0", "1", "3", "12", "-7", "2.50", "0.001", "1E3", "999999999999999999", "123456789012345678901234.5"];
const OTHERS: [&str; 9] = [
    "null",
    "true",
    "false",
    "{}",
    r#"{"a":1.5,"b":"x"}"#,
    r#"{ "a" : {"a": "12", "t": "\u00e9\/"}, "n": [ 1, {} ] }"#,
    r#"{"a":1,"b":2,"\u0061":3}"#,
    r#"["x",12,null]"#,
    "[]",
];

const OF_RECORD: [&str; 15] =
    [".a", ".a", ".b", ".b", ".c", ".n", ".n", ".t", ".c.a", ".c.a.a", ".c[1]", ".a?", ".[\"n\"]", ".z", "."];
const CONSTANTS: [&str; 16] = [
    "1",
    "2.50",
    "12",
    "-1",
    "-0.0",
    "0",
    "\"x\"",
    "\"\"",
    "\"12\"",
    "\"2026-03-01 10:00\"",
    "null",
    "true",
    "$meta.line",
    "$meta.job",
    "empty",
    "[]",
];
const FUNCTIONS: [&str; 44] = [
    r#"lpad(6; "0")"#,
    r#"rpad(4; "ü")"#,
    "upcase",
    "downcase",
    "sha256",
    r#"hmac_sha256("k")"#,
    "uuid",
    r#"sub("2"; "")"#,
    r#"gsub("[X0ü]"; "\t-"; "i")"#,
    r#"gsub("\\d*"; "-")"#,
    r#"sub("\\s*|^"; "_"; "gn")"#,
    r#"gsub("\\b(?<n>\\d)(?<m>\\d)?"; "\(.m)\(.n)\(.none)")"#,
    r#"sub("(?<n>.)$"; .n + .n)"#,
    r#"has("a")"#,
    "not",
    "length",
    "tonumber",
    "tostring",
    "ascii_upcase",
    "ascii_downcase",
    "trim",
    "ltrim",
    "rtrim",
    "ltrimstr(\"1\")",
    "rtrimstr(\"0\")",
    "startswith(\"1\")",
    "endswith(\"x\")",
    "contains(\"2\")",
    "test(\"^\\\\d\")",
    "test(\"X\"; \"i\")",
    "split(\",\")",
    "split(\",\")[0]",
    "join(\"-\")",
    ".[1:]",
    ".[:-1]",
    "IN(12, \"x\", \"2.50\")",
    "type",
    "floor",
    "tojson",
    "values",
    "[.[]?]",
    "-.",
    "\"\\(.)\"",
    "(. + \"0\" | trim)",
];
/// `#` stands for a value, `%` for a function, and `&` for a change of the record.
const VALUES: [&str; 28] = [
    "(& | has(\"a\"))",
    "(# | %)",
    "(# | %)",
    "(# | %)",
    "(# | % | %)",
    "(# + #)",
    "(# - #)",
    "(# * #)",
    "(# / #)",
    "(# + 1 - #)",
    "(# < #)",
    "(# >= #)",
    "(# == #)",
    "(# != #)",
    "(# // #)",
    "(# and #)",
    "(# or #)",
    "\"\\t\\(#)-\\(#)\"",
    "(if # then # else # end)",
    "(if # then 1 elif # then error(\"no\") else 3 end)",
    "(try # catch 0)",
    "(# as $v | [$v, #])",
    "{a: #}",
    "[#]",
    "(#)[#]",
    "(#)[#:#]",
    "(# | contains(#))",
    "(& | #)",
];
const CHANGES: [&str; 19] = [
    "select(#)",
    "{a, \"k\\n\": #, b: #}",
    "{n: #, c, n: #}",
    "(.a = #)",
    "(.z = #)",
    "(.c.a = #)",
    "(.z.y = #)",
    "(.b |= %)",
    "(.n += #)",
    "(.t //= #)",
    "del(.a)",
    "del(.b, .c.a)",
    "(. + {b: #, y: #})",
    "({z: #} + .)",
    "(# as $v | {$v, t})",
    "(if # then & end)",
    "(if # then & else & end)",
    "(& | &)",
    "(& | & | &)",
];

fn pick<'a>(random: &mut Rng, all: &[&'a str]) -> &'a str {
    all[random.usize(..all.len())]
}

fn fill(random: &mut Rng, form: &str, depth: u32) -> String {
    let mut expression = String::new();
    for character in form.chars() {
        let forms: &[&str] = match character {
            '#' if depth > 0 && random.bool() => &VALUES,
            '#' if random.u8(..3) > 0 => &OF_RECORD,
            '#' => &CONSTANTS,
            '%' => &FUNCTIONS,
            '&' if depth > 0 => &CHANGES,
            '&' => &CHANGES[..CHANGES.len() - 4],
            _ => {
                expression.push(character);
                continue;
            }
        };
        let form = pick(random, forms);
        expression += &fill(random, form, depth.saturating_sub(1));
    }
    expression
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

/// JSON for the field `name`: mostly of the kind that its name suggests.
fn random_json(random: &mut Rng, name: &str) -> String {
    match (name, random.u8(..8)) {
        (_, 0) | ("c", _) => pick(random, &OTHERS).to_owned(),
        (_, 1) | ("n", _) => pick(random, &NUMBERS).to_owned(),
        _ => quoted(pick(random, &TEXTS)),
    }
}

fn table(schema: Arc<Schema>, mut json_of: impl FnMut(&str) -> String) -> Batch {
    let mut rows = TableBuilder::new(schema);
    for _ in 0..24 {
        for name in NAMES {
            rows.push(&json::cell(&json_of(name)).unwrap());
        }
        rows.end_record();
    }
    rows.finish()
}

/// A typed table, booleans as numbers, untyped text, and documents with and without types.
fn batches(random: &mut Rng) -> [Batch; 5] {
    let names = || NAMES.map(String::from).to_vec();
    let types = [DataType::TEXT, DataType::Any, DataType::Json, DataType::Decimal(None), DataType::Zoned { digits: 6 }];
    let typed = Schema::typed(names(), types.into_iter().map(|data| Some(data.into())).collect(), None);
    let booleans = Schema::typed(names(), vec![Some(DataType::Bool.into()); NAMES.len()], None);
    let mut documents = DocumentBuilder::default();
    for _ in 0..24 {
        let mut names = NAMES.to_vec();
        random.shuffle(&mut names);
        names.truncate(random.usize(3..=5));
        names.extend((random.u8(..8) == 0).then_some("a"));
        let members: Vec<_> = names.iter().map(|name| format!("\"{name}\": {}", random_json(random, name))).collect();
        documents.push(&format!("{{{}}}", members.join(",")));
    }
    documents.push("null");
    documents.push("[1]");
    let documents = documents.finish();
    [
        table(typed, |name| random_json(random, name)),
        table(booleans, |_| pick(random, &["0", "1", "0", "1", "2", "null", "false"]).to_owned()),
        table(Schema::new(names()), |_| quoted(pick(random, &TEXTS))),
        documents.clone().with_record_type(FieldType::Untyped.with_field("t", FieldType::Time)),
        documents,
    ]
}

/// All that can be seen of each record's outputs or error, and how many outputs came without jaq.
fn outcomes(prepared: &Prepared, batch: &Batch, has_members: bool) -> (Vec<String>, usize) {
    let (mut runner, mut direct_count) = (prepared.runner(batch), 0);
    let meta = [Value::parse(r#"{"line":7,"job":"a job"}"#).unwrap()];
    let outcome = |index| {
        let mut seen = Vec::new();
        let ending = runner.each_output(index, &meta, |mut output| {
            let (value, is_direct) = output.inspect();
            direct_count += usize::from(is_direct);
            if has_members {
                let mut rows = TableBuilder::new(Schema::new(vec!["a".into(), "z".into()]));
                output.push_member(0, &mut rows)?;
                output.push_member(1, &mut rows)?;
                rows.end_record();
                seen.push(format!("{:?}", rows.finish().record(0).fields()));
            } else {
                let mut json = Vec::new();
                output.write_json(&mut json)?;
                seen.push(format!("{} {} {value:?}", String::from_utf8(json).unwrap(), output.is_true()));
            }
            Ok(())
        });
        format!("{seen:?} {:?}", ending.map_err(|error| error.to_string()))
    };
    ((0..batch.len()).map(outcome).collect(), direct_count)
}

/// Gives how many outputs came without jaq.
fn compare(jq: &Jq, batch: &Batch, has_members: bool) -> usize {
    let mut prepared = jq.prepare(batch, has_members.then(|| vec![Text::new("a"), Text::new("z")]));
    let (direct, direct_count) = outcomes(&prepared, batch, has_members);
    prepared.code = None;
    for (index, expected) in outcomes(&prepared, batch, has_members).0.iter().enumerate() {
        let (expression, record) = (&jq.program.expression, batch.record(index).to_json());
        assert_eq!(&direct[index], expected, "{expression} on {record} of {:?}", batch.record_type());
    }
    direct_count
}

#[test]
fn direct_evaluation_gives_the_values_types_and_errors_that_jaq_gives() {
    let seeds = std::env::var("TIDEPOLL_SEEDS").map_or(300, |count| count.parse().unwrap());
    let mut direct_count = 0;
    for seed in 0..seeds {
        let random = &mut Rng::with_seed(seed);
        let (form, depth) = (pick(random, &VALUES), random.u32(..3));
        let expression = if seed % 2 == 0 { fill(random, form, depth) } else { fill(random, "&", depth + 1) };
        let jq = Jq::compile("expr", &expression, &["meta"]).expect(&expression);
        for batch in batches(random) {
            direct_count += compare(&jq, &batch, seed % 4 == 1);
        }
    }
    assert!(direct_count as u64 > 30 * seeds, "only {direct_count} outputs came without jaq");
}

#[test]
fn every_function_agrees_with_jaq_on_every_kind_of_value() {
    let batches = batches(&mut Rng::with_seed(1));
    for function in FUNCTIONS {
        let jq = Jq::compile("expr", &format!("(if .t then .a else .c end) | {function}"), &["meta"]).unwrap();
        assert!(batches.iter().map(|batch| compare(&jq, batch, false)).sum::<usize>() > 0, "{function}");
    }
}

#[test]
fn the_usual_expressions_need_no_jaq_for_the_whole_record() {
    let record = r#"{"a":"x@Y","b":"12","c":{"a":[1,2]},"n":2.50,"t":null}"#;
    let mut documents = DocumentBuilder::default();
    documents.push(record);
    let mut rows = TableBuilder::new(Schema::new(NAMES.map(String::from).to_vec()));
    for (_, cell) in json::each_member(record).unwrap() {
        rows.push(&cell);
    }
    rows.end_record();
    let batches = [documents.finish(), rows.finish()];
    for expression in [
        r#".a != "z" and .n > 1 and (.b | IN("11", "12"))"#,
        r#"{a, total: (.n * (.b | tonumber)), domain: (.a | split("@")[1] | ascii_downcase)}"#,
        r#"select(.t == null) | .c.sum = (.c.a | add) | del(.a) | .b |= gsub("1"; "-")"#,
        r#"if .n > 2 then . + {note: "\(.a): \(.t // "none")", line: $meta.line} else error("low") end"#,
    ] {
        let jq = Jq::compile("expr", expression, &["meta"]).unwrap();
        assert_eq!(batches.each_ref().map(|batch| compare(&jq, batch, false)), [1, 1], "{expression}");
    }
}

#[test]
fn an_expression_that_doubles_at_each_step_is_left_to_jaq() {
    let jq = Jq::compile("expr", &format!("{}1", "{a: ., b: .} | ".repeat(40)), &["meta"]).unwrap();
    assert_eq!(compare(&jq, &batches(&mut Rng::with_seed(1))[1], false), 0);
}
