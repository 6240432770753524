//! A rank's slab of the mesh, for each charge state: spreading onto it, and gathering from it.

use std::marker::PhantomData;
use std::ops::Range;

use halocline_kernels::engine::pme::charges::FindNonFinite;
use halocline_kernels::engine::pme::direct::{Cloud, Gather, ReleaseSums, Spread};
use halocline_kernels::engine::pme::stencil::Region;
use halocline_kernels::engine::pme::tiled::{TiledGather, TiledSpread, can_gather_tiles};
use halocline_kernels::engine::pme::tiles::{
    BLOCK_SIZE, CORNERS, JoinTiles, LONGEST_EDGE, Lists, Tiling,
};
use halocline_kernels::engine::pme::{OfOrder, Order};
use halocline_kernels::{Real, View, ViewMut};

use super::parameters::with_order;
use super::{PmeParameters, Step};
use crate::device::{Array, Flag, MAX_ROWS};
use crate::error::check_limit;
use crate::{Buffer, Device, Result};

/// Below this, a gather is bound by latency, and tiles only add to that.
const FEWEST_FOR_TILED_GATHER: usize = 50_000;

/// Some particles, with the charges of each state in use.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a, R> {
    pub positions: View<'a, [R; 3]>,
    pub charges: [View<'a, R>; 2],
}

/// Which of one sender's particles touch each tile. Only a GPU uses them.
pub(super) struct Bins {
    heads: Buffer<u32>,
    next: Buffer<u32>,
    /// Whether the lists are those of the last spread, and not empty.
    is_filled: bool,
}

impl Bins {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { heads: Buffer::new(device, 0)?, next: Buffer::new(device, 0)?, is_filled: false })
    }

    pub fn clear(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_filled) { self.heads.zero() } else { Ok(()) }
    }

    fn lists(&mut self, tiling: Tiling, is_last_use: bool) -> Lists<'_> {
        self.is_filled = !is_last_use;
        let next = self.next.view().reshaped(CORNERS);
        Lists { tiling, heads: self.heads.view_mut(), next, is_last_use: is_last_use.into() }
    }
}

pub(super) struct State {
    /// The slab's lines along c, and then room for a transposed slab.
    pub values: Array,
    /// Fixed-point sums, which are zero between steps. Empty until something needs them.
    sums: Buffer<i64>,
}

pub(super) struct Mesh<R> {
    device: Device,
    parameters: PmeParameters,
    slab: Region,
    tiling: Tiling,
    /// The rows of each state's values.
    rows: usize,
    pub states: Vec<State>,
    non_finite: Flag,
    precision: PhantomData<R>,
}

impl<R: Real> Mesh<R> {
    pub fn new(
        device: &Device,
        parameters: PmeParameters,
        planes: Range<usize>,
        spare_lines: usize,
    ) -> Result<Self> {
        let ([_, lines, points], length) = (parameters.mesh, parameters.line_length());
        let rows = planes.len() * lines + spare_lines;
        check_limit("the mesh points on one rank", rows * length, MAX_ROWS)?;
        let slab = Region {
            start: [planes.start as u32, 0, 0],
            size: [planes.len(), lines, points].map(|size| size as u32),
            strides: [lines * length, length, 1].map(|stride| stride as u32),
        };
        let (tiling, non_finite) = (tiling_for(&slab, parameters.order), Flag::new(device)?);
        let mut mesh = Self {
            device: device.clone(),
            parameters,
            slab,
            tiling,
            rows,
            states: Vec::new(),
            non_finite,
            precision: PhantomData,
        };
        mesh.add_states(1)?;
        Ok(mesh)
    }

    /// The lines of the slab itself.
    pub fn lines(&self) -> usize {
        self.slab.size[0] as usize * self.slab.size[1] as usize
    }

    fn add_states(&mut self, states: usize) -> Result<()> {
        while self.states.len() < states {
            let values =
                Array::exactly::<R>(&self.device, self.rows, self.parameters.line_length())?;
            self.states.push(State { values, sums: Buffer::new(&self.device, 0)? });
        }
        Ok(())
    }

