//! Adding particles, and redistributing them.

use halocline_kernels::Real;

use super::Communicator;
use crate::migration::Rebuild;
use crate::world::Operation;
use crate::{BinSort, NewParticles, Result};

impl<R: Real> Communicator<R> {
    /// Adds particles on this rank, wherever they lie. The next rebuild takes them to their owners;
    /// until then this rank has no ghosts. Not collective.
    pub fn insert(&mut self, particles: NewParticles<R>) -> Result<()> {
        let given = self.particles.check_insertion(&particles)?;
        (self.has_plan, self.skin.cell) = (false, None);
        self.particles.insert(particles.len(), &given)
    }

    /// Whether a pair within the cutoff could be missing, on any rank, unless a rebuild comes first.
    ///
    /// That is so once a particle has moved half the skin, less what the cell's deformation has used
    /// up of it, and after an insertion or a change of settings. Collective; it waits for the device.
    pub fn needs_rebuild(&mut self) -> Result<bool> {
        let world = self.transport.world.clone();
        world.collective(Operation::NeedsRebuild, self.name, |call| {
            let is_certain = self.skin.examine::<R>(&self.domain, &self.particles)?;
            self.transport.await_stream(call, self.device())?;
            let [is_due] = world.any(call, [is_certain || self.skin.has_found_strays()?])?;
            Ok(is_due)
        })
    }

    /// Wraps the particles into the cell, moves them to their owners over any distance, sorts them
    /// in space and chooses their ghosts. Collective.
    ///
    /// Ghosts then have their positions, ids, image counts and [ghost fields](Self::add_ghost_field).
    /// Their other fields, and all rows of scratch fields, hold arbitrary values.
    ///
    /// If any particle is invalid, every rank gets an error that names it, and nothing has changed.
    pub fn rebuild(&mut self) -> Result<()> {
        let world = self.transport.world.clone();
        world.checked(self.particles.check_idle("rebuild"))?;
        world.collective(Operation::Rebuild, self.name, |call| {
            self.transport.await_stream(call, self.device())?;
            let held_before = self.particles.local;
            let mut rebuild = Rebuild {
                call,
                domain: &self.domain,
                neighbourhood: self.domain.neighbourhood(),
                transport: &mut self.transport,
                particles: &mut self.particles,
                sort: &mut self.sort,
            };
            // Stays false if this is cut short, even by a panic.
            let had_plan = std::mem::take(&mut self.has_plan);
            if let Err(invalid) = self.migration.run::<R>(&mut rebuild, &mut self.skin.snapshot)? {
                self.has_plan = had_plan;
                return Ok(Err(invalid));
            }
            self.halo.rebuild::<R>(&mut rebuild)?;
            (self.has_plan, self.skin.cell) = (true, Some(self.domain.cell));
            self.trim(held_before).map(Ok)
        })?
    }

    /// Gives memory back once the rank holds far fewer particles than it did, as after it has handed
    /// out all that it read from a file.
    fn trim(&mut self, held_before: usize) -> Result<()> {
        const NOT_WORTH_IT: usize = 16_384;
        self.most_rows = self.most_rows.max(held_before);
        if self.most_rows > NOT_WORTH_IT.max(3 * self.particles.local) {
            self.most_rows = 0;
            self.sort = BinSort::new(&self.transport.device)?;
            self.skin.snapshot.trim()?;
            self.particles.trim()?;
            self.halo.trim()?;
        }
        Ok(())
    }
}
