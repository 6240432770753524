//! Cuts a data file into its header and sections, so that their order does not matter.
//!
//! A section ends at the next heading, not after the count that the header declares. A wrong
//! count can then be reported as such, and never sizes an allocation.

use crate::error::{Cause, ParseError};
use crate::text::{Line, is_number};

/// Last words of the headings whose sections hold nothing that a `Structure` keeps. Any other
/// heading is refused: it may be misspelt, or bring charges that would go missing.
const SKIPPED: [&str; 15] = [
    "coeffs",
    "labels",
    "types",
    "bonds",
    "angles",
    "dihedrals",
    "impropers",
    "cmap",
    "bitorsions",
    "pitorsions",
    "cs-info",
    "ellipsoids",
    "lines",
    "triangles",
    "bodies",
];

pub(super) struct Section<'a> {
    pub heading: Line<'a>,
    /// The comment on the heading, which may name a style.
    pub hint: &'a str,
    pub rows: Vec<Line<'a>>,
}

/// The lines that are read, without their comments.
#[derive(Default)]
pub(super) struct Sections<'a> {
    pub header: Vec<Line<'a>>,
    pub atoms: Option<Section<'a>>,
    pub velocities: Option<Section<'a>>,
    pub masses: Option<Section<'a>>,
    pub pair_coeffs: Option<Section<'a>>,
    pub labels: Option<Section<'a>>,
}

impl<'a> Sections<'a> {
    pub fn split(lines: &[Line<'a>]) -> Result<Sections<'a>, ParseError> {
        let mut sections = Sections::default();
        let mut open: Option<Section> = None;
        for &line in lines {
            let (text, comment) = line.text.split_once('#').unwrap_or((line.text, ""));
            let line = Line { text: text.trim(), ..line };
            if line.text.is_empty() || open.as_ref().is_some_and(|open| open.has_caption(line)) {
                continue;
            }
            if is_heading(line) {
                let next = Section { heading: line, hint: comment.trim(), rows: Vec::new() };
                open.replace(next).map_or(Ok(()), |closed| sections.keep(closed))?;
            } else {
                open.as_mut().map_or(&mut sections.header, |open| &mut open.rows).push(line);
            }
        }
        open.map_or(Ok(()), |last| sections.keep(last))?;
        Ok(sections)
    }

    fn slot(&mut self, heading: Line) -> Option<&mut Option<Section<'a>>> {
        match heading.words().join(" ").to_ascii_lowercase().as_str() {
            "atoms" => Some(&mut self.atoms),
            "velocities" => Some(&mut self.velocities),
            "masses" => Some(&mut self.masses),
            "pair coeffs" => Some(&mut self.pair_coeffs),
            "atom type labels" => Some(&mut self.labels),
            _ => None,
        }
    }

    fn keep(&mut self, section: Section<'a>) -> Result<(), ParseError> {
        let heading = section.heading;
        match self.slot(heading) {
            Some(Some(_)) => return Err(heading.repeated("the section", heading.text)),
            Some(slot) => *slot = Some(section),
            None if is_skipped(heading) => {}
            None => return Err(heading.error(Cause::UnknownKeyword(heading.text.into()))),
        }
        Ok(())
    }
}

impl Section<'_> {
    /// The line under a heading is free text, and some files name their columns there. Numbers
    /// in that place are still taken as a row, for files that lack the line.
    fn has_caption(&self, line: Line) -> bool {
        line.number == self.heading.number + 1
            && !line.text.split_whitespace().any(is_number)
            && Sections::default().slot(line).is_none()
    }

    pub fn require_one_row_per_atom(
        &self,
        what: &'static str,
        declared: u64,
    ) -> Result<(), ParseError> {
        let found = self.rows.len();
        if found as u64 == declared {
            return Ok(());
        }
        Err(self.heading.error(Cause::Count { what, declared, found }))
    }
}

/// A row may start with a type label, but it always holds a number as well.
fn is_heading(line: Line) -> bool {
    line.text.split_whitespace().all(is_name)
}

pub(super) fn is_name(word: &str) -> bool {
    word.starts_with(char::is_alphabetic) && !is_number(word)
}

fn is_skipped(heading: Line) -> bool {
    let last_word = heading.text.split_whitespace().next_back().unwrap_or_default();
    SKIPPED.iter().any(|name| name.eq_ignore_ascii_case(last_word))
}

/// The words of a row that must have `expected` of them.
pub(super) fn columns<'a>(
    row: Line<'a>,
    expected: usize,
    layout: &'static str,
) -> Result<Vec<&'a str>, ParseError> {
    let words = row.words();
    match words.len() {
        found if found == expected => Ok(words),
        found => Err(row.error(Cause::Columns { layout, expected, found, text: row.text.into() })),
    }
}
