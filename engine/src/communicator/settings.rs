//! Settings that may change during a run.

use std::fmt::Debug;

use halocline_kernels::Real;

use super::Communicator;
use crate::domain::Domain;
use crate::particles::Role;
use crate::world::Operation;
use crate::{Cell, Field, Grid, Result};

/// These calls are collective, and take the same values on every rank. All but
/// [`set_cell`](Self::set_cell) reach the particles at the next rebuild, and make it due.
impl<R: Real> Communicator<R> {
    /// Changes the cell, as a barostat does. Forwards use it at once, and
    /// [`needs_rebuild`](Self::needs_rebuild) counts the deformation. No particle is moved.
    pub fn set_cell(&mut self, cell: Cell) -> Result<()> {
        let is_same_kind = cell.periodic() == self.domain.cell.periodic();
        let at_rebuild = self.skin.cell.filter(|_| is_same_kind);
        self.change("the cell", &cell, |domain| {
            domain.cell = cell;
            Ok(())
        })?;
        self.skin.cell = at_rebuild;
        Ok(())
    }

    /// Moves the cuts between domains. They must leave one domain for each rank. The grid and the
    /// bounds show them at once.
    pub fn set_cuts(&mut self, cuts: [Vec<f64>; 3]) -> Result<()> {
        let ranks = self.world().size();
        self.change("the cuts", &cuts, |domain| {
            domain.grid = Grid::with_cuts(cuts.clone(), &domain.cell, ranks)?;
            Ok(())
        })
    }

    /// Sets one cutoff for all particles.
    pub fn set_cutoff(&mut self, cutoff: f64) -> Result<()> {
        self.change("the cutoff", &cutoff, |domain| {
            (domain.cutoffs, domain.types) = (vec![cutoff], None);
            Ok(())
        })
    }

    /// Sends each particle as far as its own type's cutoff, plus the skin. So a type's cutoff is the
    /// longest distance at which any particle needs one of that type. `types` counts from 0.
    pub fn set_cutoffs_by_type(&mut self, types: Field<u32>, cutoffs: &[f64]) -> Result<()> {
        let column = self.world().checked(self.selector("set_cutoffs_by_type", types))?;
        self.change("the cutoffs by type", &(types, cutoffs), |domain| {
            (domain.cutoffs, domain.types) = (cutoffs.to_vec(), Some(column));
            Ok(())
        })
    }

    /// Sets how much farther than the cutoff ghosts are sent.
    pub fn set_skin(&mut self, skin: f64) -> Result<()> {
        self.change("the skin", &skin, |domain| {
            domain.skin = skin;
            Ok(())
        })
    }

    /// With a field and a mask, only particles whose value has a bit of the mask become ghosts. With
    /// `None`, all may.
    pub fn set_ghost_group(&mut self, group: Option<(Field<u32>, u32)>) -> Result<()> {
        let column = self
            .world()
            .checked(group.map(|(field, _)| self.selector("set_ghost_group", field)).transpose())?;
        self.change("the ghost group", &group, |domain| {
            domain.group = column.zip(group.map(|(_, mask)| mask));
            Ok(())
        })
    }

    /// The column of a field that ghosts can be chosen by.
    fn selector(&self, operation: &'static str, field: Field<u32>) -> Result<usize> {
        let index = self.particles.index(field.id)?;
        let column = &self.particles.columns[index];
        if column.role == Role::Scratch || column.array.row_bytes() != size_of::<u32>() {
            return Err(
                column.refusal(operation, "it must move with its particle, and have a width of 1")
            );
        }
        Ok(index)
    }

    fn change(
        &mut self,
        name: &str,
        value: &dyn Debug,
        apply: impl FnOnce(&mut Domain) -> Result<()>,
    ) -> Result<()> {
        self.world()
            .agree(Operation::Configure, &[(name, value), ("the communicator", &self.name)])?;
        let mut domain = self.domain.clone();
        apply(&mut domain)?;
        domain.validate()?;
        (self.domain, self.skin.cell) = (domain, None);
        Ok(())
    }
}
