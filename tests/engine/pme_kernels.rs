//! PME gives the same whichever kernels a device picks, for any mesh and however the charges lie.

use std::collections::BTreeSet;

use halocline::{Cell, Device, Real};
use halocline_tests::{Charges, Host, force_error, on_each_host, root_mean_square};

/// Tiles with strays and full cells, in both precisions, and small enough to run under a sanitizer.
fn each_gpu_schedule_gives_what_the_cpu_does(host: Host) {
    let (device, cpu, count) = (host.device(), Device::cpu(), Charges::enough_for_tiles(8));
    let mut charges = Charges::random(19, count);
    charges.positions[..1400].iter_mut().for_each(|x| *x = x.map(|x| 0.02 * x));
    let builder = |device| charges.builder(device).mesh([24, 20, 32]).order(8);
    let expected = charges.alone::<f64>(&cpu, builder(&cpu));
    charges.alone::<f64>(&device, builder(&device)).assert_is_part_of(&expected, 0..count, 1e-11);
    charges.alone::<f32>(&device, builder(&device)).assert_is_part_of(&expected, 0..count, 2e-5);
}

/// Each length along a that a GPU has a transform of its own for, and a few others.
fn any_length_of_line_gives_the_same_in_both_precisions(host: Host) {
    let (device, cpu, charges) = (host.device(), Device::cpu(), Charges::random(11, 40));
    let factors = [4, 5, 6, 7, 8, 9, 10, 12, 14, 15, 16];
    let products = factors.into_iter().flat_map(|p| factors.map(|q| p * q));
    for length in BTreeSet::from_iter(products.chain([12, 22, 200, 288])) {
        let builder = |device| charges.builder(device).mesh([length, 6, 10]);
        let expected = charges.alone::<f64>(&cpu, builder(&cpu));
        charges.alone::<f32>(&device, builder(&device)).assert_is_part_of(&expected, 0..40, 2e-5);
    }
}

/// A GPU has a kernel for planes of up to about 100 x 100 points, whose sizes have such factors.
#[test]
#[ignore = "needs a GPU and the cuda feature"]
fn any_size_of_plane_gives_the_same_in_both_precisions_on_cuda() {
    let (device, cpu) = (Host::CUDA.device(), Device::cpu());
    let planes = [
        [16, 32],
        [20, 42],
        [25, 50],
        [35, 70],
        [48, 48],
        [49, 126],
        [81, 90],
        [80, 80],
        [100, 112],
        [112, 100],
        [112, 112],
        [256, 40],
        [20, 512],
        [24, 512],
        [48, 49],
    ];
    for count in [40, Charges::enough_for_tiles(4)] {
        let charges = Charges::random(12, count).perturbed(3, 0.4);
        for [b, c] in planes {
            let builder = |device| charges.builder(device).mesh([16, b, c]);
            let expected = charges.alone::<f64>(&cpu, builder(&cpu));
            let found = charges.alone::<f32>(&device, builder(&device));
            found.assert_is_part_of(&expected, 0..count, 2e-5);
        }
    }
}

/// Meshes thinner than a stencil, on both sides of one and two tiles, and long and narrow, with few
/// particles and with enough for tiles. Each device and precision is held against the CPU's `f64`.
fn any_mesh_size_gives_the_same_on_both_devices(host: Host) {
    let (device, cpu) = (host.device(), Device::cpu());
    let meshes =
        [[2, 3, 2], [5, 7, 3], [8, 9, 16], [17, 15, 33], [32, 31, 9], [8, 8, 540], [70, 66, 65]];
    let counts =
        |order| [150].into_iter().chain(host.cuda.then(|| Charges::enough_for_tiles(order)));
    let cases = (4..=8).flat_map(|order| {
        counts(order).flat_map(move |count| meshes.map(|mesh| (mesh, order, count)))
    });
    for (mesh, order, count) in cases {
        let charges = Charges::random(2, count).perturbed(3, 0.4);
        let builder = |device| charges.builder(device).mesh(mesh).order(order);
        let expected = charges.alone::<f64>(&cpu, builder(&cpu));
        charges
            .alone::<f64>(&device, builder(&device).host_transforms(order == 6))
            .assert_is_part_of(&expected, 0..count, 1e-11);
        charges.alone::<f32>(&device, builder(&device).own_stream(order == 5)).assert_is_part_of(
            &expected,
            0..count,
            2e-4,
        );
    }
}

