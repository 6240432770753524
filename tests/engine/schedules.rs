//! The protocols on a device that runs its work in any order that streams and events allow.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use halocline::{Buffer, Cell, Error, Mut, OnHost, Request, Routing, Scheduler, Shell};
use halocline_example_kernels::integrate::Drift;
use halocline_tests::{Host, Rank, Scenario, Variant, Workout};

use crate::{assert_rows, fill, forward_stamps};

#[test]
fn every_schedule_gives_the_bits_of_a_device_that_runs_at_once() {
    for (ranks, routing) in [(4, Routing::OneHop), (3, Routing::ByDimension), (1, Routing::OneHop)]
    {
        let expected = Workout::notes(Host::CPU, ranks, Variant { routing, ..Variant::DEFAULT });
        let copied = Variant { ranks_per_node: 1, chunk_bytes: 256, ..Variant::STAGED };
        for variant in Variant::PATHS.into_iter().chain([copied]).cycle().take(25) {
            assert!(
                Workout::notes(Host::DEFERRED, ranks, Variant { routing, ..variant }) == expected,
                "{variant:?}"
            );
        }
    }
}

#[test]
fn a_field_on_the_host_grows_after_the_kernels_that_write_it() {
    for _ in 0..30 {
        Host::DEFERRED.ranks(1, |rank| {
            let mut comm = rank.cube(Variant::DEFAULT).build::<f32>()?;
            // So wide that it grows when the others need not.
            let field = comm.add_field::<[f64; 3]>(OnHost(("wide", 200)))?;
            let ones = Buffer::from_slice(&rank.device, &[[1.0; 3]; 200])?;
            comm.insert_blank(0..1)?;
            let positions = comm.borrow(Mut(field))?.flattened();
            rank.device.launch(200, Drift { positions, velocities: ones.view(), time: 1.0 })?;
            comm.insert_blank(1..3)?;
            assert_eq!(comm.read(field)?[..200], [[1.0; 3]; 200]);
            Ok(())
        });
    }
}

#[test]
fn a_pageable_mailbox_is_resized_after_its_upload() {
    for _ in 0..30 {
        Host::DEFERRED.ranks(2, |rank| {
            let rank = Rank {
                device: rank.device.with_faults(|asked| asked == Request::AllocatePinned),
                ..rank
            };
            let mut comm = Scenario::gas([2, 1, 1], 50).load::<f32>(&rank, Variant::PATHS[1])?.comm;
            let (narrow, wide) =
                (comm.add_scratch("narrow")?, comm.add_scratch::<u64>(("wide", 100))?);
            fill(&mut comm, narrow, |index| [index as u32])?;
            comm.forward(narrow)?;
            comm.forward(wide)?;
            assert_rows(&comm, narrow, |index| [index as u32]);
            Ok(())
        });
    }
}

/// No send of its own then makes it wait for its device.
#[test]
fn a_rank_that_only_receives_keeps_its_inbox_until_it_has_unpacked() {
    let positions = vec![[5.1, 5.0, 5.0], [4.9, 5.0, 5.0]];
    let cell = Cell::orthogonal([10.0; 3]).with_periodic([false; 3]);
    let scenario =
        Scenario { shell: Shell::Eighth, ..Scenario::new(cell, [2, 1, 1], 1.0, positions) };
    for _ in 0..30 {
        Host::DEFERRED.ranks(2, |rank| {
            let mut comm = scenario.load(&rank, Variant::STAGED)?.comm;
            Ok(forward_stamps(&rank, &mut comm, 10, || ())?)
        });
    }
}

/// That stands for a bus on which a peer's writes come late.
#[test]
fn verified_rows_show_a_missing_wait_on_the_direct_path() {
    let source = include_str!("../../engine/src/transfer/lane.rs");
    let line = 1 + source.lines().position(|line| line.contains("Waiter::Stream =>")).unwrap();
    let is_found = |seed| {
        let scheduler = Scheduler::new(seed, Some(format!("engine/src/transfer/lane.rs:{line}")));
        let outcome = halocline::threads(2, |world| {
            let rank = Rank { index: world.rank(), world, device: scheduler.device().0 };
            let variant = Variant { verifies_rows: true, ..Variant::DEFAULT };
            Ok(Workout::new(&rank, variant)?.run()?)
        });
        matches!(outcome, Err(Error::DamagedMessage { .. }))
    };
    assert!((0..20).any(is_found));
}

/// The lines that look like waits, but that no order of work depends on.
const EXEMPT: [(&str, &str); 4] = [
    // It picks the first sender.
    ("transfer/lane.rs", "direct.peer_packed(self.turn).is_reached()"),
    // It tries out a peer's event.
    ("transfer/direct.rs", "wait(&self.theirs.packed[0])"),
    // Each precedes a call that would wait anyway: with no deadline, or with no messages moving.
    ("transfer/posted.rs", "stream.synchronize()"),
    ("transfer/mod.rs", "await_event(call, &self.stream_end)"),
];

/// Each `file:line` of the engine that waits for a device or an event.
fn waits_in(folder: &Path, found: &mut BTreeSet<String>) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    for entry in std::fs::read_dir(root.join(folder)).unwrap() {
        let path = folder.join(entry.unwrap().file_name());
        if path.ends_with("cuda") || path.ends_with("cufft.rs") || path.ends_with("deferred") {
            continue;
        }
        let Ok(text) = std::fs::read_to_string(root.join(&path)) else {
            waits_in(&path, found);
            continue;
        };
        for (line, number) in text.lines().zip(1..) {
            let waits = [
                ".synchronize()",
                ".drain()",
                ".end_loan()",
                ".is_reached()",
                ".await_event(",
                ".wait(",
            ];
            let is_of_another_kind = [
                "///",
                "backend.",
                "self.marker.",
                "|| self.is_reached",
                ".open.drain",
                ".wait(call",
            ]
            .iter()
            .any(|it| line.contains(it));
            let is_exempt =
                EXEMPT.iter().any(|(file, text)| path.ends_with(file) && line.contains(text));
            if waits.iter().any(|wait| line.contains(wait)) && !is_of_another_kind && !is_exempt {
                found.insert(format!("{}:{number}", path.display()));
            }
        }
    }
}

#[test]
fn taking_out_any_one_wait_fails_a_test() {
    let mut waits = BTreeSet::new();
    waits_in(Path::new("engine/src"), &mut waits);
    assert!(waits.len() > 20, "{waits:?}");
    let passes_without = |wait: &str| {
        let tests =
            ["schedules::a_", "schedules::every", "stalls::", "too_early_causes_no_race::deferred"];
        let mut run = Command::new(std::env::current_exe().unwrap());
        run.args(tests).env(Host::SKIPPED_WAIT, wait).output().unwrap().status.success()
    };
    assert!(passes_without("none"));
    // The threads' own timing is part of a schedule.
    let is_spare = |wait: &&String| (0..3).all(|_| passes_without(wait));
    assert_eq!(Vec::from_iter(waits.iter().filter(is_spare)), [""; 0]);
}
