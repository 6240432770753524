//! Crystals to start from.

use halocline_structure::{Atom, Structure};

/// A cubic unit cell.
#[derive(Clone, Copy, Debug)]
pub struct Lattice {
    name: &'static str,
    edge: f64,
    basis: &'static [[f64; 3]],
    mass: f64,
}

impl Lattice {
    /// Face-centred, at the density 0.8442 of Lennard-Jones's triple point.
    pub fn lennard_jones() -> Self {
        let basis = &[[0.0, 0.0, 0.0], [0.5, 0.5, 0.0], [0.5, 0.0, 0.5], [0.0, 0.5, 0.5]];
        Self { name: "fcc Lennard-Jones crystal", edge: (4.0 / 0.8442f64).cbrt(), basis, mass: 1.0 }
    }

    /// Body-centred tungsten, in ångström and g/mol.
    pub fn tungsten() -> Self {
        Self { name: "bcc tungsten", edge: 3.1652, basis: &[[0.0; 3], [0.5; 3]], mass: 183.84 }
    }

    /// One unit cell.
    pub fn unit_cell(self) -> Structure {
        let atom = |(site, id): (&[f64; 3], u64)| Atom {
            id,
            kind: 1,
            position: site.map(|s| s * self.edge),
            ..Atom::default()
        };
        Structure {
            title: self.name.into(),
            vectors: [[self.edge, 0.0, 0.0], [0.0, self.edge, 0.0], [0.0, 0.0, self.edge]],
            atoms: self.basis.iter().zip(1..).map(atom).collect(),
            n_types: 1,
            masses: [(1, self.mass)].into(),
            ..Structure::default()
        }
    }
}