    fn cloud<'a>(
        &self,
        step: &Step,
        sources: Sources<'a, R>,
        state: usize,
        factor: f64,
    ) -> Cloud<'a, R> {
        let Sources { positions, charges } = sources;
        Cloud {
            positions,
            charges: charges[state],
            factor,
            map: step.map(&self.parameters),
            slab: self.slab,
        }
    }

    fn gathers_tiles(&self, particles: usize) -> bool {
        let fewest = std::env::var("TG").map_or(FEWEST_FOR_TILED_GATHER, |v| v.parse().unwrap()); // TUNE
        !self.device.is_cpu() && can_gather_tiles::<R>(self.parameters.order) && particles >= fewest
    }

    fn fill_bins(&self, step: &Step, positions: View<[R; 3]>, bins: &mut Bins) -> Result<()> {
        bins.clear()?;
        bins.is_filled = true;
        bins.heads.resize(self.tiling.lists())?;
        bins.next.renew(CORNERS * positions.len())?;
        let (heads, next) =
            (bins.heads.view_mut().atomic(), bins.next.view_mut().reshaped(CORNERS).atomic());
        let (map, slab, tiling) = (step.map(&self.parameters), self.slab, self.tiling);
        self.device.launch(positions.len(), JoinTiles { positions, map, slab, tiling, heads, next })
    }

    /// Spreads all the step's particles at once.
    pub fn spread(&mut self, step: &Step, sources: Sources<R>, bins: &mut Bins) -> Result<()> {
        if self.device.is_cpu() {
            return self.spread_part(step, sources, bins).and_then(|()| self.end_parts(step));
        }
        self.spread_tiles(step, sources, bins, false)
    }

    /// Spreads some of the step's particles. The mesh has the same bits in whatever parts they come.
    pub fn spread_part(&mut self, step: &Step, sources: Sources<R>, bins: &mut Bins) -> Result<()> {
        self.add_states(step.states())?;
        let points = self.lines() * self.parameters.line_length();
        self.states[..step.states()].iter_mut().try_for_each(|state| state.sums.resize(points))?;
        if !self.device.is_cpu() {
            return self.spread_tiles(step, sources, bins, true);
        }
        self.look_for_non_finite(step, sources.positions)?;
        (0..step.states()).try_for_each(|state| {
            let cloud = self.cloud(step, sources, state, step.scales[state]);
            let work = Spread { cloud, sums: self.states[state].sums.view_mut().atomic() };
            with_order!(self.parameters.order, N => self.device.launch(cloud.positions.len(), OfOrder::<N>::spread(work)))
        })
    }

    /// Follows the last part.
    pub fn end_parts(&mut self, step: &Step) -> Result<()> {
        self.states.iter_mut().zip(step.scales).take(step.states()).try_for_each(
            |(State { values, sums }, scale)| {
                let (points, mesh) =
                    (sums.len(), values.view_mut_of::<R>(0..self.rows).flattened());
                self.device
                    .launch(points, ReleaseSums { sums: sums.view_mut(), unit: 1.0 / scale, mesh })
            },
        )
    }

    fn spread_tiles(
        &mut self,
        step: &Step,
        sources: Sources<R>,
        bins: &mut Bins,
        is_part: bool,
    ) -> Result<()> {
        self.add_states(step.states())?;
        self.look_for_non_finite(step, sources.positions)?;
        self.fill_bins(step, sources.positions, bins)?;
        (0..step.states()).try_for_each(|state| {
            let is_last_use = state + 1 == step.states() && !self.gathers_tiles(sources.positions.len());
            let (cloud, lists) = (self.cloud(step, sources, state, step.scales[state]), bins.lists(self.tiling, is_last_use));
            let State { values, sums } = &mut self.states[state];
            let (mesh, sums) = if is_part { (ViewMut::empty(), sums.view_mut()) } else { (values.view_mut_of(0..self.rows).flattened(), ViewMut::empty()) };
            let work = TiledSpread { cloud, lists, mesh, sums };
            with_order!(self.parameters.order, N => self.device.launch(self.tiling.lists(), OfOrder::<N>::tiled_spread(work)))
        })
    }

    /// Writes the forces from the potential on this slab. If `bins` are filled, it is with these particles.
    pub fn gather(
        &self,
        step: &Step,
        sources: Sources<R>,
        bins: &mut Bins,
        mut forces: ViewMut<[R; 3]>,
    ) -> Result<()> {
        let (particles, order) = (sources.positions.len(), self.parameters.order);
        if self.gathers_tiles(particles) && !bins.is_filled {
            self.fill_bins(step, sources.positions, bins)?;
        }
        (0..step.states()).try_for_each(|state| {
            let (cloud, mesh) = (self.cloud(step, sources, state, step.weight(state)), self.states[state].values.view_of(0..self.rows).flattened());
            let gather = Gather { cloud, mesh, accumulates: state as u32, forces: forces.reborrow() };
            if !self.gathers_tiles(particles) {
                return with_order!(order, N => self.device.launch(particles, OfOrder::<N>::gather(gather)));
            }
            let work = TiledGather { gather, lists: bins.lists(self.tiling, state + 1 == step.states()) };
            with_order!(order, N => self.device.launch(self.tiling.lists(), OfOrder::<N>::tiled_gather(work)))
        })
    }

    fn look_for_non_finite(&mut self, step: &Step, positions: View<[R; 3]>) -> Result<()> {
        let items = if step.wants_energies() { positions.len() } else { 0 };
        self.device.launch(items, FindNonFinite { positions, found: self.non_finite.view() })
    }

    /// After a step with energies. It waits for the device.
    pub fn had_non_finite(&mut self) -> Result<bool> {
        self.non_finite.take()
    }
}

/// Large tiles share fewest particles, but a GPU needs enough of them to be busy.
fn tiling_for(slab: &Region, order: usize) -> Tiling {
    const ENOUGH_TILES: usize = 256;
    let (long, short) = (LONGEST_EDGE, if order <= 5 { LONGEST_EDGE / 2 } else { LONGEST_EDGE });
    let tilings = [[long; 3], [short, long, long], [short, short, long], [short; 3]]
        .map(|edge| Tiling::new(slab, edge));
    if let Ok(v) = std::env::var("TT") {
        return tilings[v.parse::<usize>().unwrap()];
    } // TUNE
    tilings
        .into_iter()
        .find(|tiling| tiling.lists() >= ENOUGH_TILES * BLOCK_SIZE as usize)
        .unwrap_or(tilings[3])
}
