//! The example `granular`.

use std::sync::OnceLock;

use halocline::{Result, State};
use halocline_examples::pour::{LAYER_STEPS, Load, Pour, Table};
use halocline_tests::{Host, Rank, Variant, fewest_on_the_busiest_of_eight, on_each_host};

const TABLE: Table = Table { width: 15.0, drain: 1.5, load: Load::Grains };
const PILED: u64 = 60 * LAYER_STEPS;

/// A pile that one rank of a CPU has poured.
fn pile() -> &'static State<f32> {
    static PILE: OnceLock<State<f32>> = OnceLock::new();
    PILE.get_or_init(|| {
        let run = |world| {
            let mut pour =
                Pour::new(halocline::Communicator::builder(world, &Host::CPU.device()), TABLE)?;
            (0..PILED).try_for_each(|_| pour.advance())?;
            Ok(pour.comm.export()?)
        };
        halocline::threads(1, run).unwrap().remove(0)
    })
}

fn resume(
    rank: &Rank,
    variant: Variant,
    load: Load,
    state: Option<&State<f32>>,
    step: u64,
) -> Result<Pour<f32>> {
    let mut pour = Pour::new(rank.builder(variant), Table { load, ..TABLE })?;
    pour.comm.restore(&Vec::from_iter(state.filter(|_| rank.index == 0).cloned()))?;
    pour.step = step;
    Ok(pour)
}

/// The positions and the velocities by id, and how many grains have spilled and drained.
fn outcome(pour: &Pour<f32>) -> Result<(Vec<[f32; 3]>, [u64; 2])> {
    let comm = &pour.comm;
    let all = [comm.gather(comm.positions())?, comm.gather(pour.velocities)?];
    let values = Vec::from_iter(all.into_iter().flatten().flat_map(|all| all.values));
    Ok((
        comm.world().broadcast(&values)?,
        comm.world().sum([pour.spilled.len() as u64, pour.drained as u64])?,
    ))
}

/// A grain that lost its contacts' springs on the way to another rank would slip.
fn the_pour_has_the_same_bits_on_any_ranks_and_through_a_restart(host: Host) {
    const STEPS: u64 = 2 * LAYER_STEPS;
    let alone = |world: halocline::World| {
        let rank = Rank { world, device: Host::CPU.device(), index: 0 };
        let mut pour = resume(&rank, Variant::DEFAULT, Load::None, Some(pile()), PILED)?;
        (0..STEPS).try_for_each(|_| pour.advance())?;
        Ok(outcome(&pour)?)
    };
    let (expected, [spilled, drained]) = halocline::threads(1, alone).unwrap().remove(0);
    assert!(spilled > 0 && drained > 0);
    host.ranks(host.at_most(8), |rank| {
        let mut pour = resume(&rank, Variant::DEFAULT, Load::Grains, Some(pile()), PILED)?;
        (0..LAYER_STEPS).try_for_each(|_| pour.advance())?;
        let (saved, (_, before)) = (pour.comm.export_all()?, outcome(&pour)?);
        let mut pour = resume(
            &rank,
            Variant::all().last().unwrap(),
            Load::Contacts,
            saved.as_ref(),
            pour.step,
        )?;
        (LAYER_STEPS..STEPS).try_for_each(|_| pour.advance())?;
        let (found, after) = outcome(&pour)?;
        assert!(found == expected);
        assert_eq!([before[0] + after[0], before[1] + after[1]], [spilled, drained]);
        Ok(())
    });
}

fn eight_ranks_share_the_pile_nearly_as_well_as_cuts_allow(host: Host) {
    host.ranks(8, |rank| {
        let mut pour = resume(&rank, Variant::DEFAULT, Load::Grains, Some(pile()), PILED)?;
        pour.rebuild()?;
        assert!(pour.balance()?.unwrap().before > 2.0);
        pour.rebuild()?;
        let busiest = rank.world.max(pour.comm.owned() as f64)?;
        if let Some(all) = pour.comm.gather(pour.comm.positions())? {
            let best = fewest_on_the_busiest_of_eight(&Vec::from_iter(
                all.values.iter().map(|x| x.map(f64::from)),
            ));
            assert!(busiest <= 1.1 * best as f64, "{busiest} against {best}");
        }
        Ok(())
    });
}

on_each_host! {
    the_pour_has_the_same_bits_on_any_ranks_and_through_a_restart: mpi,
    eight_ranks_share_the_pile_nearly_as_well_as_cuts_allow,
}

#[test]
fn friction_holds_a_heap_of_resting_grains() {
    Host::CPU.ranks(1, |rank| {
        let pour = resume(&rank, Variant::DEFAULT, Load::None, Some(pile()), PILED)?;
        let (x, v) =
            (pour.comm.read_owned(pour.comm.positions())?, pour.comm.read_owned(pour.velocities)?);
        let is_resting_on_others =
            |(x, v): &(&[f32; 3], &[f32; 3])| x[2] > 1.2 && v.iter().all(|v| v.abs() < 0.2);
        let resting = x.iter().zip(&v).filter(is_resting_on_others).count();
        assert!(resting > x.len() / 10, "{resting} of {}", x.len());
        assert!(x.iter().all(|x| x[2] > 0.3));
        Ok(())
    });
}
