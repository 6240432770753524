//! What the engine allocates and sends, and what it does if it cannot, by an allocator of this program's own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell as Counter;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use halocline::{Cell, Communicator, Error, NewParticles, Outflow, Pme, Removal, Request, Result};
use halocline_tests::{Charges, Host, Rank, Scenario, Variant, on_each_host};

struct Counting;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
thread_local!(static ALLOCATIONS: Counter<usize> = const { Counter::new(0) });
// The large allocations that this thread gets before one is refused.
thread_local!(static GRANTED: Counter<Option<usize>> = const { Counter::new(None) });
const LARGE: usize = 16 << 10;

// SAFETY: it leaves all the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some(granted) = GRANTED.get().filter(|_| layout.size() >= LARGE) {
            GRANTED.set(granted.checked_sub(1));
            if granted == 0 {
                return std::ptr::null_mut();
            }
        }
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Keeps the other tests from allocating meanwhile.
fn alone() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The bytes in use by the whole process, at a point that all ranks are at.
fn live_bytes(rank: &Rank) -> Result<usize> {
    rank.world.barrier()?;
    Ok(rank.world.max(LIVE_BYTES.load(Relaxed) as u64)? as usize)
}

/// Counts all that the rank asks of its device, but work for its streams.
fn counting_requests(rank: Rank) -> (Rank, Arc<AtomicUsize>) {
    let is_work = |request| matches!(request, Request::Launch | Request::Copy | Request::Record);
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let count = move |request| {
        counter.fetch_add(usize::from(!is_work(request)), Relaxed);
        false
    };
    (Rank { device: rank.device.with_faults(count), ..rank }, requests)
}

fn exchanges_allocate_nothing_once_their_mailboxes_are_sized(host: Host) {
    let _alone = alone();
    host.ranks(4, |rank| {
        let (rank, on_device) = counting_requests(rank);
        for variant in Variant::all() {
            let mut comm = Scenario::gas([2, 2, 1], 300).load::<f32>(&rank, variant)?.comm;
            let (forces, wide) =
                (comm.add_scratch::<[f64; 3]>("force")?, comm.add_scratch::<f32>(("wide", 16))?);
            let mut step = || {
                comm.forward((comm.positions(), wide))?;
                comm.reverse_sum(forces)?;
                let pending = comm.start_reverse_sum(wide)?;
                comm.forward(comm.positions())?;
                comm.finish(pending).map(drop)
            };
            // A batching device makes its graphs when it meets each half of the mailboxes again.
            (0..6).try_for_each(|_| step())?;
            let before = (ALLOCATIONS.get(), on_device.load(Relaxed));
            (0..30).try_for_each(|_| step())?;
            assert_eq!((ALLOCATIONS.get(), on_device.load(Relaxed)), before, "{variant:?}");
            // Or a fast rank's next message, which does need memory, would count against a slow one.
            rank.world.barrier()?;
        }
        Ok(())
    });
}

fn pme_steps_allocate_nothing_on_the_device(host: Host) {
    let _alone = alone();
    let charges = Charges::random(1, 200);
    host.ranks(1, |rank| {
        let (rank, requests) = counting_requests(rank);
        let mut pme = charges.builder(&rank.device).build::<f32>()?;
        charges.evaluate(&rank.device, &mut pme, 0..200)?;
        let positions = charges.upload(&rank.device, 0..200)?;
        let before = requests.load(Relaxed);
        (0..5).try_for_each(|_| pme.compute(positions.view(), charges.request()).map(drop))?;
        assert_eq!(requests.load(Relaxed), before);
        Ok(())
    });
}

/// The calls that hold something for each particle on the host. It allocates nothing large itself,
/// and gives some counts.
fn go_through_the_host(
    rank: &Rank,
    (ids, positions, lists): (&[u64], &[[f64; 3]], &[[u64; 2]]),
) -> Result<[usize; 4]> {
    let cell = Cell::orthogonal([10.0, 10.0, 5.0]).with_periodic([true, true, false]);
    let mut comm = rank.builder(Variant::STAGED).cell(cell).cutoff(0.1).build::<f64>()?;
    let (list, mut outflow) = (comm.add_list::<u64>("list")?, Outflow::new());
    comm.insert(NewParticles::new(ids, positions).with_lists(list, lists))?;
    if let Err(error) = comm.write_lists(list, lists) {
        assert!(comm.read_lists(list)? == lists);
        return Err(error);
    }
    comm.rebuild_without(Removal::new().ids(&ids[..ids.len() / 4]).outflow(&mut outflow))?;
    let (left, their_lists) = (outflow.read(comm.ids())?.len(), outflow.read_lists(list)?.len());
    comm.read_permutation()?;
    comm.read_lists(list)?;
    let gathered = comm.gather(comm.positions())?.map_or(0, |all| all.ids.len());
    comm.check_ids()?;
    comm.balance()?;
    let state = comm.export_all()?;
    comm.restore(state.as_slice())?;
    rank.world.sum_each(ids)?;
    rank.world.broadcast(ids)?;
    rank.world.gather(ids)?;
    let pme = Pme::builder(&rank.device).coulomb_constant(1.0).beta(1.0).mesh([120, 120, 8]);
    pme.build_shared::<f32>(&rank.world)?;
    comm.add_terms(&[[0, u64::MAX]])?;
    match comm.rebuild() {
        Err(Error::MissingPartner { .. }) => rank.world.barrier()?,
        other => other.map(|()| panic!("a term was not missed"))?,
    }
    Ok([left, their_lists, gathered, comm.owned()])
}

