//! Numbered lines, and the numbers on them.

use std::str::FromStr;

use crate::error::{Cause, ParseError};

#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    pub number: usize,
    pub text: &'a str,
}

/// The first line, whatever it holds, and the later lines that are not blank.
pub(crate) fn title_and_lines(text: &str) -> Result<(&str, Vec<Line<'_>>), ParseError> {
    let mut lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .flat_map(|line| line.trim_end_matches('\r').split('\r'))
        .zip(1..)
        .map(|(text, number)| Line { number, text });
    let title = lines.next().ok_or(ParseError { line: 1, cause: Cause::Empty })?;
    let lines: Vec<_> = lines.filter(|line| !line.text.trim().is_empty()).collect();
    match lines.iter().find(|line| line.text.contains('\0')) {
        Some(line) => Err(line.error(Cause::NotText)),
        None => Ok((title.text.trim(), lines)),
    }
}

/// The error for a file whose `lines` run out too early.
pub(crate) fn ends_without(lines: &[Line], what: &'static str) -> ParseError {
    ParseError { line: lines.last().map_or(1, |line| line.number), cause: Cause::EndsWithout(what) }
}

/// A title with nothing in it that a reader could take for the end of a line.
pub(crate) fn one_line(title: &str) -> String {
    title.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}

/// Includes `nan` and `inf`, so that they are refused as numbers and not passed over as words.
pub(crate) fn is_number(word: &str) -> bool {
    word.parse::<f64>().is_ok()
}

impl<'a> Line<'a> {
    pub fn words(self) -> Vec<&'a str> {
        self.text.split_whitespace().collect()
    }

    pub fn error(self, cause: Cause) -> ParseError {
        ParseError { line: self.number, cause }
    }

    pub fn bad_value(self, what: &'static str, word: &str, expected: &'static str) -> ParseError {
        self.error(Cause::Value { what, value: word.into(), expected })
    }

    pub fn repeated(self, what: &'static str, word: &str) -> ParseError {
        self.error(Cause::Repeated { what, value: word.into() })
    }

    pub fn integer<T: FromStr>(self, what: &'static str, word: &str) -> Result<T, ParseError> {
        word.parse().map_err(|_| match word.parse::<i128>() {
            Ok(_) => self.bad_value(what, word, "in the range allowed for it"),
            Err(_) => self.bad_value(what, word, "a whole number"),
        })
    }

    pub fn real(self, what: &'static str, word: &str) -> Result<f64, ParseError> {
        let value = word.parse().ok().filter(|value: &f64| value.is_finite());
        value.ok_or_else(|| self.bad_value(what, word, "a finite number"))
    }

    /// The first three of `words`, which the caller has counted.
    pub fn vector(self, what: &'static str, words: &[&str]) -> Result<[f64; 3], ParseError> {
        Ok([self.real(what, words[0])?, self.real(what, words[1])?, self.real(what, words[2])?])
    }
}
