use proptest::prelude::*;

use super::*;
use crate::settings::SheetChoice;

/// A sheet's name, whether it is hidden, and its rows. Cells are parted by `|`; a number is a number, `d:` starts
/// a date's serial number, `t:` that of a time, and `=` a formula without a value.
type Sheet<'a> = (&'a str, bool, &'a str);

fn xlsx(sheets: &[Sheet<'_>]) -> Vec<u8> {
    const RELATION: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let cell = |text: &str| match text.split_at_checked(2) {
        Some(("d:", days)) => format!("<c s='1'><v>{days}</v></c>"),
        Some(("t:", days)) => format!("<c s='2'><v>{days}</v></c>"),
        _ if text.is_empty() => "<c/>".into(),
        _ if text.starts_with('=') => format!("<c><f>{}</f><v/></c>", &text[1..]),
        _ if text.starts_with('#') => format!("<c t='e'><v>{text}</v></c>"),
        _ if text.parse::<f64>().is_ok() => format!("<c><v>{text}</v></c>"),
        _ => format!("<c t='inlineStr'><is><t>{text}</t></is></c>"),
    };
    let (mut names, mut relations, mut parts) = (String::new(), String::new(), Vec::new());
    for (index, (name, is_hidden, rows)) in sheets.iter().enumerate() {
        let state = if *is_hidden { "hidden" } else { "visible" };
        names += &format!("<sheet name='{name}' sheetId='{index}' state='{state}' r:id='r{index}'/>");
        relations +=
            &format!("<Relationship Id='r{index}' Type='{RELATION}/worksheet' Target='worksheets/{index}.xml'/>");
        let rows: String =
            rows.lines().map(|row| format!("<row>{}</row>", row.split('|').map(cell).collect::<String>())).collect();
        parts.push((
            format!("xl/worksheets/{index}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        ));
    }
    let root = format!("<Relationship Id='r' Type='{RELATION}/officeDocument' Target='xl/workbook.xml'/>");
    parts.extend([
        ("[Content_Types].xml".into(), "<Types/>".into()),
        ("_rels/.rels".into(), format!("<Relationships>{root}</Relationships>")),
        ("xl/workbook.xml".into(), format!("<workbook xmlns:r='{RELATION}'><sheets>{names}</sheets></workbook>")),
        ("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{relations}</Relationships>")),
        (
            "xl/styles.xml".into(),
            "<styleSheet><cellXfs><xf numFmtId='0'/><xf numFmtId='14'/><xf numFmtId='22'/></cellXfs></styleSheet>"
                .into(),
        ),
    ]);
    zipped(&parts.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes())).collect::<Vec<_>>())
}

fn book(rows: &str) -> Vec<u8> {
    xlsx(&[("Fees", false, rows)])
}

pub fn ods(content: &[u8]) -> Vec<u8> {
    zipped(&[("mimetype", b"application/vnd.oasis.opendocument.spreadsheet"), ("content.xml", content)])
}

pub const ODS: &str = r#"<d><style:style style:name="h"><style:table-properties table:display="false"/></style:style>
<table:table table:name="Old" table:style-name="h"><table:table-row><table:table-cell><text:p>x</text:p></table:table-cell></table:table-row></table:table>
<table:table table:name="Fees"><table:table-row table:number-rows-repeated="2"><table:table-cell table:number-columns-repeated="1024"/></table:table-row>
<table:table-row><table:table-cell><text:p>id</text:p></table:table-cell><table:table-cell><text:p>v</text:p></table:table-cell></table:table-row>
<table:table-row table:number-rows-repeated="2"><table:table-cell office:value-type="float" office:value="1.5"><text:p>1,50</text:p></table:table-cell>
<table:table-cell office:value-type="string"><office:annotation><text:p>note</text:p></office:annotation>
<text:p>a<text:s text:c="2"/><text:span>&amp;</text:span></text:p><text:p>b</text:p></table:table-cell></table:table-row>
<table:table-row><table:table-cell office:value-type="float" office:value="2"/><table:table-cell office:value-type="time" office:time-value="PT14H05M09S"/></table:table-row>
<table:table-row table:number-rows-repeated="1048000"><table:table-cell table:number-columns-repeated="16384"/></table:table-row></table:table></d>"#;

#[test]
fn cells_are_typed() {
    let rows = "id|day|at|note\n1|d:46082|t:46082|#N/A\n2.5|d:46082.75|t:0.5868055555555556|";
    read("a.xlsx", book(rows)).is(&[
        (2, r##"{"id":1,"day":"2026-03-01","at":"2026-03-01T00:00:00","note":"#N/A"}"##),
        (3, r#"{"id":2.5,"day":"2026-03-01T18:00:00","at":"14:05:00","note":null}"#),
    ]);
    let repeated = r#"{"id":1.5,"v":"a  &\nb"}"#;
    read("a", ods(ODS.as_bytes())).is(&[(4, repeated), (5, repeated), (6, r#"{"id":2,"v":"14:05:09"}"#)]);
}

#[test]
fn the_sheet_is_the_only_visible_one_with_data_or_is_named() {
    let with = |choice| ReadFormat { sheet: Some(choice), ..ReadFormat::default() };
    let bytes = xlsx(&[("Blank", false, " "), ("Lists", true, "k\nx"), ("Fees", false, "id\n1")]);
    assert_eq!(read("a.xlsx", &bytes).records(), [r#"{"id":1}"#]);
    for choice in [SheetChoice::Position(2), SheetChoice::Name("lists".into())] {
        assert_eq!(read_with("a.xlsx", &bytes, &with(choice)).records(), [r#"{"k":"x"}"#]);
    }
    read_with("a.xlsx", &bytes, &with(SheetChoice::Position(4))).fails_with(r#""Blank", "Lists", "Fees""#);
    read("a.xlsx", xlsx(&[("A", false, "id\n1"), ("B", false, "id\n2")]))
        .fails_with(r#"several sheets have data: "A", "B""#);
    read("a.xlsx", book("")).is(&[]);
}

#[test]
fn no_value_is_dropped_or_made_up() {
    let outcome = read("a.xlsx", book(&format!("id|v\n{}2|=A1\n3|b||late", "1|a\n".repeat(150))));
    assert!(outcome.records()[150].contains(r#"sheet "Fees": the formula in column 2 has no stored value"#));
    assert_eq!(outcome.items[151], (153, r#"{"id":3,"v":"b","column_3":"late"}"#.into()));
    read("a.xlsx", book("1|a\n2|b")).fails_with("`header`");
    assert_eq!(read_with("a.xlsx", book("1|a"), &csv_with("columns = ['id', 'v']")).records(), [r#"{"id":1,"v":"a"}"#]);
    let checked = csv_with("footer_check = '.footer == [\"Total\", \"\\(.count)\"]'");
    assert_eq!(read_with("a.xlsx", book("id|v\n1|a\nTotal|1"), &checked).records().len(), 1);
    read_with("a.xlsx", book("id|v\n1|a\nTotal|2"), &checked).fails_with("footer_check fails");
}

#[test]
fn a_workbook_that_was_saved_again_goes_on_if_its_earlier_rows_are_the_same() {
    resumes_anywhere("a.xlsx", &book("id|v\n1|a\n2|=A1\n3|c"), &ReadFormat::default());
    let (bookmark, options) = (&read("a.xlsx", book("id|v\n1|a\n2|=A1")).bookmarks[0], options(&ReadFormat::default()));
    let again = |rows| drain(Reader::open(input(book(rows)), "a.xlsx", &options, resume(bookmark, false)));
    again("id|v\n1|a\n2|b").is(&[(3, r#"{"id":2,"v":"b"}"#)]);
    again("id|v\n1|z\n2|b").is(&[(2, r#"{"id":1,"v":"z"}"#), (3, "{")]);
}

proptest! {
    #![proptest_config(properties::seeded(60))]

    #[test]
    fn margins_titles_and_gaps_change_no_record(
        above in prop::sample::select(&["", "\n\n", "Fees for March\n", "Fees\n\n", "Account:|7\nPeriod:|March\n\n", "||Fees\n\n"][..]),
        margin in 0..3_usize, spacer in 1..3_usize, gap in 1..3_usize,
    ) {
        let row = |cells: [&str; 3]| "|".repeat(margin) + &cells.join(&"|".repeat(spacer)) + &"\n".repeat(gap);
        let rows = [["id", "name", "fee"], ["1", "Ann", "2.5"], ["2", "", "3"]].map(row).concat();
        let outcome = read("a.xlsx", book(&format!("{above}{rows}")));
        prop_assert_eq!(outcome.records(), [r#"{"id":1,"name":"Ann","fee":2.5}"#, r#"{"id":2,"name":null,"fee":3}"#]);
    }
}

#[test]
fn the_totals_of_a_sheet_are_checked_wherever_reading_resumes() {
    let format = csv_with("totals = 'fee'\nfooter_check = '(.footer[1] | tonumber) == .totals.fee'");
    let rows = "name|Fee\nAnn|0.1\nBo|\nCy|0.2\nTotal|";
    resumes_anywhere("a.xlsx", &book(&format!("{rows}0.3")), &format);
    read_with("a.xlsx", book(&format!("{rows}0.4")), &format).fails_with("not true");
    read_with("a.xlsx", book(&format!("{rows}0.3").replace("0.2", "two")), &format).fails_with("Line 4 is bad");
}
