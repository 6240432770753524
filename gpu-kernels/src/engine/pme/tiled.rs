//! Spread and gather on a GPU, with one block for each tile and the tile in shared memory.
//!
//! A block spreads every particle that touches its tile, and alone writes those points. So the mesh
//! needs no global atomics, and no pass to clear it.

use core::array::from_fn;

use super::direct::{Cloud, Gather, from_fixed_point};
use super::stencil::{OUTSIDE, Region};
use super::tiles::{BLOCK_SIZE, LONGEST_EDGE, Lists};
use crate::thread::{self, Shared};
use crate::{Item, Real, ScalarKind, ViewMut, argument, raw};

const TILE_POINTS: u32 = LONGEST_EDGE.pow(3);

/// Visits the thread's share of the points in a box, c fastest.
#[inline(always)]
fn each_point([along_a, along_b, along_c]: [u32; 3], mut visit: impl FnMut([u32; 3], u32)) {
    let split =
        |index: u32| [index / (along_b * along_c), index / along_c % along_b, index % along_c];
    let (mut index, step) = (thread::thread_idx_x(), split(BLOCK_SIZE));
    let [mut a, mut b, mut c] = split(index);
    while a < along_a {
        visit([a, b, c], index);
        let carry = u32::from(c + step[2] >= along_c);
        c = c + step[2] - carry * along_c;
        b += step[1] + carry;
        let carry = u32::from(b >= along_b);
        (a, b, index) = (a + step[0] + carry, b - carry * along_b, index + BLOCK_SIZE);
    }
}

/// A box of the slab, as it lies in shared memory with no gaps.
#[inline(always)]
fn packed(slab: &Region, offset: [u32; 3], size: [u32; 3]) -> Region {
    Region {
        start: [0, 1, 2].map(|d| slab.start[d] + offset[d]),
        size,
        strides: [size[1] * size[2], size[2], 1],
    }
}

/// 64-bit sums, each as `high << 32` plus a signed `low`: only 32-bit atomics are native to shared memory.
#[derive(Clone, Copy)]
struct Sums {
    low: Shared<TILE_POINTS>,
    high: Shared<TILE_POINTS>,
}

impl Sums {
    #[inline(always)]
    fn add<R: Real, const N: usize>(self, line: u32, places: [u32; N], shares: [R; N]) {
        let highs: [u32; N] = from_fn(|k| {
            if places[k] == OUTSIDE {
                return 0;
            }
            let share = shares[k].to_fixed_point();
            let low = share as i32;
            let before = self.low.add((line + places[k]) % TILE_POINTS, low as u32) as i32;
            // What the low word cannot hold of the exact sum. In f32 that is almost always nothing.
            ((share + i64::from(before) - i64::from(before.wrapping_add(low))) >> 32) as u32
        });
        if highs.into_iter().fold(0, |any, high| any | high) != 0 {
            for k in 0..N {
                if highs[k] != 0 {
                    self.high.add(line + places[k], highs[k]);
                }
            }
        }
    }

    #[inline(always)]
    fn get(self, index: u32) -> i64 {
        (i64::from(self.high.get(index) as i32) << 32) + i64::from(self.low.get(index) as i32)
    }
}

argument! {
    /// Writes the whole slab to `mesh`, or if that is empty adds to `sums`.
    pub struct TiledSpread<'a, R> {
        pub cloud: Cloud<'a, R>,
        pub lists: Lists<'a>,
        pub mesh: ViewMut<'a, R>,
        pub sums: ViewMut<'a, i64>,
    }
}

impl<R: Real> TiledSpread<'_, R> {
    #[inline(always)]
    pub(super) fn run<const N: usize>(&self, item: Item) {
        let (sums, cloud) = (Sums { low: Shared::reserve(), high: Shared::reserve() }, &self.cloud);
        let (head, has_particles) = self.lists.open(item);
        if !has_particles && self.mesh.is_empty() {
            return;
        }
        let (offset, size) = self.lists.tiling.own_tile(&cloud.slab);
        let (tile, mut index) = (packed(&cloud.slab, offset, size), thread::thread_idx_x());
        while index < size[0] * size[1] * size[2] {
            sums.low.set(index, 0);
            sums.high.set(index, 0);
            index += BLOCK_SIZE;
        }
        self.lists.visit(head, false, |row| {
            let stencil = cloud.stencil::<N>(row, &tile);
            stencil.spread(cloud.charge(row), |line, shares| {
                sums.add(line, stencil.places[2], shares)
            });
        });

        let unit = 1.0 / cloud.factor;
        each_point(size, |point, index| {
            let [a, b, c] = [0, 1, 2].map(|d| (offset[d] + point[d]) * cloud.slab.strides[d]);
            // SAFETY: each point is in one tile, and there one thread has it.
            let (point, sum) = (unsafe { raw::item((a + b + c) as usize) }, sums.get(index));
            if !self.mesh.is_empty() {
                self.mesh.set(point, from_fixed_point(sum, unit));
            } else if sum != 0 {
                self.sums.set(point, self.sums.get(point) + sum);
            }
        });
    }
}

/// The shared memory of a tile with the points that its particles reach beyond it, in words.
const GATHER_WORDS: u32 = 8192;

/// Whether [`TiledGather`] has room for tiles of [`LONGEST_EDGE`].
pub const fn can_gather_tiles<R: Real>(order: usize) -> bool {
    matches!(R::KIND, ScalarKind::F32) && (LONGEST_EDGE + order as u32 - 1).pow(3) <= GATHER_WORDS
}

argument! {
    /// Each particle must touch the slab.
    pub struct TiledGather<'a, R> {
        pub gather: Gather<'a, R>,
        pub lists: Lists<'a>,
    }
}

impl<R: Real> TiledGather<'_, R> {
    #[inline(always)]
    pub(super) fn run<const N: usize>(&self, item: Item) {
        assert!(can_gather_tiles::<R>(N));
        let (values, Gather { cloud, mesh, .. }) =
            (Shared::<GATHER_WORDS>::reserve(), &self.gather);
        let (head, has_particles) = self.lists.open(item);
        if !has_particles {
            return;
        }
        let (offset, size) = self.lists.tiling.own_tile(&cloud.slab);
        let tile = packed(
            &cloud.slab,
            offset,
            [0, 1, 2].map(|d| cloud.map.size[d].min(size[d] + N as u32 - 1)),
        );
        each_point(tile.size, |point, index| {
            let wrapped = |d: usize, at: u32| {
                if at < cloud.map.size[d] { at } else { at - cloud.map.size[d] }
            };
            let [a, b, c] = [0, 1, 2].map(|d| wrapped(d, offset[d] + point[d]));
            // Another rank has the other planes, and adds their part of the force.
            if a < cloud.slab.size[0] {
                let value =
                    mesh.get((a * cloud.slab.strides[0] + b * cloud.slab.strides[1] + c) as usize);
                values.set(index, (value.to_f64() as f32).to_bits());
            } else {
                values.set(index, 0);
            }
        });
        self.lists.visit(head, true, |row| {
            let value =
                |index| R::from_f64(f32::from_bits(values.get(index % GATHER_WORDS)).into());
            // SAFETY: each particle has one first tile, and there one thread has it.
            self.gather.write_force(
                unsafe { raw::item(row) },
                cloud.stencil::<N>(row, &tile).gradient(value),
            );
        });
    }
}
