use super::*;

#[test]
fn a_cell_cannot_steer_the_terminal_or_break_its_row() {
    let lines = table(["A", "B"], [["\x1b[2J\n".to_owned(), "ü".to_owned()]]);
    assert_eq!(lines, ["A            B", "\\u{1b}[2J\\n  ü"]);
}
