//! The test of how far particles have moved since the last rebuild.

use crate::frame::{combine, dot};
use crate::{AtomicView, Item, Kernel, Real, View, kernel};

kernel! {
    /// Sets `found[0]` if a particle is not within `limit` of where the cell has carried it.
    pub struct FindStrays<'a, R> in "measure" {
        pub positions: View<'a, [R; 3]>,
        pub at_rebuild: View<'a, [R; 3]>,
        /// The cell carries `x` to `offset + x * deformation`.
        pub deformation: [[f64; 3]; 3],
        pub offset: [f64; 3],
        pub limit: f64,
        pub found: AtomicView<'a, u32>,
    }
}

impl<R: Real> Kernel for FindStrays<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let now = self.positions.get(item.index()).map(R::to_f64);
        let then = self.at_rebuild.get(item.index()).map(R::to_f64);
        let moved =
            [0, 1, 2].map(|d| now[d] - self.offset[d] - combine(&self.deformation, then, d));
        // NaN fails this test, so that the rebuild gets to report it.
        let within = dot(moved, moved) <= self.limit * self.limit;
        if !within {
            self.found.store(0, 1);
        }
    }
}
