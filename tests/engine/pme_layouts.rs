//! PME on several ranks, against the same on one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use halocline::{Cell, Device, Error, PmeRequest, PmeRole, Real, Recording, Request, Result};
use halocline_tests::{Charges, Host, Rank, Variant, assert_fails, on_each_host, with_layout};

/// The same rank. If it is `server`, its device adds each launch to `counter`.
fn counting_launches(rank: Rank, server: usize, counter: Arc<AtomicUsize>) -> Rank {
    let is_server = rank.index == server;
    let count = move |request| {
        counter.fetch_add(usize::from(is_server && request == Request::Launch), SeqCst);
        false
    };
    Rank { device: rank.device.with_faults(count), ..rank }
}

/// A rank's run of particles, where each has one of these numbers of them.
fn share(counts: &[usize], rank: usize) -> Range<usize> {
    let start = counts[..rank].iter().sum();
    start..start + counts[rank]
}

/// Senders of 1, 31 and 33 particles and of none, with the perturbed particle in a later one.
fn every_layout_equals_one_rank(host: Host) {
    fn compare<R: Real>(
        rank: &Rank,
        variant: Variant,
        pme_ranks: usize,
        mesh: [usize; 3],
        tolerance: f64,
    ) -> Result<()> {
        let (device, mut charges) = (&rank.device, Charges::random(10, 65).perturbed(64, 0.35));
        let builder = charges.builder(device).mesh(mesh).order(4 + mesh[0] % 5);
        let settings = variant.of_pme(builder.clone()).own_stream(variant.ranks_per_node == 2);
        with_layout::<R>(rank, settings, pme_ranks, |world, mut pme| {
            let mut counts =
                [&[65][..], &[1, 64], &[1, 31, 33], &[1, 0, 31, 33]][world.size() - 1].to_vec();
            for step in 0..4 {
                let own = share(&counts, world.rank());
                if step != 1 {
                    charges.set(device, &mut pme, own.clone())?;
                }
                charges.step(device, &mut pme, own.clone())?.assert_is_part_of(
                    &charges.alone::<R>(device, builder.clone()),
                    own,
                    tolerance,
                );
                // Next they move; then they change ranks; and then there is only one state.
                let [a, b, c] = charges.cell.vectors();
                charges.cell = Cell::triclinic([a.map(|x| 1.1 * x), b, [c[0] - 0.2, c[1], c[2]]]);
                charges.positions.iter_mut().for_each(|x| *x = [x[1], x[2] * 0.3, x[0]]);
                counts.rotate_left(step % 2);
                if step == 2 {
                    (charges.states, charges.lambda) = (vec![charges.states[1].clone()], 0.0);
                }
            }
            Ok(())
        })
    }
    // The last has fewer planes than ranks, and than a stencil has.
    let layouts = [
        (2, 1, [20, 27, 18]),
        (4, 1, [20, 27, 18]),
        (4, 2, [21, 9, 12]),
        (2, 1, [20, 16, 32]),
        (4, 2, [21, 16, 32]),
        (4, 3, [38, 7, 5]),
        (4, 0, [19, 22, 18]),
        (4, 0, [3, 10, 8]),
    ];
    for (ranks, pme_ranks, mesh) in layouts {
        host.ranks(ranks, |rank| {
            Variant::PATHS
                .into_iter()
                .try_for_each(|variant| compare::<f64>(&rank, variant, pme_ranks, mesh, 1e-12))?;
            Ok(compare::<f32>(&rank, Variant::DEFAULT, pme_ranks, mesh, 2e-5)?)
        });
    }
}

/// At order 8 a GPU takes tiles from 1,563 particles on. Senders and slabs cross that from step to step.
fn tiles_on_every_layout_equal_the_cpu(host: Host) {
    let cpu = Device::cpu();
    let builder =
        |charges: &Charges, device: &Device| charges.builder(device).mesh([42, 20, 32]).order(8);
    let steps = [9000, 900, 6000].map(|count| {
        let charges = Charges::random(21, count).perturbed(count - 1, 0.35);
        (charges.alone::<f64>(&cpu, builder(&charges, &cpu)), charges)
    });
    for pme_ranks in 0..3 {
        host.ranks(4, |rank| {
            Ok(with_layout::<f32>(
                &rank,
                builder(&steps[0].1, &rank.device),
                pme_ranks,
                |world, mut pme| {
                    steps.iter().try_for_each(|(expected, charges)| {
                        let own = share(
                            &vec![charges.positions.len() / world.size(); world.size()],
                            world.rank(),
                        );
                        charges
                            .evaluate(&rank.device, &mut pme, own.clone())?
                            .assert_is_part_of(expected, own, 2e-5);
                        Ok(())
                    })
                },
            )?)
        });
    }
}

