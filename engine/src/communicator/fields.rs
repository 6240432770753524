//! Per-particle data: adding it, lending it to kernels, and reaching it from the host.

use bytemuck::Pod;
use halocline_kernels::{Numeric, Real};

use super::Communicator;
use crate::device::Array;
use crate::error::check_length;
use crate::particles::{Column, IDS, IMAGES, Lender, POSITIONS, Role};
use crate::world::{Call, Operation};
use crate::{Borrowable, Field, FieldShape, Result};

/// One field of all ranks' particles, in the order of their ids.
#[derive(Clone, Debug, PartialEq)]
pub struct Gathered<T> {
    /// The ids, rising.
    pub ids: Vec<u64>,
    /// A row of values for each.
    pub values: Vec<T>,
}

impl<R: Real> Communicator<R> {
    /// The positions. A rebuild wraps them into the cell, to within their rounding.
    pub fn positions(&self) -> Field<[R; 3]> {
        self.particles.field(POSITIONS)
    }

    /// The ids. A ghost has its owner's.
    pub fn ids(&self) -> Field<u64> {
        self.particles.field(IDS)
    }

    /// The image counts: position + counts × cell vectors is the unwrapped position, for ghosts too.
    pub fn images(&self) -> Field<[i32; 3]> {
        self.particles.field(IMAGES)
    }

