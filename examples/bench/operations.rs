//! The operations that are timed.

use clap::ValueEnum;
use halocline::{Buffer, Communicator, Field, ForceSum, Mut, Real, Result, SlotMap};
use halocline_example_kernels::integrate::Drift;
use halocline_example_kernels::workload::Churn;

use crate::timer::Timer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Operation {
    /// Positions to ghosts, then forces to owners
    #[value(name = "forward+reverse")]
    ForwardReverse,
    /// Migration, the spatial sort and new ghosts, after particles have moved about half the skin
    Rebuild,
    /// Positions to ghosts
    Forward,
    /// Forces to owners
    Reverse,
    /// The collective skin check
    NeedsRebuild,
    /// A split forward and reverse, each around a kernel that lasts longer than it
    Overlap,
    /// Pair forces in slots, plus mesh forces, into the particles' order
    Reduction,
    /// Positions and charges into slots
    FillSlots,
    /// PME's forces, from the positions to the caller's order
    Pme,
    /// Spread, transforms, solve and gather apart, each rank on a whole mesh of its own
    PmeStages,
}

impl Operation {
    pub fn needs_mesh(self) -> bool {
        matches!(self, Self::Pme | Self::PmeStages)
    }
}

/// An operation's time in microseconds, and what else it has measured.
pub type Figures = (f64, Vec<(&'static str, f64)>);

pub struct Bench<R: Real> {
    pub comm: Communicator<R>,
    /// How far each particle moves between rebuilds.
    pub moves: Field<[R; 3]>,
    pub forces: Field<[R; 3]>,
    pub timer: Timer,
}

impl<R: Real> Bench<R> {
    pub fn measure(&mut self, operation: Operation) -> Result<Figures> {
        let Self { comm, timer, .. } = self;
        let (positions, forces, moves) = (comm.positions(), self.forces, self.moves);
        // Repeated sums of anything else would overflow, and a CPU can be slower on what is not finite.
        comm.write(forces, &vec![[R::from_f64(1e-20); 3]; comm.local()])?;
        let time = match operation {
            Operation::ForwardReverse => timer.batched(comm, |comm| {
                comm.forward(positions).and_then(|()| comm.reverse_sum(forces))
            }),
            Operation::Forward => timer.batched(comm, |comm| comm.forward(positions)),
            Operation::Reverse => timer.batched(comm, |comm| comm.reverse_sum(forces)),
            Operation::NeedsRebuild => timer.batched(comm, |comm| comm.needs_rebuild().map(drop)),
            Operation::Rebuild => {
                timer.singly(comm, |comm| displace(comm, moves), Communicator::rebuild)
            }
            Operation::Overlap => return self.overlap(),
            Operation::Reduction | Operation::FillSlots => self.slots(operation),
            Operation::Pme | Operation::PmeStages => {
                unreachable!("they have a module of their own")
            }
        };
        Ok((time?, Vec::new()))
    }

    /// In a layout that keeps runs of 56 particles together, and pads each to 64.
    fn slots(&mut self, operation: Operation) -> Result<f64> {
        let Self { comm, timer, forces, .. } = self;
        let (device, rows) = (comm.device().clone(), comm.local());
        let slots = Vec::from_iter((0..rows as u32).map(|row| row / 56 * 64 + row % 56 * 5 % 56));
        let (mut map, slot_count) = (SlotMap::new(&device)?, rows.div_ceil(56) * 64);
        map.set(Buffer::from_slice(&device, &slots)?.view(), slot_count)?;
        let ones = |rows| Buffer::from_slice(&device, &vec![[R::ONE; 3]; rows]);
        let (pair, mesh, mut filled) =
            (ones(slot_count)?, ones(comm.owned())?, Buffer::new(&device, slot_count)?);
        let charges = Buffer::from_slice(&device, &vec![R::ONE; rows])?;
        timer.batched(comm, |comm| {
            let (positions, forces) = comm.borrow((comm.positions(), Mut(*forces)))?;
            match operation {
                Operation::Reduction => ForceSum::new(&device)
                    .pair(&map, pair.view())
                    .mesh(mesh.view())
                    .write(0..forces.owned(), forces),
                _ => map.fill(
                    0..rows,
                    positions,
                    Some(charges.view()),
                    [R::ZERO; 4],
                    filled.view_mut(),
                ),
            }
        })
    }

    /// The share of a whole exchange's time that a split one hides behind the program's kernels.
    fn overlap(&mut self) -> Result<Figures> {
        let exchange = self.measure(Operation::ForwardReverse)?.0;
        let Self { comm, timer, .. } = self;
        let (device, positions, forces) = (comm.device().clone(), comm.positions(), self.forces);
        let mut states = Buffer::from_slice(&device, &Vec::from_iter(0..comm.owned() as u32))?;
        let mut work =
            |rounds| device.launch(states.len(), Churn { states: states.view_mut(), rounds });

        let mut rounds = 16;
        let kernels = loop {
            let time = timer.batched(comm, |_| work(rounds).and_then(|()| work(rounds)))?;
            if time >= 1.5 * exchange {
                break time;
            }
            rounds = (f64::from(rounds) * (2.0 * exchange / time).min(8.0)) as u32;
        };
        let together = timer.batched(comm, |comm| {
            let forward = comm.start_forward(positions)?;
            work(rounds)?;
            comm.finish(forward)?;
            let reverse = comm.start_reverse_sum(forces)?;
            work(rounds)?;
            comm.finish(reverse).map(drop)
        })?;
        let hidden = 100.0 * (1.0 - (together - kernels) / exchange);
        Ok((
            together,
            vec![("exchange_us", exchange), ("kernels_us", kernels), ("hidden_percent", hidden)],
        ))
    }
}

fn displace<R: Real>(comm: &mut Communicator<R>, moves: Field<[R; 3]>) -> Result<()> {
    let device = comm.device().clone();
    let (positions, velocities) = comm.borrow((Mut(comm.positions()), moves))?;
    device.launch(positions.owned(), Drift { positions, velocities, time: R::ONE })
}
