//! Names the particle that made a rebuild impossible.

use bytemuck::{Pod, Zeroable};
use halocline_kernels::Real;
use halocline_kernels::engine::ownership::wrap;

use super::Rebuild;
use crate::particles::{IDS, IMAGES, POSITIONS};
use crate::{Error, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offender {
    id: u64,
    position: [f64; 3],
    image: [i32; 3],
    kind: u32,
}

/// The error for the invalid particle with the lowest id on any rank. Collective.
pub(super) fn find<R: Real>(rebuild: &Rebuild, is_here: bool) -> Result<Error> {
    let own = if is_here { lowest_here::<R>(rebuild)? } else { None };
    let lowest = rebuild.transport.world.all_reduce(
        rebuild.call,
        Vec::from_iter(own),
        |lowest, other| {
            *lowest = Vec::from_iter(
                lowest.iter().chain(&other).copied().min_by_key(|offender| offender.id),
            );
        },
    )?;
    let Offender { id, position, image, kind } =
        *lowest.first().expect("the host and the device judge alike");
    let types = rebuild.domain.cutoffs.len();
    Ok(if kind as usize >= types {
        Error::InvalidType { id, kind, types }
    } else {
        Error::InvalidPosition { id, position, image }
    })
}

fn lowest_here<R: Real>(Rebuild { domain, particles, .. }: &Rebuild) -> Result<Option<Offender>> {
    let (array, owned) = (|column: usize| &particles.columns[column].array, 0..particles.owned);
    let ids: Vec<u64> = array(IDS).read(owned.clone())?;
    let positions: Vec<[R; 3]> = array(POSITIONS).read(owned.clone())?;
    let images: Vec<[i32; 3]> = array(IMAGES).read(owned.clone())?;
    let types: Option<Vec<u32>> =
        domain.types.map(|column| array(column).read(owned.clone())).transpose()?;

    let (frame, kind) =
        (domain.cell.frame(), |row: usize| types.as_ref().map_or(0, |types| types[row]));
    let is_invalid = |&row: &usize| {
        kind(row) as usize >= domain.cutoffs.len()
            || wrap(&frame, domain.periodic_axes(), positions[row], images[row]).is_none()
    };
    let lowest = owned.filter(is_invalid).min_by_key(|&row| ids[row]);
    Ok(lowest.map(|row| Offender {
        id: ids[row],
        position: positions[row].map(R::to_f64),
        image: images[row],
        kind: kind(row),
    }))
}