    /// Adds a field of zeros that moves with its particle, such as a velocity. Collective.
    pub fn add_field<'a, T: Pod>(&mut self, shape: impl Into<FieldShape<'a>>) -> Result<Field<T>> {
        self.add(shape.into(), Role::Carried)
    }

    /// Adds a field of zeros that moves with its particle, and that each rebuild copies to the
    /// ghosts, such as a type or a charge. Collective.
    pub fn add_ghost_field<'a, T: Pod>(
        &mut self,
        shape: impl Into<FieldShape<'a>>,
    ) -> Result<Field<T>> {
        self.add(shape.into(), Role::Ghosted)
    }

    /// Adds a field of zeros that a rebuild only resizes, such as a force. Collective.
    pub fn add_scratch<'a, T: Pod>(
        &mut self,
        shape: impl Into<FieldShape<'a>>,
    ) -> Result<Field<T>> {
        self.add(shape.into(), Role::Scratch)
    }

    fn add<T: Pod>(
        &mut self,
        FieldShape { name, width }: FieldShape,
        role: Role,
    ) -> Result<Field<T>> {
        let world = self.transport.world.clone();
        world.agree(
            Operation::AddField,
            &[
                ("the new field's name", &name),
                ("the new field's type", &std::any::type_name::<T>()),
                ("the new field's width", &width),
                ("the new field's kind", &role),
                ("the communicator", &self.name),
            ],
        )?;
        Array::check_shape::<T>(width)?;
        let column = world.guard(|| {
            self.particles.add(name, Array::of::<T>(&self.transport.device, width)?, role)
        })?;
        Ok(self.particles.field(column))
    }

    /// Lends fields to kernels: a [`View`](crate::View) for a field, a [`ViewMut`](crate::ViewMut)
    /// for one in [`Mut`](crate::Mut), and a tuple for a tuple.
    ///
    /// A view cannot outlive a rebuild:
    ///
    /// ```compile_fail,E0499
    /// # fn step(comm: &mut halocline::Communicator<f32>) -> halocline::Result<()> {
    /// let positions = comm.borrow(comm.positions())?;
    /// comm.rebuild()?;
    /// positions.len();
    /// # Ok(()) }
    /// ```
    pub fn borrow<B: Borrowable>(&mut self, fields: B) -> Result<B::Views<'_>> {
        fields.lend(&mut Lender::new(&mut self.particles))
    }

    /// Sets a field to zero, ghosts included.
    pub fn zero<T: Pod>(&mut self, field: Field<T>) -> Result<()> {
        let (index, local) = (self.idle("zero", field)?, self.local());
        self.particles.columns[index].array.zero(0..local)
    }

    /// A field's values, row by row: the owned particles, then the ghosts. It waits for the device.
    pub fn read<T: Pod>(&self, field: Field<T>) -> Result<Vec<T>> {
        self.column("read", field)?.array.read(0..self.local())
    }

    /// As [`read`](Self::read), without the ghosts.
    pub fn read_owned<T: Pod>(&self, field: Field<T>) -> Result<Vec<T>> {
        self.column("read_owned", field)?.array.read(0..self.owned())
    }

    /// Replaces a field's values, ghosts included. It waits for the device.
    pub fn write<T: Pod>(&mut self, field: Field<T>, values: &[T]) -> Result<()> {
        self.write_rows("write", field, values, self.local())
    }

    /// As [`write`](Self::write), without the ghosts.
    pub fn write_owned<T: Pod>(&mut self, field: Field<T>, values: &[T]) -> Result<()> {
        self.write_rows("write_owned", field, values, self.owned())
    }

    fn write_rows<T: Pod>(
        &mut self,
        operation: &'static str,
        field: Field<T>,
        values: &[T],
        rows: usize,
    ) -> Result<()> {
        let index = self.idle(operation, field)?;
        let Column { name, array, .. } = &mut self.particles.columns[index];
        check_length(operation, name, values.len(), rows * array.row_bytes() / size_of::<T>())?;
        array.write(0, values)
    }

    /// The sum of each component of a field over the owned particles of all ranks. It is taken on
    /// the device, in `f64` and in a fixed order. Collective; it waits for the device.
    pub fn sum<T: Numeric<Scalar: Real>>(&mut self, field: Field<T>) -> Result<Vec<f64>> {
        let (world, column) = (&self.transport.world, self.settled("sum", Operation::Sum, field)?);
        let values = self.particles.view::<T>(column).owned_rows().scalars();
        world.sum_of((self.name, column), world.guard(|| self.summer.sum(values))?)
    }

    /// A field of all ranks' particles in the order of their ids, on rank 0. The others get `None`.
    /// Collective; it waits for the device.
    pub fn gather<T: Pod>(&self, field: Field<T>) -> Result<Option<Gathered<T>>> {
        let (world, column) = (self.world(), self.settled("gather", Operation::Gather, field)?);
        let width = self.particles.columns[column].array.row_bytes() / size_of::<T>();
        let (ids, values) =
            world.guard(|| Ok((self.read_owned(self.ids())?, self.read_owned(field)?)))?;
        let subject = (self.name, column);
        let Some((ids, values)) =
            world.gather_of(subject, &ids)?.zip(world.gather_of(subject, &values)?)
        else {
            return Ok(None);
        };
        let mut rows = Vec::new();
        for (ids, values) in ids.iter().zip(&values) {
            rows.extend(ids.iter().copied().zip(values.chunks(width)));
        }
        rows.sort_by_key(|&(id, _)| id);
        let values = rows.iter().flat_map(|(_, row)| *row).copied().collect();
        Ok(Some(Gathered { ids: rows.iter().map(|&(id, _)| id).collect(), values }))
    }

    /// The column of a field that a collective call is about to read, once the device has caught up.
    fn settled<T>(
        &self,
        name: &'static str,
        operation: Operation,
        field: Field<T>,
    ) -> Result<usize> {
        let column = self.world().checked(self.idle(name, field))?;
        self.world()
            .guard(|| self.transport.await_stream(Call::before(operation), self.device()))?;
        Ok(column)
    }

    fn column<T>(&self, operation: &'static str, field: Field<T>) -> Result<&Column> {
        Ok(&self.particles.columns[self.idle(operation, field)?])
    }

    /// The column of a field that no exchange is using.
    fn idle<T>(&self, operation: &'static str, field: Field<T>) -> Result<usize> {
        let index = self.particles.index(field.id)?;
        self.particles.columns[index].check_idle(operation)?;
        Ok(index)
    }
}
