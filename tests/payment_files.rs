//! Files as banks want them: fixed width, footers with totals, numbers that never skip, and control files.

use std::fs;
use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";
const DEAD: &str = "on_error = 'dead-letter'";
const NUMBERED: &str = "file_name = 'PAY{seq:3}.txt'";
const CONTROL: &str = r#"done_file = '{name}.ctl'
done_text = '"\(.name) \(.count) \(.size) \(.sha256)"'"#;
const PAYMENTS: &str = r#"format = 'fixed'
[sink.fixed]
columns = { account = '1-6', cents = { at = '8-13', align = 'right', pad = '0' } }
totals = ['cents']
header = '"H" + (.seq | lpad(3; "0"))'
footer = '"T" + (.count | lpad(6; "0")) + (.totals.cents | lpad(6; "0"))'"#;

fn names(site: &Site) -> Vec<String> {
    let out = site.dir.join("out");
    site.files("out").iter().map(|file| file.strip_prefix(&out).unwrap().display().to_string()).collect()
}

fn read(site: &Site, name: &str) -> String {
    fs::read_to_string(site.dir.join("out").join(name)).unwrap()
}

/// What `CONTROL` gives.
fn control(name: &str, count: usize, content: impl AsRef<[u8]>) -> String {
    let sha256: String = Sha256::digest(&content).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{name} {count} {} {sha256}\n", content.as_ref().len())
}

/// So many payments of one cent.
fn payments(count: usize) -> String {
    "account,cents\n".to_owned() + &"A,1\n".repeat(count)
}

/// What `PAYMENTS` makes of them.
fn payment_file(seq: usize, count: usize) -> String {
    format!("H{seq:03}\n{}T{count:06}{count:06}\n", "A      000001\n".repeat(count))
}

