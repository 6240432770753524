//! Short runs of the example `water`, which uses all that a code for solvated molecules needs.

use std::sync::Mutex;

use halocline::{Pme, RankResult, Real, Result, Shell, State};
use halocline_examples::solution::model::WATER_SIDES;
use halocline_examples::solution::{Conditions, Report, Solution, System};
use halocline_examples::source::cell_of;
use halocline_examples::units::Units;
use halocline_tests::{Host, Rank, Variant, on_each_host, with_layout};

use crate::distance;

const NVE: Conditions = Conditions {
    timestep: 0.002,
    cutoff: 0.7,
    skin: 0.15,
    temperature: None,
    pressure: None,
    seed: 1,
};
const NPT: Conditions = Conditions { temperature: Some(300.0), pressure: Some(1.0), ..NVE };

#[derive(Clone, Copy, Debug)]
struct Layout {
    ranks: usize,
    pme_ranks: usize,
    shell: Shell,
}

const ALONE: Layout = Layout { ranks: 1, pme_ranks: 0, shell: Shell::Full };

/// Runs `body` on the ranks that have atoms.
fn with_solution<R: Real>(
    rank: Rank,
    Layout { pme_ranks, shell, .. }: Layout,
    conditions: Conditions,
    body: impl FnOnce(Solution<R>) -> Result<()>,
) -> RankResult<()> {
    let system = System::new(System::usual_water()?, Some(12), 300.0, 1)?;
    let (cell, coulomb) = (cell_of(&system.structure), Units::Gro.factors().coulomb);
    let builder = Pme::builder(&rank.device)
        .coulomb_constant(coulomb)
        .cell(cell)
        .cutoff(conditions.cutoff)
        .mesh([28; 3]);
    Ok(with_layout(&rank, builder, pme_ranks, |world, pme| {
        let rank = Rank { world: world.clone(), device: rank.device.clone(), index: rank.index };
        let builder = rank.builder(Variant::DEFAULT).cell(cell).shell(shell);
        let mut solution = Solution::new(builder, pme, system.composition, conditions)?;
        solution.insert(&system)?;
        body(solution)
    })?)
}

/// Reports every tenth step.
fn advance<R: Real>(solution: &mut Solution<R>, steps: u64) -> Result<Vec<Report>> {
    (0..steps)
        .filter_map(|_| solution.advance(solution.step.is_multiple_of(10)).transpose())
        .collect()
}

fn assert_close(found: &[Report], expected: &[Report], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        // The pressure is a small difference of terms that are some 10,000 bar.
        let scaled = |at: &Report| {
            [at.potential / 2e4, at.kinetic / 4e3, at.pressure / 1e4, at.volume / 15.0]
        };
        let mut errors =
            scaled(found).into_iter().zip(scaled(expected)).map(|(a, b)| (a - b).abs());
        assert!(errors.all(|error| error <= tolerance), "{found:?} against {expected:?}");
    }
}

fn every_layout_agrees_with_one_rank(host: Host) {
    let expected = Mutex::new(Vec::new());
    Host { mpi: false, ..host }.ranks(1, |rank| {
        with_solution::<f64>(rank, ALONE, NPT, |mut solution| {
            let reports = advance(&mut solution, 21)?;
            *expected.lock().unwrap() = reports;
            Ok(())
        })
    });
    let expected = expected.into_inner().unwrap();
    // Bulk SPC/E has -46.7 kJ/mol, of which this short cutoff loses 1. The box
    // has the mass of 495 molecules, and the chain costs another 2.
    assert!((-45.7..-42.7).contains(&(expected[2].potential / 495.0)), "{expected:?}");
    for (ranks, pme_ranks, shell) in
        [(8, 0, Shell::Eighth), (8, 0, Shell::Full), (5, 1, Shell::Eighth)]
    {
        let layout = Layout { ranks: host.at_most(ranks), pme_ranks, shell };
        host.ranks(layout.ranks, |rank| {
            with_solution::<f64>(rank, layout, NPT, |mut solution| {
                assert_close(&advance(&mut solution, 21)?, &expected, 1e-9);
                Ok(())
            })
        });
    }
}

