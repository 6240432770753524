//! Whether the ghosts of the last rebuild still hold every pair within the cutoff.
//!
//! A pair that was left out was at least cutoff + skin apart. Since then the cell's deformation has
//! scaled that distance by no less than its least singular value, and each particle has moved some
//! way beyond where the cell carried it. No pair is missed while twice the largest such move fits
//! into what is left of the skin.

use halocline_kernels::Real;
use halocline_kernels::engine::skin::FindStrays;
use nalgebra::{Matrix3, Vector3};

use crate::device::{Array, Flag};
use crate::domain::Domain;
use crate::particles::{POSITIONS, Particles};
use crate::{Cell, Device, Result};

pub(crate) struct SkinCheck {
    /// The owned positions at the last rebuild.
    pub snapshot: Array,
    /// The cell at the last rebuild, unless something else has since made the next one due.
    pub cell: Option<Cell>,
    found: Flag,
}

impl SkinCheck {
    pub fn new<R: Real>(device: &Device) -> Result<Self> {
        Ok(Self {
            snapshot: Array::of::<[R; 3]>(device, 1)?,
            cell: None,
            found: Flag::new(device)?,
        })
    }

    /// Whether the skin is used up whatever the particles did. If not, it starts the search for strays.
    pub fn examine<R: Real>(&mut self, domain: &Domain, particles: &Particles) -> Result<bool> {
        let Some(then) = self.cell else { return Ok(true) };
        let (deformation, least_stretch) = if then.vectors() == domain.cell.vectors() {
            (Matrix3::identity(), 1.0)
        } else {
            let Some(inverse) = then.matrix().try_inverse() else { return Ok(true) };
            let deformation = domain.cell.matrix() * inverse;
            (deformation, deformation.singular_values_unordered().min())
        };
        let slack = |cutoff: &f64| least_stretch * domain.skin + (least_stretch - 1.0) * cutoff;
        let limit = domain.cutoffs.iter().map(slack).fold(f64::INFINITY, f64::min) / 2.0;
        if limit < 0.0 {
            return Ok(true);
        }
        let strays = FindStrays::<R> {
            positions: particles.view(POSITIONS),
            at_rebuild: self.snapshot.view(particles.owned, particles.owned),
            deformation: deformation.into(),
            offset: (Vector3::from(domain.cell.origin())
                - deformation * Vector3::from(then.origin()))
            .into(),
            limit,
            found: self.found.view(),
        };
        self.snapshot.device().launch(particles.owned, strays)?;
        Ok(false)
    }

    /// Waits for that search.
    pub fn has_found_strays(&mut self) -> Result<bool> {
        self.found.take()
    }
}
