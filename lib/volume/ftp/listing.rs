//! Reads the lines of `MLSD` and `LIST`. A line that is not understood is said to be so, never guessed at.
//!
//! `LIST` gives only kind, size and name here. Its dates lack a zone, and a year or a time, and change
//! their form after six months, so they are checked for shape and then ignored.

use chrono::NaiveDateTime;

use crate::SECOND_NS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListingLine<'a> {
    File {
        name: &'a [u8],
        size: Option<u64>,
        modified_ns: Option<i64>,
    },
    Folder(&'a [u8]),
    Link(&'a [u8]),
    /// A total, `.` or `..`, a device, or nothing.
    Other,
    Unknown,
}

/// A line of `MLSD` or `MLST`: `type=file;size=5;modify=20260301090000; name`.
pub fn parse_facts(line: &[u8]) -> ListingLine<'_> {
    let Some(end) = memchr::memmem::find(line, b"; ").map(|at| at + 1).or_else(|| memchr::memchr(b' ', line)) else {
        return if line.is_empty() { ListingLine::Other } else { ListingLine::Unknown };
    };
    let (facts, name) = (String::from_utf8_lossy(&line[..end]).to_ascii_lowercase(), &line[end + 1..]);
    let fact = |key: &str| facts.split(';').find_map(|fact| fact.strip_prefix(key)?.strip_prefix('='));
    match fact("type") {
        None => ListingLine::Unknown,
        Some(_) if name.is_empty() => ListingLine::Unknown,
        Some("file") => {
            // ProFTPD calls a link to a file a file, and gives the link's own size and time. Only its mode shows.
            let size =
                fact("size").and_then(|size| number(size.as_bytes())).filter(|_| fact("unix.mode") != Some("0777"));
            ListingLine::File { name, size, modified_ns: fact("modify").and_then(parse_time) }
        }
        Some("dir") => folder(name),
        Some(kind) if kind.contains("link") => ListingLine::Link(name),
        Some(kind) if matches!(kind, "cdir" | "pdir") || kind.starts_with("os.") => ListingLine::Other,
        Some(_) => ListingLine::Unknown,
    }
}

/// `YYYYMMDDHHMMSS` in UTC. A fraction is dropped, since a server may give it in one reply and not in another.
pub fn parse_time(text: &str) -> Option<i64> {
    let whole = text.trim().split('.').next().filter(|whole| whole.len() == 14 && is_digits(whole.as_bytes()))?;
    let seconds = NaiveDateTime::parse_from_str(whole, "%Y%m%d%H%M%S").ok()?.and_utc().timestamp();
    Some(seconds.saturating_mul(SECOND_NS))
}

/// A line of `LIST`, in the style of `ls -l` or of DOS.
pub fn parse_list(line: &[u8]) -> ListingLine<'_> {
    let words = words(line);
    let parsed = match words.first() {
        None => Some(ListingLine::Other),
        Some((first, _)) if is_total(first, &words[1..]) => Some(ListingLine::Other),
        Some((first, _)) if first[0].is_ascii_digit() => dos(&words),
        Some(_) => unix(&words),
    };
    parsed.unwrap_or(ListingLine::Unknown)
}

/// `total 12`, in any language.
fn is_total(first: &[u8], rest: &[Word<'_>]) -> bool {
    let is_word = first.iter().all(|byte| byte.is_ascii_alphabetic() || *byte > 127 || *byte == b':');
    is_word && matches!(rest, [(count, _)] if count[0].is_ascii_digit())
}

/// A word, and all that follows it.
type Word<'a> = (&'a [u8], &'a [u8]);

/// Enough words for any line's fields.
fn words(mut rest: &[u8]) -> Vec<Word<'_>> {
    let next = || {
        let start = rest.trim_ascii_start();
        let word;
        (word, rest) = start.split_at(start.iter().position(u8::is_ascii_whitespace).unwrap_or(start.len()));
        (!word.is_empty()).then_some((word, rest))
    };
    std::iter::from_fn(next).take(16).collect()
}

