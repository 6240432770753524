//! Cases that run molecular dynamics.

use anyhow::{Result, ensure};
use halocline::Real;
use halocline_examples::dynamics::{FinnisSinclair, Model, PairParameters, Potential, Simulation};
use halocline_examples::launch::{Program, Rank};
use halocline_examples::table;
use halocline_structure::Atom;

use crate::Flags;
use crate::case::{self, DynamicsCase};

const STEPS_BETWEEN_THERMO: u64 = 10;

struct Dynamics<'a> {
    case: DynamicsCase,
    model: Model,
    atoms: Vec<Atom>,
    flags: &'a Flags,
}

pub fn replay(case: DynamicsCase, flags: &Flags) -> Result<()> {
    let rows = case::read_atoms(&flags.input, "vx vy vz", case.mass_by_type.len())?;
    let atoms =
        rows.into_iter().map(|(atom, v)| Atom { velocity: [v[0], v[1], v[2]], ..atom }).collect();
    let masses =
        case.mass_by_type.iter().map(|mass| mass * case.units.mass_velocity2_to_energy).collect();
    let model =
        Model { potential: potential(&case)?, masses, timestep: case.timestep, skin: case.skin };
    flags.launch.run(&Dynamics { case, model, atoms, flags })
}

fn potential(case: &DynamicsCase) -> Result<Potential> {
    match case.potential {
        case::Potential::FinnisSinclair { a, d, c, c0, c1, c2 } => {
            Ok(Potential::FinnisSinclair(FinnisSinclair { a, d, c, polynomial: [c0, c1, c2] }))
        }
        case::Potential::Lj { ref epsilon, ref sigma, ref cutoff } => {
            let types = case.mass_by_type.len();
            let is_square = |matrix: &Vec<Vec<f64>>| {
                matrix.len() == types && matrix.iter().all(|row| row.len() == types)
            };
            ensure!(
                [epsilon, sigma, cutoff].into_iter().all(is_square),
                "epsilon, sigma and cutoff must be {types} by {types}"
            );
            let pair = |i: usize, j: usize| PairParameters {
                epsilon: epsilon[i][j],
                sigma: sigma[i][j],
                cutoff: cutoff[i][j],
            };
            Ok(Potential::LennardJones(
                (0..types).map(|i| (0..types).map(|j| pair(i, j)).collect()).collect(),
            ))
        }
    }
}

impl Program for Dynamics<'_> {
    fn run<R: Real>(&self, rank: &Rank) -> Result<()> {
        let (cell, path) = (self.case.region.cell(3), |name| self.flags.output.join(name));
        let mut simulation = Simulation::<R>::new(
            rank.builder().cell(cell),
            &self.model,
            &self.atoms,
            |atom| atom.kind,
            None,
        )?;
        simulation.overlap = self.flags.overlap;
        if let Some(forces) = simulation.comm.gather(simulation.forces())? {
            let values = forces.values.iter().map(|force| force.map(R::to_f64));
            table::write(&path("forces.txt"), "id fx fy fz", forces.ids.iter().zip(values))?;
        }
        if let Some(densities) =
            simulation.densities().map(|field| simulation.comm.gather(field)).transpose()?.flatten()
        {
            let values = densities.values.iter().map(|density| [density.to_f64()]);
            table::write(&path("density.txt"), "id rho", densities.ids.iter().zip(values))?;
        }

        let mut history = Vec::new();
        for step in 0..=self.case.n_steps {
            let is_recorded = step.is_multiple_of(STEPS_BETWEEN_THERMO);
            if step > 0 {
                simulation.step(is_recorded)?;
            }
            if is_recorded {
                let thermo = simulation.thermo()?;
                let pressure =
                    thermo.pressure.map(|p| p * self.case.units.energy_density_to_pressure);
                history
                    .push((step, [thermo.potential, thermo.kinetic].into_iter().chain(pressure)));
            }
        }

        let comm = &simulation.comm;
        let Some((positions, images)) =
            comm.gather(comm.positions())?.zip(comm.gather(comm.images())?)
        else {
            return Ok(());
        };
        let unwrapped = positions
            .values
            .iter()
            .zip(images.values)
            .map(|(x, image)| cell.frame().shifted(x.map(R::to_f64), image));
        table::write(&path("final.txt"), "id x y z", positions.ids.iter().zip(unwrapped))?;
        table::write(&path("thermo.txt"), "step pe ke pxx pyy pzz pxy pxz pyz", history)
    }
}
