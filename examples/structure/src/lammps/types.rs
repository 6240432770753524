//! Atom types and the sections that have a row for each: labels, masses and pair coefficients.

use std::collections::{BTreeMap, HashMap};

use super::sections::{Section, columns, is_name, without_punctuation};
use crate::LennardJones;
use crate::error::{Cause, ParseError};
use crate::text::Line;

/// First parts of the names of pair styles that write their coefficients to data files.
const PAIR_FAMILIES: &str = "beck body born brownian buck buck6d colloid cosine coul dpd gauss \
    gayberne harmonic hybrid lennard line lj lj96 lubricate lubricateu mie morse nm pedone soft \
    sph table thole tri ufm wf ylz yukawa zbl zero";

pub(super) struct Types<'a> {
    count: u32,
    labels: HashMap<&'a str, u32>,
}

impl<'a> Types<'a> {
    pub fn new(count: u32, labels: Option<&Section<'a>>) -> Result<Types<'a>, ParseError> {
        let mut types = Types { count, labels: HashMap::new() };
        for &row in labels.iter().flat_map(|section| &section.rows) {
            let words = columns(row, 2, "type label")?;
            let (kind, label) = (types.resolve(row, words[0])?, words[1]);
            if label.parse::<u32>().is_ok() {
                return Err(row.bad_value("the label", label, "distinct from a type number"));
            }
            if types.labels.insert(label, kind).is_some() {
                return Err(row.repeated("the label", label));
            }
        }
        Ok(types)
    }

    /// The type that a number or a label stands for.
    pub fn find(&self, word: &str) -> Option<u32> {
        match word.parse() {
            Ok(kind) => (1..=self.count).contains(&kind).then_some(kind),
            Err(_) => self.labels.get(word).copied(),
        }
    }

    pub fn resolve(&self, row: Line, word: &str) -> Result<u32, ParseError> {
        self.find(word).ok_or_else(|| match self.count {
            0 => row.error(Cause::Undeclared("atom types")),
            n_types => row.error(Cause::UnknownType { value: word.into(), n_types }),
        })
    }

    pub fn masses(&self, section: &Section) -> Result<BTreeMap<u32, f64>, ParseError> {
        self.by_type(section, |row| {
            let word = columns(row, 2, "type mass")?[1];
            match row.real("the mass", word)? {
                mass if mass > 0.0 => Ok(mass),
                _ => Err(row.bad_value("the mass", word, "positive")),
            }
        })
    }

    /// Empty if the coefficients belong to some other potential.
    pub fn lennard_jones(
        &self,
        section: &Section,
    ) -> Result<BTreeMap<u32, LennardJones>, ParseError> {
        if !self.holds_lennard_jones(section) {
            return Ok(BTreeMap::new());
        }
        self.by_type(section, |row| match row.words()[..] {
            [_, epsilon, sigma, ..] => Ok(LennardJones {
                epsilon: row.real("epsilon", epsilon)?,
                sigma: row.real("sigma", sigma)?,
            }),
            _ => Err(row.bad_value("the row", row.text, "a type, epsilon and sigma")),
        })
    }

    fn holds_lennard_jones(&self, section: &Section) -> bool {
        let Some(style) = pair_style(section.hint) else {
            // A row with no type says nothing of the potential. Reading it will refuse it.
            let mut rows = section.rows.iter().map(|row| row.words());
            return rows.all(|words| self.find(words[0]).is_none() || are_two_values(&words[1..]));
        };
        // In spite of their names, `sphere` styles give no sigma and `soft` ones are not 12-6.
        let parts: Vec<_> = style.split('/').collect();
        parts.starts_with(&["lj", "cut"]) && !parts.contains(&"sphere") && !parts.contains(&"soft")
    }

    fn by_type<T>(
        &self,
        section: &Section,
        parse_row: impl Fn(Line) -> Result<T, ParseError>,
    ) -> Result<BTreeMap<u32, T>, ParseError> {
        let mut values = BTreeMap::new();
        for &row in &section.rows {
            let word = row.text.split_whitespace().next().unwrap_or_default();
            if values.insert(self.resolve(row, word)?, parse_row(row)?).is_some() {
                return Err(row.repeated("atom type", word));
            }
        }
        Ok(values)
    }
}

/// A comment that starts with no style, such as `argon` or `epsilon sigma`, is not a hint.
fn pair_style(comment: &str) -> Option<String> {
    let style = without_punctuation(comment.split_whitespace().next()?).to_ascii_lowercase();
    let is_known = PAIR_FAMILIES.split(' ').any(|family| style.split('/').next() == Some(family));
    let is_plain_name = matches!(&*style, "lj" | "lennard");
    (is_known && !is_plain_name).then_some(style)
}

/// A remark may follow them, set off by a sign such as `;`.
fn are_two_values(words: &[&str]) -> bool {
    let ends_after_two = words.get(2).is_none_or(|word| word.starts_with([';', '!', '(', '/']));
    matches!(words, [a, b, ..] if !is_name(a) && !is_name(b)) && ends_after_two
}
