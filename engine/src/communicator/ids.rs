//! Keeping ids unique.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use halocline_kernels::Real;

use super::Communicator;
use crate::host_memory;
use crate::world::Operation;
use crate::{Error, Result};

impl<R: Real> Communicator<R> {
    /// Gives this rank `count` ids that no particle has had, also none that was removed or that a
    /// restored run had. Collective, with any count on each rank.
    ///
    /// They rise from rank to rank with no gap, from above the highest id so far, or else from 1.
    ///
    /// ```
    /// # use halocline::*;
    /// let ids = threads(2, |world| {
    /// #   let builder = Communicator::builder(world, &Device::cpu()).cell(Cell::orthogonal([10.0; 3]));
    /// #   let mut comm = builder.cutoff(1.0).build::<f32>()?;
    ///     let ids = comm.fresh_ids(3)?;
    ///     comm.insert_blank(ids)?;
    ///     Ok(comm.read_owned(comm.ids())?)
    /// })?;
    /// assert_eq!(ids, [[1, 2, 3], [4, 5, 6]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fresh_ids(&mut self, count: usize) -> Result<Range<u64>> {
        let world = self.transport.world.clone();
        world.checked(self.particles.check_idle("fresh_ids"))?;
        world.collective(Operation::FreshIds, self.name, |call| {
            self.particles.update_id_ledger()?;
            let own = [world.rank() as u64, count as u64, self.particles.id_ledger.next];
            let all = world.concatenate(call, vec![own])?;
            let first = all.iter().map(|&[.., next]| next).fold(0, u64::max);
            let end_before = |rank: usize| {
                let mut earlier = all.iter().filter(|[other, ..]| *other < rank as u64);
                earlier.try_fold(first, |end, &[_, count, _]| end.checked_add(count))
            };
            let (Some(start), Some(end)) = (end_before(world.rank()), end_before(world.size()))
            else {
                let room = "low enough to leave room for the fresh ones below 2^64 - 1";
                return Ok(Err(Error::invalid("the highest id so far", first - 1, room)));
            };
            self.particles.id_ledger.next = end;
            Ok(Ok(start..start + count as u64))
        })?
    }

    /// Gives every rank [`Error::DuplicateId`] with the lowest id that several particles have, if any.
    /// Collective. Each rank sends every other a share of its ids, through the host.
    ///
    /// ```
    /// # use halocline::*;
    /// # let builder = Communicator::builder(World::alone(), &Device::cpu());
    /// # let mut comm = builder.cell(Cell::orthogonal([10.0; 3])).cutoff(1.0).build::<f32>()?;
    /// comm.insert(NewParticles::new(&[4, 7, 7], &[[5.0; 3]; 3]))?;
    /// assert!(matches!(comm.check_ids(), Err(Error::DuplicateId { id: 7, particles: 2 })));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn check_ids(&self) -> Result<()> {
        let world = self.world();
        world.checked(self.particles.idle("check_ids", self.ids().id))?;
        world.collective(Operation::CheckIds, self.name, |call| {
            let mut shares = vec![Vec::new(); world.size()];
            for id in self.read_owned(self.ids())? {
                host_memory::append(&mut shares[judge_of(id, world.size())], &[id])?;
            }
            let mut ids = std::mem::take(&mut shares[world.rank()]);
            let others = (0..world.size()).filter(|&rank| rank != world.rank());
            others.clone().try_for_each(|rank| world.send(call, rank, &shares[rank]))?;
            for rank in others {
                host_memory::append(&mut ids, &world.receive(call, rank)?)?;
            }
            ids.sort_unstable();
            let repeated = ids.chunk_by(u64::eq).find(|run| run.len() > 1);
            let own = Vec::from_iter(repeated.map(|run| [run[0], run.len() as u64]));
            let lowest = world.concatenate(call, own)?.into_iter().min();
            Ok(lowest.map_or(Ok(()), |[id, particles]| Err(Error::DuplicateId { id, particles })))
        })?
    }
}

/// The rank that sees every copy of an id. A hash spreads ids of any stride evenly.
fn judge_of(id: u64, ranks: usize) -> usize {
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(id) % ranks as u64) as usize
}
