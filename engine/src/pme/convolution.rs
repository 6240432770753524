//! From charges on the mesh to the potential: transform, solve and transform back.
//!
//! On a split mesh each rank transforms its planes, trades them for whole lines along a, transforms
//! and solves those, and goes back the same way.

use std::ops::Range;

use halocline_kernels::engine::pme::solve::{
    Influence, Solve, Spectrum, Tally, TallySpectrum, coefficients,
};
use halocline_kernels::engine::rows::Rule;
use halocline_kernels::{Real, View};

use super::distribution::Slabs;
use super::mesh::Mesh;
use super::transform::{self, Direction, Shape, Transform};
use super::{ACCOUNT, PmeParameters, Step};
use crate::device::{Array, Summer};
use crate::transfer::{Cargo, Exchange, Flow, Lists, Route, Rows, Transport};
use crate::world::Call;
use crate::{Buffer, Device, Result};

pub(super) struct Convolution<R> {
    device: Device,
    parameters: PmeParameters,
    /// Of the whole mesh, or of this rank's planes.
    real: Box<dyn Transform>,
    transposition: Option<Transposition>,
    spectrum: Spectrum,
    /// The rows of a state's values that hold it.
    spectrum_rows: Range<usize>,
    inverse_moduli: Buffer<R>,
    tallies: [Buffer<Tally>; 2],
    summer: Summer,
}

/// Each rank's lines arrive in the order of the routes, which starts after this rank. That rotates
/// the mesh along a, which changes only phases, and is undone on the way back.
struct Transposition {
    exchange: Exchange,
    routes: Vec<Route>,
    slot_rows: Buffer<u32>,
    slots: Buffer<u32>,
    lines: Box<dyn Transform>,
    cargo: Cargo,
}

impl<R: Real> Convolution<R> {
    /// The parts of the mesh that belong to this rank, which is one of those of `slabs`.
    pub fn with_mesh(
        transport: &Transport,
        parameters: PmeParameters,
        slabs: Slabs,
        on_host: bool,
    ) -> Result<(Mesh<R>, Self)> {
        let (device, [size_a, size_b, size_c]) = (&transport.device, parameters.mesh);
        let own = transport.world.rank() - slabs.first_rank;
        let (planes, columns) = (slabs.share(own, size_a), slabs.share(own, size_b));
        let spare_lines = if slabs.count > 1 { size_a * columns.len() } else { 0 };
        let mesh = Mesh::new(device, parameters, planes.clone(), spare_lines)?;

        let plan = |shape| transform::plan(device, shape, R::KIND, on_host);
        let (real, transposition, spectrum_rows) = if slabs.count == 1 {
            (plan(Shape::Volume(parameters.mesh))?, None, 0..mesh.lines())
        } else {
            let peers = (1..=slabs.count).map(|step| (own + step) % slabs.count);
            let sent_to = |peer| {
                (0..planes.len()).flat_map(move |a| {
                    slabs.share(peer, size_b).map(move |b| (a * size_b + b) as u32)
                })
            };
            let load = |peer| {
                (
                    slabs.first_rank + peer,
                    sent_to(peer).count() as u32,
                    (slabs.share(peer, size_a).len() * columns.len()) as u32,
                )
            };
            let transposition = Transposition {
                exchange: Exchange::new(transport, device)?,
                routes: Route::chain(peers.clone().map(load).collect(), mesh.lines() as u32),
                slot_rows: Buffer::from_slice(device, &Vec::from_iter(peers.flat_map(sent_to)))?,
                slots: Buffer::from_slice(device, &Vec::from_iter(0..mesh.lines() as u32))?,
                lines: plan(Shape::Lines {
                    length: size_a,
                    count: columns.len() * (size_c / 2 + 1),
                })?,
                cargo: Cargo::default(),
            };
            let planes = plan(Shape::Planes { count: planes.len(), size: [size_b, size_c] })?;
            (planes, Some(transposition), mesh.lines()..mesh.lines() + spare_lines)
        };
        let inverse_moduli = (0..3)
            .flat_map(|axis| parameters.moduli(axis))
            .map(|modulus| R::from_f64(1.0 / modulus));
        let convolution = Self {
            device: device.clone(),
            parameters,
            real,
            transposition,
            spectrum: Spectrum::new(
                parameters.mesh.map(|size| size as u32),
                columns.start as u32..columns.end as u32,
            ),
            spectrum_rows,
            inverse_moduli: Buffer::from_slice(device, &Vec::from_iter(inverse_moduli))?,
            tallies: [Buffer::new(device, 0)?, Buffer::new(device, 0)?],
            summer: Summer::new(device)?,
        };
        Ok((mesh, convolution))
    }