fn dvdl_is_the_slope_in_lambda_on_every_layout(host: Host) {
    let charges = Charges::random(11, 60).perturbed(59, 0.6);
    for pme_ranks in 0..3 {
        host.ranks(4, |rank| {
            Ok(with_layout::<f64>(
                &rank,
                charges.builder(&rank.device),
                pme_ranks,
                |world, mut pme| {
                    let own = share(&vec![60 / world.size(); world.size()], world.rank());
                    let mut at = |lambda| {
                        Charges { lambda, ..charges.clone() }.evaluate(
                            &rank.device,
                            &mut pme,
                            own.clone(),
                        )
                    };
                    let [below, middle, above] =
                        [at(0.5)?, at(0.6)?, at(0.7)?].map(|outcome| outcome.energies.total);
                    assert!(
                        middle.dvdl.abs() > 0.1
                            && ((above.energy - below.energy) / 0.2 - middle.dvdl).abs() < 1e-11
                    );
                    Ok(())
                },
            )?)
        });
    }
}

/// The last sender is large enough to need large messages, and on a GPU to be gathered by tiles.
fn senders_may_come_in_any_order_and_get_the_same_bits(host: Host) {
    let last = if host.cuda { 260_000 } else { 13_000 };
    let (counts, charges) = ([3000, 0, last], Charges::random(12, 3000 + last));
    for (pme_ranks, variant) in
        [(1, Variant::DEFAULT), (1, Variant::STAGED), (host.at_most(5) - 3, Variant::PATHS[2])]
    {
        host.ranks(3 + pme_ranks, |rank| {
            // The first PME rank is slow at all it launches, so senders get ahead of its clearing the mesh.
            let delay = Duration::from_millis(u64::from(rank.index == 3));
            let slowly = move |request| {
                if request == Request::Launch {
                    std::thread::sleep(delay);
                }
                false
            };
            let rank = Rank { device: rank.device.with_faults(slowly), ..rank };
            let builder = charges.builder(&rank.device);
            Ok(with_layout::<f32>(
                &rank,
                variant.of_pme(builder.clone()),
                pme_ranks,
                |world, mut pme| {
                    let own = share(&counts, world.rank());
                    let first = charges.evaluate(&rank.device, &mut pme, own.clone())?;
                    for delays in [[0, 20, 40], [40, 20, 0], [40, 0, 20]] {
                        std::thread::sleep(Duration::from_millis(delays[world.rank()]));
                        assert!(charges.step(&rank.device, &mut pme, own.clone())? == first);
                    }
                    // One PME rank has the very mesh that one rank alone has.
                    assert!(
                        pme_ranks > 1
                            || first.forces
                                == charges.alone::<f32>(&rank.device, builder).forces[own]
                    );
                    Ok(())
                },
            )?)
        });
    }
}

fn the_others_are_spread_while_one_sender_is_held_back(host: Host) {
    let charges = Charges::random(13, 90);
    // An unpack and a spread for each.
    let launches_for_two = 4;
    for variant in [Variant::DEFAULT, Variant::STAGED] {
        let launches = Arc::new(AtomicUsize::new(0));
        host.ranks(4, |rank| {
            let rank = counting_launches(rank, 3, launches.clone());
            Ok(with_layout::<f64>(
                &rank,
                variant.of_pme(charges.builder(&rank.device)),
                1,
                |world, mut pme| {
                    let own = share(&[30; 3], world.rank());
                    let (expected, x) = (
                        charges.evaluate(&rank.device, &mut pme, own.clone())?,
                        charges.upload(&rank.device, own)?,
                    );
                    let before = world.max(launches.load(SeqCst) as u64)? as usize;
                    let since = Instant::now();
                    while world.rank() == 0 && launches.load(SeqCst) < before + launches_for_two {
                        assert!(
                            since.elapsed() < Duration::from_secs(30),
                            "the others were not spread"
                        );
                        std::thread::yield_now();
                    }
                    pme.compute(x.view(), PmeRequest::new(charges.cell))?;
                    assert_eq!(pme.read_forces()?, expected.forces);
                    Ok(())
                },
            )?)
        });
    }
}

