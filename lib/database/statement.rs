//! Just enough of SQL's lexical rules to tell a user's placeholders from strings and comments.

use super::dialect::Dialect;

const CLOCKS: &[&str] = &[
    "now",
    "current_timestamp",
    "localtimestamp",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
    "utc_timestamp",
    "sysdate",
    "systimestamp",
    "getdate",
    "getutcdate",
    "sysdatetime",
    "sysutcdatetime",
    "current_date",
];
/// What may stand between a clock and its column's name, besides numbers and strings.
const CLOCK_FILLERS: &[&str] =
    &["(", ")", "::", "as", "at", "time", "zone", "timestamp", "timestamptz", "date", "text"];

/// A statement that a user wrote.
#[derive(Clone, Debug)]
pub struct Statement(String);

impl Statement {
    pub fn new(sql: &str) -> Self {
        Self(sql.to_owned())
    }

    pub fn uses(&self, placeholder: &str, dialect: Dialect) -> bool {
        tokens(&self.0, dialect).any(|token| token == placeholder)
    }

    /// Whether it is not empty, and nothing follows a `;`.
    pub fn is_one(&self, dialect: Dialect) -> bool {
        let mut words = words(&self.0, dialect);
        words.next().is_some_and(|word| word != ";") && words.skip_while(|word| *word != ";").all(|word| word == ";")
    }

    /// The first name that follows `FROM`, in lower case and without quotes.
    pub fn first_table(&self, dialect: Dialect) -> Option<String> {
        let words: Vec<&str> = words(&self.0, dialect).collect();
        // The FROM of `EXTRACT(YEAR FROM at)` is deeper than that of its query.
        let mut depth = 0_i32;
        let depths = words.iter().enumerate().filter_map(|(at, word)| {
            depth += i32::from(*word == "(") - i32::from(*word == ")");
            (word.eq_ignore_ascii_case("from") && *words.get(at + 1)? != "(").then_some((depth, at + 1))
        });
        let (_, start) = depths.min()?;
        let dots = words[start + 1..].iter().step_by(2).take_while(|word| **word == ".").count();
        let name = words.get(start..=start + 2 * dots)?.concat();
        Some(name.replace(['"', '`', '[', ']'], "").to_lowercase())
    }

    /// Every word that may be a name, as the database reads it.
    pub fn names(&self, dialect: Dialect) -> Vec<String> {
        let name = |word: &str| match word.strip_prefix(['"', '`', '[']) {
            Some(quoted) => Some(quoted.trim_end_matches(['"', '`', ']']).to_owned()),
            None => word.starts_with(|first: char| first.is_alphabetic() || first == '_').then(|| dialect.fold(word)),
        };
        words(&self.0, dialect).filter_map(name).collect()
    }

    /// The names, in lower case, of the selected columns that are nothing but the present time, as in `now() AS read_at`.
    pub fn clock_columns(&self, dialect: Dialect) -> Vec<String> {
        let words: Vec<String> = words(&self.0, dialect).map(str::to_lowercase).collect();
        // Another branch may put anything in that column.
        if words.iter().any(|word| word == "union") {
            return Vec::new();
        }
        let is_filler = |word: &String| {
            word.starts_with(|first: char| first.is_ascii_digit() || first == '\'') || CLOCK_FILLERS.contains(&&**word)
        };
        let name = |item: &[String]| {
            let (clock, rest) = item.split_first().filter(|(clock, _)| CLOCKS.contains(&clock.as_str()))?;
            // In `coalesce(at, now()) AS seen`, the clock is only an argument.
            let count = |bracket: &str| rest.iter().filter(|word| *word == bracket).count();
            if count("(") != count(")") {
                return None;
            }
            let alias = match rest.split_last() {
                Some((alias, rest)) if !is_filler(alias) && rest.iter().all(is_filler) => alias,
                _ => rest.iter().all(is_filler).then_some(clock)?,
            };
            Some(alias.trim_matches(['"', '`', '[', ']']).to_owned())
        };
        let list = words.iter().position(|word| word == "from").map_or(&words[..], |end| &words[..end]);
        list.split(|word| word == "," || word == "select").filter_map(name).collect()
    }

