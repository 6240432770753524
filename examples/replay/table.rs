//! Tables: one line of `#` and column names, then rows of numbers.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use halocline_structure::Atom;

/// An atom, with its type counted from 0, and the columns that follow its position.
pub type Row = (Atom, Vec<f64>);

/// Reads `atoms.txt`, whose columns are `id type x y z` and then `extra`.
pub fn read_atoms(folder: &Path, extra: &str, types: usize) -> Result<Vec<Row>> {
    let path = folder.join("atoms.txt");
    let text = std::fs::read_to_string(&path)
        .with_context(|| format!("could not read {}", path.display()))?;
    let (mut lines, header) = (text.lines().zip(1..), format!("# id type x y z {extra}"));
    let has_header =
        lines.next().is_some_and(|(line, _)| line.split_whitespace().eq(header.split_whitespace()));
    ensure!(has_header, "{} does not start with '{header}'", path.display());

    let parse = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        ensure!(
            words.len() == header.split_whitespace().count() - 1,
            "it does not have the header's columns"
        );
        let (id, kind): (u64, u32) = (words[0].parse()?, words[1].parse()?);
        ensure!((1..=types).contains(&(kind as usize)), "type {kind} is not between 1 and {types}");
        let mut numbers =
            words[2..].iter().map(|word| word.parse()).collect::<Result<Vec<f64>, _>>()?;
        let position = [numbers[0], numbers[1], numbers[2]];
        Ok((Atom { id, kind: kind - 1, position, ..Atom::default() }, numbers.split_off(3)))
    };
    let rows = lines.filter(|(line, _)| !line.trim().is_empty());
    rows.map(|(line, number)| {
        parse(line).with_context(|| format!("{} line {number}", path.display()))
    })
    .collect()
}

/// Writes rows that each start with a label, in digits that read back exactly.
pub fn write<L: Display, V: IntoIterator<Item = f64>>(
    path: &Path,
    columns: &str,
    rows: impl IntoIterator<Item = (L, V)>,
) -> Result<()> {
    let write = || {
        let mut out = BufWriter::new(File::create(path)?);
        writeln!(out, "# {columns}")?;
        for (label, values) in rows {
            write!(out, "{label}")?;
            values.into_iter().try_for_each(|value| write!(out, " {value}"))?;
            writeln!(out)?;
        }
        out.flush()
    };
    write().with_context(|| format!("could not write {}", path.display()))
}
