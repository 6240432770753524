//! Faults of transfer that have been reported against other particle codes.

use std::time::Duration;

use halocline::{Cell, NewParticles, Shell};
use halocline_tests::{Host, Scenario, Variant, on_each_host};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{assert_rows, copies, fill, forward_stamps};

fn no_ghost_comes_from_another_step(host: Host) {
    // Processes that share a GPU take turns on it, which makes each step slow.
    let steps = if (host.mpi && host.cuda) || host.deferred { 300 } else { 10_000 };
    host.ranks(4, |rank| {
        let mut random = StdRng::seed_from_u64(rank.index as u64);
        for variant in Variant::all() {
            let mut comm = Scenario::gas([2, 2, 1], 60).load(&rank, variant)?.comm;
            forward_stamps(&rank, &mut comm, steps, || {
                if random.random_bool(0.005) {
                    std::thread::sleep(Duration::from_micros(random.random_range(0..300)));
                }
            })?;
        }
        Ok(())
    });
}

/// In the eighth shell, no rank has data for the one above it.
fn a_sender_cannot_run_ahead_of_a_slow_rank_that_sends_it_nothing(host: Host) {
    let positions = (0..40).map(|k| [2.5 * f64::from(k % 4) + 0.1, 5.0, 5.0]).collect();
    let scenario = Scenario {
        shell: Shell::Eighth,
        ..Scenario::new(Cell::orthogonal([10.0; 3]), [4, 1, 1], 1.0, positions)
    };
    host.ranks(4, |rank| {
        for variant in Variant::PATHS {
            let mut comm = scenario.load(&rank, variant)?.comm;
            forward_stamps(&rank, &mut comm, 100, || {
                std::thread::sleep(Duration::from_micros(if rank.index == 1 { 300 } else { 0 }))
            })?;
        }
        Ok(())
    });
}

fn links_to_the_rank_itself_and_to_its_peer_never_share_a_buffer(host: Host) {
    host.ranks(2, |rank| {
        for variant in Variant::all() {
            let mut comm = Scenario::gas([1, 1, 2], 300).load::<f32>(&rank, variant)?.comm;
            let scalar = comm.add_scratch("scalar")?;
            for round in 0..5 {
                fill(&mut comm, scalar, |index| [(index * 5 + round) as f32])?;
                comm.forward(scalar)?;
                assert_rows(&comm, scalar, |index| [(index * 5 + round) as f32]);
            }
        }
        Ok(())
    });
}

fn mailboxes_grow_in_small_steps_while_a_peer_is_slow(host: Host) {
    host.ranks(2, |rank| {
        for variant in [Variant::DEFAULT, Variant::PATHS[3]] {
            let mut comm = rank.cube(variant).grid([2, 1, 1]).build::<f64>()?;
            let (field, ones) = (comm.add_scratch("field")?, comm.add_scratch::<u64>("ones")?);
            for round in 0..200 {
                if rank.index == 0 {
                    comm.insert(NewParticles::new(
                        &[0, 1, 2].map(|k| Scenario::id(3 * round + k)),
                        &[[5.5, 5.0, 5.0]; 3],
                    ))?;
                }
                comm.rebuild()?;
                fill(&mut comm, field, |index| [[(index + round) as u64; 9]])?;
                comm.write(ones, &vec![1; comm.local()])?;
                std::thread::sleep(Duration::from_micros(if rank.index == round % 2 {
                    200
                } else {
                    0
                }));
                comm.forward(field)?;
                comm.reverse_sum(ones)?;
                assert_rows(&comm, field, |index| [[(index + round) as u64; 9]]);
                assert_eq!(comm.read_owned(ones)?, copies(&comm, 600)?);
                // Mailboxes that were kept after a resize would add up to several times this.
                assert!(
                    rank.device.allocated_bytes() < 200_000 + 2_500 * round,
                    "{round}: {}",
                    rank.device.allocated_bytes()
                );
            }
        }
        Ok(())
    });
}

on_each_host! {
    no_ghost_comes_from_another_step: mpi,
    a_sender_cannot_run_ahead_of_a_slow_rank_that_sends_it_nothing: mpi,
    links_to_the_rank_itself_and_to_its_peer_never_share_a_buffer: mpi,
    mailboxes_grow_in_small_steps_while_a_peer_is_slow: mpi,
}

/// Every other test chunks at a lower limit. This one sends 2.2 GB for real.
fn send_more_than_two_gibibytes(host: Host) {
    const WIDTH: usize = 1 << 17;
    const ROWS: usize = 2100;
    let scenario =
        Scenario::new(Cell::orthogonal([10.0; 3]), [2, 1, 1], 1.0, vec![[4.5, 5.0, 5.0]; ROWS]);
    host.ranks(2, |rank| {
        let mut comm = scenario.load::<f32>(&rank, Variant::STAGED)?.comm;
        let field = comm.add_scratch::<u64>(("wide", WIDTH))?;
        let rows = crate::indices(&comm)?;
        let expected = |rows: &[usize]| {
            Vec::from_iter(
                rows.iter().flat_map(|&index| (index * WIDTH) as u64..((index + 1) * WIDTH) as u64),
            )
        };
        comm.write_owned(field, &expected(&rows[..comm.owned()]))?;
        comm.forward(field)?;
        assert!(rows.len() == ROWS && comm.read(field)? == expected(&rows));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, the cuda feature, and 40 GB of memory on both the GPU and the host"]
fn a_message_may_exceed_two_gibibytes_huge() {
    Host { mpi: cfg!(feature = "mpi"), ..Host::CUDA }.run(send_more_than_two_gibibytes);
}
