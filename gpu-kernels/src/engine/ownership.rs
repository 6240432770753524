//! Wrapping, and the one function that decides which rank owns a particle.

use bytemuck::{Pod, Zeroable};

use crate::{AtomicView, Frame, Item, Kernel, Real, View, ViewMut, argument, kernel};

/// The largest image count. Twice it, less a ghost's shift, still fits an `i32`.
pub const MAX_IMAGE: i32 = 1_000_000_000;

argument! {
    /// Parallel planes across each of the three axes, in fractional coordinates. They divide an
    /// axis into slabs, of which the first and the last have no outer bound.
    #[derive(Clone, Copy)]
    pub struct Slabs<'a> {
        pub planes: View<'a, f64>,
        /// For each axis, the index of its first plane.
        pub first_plane: [u32; 3],
        pub count: [u32; 3],
        /// The slab of this rank's domain.
        pub home: [u32; 3],
    }
}

impl Slabs<'_> {
    /// Walks from home, down while `is_below` the next plane and up while `is_above` it. Returns
    /// the two slabs where that ends.
    #[inline(always)]
    pub(super) fn walk(
        &self,
        axis: usize,
        is_below: impl Fn(f64) -> bool,
        is_above: impl Fn(f64) -> bool,
    ) -> (u32, u32) {
        let plane_above = |slab: u32| self.planes.get((self.first_plane[axis] + slab) as usize);
        let (mut low, mut high) = (self.home[axis], self.home[axis]);
        while low > 0 && is_below(plane_above(low - 1)) {
            low -= 1;
        }
        while high + 1 < self.count[axis] && is_above(plane_above(high)) {
            high += 1;
        }
        (low, high)
    }
}

/// `a == b`, without the call to `memcmp` that a GPU does not have.
#[inline(always)]
fn same<T: PartialEq>(a: [T; 3], b: [T; 3]) -> bool {
    (a[0] == b[0]) & (a[1] == b[1]) & (a[2] == b[2])
}

/// A particle inside the cell, to within the rounding of its position.
#[derive(Clone, Copy)]
pub struct Wrapped<R> {
    pub position: [R; 3],
    pub image: [i32; 3],
    pub fractional: [f64; 3],
}

/// Which axes are periodic: bit 0 for a, and so on.
pub type PeriodicAxes = u32;

/// Brings a particle into the cell. Fails if it is not finite, or too many periods away.
#[inline(always)]
pub fn wrap<R: Real>(
    frame: &Frame,
    periodic: PeriodicAxes,
    position: [R; 3],
    image: [i32; 3],
) -> Option<Wrapped<R>> {
    let fractional = frame.fractional(position);
    let periods = [0, 1, 2].map(|d| {
        let outside = periodic >> d & 1 == 1 && !(0.0..1.0).contains(&fractional[d]);
        if outside { Real::floor(fractional[d]) } else { 0.0 }
    });
    let total = [0, 1, 2].map(|d| f64::from(image[d]) + periods[d]);
    let fits = |d: usize| {
        let limit = f64::from(MAX_IMAGE);
        fractional[d].is_finite() && total[d].abs() <= limit && periods[d].abs() <= limit
    };
    if !(fits(0) && fits(1) && fits(2)) {
        return None;
    }
    if periods[0] == 0.0 && periods[1] == 0.0 && periods[2] == 0.0 {
        return Some(Wrapped { position, image, fractional });
    }
    let position = frame.shifted(position, periods.map(|n| -n as i32));
    // The owner follows from the position as it is stored, not from what it was before rounding.
    let fractional = frame.fractional(position);
    Some(Wrapped { position, image: total.map(|n| n as i32), fractional })
}

argument! {
    /// The cell and its rank grid.
    #[derive(Clone, Copy)]
    pub struct Domains<'a> {
        pub frame: Frame,
        pub periodic: PeriodicAxes,
        /// The inner cuts.
        pub cuts: Slabs<'a>,
    }
}

impl Domains<'_> {
    /// The grid cell with `lower cut <= s < upper cut`, or else the one at that edge.
    #[inline(always)]
    fn owner(&self, s: [f64; 3]) -> [u32; 3] {
        let along = |d: usize| {
            let (low, high) = self.cuts.walk(d, |cut| s[d] < cut, |cut| s[d] >= cut);
            low + high - self.cuts.home[d]
        };
        [along(0), along(1), along(2)]
    }
}

/// A box of grid cells, which may run over the periodic boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub first: [u32; 3],
    pub count: [u32; 3],
}

impl Window {
    /// The number of cells, which is also the index of everything outside.
    #[inline(always)]
    pub fn cells(&self) -> u32 {
        self.count[0] * self.count[1] * self.count[2]
    }

