//! Work of a chosen length, for an exchange to hide behind.

use halocline_kernels::{Item, Kernel, ViewMut, kernel};

kernel! {
    /// Steps each item's random number generator, `rounds` times.
    pub struct Churn<'a> {
        pub states: ViewMut<'a, u32>,
        pub rounds: u32,
    }
}

impl Kernel for Churn<'_> {
    #[inline]
    fn run(&self, item: Item) {
        let step = |state: u32, round| {
            (state ^ (state >> 15)).wrapping_mul(0x2c1b_3c6d).wrapping_add(round)
        };
        self.states.set(item, (0..self.rounds).fold(self.states.get(item), step));
    }
}
