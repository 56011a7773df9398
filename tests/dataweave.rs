//! Each jq expression in the tables of docs/dataweave.md gives the result beside it, from the page's record.

use std::fs;

use crate::support::*;

#[test]
fn each_expression_gives_the_result_that_is_shown() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/dataweave.md")).unwrap();
    let site = Site::new();
    site.put("in/a.json", page.split("```json\n").nth(1).unwrap().split("```").next().unwrap());
    let tables = page.split("| DataWeave | jq | Result |\n|---|---|---|\n").skip(1);
    let mut cases = Vec::new();
    for row in tables.flat_map(|table| table.lines().take_while(|line| line.starts_with('|'))) {
        let cells: Vec<String> = row.split("` | `").map(|cell| cell.replace("\\|", "|")).collect();
        assert_eq!(cells.len(), 3, "{row}");
        let (name, expr) = (format!("row-{}", cases.len()), format!("{{result: ({})}}", cells[1]));
        let map = format!("[[transform]]\ntype = 'map'\nexpr = '''{expr}'''");
        site.named_job(&name, &[FROM_FOLDER, &map, &TO_FOLDER.replace("out", &name)]);
        cases.push((name, expr, format!("{{\"result\":{}}}\n", cells[2].strip_suffix("` |").unwrap())));
    }
    assert!(cases.len() > 40);
    site.once();
    cases.retain(|(name, _, shown)| site.text(name) != *shown);
    let faults: Vec<_> = cases.iter().map(|(name, expr, _)| format!("{expr} gives {}", site.text(name))).collect();
    assert!(faults.is_empty(), "{}", faults.concat());
}
