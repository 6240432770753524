//! Spread and gather with one item for each particle, straight to and from the mesh.

use super::stencil::{MeshMap, OUTSIDE, Region, Stencil};
use crate::{AtomicView, Item, Kernel, Real, ScalarKind, View, ViewMut, argument, kernel};

argument! {
    /// The particles of one charge state, and a rank's planes of the mesh.
    #[derive(Clone, Copy)]
    pub struct Cloud<'a, R> {
        pub positions: View<'a, [R; 3]>,
        pub charges: View<'a, R>,
        /// What each charge is multiplied by: the fixed-point scale, or the state's weight.
        pub factor: f64,
        pub map: MeshMap,
        pub slab: Region,
    }
}

impl<R: Real> Cloud<'_, R> {
    #[inline(always)]
    pub(super) fn charge(&self, row: usize) -> R {
        R::from_f64(self.charges.get(row).to_f64() * self.factor)
    }

    #[inline(always)]
    pub(super) fn stencil<const N: usize>(&self, row: usize, region: &Region) -> Stencil<R, N> {
        Stencil::new(&self.map, region, self.positions.get(row))
    }
}

/// The fraction bits that the largest charge may have. In `f32` each share must fit 32 bits, and
/// their sum should seldom leave them.
pub const fn fraction_bits<R: Real>() -> i32 {
    if matches!(R::KIND, ScalarKind::F32) { 28 } else { 52 }
}

argument! {
    pub struct Spread<'a, R> {
        pub cloud: Cloud<'a, R>,
        pub sums: AtomicView<'a, i64>,
    }
}

impl<R: Real> Spread<'_, R> {
    #[inline(always)]
    pub(super) fn run<const N: usize>(&self, item: Item) {
        let stencil = self.cloud.stencil::<N>(item.index(), &self.cloud.slab);
        stencil.spread(self.cloud.charge(item.index()), |line, shares| {
            for (place, share) in
                stencil.places[2].into_iter().zip(shares).filter(|&(place, _)| place != OUTSIDE)
            {
                self.sums.add((line + place) as usize, share.to_fixed_point());
            }
        });
    }
}

kernel! {
    /// Turns fixed-point sums into the mesh, and clears them for the next step.
    pub struct ReleaseSums<'a, R> in "pme" {
        pub sums: ViewMut<'a, i64>,
        pub unit: f64,
        pub mesh: ViewMut<'a, R>,
    }
}

/// Rounds once, since `unit` is a power of two.
#[inline(always)]
pub(super) fn from_fixed_point<R: Real>(sum: i64, unit: f64) -> R {
    R::from_f64(sum as f64 * unit)
}

impl<R: Real> Kernel for ReleaseSums<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        self.mesh.set(item, from_fixed_point(self.sums.get(item), self.unit));
        self.sums.set(item, 0);
    }
}

argument! {
    pub struct Gather<'a, R> {
        pub cloud: Cloud<'a, R>,
        pub mesh: View<'a, R>,
        /// Whether the forces are added to those of another state.
        pub accumulates: u32,
        pub forces: ViewMut<'a, [R; 3]>,
    }
}

impl<R: Real> Gather<'_, R> {
    #[inline(always)]
    pub(super) fn run<const N: usize>(&self, item: Item) {
        let stencil = self.cloud.stencil::<N>(item.index(), &self.cloud.slab);
        self.write_force(item, stencil.gradient(|index| self.mesh.get(index as usize)));
    }

    #[inline(always)]
    pub(super) fn write_force(&self, item: Item, gradient: [R; 3]) {
        let force = self.cloud.map.force(self.cloud.charge(item.index()), gradient);
        let earlier = if self.accumulates == 0 { [R::ZERO; 3] } else { self.forces.get(item) };
        self.forces.set(item, [0, 1, 2].map(|d| earlier[d] + force[d]));
    }
}
