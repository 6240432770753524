//! Loops that are always written out, so that their arrays stay in a GPU's registers.

/// Values that a GPU thread loads before it uses the first, to hide the latency.
pub const IN_FLIGHT: usize = 4;

/// What `step` gives for each index below [`IN_FLIGHT`], in order.
#[inline(always)]
pub fn unrolled<T>(mut step: impl FnMut(usize) -> T) -> [T; IN_FLIGHT] {
    [step(0), step(1), step(2), step(3)]
}
