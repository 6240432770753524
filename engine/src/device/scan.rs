//! Exclusive prefix sums.

use halocline_kernels::engine::scan::{BLOCK_SIZE, ScanTiles, SumTiles, TILE};
use halocline_kernels::{View, ViewMut};

use super::{Buffer, Device};
use crate::Result;

/// Turns counts into the start of each item's output.
pub(crate) struct Scanner {
    counts: Buffer<u32>,
    starts: Buffer<u32>,
    tile_totals: Buffer<u32>,
}

impl Scanner {
    pub fn new(device: &Device) -> Result<Self> {
        let empty = || Buffer::new(device, 0);
        Ok(Self { counts: empty()?, starts: empty()?, tile_totals: empty()? })
    }

    /// Room for the counts of `items` items.
    pub fn counts(&mut self, items: usize) -> Result<ViewMut<'_, u32>> {
        self.counts.renew(items)
    }

    /// Scans the counts, and waits for their total. Sums stop at `u32::MAX`.
    pub fn scan(&mut self) -> Result<u32> {
        let items = self.counts.len();
        self.starts.renew(items + 1)?;
        if self.counts.device().is_cpu() {
            self.scan_on_cpu()
        } else {
            self.scan_on_gpu()?
        };
        self.starts.read_one(items)
    }

    pub fn starts(&self) -> View<'_, u32> {
        self.starts.view()
    }

    fn scan_on_cpu(&mut self) {
        let mut sum = 0u32;
        let counts = self.counts.on_host().iter().chain(&[0]);
        for (start, count) in self.starts.on_host().iter_mut().zip(counts) {
            *start = sum;
            sum = sum.saturating_add(*count);
        }
    }

    fn scan_on_gpu(&mut self) -> Result<()> {
        let (device, values) = (self.counts.device(), self.counts.view());
        let tiles = self.starts.len().div_ceil(TILE);
        // No tile needs the total of the last.
        let totals = self.tile_totals.renew(tiles - 1)?.atomic();
        device.launch((tiles - 1) * BLOCK_SIZE as usize, SumTiles { values, totals })?;
        let (totals, sums) = (self.tile_totals.view(), self.starts.view_mut().atomic());
        device.launch(tiles * BLOCK_SIZE as usize, ScanTiles { values, totals, sums })
    }
}
