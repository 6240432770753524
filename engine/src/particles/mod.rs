//! One rank's particles, as columns: owned rows first, then ghosts.

mod borrow;
mod field;
mod insert;
mod reorder;

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use halocline_kernels::{Real, View};

use self::borrow::Claim;
pub(crate) use self::borrow::Lender;
pub use self::borrow::{Borrowable, Mut};
pub(crate) use self::field::FieldId;
pub use self::field::{Field, FieldShape, Fields, NumericFields};
pub use self::insert::NewParticles;
use crate::device::{Array, MAX_ROWS};
use crate::error::check_limit;
use crate::{Device, Error, Result};

pub(crate) const POSITIONS: usize = 0;
pub(crate) const IMAGES: usize = 1;
pub(crate) const IDS: usize = 2;

/// What a rebuild does with a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is only resized.
    Scratch,
    /// It goes with its particle.
    Carried,
    /// It goes with its particle, and is copied to the ghosts.
    Ghosted,
}

/// A column's part in a split exchange that is not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    None,
    /// Owned rows are being read, and ghosts written.
    Forward,
    /// Ghosts are being read. If owned rows are lent meanwhile, the sum must wait for their kernels.
    Reverse {
        was_lent: bool,
    },
    /// Owned rows are being added to.
    Summing,
}

pub(crate) struct Column {
    pub name: String,
    pub role: Role,
    pub array: Array,
    pub traffic: Traffic,
    twin: Option<Array>,
    claim: Claim,
}

impl Column {
    pub fn refusal(&self, operation: &'static str, reason: &'static str) -> Error {
        Error::FieldUse { operation, name: self.name.clone(), reason }
    }

    pub fn check_idle(&self, operation: &'static str) -> Result<()> {
        if self.traffic == Traffic::None {
            Ok(())
        } else {
            Err(self.refusal(operation, "its exchange is not finished"))
        }
    }
}

pub(crate) struct Particles {
    /// Tells this communicator's fields from those of any other in the process.
    owner: u64,
    device: Device,
    /// Each has at least `local` rows.
    pub columns: Vec<Column>,
    spare: Option<Array>,
    /// The first owned particles, which are out of every other domain's reach.
    pub interior: usize,
    pub owned: usize,
    /// Owned particles and ghosts.
    pub local: usize,
}

impl Particles {
    pub fn new<R: Real>(device: &Device) -> Result<Self> {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        let (owner, device) = (OWNERS.fetch_add(1, Ordering::Relaxed), device.clone());
        let mut particles = Self {
            owner,
            device,
            columns: Vec::new(),
            spare: None,
            interior: 0,
            owned: 0,
            local: 0,
        };
        for (name, bytes) in [("positions", size_of::<[R; 3]>()), ("images", 12), ("ids", 8)] {
            particles.add(name, Array::new(&particles.device, bytes)?, Role::Ghosted)?;
        }
        Ok(particles)
    }

    pub fn owner(&self) -> u64 {
        self.owner
    }

    /// Adds a column of zeros, from an array with no rows.
    pub fn add(&mut self, name: &str, mut array: Array, role: Role) -> Result<usize> {
        array.resize(self.local, 0)?;
        let (bytes, mut twin) = (array.row_bytes(), None);
        let twinned: usize =
            self.columns.iter().filter_map(|column| Some(column.twin.as_ref()?.row_bytes())).sum();
        if role != Role::Scratch && twinned + bytes <= reorder::TWIN_BYTES {
            twin = Some(Array::new(&self.device, bytes)?);
        } else if role != Role::Scratch
            && self.spare.as_ref().is_none_or(|spare| spare.row_bytes() < bytes)
        {
            self.spare = Some(Array::new(&self.device, bytes)?);
        }
        self.columns.push(Column {
            name: name.into(),
            role,
            array,
            traffic: Traffic::None,
            twin,
            claim: Claim::None,
        });
        Ok(self.columns.len() - 1)
    }

    pub fn field<T>(&self, column: usize) -> Field<T> {
        Field::new(FieldId { owner: self.owner, column })
    }

    pub fn index(&self, field: FieldId) -> Result<usize> {
        if field.owner == self.owner { Ok(field.column) } else { Err(Error::ForeignField) }
    }

    pub fn check_idle(&self, operation: &'static str) -> Result<()> {
        self.columns.iter().try_for_each(|column| column.check_idle(operation))
    }

    /// A column's rows, for the engine's own kernels.
    pub fn view<T: Pod>(&self, column: usize) -> View<'_, T> {
        self.columns[column].array.view(self.local, self.owned)
    }

    /// As [`view`](Self::view), or no rows if there is no column.
    pub fn view_or_empty<T: Pod>(&self, column: Option<usize>) -> View<'_, T> {
        column.map_or(View::empty(), |column| self.view(column))
    }

    /// Gives every column `rows` rows, which are at least those in use.
    pub fn make_room(&mut self, rows: usize) -> Result<()> {
        check_limit("the particles and ghosts on one rank", rows, MAX_ROWS)?;
        assert!(rows >= self.local);
        self.columns.iter_mut().try_for_each(|column| column.array.resize(rows, self.local))
    }

    /// Gives back memory that far fewer particles have left unused.
    pub fn trim(&mut self) -> Result<()> {
        let columns = self
            .columns
            .iter_mut()
            .flat_map(|column| column.twin.iter_mut().chain([&mut column.array]));
        for array in columns {
            array.resize(self.local, self.local)?;
            array.trim()?;
        }
        self.spare.iter_mut().try_for_each(Array::trim)
    }
}
