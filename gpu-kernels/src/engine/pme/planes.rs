//! The real transform of a small plane, in one block's shared memory.
//!
//! Such a transform is bound by latency, so it is simply done as a whole complex one. Each axis takes
//! two passes in place, as in [`lines`](super::lines), which leave index `p + P q` at `Q p + q`.

use super::dft::{Complex, Ends, times, transform};
use crate::engine::unroll::written_out;
use crate::thread::{self, Shared};
use crate::{Item, Kernel, View, ViewMut, kernel};

/// The most points along either axis.
pub const LONGEST: u32 = 64;
/// The lines that a block's threads cover at once.
const LINES: u32 = 8;
/// Shared memory has a slot for each point and then for each root, with the real parts first.
const ROOTS: u32 = LONGEST * (LONGEST + 1);
const SLOTS: u32 = ROOTS + 2 * LONGEST;

kernel! {
    /// Has a block for each plane.
    pub struct TransformPlanes<'a> in "pme_fft" {
        pub factors_b: [u32; 2],
        pub factors_c: [u32; 2],
        pub is_backward: u32,
        /// The roots of unity along b, and then along c.
        pub roots: View<'a, Complex>,
        pub values: ViewMut<'a, f32>,
    }
}

/// One short transform in shared memory, whose value `k` is first turned by `k × turn` roots.
struct Task {
    words: Shared<0>,
    first: u32,
    stride: u32,
    roots: u32,
    turn: u32,
}

#[inline(always)]
fn get(words: Shared<0>, slot: u32) -> Complex {
    // SAFETY: `run` has checked the sizes, and each slot is a point or a root.
    unsafe { [words.get_unchecked(slot), words.get_unchecked(slot + SLOTS)] }.map(f32::from_bits)
}

#[inline(always)]
fn set(words: Shared<0>, slot: u32, [re, im]: Complex) {
    // SAFETY: as above.
    unsafe {
        words.set_unchecked(slot, re.to_bits());
        words.set_unchecked(slot + SLOTS, im.to_bits());
    }
}

impl Ends for Task {
    #[inline(always)]
    fn load(&self, k: u32) -> Complex {
        times(
            get(self.words, self.first + k * self.stride),
            get(self.words, self.roots + k * self.turn),
        )
    }

    #[inline(always)]
    fn store(&self, k: u32, value: Complex) {
        set(self.words, self.first + k * self.stride, value);
    }
}

/// Where the two passes leave an index below [`LONGEST`].
#[inline(always)]
fn place(index: u32, [along_p, along_q]: [u32; 2]) -> u32 {
    let q = (index * 1024u32.div_ceil(along_p)) >> 10;
    along_q * (index - q * along_p) + q
}

impl TransformPlanes<'_> {
    #[inline(always)]
    fn size(&self) -> [u32; 2] {
        [self.factors_b, self.factors_c].map(|[p, q]| p * q)
    }

    /// Where a line of this block's plane starts.
    #[inline(always)]
    fn line(&self, b: u32) -> u32 {
        let [size_b, size_c] = self.size();
        (thread::block_idx_x() * size_b + b) * 2 * (size_c / 2 + 1)
    }

    /// A point of the whole complex plane. On the way back its parts are swapped, which inverts a transform.
    #[inline(always)]
    fn load(&self, b: u32, c: u32) -> Complex {
        let ([size_b, size_c], is_backward) = (self.size(), self.is_backward != 0);
        let is_mirrored = is_backward && 2 * c > size_c;
        let (b, c) =
            if is_mirrored { (if b == 0 { 0 } else { size_b - b }, size_c - c) } else { (b, c) };
        let at = self.line(b) + if is_backward { 2 * c + 1 } else { c };
        // SAFETY: `run` has checked the length, and stores to the plane only after a barrier.
        unsafe {
            let second = if is_backward { self.values.get_unchecked(at - 1) } else { 0.0 };
            [self.values.get_unchecked(at) * if is_mirrored { -1.0 } else { 1.0 }, second]
        }
    }

    #[inline(always)]
    fn store(&self, b: u32, c: u32, [first, second]: Complex) {
        // SAFETY: `run` has checked the length, and one thread has each point.
        unsafe {
            if self.is_backward != 0 {
                self.values.set_unchecked(self.line(b) + c, second);
            } else if 2 * c <= self.size()[1] {
                self.values.set_unchecked(self.line(b) + 2 * c, first);
                self.values.set_unchecked(self.line(b) + 2 * c + 1, second);
            }
        }
    }

    /// Passes 0 and 1 are along c, and 2 and 3 along b.
    #[inline(always)]
    fn pass(&self, words: Shared<0>, pass: u32) {
        let [size_b, size_c] = self.size();
        let ([along_p, along_q], lines, [step, line_step], roots) = if pass < 2 {
            (self.factors_c, size_b, [1, size_c | 1], ROOTS + size_b)
        } else {
            (self.factors_b, size_c, [size_c | 1, 1], ROOTS)
        };
        let (length, parts, [own_step, stride], turn) = if pass.is_multiple_of(2) {
            (along_p, along_q, [step, along_q * step], 0)
        } else {
            (along_q, along_p, [along_q * step, step], 1)
        };
        let (line, mut own) = (thread::thread_idx_x() % LONGEST, thread::thread_idx_x() / LONGEST);
        while line < lines && own < parts {
            let first = line * line_step + own * own_step;
            transform(length, Task { words, first, stride, roots, turn: turn * own });
            own += LINES;
        }
    }
}

impl Kernel for TransformPlanes<'_> {
    const BLOCK_SIZE: u32 = LINES * LONGEST;

    #[inline(always)]
    fn run(&self, _: Item) {
        const EACH: usize = (LONGEST / LINES) as usize;
        let ([size_b, size_c], thread) = (self.size(), thread::thread_idx_x());
        assert!(size_b.max(size_c) <= LONGEST && self.line(size_b) as usize <= self.values.len());
        let (words, c) = (Shared::<{ 2 * SLOTS }>::reserve().of_any_size(), thread % LONGEST);
        let own_line = |k: usize| {
            Some(thread / LONGEST + LINES * k as u32).filter(|&b| b < size_b && c < size_c)
        };

        let root = thread.min(size_b + size_c - 1);
        let (root_value, mut values) = (self.roots.get(root as usize), [[0.0; 2]; EACH]);
        written_out!(k < EACH, values[k] = own_line(k).map_or([0.0; 2], |b| self.load(b, c)));
        if root == thread {
            set(words, ROOTS + root, root_value);
        }
        written_out!(
            k < EACH,
            if let Some(b) = own_line(k) {
                set(words, b * (size_c | 1) + c, values[k]);
            }
        );
        thread::sync_threads();
        for pass in 0..thread::rolled(4) {
            self.pass(words, pass);
            thread::sync_threads();
        }
        written_out!(
            k < EACH,
            if let Some(b) = own_line(k) {
                self.store(
                    b,
                    c,
                    get(words, place(b, self.factors_b) * (size_c | 1) + place(c, self.factors_c)),
                );
            }
        );
    }
}
