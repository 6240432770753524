//! PME on one rank, against sums done directly, known constants and finite differences.

use halocline::{Cell, Device, Pme, Real, ewald};
use halocline_tests::{Charges, Host, force_error, on_each_host, root_mean_square};

/// The relative errors of the mesh's energy and forces.
fn errors_against_waves<R: Real>(
    device: &Device,
    charges: &Charges,
    mesh: [usize; 3],
    order: usize,
) -> [f64; 2] {
    let (outcome, (energy, forces)) = (
        charges.alone::<R>(device, charges.builder(device).mesh(mesh).order(order)),
        charges.wave_sum(Charges::BETA),
    );
    [
        (outcome.energies.mesh.energy / energy - 1.0).abs(),
        force_error(&outcome.forces, &forces) / root_mean_square(&forces),
    ]
}

/// The sizes are prime, odd and even, and none is a multiple of a tile.
fn each_order_is_nearer_the_direct_sum(host: Host) {
    let (device, charges) = (host.device(), Charges::random(1, 60));
    for (order, bound) in [(4, 1e-3), (5, 5e-5), (6, 3e-6), (7, 2e-7), (8, 2e-8)] {
        let [energy, forces] = errors_against_waves::<f64>(&device, &charges, [47, 51, 46], order);
        assert!(energy < bound && forces < bound, "order {order}: {energy:e} and {forces:e}");
        let [energy, forces] = errors_against_waves::<f32>(&device, &charges, [47, 51, 46], order);
        assert!(
            energy < bound + 2e-6 && forces < bound + 1e-5,
            "order {order} in f32: {energy:e} and {forces:e}"
        );
    }
}

fn rock_salt_has_the_madelung_constant(host: Host) {
    let sites = Vec::from_iter((0..8).map(|k| [k % 2, k / 2 % 2, k / 4]));
    let positions = sites.iter().map(|site| site.map(|at| f64::from(at) + 0.123)).collect();
    let states =
        vec![sites.iter().map(|site| f64::from(1 - site.iter().sum::<i32>() % 2 * 2)).collect()];
    let (device, salt) = (
        host.device(),
        Charges { cell: Cell::orthogonal([2.0; 3]), positions, states, lambda: 0.0 },
    );
    let builder = Pme::builder(&device)
        .coulomb_constant(6.0)
        .dielectric(3.0)
        .beta(2.0)
        .mesh([48; 3])
        .order(8);
    let energy = salt.alone::<f64>(&device, builder).energies.total.energy
        + 2.0 * salt.pair_sum(0, 2.0, 0.0..3.5).0;
    assert!((-energy / 8.0 - 1.747_564_594_633).abs() < 1e-9, "{energy}");
}

/// The mesh is coarse and the cell tilted, so that the Nyquist planes count.
fn forces_virial_and_dvdl_are_derivatives_of_the_energy(host: Host) {
    const STEP: f64 = 1e-5;
    let (device, charges) = (host.device(), Charges::random(6, 12).perturbed(4, 0.3));
    for (mesh, order) in [([6, 8, 6], 4), ([8, 7, 10], 5), ([12, 12, 11], 8)] {
        let mut pme = charges.builder(&device).mesh(mesh).order(order).build::<f64>().unwrap();
        let at_rest = charges.evaluate(&device, &mut pme, 0..12).unwrap();
        let mut assert_slope = |expected: f64, change: &dyn Fn(&mut Charges, f64)| {
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut changed = charges.clone();
                change(&mut changed, step);
                changed.step(&device, &mut pme, 0..12).unwrap().energies.total.energy
            });
            assert!(
                ((above - below) / (2.0 * STEP) - expected).abs() < 1e-7,
                "{} against {expected}",
                (above - below) / (2.0 * STEP)
            );
        };
        assert_slope(at_rest.energies.total.dvdl, &|charges, step| charges.lambda += step);
        for (i, j) in (0..9).map(|k| (k / 3, k % 3)) {
            assert_slope(-at_rest.forces[2 * i + 2][j], &|charges, step| {
                charges.positions[2 * i + 2][j] += step
            });
            assert_slope(2.0 * at_rest.energies.total.virial[i][j], &|charges, step| {
                let strained =
                    |x: [f64; 3]| [0, 1, 2].map(|d| if d == i { x[d] + step * x[j] } else { x[d] });
                charges.cell = Cell::triclinic(charges.cell.vectors().map(strained))
                    .with_origin(strained(charges.cell.origin()));
                charges.positions.iter_mut().for_each(|x| *x = strained(*x));
            });
        }
    }
}

