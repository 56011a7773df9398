//! Spells a mailbox's name for a command, in the modified UTF-7 of RFC 3501.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// Control characters are encoded too, so no name can end its command.
pub fn quoted(name: &str) -> String {
    let is_plain = |letter: char| (' '..='~').contains(&letter);
    let (letters, mut spelled) = (name.chars().collect::<Vec<_>>(), String::from('"'));
    for run in letters.chunk_by(|&one, &other| is_plain(one) == is_plain(other)) {
        let run: String = run.iter().collect();
        if run.starts_with(is_plain) {
            spelled += &run.replace('&', "&-").replace('\\', "\\\\").replace('"', "\\\"");
        } else {
            let units: Vec<u8> = run.encode_utf16().flat_map(u16::to_be_bytes).collect();
            spelled.extend(["&", &STANDARD_NO_PAD.encode(units).replace('/', ","), "-"]);
        }
    }
    spelled + "\""
}
