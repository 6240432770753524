//! Tiles of the mesh, and for each the particles that touch it.
//!
//! Each tile has one linked list for each thread of its block. A particle joins a list with a single
//! atomic swap, so binning is one launch and has no capacity that clustering could exceed. The order
//! in a list varies, but nothing depends on it.

use bytemuck::{Pod, Zeroable};

use super::stencil::{MeshMap, Region, ring};
use crate::thread::{self, Shared};
use crate::{AtomicView, Item, Kernel, Real, View, ViewMut, argument, kernel};

pub const BLOCK_SIZE: u32 = 256;
/// The most points along a tile's edge.
pub const LONGEST_EDGE: u32 = 16;
/// A stencil touches at most two tiles along each axis.
pub const CORNERS: usize = 8;
/// Each has an entry for every corner.
pub const MAX_PARTICLES: usize = i32::MAX as usize / CORNERS;

/// Divides a slab evenly.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tiling {
    count: [u32; 3],
    /// Tiles for each point, in fixed point.
    step: [u32; 3],
}

const STEP_BITS: u32 = 20;

#[inline(always)]
fn start_of(tile: u32, step: u32) -> u32 {
    (tile << STEP_BITS).div_ceil(step)
}

impl Tiling {
    /// Where an axis has several tiles, each has at least half of `edge` points, which must be at
    /// least one less than the order.
    pub fn new(slab: &Region, edge: [u32; 3]) -> Self {
        let count = [0, 1, 2].map(|d| slab.size[d].div_ceil(edge[d]));
        Self { count, step: [0, 1, 2].map(|d| (count[d] << STEP_BITS) / slab.size[d]) }
    }

    /// The lists of all tiles, which are also the items of a launch over them.
    pub fn lists(&self) -> usize {
        self.count.iter().map(|&count| count as usize).product::<usize>() * BLOCK_SIZE as usize
    }

    /// This block's tile, with its points counted from the slab's start.
    #[inline(always)]
    pub(super) fn own_tile(&self, slab: &Region) -> ([u32; 3], [u32; 3]) {
        let (block, [_, along_b, along_c]) = (thread::block_idx_x(), self.count);
        let tile = [block / (along_b * along_c), block / along_c % along_b, block % along_c];
        let start = |d: usize, tile: u32| start_of(tile, self.step[d]).min(slab.size[d]);
        let starts = [0, 1, 2].map(|d| start(d, tile[d]));
        (starts, [0, 1, 2].map(|d| start(d, tile[d] + 1) - starts[d]))
    }
}

kernel! {
    /// Adds each particle to the tiles that it touches. Its corner 0 is the first of those.
    pub struct JoinTiles<'a, R> in "pme" {
        pub positions: View<'a, [R; 3]>,
        pub map: MeshMap,
        pub slab: Region,
        pub tiling: Tiling,
        pub heads: AtomicView<'a, u32>,
        /// The entry after each particle's, for one corner after another.
        pub next: AtomicView<'a, u32>,
    }
}

impl<R: Real> JoinTiles<'_, R> {
    /// The first and the other tile that a stencil touches along an axis, each if there is one.
    #[inline(always)]
    fn touched(&self, axis: usize, position: [R; 3]) -> [Option<u32>; 2] {
        let mut next =
            ring(self.map.along(axis, position).0, self.slab.start[axis], self.map.size[axis]);
        let mut tiles = [None; 2];
        for _ in 0..self.map.order {
            let point = next();
            let tile = Some((point * self.tiling.step[axis]) >> STEP_BITS)
                .filter(|_| point < self.slab.size[axis]);
            tiles = [
                tiles[0].or(tile),
                if tiles[0].is_some() && tile != tiles[0] { tile.or(tiles[1]) } else { tiles[1] },
            ];
        }
        tiles
    }
}