/// One ion, and a perturbation that changes its charge. Its energy in a background is known.
fn a_net_charge_gives_an_energy_that_does_not_depend_on_beta(host: Host) {
    const CUBIC: f64 = -2.837_297_479_481 / 2.0;
    let (device, cell) = (host.device(), Cell::orthogonal([2.0; 3]));
    let ion = Charges {
        cell,
        positions: vec![[0.3, 0.4, 0.5]],
        states: vec![vec![1.0], vec![-2.0]],
        lambda: 0.25,
    };
    for beta in [0.8, 1.5, 2.2] {
        let energies = ion
            .alone::<f64>(&device, ion.builder(&device).beta(beta).mesh([54; 3]).order(8))
            .energies;
        let [a, b] = [0, 1].map(|state| ion.pair_sum(state, beta, 0.0..8.0).0);
        assert!(
            (energies.total.energy + 0.75 * a + 0.25 * b - 1.75 * CUBIC / 2.0).abs() < 1e-8,
            "beta {beta}"
        );
        assert!((energies.total.dvdl + b - a - 3.0 * CUBIC / 2.0).abs() < 1e-8, "beta {beta}");
        assert!(
            (energies.self_energy.energy + 1.75 * beta / std::f64::consts::PI.sqrt()).abs() < 1e-14
        );
    }
}

fn a_cell_that_changes_every_step_equals_a_fresh_solver(host: Host) {
    let (device, mut charges) = (host.device(), Charges::random(7, 100));
    let builder = charges.builder(&device).mesh([8, 8, 540]);
    let mut pme = builder.clone().build::<f32>().unwrap();
    charges.set(&device, &mut pme, 0..100).unwrap();
    for step in 0..4 {
        let stretch = 1.0 + 0.1 * f64::from(step);
        charges.cell = Cell::triclinic([
            [stretch, 0.0, 0.0],
            [0.1 * stretch, 1.0, 0.0],
            [0.0, -0.2, 60.0 / stretch],
        ]);
        assert_eq!(
            charges.step(&device, &mut pme, 0..100).unwrap(),
            charges.alone::<f32>(&device, builder.clone())
        );
    }
}

on_each_host! {
    each_order_is_nearer_the_direct_sum,
    rock_salt_has_the_madelung_constant,
    forces_virial_and_dvdl_are_derivatives_of_the_energy,
    a_net_charge_gives_an_energy_that_does_not_depend_on_beta,
    a_cell_that_changes_every_step_equals_a_fresh_solver,
}

#[test]
fn a_tolerance_gives_a_mesh_that_is_as_accurate_as_the_cutoff() {
    let (device, charges) = (Device::cpu(), Charges::random(9, 80));
    // As in a liquid, some hundreds of charges are within the cutoff.
    let builder = Pme::builder(&device).coulomb_constant(1.0).cell(charges.cell).cutoff(2.0);
    for (tolerance, order) in [(1e-4, 4), (1e-5, 4), (1e-6, 5), (1e-5, 6), (1e-7, 8)] {
        let mut pme = builder.clone().tolerance(tolerance).order(order).build::<f64>().unwrap();
        let beta = pme.parameters().beta;
        assert!((Real::erfc(2.0 * beta) / tolerance - 1.0).abs() < 1e-9);
        let on_mesh = force_error(
            &charges.evaluate(&device, &mut pme, 0..80).unwrap().forces,
            &charges.wave_sum(beta).1,
        );
        let past_cutoff = root_mean_square(&charges.pair_sum(0, beta, 2.0..4.0).1);
        assert!(
            (0.3..1.6).contains(&(on_mesh / past_cutoff)),
            "{on_mesh:e} against {past_cutoff:e} with {:?}",
            pme.parameters()
        );
    }
    let spaced =
        builder.cell(Cell::orthogonal([5.76, 9.31, 22.35])).spacing(0.12).build::<f32>().unwrap();
    assert_eq!(spaced.parameters().mesh, [48, 80, 192]);
}

#[test]
fn screened_and_excluded_pairs_differ_by_the_whole_interaction() {
    // On both sides of where the excluded pair changes to its series.
    for r in [0.01, 0.1, 0.249, 0.251, 0.7, 3.0] {
        let (screened, excluded) =
            (ewald::screened_pair(2.0f64, r * r), ewald::excluded_pair(2.0, r * r));
        assert!(
            ((screened.0 - excluded.0) * r - 1.0).abs() < 1e-14
                && ((screened.1 - excluded.1) * r * r * r - 1.0).abs() < 1e-14
        );
        let slope = (ewald::excluded_pair(2.0, (r + 1e-5).powi(2)).0
            - ewald::excluded_pair(2.0, (r - 1e-5).powi(2)).0)
            / 2e-5;
        assert!((excluded.1 * r + slope).abs() < 1e-8);
    }
    let (energy, scale) = ewald::excluded_pair(2.0f32, 0.0);
    assert!((energy + 2.256_758_3).abs() < 1e-6 && (scale + 6.018_022).abs() < 1e-5);
}