/// `-rw-r--r--+ 1 owner group 5 Feb 29 09:00 name`. Owner and group may be missing or hold spaces.
fn unix<'a>(words: &[Word<'a>]) -> Option<ListingLine<'a>> {
    let (kind, mode) = words[0].0.split_first()?;
    if !(9..=10).contains(&mode.len()) || !mode[..9].iter().all(|right| b"rwxsStTlL-".contains(right)) {
        return None;
    }
    let (size, rest) = (1..words.len()).find_map(|at| Some((number(words[at].0)?, after_date(&words[at + 1..])?)))?;
    let name = rest.strip_prefix(b" ").filter(|name| !name.is_empty())?;
    match kind {
        b'-' => Some(ListingLine::File { name, size: Some(size), modified_ns: None }),
        b'd' => Some(folder(name)),
        b'l' => Some(ListingLine::Link(&name[..memchr::memmem::find(name, b" -> ").unwrap_or(name.len())])),
        b'b' | b'c' | b'p' | b's' => Some(ListingLine::Other),
        _ => None,
    }
}

/// What follows `Feb 29 09:00`, `29 févr. 2024` or `2024-02-29 09:00`, if the words start with such a date.
fn after_date<'a>(words: &[Word<'a>]) -> Option<&'a [u8]> {
    let is_day = |word: &[u8]| {
        let digits = [".", "日", "일"].iter().find_map(|mark| word.strip_suffix(mark.as_bytes()));
        number(digits.unwrap_or(word)).is_some_and(|day| (1..=31).contains(&day))
    };
    let is_month = |word: &[u8]| word.len() <= 12 && word.iter().any(|byte| byte.is_ascii_alphabetic() || *byte > 127);
    let is_year = |word: &[u8]| word.len() == 4 && is_digits(word);
    match words {
        [(date, _), (time, rest), ..] if is_numeric_date(date) && is_time(time) => Some(rest),
        [(first, _), (second, _), (last, rest), ..]
            if ((is_month(first) && is_day(second)) || (is_day(first) && is_month(second)))
                && (is_time(last) || is_year(last)) =>
        {
            Some(rest)
        }
        _ => None,
    }
}

/// `02-29-24  09:00AM  1,234 name`, with `<DIR>` in place of the size for a folder.
fn dos<'a>(words: &[Word<'a>]) -> Option<ListingLine<'a>> {
    let is_half = |word: &[u8]| word.eq_ignore_ascii_case(b"AM") || word.eq_ignore_ascii_case(b"PM");
    let (date, time, (size, rest)) = match *words {
        [(date, _), (time, _), (half, _), last, ..] if is_half(half) => (date, time, last),
        [(date, _), (time, _), last, ..] => (date, time, last),
        _ => return None,
    };
    let time = time.split_last_chunk::<2>().filter(|(_, half)| is_half(*half)).map_or(time, |(time, _)| time);
    let name =
        Some(rest.trim_ascii_start()).filter(|name| !name.is_empty() && is_numeric_date(date) && is_time(time))?;
    if size == b"<DIR>" {
        return Some(folder(name));
    }
    // One space follows the size, and any more belong to the name.
    let name = &rest[1..];
    let digits: Vec<u8> = size.iter().copied().filter(|byte| !b",.".contains(byte)).collect();
    Some(ListingLine::File { name, size: Some(number(&digits)?), modified_ns: None })
}

fn folder(name: &[u8]) -> ListingLine<'_> {
    if matches!(name, b"." | b"..") { ListingLine::Other } else { ListingLine::Folder(name) }
}

fn is_numeric_date(word: &[u8]) -> bool {
    let parts = || word.split(|byte| b"-/.".contains(byte));
    parts().count() == 3 && parts().all(is_digits)
}

fn is_time(word: &[u8]) -> bool {
    word.contains(&b':') && word.split(|&byte| byte == b':').all(|part| part.len() <= 2 && is_digits(part))
}

fn is_digits(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

pub fn number(word: &[u8]) -> Option<u64> {
    std::str::from_utf8(word).ok().filter(|_| is_digits(word))?.parse().ok()
}

#[cfg(test)]
#[path = "tests/listing.rs"]
mod tests;