fn errors(site: &Site) -> Vec<String> {
    site.dead_letters("job").iter().map(|letter| letter["error"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_value_stands_whole_in_its_place_or_its_record_is_bad() {
    let good = [
        (r#""Müller","cents":-250"#, "Müller -00250"),
        (r#""札幌","cents":"+7""#, "札幌     +00007"),
        (r#"null,"cents":1e3,"other":1"#, "       001000"),
        (r#"true,"cents":10.50"#, "true   010.50"),
        (r#""","cents":null"#, "       000000"),
    ];
    let bad = [
        (r#""Müllers","cents":1"#, "7 characters"),
        (r#""A","cents":-123456"#, "7 characters"),
        (r#""A\nB","cents":1"#, "line break"),
        (r#""A\u2028","cents":1"#, "line break"),
        (r#""A\tB","cents":1"#, "control character"),
        (r#""u\u0308","cents":1"#, "accent"),
        (r#"[1],"cents":1"#, "a list"),
        (r#""A","Cents":1"#, "\"cents\" is missing"),
        (r#""A","cents":"x""#, "`totals`"),
        (r#""A","cents":"(3)""#, "padded with zeros"),
        (r#""A","cents":" 8""#, "padded with zeros"),
        (r#""A","cents":1,"_deleted":true"#, "a delete"),
    ];
    let site = Site::new();
    site.job(&[DEAD, FROM_FOLDER, TO_FOLDER, PAYMENTS]);
    let records = bad[..5].iter().chain(&good).chain(&bad[5..]);
    site.put("in/a.jsonl", records.map(|(rest, _)| format!("{{\"account\":{rest}}}\n")).collect::<String>());
    site.once();
    let lines = good.map(|(_, line)| line).join("\n");
    assert_eq!(read(&site, "job-000000000001.txt"), format!("H001\n{lines}\nT000005767.50\n"));
    let errors = errors(&site);
    assert_eq!(errors.len(), bad.len());
    errors.iter().zip(bad).for_each(|(error, (_, cause))| assert!(error.contains(cause), "{error}"));
}

#[test]
fn a_record_that_the_encoding_refuses_is_in_no_total() {
    let site = Site::new();
    site.job(&[DEAD, FROM_FOLDER, TO_FOLDER, "encoding = 'windows-1252'", PAYMENTS, "crlf = true"]);
    site.put("in/a.csv", "cents;account\r\n5;札幌\r\n7;Müller\r\n");
    site.once();
    assert_eq!(fs::read(&site.files("out")[0]).unwrap(), b"H001\r\nM\xFCller 000007\r\nT000001000007\r\n");
}

#[test]
fn check_refuses_what_would_make_a_wrong_file() {
    let fixed = |keys: &str| format!("format = 'fixed'\n[sink.fixed]\n{keys}");
    let cases = [
        (fixed("columns = { a = '1-5', b = '5-6' }"), "overlap at place 5"),
        (fixed("columns = { a = '5-1' }"), "no place"),
        (fixed("columns = { a = '1-9999999' }"), "ends past"),
        (fixed("columns = { a = { at = '1-5', pad = '0' } }"), "align = \"right\""),
        (fixed("columns = { a = { at = '1-5', pad = 'ab' } }"), "one printable"),
        (fixed("columns = { a = { at = '1-5', allign = 'right' } }"), "allign"),
        (fixed("columns = { a = 1 }\nheader = '.count'"), "before the records"),
        (fixed("columns = { a = 1 }\ntotals = 'a'\nfooter = '.totals.b'"), "does not list"),
        (fixed("columns = { a = 1 }\nfooter = '('"), "not a jq expression"),
        ("format = 'fixed'".into(), "[sink.fixed]"),
        ("fixed.columns = { a = 1 }".into(), "no meaning"),
        ("done_text = '.name'".into(), "`done_file`"),
        (fixed("columns = { a = 1 }\nheader = '\"H\" + .number'"), "`header` has no .number"),
        (fixed("columns = { a = 1 }\nfooter = '.records | lpad(3; \"0\")'"), "`footer` has no .records"),
        (CONTROL.replace(".sha256", ".sha[:8]"), "`done_text` has no .sha"),
        (CONTROL.replace(".size", ".totals.cents"), "`done_text` has no .totals"),
        ("file_name = '{seq:0}'".into(), "cannot hold"),
        ("format = 'xlsx'\nmax_size = '1MB'".into(), "`max_records`"),
        ("format = 'xlsx'\ncompress = 'gzip'".into(), "no meaning"),
        ("[[sink]]\ntype = 'stdout'\nformat = 'xlsx'".into(), "file sink"),
        ("[[sink]]\ntype = 'stdout'\nformat = 'csv'\ncsv.footer = '.count'".into(), "file sink"),
    ];
    let site = Site::new();
    for (keys, cause) in cases {
        site.job(&[FROM_FOLDER, TO_FOLDER, &keys]);
        site.try_run(&["check"]).exits(2).says(cause);
    }
}

#[test]
fn a_header_footer_or_control_file_that_fails_blocks_and_uses_no_number() {
    let job = [NUMBERED, CONTROL, PAYMENTS].join("\n");
    let faults = [
        (".totals.cents | lpad(6;", ".totals.cents | lpad(1;", "2 characters does not fit in 1"),
        ("footer = '", "footer = 'error(\"unbalanced\") | ", "unbalanced"),
        ("header = '", "header = 'null, ", "`header` fails"),
        ("done_text = '", "done_text = 'null, ", "`done_text` fails"),
    ];
    for (right, wrong, cause) in faults {
        let site = Site::new();
        site.job(&[DEAD, ONE_TRY, FROM_FOLDER, TO_FOLDER, &job.replace(right, wrong)]);
        site.put("in/a.csv", payments(10));
        site.try_run(&["run", "--once"]).exits(1).says(cause);
        assert!(names(&site).is_empty() && errors(&site).is_empty(), "{cause}");
        site.job(&[DEAD, FROM_FOLDER, TO_FOLDER, &job]);
        site.once();
        assert_eq!(names(&site), ["PAY001.txt", "PAY001.txt.ctl"]);
        assert_eq!(read(&site, "PAY001.txt"), payment_file(1, 10));
    }
}

/// `published` gives each file's name and content, in the order of their names.
fn numbers_and_control_files_hold_through_kills(sink: &str, published: impl Fn(&Site) -> Vec<(String, String)>) {
    let (site, mut expected) = (Site::new(), Vec::new());
    site.job(&[DEAD, FROM_FOLDER, sink, NUMBERED, CONTROL, PAYMENTS]);
    // A large file is staged while it grows, and a small one at its commit.
    for (index, (step, count)) in COMMIT_STEPS.into_iter().flat_map(|step| [(step, 3), (step, 30_000)]).enumerate() {
        site.put(format!("in/{index}.csv"), payments(count));
        site.once_killed_at(step);
        site.put(format!("in/{index}-bad.csv"), "account,cents\ntoo long,1\n");
        site.once();
        let (name, content) = (format!("PAY{:03}.txt", index + 1), payment_file(index + 1, count));
        expected.extend([(name.clone(), content.clone()), (format!("{name}.ctl"), control(&name, count, content))]);
    }
    let found = published(&site);
    assert!(found == expected, "{:?}", found.iter().map(|(name, text)| (name, text.len())).collect::<Vec<_>>());
}

fn files_in(site: &Site, folder: &Path) -> Vec<(String, String)> {
    let named = |file: &Path| (file.file_name().unwrap().display().to_string(), fs::read_to_string(file).unwrap());
    site.files(folder).iter().map(|file| named(file)).collect()
}

#[test]
fn kills_skip_no_number_in_a_folder() {
    numbers_and_control_files_hold_through_kills(TO_FOLDER, |site| files_in(site, Path::new("out")));
}

#[test]
fn kills_skip_no_number_on_sftp_and_ftp() {
    for server in [FileServer::openssh(), FileServer::vsftpd()] {
        let sink = format!("[[sink]]\n{}", server.keys());
        numbers_and_control_files_hold_through_kills(&sink, |site| files_in(site, &server.folder));
    }
}

#[test]
fn kills_skip_no_number_in_a_bucket() {
    let minio = Minio::start();
    let object = |key: &String| (key["out/".len()..].to_owned(), String::from_utf8(minio.get(key)).unwrap());
    numbers_and_control_files_hold_through_kills(&format!("[[sink]]\n{}", minio.keys("out")), |_| {
        minio.names().iter().map(object).collect()
    });
}

#[test]
fn partitions_share_one_count_and_each_header_has_its_names_number() {
    let site = Site::new();
    site.job(&[DEAD, FROM_FOLDER, TO_FOLDER, "file_name = '{seq:1}-{.bank}'\nmax_records = 2", PAYMENTS]);
    site.put("in/a.csv", "bank,account,cents\nw,too long,1\nx,too long,1\ny,A,1\nz,A,1\nz,A,1\nx,A,1\nz,A,1\n");
    site.once();
    assert_eq!(names(&site), ["1-y", "2-z", "3-x", "4-z"]);
    assert_eq!(
        site.text("out"),
        [(1, 1), (2, 2), (3, 1), (4, 1)].map(|(seq, count)| payment_file(seq, count)).concat()
    );
}

#[test]
fn the_number_goes_on_through_a_taken_name_an_empty_poll_and_a_reset() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, NUMBERED, "write_empty = true", PAYMENTS]);
    site.put("in/a.csv", payments(2));
    site.put("out/PAY001.txt", "another's");
    site.try_run(&["run", "--once"]).exits(1).says("PAY001.txt already exists");
    fs::remove_file(site.dir.join("out/PAY001.txt")).unwrap();
    (0..2).for_each(|_| drop(site.once()));
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(names(&site), ["PAY001.txt", "PAY002.txt", "PAY003.txt"]);
    assert_eq!(site.text("out"), payment_file(1, 2) + &payment_file(2, 0) + &payment_file(3, 2));
}

#[test]
fn a_csv_footer_has_exact_totals_and_counts_towards_max_size() {
    let site = Site::new();
    let csv =
        r#"csv = { delimiter = ';', totals = ['amount'], footer = '["T;", .count, .totals.amount], "end \(.seq)"' }"#;
    site.job(&[FROM_FOLDER, TO_FOLDER, "format = 'csv'\nmax_size = 36", csv]);
    site.put("in/a.csv", "amount\n0.10\n0.20\n9.80\n0.20\n");
    site.once();
    let first = "amount\n0.10\n0.20\n\"T;\";2;0.30\nend 1\n";
    assert_eq!(site.text("out"), format!("{first}amount\n9.80\n0.20\n\"T;\";2;10.00\nend 2\n"));
    assert_eq!(site.files("out").iter().map(|file| file.metadata().unwrap().len()).collect::<Vec<_>>(), [35, 36]);
}

#[test]
fn a_control_file_is_of_the_bytes_that_were_published() {
    let cases = [
        ("", "compress = 'gzip'", 200_000),
        ("", "compress = 'zstd'\nencode_command = ['base64']", 200_000),
        ("", "format = 'parquet'", 200_000),
        ("format = 'raw'", "", 1),
    ];
    for (source, sink, count) in cases {
        let site = Site::new();
        site.job(&[FROM_FOLDER, source, TO_FOLDER, "file_name = 'day/{seq:1}.bin'", CONTROL, sink]);
        site.put("in/a.csv", csv(0..200_000));
        site.once();
        let content = fs::read(site.dir.join("out/day/1.bin")).unwrap();
        assert_eq!(read(&site, "day/1.bin.ctl"), control("1.bin", count, content), "{source}{sink}");
    }
}

#[test]
fn a_control_file_that_files_share_has_a_line_for_each() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, "file_name = '{.name}'\ndone_file = 'READY'\ndone_text = '{name, count}'"]);
    site.put("in/a.csv", "name\nx\ny\nx\n");
    site.once();
    assert_eq!(json_lines(&read(&site, "READY")), [json!({"name": "x", "count": 2}), json!({"name": "y", "count": 1})]);
}

#[test]
fn the_example_makes_a_payment_file_of_eighty_bytes_a_line() {
    let site = Site::new();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("config/examples/payment-file.toml");
    site.job(&[&fs::read_to_string(example).unwrap().replace("after = ", "settle = '0s'\nafter = ")]);
    site.put("payments/approved/a.csv", "iban,name,amount\nde02 1203,Jörg Weiß,10.50\nFR76,Zoé,1200\n");
    site.once();
    let content = fs::read(site.dir.join("payments/to-bank/PAY000001.txt")).unwrap();
    let text: String = content.iter().copied().map(char::from).collect();
    let lines: Vec<&str> = text.split_terminator("\r\n").collect();
    assert_eq!((content.len(), &lines[0][..9]), (4 * 82, "H00000120"));
    assert_eq!(lines[1], format!("D{:34}{:30}{:015}", "DE021203", "JÖRG WEISS", 1050));
    assert_eq!(lines[3].trim_end(), format!("T{:08}{:018}", 2, 121_050));
    let control_file = fs::read_to_string(site.dir.join("payments/to-bank/PAY000001.ctl")).unwrap();
    assert_eq!(control_file, control("PAY000001.txt", 2, content).replace('\n', "\r\n"));
}

#[test]
fn the_example_pays_nothing_of_a_file_with_a_doubtful_row_and_says_so() {
    let example = include_str!("../config/examples/payment-file.toml").replace("after = ", "settle = '0s'\nafter = ");
    for (row, cause) in [("DE02;B;1.000", "one or a thousand"), (";B;1", "IBAN"), ("DE02;B;0", "above 0")] {
        let site = Site::new();
        site.job(&[&example, ONE_TRY]);
        site.put("payments/approved/a.csv", format!("IBAN;Name;Amount\nDE01;A;5\n{row}\nDE03;C;5\n"));
        site.try_run(&["run", "--once"]).exits(1).says(cause).says("gets nothing of this one");
        assert_eq!(site.files("payments/to-bank").len(), 0);
    }
}

#[test]
fn a_delete_adds_nothing_to_the_totals() {
    let (site, changes) = (Site::new(), "[[transform]]\ntype = 'changes'\nkey = 'account'");
    let sink = PAYMENTS.replace("account = '1-6'", "account = '1-6', _deleted = '14-17'");
    site.job(&[FROM_FOLDER, changes, TO_FOLDER, NUMBERED, &sink, ONE_TRY]);
    site.put("in/a.csv", "account,cents\nA,1\nB,2\nC,3\n");
    site.once();
    site.put("in/b.csv", "account,cents\nA,1\nB,7\n");
    site.once();
    assert_eq!(read(&site, "PAY002.txt"), "H002\nB      000007    \nC      000000true\nT000002000007\n");
}

#[test]
fn a_control_file_may_use_names_of_its_own() {
    let (site, text) = (Site::new(), r#"done_text = '"\(.name).sig", ({n: .count} | .n), (keys | length)'"#);
    site.job(&[FROM_FOLDER, TO_FOLDER, NUMBERED, "done_file = '{name}.ctl'", text, PAYMENTS]);
    site.put("in/a.csv", payments(2));
    site.once();
    assert_eq!(read(&site, "PAY001.txt.ctl"), "PAY001.txt.sig\n2\n4\n");
}
