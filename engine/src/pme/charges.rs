//! What all ranks agree about the charges before any is spread.

use halocline_kernels::engine::pme::charges::MeasureCharges;
use halocline_kernels::engine::pme::tiled::fraction_bits;
use halocline_kernels::{Real, View};

use crate::world::Operation;
use crate::{Buffer, Device, Error, Result, World};

/// Totals over one state's charges on all ranks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moments {
    pub net: f64,
    pub squares: f64,
    /// The factor that takes charges to fixed point. No mesh point can overflow with it, even if
    /// every particle is at one place.
    pub scale: f64,
}

/// The sum, the sum of squares, the largest magnitude and the number of some charges.
type Totals = [f64; 4];

fn merge(a: Totals, b: Totals) -> Totals {
    [a[0] + b[0], a[1] + b[1], a[2].max(b[2]), a[3] + b[3]]
}

impl Moments {
    /// Collective. A charge that is not finite gives every rank the same error.
    pub fn of_all_ranks<R: Real>(
        world: &World,
        device: &Device,
        partial: &mut Buffer<[f64; 3]>,
        states: &[View<R>],
    ) -> Result<Vec<Self>> {
        let totals = world.collective(Operation::SetCharges, states.len(), |call| {
            let own = states
                .iter()
                .map(|charges| measure(device, partial, charges.owned_rows()))
                .collect::<Result<_>>()?;
            world.all_reduce(call, own, |all, more| {
                all.iter_mut().zip(more).for_each(|(all, more)| *all = merge(*all, more))
            })
        })?;
        let moments = |[net, squares, largest, count]: Totals| {
            if !squares.is_finite() {
                return Err(Error::invalid("the sum of the squared charges", squares, "finite"));
            }
            let bits = f64::from(fraction_bits::<R>()).min(63.0 - count.log2().ceil());
            let scale = if largest > 1e-280 { 2f64.powi(bits as i32) / largest } else { 1.0 };
            Ok(Self { net, squares, scale })
        };
        totals.into_iter().map(moments).collect()
    }
}

fn measure<R: Real>(
    device: &Device,
    partial: &mut Buffer<[f64; 3]>,
    charges: View<R>,
) -> Result<Totals> {
    let items = if device.is_cpu() { 1 } else { charges.len().div_ceil(32).min(8192) };
    device.launch(items, MeasureCharges { charges, moments: partial.renew(items)? })?;
    let parts =
        partial.read()?.into_iter().map(|[sum, squares, largest]| [sum, squares, largest, 0.0]);
    Ok(parts.fold([0.0, 0.0, 0.0, charges.len() as f64], merge))
}
