//! The contents of `case.json`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use halocline::Cell;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Case {
    Ghosts(GhostCase),
    Dynamics(DynamicsCase),
    FileGro { file: PathBuf },
    FileLammpsData { file: PathBuf },
}

impl Case {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        read().with_context(|| format!("could not read {}", path.display()))
    }
}

#[derive(Deserialize)]
pub struct GhostCase {
    pub dimension: usize,
    #[serde(rename = "box")]
    pub region: Region,
    pub grid: [usize; 3],
    pub cuts: [Vec<f64>; 3],
    pub cutoff_by_type: Vec<f64>,
    pub border_group: bool,
    #[serde(default)]
    pub count_neighbours: bool,
}

#[derive(Deserialize)]
pub struct DynamicsCase {
    pub units: Units,
    #[serde(rename = "box")]
    pub region: Region,
    pub mass_by_type: Vec<f64>,
    pub potential: Potential,
    pub timestep: f64,
    pub n_steps: u64,
    pub skin: f64,
}

#[derive(Deserialize)]
pub struct Units {
    pub mass_velocity2_to_energy: f64,
    pub energy_density_to_pressure: f64,
}

#[derive(Deserialize)]
#[serde(tag = "style", rename_all = "snake_case")]
pub enum Potential {
    Lj {
        epsilon: Vec<Vec<f64>>,
        sigma: Vec<Vec<f64>>,
        cutoff: Vec<Vec<f64>>,
    },
    FinnisSinclair {
        #[serde(rename = "A")]
        a: f64,
        d: f64,
        c: f64,
        c0: f64,
        c1: f64,
        c2: f64,
    },
}

#[derive(Deserialize)]
pub struct Region {
    origin: [f64; 3],
    vectors: [[f64; 3]; 3],
    periodic: [bool; 3],
}

impl Region {
    pub fn cell(&self, dimension: usize) -> Cell {
        let [a, b, _] = self.vectors;
        let cell = if dimension == 2 {
            Cell::planar([[a[0], a[1]], [b[0], b[1]]])
        } else {
            Cell::triclinic(self.vectors)
        };
        cell.with_origin(self.origin).with_periodic(self.periodic)
    }
}
