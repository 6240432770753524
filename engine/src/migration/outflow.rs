//! Particles that have left the cell, on the host.

use bytemuck::Pod;
use halocline_kernels::{Span, View};

use crate::device::Array;
use crate::host_memory;
use crate::particles::{FieldId, HostRows, Particles, Role};
use crate::rebuild::Rebuild;
use crate::transfer::{Rows, pack_locally};
use crate::{Device, Error, Field, List, Result};

/// Particles that have [flowed out](crate::Removal::outflow) of one rank, with all that moved with them.
/// It grows with each rebuild until it is cleared.
///
/// ```
/// # use halocline::{Communicator, Outflow, Removal};
/// # fn step(comm: &mut Communicator<f32>) -> halocline::Result<()> {
/// let mut outflow = Outflow::new();
/// comm.rebuild_without(Removal::new().outflow(&mut outflow))?;
/// let (ids, positions) = (outflow.read(comm.ids())?, outflow.read(comm.positions())?);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Outflow {
    len: usize,
    /// Whose fields these are.
    owner: u64,
    /// None for scratch.
    columns: Vec<Option<HostRows<'static>>>,
}

impl Outflow {
    /// One with no particles.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of particles.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets the particles.
    pub fn clear(&mut self) {
        *self = Self::new();
    }

    /// A field's values, row by row. Positions and image counts are as they were before the rebuild.
    pub fn read<T: Pod>(&self, field: Field<T>) -> Result<Vec<T>> {
        Ok(host_memory::copy_of(self.rows(field.id)?.map_or(&[][..], |rows| &rows.bytes))?)
    }

    /// Each particle's list.
    pub fn read_lists<T: Pod>(&self, list: List<T>) -> Result<Vec<Vec<T>>> {
        self.rows(list.spans.id)?.map_or(Ok(Vec::new()), HostRows::to_lists)
    }

    fn rows(&self, field: FieldId) -> Result<Option<&HostRows<'static>>> {
        self.check_owner(field.owner)?;
        let rows = self.columns.get(field.column).and_then(Option::as_ref);
        if rows.is_none() && !self.is_empty() {
            let requirement = "one that moved with the particles when they left";
            return Err(Error::invalid("the field of the outflow", field.column, requirement));
        }
        Ok(rows)
    }

    pub(crate) fn check_owner(&self, owner: u64) -> Result<()> {
        if self.is_empty() || self.owner == owner { Ok(()) } else { Err(Error::ForeignField) }
    }

    /// Takes rows for each column but the scratch. Earlier particles get zeros in columns that are new.
    fn append(&mut self, particles: &Particles, count: usize, rows: Vec<HostRows>) -> Result<()> {
        if self.is_empty() {
            // A failure may have left the columns of another communicator.
            self.clear();
        }
        for column in &particles.columns[self.columns.len()..] {
            let (bytes, lengths) = match column.pool {
                Some(_) => (0, self.len),
                None => (self.len * column.array.row_bytes(), 0),
            };
            let (bytes, lengths) = (host_memory::zeroed(bytes)?, host_memory::zeroed(lengths)?);
            let zeros = HostRows { bytes: bytes.into(), lengths: lengths.into() };
            self.columns.push((column.role != Role::Scratch).then_some(zeros));
        }
        // All columns grow, or none.
        for (column, rows) in self.columns.iter_mut().flatten().zip(&rows) {
            column.reserve(rows.bytes.len(), rows.lengths.len())?;
        }
        for (column, rows) in self.columns.iter_mut().flatten().zip(rows) {
            column.append(&rows.bytes, &rows.lengths)?;
        }
        (self.len, self.owner) = (self.len + count, particles.owner());
        Ok(())
    }
}

/// The widest word that rows are copied in.
const WORD_BYTES: usize = 16;

/// Brings scattered rows to the host.
pub(super) struct Collector {
    words: Array,
}

impl Collector {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { words: Array::new(device, WORD_BYTES)? })
    }

    pub fn collect(
        &mut self,
        rebuild: &mut Rebuild,
        rows: View<u32>,
        outflow: &mut Outflow,
    ) -> Result<()> {
        let Rebuild { particles, list_work: work, .. } = rebuild;
        let columns = particles.columns.iter().filter(|column| column.role != Role::Scratch);
        let arrays = Vec::from_iter(columns.clone().map(|column| &column.array));
        let mut all = Vec::new();
        for (column, mut bytes) in columns.zip(self.read(&arrays, rows)?) {
            let mut taken = HostRows::default();
            if let Some(pool) = &column.pool {
                let taken_spans: Vec<Span> = host_memory::copy_of(&bytes)?;
                taken.lengths =
                    host_memory::collect(taken_spans.iter().map(|span| span[0]))?.into();
                let spans = column.array.view_of(0..particles.owned);
                work.scan(spans, rows)?;
                work.list((spans, rows), rows.len(), taken.entries())?;
                bytes = self.read(&[&pool.entries], work.listed.view())?.remove(0);
            }
            all.push(HostRows { bytes: bytes.into(), ..taken });
        }
        outflow.append(particles, rows.len(), all)
    }

    /// Some rows of each array, in one copy.
    fn read(&mut self, arrays: &[&Array], rows: View<u32>) -> Result<Vec<Vec<u8>>> {
        let mut words = 0;
        let places = Vec::from_iter(arrays.iter().map(|array| {
            let start = words;
            words += (rows.len() * array.row_bytes()).div_ceil(WORD_BYTES);
            (array, start..words)
        }));
        self.words.resize(words, 0)?;
        let copies = Vec::from_iter(
            places
                .iter()
                .map(|(array, words)| (Rows::copied(array), self.words.address_of(words.clone()))),
        );
        // SAFETY: each array has a range of its own, which is aligned for any rule.
        unsafe { pack_locally(self.words.device(), &copies, rows, rows.len()) }?;
        let bytes = self.words.read::<u8>(0..words)?;
        let part = |(array, words): (&&Array, std::ops::Range<usize>)| {
            Ok(host_memory::copy_of(
                &bytes[words.start * WORD_BYTES..][..rows.len() * array.row_bytes()],
            )?)
        };
        places.into_iter().map(part).collect()
    }
}