/// On both sides of [`Charges::enough_for_tiles`].
fn many_particles_give_the_same_as_their_parts(host: Host) {
    let (device, cpu, few) =
        (host.device(), Device::cpu(), Charges::random(3, 1000).perturbed(0, 0.3));
    for (copies, mesh, order) in
        [(12, [20, 27, 18], 4), (300, [20, 27, 18], 4), (300, [9, 70, 33], 5)]
    {
        // Each particle is split into equal parts at one place.
        let states = few
            .states
            .iter()
            .map(|state| Vec::from_iter(state.iter().map(|q| q / copies as f64)).repeat(copies))
            .collect();
        let many = Charges { positions: few.positions.repeat(copies), states, ..few.clone() };
        let expected = few.alone::<f64>(&cpu, few.builder(&cpu).mesh(mesh).order(order));
        let mut pme = many.builder(&device).mesh(mesh).order(order).build::<f32>().unwrap();
        let [first, second] =
            [0, 1].map(|_| many.evaluate(&device, &mut pme, 0..1000 * copies).unwrap());
        assert!(first == second, "a second step differs");
        let whole =
            Vec::from_iter(first.forces.iter().map(|force| force.map(|f| f * copies as f64)));
        assert!(
            force_error(&whole, &expected.forces.repeat(copies))
                < 2e-5 * root_mean_square(&expected.forces)
        );
        assert!((first.energies.mesh.energy / expected.energies.mesh.energy - 1.0).abs() < 1e-5);
    }
}

/// With like charges at one point, the sums there leave 32 bits many times over.
fn all_particles_may_be_in_one_tile(host: Host) {
    let (device, one) =
        (host.device(), Charges { states: vec![vec![200_000.0]], ..Charges::random(4, 1) });
    let crowd = Charges {
        positions: one.positions.repeat(200_000),
        states: vec![vec![1.0; 200_000]],
        ..one.clone()
    };
    let expected = one.alone::<f64>(&device, one.builder(&device)).energies.mesh.energy;
    let found = [
        crowd.alone::<f64>(&device, one.builder(&device)),
        crowd.alone::<f32>(&device, one.builder(&device)),
    ];
    for (outcome, tolerance) in found.into_iter().zip([1e-11, 1e-5]) {
        assert!(
            (outcome.energies.mesh.energy / expected - 1.0).abs() < tolerance,
            "{}",
            outcome.energies.mesh.energy
        );
    }
}

/// The worst case for 32-bit sums: like charges as near to one point as each cell of a tile allows,
/// on an odd mesh whose last cells are narrow.
fn every_cell_around_a_point_may_be_full(host: Host) {
    let (device, cell, mesh) = (host.device(), Cell::orthogonal([3.0, 5.0, 9.0]), [3, 5, 9]);
    // Each stencil has its largest weight on point 0, or as near as it can from its cell.
    let along = |length: f64| [length - 1.001, length - 0.999, 0.001];
    let sites = Vec::from_iter(
        along(3.0)
            .into_iter()
            .flat_map(|x| along(5.0).into_iter().flat_map(move |y| along(9.0).map(|z| [x, y, z]))),
    );
    let few = Charges { cell, states: vec![vec![1.0; sites.len()]], positions: sites, lambda: 0.0 };
    let expected = few.alone::<f64>(&Device::cpu(), few.builder(&Device::cpu()).mesh(mesh));
    for copies in [13, 14, 40] {
        let (mut crowd, count) = (few.clone(), copies * few.positions.len());
        crowd.positions = few.positions.repeat(copies);
        crowd.states = vec![vec![1.0 / copies as f64; count]];
        // Uncharged particles in another cell make up the number.
        crowd.positions.resize(count + Charges::enough_for_tiles(4), [1.5, 2.5, 4.5]);
        crowd.states[0].resize(crowd.positions.len(), 0.0);
        let found = crowd.alone::<f32>(&device, few.builder(&device).mesh(mesh));
        assert!((found.energies.mesh.energy / expected.energies.mesh.energy - 1.0).abs() < 1e-5);
    }
}

