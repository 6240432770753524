//! From charges on the mesh to the potential: transform, solve and transform back.
//!
//! On a split mesh each rank transforms its planes, trades them for whole lines along a, transforms
//! and solves those, and goes back the same way.

use halocline_kernels::engine::pme::solve::Tally;
use halocline_kernels::engine::rows::Rule;
use halocline_kernels::{Real, ScalarKind, View};

use super::distribution::Slabs;
use super::mesh::{Mesh, Spilled};
use super::planes::Planes;
use super::solver::Solver;
use super::transform::{self, Direction, Shape, Transform};
use super::{ACCOUNT, PmeParameters, Step};
use crate::device::Array;
use crate::host_memory;
use crate::transfer::{Cargo, Exchange, Flow, Lists, Route, Rows, Transport};
use crate::world::Call;
use crate::{Buffer, Result};

/// How the mesh is transformed.
#[derive(Clone, Copy)]
pub(super) struct Transforms {
    pub on_host: bool,
    /// Whether the spectrum must be in memory between the stages.
    pub apart: bool,
}

pub(super) struct Convolution<R> {
    real: RealTransform,
    slab_lines: usize,
    transposition: Option<Transposition>,
    /// Unless `real` or the solver transforms along a.
    lines: Option<Box<dyn Transform>>,
    pub solver: Solver<R>,
}

enum RealTransform {
    /// Of the whole mesh, or of this rank's planes.
    Library(Box<dyn Transform>),
    Planes(Box<Planes>),
}

/// Each rank's lines arrive in the order of the routes, which starts after this rank. That rotates
/// the mesh along a, which changes only phases, and is undone on the way back.
struct Transposition {
    exchange: Exchange,
    routes: Vec<Route>,
    slot_rows: Buffer<u32>,
    slots: Buffer<u32>,
    cargo: Cargo,
}

impl<R: Real> Convolution<R> {
    /// The parts of the mesh that belong to this rank, which is one of those of `slabs`.
    pub fn with_mesh(
        transport: &Transport,
        parameters: PmeParameters,
        slabs: Slabs,
        transforms: Transforms,
    ) -> Result<(Mesh<R>, Self)> {
        let (device, [size_a, size_b, size_c]) = (&transport.device, parameters.mesh);
        let own = transport.world.rank() - slabs.first_rank;
        let (planes, columns) = (slabs.share(own, size_a), slabs.share(own, size_b));
        let spare_lines = if slabs.count > 1 { size_a * columns.len() } else { 0 };
        let mesh = Mesh::new(device, parameters, planes.clone(), spare_lines)?;

        let rows = if slabs.count > 1 {
            mesh.lines()..mesh.lines() + spare_lines
        } else {
            0..mesh.lines()
        };
        let Transforms { on_host, apart } = transforms;
        let may_fuse = !(on_host || apart || device.is_cpu()) && R::KIND == ScalarKind::F32;
        let solver = Solver::new(device, parameters, (columns.clone(), rows), may_fuse)?;
        let plan = |shape| transform::plan(device, shape, R::KIND, on_host);
        let (count, size, by_planes) =
            (planes.len(), [size_b, size_c], slabs.count > 1 || solver.transforms_lines());
        let own_planes = (by_planes && may_fuse)
            .then(|| Planes::new(device, count, size))
            .transpose()?
            .flatten();
        let real = match own_planes {
            Some(planes) => RealTransform::Planes(planes.into()),
            None if by_planes => RealTransform::Library(plan(Shape::Planes { count, size })?),
            None => RealTransform::Library(plan(Shape::Volume(parameters.mesh))?),
        };
        let lines = Shape::Lines { length: size_a, count: columns.len() * (size_c / 2 + 1) };
        let lines =
            (slabs.count > 1 && !solver.transforms_lines()).then(|| plan(lines)).transpose()?;
        let transposition = if slabs.count == 1 {
            None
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
            let slots = host_memory::collect(0..mesh.lines() as u32)?;
            let mut slot_rows = Vec::new();
            host_memory::reserve(&mut slot_rows, slots.len())?;
            slot_rows.extend(peers.clone().flat_map(sent_to));
            Some(Transposition {
                exchange: Exchange::new(transport, device)?,
                routes: Route::chain(peers.map(load).collect(), mesh.lines() as u32),
                slot_rows: Buffer::from_slice(device, &slot_rows)?,
                slots: Buffer::from_slice(device, &slots)?,
                cargo: Cargo::default(),
            })
        };
        let convolution = Self { real, slab_lines: mesh.lines(), transposition, lines, solver };
        Ok((mesh, convolution))
    }

    /// Collective among the ranks that have a slab.
    pub fn run(
        &mut self,
        transport: &mut Transport,
        call: Call,
        step: &Step,
        mesh: &mut Mesh<R>,
        spilled: Spilled,
    ) -> Result<()> {
        for state in 0..step.states() {
            if let RealTransform::Planes(planes) = &self.real {
                let (charges, values) = mesh.unreleased(step, state, spilled);
                planes.run(Some(charges), values)?;
            } else {
                mesh.release(step, state, spilled)?;
                self.transform_slab(&mut mesh.states[state].values, Direction::Forward)?;
            }
            let values = &mut mesh.states[state].values;
            if let Some(transposition) = &mut self.transposition {
                transposition.trade::<R>(transport, call, values, Flow::Forward)?;
            }
            self.transform_lines(values, Direction::Forward)?;
            self.solver.solve(step, state, values)?;
            self.transform_lines(values, Direction::Backward)?;
            if let Some(transposition) = &mut self.transposition {
                // A reverse adds, and each line has one source.
                values.zero(0..self.slab_lines)?;
                transposition.trade::<R>(transport, call, values, Flow::Reverse)?;
            }
            self.transform_slab(values, Direction::Backward)?;
        }
        Ok(())
    }

    pub fn transform_slab(&mut self, values: &mut Array, direction: Direction) -> Result<()> {
        match &mut self.real {
            RealTransform::Library(transform) => {
                transform.run(values, 0..self.slab_lines, direction)
            }
            RealTransform::Planes(planes) => {
                assert_eq!(direction, Direction::Backward, "the way forward starts from the sums");
                planes.run(None, values.view_mut_of(0..self.slab_lines).flattened())
            }
        }
    }

    fn transform_lines(&mut self, values: &mut Array, direction: Direction) -> Result<()> {
        self.lines
            .as_mut()
            .map_or(Ok(()), |lines| lines.run(values, self.solver.rows.clone(), direction))
    }

    /// This rank's part of each state's tally, after a step with energies. It waits for the device.
    pub fn tallies(&mut self, step: &Step, mesh: &mut Mesh<R>) -> Result<[Tally; 2]> {
        let totals = self.solver.tallies(step)?;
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
            slot_hops: View::empty(),
            entry_rows: slot_rows,
            entry_slots,
            entry_runs: &[0, slot_rows.len() as u32],
        };
        // SAFETY: the values are borrowed throughout, and the lane has their device's stream.
        unsafe { self.exchange.run(transport, (call, ACCOUNT), (flow, &self.cargo), lists) }
    }
}
