//! The parts of a number's text, of any length.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug)]
pub struct Digits<'a> {
    pub is_negative: bool,
    pub whole: &'a str,
    pub fraction: &'a str,
    /// As it is written, from its `e` on. Empty if there is none.
    exponent: &'a str,
}

impl<'a> Digits<'a> {
    /// Also takes what JSON does not: a plus sign, leading zeros, `.5` and `5.`.
    #[inline]
    pub fn of(text: &'a str) -> Option<Self> {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) = unsigned.split_at(digits(unsigned));
        let (fraction, exponent) = rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(digits(rest)));
        let power = exponent.strip_prefix(['e', 'E']).map(|power| power.strip_prefix(['-', '+']).unwrap_or(power));
        let ends_well =
            exponent.is_empty() || power.is_some_and(|power| !power.is_empty() && digits(power) == power.len());
        let is_negative = text.starts_with('-');
        (ends_well && whole.len() + fraction.len() > 0).then_some(Self { is_negative, whole, fraction, exponent })
    }

    /// The exponent. One that does not fit is the nearest that does.
    pub fn power(self) -> i64 {
        let extreme = if self.exponent.contains('-') { i64::MIN } else { i64::MAX };
        self.exponent.get(1..).map_or(0, |power| power.parse().unwrap_or(extreme))
    }

    /// Appends it as JSON spells a number, with the same digits.
    #[inline]
    pub fn push_json(self, out: &mut String) {
        if self.is_negative {
            out.push('-');
        }
        let whole = self.whole.trim_start_matches('0');
        out.push_str(if whole.is_empty() { "0" } else { whole });
        if !self.fraction.is_empty() {
            out.push('.');
            out.push_str(self.fraction);
        }
        out.push_str(self.exponent);
    }

    /// Whether it is written without an exponent.
    #[inline]
    pub fn is_positional(self) -> bool {
        self.exponent.is_empty()
    }

    /// With `scale` digits after the point, and a half rounded away from zero. `None` if it has an exponent.
    pub fn rounded(self, scale: usize) -> Option<String> {
        self.is_positional().then_some(())?;
        let kept = self.fraction.bytes().chain(std::iter::repeat(b'0')).take(scale);
        let mut digits: Vec<u8> = std::iter::once(b'0').chain(self.whole.bytes()).chain(kept).collect();
        if self.fraction.as_bytes().get(scale).is_some_and(|next| *next >= b'5') {
            let last = digits.iter().rposition(|digit| *digit != b'9')?;
            digits[last] += 1;
            digits[last + 1..].fill(b'0');
        }
        let (whole, fraction) = str::from_utf8(&digits).ok()?.split_at(digits.len() - scale);
        let mut rounded = String::new();
        Digits { whole, fraction, ..self }.push_json(&mut rounded);
        Some(rounded)
    }

    /// Its size as ten to a power, times 0.`digits`, with no zero at either end of those. `None` for zero.
    pub fn significant(self) -> Option<(i64, String)> {
        let all = [self.whole, self.fraction].concat();
        let significant = Some(all.trim_start_matches('0')).filter(|digits| !digits.is_empty())?;
        let place = significant.len() as i64 - self.fraction.len() as i64;
        Some((place.saturating_add(self.power()), significant.trim_end_matches('0').to_owned()))
    }

    /// How many places after the point it needs: -2 for 1200. `None` for zero.
    #[inline]
    pub fn places(self) -> Option<i64> {
        let written = match (self.whole.trim_end_matches('0').len(), self.fraction.trim_end_matches('0').len()) {
            (0, 0) => return None,
            (whole, 0) => whole as i64 - self.whole.len() as i64,
            (_, fraction) => fraction as i64,
        };
        Some(written.saturating_sub(self.power()))
    }

    pub fn compare(self, other: Digits<'_>) -> Ordering {
        let (own, theirs) = (self.significant(), other.significant());
        match (self.is_negative && own.is_some(), other.is_negative && theirs.is_some()) {
            (false, false) => own.cmp(&theirs),
            (true, true) => theirs.cmp(&own),
            (is_negative, other_is_negative) => other_is_negative.cmp(&is_negative),
        }
    }
}
