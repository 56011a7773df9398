use super::*;

#[test]
fn chunks_give_what_single_bytes_give_at_every_place_and_length() {
    let arena = "ab\"é\n".to_owned() + &"x".repeat(40) + "\\" + &"y".repeat(20);
    let set = ByteSet { equal: *b"\"\\", below: b' ' };
    let (mut out, mut expected) = (Vec::new(), Vec::new());
    let mut appender = Appender::new(&mut out);
    for start in 0..=arena.len() {
        for end in start..=arena.len() {
            let bytes = &arena.as_bytes()[start..end];
            let text = Stretch::within(arena.as_bytes(), Span { start: start as u32, end: end as u32 });
            let first = bytes.iter().position(|byte| set.holds(*byte));
            assert_eq!((set.find(bytes, 0), text.has_any(set)), (first, first.is_some()));
            appender.push(text);
            expected.extend_from_slice(bytes);
        }
    }
    drop(appender);
    assert_eq!(out, expected);
}