/// Each small charge is far below the large one's last bit in 32-bit sums, yet together they count.
fn one_large_charge_does_not_swallow_many_small_ones(host: Host) {
    let (device, cpu, mut charges) = (host.device(), Device::cpu(), Charges::random(16, 40_000));
    let below_plane = |x: &[f64; 3]| charges.cell.frame().fractional(*x)[0].rem_euclid(1.0) < 0.5;
    charges.states =
        vec![charges.positions.iter().map(|x| if below_plane(x) { 1.0 } else { -1.0 }).collect()];
    charges.states[0][7] = 1e6;
    let builder = |device| charges.builder(device).mesh([32; 3]).order(8);
    let expected = charges.alone::<f64>(&cpu, builder(&cpu));
    let found = charges.alone::<f32>(&device, builder(&device));
    let [found_force, force] = [&found, &expected].map(|outcome| &outcome.forces[7..8]);
    assert!(
        force_error(found_force, force) < 1e-3 * root_mean_square(force),
        "{found_force:?} against {force:?}"
    );
    assert!((found.energies.mesh.energy / expected.energies.mesh.energy - 1.0).abs() < 1e-5);
}

fn charges_may_differ_by_a_factor_of_a_million(host: Host) {
    let device = host.device();
    for unit in [1e-12, 1.0, 1e6] {
        let mut charges = Charges::random(5, 40);
        charges.states[0].iter_mut().for_each(|q| *q *= unit);
        charges.states[0][7] = 1e6 * unit;
        // The large charge's own force would hide the errors of all the others.
        let (_, mut expected) = charges.wave_sum(Charges::BETA);
        let builder = || charges.builder(&device).mesh([48; 3]).order(8);
        expected.remove(7);
        for (mut outcome, tolerance) in [
            (charges.alone::<f64>(&device, builder()), 1e-7),
            (charges.alone::<f32>(&device, builder()), 1e-5),
        ] {
            outcome.forces.remove(7);
            assert!(
                force_error(&outcome.forces, &expected) < tolerance * root_mean_square(&expected),
                "in units of {unit}"
            );
        }
        // Nor may it swallow the small ones' part of the energy, which is some 1e-6 of the whole.
        let energy = charges.alone::<f64>(&device, builder()).energies.mesh.energy;
        assert!((energy / charges.wave_sum(Charges::BETA).0 - 1.0).abs() < 1e-9);
    }
}

fn a_position_that_is_not_finite_spares_the_other_forces(host: Host) {
    fn compare<R: Real>(device: &Device, count: usize) {
        let mut charges = Charges::random(20, count);
        // The largest charge sets the fixed point, so it must be among the others.
        charges.states[0][..3].copy_from_slice(&[0.5, -0.5, 1.0]);
        let mut without = charges.clone();
        without.states[0][..2].fill(0.0);
        (charges.positions[0][1], charges.positions[1][2]) = (f64::NAN, f64::INFINITY);
        let [found, expected] =
            [charges, without].map(|charges| charges.alone::<R>(device, charges.builder(device)));
        assert!(found.forces[..2].concat().iter().all(|f| f.is_nan()));
        assert!(found.forces[2..] == expected.forces[2..], "with {count} particles");
    }
    for count in [40, Charges::enough_for_tiles(4)] {
        compare::<f32>(&host.device(), count);
        compare::<f64>(&host.device(), count);
    }
}

on_each_host! {
    each_gpu_schedule_gives_what_the_cpu_does,
    any_length_of_line_gives_the_same_in_both_precisions,
    any_mesh_size_gives_the_same_on_both_devices,
    many_particles_give_the_same_as_their_parts,
    all_particles_may_be_in_one_tile,
    every_cell_around_a_point_may_be_full,
    one_large_charge_does_not_swallow_many_small_ones,
    charges_may_differ_by_a_factor_of_a_million,
    a_position_that_is_not_finite_spares_the_other_forces,
}