fn charges_are_sent_only_when_they_are_set(host: Host) {
    let charges = Charges::random(14, 100);
    host.ranks(2, |rank| {
        Ok(with_layout::<f32>(&rank, charges.builder(&rank.device), 1, |_, mut pme| {
            pme.record_statistics(Recording::Counts);
            charges.evaluate(&rank.device, &mut pme, 0..100)?;
            assert_eq!(pme.statistics().pme.bytes, 100 * 16);
            charges.step(&rank.device, &mut pme, 0..100)?;
            assert_eq!(pme.statistics().pme.bytes, 100 * (16 + 12));
            // A step that is left unfinished must still let the PME rank go.
            pme.start(charges.upload(&rank.device, 0..100)?.view(), charges.request())
        })?)
    });
}

fn ranks_that_differ_or_leave_give_an_error(host: Host) {
    let charges = Charges::random(15, 30).perturbed(0, 0.5);
    for (pme_ranks, leaves) in [(0, false), (1, false), (2, false), (1, true)] {
        host.ranks(4, |rank| {
            assert_fails!(
                charges.builder(&rank.device).build_dedicated::<f64>(&rank.world, 4),
                Error::InvalidValue { .. },
                "PME ranks"
            );
            let odd = charges.builder(&rank.device).order(4 + rank.index % 2);
            assert_fails!(
                odd.build_shared::<f64>(&rank.world),
                Error::Disagreement { .. },
                "order: 5"
            );
            let outcome = with_layout::<f64>(
                &rank,
                charges.builder(&rank.device),
                pme_ranks,
                |world, mut pme| {
                    charges.evaluate(&rank.device, &mut pme, 0..30)?;
                    if leaves && world.rank() == 1 {
                        return Ok(());
                    }
                    let lambda = if world.rank() == 1 { 0.6 } else { 0.5 };
                    Charges { lambda, ..charges.clone() }
                        .step(&rank.device, &mut pme, 0..30)
                        .map(drop)
                },
            );
            if !(leaves && rank.index == 1) {
                assert_fails!(outcome, _, if leaves { "rank 1 ended" } else { "PME" });
            }
            Ok(())
        });
    }
}

/// It drops its `Pme`, and so leaves the PME rank, well before it returns its error.
fn a_particle_ranks_own_error_is_the_one_that_is_reported(host: Host) {
    let charges = Charges::random(17, 30);
    let outcome = halocline::threads(3, |world| {
        let device = host.device();
        let (world, mut pme) = match charges.builder(&device).build_dedicated::<f64>(&world, 1)? {
            PmeRole::Server(server) => return Ok(server.serve()?),
            PmeRole::Particles { world, pme } => (world, pme),
        };
        charges.set(&device, &mut pme, 0..30)?;
        if world.rank() == 1 {
            drop(pme);
            std::thread::sleep(Duration::from_millis(100));
            return Err("the disk is full".into());
        }
        Ok(charges.step(&device, &mut pme, 0..30).map(drop)?)
    });
    assert_fails!(outcome, Error::Program { rank: 1, .. }, "rank 1");
}

/// The sender calls nothing else, as if it were busy on the host.
fn progress_by_itself_gets_the_positions_to_the_pme_rank(host: Host) {
    let (charges, launches) = (Charges::random(18, 30), Arc::new(AtomicUsize::new(0)));
    host.ranks(2, |rank| {
        let rank = counting_launches(rank, 1, launches.clone());
        let builder = Variant::STAGED.of_pme(charges.builder(&rank.device));
        Ok(with_layout::<f64>(&rank, builder, 1, |_, mut pme| {
            charges.evaluate(&rank.device, &mut pme, 0..30)?;
            let (x, before, since) =
                (charges.upload(&rank.device, 0..30)?, launches.load(SeqCst), Instant::now());
            pme.start(x.view(), charges.request())?;
            while launches.load(SeqCst) < before + 2 {
                assert!(since.elapsed() < Duration::from_secs(30), "nothing was spread");
                pme.progress()?;
            }
            pme.finish().map(drop)
        })?)
    });
}

on_each_host! {
    a_particle_ranks_own_error_is_the_one_that_is_reported,
    progress_by_itself_gets_the_positions_to_the_pme_rank,
    every_layout_equals_one_rank: mpi,
    tiles_on_every_layout_equal_the_cpu,
    dvdl_is_the_slope_in_lambda_on_every_layout: mpi,
    senders_may_come_in_any_order_and_get_the_same_bits: mpi,
    the_others_are_spread_while_one_sender_is_held_back,
    charges_are_sent_only_when_they_are_set: mpi,
    ranks_that_differ_or_leave_give_an_error: mpi,
}