fn energy_is_conserved_and_water_stays_rigid(host: Host) {
    let layout = Layout { ranks: 2, shell: Shell::Eighth, ..ALONE };
    host.ranks(2, |rank| {
        with_solution::<f32>(rank, layout, Conditions { timestep: 0.001, ..NVE }, |mut solution| {
            // The first step takes out the velocities along the bonds.
            let reports = &advance(&mut solution, 101)?[1..];
            let range = |of: fn(&Report) -> f64| {
                let values = reports.iter().map(of);
                values.clone().fold(f64::MIN, f64::max) - values.fold(f64::MAX, f64::min)
            };
            let (total, kinetic) = (range(|at| at.potential + at.kinetic), range(|at| at.kinetic));
            assert!(
                total < 0.02 * kinetic,
                "the total varies by {total}, and the kinetic energy by {kinetic}"
            );
            let Some(atoms) = solution.comm.gather(solution.comm.positions())? else {
                return Ok(());
            };
            for water in atoms.values[12..].chunks(3) {
                assert!((0..3).all(|k| {
                    (distance(water[k], water[(k + 1) % 3]) - WATER_SIDES[k]).abs() < 1e-6
                }));
            }
            Ok(())
        })
    });
}

/// With the same noise, 10,000 bar more shrink the box by 0.9% in each of four actions, less what the
/// water's own pressure makes up.
fn the_barostat_follows_the_pressure(host: Host) {
    let densities = Mutex::new(Vec::new());
    for pressure in [5000.0, -5000.0] {
        host.ranks(1, |rank| {
            with_solution::<f32>(
                rank,
                ALONE,
                Conditions { pressure: Some(pressure), ..NPT },
                |mut solution| {
                    let reports = advance(&mut solution, 41)?;
                    densities.lock().unwrap().push(reports[4].density);
                    Ok(())
                },
            )
        });
    }
    let densities = densities.into_inner().unwrap();
    assert!((0.025..0.036).contains(&(densities[0] / densities[1]).ln()), "{densities:?}");
}

fn a_restored_run_continues_bit_for_bit_or_on_other_ranks(host: Host) {
    type Outcome = (Vec<State<f64>>, Vec<Report>, Option<State<f64>>);
    let (eight, outcome) =
        (Layout { ranks: 8, shell: Shell::Eighth, ..ALONE }, Mutex::new(Outcome::default()));
    host.ranks(8, |rank| {
        with_solution::<f64>(rank, eight, NPT, |mut solution| {
            advance(&mut solution, 10)?;
            let saved = Vec::from_iter(solution.comm.export_all()?);
            let reports = advance(&mut solution, 11)?;
            if let Some(last) = solution.comm.export_all()? {
                *outcome.lock().unwrap() = (saved, reports, Some(last));
            }
            Ok(())
        })
    });
    let (saved, expected, last) = outcome.into_inner().unwrap();
    for ranks in [8, 3] {
        host.ranks(ranks, |rank| {
            let is_first = rank.index == 0;
            with_solution::<f64>(rank, eight, NPT, |mut solution| {
                solution.restore(10, if is_first { &saved } else { &[] })?;
                assert_close(
                    &advance(&mut solution, 11)?,
                    &expected,
                    if ranks == 8 { 0.0 } else { 1e-9 },
                );
                let state = solution.comm.export_all()?;
                assert!(!is_first || ranks == 3 || state == last);
                Ok(())
            })
        });
    }
}

on_each_host! {
    every_layout_agrees_with_one_rank: mpi,
    energy_is_conserved_and_water_stays_rigid,
    the_barostat_follows_the_pressure,
    a_restored_run_continues_bit_for_bit_or_on_other_ranks,
}
