//! What a rank works out about its particles before they are spread.

use super::stencil::{MeshMap, after};
use crate::engine::ghosts::Entries;
use crate::{AtomicView, Item, Kernel, Real, View, ViewMut, argument, kernel};

kernel! {
    /// Each item takes every `moments.len()`-th charge, and gives the largest magnitude. Then
    /// come the sums of the charges, their squares and their magnitudes, and how many are not zero.
    pub struct MeasureCharges<'a, R> in "pme" {
        pub charges: View<'a, R>,
        pub moments: ViewMut<'a, [f64; 5]>,
    }
}

impl<R: Real> Kernel for MeasureCharges<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let charges = (item.index()..self.charges.len())
            .step_by(self.moments.len())
            .map(|row| self.charges.get(row).to_f64());
        let add = |[largest, sum, squares, magnitudes, count]: [f64; 5], q: f64| {
            let count = count + f64::from(u8::from(q != 0.0));
            [largest.max(q.abs()), sum + q, squares + q * q, magnitudes + q.abs(), count]
        };
        self.moments.set(item, charges.fold([0.0; 5], add));
    }
}

kernel! {
    /// Sets `found[0]` if a position is not finite. Integers cannot carry that to the energy.
    pub struct FindNonFinite<'a, R> in "pme" {
        pub positions: View<'a, [R; 3]>,
        pub found: AtomicView<'a, u32>,
    }
}

impl<R: Real> Kernel for FindNonFinite<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let [x, y, z] = self.positions.get(item.index()).map(|x| x.to_f64().is_finite());
        if !(x && y && z) {
            self.found.store(0, 1);
        }
    }
}

argument! {
    /// Finds the slabs of a split mesh that a particle touches.
    #[derive(Clone, Copy)]
    pub struct SlabFinder<'a, R> {
        pub positions: View<'a, [R; 3]>,
        pub map: MeshMap,
        /// The slab of each plane across a.
        pub plane_slabs: View<'a, u32>,
    }
}

impl<R: Real> SlabFinder<'_, R> {
    #[inline(always)]
    fn each(&self, row: usize, mut visit: impl FnMut(u32)) {
        let mut plane = self.map.along(0, self.positions.get(row)).0;
        let first = self.plane_slabs.get(plane as usize);
        let mut last = first;
        visit(first);
        for _ in 1..self.map.order {
            plane = after(plane, self.map.size[0]);
            let slab = self.plane_slabs.get(plane as usize);
            if slab != last && slab == first {
                // It has gone all the way round.
                return;
            }
            if slab != core::mem::replace(&mut last, slab) {
                visit(slab);
            }
        }
    }
}

kernel! {
    pub struct CountSlabs<'a, R> in "pme" {
        pub finder: SlabFinder<'a, R>,
        pub counts: ViewMut<'a, u32>,
    }
}

impl<R: Real> Kernel for CountSlabs<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let mut count = 0;
        self.finder.each(item.index(), |_| count += 1);
        self.counts.set(item, count);
    }
}

kernel! {
    pub struct ListSlabs<'a, R> in "pme" {
        pub finder: SlabFinder<'a, R>,
        /// Each slab's place in the order of the routes.
        pub links: View<'a, u32>,
        pub entries: Entries<'a>,
    }
}

impl<R: Real> Kernel for ListSlabs<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let mut add = self.entries.of(item, item.index());
        self.finder.each(item.index(), |slab| add(self.links.get(slab as usize)));
    }
}
