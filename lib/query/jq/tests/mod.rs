mod direct;

use tidepoll_base::error::Class;
use tidepoll_value::Number;

use super::*;

fn run(expression: &str, input: &str) -> Result<String> {
    Ok(Jq::compile("expr", expression, &["limit"])?.run(input, &["7"])?.join(" "))
}

#[track_caller]
fn gives(cases: &[(&str, &str, &str)]) {
    for (expression, input, expected) in cases {
        assert_eq!(run(expression, input).unwrap(), *expected, "{expression} on {input}");
    }
}

#[test]
fn numbers_that_pass_through_keep_every_digit() {
    let numbers = "[123456789012345678901234567890123456789012345,0.10000000000000000001,1.50,1E400,-0,-0.0]";
    gives(&[
        (".", numbers, numbers),
        ("map(tojson | fromjson)", numbers, numbers),
        ("tonumber", r#""007.50""#, "7.50"),
    ]);
}

#[test]
fn decimals_compare_exactly() {
    gives(&[
        (". > 0.1", "0.10000000000000000001", "true"),
        (". == 9007199254740992", "9007199254740993.0", "false"),
        (". == 1.5, . == 15e-1, . < 10, . > -2", "1.50", "true true true true"),
        ("sort", "[1e401,-1e400,1e400,1e-400,0,-1e401]", "[-1e401,-1e400,0,1e-400,1e400,1e401]"),
        ("(. | sqrt) == 1.5, nan < 0, infinite > 1e999, (nan | isnan)", "2.25", "true true true true"),
    ]);
}

#[test]
fn sums_and_products_of_decimals_are_exact() {
    gives(&[
        (". * 3, . + 0.01, . - 20, . / 2, -.", "19.99", "59.97 20.00 -0.01 9.995 -19.99"),
        ("0.1 + 0.2, 6 / 3, 1 / 3, 7 % 4, 1e3 + 1", "null", "0.3 2 0.3333333333333333 3 1001"),
        (". + 1", "18446744073709551615", "18446744073709551616"),
        (". * 100 | round", "1.005", "101"),
    ]);
}

#[test]
fn decimals_of_every_length_read_and_print_as_they_were_spelled() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let (digits, scale) = (random.i128(..) % 10_i128.pow(random.u32(1..=24)), random.usize(0..=21));
        let padded = format!("{:0width$}", digits.abs(), width = scale + 1);
        let (whole, fraction) = padded.split_at(padded.len() - scale);
        let text =
            format!("{}{whole}{}{fraction}", if digits < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
        let fixed = Number::parse(&text).unwrap().decimal().unwrap();
        assert_eq!((fixed.digits, fixed.scale as usize), (digits, scale), "{text}");
        assert_eq!(fixed.into_number().to_string(), text);
    }
    for text in ["", "-", ".", "1.2.3", "1-2", "--1", "1,5"] {
        assert!(Number::parse(text).is_none(), "{text}");
    }
}

