//! Parses a query. What streaming SQL adds to the grammar is first spelled as plain SQL, token by token:
//! `STREAM` goes, `STEP(t BY i)` becomes `STEP(t, i)`, and `SESSION(TABLE t PARTITION BY k, …)` `SESSION(t, k, …)`.

use sqlparser::ast::Query;
use sqlparser::dialect::Dialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tidepoll_base::error::{Error, Result};

use super::place::wrong;

const MAX_QUERY_BYTES: usize = 64 << 10;
const MAX_BRACKETS: usize = 32;
pub const WINDOW_TABLES: [&str; 3] = ["TUMBLE", "HOP", "SESSION"];

#[derive(Debug)]
struct StreamingSql;

impl Dialect for StreamingSql {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_window_clause_named_window_reference(&self) -> bool {
        true
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }
}

pub struct Parsed {
    pub query: Box<Query>,
    pub says_stream: bool,
    /// The same for two texts that differ only in spacing, comments and case.
    pub normal_form: String,
}

pub fn parse(text: &str) -> Result<Parsed> {
    if text.len() > MAX_QUERY_BYTES {
        return Err(Error::invalid(format!("the query is longer than {} KiB", MAX_QUERY_BYTES >> 10)));
    }
    let tokens = Tokenizer::new(&StreamingSql, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| wrong(error.location, error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    while tokens.pop_if(|last| last.token == Token::SemiColon).is_some() {}
    let (tokens, says_stream) = respell(tokens)?;
    let normal = |token: &TokenWithSpan| bare_word(token).unwrap_or_else(|| format!("{:?}", token.token.to_string()));
    let normal_form = tokens.iter().map(normal).collect::<Vec<_>>().join(" ");
    let end = tokens.last().map_or(super::place::NOWHERE, |last| last.span.end);

    let mut parser = Parser::new(&StreamingSql).with_recursion_limit(200).with_tokens_with_locations(tokens);
    let query = parser.parse_query().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => Error::invalid("the query is nested too deeply"),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            let error = Error::invalid(format!("the query cannot be read: {message}"));
            if parser.peek_token().token == Token::EOF { wrong(end, error.message()) } else { error }
        }
    })?;
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(Parsed { query, says_stream, normal_form }),
        next => Err(wrong(next.span.start, format!("expected the end of the query, but found {}", next.token))
            .with_help("look for a missing comma before it; a name with a space or a sign goes in \"double quotes\"")),
    }
}

/// In capitals.
fn bare_word(token: &TokenWithSpan) -> Option<String> {
    match &token.token {
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_uppercase()),
        _ => None,
    }
}

fn respell(tokens: Vec<TokenWithSpan>) -> Result<(Vec<TokenWithSpan>, bool)> {
    let (mut out, mut says_stream) = (Vec::<TokenWithSpan>::new(), false);
    // The word before each open bracket, or SELECT once that has come inside it.
    let mut brackets = Vec::<String>::new();
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        let before = out.last().and_then(bare_word).unwrap_or_default();
        let after = tokens.peek().and_then(bare_word).unwrap_or_default();
        let inside = brackets.last().map_or("SELECT", String::as_str);
        let is_in_window_table = WINDOW_TABLES.contains(&inside);
        match bare_word(&token).unwrap_or_default().as_str() {
            "SELECT" => {
                brackets.last_mut().into_iter().for_each(|inside| *inside = "SELECT".into());
            }
            "STREAM" if before == "SELECT" => {
                let is_field = tokens.peek().is_none_or(|next| matches!(next.token, Token::Comma | Token::Period));
                if !is_field && after != "FROM" && after != "AS" {
                    says_stream = true;
                    continue;
                }
            }
            "BY" if inside == "STEP" => token.token = Token::Comma,
            "PARTITION" if is_in_window_table && after == "BY" => {
                tokens.next();
                token.token = Token::Comma;
            }
            "TABLE" if is_in_window_table => {
                out.extend(job_name(&mut tokens));
                continue;
            }
            "FROM" if inside == "SELECT" && before != "DISTINCT" => {
                out.push(token);
                out.extend(job_name(&mut tokens));
                continue;
            }
            _ if token.token == Token::LParen && brackets.len() == MAX_BRACKETS => {
                return Err(wrong(token.span.start, format!("brackets are nested more than {MAX_BRACKETS} deep")));
            }
            _ if token.token == Token::LParen => brackets.push(before),
            _ if token.token == Token::RParen => drop(brackets.pop()),
            _ => {}
        }
        out.push(token);
    }
    Ok((out, says_stream))
}

/// Takes a name such as `bank-files.2024` as one word.
fn job_name(tokens: &mut std::iter::Peekable<std::vec::IntoIter<TokenWithSpan>>) -> Option<TokenWithSpan> {
    let mut name = tokens.next_if(|first| bare_word(first).is_some())?;
    let is_part = |next: &TokenWithSpan| {
        bare_word(next).is_some() || matches!(next.token, Token::Minus | Token::Period | Token::Number(..))
    };
    let mut text = name.token.to_string();
    while let Some(next) = tokens.next_if(|next| next.span.start == name.span.end && is_part(next)) {
        text.push_str(&next.token.to_string());
        (name.token, name.span.end) = (Token::make_word(&text, Some('"')), next.span.end);
    }
    Some(name)
}
