//! Numbers as people type them, to JSON numbers. Digits are copied, never calculated.

use crate::decimal::Decimal;
use crate::error::Refusal;

const NOT_A_NUMBER: Refusal = Refusal("is not a number", "fix the value, or change it first with a `map`");
const AMBIGUOUS: Refusal = Refusal(
    "could have a decimal mark or a thousands separator",
    "set decimal_mark = \".\" or decimal_mark = \",\" on this transform",
);
const OTHER_MARK: Refusal = Refusal(
    "is not a number with this decimal mark",
    "check `decimal_mark`: \".\" reads 1,234.50 and \",\" reads 1.234,50",
);

const MINUS: [char; 3] = ['-', '−', '–'];
const CURRENCIES: [&str; 29] = [
    "US$", "R$", "A$", "C$", "$", "€", "£", "¥", "₹", "₩", "₽", "₺", "₪", "zł", "Kč", "kr", "USD", "EUR", "GBP", "CHF",
    "JPY", "CAD", "AUD", "INR", "CNY", "SEK", "NOK", "DKK", "PLN",
];

struct Parts<'a> {
    negative: bool,
    /// With its thousands separators.
    whole: &'a str,
    fraction: &'a str,
    exponent: Option<i32>,
}

/// Whether `text` is already spelled as it would be written, and if so, how many digits follow its point.
#[inline]
fn plain_scale(text: &str) -> Option<u32> {
    let plain = Decimal::of_short(text.as_bytes())?;
    (plain.digits != 0 || !text.starts_with('-')).then_some(plain.scale)
}

#[inline]
pub fn is_plain_decimal(text: &str, mark: Option<char>) -> bool {
    mark != Some(',') && plain_scale(text).is_some()
}

#[inline]
pub fn is_plain_int(text: &str) -> bool {
    plain_scale(text) == Some(0)
}

/// `mark` is the decimal mark, if it is known.
#[inline]
pub fn decimal(text: &str, mark: Option<char>, out: &mut String) -> Result<(), Refusal> {
    if is_plain_decimal(text, mark) {
        out.push_str(text);
        return Ok(());
    }
    let parts = split(text, mark)?;
    if mark.is_none() && parts.fraction.is_empty() && parts.whole.matches(',').count() == 1 {
        return Err(AMBIGUOUS);
    }
    parts.write(parts.fraction, out);
    if let Some(exponent) = parts.exponent {
        out.push('e');
        out.push_str(itoa::Buffer::new().format(exponent));
    }
    Ok(())
}

#[inline]
pub fn int(text: &str, mark: Option<char>, out: &mut String) -> Result<(), Refusal> {
    if is_plain_int(text) {
        out.push_str(text);
        return Ok(());
    }
    let parts = split(text, mark)?;
    let is_one_group = |digits: &str| (1..=3).contains(&digits.len()) && !digits.starts_with('0');
    // 1.000 is a whole number both ways.
    if mark.is_none() && parts.exponent.is_none() && is_one_group(parts.whole) && parts.fraction.len() == 3 {
        return Err(AMBIGUOUS);
    }
    let shift = usize::try_from(parts.exponent.unwrap_or(0)).ok().filter(|shift| *shift <= parts.fraction.len());
    let Some((moved, rest)) = shift.map(|shift| parts.fraction.split_at(shift)) else {
        return Err(Refusal(
            "may have lost digits, as a spreadsheet shortens long numbers",
            "export it with all its digits",
        ));
    };
    if rest.bytes().any(|digit| digit != b'0') {
        return Err(Refusal("is not a whole number", "cast it to decimal, or check `decimal_mark`"));
    }
    match moved {
        "" => parts.write("", out),
        _ => Parts { whole: &[parts.whole, moved].concat(), ..parts }.write("", out),
    }
    Ok(())
}

impl Parts<'_> {
    fn write(&self, fraction: &str, out: &mut String) {
        out.extend(self.whole.chars().filter(char::is_ascii_digit).skip_while(|digit| *digit == '0'));
        if out.is_empty() {
            out.push('0');
        }
        if !fraction.is_empty() {
            out.push('.');
            out.push_str(fraction);
        }
        if self.negative && out.bytes().any(|digit| digit > b'0') {
            out.insert(0, '-');
        }
    }
}

fn split(text: &str, mark: Option<char>) -> Result<Parts<'_>, Refusal> {
    let is_bare =
        text.starts_with(|first: char| first.is_ascii_digit()) && text.ends_with(|last: char| last.is_ascii_digit());
    let (negative, text) = if is_bare { (false, text) } else { without_sign(text)? };
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse().map_err(|_| NOT_A_NUMBER)?)),
        None => (text, None),
    };
    let point = if mark == Some(',') { ',' } else { '.' };
    let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
    if !is_digits(fraction) || !is_grouped(whole) || whole.len() + fraction.len() == 0 {
        let has_only_marks = mantissa.chars().all(|character| character.is_ascii_digit() || is_separator(character));
        return Err(if has_only_marks && mantissa.contains(['.', ',']) { OTHER_MARK } else { NOT_A_NUMBER });
    }
    Ok(Parts { negative, whole, fraction, exponent })
}

/// Takes off one sign, before or after or as parentheses, and one currency.
fn without_sign(mut text: &str) -> Result<(bool, &str), Refusal> {
    let (mut negative, mut signs, mut currencies) = (false, 0, 0);
    while signs <= 1 && currencies <= 1 {
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let mut bare = CURRENCIES.iter().filter_map(|sign| text.strip_prefix(sign).or(text.strip_suffix(sign)));
        text = if let Some(rest) = bracketed.or(text.strip_prefix(MINUS)).or(text.strip_suffix(MINUS)) {
            // "12,-" is a round price, whereas "12,00-" is a negative one.
            negative = !(text.ends_with(MINUS) && rest.ends_with(['.', ',']));
            signs += 1;
            rest
        } else if let Some(rest) = text.strip_prefix('+') {
            signs += 1;
            rest
        } else if let Some(rest) = bare.next() {
            currencies += 1;
            rest
        } else {
            return Ok((negative, text));
        }
        .trim();
    }
    Err(NOT_A_NUMBER)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_separator(character: char) -> bool {
    matches!(character, ',' | '.' | '\'' | '’' | ' ' | '\u{a0}' | '\u{2009}' | '\u{202f}')
}

/// Digits alone, or in threes with one kind of separator, or in the twos and a three of India.
fn is_grouped(whole: &str) -> bool {
    let Some(separator) = whole.chars().find(|character| !character.is_ascii_digit()) else { return true };
    let groups: Vec<&str> = whole.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let is_in = |size: usize| (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size);
    is_separator(separator)
        && groups.iter().all(|group| is_digits(group))
        && !first.starts_with('0')
        && last.len() == 3
        && (is_in(3) || is_in(2))
}