    /// Collective among the ranks that have a slab.
    pub fn run(
        &mut self,
        transport: &mut Transport,
        call: Call,
        step: &Step,
        mesh: &mut Mesh<R>,
    ) -> Result<()> {
        for state in 0..step.states() {
            let values = &mut mesh.states[state].values;
            self.transform_slab(values, Direction::Forward)?;
            if let Some(transposition) = &mut self.transposition {
                transposition.trade::<R>(transport, call, values, Flow::Forward)?;
                transposition.lines.run(values, self.spectrum_rows.clone(), Direction::Forward)?;
            }
            self.solve(step, state, values)?;
            if let Some(transposition) = &mut self.transposition {
                transposition.lines.run(values, self.spectrum_rows.clone(), Direction::Backward)?;
                // A reverse adds, and each line has one source.
                values.zero(0..self.spectrum_rows.start)?;
                transposition.trade::<R>(transport, call, values, Flow::Reverse)?;
            }
            self.transform_slab(values, Direction::Backward)?;
        }
        Ok(())
    }

    pub fn transform_slab(&mut self, values: &mut Array, direction: Direction) -> Result<()> {
        let lines = if self.transposition.is_some() {
            self.spectrum_rows.start
        } else {
            self.spectrum_rows.end
        };
        self.real.run(values, 0..lines, direction)
    }

    pub fn solve(&mut self, step: &Step, state: usize, values: &mut Array) -> Result<()> {
        let [decay, strength] =
            coefficients(self.parameters.beta, self.parameters.coulomb, step.cell().volume())
                .map(R::from_f64);
        let reciprocal =
            step.map(&self.parameters).reciprocal.map(|vector| vector.map(R::from_f64));
        let influence = Influence {
            spectrum: self.spectrum,
            reciprocal,
            decay,
            strength,
            moduli: self.inverse_moduli.view(),
        };
        let mut spectrum = values.view_mut_of::<[R; 2]>(self.spectrum_rows.clone()).flattened();
        if step.wants_energies() {
            let items = if self.device.is_cpu() { 1 } else { spectrum.len().div_ceil(16) };
            let tallies = self.tallies[state].renew(items)?;
            self.device.launch(
                items,
                TallySpectrum { influence, spectrum: spectrum.as_view(), tallies },
            )?;
        }
        self.device.launch(
            spectrum.len(),
            Solve { influence, is_tilted: step.is_tilted().into(), spectrum },
        )
    }

    /// This rank's part of each state's tally, after a step with energies. It waits for the device.
    pub fn tallies(&mut self, step: &Step, mesh: &mut Mesh<R>) -> Result<[Tally; 2]> {
        let mut totals = [[0.0; 7]; 2];
        for (total, tallies) in totals.iter_mut().zip(&self.tallies).take(step.states()) {
            total.copy_from_slice(&self.summer.sum(tallies.view().scalars())?);
        }
        Ok(if mesh.had_non_finite()? { [[f64::NAN; 7]; 2] } else { totals })
    }
}

impl Transposition {
    fn trade<R: Real>(
        &mut self,
        transport: &mut Transport,
        call: Call,
        values: &mut Array,
        flow: Flow,
    ) -> Result<()> {
        self.cargo.clear();
        self.cargo.push(Rows::of(
            values,
            if flow == Flow::Forward { Rule::copy(values.row_bytes()) } else { Rule::sum(R::KIND) },
        ));
        let (slot_rows, entry_slots) = (self.slot_rows.view(), self.slots.view());
        let lists = Lists {
            routes: &self.routes,
            slot_rows,
            slot_shifts: View::empty(),
            entry_rows: slot_rows,
            entry_slots,
        };
        // SAFETY: the values are borrowed throughout, and the lane has their device's stream.
        unsafe { self.exchange.run(transport, (call, ACCOUNT), (flow, &self.cargo), lists) }
    }
}
