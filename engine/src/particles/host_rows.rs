//! Some rows of a column, on the host.

use std::borrow::Cow;

use bytemuck::Pod;
use halocline_kernels::Span;

use super::Column;
use crate::Result;
use crate::host_memory::{self, Refused};

#[derive(Clone, Debug, Default)]
pub(crate) struct HostRows<'a> {
    /// The rows of a field, or the entries of one list after another.
    pub bytes: Cow<'a, [u8]>,
    /// The length of each list. A field has none.
    pub lengths: Cow<'a, [u32]>,
}

impl<'a> HostRows<'a> {
    pub fn of_field<T: Pod>(values: &'a [T]) -> Self {
        Self { bytes: bytemuck::cast_slice(values).into(), lengths: Cow::default() }
    }

    /// A length that does not fit is left as one that is over the limit.
    pub fn of_lists<T: Pod>(lists: &[impl AsRef<[T]>]) -> Result<Self, Refused> {
        let mut rows = Self::default();
        for list in lists.iter().map(AsRef::as_ref) {
            rows.append(bytemuck::cast_slice(list), &[list.len().try_into().unwrap_or(u32::MAX)])?;
        }
        Ok(rows)
    }

    pub fn to_lists<T: Pod>(&self) -> Result<Vec<Vec<T>>> {
        let mut rest = &self.bytes[..];
        let mut next =
            |len: u32| rest.split_off(..len as usize * size_of::<T>()).expect("they add up");
        let mut lists = host_memory::collect(self.lengths.iter().map(|_| Vec::new()))?;
        for (list, &len) in lists.iter_mut().zip(&*self.lengths) {
            *list = host_memory::copy_of(next(len))?;
        }
        Ok(lists)
    }

    pub fn entries(&self) -> usize {
        self.lengths.iter().map(|&len| len as usize).sum()
    }

    /// Where the lists lie, one after another from an entry of a pool that has room for them.
    pub fn spans(&self, first_entry: usize) -> Result<Vec<Span>, Refused> {
        let mut end = first_entry as u32;
        host_memory::collect(self.lengths.iter().map(|&len| {
            end += len;
            [len, end - len]
        }))
    }

    pub fn append(&mut self, bytes: &[u8], lengths: &[u32]) -> Result<(), Refused> {
        self.reserve(bytes.len(), lengths.len())?;
        self.bytes.to_mut().extend_from_slice(bytes);
        self.lengths.to_mut().extend_from_slice(lengths);
        Ok(())
    }

    pub fn reserve(&mut self, bytes: usize, lengths: usize) -> Result<(), Refused> {
        host_memory::reserve(self.bytes.to_mut(), bytes)?;
        host_memory::reserve(self.lengths.to_mut(), lengths)
    }
}

impl Column {
    /// The first rows. It waits for the device.
    pub fn read_rows(&self, count: usize) -> Result<HostRows<'static>> {
        let Some(pool) = &self.pool else {
            return Ok(HostRows {
                bytes: self.array.read(0..count)?.into(),
                ..HostRows::default()
            });
        };
        let (all, size) =
            (pool.entries.read::<u8>(0..pool.entries.rows())?, pool.entries.row_bytes());
        let mut rows = HostRows::default();
        for [len, start] in self.array.read::<Span>(0..count)? {
            rows.append(&all[start as usize * size..][..len as usize * size], &[len])?;
        }
        Ok(rows)
    }

    /// Writes rows that have been checked, and that held no list. Their entries are not yet live. It waits for the device.
    pub fn write_rows(&mut self, first_row: usize, rows: &HostRows) -> Result<()> {
        let Some(pool) = &self.pool else { return self.array.write(first_row, &rows.bytes) };
        pool.check_room(rows.entries())?;
        self.write_lists(first_row, rows, &rows.spans(pool.entries.rows())?)
    }

    /// The spans start at the end of the pool.
    pub fn write_lists(&mut self, first_row: usize, rows: &HostRows, spans: &[Span]) -> Result<()> {
        let pool = self.pool.as_mut().expect("it is a list");
        let first_entry = pool.grow(rows.entries())?;
        pool.entries.write(first_entry, &rows.bytes)?;
        self.array.write(first_row, spans)
    }
}
