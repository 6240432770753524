//! The mesh points that one particle touches, and their weights.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};

use crate::frame::dot;
use crate::{Real, thread};

/// Takes positions to the mesh.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct MeshMap {
    pub origin: [f64; 3],
    /// Without 2π: a position's product with each is a fractional coordinate.
    pub reciprocal: [[f64; 3]; 3],
    pub size: [u32; 3],
    pub order: u32,
}

impl MeshMap {
    /// The stencil's first point along an axis, and how far the particle is past it, from 0 to 1.
    /// That distance is NaN if the position is not finite.
    #[inline(always)]
    pub fn along<R: Real>(&self, axis: usize, position: [R; 3]) -> (u32, R) {
        let s =
            dot([0, 1, 2].map(|d| position[d].to_f64() - self.origin[d]), self.reciprocal[axis]);
        let u = (s - Real::floor(s)) * f64::from(self.size[axis]);
        let first = u as u32;
        (if first < self.size[axis] { first } else { 0 }, R::from_f64(u - f64::from(first)))
    }

    /// The force on a charge, from the derivatives of the potential with respect to mesh coordinates.
    #[inline(always)]
    pub fn force<R: Real>(&self, charge: R, gradient: [R; 3]) -> [R; 3] {
        let step = |axis: usize, d: usize| {
            R::from_f64(f64::from(self.size[axis]) * self.reciprocal[axis][d])
        };
        [0, 1, 2].map(|d| {
            -charge
                * (gradient[0] * step(0, d) + gradient[1] * step(1, d) + gradient[2] * step(2, d))
        })
    }
}

/// A cardinal B-spline at `N` points. Weight `k` belongs to the point `k` above the first.
#[derive(Clone, Copy, Debug)]
pub struct Spline<R, const N: usize> {
    pub weights: [R; N],
    pub derivatives: [R; N],
}

impl<R: Real, const N: usize> Spline<R, N> {
    #[inline(always)]
    pub fn at(past_first: R) -> Self {
        let number = |n: usize| R::from_f64(n as f64);
        let below = |weights: [R; N], k: usize| if k == 0 { R::ZERO } else { weights[k - 1] };
        // The recursion of Cox and de Boor, from one order to the next.
        let raise = |lower: [R; N], order: usize| {
            let scale = R::from_f64(1.0 / (order - 1) as f64);
            from_fn(|k| {
                let rising = || (past_first + number(order - 1 - k)) * below(lower, k);
                let falling = || (number(k + 1) - past_first) * lower[k];
                match k {
                    0 => scale * falling(),
                    _ if k + 1 < order => scale * (rising() + falling()),
                    _ if k + 1 == order => scale * rising(),
                    _ => R::ZERO,
                }
            })
        };
        let lower = (2..N).fold(from_fn(|k| if k == 0 { R::ONE } else { R::ZERO }), raise);
        Self { weights: raise(lower, N), derivatives: from_fn(|k| below(lower, k) - lower[k]) }
    }
}

/// A box of mesh points in memory, which may run over the periodic boundary.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    pub start: [u32; 3],
    /// At most the mesh's.
    pub size: [u32; 3],
    pub strides: [u32; 3],
}

/// The place of a point that is not in the region.
pub const OUTSIDE: u32 = u32::MAX;

/// `first`, and the points after it, counted from `start` on a ring of `size` points.
#[inline(always)]
pub(super) fn ring(first: u32, start: u32, size: u32) -> impl FnMut() -> u32 {
    let mut next = if first >= start { first - start } else { first + size - start };
    move || {
        let point = next;
        next = if point + 1 == size { 0 } else { point + 1 };
        point
    }
}

/// Along each axis, a particle's spline and what each of its points adds to an index in a region.
#[derive(Clone, Copy, Debug)]
pub struct Stencil<R, const N: usize> {
    pub splines: [Spline<R, N>; 3],
    pub places: [[u32; N]; 3],
}

/// Moves each element one down. A loop that does so needs no variable index, and can thus keep its
/// array in a GPU's registers without being unrolled.
#[inline(always)]
fn advance<T: Copy, const N: usize>(array: &mut [T; N]) -> T {
    let all = *array;
    *array = from_fn(|k| all[(k + 1) % N]);
    all[0]
}

impl<R: Real, const N: usize> Stencil<R, N> {
    #[inline(always)]
    pub fn new(map: &MeshMap, region: &Region, position: [R; 3]) -> Self {
        let along = |axis: usize| {
            let (first, past_first) = map.along(axis, position);
            let mut next = ring(first, region.start[axis], map.size[axis]);
            let place = |point| {
                if point < region.size[axis] { point * region.strides[axis] } else { OUTSIDE }
            };
            (Spline::at(past_first), from_fn(|_| place(next())))
        };
        let (a, b, c) = (along(0), along(1), along(2));
        Self { splines: [a.0, b.0, c.0], places: [a.1, b.1, c.1] }
    }

    /// Hands each line along c that is in the region to `add`: its index, and each point's share of
    /// `charge`. The points' own places are `self.places[2]`.
    #[inline(always)]
    pub fn spread(&self, charge: R, mut add: impl FnMut(u32, [R; N])) {
        let (mut places_a, mut weights_a) = (self.places[0], self.splines[0].weights);
        for _ in 0..thread::rolled(N) {
            let (a, plane) = (advance(&mut places_a), charge * advance(&mut weights_a));
            for k in 0..N {
                let (b, line) = (self.places[1][k], plane * self.splines[1].weights[k]);
                if a != OUTSIDE && b != OUTSIDE {
                    add(a + b, self.splines[2].weights.map(|weight| line * weight));
                }
            }
        }
    }

    /// The derivatives, with respect to mesh coordinates, of what the region's points interpolate.
    #[inline(always)]
    pub fn gradient(&self, value: impl Fn(u32) -> R) -> [R; 3] {
        // A point outside is read elsewhere, and has no weight.
        let along = |axis: usize| {
            let (Spline { weights, derivatives }, places) = (self.splines[axis], self.places[axis]);
            let within = |values: [R; N]| {
                from_fn(|k| if places[k] == OUTSIDE { R::ZERO } else { values[k] })
            };
            let spline =
                Spline::<R, N> { weights: within(weights), derivatives: within(derivatives) };
            (spline, places.map(|place| if place == OUTSIDE { 0 } else { place }))
        };
        let ((mut along_a, mut places_a), (along_b, places_b), (along_c, places_c)) =
            (along(0), along(1), along(2));
        let mut gradient = [R::ZERO; 3];
        for _ in 0..thread::rolled(N) {
            let a = advance(&mut places_a);
            let (mut plane, mut plane_by_b, mut plane_by_c) = (R::ZERO, R::ZERO, R::ZERO);
            for (j, b) in places_b.into_iter().enumerate() {
                let (mut line, mut line_by_c) = (R::ZERO, R::ZERO);
                for (k, c) in places_c.into_iter().enumerate() {
                    let value = value(a + b + c);
                    line = value.times_plus(along_c.weights[k], line);
                    line_by_c = value.times_plus(along_c.derivatives[k], line_by_c);
                }
                plane = line.times_plus(along_b.weights[j], plane);
                plane_by_b = line.times_plus(along_b.derivatives[j], plane_by_b);
                plane_by_c = line_by_c.times_plus(along_b.weights[j], plane_by_c);
            }
            let (weight, derivative) =
                (advance(&mut along_a.weights), advance(&mut along_a.derivatives));
            let terms = [plane * derivative, plane_by_b * weight, plane_by_c * weight];
            gradient = [0, 1, 2].map(|d| gradient[d] + terms[d]);
        }
        gradient
    }
}