/// One that the engine leaves to `Vec` aborts this program.
fn a_refusal_of_much_host_memory_is_an_error_or_changes_nothing(host: Host) {
    const COUNT: usize = 12_000;
    let (_alone, ranks) = (alone(), if host.mpi { 4 } else { 2 });
    let ids = Vec::from_iter(0..(ranks * COUNT) as u64);
    let (positions, lists) = (Scenario::gas([1; 3], ids.len()).positions, vec![[7; 2]; COUNT]);
    // Also gives how many of the granted allocations are left.
    let run = |rank: &Rank, granted: Option<usize>| {
        let own = rank.index * COUNT..(rank.index + 1) * COUNT;
        GRANTED.set(granted);
        (go_through_the_host(rank, (&ids[own.clone()], &positions[own], &lists)), GRANTED.take())
    };
    let (expected, most) = ([const { OnceLock::new() }; 4], AtomicUsize::new(0));
    host.ranks(ranks, |rank| {
        let (counts, left) = run(&rank, Some(usize::MAX));
        expected[rank.index].set(counts?).unwrap();
        most.store(rank.world.max((usize::MAX - left.unwrap()) as u64)? as usize, Relaxed);
        Ok(())
    });
    let (most, errors) = (most.into_inner(), AtomicUsize::new(0));
    let step = if host.mpi || host.cuda { most / 7 } else { 1 };
    for (granted, victim) in (0..most).step_by(step).flat_map(|it| [(it, 0), (it, 1)]) {
        host.ranks(ranks, |rank| {
            match run(&rank, (rank.index == victim).then_some(granted)).0 {
                Ok(counts) => assert_eq!(Some(&counts), expected[rank.index].get(), "{granted}"),
                Err(error) => {
                    rank.world.fail(&error.to_string());
                    assert!(error.to_string().contains("could not allocate"), "{error}");
                    errors.fetch_add(1, Relaxed);
                }
            }
            Ok(())
        });
    }
    assert!(errors.into_inner() > 0);
}

// A deferred device itself allocates at each launch.
on_each_host! {
    pme_steps_allocate_nothing_on_the_device,
    a_refusal_of_much_host_memory_is_an_error_or_changes_nothing: only_mpi,
    exchanges_allocate_nothing_once_their_mailboxes_are_sized: only_mpi,
}

/// The most messages that any rank sends in an ordinary step with a rebuild, and the mean bytes that
/// a rank holds, on a cubic grid of domains that each have the same particles.
fn cost_of_a_rank(edge: usize) -> (u64, usize) {
    let (cost, before) = (Mutex::new((0, 0)), LIVE_BYTES.load(Relaxed));
    Host::CPU.ranks(edge.pow(3), |rank| {
        let cell = Cell::orthogonal([4.0 * edge as f64; 3]);
        let mut comm = Communicator::builder(rank.world.clone(), &rank.device)
            .cell(cell)
            .cutoff(1.0)
            .build::<f64>()?;
        let (forces, corner) =
            (comm.add_scratch::<[f64; 3]>("force")?, comm.coordinates().map(|at| 4.0 * at as f64));
        let x = Vec::from_iter(
            (0..64)
                .map(|k| [k % 4, k / 4 % 4, k / 16])
                .map(|at| [0, 1, 2].map(|d| corner[d] + f64::from(at[d]) + 0.5)),
        );
        comm.insert(NewParticles::new(
            &Vec::from_iter((0..64).map(|k| 64 * rank.index as u64 + k)),
            &x,
        ))?;
        comm.rebuild()?;

        comm.write_owned(
            comm.positions(),
            &Vec::from_iter(comm.read_owned(comm.positions())?.iter().map(|x| x.map(|x| x + 1.0))),
        )?;
        let sent_before = rank.world.messages_sent();
        assert!(comm.needs_rebuild()?);
        comm.rebuild()?;
        comm.forward(comm.positions())?;
        comm.reverse_sum(forces)?;
        let sent = rank.world.messages_sent() - sent_before;
        assert_eq!((comm.owned(), comm.ghosts(), comm.links().count()), (64, 152, 26));
        let measured = (rank.world.max(sent)?, (live_bytes(&rank)? - before) / rank.world.size());
        *cost.lock().unwrap() = measured;
        Ok(())
    });
    cost.into_inner().unwrap()
}

#[test]
fn a_rank_costs_no_more_among_512_than_among_27() {
    let _alone = alone();
    let ((few_messages, few_bytes), (many_messages, many_bytes)) =
        (cost_of_a_rank(3), cost_of_a_rank(8));
    // Six rounds with 26 neighbours, and two reductions with a parent and eight children.
    assert_eq!([few_messages, many_messages], [6 * 26 + 2 * 9; 2]);
    assert!(many_bytes <= few_bytes + few_bytes / 50, "{many_bytes} bytes against {few_bytes}");
}

#[test]
fn memory_follows_the_particles_that_a_rank_holds_now() {
    let _alone = alone();
    let before = LIVE_BYTES.load(Relaxed);
    Host::CPU.ranks(2, |rank| {
        let mut comm = rank.cube(Variant::DEFAULT).grid([2, 1, 1]).build::<f64>()?;
        for round in 0..200 {
            let ids = Vec::from_iter((0..250).map(|k| 500 * round + 250 * rank.index as u64 + k));
            comm.insert(NewParticles::new(&ids, &[[4.5, 5.0, 5.0]; 250]))?;
            comm.rebuild()?;
        }
        // Each of 100,000 particles is owned by rank 0, and a ghost on rank 1.
        let grown = live_bytes(&rank)? - before;
        assert!(grown < 200_000 * 300, "{grown} bytes");

        comm.write_owned(comm.positions(), &vec![[2.5, 5.0, 5.0]; comm.owned()])?;
        comm.rebuild()?;
        let settled = live_bytes(&rank)? - before;
        assert!(settled < 100_000 * 200, "{settled} bytes");
        Ok(())
    });
}
