use proptest::prelude::*;

use super::*;

pub fn fixed(keys: &str) -> ReadFormat {
    let keys = format!("columns = {{ name = '3-8', id = '1-2', kind = 9 }}\n{keys}");
    ReadFormat { format: Some(Format::Fixed), fixed: Some(toml::from_str(&keys).unwrap()), ..ReadFormat::default() }
}

#[test]
fn fields_are_cut_by_characters_between_a_header_and_a_trailer() {
    let (text, format) = (
        "H0301\r\n01 Zoë  A\r\n\r\n02      Bfiller\r\nT2\r\n",
        fixed("skip_rows = 1\nfooter_check = '.footer == [\"T\\(.count)\"]'"),
    );
    for bytes in [text.into(), windows_1252(text), utf16(text)] {
        let outcome = read_with("a.dat", &bytes, &format);
        outcome.is(&[(2, r#"{"id":"01","name":"Zoë","kind":"A"}"#), (4, r#"{"id":"02","name":"","kind":"B"}"#)]);
        assert_eq!(outcome.title_lines, ["H0301"]);
        resumes_anywhere("a.dat", &bytes, &format);
    }
    for cut_short in [text.replace("T2", "T3"), text.replace("T2\r\n", ""), String::new()] {
        read_with("a.dat", cut_short, &format).fails_with("footer_check");
    }
}

#[test]
fn a_line_whose_places_are_not_known_is_bad() {
    read_with("a", "01Annika\n02Bo\t    A\n03Cy    A\n", &fixed("")).is(&[
        (1, "! 01Annika: the line has 8"),
        (2, "! 02Bo\t"),
        (3, "{"),
    ]);
    read_with("a", "01Zoe\u{308}   A\n", &fixed("")).is(&[(1, "! 01Zoe")]);
    read_with("a", "01Ann   A02Bo    B03Cy    C", &fixed("")).fails_with("one long line");
}

/// The check holds only if each line has counted once.
fn layouts(kinds: &[usize]) -> ReadFormat {
    let [headers, details, notes] = [0, 1, 2].map(|kind| kinds.iter().filter(|own| **own == kind).count());
    let keys = format!(
        "layouts.head = {{ starts = 'H', columns = {{ n = '2-3' }} }}
        layouts.detail = {{ starts = 'D', columns = {{ n = '2-3' }} }}
        layouts.note = {{ starts = 'Dé', columns = {{ text = 3 }} }}
        records = ['detail', 'note']
        length = 3
        totals = ['n', 'head.n']
        footer_check = '[.totals[], .counts.note, .count] == [{}, {headers}, {notes}, {}]'",
        12 * details,
        details + notes,
    );
    ReadFormat { format: Some(Format::Fixed), fixed: Some(toml::from_str(&keys).unwrap()), ..ReadFormat::default() }
}

proptest! {
    #![proptest_config(properties::seeded(200))]

    #[test]
    fn lines_of_several_layouts_count_once_however_the_bytes_arrive_and_wherever_reading_resumes(
        mut kinds in prop::collection::vec(0..4_usize, 0..12), block_bytes in 1..20_usize, end in 0..3_usize,
    ) {
        kinds.extend([1, 2, 0]);
        let text: String = kinds.iter().flat_map(|kind| [["H01", "D12", "Dé\"", "???"][*kind], ["", "\n", "\r\n"][end]]).collect();
        let numbered = (1..).zip(&kinds).filter(|(_, kind)| **kind > 0);
        let expected = numbered.map(|(line, kind)| (line, ["", r#"{"n":"12"}"#, r#"{"text":"\""}"#, "! ???"][*kind]));
        let format = layouts(&kinds);
        read_in_blocks("a", text.as_bytes(), &format, block_bytes).unwrap().is(&expected.collect::<Vec<_>>());
        resumes_anywhere("a", text.as_bytes(), &format);
        resumes_anywhere("a.zip", &zipped(&[("a", &gzip(utf16(&format!("\u{feff}{text}"))))]), &format);
    }

    #[test]
    fn padded_values_read_back_however_the_bytes_arrive(
        names in prop::collection::vec("([aé😀,\"][a é]{0,4}[a😀])?", 1..20), block_bytes in 1..20_usize,
    ) {
        let text: String = names.iter().map(|name| format!(" 7{name:^6}é\r\n")).chain(["end".into()]).collect();
        let expected = names.iter().map(|name| serde_json::json!({ "id": "7", "name": name, "kind": "é" }).to_string());
        let outcome = read_in_blocks("a", text.as_bytes(), &fixed("skip_footer = 1"), block_bytes).unwrap();
        prop_assert_eq!(outcome.records(), expected.collect::<Vec<_>>());
    }
}
