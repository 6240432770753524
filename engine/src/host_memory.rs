//! Vectors that grow with the particles. Where `Vec` would abort for want of memory, these fail.

use bytemuck::Pod;

use crate::Error;

/// The host has not given so many bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refused(usize);

impl Refused {
    fn of<T>(len: usize) -> Self {
        Self(len.saturating_mul(size_of::<T>()))
    }
}

impl From<Refused> for Error {
    fn from(Refused(bytes): Refused) -> Self {
        Self::OutOfMemory { bytes, kind: "host" }
    }
}

pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>, Refused> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Refused::of::<T>(len))
}

pub(crate) fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<(), Refused> {
    values.try_reserve(more).map_err(|_| Refused::of::<T>(values.len().saturating_add(more)))
}

pub(crate) fn append<T: Copy>(values: &mut Vec<T>, more: &[T]) -> Result<(), Refused> {
    reserve(values, more.len()).map(|()| values.extend_from_slice(more))
}

pub(crate) fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>, Refused> {
    let mut values = Vec::new();
    reserve(&mut values, items.len())?;
    values.extend(items);
    Ok(values)
}

/// The same bytes, which must make a whole number of `B`.
pub(crate) fn copy_of<A: Pod, B: Pod>(values: &[A]) -> Result<Vec<B>, Refused> {
    let mut copy = zeroed(size_of_val(values).checked_div(size_of::<B>()).unwrap_or(0))?;
    bytemuck::cast_slice_mut::<B, u8>(&mut copy).copy_from_slice(bytemuck::cast_slice(values));
    Ok(copy)
}
