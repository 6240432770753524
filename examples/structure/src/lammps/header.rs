//! The counts and the box at the top of a data file.

use std::collections::HashMap;

use super::sections::is_name;
use crate::error::{Cause, ParseError};
use crate::text::Line;

pub(super) const BOUNDS: [&str; 3] = ["xlo xhi", "ylo yhi", "zlo zhi"];
pub(super) const TILTS: &str = "xy xz yz";
pub(super) const EDGES: [&str; 3] = ["avec", "bvec", "cvec"];
pub(super) const ORIGIN: &str = "abc origin";

/// Each keyword that is read, with the number of values in front of it.
const KEYWORDS: [(&str, usize); 11] = [
    ("atoms", 1),
    ("atom types", 1),
    ("bonds", 1),
    (BOUNDS[0], 2),
    (BOUNDS[1], 2),
    (BOUNDS[2], 2),
    (TILTS, 3),
    (EDGES[0], 3),
    (EDGES[1], 3),
    (EDGES[2], 3),
    (ORIGIN, 3),
];

const UNIT_CUBE: [[f64; 3]; 3] = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];

pub(super) struct Header {
    pub n_atoms: Option<u64>,
    pub n_types: u32,
    pub n_bonds: u64,
    pub origin: [f64; 3],
    pub vectors: [[f64; 3]; 3],
}

/// For each keyword present, its line and the values on it.
type Entries<'a> = HashMap<&'static str, (Line<'a>, Vec<&'a str>)>;

impl Header {
    pub fn parse(lines: &[Line]) -> Result<Header, ParseError> {
        let entries = entries(lines)?;
        let mut header = Header {
            n_atoms: count(&entries, "atoms", "the atom count")?,
            n_types: count(&entries, "atom types", "the number of atom types")?.unwrap_or(0),
            n_bonds: count(&entries, "bonds", "the bond count")?.unwrap_or(0),
            origin: [-0.5; 3],
            vectors: UNIT_CUBE,
        };
        let bounds = BOUNDS.iter().chain([&TILTS]).find_map(|keyword| entries.get(keyword));
        let edges = EDGES.iter().chain([&ORIGIN]).find_map(|keyword| entries.get(keyword));
        match (bounds, edges) {
            (Some(_), Some((line, _))) => return Err(line.error(Cause::TwoBoxes)),
            (None, Some(_)) => header.set_edges(&entries)?,
            (_, None) => header.set_bounds(&entries)?,
        }
        Ok(header)
    }

    fn set_bounds(&mut self, entries: &Entries) -> Result<(), ParseError> {
        for (axis, keyword) in BOUNDS.into_iter().enumerate() {
            let Some((line, values)) = entries.get(keyword) else { continue };
            let low = line.real("a box bound", values[0])?;
            let length = line.real("a box bound", values[1])? - low;
            if length <= 0.0 || length.is_infinite() {
                return Err(line.error(Cause::Bounds(line.text.into())));
            }
            (self.origin[axis], self.vectors[axis][axis]) = (low, length);
        }
        let [xy, xz, yz] = vector(entries, TILTS)?.unwrap_or_default();
        (self.vectors[1][0], self.vectors[2][0], self.vectors[2][1]) = (xy, xz, yz);
        Ok(())
    }

    fn set_edges(&mut self, entries: &Entries) -> Result<(), ParseError> {
        for (edge, keyword) in self.vectors.iter_mut().zip(EDGES) {
            *edge = vector(entries, keyword)?.unwrap_or(*edge);
        }
        self.origin = vector(entries, ORIGIN)?.unwrap_or_default();
        Ok(())
    }
}

fn entries<'a>(lines: &[Line<'a>]) -> Result<Entries<'a>, ParseError> {
    let mut entries = Entries::new();
    for &line in lines {
        let words = line.words();
        let Some((keyword, n_values)) = KEYWORDS.into_iter().find(|&key| has_keyword(&words, key))
        else {
            if is_other_count(&words) {
                continue;
            }
            return Err(line.error(Cause::UnknownKeyword(line.text.into())));
        };
        let values = &words[..n_values];
        let earlier = entries.insert(keyword, (line, values.to_vec()));
        if earlier.is_some_and(|(_, earlier)| earlier != values) {
            return Err(line.repeated("the header keyword", keyword));
        }
    }
    Ok(entries)
}

fn has_keyword(words: &[&str], (keyword, n_values): (&str, usize)) -> bool {
    let is_at = |(part, at): (&str, usize)| {
        words.get(at).is_some_and(|word| word.eq_ignore_ascii_case(part))
    };
    keyword.split(' ').zip(n_values..).all(is_at)
}

/// A count such as `12 angles`, as opposed to a box line that has lost a number.
fn is_other_count(words: &[&str]) -> bool {
    let is_box_word = |word: &&str| {
        let mut box_keywords = KEYWORDS.iter().filter(|(_, n_values)| *n_values > 1);
        box_keywords.any(|(keyword, _)| keyword.split(' ').any(|part| part == *word))
    };
    matches!(words, [count, name, ..] if count.parse::<u64>().is_ok() && is_name(name))
        && !words.iter().any(is_box_word)
}

fn count<T: std::str::FromStr>(
    entries: &Entries,
    keyword: &str,
    what: &'static str,
) -> Result<Option<T>, ParseError> {
    entries.get(keyword).map(|(line, values)| line.integer(what, values[0])).transpose()
}

fn vector(entries: &Entries, keyword: &str) -> Result<Option<[f64; 3]>, ParseError> {
    entries.get(keyword).map(|(line, values)| line.vector("a box component", values)).transpose()
}