    /// The text, fit to stand in parentheses, with `literal` for each `placeholder`.
    pub fn bind(&self, placeholder: &str, literal: &str, dialect: Dialect) -> String {
        let mut sql: String = tokens(&self.0, dialect)
            .filter(|token| *token != ";")
            .map(|token| if token == placeholder { literal } else { token })
            .collect();
        // The text may end in a comment.
        sql.push('\n');
        if dialect.lexis.top && self.is_ordered_without_limit(dialect) {
            sql.push_str("OFFSET 0 ROWS");
        }
        sql
    }

    /// Whether the outermost query takes only some of its rows.
    pub fn is_limited(&self, dialect: Dialect) -> bool {
        self.has_outer(&["limit", "fetch"], dialect) || (dialect.lexis.top && self.has_outer(&["top"], dialect))
    }

    /// Whether the outermost query has an `ORDER BY`.
    pub fn is_ordered(&self, dialect: Dialect) -> bool {
        self.has_outer(&["order"], dialect)
    }

    /// SQL Server refuses such a query as a subquery.
    fn is_ordered_without_limit(&self, dialect: Dialect) -> bool {
        self.is_ordered(dialect) && !self.has_outer(&["top", "offset"], dialect)
    }

    fn has_outer(&self, keywords: &[&str], dialect: Dialect) -> bool {
        let mut depth = 0_i32;
        words(&self.0, dialect).any(|word| {
            depth += i32::from(word == "(") - i32::from(word == ")");
            depth == 0 && keywords.iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
        })
    }
}

fn words(sql: &str, dialect: Dialect) -> impl Iterator<Item = &str> {
    tokens(sql, dialect).filter(move |token| !token.trim().is_empty() && !is_comment(token, dialect))
}

fn is_comment(text: &str, dialect: Dialect) -> bool {
    text.starts_with("--") || text.starts_with("/*") || (dialect.lexis.hash_and_backslash && text.starts_with('#'))
}

fn tokens(mut rest: &str, dialect: Dialect) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (token, after) = rest.split_at(token_length(rest, dialect)?);
        rest = after;
        Some(token)
    })
}

fn token_length(text: &str, dialect: Dialect) -> Option<usize> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let word_from = |start: usize| text[start..].find(|letter| !is_word(letter)).map_or(text.len(), |end| start + end);
    let through = |start: usize, end: &str| text[start..].find(end).map_or(text.len(), |at| start + at + end.len());
    let quoted = |start: usize, quote: u8, escapes: bool| {
        let mut at = start;
        while let Some(&byte) = text.as_bytes().get(at) {
            match byte {
                b'\\' if escapes => at += 2,
                _ if byte == quote && text.as_bytes().get(at + 1) == Some(&quote) => at += 2,
                _ if byte == quote => return at + 1,
                _ => at += 1,
            }
        }
        text.len()
    };
    let dollars = dialect.lexis.dollar_strings;
    Some(match text.chars().next()? {
        '/' if text.starts_with("/*") => through(2, "*/"),
        _ if is_comment(text, dialect) => through(1, "\n"),
        'e' | 'E' if dollars && text[1..].starts_with('\'') => quoted(2, b'\'', true),
        '\'' | '"' => quoted(1, text.as_bytes()[0], dialect.lexis.hash_and_backslash),
        '`' => quoted(1, b'`', false),
        '[' if dialect.lexis.brackets => quoted(1, b']', false),
        '$' if dollars && text[word_from(1)..].starts_with('$') => through(word_from(1) + 1, &text[..=word_from(1)]),
        ':' if text.starts_with("::") => 2,
        ':' => word_from(1),
        letter if is_word(letter) => word_from(0),
        letter => letter.len_utf8(),
    })
}

#[cfg(test)]
#[path = "tests/statement.rs"]
mod tests;
