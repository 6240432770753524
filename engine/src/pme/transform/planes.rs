//! Transforms of small planes on a GPU, with one launch where cuFFT takes two.

use std::ops::Range;

use halocline_kernels::Kernel;
use halocline_kernels::engine::pme::dft::{Complex, factors_of, root};
use halocline_kernels::engine::pme::planes::{LONGEST, TransformPlanes};

use super::{Direction, Transform};
use crate::device::Array;
use crate::{Buffer, Device, Result};

pub(super) struct SmallPlanes {
    device: Device,
    count: usize,
    factors: [[u32; 2]; 2],
    roots: Buffer<Complex>,
}

impl SmallPlanes {
    /// For `f32`, if the kernel takes that size.
    pub fn new(device: &Device, count: usize, size: [usize; 2]) -> Result<Option<Self>> {
        let factors = size.map(|size| factors_of(size as u32).filter(|[p, q]| p * q <= LONGEST));
        let [Some(along_b), Some(along_c)] = factors else { return Ok(None) };
        let roots = size.into_iter().flat_map(|size| (0..size).map(move |j| root(j, size)));
        let roots = Buffer::from_slice(device, &Vec::from_iter(roots))?;
        Ok(Some(Self { device: device.clone(), count, factors: [along_b, along_c], roots }))
    }
}

impl Transform for SmallPlanes {
    fn run(&mut self, values: &mut Array, rows: Range<usize>, direction: Direction) -> Result<()> {
        let kernel = TransformPlanes {
            factors_b: self.factors[0],
            factors_c: self.factors[1],
            is_backward: (direction == Direction::Backward).into(),
            roots: self.roots.view(),
            values: values.view_mut_of(rows).flattened(),
        };
        self.device.launch(self.count * TransformPlanes::BLOCK_SIZE as usize, kernel)
    }
}
