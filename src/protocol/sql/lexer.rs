//! Splits an expression into tokens, each the longest that fits. Keywords ignore case; names do not.

use super::number::Number;
use super::tree::{Connective, Relation};
use super::{Cause, Fault};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// What stands between the quotes, with inner quotes still doubled.
    Text(&'a str),
    Number(Number),
    Boolean(bool),
    Null,
    Not,
    Connective(Connective),
    Is,
    Between,
    In,
    Contains,
    StartsWith,
    EndsWith,
    Equal,
    NotEqual,
    Relation(Relation),
    Plus,
    Minus,
    Open,
    Close,
    Comma,
    End,
}

const KEYWORDS: [(&str, Token); 12] = [
    ("NOT", Token::Not),
    ("AND", Token::Connective(Connective::And)),
    ("OR", Token::Connective(Connective::Or)),
    ("IS", Token::Is),
    ("BETWEEN", Token::Between),
    ("IN", Token::In),
    ("CONTAINS", Token::Contains),
    ("STARTSWITH", Token::StartsWith),
    ("ENDSWITH", Token::EndsWith),
    ("TRUE", Token::Boolean(true)),
    ("FALSE", Token::Boolean(false)),
    ("NULL", Token::Null),
];

/// Longer symbols come before their prefixes.
const SYMBOLS: [(&str, Token); 11] = [
    ("<>", Token::NotEqual),
    ("<=", Token::Relation(Relation::AtMost)),
    (">=", Token::Relation(Relation::AtLeast)),
    ("<", Token::Relation(Relation::Less)),
    (">", Token::Relation(Relation::Greater)),
    ("=", Token::Equal),
    ("+", Token::Plus),
    ("-", Token::Minus),
    ("(", Token::Open),
    (")", Token::Close),
    (",", Token::Comma),
];

const LINE_ENDS: [char; 2] = ['\n', '\r'];

pub struct Lexer<'a> {
    source: &'a str,
    position: usize,
    /// `--` opens a comment only if a line end follows. On the last line it is two minus signs.
    last_line: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        Self {
            source,
            position: 0,
            last_line: source.rfind(LINE_ENDS).unwrap_or(0),
        }
    }

    /// The next token and the byte at which it starts.
    pub fn next(&mut self) -> Result<(Token<'a>, usize), Fault> {
        self.skip_blanks()?;
        let at = self.position;
        let (token, length) = token(&self.source[at..]).map_err(|cause| Fault(cause, at))?;
        self.position += length;
        Ok((token, at))
    }

    fn skip_blanks(&mut self) -> Result<(), Fault> {
        loop {
            let rest = self.source[self.position..].trim_ascii_start();
            self.position = self.source.len() - rest.len();
            if let Some(comment) = rest.strip_prefix("/*") {
                let unclosed = Fault(Cause::OpenComment, self.position);
                self.position += comment.find("*/").ok_or(unclosed)? + "/**/".len();
            } else if rest.starts_with("--") && self.position < self.last_line {
                self.position += rest.find(LINE_ENDS).unwrap_or(rest.len());
            } else {
                return Ok(());
            }
        }
    }
}

/// The token at the start of `rest`, and its length.
fn token(rest: &str) -> Result<(Token<'_>, usize), Cause> {
    match rest.as_bytes() {
        [] => Ok((Token::End, 0)),
        [b'\'', ..] => text(rest),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest),
        [first, ..] if is_word_byte(first) => Ok(word(rest)),
        _ => SYMBOLS
            .iter()
            .find(|(symbol, _)| rest.starts_with(symbol))
            .map(|&(symbol, token)| (token, symbol.len()))
            .ok_or(Cause::StrayCharacter),
    }
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn word(rest: &str) -> (Token<'_>, usize) {
    let word = &rest[..rest.bytes().take_while(is_word_byte).count()];
    let token = KEYWORDS
        .iter()
        .find(|(keyword, _)| keyword.eq_ignore_ascii_case(word))
        .map_or(Token::Name(word), |&(_, token)| token);
    (token, word.len())
}

fn text(rest: &str) -> Result<(Token<'_>, usize), Cause> {
    let mut end = 0;
    // A doubled quote reads like a string that ends and another that begins.
    while let Some(inside) = rest[end..].strip_prefix('\'') {
        end += inside.find('\'').ok_or(Cause::OpenString)? + "''".len();
    }
    Ok((Token::Text(&rest[1..end - 1]), end))
}

fn number(rest: &str) -> Result<(Token<'_>, usize), Cause> {
    let bytes = rest.as_bytes();
    let digits_end = |from: usize| {
        let digits = bytes[from..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit());
        from + digits.count()
    };
    let whole_end = digits_end(0);
    let fraction_end = match bytes.get(whole_end) {
        Some(b'.') => digits_end(whole_end + 1),
        _ => whole_end,
    };
    let end = match bytes[fraction_end..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            digits_end(fraction_end + 2)
        }
        _ => fraction_end,
    };

    if end > whole_end {
        let value: f64 = rest[..end].parse().map_err(|_| Cause::NumberRange)?;
        let underflows = value == 0.0 && rest[..fraction_end].contains(|c| matches!(c, '1'..='9'));
        if value.is_infinite() || underflows {
            return Err(Cause::NumberRange);
        }
        Ok((Token::Number(Number::Double(value)), end))
    } else if rest.starts_with('0') {
        // There is no octal or hexadecimal form, so a leading zero is a whole number.
        Ok((Token::Number(Number::Int(0)), 1))
    } else {
        let value = rest[..end].parse().map_err(|_| Cause::NumberRange)?;
        let suffix = usize::from(rest[end..].starts_with(['l', 'L']));
        Ok((Token::Number(Number::integer(value)), end + suffix))
    }
}
