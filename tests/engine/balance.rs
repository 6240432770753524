//! Moving the cuts, against the best that any cuts allow.

use halocline::{Balance, Cell, Error};
use halocline_tests::{
    Host, Scenario, Variant, assert_fails, fewest_on_the_busiest_of_eight, on_each_host,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{fill, indices};

/// Some blobs of any size, each drawn out in a direction of its own.
fn blobs(seed: u64, count: usize) -> Vec<[f64; 3]> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut point = |size: f64| [0; 3].map(|_| size * random.random_range(-1.0..1.0));
    let blobs = Vec::from_iter((0..1 + seed % 4).map(|_| (point(2.5), point(1.0), point(1.0)[0])));
    let position = |&(centre, axis, size): &([f64; 3], [f64; 3], f64)| {
        let (along, across) = (point(1.0)[0], point(size));
        [0, 1, 2].map(|d| 5.0 + centre[d] + along * axis[d] + across[d])
    };
    blobs.iter().cycle().take(count).map(position).collect()
}

fn blobs_end_near_the_best_that_cuts_allow(host: Host) {
    const COUNT: usize = 240;
    for seed in crate::seeds(host, 40) {
        let scenario =
            Scenario::new(Cell::orthogonal([10.0; 3]), [2, 2, 2], 0.1, blobs(seed, COUNT));
        let best = fewest_on_the_busiest_of_eight(&scenario.positions);
        host.ranks(8, |rank| {
            let mut comm = scenario.load::<f64>(&rank, Variant::DEFAULT)?.comm;
            let before = rank.world.max(comm.owned() as f64)?;
            let balance = comm.balance()?;
            comm.rebuild()?;
            let after = rank.world.max(comm.owned() as f64)?;
            assert_eq!(
                balance,
                Balance { before: before * 8.0 / COUNT as f64, after: after * 8.0 / COUNT as f64 }
            );
            assert!(after <= 1.1 * best as f64, "seed {seed}: {after} against {best}");
            // A second call finds nothing better, and so leaves no rebuild due.
            assert_eq!(comm.balance()?, Balance { before: balance.after, after: balance.after });
            assert!(!comm.needs_rebuild()?);
            Ok(())
        });
    }
}

fn any_cell_and_grid_keeps_its_particles_and_gets_the_weights_that_were_foretold(host: Host) {
    for seed in crate::seeds(host, 40) {
        let start = Scenario { cutoffs: vec![0.5], ..Scenario::random(seed, host.at_most(12)) };
        let weight =
            |index: usize| if start.positions[index][0] > 3.0 { 8.0 } else { (index % 2) as f64 };
        host.ranks(start.ranks(), |rank| {
            let (mut scenario, mut loaded) =
                (start.clone(), start.load::<f64>(&rank, Variant::DEFAULT)?);
            let (comm, total) =
                (&mut loaded.comm, (0..start.positions.len()).map(weight).sum::<f64>());
            let weights = comm.add_scratch::<f32>("weight")?;
            fill(comm, weights, |index| [weight(index) as f32])?;
            // Particles have left their domains, and the cell.
            scenario.displace(comm, |_| [4.0, -3.0, 0.0])?;
            let Balance { before, after } = comm.balance_by(weights)?;
            assert!(after <= before);
            comm.rebuild()?;
            let busiest = rank.world.max(
                indices(comm)?[..comm.owned()].iter().map(|&index| weight(index)).sum::<f64>(),
            )?;
            assert_eq!(
                after,
                if total == 0.0 { 1.0 } else { busiest * rank.world.size() as f64 / total }
            );
            scenario.cuts = comm.grid().cuts().clone();
            Ok(scenario.verify(&loaded, 1e-10)?)
        });
    }
}

fn a_speck_is_shared_evenly_and_a_crystal_is_cut_between_its_planes(host: Host) {
    let gas = Scenario::gas([4, 1, 1], 100_000);
    let speck = gas.positions.iter().map(|x| x.map(|x| 7.0 + 1e-7 * x)).collect();
    let crystal =
        (0..400).map(|index| [(index % 4) as f64 / 4.0, index as f64 / 40.0, 0.0]).collect();
    let [speck, crystal] =
        [speck, crystal].map(|positions| Scenario { positions, cutoffs: vec![0.0], ..gas.clone() });
    host.ranks(4, |rank| {
        let mut comm = speck.load::<f64>(&rank, Variant::DEFAULT)?.comm;
        assert!(comm.balance()?.after < 1.02);
        let mut comm = crystal.load::<f64>(&rank, Variant::DEFAULT)?.comm;
        assert_eq!(comm.balance()?.after, 1.0);
        let cuts = &comm.grid().cuts()[0];
        assert!(
            (1..4).all(|cut| (10.0 * cuts[cut] - (cut as f64 - 0.5) / 4.0).abs() < 1e-6),
            "{cuts:?}"
        );
        Ok(())
    });
}

fn a_bad_weight_is_named_and_moves_no_cut(host: Host) {
    host.ranks(2, |rank| {
        let mut comm = Scenario::gas([2, 1, 1], 50).load::<f32>(&rank, Variant::DEFAULT)?.comm;
        let (weights, wide) =
            (comm.add_field::<f64>("weight")?, comm.add_field::<f64>(("wide", 2))?);
        for bad in [-1e-300, f64::NAN, f64::INFINITY] {
            fill(&mut comm, weights, |index| [if index >= 30 { bad } else { index as f64 }])?;
            assert_fails!(
                comm.balance_by(weights),
                Error::InvalidQuantity { .. },
                &Scenario::id(30).to_string()
            );
        }
        assert_fails!(comm.balance_by(wide), Error::FieldUse { .. }, "width");
        comm.zero(weights)?;
        assert_eq!(comm.balance_by(weights)?, Balance { before: 1.0, after: 1.0 });
        assert_eq!(comm.grid().cuts()[0], [0.0, 0.5, 1.0]);
        Ok(())
    });
}

on_each_host! {
    blobs_end_near_the_best_that_cuts_allow,
    any_cell_and_grid_keeps_its_particles_and_gets_the_weights_that_were_foretold: mpi,
    a_speck_is_shared_evenly_and_a_crystal_is_cut_between_its_planes,
    a_bad_weight_is_named_and_moves_no_cut,
}
