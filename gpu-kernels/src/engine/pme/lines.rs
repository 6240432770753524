//! The transform along a, the solve and the transform back, in one pass over a GPU's memory.
//!
//! A line has `P × Q` points, and a block takes [`LINES`] that are next to each other. Thread `q` of
//! a line transforms the points `q + Q p`, and hands them on through shared memory to thread `p`,
//! which finishes the waves `p + P q` and solves for them. The way back is the same with the real and
//! imaginary parts swapped, which inverts a transform.

use super::dft::{Complex, Dft, times};
use super::solve::Influence;
use crate::engine::unroll::written_out;
use crate::thread::{self, Shared};
use crate::{Item, Kernel, View, ViewMut, kernel, raw};

pub const LINES: u32 = 16;
const LONGEST_FACTOR: u32 = 16;
/// An odd number of slots for each `p` keeps a warp's two on different banks.
const PART_WORDS: u32 = LINES * LONGEST_FACTOR * (LONGEST_FACTOR + 1);

macro_rules! factors {
    ($($factor:literal)*) => {
        const FACTORS: &[u32] = &[$($factor),*];

        /// Transforms `length` values, which `load` gives and `store` takes by their index.
        #[inline(always)]
        fn transform(length: u32, ends: impl Ends) {
            match length {
                $($factor => {
                    let mut values = [[0.0; 2]; $factor];
                    written_out!(k < $factor, values[k] = ends.load(k as u32));
                    values = values.transformed();
                    written_out!(k < $factor, ends.store(k as u32, values[k]));
                })*
                _ => unreachable!(),
            }
        }
    };
}
factors!(4 5 6 7 8 9 10 12 14 15 16);

/// The closest `P ≥ Q` whose product is `length`, if there are any.
pub fn factors_of(length: u32) -> Option<[u32; 2]> {
    let pairs = FACTORS.iter().flat_map(|&p| FACTORS.iter().map(move |&q| [p, q]));
    pairs.into_iter().find(|&[p, q]| p >= q && p * q == length)
}

kernel! {
    /// Has a block for each [`LINES`] lines.
    pub struct ConvolveLines<'a> in "pme_lines" {
        pub influence: Influence<'a, f32>,
        pub factors: [u32; 2],
        pub lines: u32,
        /// Each root of unity of a line's length.
        pub roots: View<'a, Complex>,
        /// The lines, interleaved.
        pub values: ViewMut<'a, Complex>,
        /// Gets the spectrum of the charges, unless it is empty.
        pub kept: ViewMut<'a, Complex>,
    }
}

/// Where a transform's values come from and go to.
trait Ends {
    fn load(&self, k: u32) -> Complex;
    fn store(&self, k: u32, value: Complex);
}

/// One thread's part of a line.
#[derive(Clone, Copy)]
struct Part<'a> {
    kernel: &'a ConvolveLines<'a>,
    words: Shared<0>,
    line: u32,
    /// Its `p` or `q`.
    own: u32,
}

impl Part<'_> {
    #[inline(always)]
    fn slot(&self, p: u32, q: u32) -> u32 {
        (p * (self.kernel.factors[1] | 1) + q) * LINES + self.line % LINES
    }

    #[inline(always)]
    fn shared(&self, slot: u32) -> Complex {
        // SAFETY: `run` has checked the factors, and `p` and `q` are below them.
        unsafe { [self.words.get_unchecked(slot), self.words.get_unchecked(slot + PART_WORDS)] }
            .map(f32::from_bits)
    }

    #[inline(always)]
    fn share(&self, slot: u32, [re, im]: Complex) {
        // SAFETY: as above.
        unsafe {
            self.words.set_unchecked(slot, re.to_bits());
            self.words.set_unchecked(slot + PART_WORDS, im.to_bits());
        }
    }

    #[inline(always)]
    fn point(&self, a: u32) -> Item<'_> {
        // SAFETY: in each phase, one thread has each point.
        unsafe { raw::item((a * self.kernel.lines + self.line) as usize) }
    }

    /// What joins the two short transforms, at this thread and index `k` of the other factor.
    #[inline(always)]
    fn twiddle(&self, k: u32) -> Complex {
        // SAFETY: `run` has checked that there are `P × Q` roots.
        unsafe { self.kernel.roots.get_unchecked(self.own * k) }
    }

    /// Leaves the parts swapped, for the way back.
    #[inline(always)]
    fn solve(&self) {
        let ConvolveLines { influence, factors: [along_p, along_q], kept, .. } = self.kernel;
        let line = influence.line(influence.spectrum.line_indices(self.line));
        for q in 0..*along_q {
            let (a, slot) = (self.own + along_p * q, self.slot(self.own, q));
            let ([re, im], factor) = (self.shared(slot), line.factor(a));
            if !kept.is_empty() {
                kept.set(self.point(a), [re, im]);
            }
            self.share(slot, [factor * im, factor * re]);
        }
    }
}

struct Inward<'a>(Part<'a>);

impl Ends for Inward<'_> {
    #[inline(always)]
    fn load(&self, p: u32) -> Complex {
        let Self(part) = self;
        part.kernel.values.get(part.point(part.own + part.kernel.factors[1] * p))
    }

    #[inline(always)]
    fn store(&self, p: u32, value: Complex) {
        self.0.share(self.0.slot(p, self.0.own), times(value, self.0.twiddle(p)));
    }
}

struct InPlace<'a>(Part<'a>);

impl Ends for InPlace<'_> {
    #[inline(always)]
    fn load(&self, q: u32) -> Complex {
        self.0.shared(self.0.slot(self.0.own, q))
    }

    #[inline(always)]
    fn store(&self, q: u32, value: Complex) {
        self.0.share(self.0.slot(self.0.own, q), value);
    }
}

struct Outward<'a>(Part<'a>);

impl Ends for Outward<'_> {
    #[inline(always)]
    fn load(&self, p: u32) -> Complex {
        times(self.0.shared(self.0.slot(p, self.0.own)), self.0.twiddle(p))
    }

    #[inline(always)]
    fn store(&self, p: u32, [im, re]: Complex) {
        let Self(part) = self;
        part.kernel.values.set(part.point(part.own + part.kernel.factors[1] * p), [re, im]);
    }
}

impl Kernel for ConvolveLines<'_> {
    const BLOCK_SIZE: u32 = LINES * LONGEST_FACTOR;

    #[inline(always)]
    fn run(&self, _: Item) {
        let ([along_p, along_q], thread) = (self.factors, thread::thread_idx_x());
        assert!(
            along_p.max(along_q) <= LONGEST_FACTOR && self.roots.len() as u32 == along_p * along_q
        );
        let (line, own) = (thread::block_idx_x() * LINES + thread % LINES, thread / LINES);
        let words = Shared::<{ 2 * PART_WORDS }>::reserve().of_any_size();
        let part = Part { kernel: self, words, line, own };
        let (is_p, is_q) = (line < self.lines && own < along_p, line < self.lines && own < along_q);
        if is_q {
            transform(along_p, Inward(part));
        }
        thread::sync_threads();
        for pass in 0..if is_p { thread::rolled(2) } else { 0 } {
            transform(along_q, InPlace(part));
            if pass == 0 {
                part.solve();
            }
        }
        thread::sync_threads();
        if is_q {
            transform(along_p, Outward(part));
        }
    }
}
