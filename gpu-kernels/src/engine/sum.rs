//! One level of a sum in fixed order.

use crate::{Item, Kernel, Real, View, ViewMut, kernel};

kernel! {
    /// Folds `values` onto fewer rows of the same width, with one item for each element of those.
    pub struct FoldRows<'a, R> in "measure" {
        pub values: View<'a, R>,
        pub sums: ViewMut<'a, f64>,
    }
}

impl<R: Real> Kernel for FoldRows<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let width = self.values.width();
        let rows = (item.index() / width..self.values.len()).step_by(self.sums.len() / width);
        let column = item.index() % width;
        let sum = rows.fold(0.0, |sum, row| sum + self.values.get_at(row, column).to_f64());
        self.sums.set(item, sum);
    }
}
