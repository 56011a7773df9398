//! The names of a zip file's members. Windows packs them in its local code page, and does not say which.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{BIG5, EUC_KR, Encoding, GBK, IBM866, SHIFT_JIS};

/// Those of scripts other than Latin. The zip format's own is code page 437.
const CODE_PAGES: [&Encoding; 5] = [SHIFT_JIS, GBK, BIG5, EUC_KR, IBM866];

/// What a name may be, the likeliest first, with `/` between its folders. `standard` is the name as UTF-8, or else
/// as code page 437.
pub fn readings(raw: &[u8], standard: &str) -> Vec<String> {
    if str::from_utf8(raw).is_ok() {
        return vec![standard.replace('\\', "/")];
    }
    // Some Windows programs part folders with a backslash. But after a byte that is not ASCII, it may be the second
    // half of a character such as 表.
    let befores = [' '].into_iter().chain(standard.chars());
    let parted =
        |(character, before): (char, char)| if character == '\\' && before.is_ascii() { '/' } else { character };
    let mut readings = vec![standard.chars().zip(befores).map(parted).collect::<String>()];

    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(raw, true);
    let likeliest = detector.guess(None, Utf8Detection::Deny);
    for code_page in CODE_PAGES {
        let Some(name) = code_page.decode_without_bom_handling_and_without_replacement(raw) else { continue };
        // A single foreign character is more likely an accent.
        let has_word = name.split(|character: char| character.is_ascii()).any(|run| run.chars().count() > 1);
        let place = if code_page == likeliest && has_word { 0 } else { readings.len() };
        readings.insert(place, name.replace('\\', "/"));
    }
    readings
}
