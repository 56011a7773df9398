use super::*;

fn text(records: &[&str], format: &WriteFormat) -> String {
    String::from_utf8(write(&documents(records), format)).unwrap()
}

fn csv_as(keys: &str) -> WriteFormat {
    WriteFormat { csv: toml::from_str(keys).unwrap(), ..written_as(OutputFormat::Csv) }
}

fn encode(encoder: &mut Encoder, records: &[&str], max_bytes: Option<u64>, out: &mut Vec<u8>) -> Encoded {
    encoder.encode(&documents(records), 0..records.len(), max_bytes, out).unwrap()
}

fn encoder(format: &WriteFormat) -> Encoder {
    Encoder::new(&WriteOptions::new(format).unwrap()).unwrap()
}

#[test]
fn csv_cannot_run_as_a_formula_but_numbers_stay_numbers() {
    let record =
        r#"{"=h":"=1+1","a":"@x","b":"-2+A3","c":" =1","d":"\t1","e":"-1.5","f":-2e3,"g":"+1e-5","h":"-","i":"x;=1"}"#;
    let guarded = "'=h,a,b,c,d,e,f,g,h,i\n'=1+1,'@x,'-2+A3,' =1,\"'\t1\",-1.5,-2e3,+1e-5,-,\"x;=1\"\n";
    assert_eq!(text(&[record], &csv_as("")), guarded);
    assert_eq!(text(&[record], &csv_as("escape_formulas = false")), guarded.replace('\'', ""));
}