#[test]
fn padding_counts_characters_and_never_cuts() {
    gives(&[
        (
            r#"map(lpad(5; "0"))"#,
            r#"[1.50,-12,"+7","-1,5","-x",1234567]"#,
            r#"["01.50","-0012","+0007","-01,5","000-x","1234567"]"#,
        ),
        (r#"lpad(3; " "), rpad(3; "·"), lpad(2; 0)"#, r#""ü""#, r#""  ü" "ü··" "0ü""#),
    ]);
    for wrong in
        [r#"null | lpad(3; " ")"#, r#"lpad(-1; " ")"#, r#"rpad(1e9; " ")"#, r#"rpad(3; "ab")"#, r#"hmac_sha256("")"#]
    {
        assert_eq!(run(wrong, "1").unwrap_err().class(), Class::BadRecord, "{wrong}");
    }
    assert!(run("uuid", "1").unwrap_err().help().unwrap().contains("`map`"));
}

#[test]
fn objects_keep_their_order() {
    let input = r#"{"a":1,"b":2,"c":3,"d":4}"#;
    gives(&[
        ("del(.b, .x.y)", input, r#"{"a":1,"c":3,"d":4}"#),
        (".a |= empty | .e.f = 5", input, r#"{"b":2,"c":3,"d":4,"e":{"f":5}}"#),
        ("with_entries(select(.value > 2) | .key |= ascii_upcase)", input, r#"{"C":3,"D":4}"#),
        (".", r#" { "a": 1, "b": [ 1 , {} ], "a": 2 } "#, r#"{"a":2,"b":[1,{}]}"#),
    ]);
}

#[test]
fn the_usual_functions_work_as_in_jq() {
    gives(&[
        (r#"join("-"), @csv, @tsv"#, r#"["a\"",null,1]"#, r#""a\"--1" "\"a\"\"\",,1" "a\"\t\t1""#),
        (r#"length, .[1:3], index("r"), test("^Z"), sub("ü"; "ue")"#, r#""Zürich""#, r#"6 "ür" 2 true "Zuerich""#),
        ("del(.[0, 2]), del(.[1:]), add, .[-1], (.[1:] = [0]), has(4)", "[1,2,3,4]", "[2,4] [1] 10 4 [1,0] false"),
        ("map(type)", r#"[null,true,1,"",[],{}]"#, r#"["null","boolean","number","string","array","object"]"#),
        (
            "group_by(.k) | map(length), (flatten | INDEX(.k) | keys)",
            r#"[{"k":2},{"k":1},{"k":2}]"#,
            r#"[1,2] ["1","2"]"#,
        ),
        (r#"IN(1, 7), . == $limit, "n\(.)", ([., 1] | contains([1]))"#, "7", r#"true true "n7" true"#),
        (
            r#"fromdate | ., todate, strftime("%d.%m.%Y")"#,
            r#""2026-03-01T00:00:00Z""#,
            r#"1772323200 "2026-03-01T00:00:00Z" "01.03.2026""#,
        ),
        (
            r#"split(","), (. / ""), @base64, @uri, (try error("x") catch .)"#,
            r#""a,""#,
            r#"["a",""] ["a",","] "YSw=" "a%2C" "x""#,
        ),
        (
            "transpose, [leaf_paths][0], (. - [[3]]), ({a: {b: 1}} * {a: {c: 2}})",
            "[[1,2],[3]]",
            r#"[[1,3],[2,null]] [0,0] [[1,2]] {"a":{"b":1,"c":2}}"#,
        ),
    ]);
}

#[test]
fn nothing_outside_the_expression_can_be_reached() {
    for expression in
        ["env", "$ENV", "input", "inputs", "halt", "halt(1)", "halt_error", "include \"a\"; .", ".a |", ""]
    {
        let error = run(expression, "1").unwrap_err();
        assert_eq!((error.class(), error.key()), (Class::Invalid, Some("expr")), "{expression}");
    }
}

#[test]
fn a_failure_quotes_nothing_of_the_record() {
    let record = r#"{"card":"4111 \"1111","n":-4111.5,"list":[4111,"]"]}"#;
    let cases = [
        (".card | tonumber", "cannot use a string as number"),
        (".card[0:7] | tonumber", "cannot use a string as number"),
        (".n / 0", "cannot divide a number by zero"),
        (".n.cents", r#"cannot index a number with "cents""#),
        (". - .list", "cannot calculate an object - an array"),
        (".card | toboolean", "cannot use this string as a boolean"),
        (r#"error("\(.n) is too low")"#, "-4111.5 is too low"),
    ];
    for (expression, message) in cases {
        assert_eq!(run(expression, record).unwrap_err().message(), message);
    }
    for expression in
        [".card | fromjson", ".card | todate", ".card | fromdate", r#".card | strptime("%F")"#, ".card | @base64d"]
    {
        let error = run(expression, record).unwrap_err();
        assert!(!error.to_string().contains("4111"), "{expression}: {error}");
    }
}

#[test]
fn a_failure_is_a_bad_record_with_its_cause() {
    let cases = [
        (r#"error("no id")"#, "no id"),
        ("1 / 0", "cannot divide 1 by zero"),
        (r#""12" * 3"#, "tonumber"),
        ("[nan]", "JSON has no number"),
        ("repeat(1)", "more than 1000000 values"),
        ("reduce range(300) as $n (1; [.])", "256 deep"),
    ];
    for (expression, cause) in cases {
        let error = run(expression, "null").unwrap_err();
        assert!(error.class() == Class::BadRecord && error.message().contains(cause), "{expression}: {error}");
    }
}

#[test]
fn a_string_is_ordered_against_a_number_only_as_a_number() {
    gives(&[
        (". < 10, 10 > ., . == 9, [., 1] < [10, 0]", r#""9""#, "true true false true"),
        (". < 1, . >= 1", r#""""#, "false false"),
    ]);
    assert!(run(". > 1", r#""n/a""#).unwrap_err().message().contains("not a number"));
    gives(&[("sort, max, (.[0] < .[1])", r#"["9","10",50]"#, r#"[50,"10","9"] "9" false"#)]);
}

#[test]
fn a_runaway_expression_is_a_bad_record_that_names_its_limit() {
    for (expression, limit) in [
        ("def f: 1 + f; f", "stack"),
        ("try (def f: [f]; f) catch 1", "stack"),
        ("[repeat(\"x\" * 10000)]", "memory"),
        ("\"x\" | until(false; . + .)", "memory"),
        ("reduce range(64) as $n (\"x\" * 100000; [., .])", "memory"),
        ("reduce range(300000) as $n (0; [.])", "nested"),
        ("until(false; .)", "10 s"),
    ] {
        let error = run(expression, "null").unwrap_err();
        assert!(error.class() == Class::BadRecord && error.message().contains(limit), "{expression}: {error}");
    }
}

#[test]
fn an_expression_that_moves_to_its_own_stack_gives_each_value_once() {
    gives(&[("def sum: if . == 0 then 0 else . + (. - 1 | sum) end; 1, sum, 2", "1500", "1 1125750 2")]);
}

#[test]
fn a_large_object_with_a_repeated_name_keeps_its_order() {
    let members: String = (0..200_000).map(|n| format!("\"k{n}\":{n},")).collect();
    gives(&[("length, .k0, first(.[])", &format!("{{{members}\"k0\":7}}"), "200000 7 7")]);
}

/// Each line has an expression and the list of what jq 1.8.2 gave for it, on the `input` above it.
#[test]
fn expressions_give_what_the_jq_program_gives() {
    let mut input = "";
    for (expression, expected) in include_str!("like_jq.tsv").lines().map(|line| line.split_once('\t').unwrap()) {
        if expression == "input" {
            input = expected;
            continue;
        }
        match run(&format!("[{expression}]"), input) {
            Ok(given) if expected != "error" => {
                assert_eq!(Value::parse(&given).unwrap(), Value::parse(expected).unwrap(), "{expression}");
            }
            other => assert!(other.is_err() && expected == "error", "{expression}: {other:?}"),
        }
    }
}
