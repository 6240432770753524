//! An exclusive prefix sum on a GPU, in two launches. Sums stop at `u32::MAX`.

use crate::thread::{self, Shared, WARP_SIZE};
use crate::{AtomicView, Item, Kernel, View, kernel};

pub const BLOCK_SIZE: u32 = 512;
pub(super) const WARPS: u32 = BLOCK_SIZE / WARP_SIZE;
const PER_THREAD: usize = 4;

/// The values that one block scans.
pub const TILE: usize = BLOCK_SIZE as usize * PER_THREAD;

/// The sum of `value` over the block's lower threads, and over all of them.
#[inline(always)]
pub(super) fn block_scan(value: u32, warp_totals: Shared<WARPS>) -> (u32, u32) {
    let (warp, lane) = (thread::thread_idx_x() / WARP_SIZE, thread::thread_idx_x() % WARP_SIZE);
    let mut inclusive = value;
    for distance in [1, 2, 4, 8, 16] {
        let lower = thread::warp_shuffle_up(inclusive, distance);
        inclusive = inclusive.saturating_add(if lane >= distance { lower } else { 0 });
    }
    let lower = thread::warp_shuffle_up(inclusive, 1);
    if lane == WARP_SIZE - 1 {
        warp_totals.set(warp, inclusive);
    }
    thread::sync_threads();
    let (mut before, mut total) = (if lane > 0 { lower } else { 0 }, 0u32);
    for other in 0..WARPS {
        let sum = warp_totals.get(other);
        before = before.saturating_add(if other < warp { sum } else { 0 });
        total = total.saturating_add(sum);
    }
    // The next call writes the totals again.
    thread::sync_threads();
    (before, total)
}

#[inline(always)]
fn load_own(values: View<u32>, item: Item) -> ([u32; PER_THREAD], u32) {
    let own: [u32; PER_THREAD] = core::array::from_fn(|k| {
        let at = item.index() * PER_THREAD + k;
        if at < values.len() { values.get(at) } else { 0 }
    });
    (own, own.into_iter().fold(0, u32::saturating_add))
}

kernel! {
    /// One block for each tile.
    pub struct SumTiles<'a> in "order" {
        pub values: View<'a, u32>,
        pub totals: AtomicView<'a, u32>,
    }
}

impl Kernel for SumTiles<'_> {
    const BLOCK_SIZE: u32 = BLOCK_SIZE;

    #[inline(always)]
    fn run(&self, item: Item) {
        let (_, total) = block_scan(load_own(self.values, item).1, Shared::reserve());
        if thread::thread_idx_x() == 0 {
            self.totals.store(thread::block_idx_x() as usize, total);
        }
    }
}

kernel! {
    /// One block for each tile. `totals` may be empty if there is only one.
    pub struct ScanTiles<'a> in "order" {
        pub values: View<'a, u32>,
        pub totals: View<'a, u32>,
        pub sums: AtomicView<'a, u32>,
    }
}

impl Kernel for ScanTiles<'_> {
    const BLOCK_SIZE: u32 = BLOCK_SIZE;

    #[inline(always)]
    fn run(&self, item: Item) {
        let warp_totals = Shared::reserve();
        let (own, own_total) = load_own(self.values, item);
        let earlier_tiles = (thread::thread_idx_x()..thread::block_idx_x())
            .step_by(BLOCK_SIZE as usize)
            .fold(0u32, |sum, tile| sum.saturating_add(self.totals.get(tile as usize)));
        let tile_start = block_scan(earlier_tiles, warp_totals).1;
        let mut sum = tile_start.saturating_add(block_scan(own_total, warp_totals).0);
        for (k, value) in own.into_iter().enumerate() {
            let at = item.index() * PER_THREAD + k;
            if at < self.sums.len() {
                self.sums.store(at, sum);
            }
            sum = sum.saturating_add(value);
        }
    }
}
