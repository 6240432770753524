//! What happens to one row on its way between an array and a message.

use bytemuck::{Pod, Zeroable};

use crate::frame::{combine, translate};
use crate::{Real, Scalar, ScalarKind};

/// Whole cell vectors that are added to a position, padded for one aligned load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Shift([i16; 4]);

impl Shift {
    pub fn new([a, b, c]: [i16; 3]) -> Self {
        Self([a, b, c, 0])
    }

    #[inline(always)]
    fn counts(self) -> [i32; 3] {
        [self.0[0].into(), self.0[1].into(), self.0[2].into()]
    }
}

/// How the words of a row are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Rule {
    Copy1,
    Copy2,
    Copy4,
    Copy8,
    Copy16,
    /// Three components, to which packing adds the shift.
    PositionF32,
    PositionF64,
    /// Three counts, from which packing takes the shift, so that the unwrapped position stays.
    Image,
    /// Numbers that are added to what their row holds.
    SumF32,
    SumF64,
    Sum32,
    Sum64,
}

impl Rule {
    /// A copy in the widest words that divide `bytes`.
    pub fn copy(bytes: usize) -> Self {
        match bytes.trailing_zeros() {
            0 => Self::Copy1,
            1 => Self::Copy2,
            2 => Self::Copy4,
            3 => Self::Copy8,
            _ => Self::Copy16,
        }
    }

    pub fn position<R: Real>() -> Self {
        if R::KIND == ScalarKind::F32 { Self::PositionF32 } else { Self::PositionF64 }
    }

    pub fn sum(kind: ScalarKind) -> Self {
        match kind {
            ScalarKind::F32 => Self::SumF32,
            ScalarKind::F64 => Self::SumF64,
            ScalarKind::I32 | ScalarKind::U32 => Self::Sum32,
            ScalarKind::I64 | ScalarKind::U64 => Self::Sum64,
        }
    }

    /// The size and alignment of a word.
    #[inline(always)]
    pub fn word_bytes(self) -> u32 {
        match self {
            Self::Copy1 => 1,
            Self::Copy2 => 2,
            Self::Copy4 | Self::PositionF32 | Self::Image | Self::SumF32 | Self::Sum32 => 4,
            Self::Copy8 | Self::PositionF64 | Self::SumF64 | Self::Sum64 => 8,
            Self::Copy16 => 16,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Quad([u64; 2]);

/// One thread's share of a row: every `stride`-th word, from `first`.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub first: u32,
    pub stride: u32,
}

impl Share {
    pub const WHOLE: Self = Self { first: 0, stride: 1 };
}

/// A row to read and a row to write. Whoever makes one vouches that both are `bytes` long, aligned
/// for the words of `rule`, and apart, and that no other thread uses the share of `to`.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub from: *const u8,
    pub to: *mut u8,
    pub bytes: u32,
    pub rule: Rule,
    pub share: Share,
}

impl Move {
    /// Stores `value(index, word of from, address of the word in to)` for each word of the share.
    #[inline(always)]
    fn words<W: Copy>(self, value: impl Fn(usize, W, *const W) -> W) {
        let mut word = self.share.first;
        while word < self.bytes / size_of::<W>() as u32 {
            // SAFETY: the word is within both rows.
            unsafe {
                let to = self.to.cast::<W>().add(word as usize);
                to.write(value(word as usize, self.from.cast::<W>().add(word as usize).read(), to));
            }
            word += self.share.stride;
        }
    }

    #[inline(always)]
    pub fn copy(self) {
        match self.rule.word_bytes() {
            1 => self.words::<u8>(|_, word, _| word),
            2 => self.words::<u16>(|_, word, _| word),
            4 => self.words::<u32>(|_, word, _| word),
            8 => self.words::<u64>(|_, word, _| word),
            _ => self.words::<Quad>(|_, word, _| word),
        }
    }

    /// Copies, and applies the shift where the rule has one.
    #[inline(always)]
    pub fn copy_shifted(self, shift: impl Fn() -> Shift, vectors: &[[f64; 3]; 3]) {
        match self.rule {
            Rule::PositionF32 => self.translate::<f32>(shift(), vectors),
            Rule::PositionF64 => self.translate::<f64>(shift(), vectors),
            Rule::Image => {
                let counts = shift().counts();
                self.words::<i32>(|d, image, _| image.wrapping_sub(component(counts, d)));
            }
            _ => self.copy(),
        }
    }

    #[inline(always)]
    fn translate<R: Real>(self, shift: Shift, vectors: &[[f64; 3]; 3]) {
        let counts = shift.counts().map(f64::from);
        let offset = [0, 1, 2].map(|d| combine(vectors, counts, d));
        self.words::<R>(|d, x, _| translate(x, component(offset, d)));
    }

    /// Adds `from` to `to`. Rules that do not sum do nothing.
    #[inline(always)]
    pub fn add(self) {
        match self.rule {
            Rule::SumF32 => self.add_words::<f32>(),
            Rule::SumF64 => self.add_words::<f64>(),
            Rule::Sum32 => self.add_words::<u32>(),
            Rule::Sum64 => self.add_words::<u64>(),
            _ => {}
        }
    }

    #[inline(always)]
    fn add_words<S: Scalar>(self) {
        // SAFETY: `words` passes an address within `to`.
        self.words::<S>(|_, word, total| unsafe { total.read() }.plus(word));
    }
}

/// `vector[d]`, in a form that keeps the vector in a GPU's registers.
#[inline(always)]
fn component<T: Copy>([x, y, z]: [T; 3], d: usize) -> T {
    match d {
        0 => x,
        1 => y,
        _ => z,
    }
}
