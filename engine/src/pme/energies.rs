//! The energy terms of a step.

use std::f64::consts::PI;

use halocline_kernels::engine::pme::solve::Tally;

use super::{Moments, PmeParameters, Step};

/// One part of the energy. With two charge states it is mixed by lambda.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Term {
    /// The energy.
    pub energy: f64,
    /// `½ ∂E/∂strain`, as in GROMACS. It adds `-2 virial / volume` to the pressure tensor.
    pub virial: [[f64; 3]; 3],
    /// The derivative of the energy with respect to lambda: state B's less state A's.
    pub dvdl: f64,
}

/// The energies of all ranks' particles, without the pair terms that are the program's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Energies {
    /// The sum of the three below.
    pub total: Term,
    /// The sum over the mesh's waves.
    pub mesh: Term,
    /// Takes out each charge's interaction with itself.
    pub self_energy: Term,
    /// That of a uniform background which cancels any net charge.
    pub net_charge: Term,
}

impl Term {
    fn mixed(step: &Step, of_state: impl Fn(usize) -> Tally) -> Self {
        let mix = |k: usize| {
            (0..step.states()).map(|state| step.weight(state) * of_state(state)[k]).sum()
        };
        let [energy, xx, yy, zz, xy, xz, yz] = std::array::from_fn(mix);
        let dvdl = of_state(step.states() - 1)[0] - of_state(0)[0];
        Self { energy, virial: [[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]], dvdl }
    }
}

impl Energies {
    pub(super) fn new(
        parameters: &PmeParameters,
        step: &Step,
        moments: &[Moments],
        tallies: [Tally; 2],
    ) -> Self {
        let PmeParameters { beta, coulomb, .. } = *parameters;
        let mesh = |state: usize| tallies[state];
        let self_energy = |state: usize| {
            [-coulomb * beta / PI.sqrt() * moments[state].squares, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
        };
        let net_charge = |state: usize| {
            // It goes as 1 / volume.
            let energy = -coulomb * PI * moments[state].net.powi(2)
                / (2.0 * step.cell().volume() * beta * beta);
            [energy, -energy / 2.0, -energy / 2.0, -energy / 2.0, 0.0, 0.0, 0.0]
        };
        let total = |state| {
            std::array::from_fn(|k| mesh(state)[k] + self_energy(state)[k] + net_charge(state)[k])
        };
        Self {
            total: Term::mixed(step, total),
            mesh: Term::mixed(step, mesh),
            self_energy: Term::mixed(step, self_energy),
            net_charge: Term::mixed(step, net_charge),
        }
    }
}

/// Adds one rank's part of the mesh's tallies to another's.
pub(super) fn add_tallies(total: &mut [Tally; 2], more: [Tally; 2]) {
    total
        .as_flattened_mut()
        .iter_mut()
        .zip(more.as_flattened())
        .for_each(|(total, more)| *total += more);
}
