//! Sums over rows, in `f64` and in an order that depends only on their number.

use halocline_kernels::engine::sum::FoldRows;
use halocline_kernels::{Real, View};

use super::{Buffer, Device};
use crate::Result;

/// The rows that each level folds into one.
const FOLD: usize = 64;

pub(crate) struct Summer {
    levels: [Buffer<f64>; 2],
}

impl Summer {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { levels: [Buffer::new(device, 0)?, Buffer::new(device, 0)?] })
    }

    /// The sum of each element over all rows. It waits for the device.
    pub fn sum<R: Real>(&mut self, values: View<R>) -> Result<Vec<f64>> {
        let width = values.width();
        fold(values, &mut self.levels[0])?;
        while self.levels[0].len() > width {
            let [from, to] = &mut self.levels;
            fold(from.view().reshaped(from.len() / width), to)?;
            self.levels.swap(0, 1);
        }
        self.levels[0].read()
    }
}

fn fold<R: Real>(values: View<R>, sums: &mut Buffer<f64>) -> Result<()> {
    let items = values.len().div_ceil(FOLD).max(1) * values.width();
    let device = sums.device().clone();
    device.launch(items, FoldRows { values, sums: sums.renew(items)? })
}
