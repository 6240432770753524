//! What a rebuild is asked to take out, and the flags that kernels find that in.

use halocline_kernels::View;
use halocline_kernels::engine::removal::{FlagIds, Losses};

use super::Outflow;
use crate::host_memory::{self, Refused};
use crate::particles::{IDS, Particles};
use crate::{Buffer, Cell, Device, Error, Field, Result};

/// The particles that [`Communicator::rebuild_without`](crate::Communicator::rebuild_without) takes out.
/// A cluster goes whole, as its first particle does.
///
/// ```
/// # use halocline::*;
/// # let builder = Communicator::builder(World::alone(), &Device::cpu());
/// # let mut comm = builder.cell(Cell::orthogonal([10.0; 3])).cutoff(1.0).build::<f32>()?;
/// let is_spent = comm.add_field::<u32>("is spent")?;
/// comm.insert(NewParticles::new(&[1, 2, 3], &[[5.0; 3]; 3]).with(is_spent, &[1, 0, 0]))?;
/// assert_eq!(comm.rebuild_without(Removal::new().flagged(is_spent).ids(&[3]))?, 2);
/// assert_eq!(comm.read_owned(comm.ids())?, [2]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Removal<'a> {
    pub(crate) flags: Option<Field<u32>>,
    pub(crate) ids: Vec<u64>,
    /// For the rebuild to report.
    pub(crate) refusal: Option<Refused>,
    pub(crate) outflow: Option<&'a mut Outflow>,
    faces: Option<[[bool; 2]; 3]>,
}

impl<'a> Removal<'a> {
    /// No particle yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Deletes the particles whose value in a field is not 0. Kernels set it, and it may be scratch.
    /// There is one such field: this replaces any that was named before.
    pub fn flagged(self, flags: Field<u32>) -> Self {
        Self { flags: Some(flags), ..self }
    }

    /// Deletes the particles with these ids too, on whichever rank they are. Ranks may name different
    /// ones, and an id that no particle has is passed over.
    pub fn ids(mut self, ids: &[u64]) -> Self {
        self.refusal = self.refusal.or(host_memory::append(&mut self.ids, ids).err());
        self
    }

    /// Appends the particles that are beyond an open face of the cell to `outflow`, on the rank that
    /// held them, unless they are deleted. Every rank must ask for that, or none.
    pub fn outflow(self, outflow: &'a mut Outflow) -> Self {
        Self { outflow: Some(outflow), faces: None, ..self }
    }

    /// The same, only for some of the lower and upper faces of each axis. They must be open.
    ///
    /// ```
    /// # use halocline::*;
    /// # let builder = Communicator::builder(World::alone(), &Device::cpu());
    /// # let mut comm = builder.cell(Cell::orthogonal([10.0; 3])).cutoff(1.0).build::<f32>()?;
    /// # comm.set_cell(comm.cell().with_periodic([true, true, false]))?;
    /// # let contacts = comm.add_list::<u64>("contacts")?;
    /// comm.insert(NewParticles::new(&[1, 2], &[[5.0, 5.0, -1.0], [5.0, 5.0, 11.0]]).with_lists(contacts, &[[7], [8]]))?;
    /// let (floor, mut outflow) = ([[false; 2], [false; 2], [true, false]], Outflow::new());
    /// comm.rebuild_without(Removal::new().outflow_through(floor, &mut outflow))?;
    /// assert_eq!((outflow.read(comm.ids())?, outflow.read_lists(contacts)?), (vec![1], vec![vec![7]]));
    /// comm.rebuild_without(Removal::new().outflow(&mut outflow))?;
    /// assert_eq!(outflow.len(), 2);
    /// outflow.clear();
    /// assert!(outflow.is_empty());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn outflow_through(self, faces: [[bool; 2]; 3], outflow: &'a mut Outflow) -> Self {
        Self { faces: Some(faces), ..self.outflow(outflow) }
    }

    /// The faces of the outflow, as [`Losses`] has them.
    pub(crate) fn faces(&self, cell: &Cell) -> Result<u32> {
        let is_open = |axis: usize| axis < cell.dimensions() && !cell.periodic()[axis];
        let all = [0, 1, 2].map(|axis| [is_open(axis) && self.outflow.is_some(); 2]);
        let faces = self.faces.unwrap_or(all);
        if (0..3).any(|axis| faces[axis].contains(&true) && !is_open(axis)) {
            return Err(Error::invalid("the choice of outflow faces", faces, "of open axes"));
        }
        Ok(faces.as_flattened().iter().rev().fold(0, |bits, &face| bits << 1 | u32::from(face)))
    }
}

/// A [`Removal`] that has been checked, and that has the ids of all ranks.
#[derive(Default)]
pub(crate) struct Takings<'a> {
    pub flags: Option<usize>,
    pub ids: Vec<u64>,
    pub faces: u32,
    pub outflow: Option<&'a mut Outflow>,
}

pub(super) struct Flags {
    wanted: Buffer<u64>,
    by_id: Buffer<u32>,
    /// The program's own flags, unless those by id stand for them.
    column: Option<usize>,
    rows: usize,
    faces: u32,
}

impl Flags {
    pub fn new(device: &Device) -> Result<Self> {
        let (wanted, by_id) = (Buffer::new(device, 0)?, Buffer::new(device, 0)?);
        Ok(Self { wanted, by_id, column: None, rows: 0, faces: 0 })
    }

    pub fn set(&mut self, particles: &Particles, takings: &mut Takings) -> Result<()> {
        let Takings { flags, ids, faces, .. } = takings;
        (self.column, self.faces) = (flags.filter(|_| ids.is_empty()), *faces);
        self.rows = if flags.is_some() || !ids.is_empty() { particles.owned } else { 0 };
        if ids.is_empty() {
            return Ok(());
        }
        ids.sort_unstable();
        self.wanted.renew(ids.len())?;
        self.wanted.write(ids)?;
        let kernel = FlagIds {
            ids: particles.view(IDS),
            wanted: self.wanted.view(),
            earlier: particles.view_or_empty(*flags),
            flags: self.by_id.renew(self.rows)?,
        };
        particles.device().run(self.rows, kernel)
    }

    /// Arrivals, which have been judged already, get no flags.
    pub fn losses<'a>(&'a self, particles: &'a Particles) -> Losses<'a> {
        let flags: View<u32> =
            self.column.map_or(self.by_id.view(), |column| particles.view(column));
        Losses { flags: flags.rows(0..self.rows), faces: self.faces }
    }
}