#[test]
fn csv_puts_each_value_under_its_name() {
    let records = [r#"{"a":1,"b":null}"#, r#"{"c":{"x":"y"},"a":true}"#, "{}"];
    assert_eq!(text(&records, &csv_as("")), "a,b,c\n1,,\ntrue,,\"{\"\"x\"\":\"\"y\"\"}\"\n\"\",,\n");
    let styled = csv_as("columns = ['b', 'a']\ndelimiter = ';'\ncrlf = true\nbom = true");
    assert_eq!(text(&records[..1], &styled), "\u{feff}b;a\r\n;1\r\n");
    assert_eq!(text(&records[..1], &csv_as("header = false")), "1,\n");
}

#[test]
fn a_new_field_ends_a_csv_file_or_is_refused_by_its_columns() {
    let (mut free, mut out) = (encoder(&csv_as("")), Vec::new());
    encode(&mut free, &[r#"{"a":1}"#], None, &mut out);
    let encoded = encode(&mut free, &[r#"{"a":2}"#, r#"{"a":3,"b":4}"#], None, &mut out);
    assert!(matches!(encoded, Encoded { taken: 1, stop: Some(Stop::FileFull) }));
    assert_eq!(out, b"a\n1\n2\n");
    for record in [r#"{"b":1}"#, "[1]"] {
        let encoded = encode(&mut encoder(&csv_as("columns = ['a']")), &[record], None, &mut Vec::new());
        assert!(matches!(encoded, Encoded { taken: 0, stop: Some(Stop::Rejected(_)) }));
    }
}

#[test]
fn xml_is_well_formed_whatever_the_names_and_values() {
    let record = r##"{"@id":"\"\n","1st name":"<&>\r","":null,"l":[1,[2,3]],"p":{"#text":"t","@xmlns":"u"}}"##;
    let format = WriteFormat { root: Some("all".into()), element: Some("one".into()), ..written_as(OutputFormat::Xml) };
    let expected = concat!(
        r#"<one id="&quot;&#10;"><_x0031_st_x0020_name>&lt;&amp;&gt;&#13;</_x0031_st_x0020_name><_x_ xsi:nil="true"/>"#,
        "<l>1</l><l><item>2</item><item>3</item></l><p>t<_x0040_xmlns>u</_x0040_xmlns></p></one>\n</all>\n"
    );
    assert_eq!(text(&[record], &format).splitn(3, '\n').last(), Some(expected));
    assert!(WriteOptions::new(&WriteFormat { root: Some("a b".into()), ..format }).is_err());
}

#[test]
fn a_character_that_xml_cannot_hold_is_a_bad_record_that_leaves_no_trace() {
    let (mut encoder, mut out) = (encoder(&written_as(OutputFormat::Xml)), Vec::new());
    for record in [r#"{"a":"1","v":"\u0000"}"#, r#"{"v":"\uffff"}"#] {
        let Some(Stop::Rejected(error)) = encode(&mut encoder, &[record], None, &mut out).stop else { panic!() };
        assert!(error.message().contains("the field \"v\" holds the character U+"));
    }
    encode(&mut encoder, &[r#"{"v":"ok"}"#], None, &mut out);
    encoder.finish(&mut out).unwrap();
    assert_eq!(read("a.xml", out).records(), [r#"{"v":"ok"}"#]);
}

#[test]
fn a_file_stays_within_its_size_but_takes_at_least_one_record() {
    for format in [OutputFormat::Jsonl, OutputFormat::Json, OutputFormat::Csv, OutputFormat::Xml] {
        for max_bytes in [1, 200, 201, 202, 203] {
            let (mut encoder, mut out) = (encoder(&written_as(format)), Vec::new());
            let encoded = encode(&mut encoder, &[r#"{"v":"abc"}"#; 100], Some(max_bytes), &mut out);
            encoder.finish(&mut out).unwrap();
            assert!(matches!(encoded.stop, Some(Stop::FileFull)));
            assert!(if max_bytes == 1 { encoded.taken == 1 } else { out.len() as u64 <= max_bytes });
            assert_eq!(read("a", out).records().len(), encoded.taken);
        }
    }
}

#[test]
fn a_file_without_records_is_still_valid() {
    for format in [OutputFormat::Jsonl, OutputFormat::Json, OutputFormat::Csv, OutputFormat::Xml] {
        read("a", text(&[], &written_as(format))).is(&[]);
    }
}

#[test]
fn a_character_that_the_encoding_lacks_is_a_bad_record() {
    let encoded = |label: &str, format| WriteFormat { encoding: Some(label.into()), ..written_as(format) };
    let batch = documents(&[r#"{"größe":"5 €"}"#]);
    assert_eq!(write(&batch, &encoded("windows-1252", OutputFormat::Csv)), b"gr\xF6\xDFe\n5 \x80\n");
    assert_eq!(write(&batch, &encoded("utf-16", OutputFormat::Csv)), utf16("\u{feff}größe\n5 €\n"));
    for label in ["iso-8859-15", "utf-16be", "gb18030"] {
        assert_eq!(read("a.xml", write(&batch, &encoded(label, OutputFormat::Xml))).records(), [r#"{"größe":"5 €"}"#]);
    }
    for label in ["iso-8859-1", "ascii", "shift_jis"] {
        let (mut encoder, mut out) = (encoder(&encoded(label, OutputFormat::Jsonl)), Vec::new());
        let Some(Stop::Rejected(error)) = encode(&mut encoder, &["1", "\"€\""], None, &mut out).stop else {
            panic!()
        };
        assert!(error.message().contains("U+20AC") && out == b"1\n", "{error}");
    }
}

#[test]
fn a_declared_prefix_is_kept() {
    let xml = toml::from_str("namespaces = { '' = 'urn:o', a = 'urn:a&b' }").unwrap();
    let format = WriteFormat { xml, root: Some("a:all".into()), ..written_as(OutputFormat::Xml) };
    let written = text(&[r#"{"@a:id":1,"a:Total":5,"b:x":6}"#], &format);
    let end = concat!(
        " xmlns=\"urn:o\" xmlns:a=\"urn:a&amp;b\">\n",
        "<record a:id=\"1\"><a:Total>5</a:Total><b_x003A_x>6</b_x003A_x></record>\n</a:all>\n"
    );
    assert!(written.ends_with(end), "{written}");
}