impl<R: Real> Kernel for JoinTiles<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let (row, position) = (item.index(), self.positions.get(item.index()));
        let [along_a, along_b, along_c] = [0, 1, 2].map(|axis| self.touched(axis, position));
        // Neighbouring rows take neighbouring lists, and no stride of rows always takes the same.
        let list = (row as u32)
            .wrapping_add((row as u32 / BLOCK_SIZE).wrapping_mul(0x9e37_79b9) >> 24)
            % BLOCK_SIZE;
        let followers: [Option<u32>; CORNERS] = core::array::from_fn(|corner| {
            let [_, count_b, count_c] = self.tiling.count;
            let tile = (along_a[corner / 4]? * count_b + along_b[corner / 2 % 2]?) * count_c
                + along_c[corner % 2]?;
            let head = tile as usize * BLOCK_SIZE as usize + list as usize;
            Some(self.heads.swap(head, (row * CORNERS + corner + 1) as u32))
        });
        for (corner, follower) in followers.into_iter().enumerate() {
            if let Some(follower) = follower {
                self.next.store_at(corner, row, follower);
            }
        }
    }
}

argument! {
    pub struct Lists<'a> {
        pub tiling: Tiling,
        pub heads: ViewMut<'a, u32>,
        pub next: View<'a, u32>,
        /// Whether this is the step's last walk, which leaves the lists empty.
        pub is_last_use: u32,
    }
}

/// The entries that each thread takes from its list in one round.
const HOPS: u32 = 6;

impl Lists<'_> {
    /// The start of the thread's list, and whether any of the tile's has an entry. The whole block calls it.
    #[inline(always)]
    pub(super) fn open(&self, item: Item) -> (u32, bool) {
        let head = self.heads.get(item);
        if self.is_last_use != 0 && head != 0 {
            self.heads.set(item, 0);
        }
        (head, thread::sync_threads_or(head != 0))
    }

    /// Visits the tile's particles, or only those whose first tile it is, and then waits for the block.
    ///
    /// Lists differ in length, so their entries go through a queue that keeps all threads busy.
    #[inline(always)]
    pub(super) fn visit(&self, mut entry: u32, only_first: bool, visit: impl Fn(usize)) {
        const LENGTH: u32 = HOPS * BLOCK_SIZE;
        let (queue, own) = (Shared::<{ LENGTH + 1 }>::reserve(), thread::thread_idx_x());
        loop {
            if own == 0 {
                queue.set(LENGTH, 0);
            }
            thread::sync_threads();
            let mut hops = 0;
            while entry != 0 && hops < HOPS {
                let (row, corner) = ((entry - 1) / CORNERS as u32, (entry - 1) % CORNERS as u32);
                entry = self.next.get_at(corner as usize, row as usize);
                if corner == 0 || !only_first {
                    queue.set(queue.add(LENGTH, 1), row);
                    hops += 1;
                }
            }
            thread::sync_threads();
            let (mut place, length) = (own, queue.get(LENGTH));
            while place < length {
                visit(queue.get(place) as usize);
                place += BLOCK_SIZE;
            }
            if !thread::sync_threads_or(entry != 0) {
                return;
            }
        }
    }
}

#[test]
fn every_tile_fits_shared_memory_and_is_as_wide_as_a_stencil_needs() {
    for (edge, size) in
        [8, 16].into_iter().flat_map(|edge| (1..=16_384).map(move |size| (edge, size)))
    {
        let Tiling { count: [count, ..], step: [step, ..] } =
            Tiling::new(&Region { size: [size; 3], ..Region::zeroed() }, [edge; 3]);
        let start = |tile: u32| start_of(tile, step).min(size);
        assert_eq!(start(count), size);
        for tile in 0..count {
            let (first, end) = (start(tile), start(tile + 1));
            assert!(
                end - first <= edge && (count == 1 || end - first >= edge / 2),
                "{size} points"
            );
            assert_eq!([first, end - 1].map(|point| (point * step) >> STEP_BITS), [tile; 2]);
        }
    }
}
