//! Sorting a rank's particles so that neighbours in space are near in memory, the interior first.

use halocline_kernels::Real;
use halocline_kernels::engine::ownership::{Bins, Domains, WrapAndBin};
use halocline_kernels::engine::sort::DIGIT_BITS;

use super::Rebuild;
use crate::device::Array;
use crate::particles::{IMAGES, POSITIONS};
use crate::{Device, Result};

/// Wraps and sorts the particles, and drops the `departed` ones that other ranks own now.
pub(super) fn sort<R: Real>(
    device: &Device,
    rebuild: &mut Rebuild,
    domains: Domains,
    departed: usize,
    snapshot: &mut Array,
) -> Result<()> {
    let held = rebuild.particles.owned;
    let bins = choose_bins(rebuild, held - departed);
    let Rebuild { particles, sort, .. } = rebuild;
    let [positions, images] =
        particles.columns.get_disjoint_mut([POSITIONS, IMAGES]).expect("two columns");
    let (positions, images) =
        (positions.array.view_mut_of(0..held), images.array.view_mut_of(0..held));
    device.launch(
        held,
        WrapAndBin::<R> { positions, images, domains, bins, keys: sort.bins(held)? },
    )?;
    sort.sort_keys(bins.departed_key() as usize + 1)?;
    sort.find_starts(bins.total, 2)?;
    particles.reorder(sort.order().view(), held - departed, snapshot)?;
    particles.interior = sort.starts().read_one(1)? as usize;
    Ok(())
}

/// Nearly cubic bins that hold a few particles each.
fn choose_bins(Rebuild { domain, neighbourhood, .. }: &Rebuild, particles: usize) -> Bins {
    // Fuller bins cost less than a third pass of the radix sort, up to a point.
    const MOST_IN_TWO_PASSES: usize = (1 << (2 * DIGIT_BITS - 1)) - 1;
    let mut budget = (particles / 8).clamp(1, MOST_IN_TWO_PASSES.max(particles / 32));

    let (bounds, heights) = (domain.grid.bounds(domain.rank), domain.cell.heights());
    let length = |axis: usize| (bounds[axis][1] - bounds[axis][0]) * heights[axis];
    let mut axes: Vec<usize> = (0..domain.cell.dimensions()).collect();
    // The thinnest axis first, so that the others get the bins that it cannot use.
    axes.sort_by(|&a, &b| length(a).total_cmp(&length(b)));
    let mut count = [1; 3];
    for (done, &axis) in axes.iter().enumerate() {
        let left = &axes[done..];
        let aspect: f64 = left.iter().map(|&other| length(axis) / length(other)).product();
        count[axis] =
            ((budget as f64 * aspect).powf(1.0 / left.len() as f64) as usize).clamp(1, budget);
        budget /= count[axis];
    }
    Bins {
        lower: bounds.map(|[lower, _]| lower),
        per_unit: [0, 1, 2].map(|axis| count[axis] as f64 / (bounds[axis][1] - bounds[axis][0])),
        interior: neighbourhood.interior(&domain.cell, domain.longest_reach()),
        count: count.map(|count| count as u32),
        total: count.iter().product::<usize>() as u32,
    }
}