    /// The index of particles that keep their owner. It is the last, so that they sort to the end.
    #[inline(always)]
    pub fn staying(&self) -> u32 {
        self.cells() + 1
    }

    #[inline(always)]
    fn index(&self, cell: [u32; 3], grid: [u32; 3]) -> u32 {
        let [a, b, c] = [0, 1, 2]
            .map(|d| cell[d] + if cell[d] < self.first[d] { grid[d] } else { 0 } - self.first[d]);
        let inside = a < self.count[0] && b < self.count[1] && c < self.count[2];
        if inside { (a * self.count[1] + b) * self.count[2] + c } else { self.cells() }
    }

    /// The grid cell with an index.
    pub fn cell(&self, index: u32, grid: [u32; 3]) -> [u32; 3] {
        let [_, nb, nc] = self.count;
        let offset = [index / (nb * nc), index / nc % nb, index % nc];
        [0, 1, 2].map(|d| (self.first[d] + offset[d]) % grid[d])
    }
}

kernel! {
    /// Checks each particle and finds its owner, without changing it.
    pub struct Inspect<'a, R> in "rebuild" {
        pub positions: View<'a, [R; 3]>,
        pub images: View<'a, [i32; 3]>,
        /// Empty unless the cutoff depends on the type.
        pub types: View<'a, u32>,
        pub type_count: u32,
        pub domains: Domains<'a>,
        pub window: Window,
        /// The owner's index in `window`, or [`Window::staying`].
        pub destinations: ViewMut<'a, u32>,
        /// Row 0 is set if any particle is invalid.
        pub invalid: AtomicView<'a, u32>,
    }
}

impl<R: Real> Kernel for Inspect<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let (row, domains) = (item.index(), &self.domains);
        let (position, image) = (self.positions.get(row), self.images.get(row));
        let has_cutoff = self.types.is_empty() || self.types.get(row) < self.type_count;
        let destination = match wrap(&domains.frame, domains.periodic, position, image) {
            Some(wrapped) if has_cutoff => match domains.owner(wrapped.fractional) {
                owner if same(owner, domains.cuts.home) => self.window.staying(),
                owner => self.window.index(owner, domains.cuts.count),
            },
            _ => {
                self.invalid.store(0, 1);
                self.window.staying()
            }
        };
        self.destinations.set(item, destination);
    }
}

/// The bins that order a domain's particles, in fractional coordinates.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Bins {
    pub lower: [f64; 3],
    pub per_unit: [f64; 3],
    /// Strictly between these bounds, a particle is out of every other domain's reach.
    pub interior: [[f64; 2]; 3],
    pub count: [u32; 3],
    pub total: u32,
}

impl Bins {
    /// Interior bins come first, then the same bins for the border, then the key of those that left.
    #[inline(always)]
    pub fn departed_key(&self) -> u32 {
        2 * self.total
    }

    #[inline(always)]
    fn key(&self, s: [f64; 3]) -> u32 {
        let bin =
            |d: usize| (((s[d] - self.lower[d]) * self.per_unit[d]) as u32).min(self.count[d] - 1);
        let inside = |d: usize| (s[d] > self.interior[d][0]) & (s[d] < self.interior[d][1]);
        let group = if inside(0) & inside(1) & inside(2) { 0 } else { self.total };
        group + (bin(2) * self.count[1] + bin(1)) * self.count[0] + bin(0)
    }
}

kernel! {
    /// Wraps particles that [`Inspect`] has passed, and gives each its key for the spatial sort.
    pub struct WrapAndBin<'a, R> in "rebuild" {
        pub positions: ViewMut<'a, [R; 3]>,
        pub images: ViewMut<'a, [i32; 3]>,
        pub domains: Domains<'a>,
        pub bins: Bins,
        pub keys: ViewMut<'a, u32>,
    }
}

impl<R: Real> Kernel for WrapAndBin<'_, R> {
    #[inline(always)]
    fn run(&self, item: Item) {
        let domains = &self.domains;
        let (position, image) = (self.positions.get(item), self.images.get(item));
        let wrapped = wrap(&domains.frame, domains.periodic, position, image);
        let wrapped = wrapped.expect("every particle was inspected");
        if !same(wrapped.image, image) {
            self.positions.set(item, wrapped.position);
            self.images.set(item, wrapped.image);
        }
        let departed = !same(domains.owner(wrapped.fractional), domains.cuts.home);
        let key =
            if departed { self.bins.departed_key() } else { self.bins.key(wrapped.fractional) };
        self.keys.set(item, key);
    }
}
